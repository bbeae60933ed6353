"""A task together with what the model must never see."""

from dataclasses import dataclass

from codecot.task import Task


@dataclass(frozen=True)
class Problem:
    """`test` defines `check(candidate)`. `canonical` is a completion: the prompt followed by it is a right program."""

    task: Task
    test: str
    canonical: str | None
