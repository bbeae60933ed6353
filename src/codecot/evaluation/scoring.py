"""Grades a set of samples in batches, on any executor, and sums them up as pass@k."""

import json
import logging
import math
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass
from itertools import islice
from typing import Any, TypeVar

from codecot.errors import InputError
from codecot.evaluation.grader import Grade, grade_canonical, grade_programs, passes_empty
from codecot.evaluation.intervals import interval
from codecot.evaluation.pass_at_k import pass_at_k
from codecot.evaluation.samples import Samples, graded_field

log = logging.getLogger(__name__)

_USUAL_KS = (1, 5, 10, 100)
_LARGEST_BATCH = 32
_SECONDS_BETWEEN_NOTICES = 10

Key = TypeVar("Key")


@dataclass(frozen=True)
class Score:
    grades: list[Grade | None]  # one a row, in order; None if its task is left out
    pass_at: dict[int, float]  # the mean over the tasks that have samples
    intervals: dict[int, tuple[float, float]]  # of each pass@k, at 95%
    broken_tasks: dict[str, str]  # those whose own solution fails, and how
    by_task: dict[str, float]  # each task's pass@1

    def count(self, status: str) -> int:
        return sum(grade is not None and grade.status == status for grade in self.grades)


def score_samples(
    samples: Samples, executor: Executor, *, workers: int, ks: Sequence[int] = (), timeout: float | None = None
) -> Score:
    """`executor` is given only module-level functions and picklable values, so it may run them on other machines.

    `workers` is how many calls it runs at once, which sets the size of a batch and how many are queued.
    """
    ks = _usable_ks(samples, ks)
    by_number = _grade_distinct(samples, executor, workers, timeout)
    rows_by_number = Counter(samples.number_by_row)
    passed = {
        task_id: sum(rows_by_number[number] for number in numbers if by_number[number].passed)
        for task_id, numbers in samples.numbers_by_task.items()
    }
    scores = {k: [pass_at_k(samples.rows_by_task[task_id], passed[task_id], k) for task_id in passed] for k in ks}
    pass_at = {k: math.fsum(scores[k]) / len(passed) for k in ks}
    intervals = {k: interval(scores[k]) for k in ks}
    unsolved = [task_id for task_id in passed if not passed[task_id]]
    calls = ((task_id, (samples.problems[task_id],)) for task_id in unsolved)
    own = dict(_as_finished(executor, grade_canonical, calls, workers))
    broken = {task_id: own[task_id].message for task_id in unsolved if own[task_id] and not own[task_id].passed}
    grades = [by_number.get(number) for number in samples.number_by_row]
    return Score(grades, pass_at, intervals, broken, dict(zip(passed, scores[1], strict=True)))


def weak_tasks(samples: Samples, executor: Executor, *, workers: int) -> list[str]:
    """The tasks of the data set that an empty answer passes, in its order."""
    problems = {p.task.task_id: p for p in samples.dataset.problems if p.task.task_id not in samples.left_out}
    calls = ((task_id, (problem,)) for task_id, problem in problems.items())
    verdicts = dict(_as_finished(executor, passes_empty, calls, workers))
    return [task_id for task_id in problems if verdicts[task_id]]


def by_difficulty(samples: Samples, score: Score) -> dict[str, list[float]]:
    """The pass@1 of the tasks of each difficulty, easiest first. Empty if the data set names none."""
    levels: dict[str, list[float]] = {"easy": [], "medium": [], "hard": []}
    for task_id, value in score.by_task.items():
        if difficulty := samples.problems[task_id].difficulty:
            levels.setdefault(difficulty, []).append(value)
    return {difficulty: values for difficulty, values in levels.items() if values}


def result_lines(samples: Samples, score: Score, plus: Score | None = None) -> Iterator[bytes]:
    """Each row as it came, with its verdict, and with what `codecot compare` needs to pair it with another file's."""
    dataset = samples.dataset
    for number, (row, grade) in enumerate(zip(samples.rows(), score.grades, strict=True)):
        if dataset.is_too_early(row["task_id"]):
            row.update(passed=None, status="left_out", failure=f"published before {dataset.options['since']}")
        elif grade is None:
            row.update(passed=None, status="left_out", failure=samples.left_out[samples.problem_of(row).task.task_id])
        else:
            task_id = samples.problem_of(row).task.task_id
            row.update(passed=grade.passed, status=grade.status, failure=grade.message or None)
            row["graded_as"] = {"task_id": task_id, "dataset": dataset.name, "sha256": dataset.sha256}
            row["graded_field"] = graded_field(row)
        if plus:
            again = plus.grades[number]
            row["plus"] = again and {"passed": again.passed, "status": again.status, "failure": again.message or None}
        yield json.dumps(row).encode() + b"\n"


def _usable_ks(samples: Samples, ks: Sequence[int]) -> list[int]:
    task_id, fewest = min(samples.rows_by_task.items(), key=lambda item: item[1])
    if max(ks, default=1) > fewest:
        raise InputError(
            f"pass@{max(ks)} needs at least {max(ks)} samples of every task, but {task_id} has {fewest}. "
            "Lower --k or add samples."
        )
    return sorted({1, *ks}) if ks else [k for k in _USUAL_KS if k <= fewest]


def _grade_distinct(samples: Samples, executor: Executor, workers: int, timeout: float | None) -> dict[int, Grade]:
    # Large batches save round trips; small ones keep every worker busy to the end.
    size = max(1, min(_LARGEST_BATCH, samples.distinct_programs // (16 * workers)))
    calls = (
        (batch, (samples.problems[task_id], [samples.program(number) for number in batch], timeout))
        for task_id, numbers in samples.numbers_by_task.items()
        for batch in (numbers[start : start + size] for start in range(0, len(numbers), size))
    )
    grades: dict[int, Grade] = {}
    alike: dict[Grade, Grade] = {}  # equal grades share one object
    last_notice = time.monotonic()
    for batch, results in _as_finished(executor, grade_programs, calls, workers):
        for number, grade in zip(batch, results, strict=True):
            grades[number] = alike.setdefault(grade, grade)
        if time.monotonic() - last_notice > _SECONDS_BETWEEN_NOTICES:
            last_notice = time.monotonic()
            log.info("Graded %s of %s distinct programs.", f"{len(grades):,}", f"{samples.distinct_programs:,}")
    return grades


def _as_finished(
    executor: Executor, function: Callable[..., Any], calls: Iterable[tuple[Key, tuple[Any, ...]]], workers: int
) -> Iterator[tuple[Key, Any]]:
    """Unlike `Executor.map`, it draws on `calls` only as the workers need them, which bounds memory."""
    remaining = iter(calls)
    pending: dict[Future[Any], Key] = {}
    try:
        while True:
            for key, arguments in islice(remaining, 3 * workers - len(pending)):
                pending[executor.submit(function, *arguments)] = key
            if not pending:
                return
            for future in wait(pending, return_when=FIRST_COMPLETED).done:
                yield pending.pop(future), future.result()
    finally:
        for future in pending:
            future.cancel()
