"""The requests that a search has used.

The allowance counts these, stored or fresh, and "free" means that a reply is among them. So a search takes the same
course whatever else the store holds, and a resumed or replayed one ends as the first would have.
"""

from collections.abc import Iterable

from codecot.exchange import Exchange
from codecot.models.errors import MissingReply, ModelError, RequestFailed, Unavailable
from codecot.models.model import Model
from codecot.models.request import Request


class Ledger:
    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.keys = set(keys)
        self.refusals: dict[str, str] = {}  # requests that the server will never take, and why
        self.was_short = False  # a view that may not spend needed a new reply

    def view(self, model: Model, *, may_spend: bool = True) -> Model:
        return _Counted(model, self, may_spend)


class _Counted(Model):
    """Of its errors, only a request that can never be asked lets a run go on. An outage must not steer a race."""

    def __init__(self, model: Model, ledger: Ledger, may_spend: bool) -> None:
        self.__dict__.update(model.__dict__)
        self._ledger = ledger
        self._may_spend = may_spend

    def ask(self, request: Request, purpose: str) -> Exchange:
        ledger, key = self._ledger, request.key(self.source.identity)
        if key in ledger.refusals:
            raise RequestFailed(ledger.refusals[key])
        if not self._may_spend and key not in ledger.keys:
            ledger.was_short = True
            raise MissingReply("The search's allowance of requests is spent.")
        try:
            exchange = super().ask(request, purpose)
        except (Unavailable, MissingReply) as error:
            raise ModelError(str(error)) from None
        except RequestFailed as error:
            ledger.refusals[key] = str(error)
            ledger.keys.add(key)
            raise
        ledger.keys.add(key)
        return exchange
