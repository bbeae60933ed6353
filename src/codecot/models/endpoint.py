"""Where one model's replies come from, and how fresh ones are fetched, paid for and stored."""

import contextlib
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field

from codecot.models.batches import FIRST_LOCAL_BATCH, hosted_batch_size, local_batch_size
from codecot.models.budget import Account
from codecot.models.client import Client
from codecot.models.errors import ModelError
from codecot.models.export import Replay
from codecot.models.listing import listed_context
from codecot.models.prices import Price
from codecot.models.purchase import Purchase
from codecot.models.request import Reply, Request, Source
from codecot.models.store import ReplyStore


@dataclass
class _Health:
    lock: threading.Lock = field(default_factory=threading.Lock)
    checked: bool = False
    failure: ModelError | None = None


@dataclass(frozen=True)
class Endpoint:
    """One model with its store and its price. All views of a `Model` share it."""

    source: Source
    client: Client | Replay
    store: ReplyStore | None = None
    price: Price | None = None
    is_storable: bool = True
    _health: _Health = field(default_factory=_Health)

    def check(self) -> None:
        health, earlier_failure = self._health, self._health.failure
        with health.lock:
            if health.checked or isinstance(self.client, Replay) or self.store is None:
                return
            if health.failure and health.failure is not earlier_failure:
                raise health.failure  # those who waited fail with the one who asked, not each after a time-out
            try:
                self.client.backend.check()
            except ModelError as error:
                health.failure = error
                raise
            health.checked = True

    def context_tokens(self) -> int | None:
        if isinstance(self.client, Replay):
            return None
        self.check()
        return self.client.backend.context_tokens() or listed_context(self.source.name)

    def stored(self, key: str) -> Reply | None:
        if isinstance(self.client, Replay):
            return self.client.get(key)
        # Looking would create the store, and a dry run writes nothing.
        return self.store.get(key) if self.store and self.store.path.exists() else None

    def fetch(
        self, request: Request, accounts: Sequence[Account], turn: contextlib.AbstractContextManager[object]
    ) -> Reply:
        """Asks the model, unless another thread or process is already asking the same. `turn` is held meanwhile."""
        key = request.key(self.source.identity)
        with self.store.claim(key) if self.store else contextlib.nullcontext():
            if reply := self.stored(key):
                return reply
            assert isinstance(self.client, Client)
            with turn:
                purchase = Purchase(self.source, self.client, self.price, accounts, self.check)
                # Without a store it is a plain `dspy.LM`, which tries again by itself.
                first, *further = purchase.replies(request, self._batch_size(request), retries=bool(self.store))
            if self.store is None:
                return first
            for sample, reply in enumerate(further, start=request.sample + 1):
                later = request.model_copy(update={"sample": sample})
                self.store.put(later.key(self.source.identity), self.source, later, reply)
            return self.store.put(key, self.source, request, first)

    def _batch_size(self, request: Request) -> int:
        assert isinstance(self.client, Client)
        if not (self.store and request.upcoming and request.temperature and self.client.takes_batches):
            return 1

        def is_stored(sample: int) -> bool:
            return bool(self.stored(request.model_copy(update={"sample": sample}).key(self.source.identity)))

        if self.source.is_local:
            is_first = not is_stored(request.sample - FIRST_LOCAL_BATCH)
            size = local_batch_size(request, self.context_tokens(), is_first=is_first)
        else:
            size = hosted_batch_size(request, self.price, thinks=self.client.thinks)
        count = 1
        # A server draws a batch with consecutive seeds, so with other numbers two samples would be the same draw.
        while count < size and request.sample + count in request.upcoming and not is_stored(request.sample + count):
            count += 1
        return count
