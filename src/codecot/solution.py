"""The record of how one task was solved. Run folders store it as JSON, so a field is added but never renamed."""

from typing import Literal

from codecot.exchange import Cost, Exchange, Record


class Case(Record):
    """One test that runs on its own. The model wrote it, or it is an example of the task's, or the user's."""

    source: str
    origin: Literal["generated", "example", "user"] = "generated"


class Failure(Record):
    """Why a version failed one test. `case` indexes the solution's tests."""

    case: int
    message: str
    expected: str | None = None
    actual: str | None = None


class Doubt(Record):
    """A test that is thought to be wrong. `case` indexes the solution's tests."""

    case: int
    reason: str


class Attempt(Record):
    """One version of the code, and how it did on the tests."""

    kind: Literal["draft", "repair"]
    exchange: int | None  # indexes the solution's exchanges; None where a user's module asked nothing
    earlier_exchanges: list[int] = []  # what that module asked before it, such as a plan
    strong: bool = False  # the strong model wrote it
    parent: int | None = None  # the attempt that a repair started from
    reasoning: str = ""
    code: str  # as the model wrote it; empty where the reply held none
    completion: str  # appended to the task's prompt, it makes the whole program
    load_error: str | None = None  # it could not even be loaded: no code, a syntax error, a missing import
    passed: list[int] = []
    failures: list[Failure] = []
    undone: str | None = None  # why the guard rejected this repair


Verdict = Literal["passed", "failing", "no usable tests", "untested"]


class Solution(Record):
    """The answer to a task with the evidence for it. `verdict` speaks of `tests`, never of hidden tests."""

    code: str  # a whole program that runs on its own
    verdict: Verdict
    chosen: int  # indexes the attempts
    reason: str
    attempts: list[Attempt]
    tests: list[Case] = []
    doubted: list[Doubt] = []
    exchanges: list[Exchange] = []

    @property
    def answer(self) -> Attempt:
        return self.attempts[self.chosen]

    def is_cut_off(self, attempt: Attempt) -> bool:
        return attempt.exchange is not None and self.exchanges[attempt.exchange].cut_off

    def including(self, earlier: list[Exchange]) -> "Solution":
        """A copy whose record also has the requests that were made before the task was known."""
        return self.model_copy(update={"exchanges": [*self.exchanges, *earlier]})

    @property
    def cost(self) -> Cost:
        return Cost.total(exchange.cost for exchange in self.exchanges)
