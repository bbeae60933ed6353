"""Grades a completion by its task's hidden tests."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from codecot.humaneval.problem import Problem
from codecot.sandbox import CheckRun, Limits, shared_sandbox

USUAL_SECONDS = 3.0  # human-eval's limit
# On a slow suite, a program gets a multiple of the time that the task's own solution takes.
_SLOW_SUITE_FACTOR = 4
_CANONICAL_SECONDS = 60.0


@dataclass(frozen=True)
class Grade:
    status: Literal["passed", "failed", "timeout"]
    message: str = ""

    @property
    def passed(self) -> bool:
        return self.status == "passed"


@functools.lru_cache(maxsize=20_000)
def grade(problem: Problem, completion: str) -> Grade:
    """Thread-safe. A program that this process has graded before does not run again."""
    return grade_programs(problem, [problem.task.prompt + completion])[0]


def grade_programs(problem: Problem, programs: Sequence[str], timeout: float | None = None) -> list[Grade]:
    """Grade whole programs for one task. `timeout` is CPU seconds; by default it is 3, and more for a slow suite."""
    runs = _run(problem, programs, timeout or USUAL_SECONDS)
    late = [index for index, run in enumerate(runs) if run.status == "timeout"]
    if late and timeout is None and (seconds := _fitting_seconds(problem)) > USUAL_SECONDS:
        for index, run in zip(late, _run(problem, [programs[index] for index in late], seconds), strict=True):
            runs[index] = run
    return [Grade(run.status, run.message) for run in runs]


def grade_canonical(problem: Problem) -> Grade | None:
    """How the task's own solution fares, or None if it has none. If it fails, the task is broken."""
    run = _canonical_run(problem)
    return Grade(run.status, run.message) if run else None


def _run(problem: Problem, programs: Sequence[str], seconds: float) -> list[CheckRun]:
    task = problem.task
    return shared_sandbox().run_check(
        programs, problem.test, entry_point=task.entry_point, prompt=task.prompt, limits=Limits(cpu_seconds=seconds)
    )


@functools.lru_cache(maxsize=1024)
def _canonical_run(problem: Problem) -> CheckRun | None:
    if problem.canonical is None:
        return None
    return _run(problem, [problem.task.prompt + problem.canonical], _CANONICAL_SECONDS)[0]


def _fitting_seconds(problem: Problem) -> float:
    run = _canonical_run(problem)
    return math.ceil(_SLOW_SUITE_FACTOR * run.cpu_seconds) if run and run.status == "passed" else USUAL_SECONDS
