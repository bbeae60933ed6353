"""The middle layer of a request: what it may cost, whether the budget allows it, and what it was billed."""

import contextlib
import itertools
import math
import os
import secrets
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import psutil

from codecot.errors import InputError
from codecot.exchange import Cost
from codecot.models.provider import Provider, with_retries
from codecot.models.quirks import listed
from codecot.models.request import BudgetSpent, ContextOverflow, ModelError, Reply, Request, Unavailable
from codecot.models.store import ReplyStore
from codecot.wording import counted

_POLL_SECONDS = 0.03
_TOKENS_AROUND_A_MESSAGE = 16
# Assumptions about a hosted model. Were they learnt during a run, its requests would depend on their timing.
_NEEDS_ANOTHER = 0.75  # how often a task that needed a further draft needs the next one too
_REPLY_TOKENS, _THINKING_REPLY_TOKENS = 250, 2000
_LARGEST_HOSTED_BATCH = 8
_FIRST_LOCAL_BATCH, LARGEST_LOCAL_BATCH = 4, 16
_LOST = " (lost)"  # after a model's name, the row of what is assumed
_COLUMNS = ("requests", "prompt_tokens", "completion_tokens", "seconds", "dollars")
_CHARGE = f"""
INSERT INTO charges VALUES (:job, :row, {", ".join(f":{name}" for name in _COLUMNS)}, :dollars)
ON CONFLICT (job, model) DO UPDATE
SET {", ".join(f"{name} = {name} + :{name}" for name in _COLUMNS)}, dearest = max(dearest, :dollars)
"""


@dataclass(frozen=True)
class Price:
    """Dollars for a million tokens. `cached` is for input from the server's cache, and None means `prompt`."""

    prompt: float
    completion: float
    cached: float | None = field(default=None, repr=False)

    def __iter__(self) -> Iterator[float]:
        """Yields the two rates by which a search's folder knows a price."""
        return iter((self.prompt, self.completion))

    @classmethod
    def parse(cls, text: str, flag: str = "--price") -> "Price":
        try:
            rates = [float(part.strip().removeprefix("$")) for part in text.split(",")]
        except ValueError:
            rates = []
        if len(rates) not in (2, 3) or not all(math.isfinite(rate) and rate >= 0 for rate in rates):
            raise InputError(f"{flag} cannot be {text!r}. Give dollars for a million tokens in and out: 0.15,0.60")
        if rates[2:] > rates[:1]:
            raise InputError(f"{flag} cannot be {text!r}: the third rate is for cached input, which costs less.")
        return cls(*rates)


def listed_price(name: str) -> Price | None:
    kinds = ("input_cost_per_token", "output_cost_per_token", "cache_read_input_token_cost")
    prompt, completion, cached = (listed(name).get(kind) for kind in kinds)
    # Self-hosted models are listed at zero, which would hide what one recipe costs against another.
    return Price(prompt * 1e6, completion * 1e6, cached * 1e6 if cached else None) if prompt and completion else None


def priced(cost: Cost, price: Price | None) -> Cost:
    """Works out the dollars of `cost` from its tokens. Without a price they are unknown, and not zero."""
    if price is None:
        return cost.model_copy(update={"dollars": None})
    saved = 0 if price.cached is None else cost.cached_tokens * (price.prompt - price.cached)
    dollars = (cost.prompt_tokens * price.prompt + cost.completion_tokens * price.completion - saved) / 1e6
    return cost.model_copy(update={"dollars": dollars})


def describe(cost: Cost) -> str:
    """Writes a cost as in `12 requests, 4,310 tokens, $0.0021`."""
    text = f"{counted(cost.requests, 'request')}, {cost.tokens:,} tokens"
    text += "" if cost.dollars is None else f", ${cost.dollars:,.4f}"
    if not cost.lost_replies:
        return text
    part = "some tokens are" if cost.dollars is None else f"${cost.assumed_dollars:,.4f} is"
    return f"{text}, of which {part} assumed for {counted(cost.lost_replies, 'lost answer')}"


class Budget:
    """What one command may spend and has spent. It is kept in the store, where the command's other processes see it."""

    def __init__(self, store: ReplyStore, dollars: float | None) -> None:
        self.store, self.dollars = store, math.inf if dollars is None else dollars  # an infinite one only keeps count
        self.job = secrets.token_hex(8)

    def spent(self, price: Price | None) -> Cost:
        """Adds up the charges. `price` says whether a sum with no paid request is $0 or unknown."""
        rows = self.store.select(f"SELECT model, {', '.join(_COLUMNS)} FROM charges WHERE job = ?", self.job)
        costs, is_paid = [], False
        for row, *values in rows:
            cost = dict(zip(_COLUMNS, values, strict=True))
            if row.endswith(_LOST):
                cost |= {"lost_replies": cost["requests"], "assumed_dollars": cost["dollars"] or 0}
            if row.startswith("local:") and not cost["dollars"]:
                cost["dollars"] = 0  # a local model adds nothing to the bill
            else:
                is_paid = True
            costs.append(Cost(**cost))
        return Cost.total(costs) if is_paid else priced(Cost.total(costs), price)

    def has_room_for(self, dollars: float) -> bool:
        """Tells whether so much more would stay within the budget, whatever the requests in flight cost."""
        spent, in_flight = self._spent_and_reserved()
        return spent + sum(in_flight) + dollars <= self.dollars

    def reserve(self, row: str, dollars: float) -> int | None:
        """Holds back the most that a request may cost, so that only the last request can pass the budget."""
        while True:
            with self.store.database() as database, database:
                database.execute("BEGIN IMMEDIATE")
                spent, in_flight = self._spent_and_reserved()
                if spent + sum(in_flight) < self.dollars:
                    # Some servers bill more than the token limit allows. So a model's first request holds back the
                    # whole budget, and later ones at least as much as the dearest so far.
                    query = "SELECT dearest FROM charges WHERE job = ? AND model = ?"
                    (dearest,) = database.execute(query, (self.job, row)).fetchone() or (self.dollars,)
                    values = (self.job, os.getpid(), max(dollars, dearest))
                    return database.execute("INSERT INTO reservations VALUES (NULL, ?, ?, ?)", values).lastrowid
            if not in_flight:  # until then the sum is not the true one
                assumed = self.spent(None).assumed_dollars
                part = f", of which ${assumed:.4f} is assumed for lost answers" if assumed else ""
                raise BudgetSpent(
                    f"The budget of ${self.dollars:g} is spent (${spent:.4f}{part}). "
                    "Run the same command again to spend as much more; the replies so far are kept."
                )
            time.sleep(_POLL_SECONDS)

    def _spent_and_reserved(self) -> tuple[float, list[float]]:
        spent = sum(row[0] or 0 for row in self.store.select("SELECT dollars FROM charges WHERE job = ?", self.job))
        held = self.store.select("SELECT process, dollars FROM reservations WHERE job = ?", self.job)
        alive = set(filter(is_alive, {process for process, _ in held}))
        return spent, [dollars for process, dollars in held if process in alive]


def is_alive(process: int) -> bool:
    try:
        return process == os.getpid() or psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def require_price(name: str, price: Price | None, example: str) -> None:
    """Refuses to keep a budget for a paid model that has no price."""
    if not (price or name.startswith("local:")):
        advice = f"Give dollars for a million tokens in and out, such as {example}."
        raise InputError(f"--budget needs a price, and none is known for {name}. {advice}")


def batch_size(provider: Provider, price: Price | None, request: Request, is_stored: Callable[[int], bool]) -> int:
    """Chooses how many samples of a prompt to ask for at once. `is_stored` takes an offset from the request's own."""
    if not (request.upcoming and request.temperature and provider.takes_batches) or "n" in provider.traits.refused:
        return 1
    prompt_tokens = sum(len(message.content) for message in request.messages) / 4
    if provider.name.startswith("local:"):
        # The engine writes faster the more it writes at once. A task that outlasts one batch seldom ends soon after.
        size = LARGEST_LOCAL_BATCH if is_stored(-_FIRST_LOCAL_BATCH) else _FIRST_LOCAL_BATCH
        provider.check()
        # The replies share one context, and each that ends frees its part. If it still fills, the next try is single.
        if context := provider.context_tokens():
            size = min(size, int((context - prompt_tokens) / (request.max_tokens * 2 / 3)))
    else:
        # Each further sample is taken whose chance of saving a prompt outweighs its chance of wasting a reply.
        rates = price if price and all(price) else Price(1, 1)
        reply = rates.completion * (_THINKING_REPLY_TOKENS if provider.thinks and request.thinking else _REPLY_TOKENS)
        size = 1 + int(math.log(reply / (rates.prompt * prompt_tokens + reply), _NEEDS_ANOTHER))
        size = min(size, _LARGEST_HOSTED_BATCH)
    count = 1
    # A server draws a batch with consecutive seeds, so with other numbers two samples would be the same draw.
    while count < size and request.sample + count in request.upcoming and not is_stored(count):
        count += 1
    return count


def send_within(
    budgets: Sequence[Budget],
    provider: Provider,
    price: Price | None,
    request: Request,
    count: int = 1,
    *,
    note: str = "",
    before_sending: Callable[[], None] = lambda: None,
) -> list[Reply]:
    """Gets up to `count` replies to `request`. Each try must pass all budgets, and is charged to them.

    `note` keeps requests of another size on a row of their own. `before_sending` follows any wait, and may raise.
    """
    row, limited = provider.name + note, [budget for budget in budgets if budget.dollars < math.inf]
    if limited:
        require_price(provider.name, price, 'codecot.connect(..., price="0.15,0.60")')
    # No token is shorter than a byte.
    prompt = sum(len(message.content.encode()) + _TOKENS_AROUND_A_MESSAGE for message in request.messages)

    def charge(row: str, cost: Cost) -> None:
        for budget in budgets:
            with budget.store.database() as database, database:
                database.execute(_CHARGE, {"job": budget.job, "row": row, **priced(cost, price).model_dump()})

    def send(limit: int, count: int) -> list[Reply]:
        most = Cost(requests=1, prompt_tokens=prompt, completion_tokens=provider.most_written(request, limit) * count)
        dollars = priced(most, price).dollars or 0
        if count > 1 and not all(budget.has_room_for(dollars) for budget in limited):
            return send(limit, 1)
        with contextlib.ExitStack() as held:
            for budget in limited if price and any(price) else ():
                held.callback(budget.store.write, "DELETE FROM reservations WHERE id = ?", budget.reserve(row, dollars))
            provider.check()
            before_sending()
            try:
                replies, billed = provider.send(request, limit, count)
            except (ModelError, KeyboardInterrupt) as failure:  # a notebook goes on after an interrupt
                if isinstance(failure, KeyboardInterrupt) or failure.is_lost:
                    charge(provider.name + _LOST, most)
                elif failure.billed:
                    charge(row, failure.billed)
                raise
            charge(row, billed)
            return replies

    def attempt() -> list[Reply]:
        nonlocal count
        limit = provider.token_limit(request)
        try:
            replies = send(limit, count)
        except Unavailable as failure:
            count = count if failure.is_rate_limit else 1  # the batch itself may have been too much
            raise
        except ContextOverflow:
            if count == 1:
                raise
        else:
            if provider.token_limit(request) <= limit:
                return replies
            # The model has only now shown that it thinks, so what was cut off had too little room.
            if whole := list(itertools.takewhile(lambda reply: not reply.cut_off, replies)):
                return whole
        count = 1
        return attempt()

    # Without a budget it is a plain `dspy.LM`, which tries again by itself.
    return with_retries(attempt) if budgets else attempt()
