"""The requests that a search has used.

The allowance counts these, stored or fresh, and "free" means that a reply is among them. So a search takes the same
path whatever else the store holds, and a resumed or replayed one ends as the first would have.
"""

import functools
from collections.abc import Callable, Iterable

from codecot.exchange import Exchange
from codecot.models.errors import MissingReply, ModelError, RequestFailed, Unavailable
from codecot.models.model import Model


class UsedRequests:
    def __init__(self, keys: Iterable[str] = ()) -> None:
        self.keys = set(keys)
        self.was_short = False  # a view that may not spend needed a new reply
        self.unrecorded: MissingReply | None = None  # a replay lacked one
        self._refusals: dict[str, str] = {}  # requests that the server will never take, and why

    def counting(self, model: Model, *, may_spend: bool = True) -> Model:
        """A view of `model` whose requests are counted here. Without `may_spend` it repeats only counted ones."""
        return model.through(functools.partial(self._ask, may_spend))

    def _ask(self, may_spend: bool, key: str, ask: Callable[[], Exchange]) -> Exchange:
        if key in self._refusals:
            raise RequestFailed(self._refusals[key])
        if not may_spend and key not in self.keys:
            self.was_short = True
            raise MissingReply("The search's allowance of requests is spent.")
        try:
            exchange = ask()
        except MissingReply as error:
            self.unrecorded = error
            raise
        except Unavailable as error:
            raise ModelError(str(error)) from None  # this ends the search, since an outage must not steer it
        except RequestFailed as error:
            self._refusals[key] = str(error)
            self.keys.add(key)
            raise
        self.keys.add(key)
        return exchange
