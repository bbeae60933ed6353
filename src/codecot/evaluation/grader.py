"""Grades a completion by its task's hidden tests."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

from codecot.evaluation.problem import Problem
from codecot.sandbox import CheckRun, Limits, shared_sandbox

USUAL_SECONDS = 3.0  # human-eval's limit
# On a slow suite, a program gets a multiple of the time that the task's own solution takes.
_SLOW_SUITE_FACTOR = 4
_CANONICAL_SECONDS = 120.0
_canonical_runs: dict[Problem, CheckRun] = {}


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
    seconds = timeout or _fitting_seconds(_canonical_runs.get(problem))
    runs = dict(zip(programs, _run(problem, programs, seconds), strict=True))
    late = [program for program, run in runs.items() if run.status == "timeout"]
    # The task's own solution is timed only once something is late, which on most tasks is never.
    if late and timeout is None and (own := _canonical_run(problem)) and _fitting_seconds(own) > seconds:
        late = [program for program in late if program != _canonical_program(problem)]
        runs[_canonical_program(problem)] = own
        runs.update(zip(late, _run(problem, late, _fitting_seconds(own)), strict=True))
    return [Grade(runs[program].status, runs[program].message) for program in programs]


def grade_canonical(problem: Problem) -> Grade | None:
    """How the task's own solution fares, or None if it has none. If it fails, the task is broken."""
    run = _canonical_run(problem)
    return Grade(run.status, run.message) if run else None


def _run(problem: Problem, programs: Sequence[str], seconds: float) -> list[CheckRun]:
    return shared_sandbox().run_check(
        programs,
        problem.test,
        entry_point=problem.task.entry_point,
        prompt=problem.task.prompt,
        reference=problem.canonical or "",
        limits=Limits(cpu_seconds=seconds),
    )


def _canonical_program(problem: Problem) -> str:
    return problem.task.prompt + (problem.canonical or "")


def _canonical_run(problem: Problem) -> CheckRun | None:
    if problem.canonical is not None and problem not in _canonical_runs:
        _canonical_runs.setdefault(problem, _run(problem, [_canonical_program(problem)], _CANONICAL_SECONDS)[0])
    return _canonical_runs.get(problem)


def _fitting_seconds(own: CheckRun | None) -> float:
    if own is None or own.status != "passed":
        return USUAL_SECONDS
    return max(USUAL_SECONDS, math.ceil(_SLOW_SUITE_FACTOR * own.cpu_seconds))
