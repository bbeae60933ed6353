"""Where one model's replies come from, and how fresh ones are fetched, paid for and stored."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from codecot.errors import InputError
from codecot.models.backend import Backend, send_patiently
from codecot.models.budget import Account
from codecot.models.errors import ModelError
from codecot.models.export import Replay
from codecot.models.prices import Price, listed_context, priced
from codecot.models.request import Reply, Request, Source
from codecot.models.store import ReplyStore

_TOKENS_AROUND_A_MESSAGE = 16


@dataclass
class _Health:
    lock: threading.Lock = field(default_factory=threading.Lock)
    checked: bool = False
    failure: ModelError | None = None


@dataclass(frozen=True)
class Endpoint:
    """One model with its store and its price. All views of a `Model` share it."""

    source: Source
    backend: Backend | Replay
    store: ReplyStore | None = None
    price: Price | None = None
    is_storable: bool = True
    _health: _Health = field(default_factory=_Health)

    def check(self) -> None:
        health, earlier_failure = self._health, self._health.failure
        with health.lock:
            if health.checked or isinstance(self.backend, Replay) or self.store is None:
                return
            if health.failure and health.failure is not earlier_failure:
                raise health.failure  # those who waited fail with the one who asked, not each after a time-out
            try:
                self.backend.check()
            except ModelError as error:
                health.failure = error
                raise
            health.checked = True

    def context_tokens(self) -> int | None:
        if isinstance(self.backend, Replay):
            return None
        self.check()
        return self.backend.context_tokens() or listed_context(self.source.name)

    def stored(self, key: str) -> Reply | None:
        if isinstance(self.backend, Replay):
            return self.backend.get(key)
        # Looking would create the store, and a dry run writes nothing.
        return self.store.get(key) if self.store and self.store.path.exists() else None

    def fetch(self, request: Request, accounts: Sequence[Account], turn: contextlib.AbstractContextManager) -> Reply:
        """Asks the model, unless another thread or process is already asking the same. `turn` is held meanwhile."""
        key = request.key(self.source.identity)
        with self.store.claim(key) if self.store else contextlib.nullcontext():
            if reply := self.stored(key):
                return reply
            with turn, contextlib.ExitStack() as reservations:
                for account in accounts:
                    self._reserve(account, request, reservations)
                self.check()
                reply = send_patiently(self.backend, request) if self.store else self.backend.send(request)
                for account in accounts:
                    account.charge(self.source.name, priced(reply.cost, self.price))
            return self.store.put(key, self.source, request, reply) if self.store else reply

    def _reserve(self, account: Account, request: Request, reservations: contextlib.ExitStack) -> None:
        if self.price:
            # No token is shorter than a byte.
            prompt = sum(len(message.content.encode()) + _TOKENS_AROUND_A_MESSAGE for message in request.messages)
            dollars = (prompt * self.price.prompt + request.max_tokens * self.price.completion) / 1e6
            reservations.enter_context(account.reserve(self.source.name, dollars))
        elif account.budget is not None and not self.source.is_local:
            raise InputError(
                f"--budget needs a price, and none is known for {self.source.name}. "
                'Make that model with codecot.connect(..., price="0.15,0.60").'
            )
