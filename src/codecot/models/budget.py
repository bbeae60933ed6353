"""Stops a job when its dollars are spent."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from codecot.exchange import Cost
from codecot.models.errors import BudgetSpent


class Budget:
    """A request's price is known only afterwards, so near the limit they go one at a time: the last may overshoot."""

    def __init__(self, dollars: float, spent: Callable[[], Cost]) -> None:
        self.dollars = dollars
        self._spent = spent
        self._in_flight = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def allow(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(self._has_room)
            self._in_flight += 1
        try:
            yield
        finally:
            with self._changed:
                self._in_flight -= 1
                self._changed.notify_all()

    def _has_room(self) -> bool:
        spent = self._spent()
        dollars = spent.dollars or 0.0
        if dollars >= self.dollars:
            raise BudgetSpent(
                f"The budget of ${self.dollars:g} is spent (${dollars:.4f}). "
                "Run the same command again to spend as much more; the replies so far are kept."
            )
        if self._in_flight == 0:
            return True
        # Those in flight are reckoned at twice the average so far.
        return spent.requests > 0 and dollars * (1 + 2 * self._in_flight / spent.requests) < self.dollars
