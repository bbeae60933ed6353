"""Gets fresh replies within the budget, and charges what the server billed for them."""

import contextlib
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from codecot.errors import InputError
from codecot.exchange import Cost
from codecot.models.budget import Account
from codecot.models.client import Client
from codecot.models.errors import ModelError, Unavailable
from codecot.models.prices import Price, priced
from codecot.models.refusals import with_retries
from codecot.models.request import Reply, Request, Source

_TOKENS_AROUND_A_MESSAGE = 16


@dataclass(frozen=True)
class Purchase:
    """Asks `client` on behalf of `accounts`. `check` is called once the budget allows a request."""

    source: Source
    client: Client
    price: Price | None
    accounts: Sequence[Account]
    check: Callable[[], None]

    def replies(self, request: Request, count: int, *, retries: bool) -> list[Reply]:
        """The reply to `request`, then up to `count - 1` of its upcoming samples."""

        def attempt() -> list[Reply]:
            nonlocal count
            try:
                return self._until_room_to_think(request, count)
            except Unavailable as failure:
                count = count if failure.rate_limited else 1  # the batch itself may have been too much
                raise

        return with_retries(attempt) if retries else attempt()

    def _until_room_to_think(self, request: Request, count: int) -> list[Reply]:
        limit = self.client.token_limit(request)
        replies = self._pay_for(request, limit, count)
        if self.client.token_limit(request) <= limit:
            return replies
        # The model has only now shown that it thinks, so what was cut off had too little room.
        whole = list(itertools.takewhile(lambda reply: not reply.cut_off, replies))
        return whole or self._pay_for(request, self.client.token_limit(request), 1)

    def _pay_for(self, request: Request, limit: int, count: int) -> list[Reply]:
        if count > 1 and not all(account.has_room_for(self._most(request, limit * count)) for account in self.accounts):
            count = 1
        with contextlib.ExitStack() as reservations:
            for account in self.accounts:
                self._require_price(account)
                if self.price:
                    reservations.enter_context(account.reserve(self.source.name, self._most(request, limit * count)))
            self.check()
            try:
                completion = self.client.send(request, limit, count)
            except ModelError as failure:
                self._charge(failure.billed)
                raise
            self._charge(completion.billed)
        return completion.replies

    def _most(self, request: Request, reply_tokens: int) -> float:
        """The dollars that a request may cost. No token is shorter than a byte."""
        prompt = sum(len(message.content.encode()) + _TOKENS_AROUND_A_MESSAGE for message in request.messages)
        return priced(Cost(prompt_tokens=prompt, completion_tokens=reply_tokens), self.price).dollars or 0.0

    def _require_price(self, account: Account) -> None:
        if account.budget is not None and not (self.price or self.source.is_local):
            raise InputError(
                f"--budget needs a price, and none is known for {self.source.name}. "
                'Make that model with codecot.connect(..., price="0.15,0.60").'
            )

    def _charge(self, billed: Cost | None) -> None:
        if billed is None:
            return
        for account in self.accounts:
            account.charge(self.source.name, priced(billed, self.price))
