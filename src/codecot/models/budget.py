"""Adds up what a command spends, and stops it when its budget is spent."""

import contextlib
import os
import secrets
import sqlite3
import time
from collections.abc import Iterator

import psutil

from codecot.exchange import Cost
from codecot.models.errors import BudgetSpent
from codecot.models.store import ReplyStore

_POLL_SECONDS = 0.03
_CHARGE = """
INSERT INTO charges VALUES (:job, :model, :requests, :prompt_tokens, :completion_tokens, :seconds, :dollars, :dollars)
ON CONFLICT (job, model) DO UPDATE SET
    requests = requests + :requests,
    prompt_tokens = prompt_tokens + :prompt_tokens,
    completion_tokens = completion_tokens + :completion_tokens,
    seconds = seconds + :seconds,
    dollars = dollars + :dollars,
    dearest = max(dearest, :dollars)
"""


class Account:
    """One job's spending on all its models. It is kept in the store, where the job's other processes see it.

    Attributes:
        budget: The dollars that `jobs` may spend together, or None.
        jobs: This job and those that share its budget.
    """

    def __init__(self, store: ReplyStore, budget: float | None = None) -> None:
        self.store, self.budget = store, budget
        self.job = secrets.token_hex(8)
        self.jobs = [self.job]

    def charge(self, model: str, cost: Cost) -> None:
        with self.store.database() as database, database:
            database.execute(_CHARGE, {"job": self.job, "model": model, **cost.model_dump()})

    def charges(self) -> dict[str, Cost]:
        """What has been billed, by the model's name."""
        if not self.store.path.exists():  # looking would create it
            return {}
        fields = list(Cost.model_fields)
        with self.store.database() as database:
            rows = database.execute(f"SELECT model, {', '.join(fields)} FROM charges WHERE job = ?", (self.job,))
            return {model: Cost(**dict(zip(fields, values, strict=True))) for model, *values in rows}

    def has_room_for(self, dollars: float) -> bool:
        """Whether so much more would stay within the budget, whatever the requests in flight cost."""
        if self.budget is None:
            return True
        with self.store.database() as database:
            spent, in_flight = self._spent_and_reserved(database)
        return spent + sum(in_flight) + dollars <= self.budget

    @contextlib.contextmanager
    def reserve(self, model: str, dollars: float) -> Iterator[None]:
        """Holds back the most that a request may cost, so that only the last request can pass the budget."""
        if self.budget is None:
            yield
            return
        while (reservation := self._try_to_reserve(model, dollars, self.budget)) is None:
            time.sleep(_POLL_SECONDS)
        try:
            yield
        finally:
            with self.store.database() as database, database:
                database.execute("DELETE FROM reservations WHERE id = ?", (reservation,))

    def _try_to_reserve(self, model: str, dollars: float, budget: float) -> int | None:
        with self.store.database() as database, database:
            database.execute("BEGIN IMMEDIATE")
            spent, in_flight = self._spent_and_reserved(database)
            if spent >= budget and not in_flight:  # with some in flight, the sum is not yet the true one
                raise BudgetSpent(
                    f"The budget of ${budget:g} is spent (${spent:.4f}). "
                    "Run the same command again to spend as much more; the replies so far are kept."
                )
            if spent + sum(in_flight) >= budget:
                return None
            # Some servers bill more than the token limit allows. So a model's first request holds back the whole
            # budget, and later ones at least as much as the dearest so far.
            query = "SELECT dearest FROM charges WHERE job = ? AND model = ?"
            (dearest,) = database.execute(query, (self.job, model)).fetchone() or (budget,)
            row = (self.job, os.getpid(), max(dollars, dearest))
            return database.execute("INSERT INTO reservations VALUES (NULL, ?, ?, ?)", row).lastrowid

    def _spent_and_reserved(self, database: sqlite3.Connection) -> tuple[float, list[float]]:
        ours = f"job IN ({', '.join('?' * len(self.jobs))})"
        (spent,) = database.execute(f"SELECT total(dollars) FROM charges WHERE {ours}", self.jobs).fetchone()
        held = database.execute(f"SELECT process, dollars FROM reservations WHERE {ours}", self.jobs).fetchall()
        alive = set(filter(_is_alive, {process for process, _ in held}))
        return spent, [dollars for process, dollars in held if process in alive]


def _is_alive(process: int) -> bool:
    try:
        return process == os.getpid() or psutil.Process(process).status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False
