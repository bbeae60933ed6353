"""A task together with what the model must never see."""

import datetime
from dataclasses import dataclass

from codecot.evaluation.contest_cases import ContestCases
from codecot.sandbox import TestForm
from codecot.task import Task


@dataclass(frozen=True)
class Problem:
    """`canonical` is a completion: the prompt followed by it is a right program.

    The hidden tests are the source in `test`, which is run as `form` says, or else the inputs and outputs in `cases`.
    """

    task: Task
    test: str
    canonical: str | None
    form: TestForm = "check"
    cases: ContestCases | None = None
    difficulty: str | None = None
    date: datetime.date | None = None
    hashed_test: str | None = None
    """What stands for the tests in a data set's hash, where that is not `test`. Runs and searches store the hash, so
    it must not change when the same tests come to be run in a better way."""
