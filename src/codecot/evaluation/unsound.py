"""Names the tasks of a user's own file whose tests say nothing of an answer, so that no such score goes unnoticed."""

import logging
from collections.abc import Iterable
from concurrent.futures import Executor
from pathlib import Path

from codecot.evaluation.datasets import Dataset
from codecot.evaluation.grader import Grade, passes_empty
from codecot.wording import counted

log = logging.getLogger(__name__)


def warn_of_unsound_tests(dataset: Dataset, grades: Iterable[tuple[str, Grade]], executor: Executor | None) -> None:
    """`grades` are the verdicts on some answers, each with its task's id."""
    if not Path(dataset.name).is_file():
        return
    passed, unchecked = set(), {}
    for task_id, grade in grades:
        if grade.passed:
            passed.add(task_id)
        elif grade.message.startswith("NothingChecked: "):
            unchecked[task_id] = grade.message.partition("\n")[0].removeprefix("NothingChecked: ")
    if failed := [task_id for task_id in unchecked if task_id not in passed]:
        why = unchecked[failed[0]]
        log.warning(
            "Nothing was checked, so the answers count as wrong, in %s: %s. Mend the tests.", _named(failed), why
        )
    problems = [each for each in dataset.problems if each.task.task_id in passed and each.cases is None]
    verdicts = (executor.map if executor else map)(passes_empty, problems)
    if weak := [problem.task.task_id for problem, is_weak in zip(problems, verdicts, strict=True) if is_weak]:
        log.warning("An empty answer passes too, so a pass proves nothing, in %s. Mend the tests.", _named(weak))


def _named(task_ids: list[str]) -> str:
    return f"{counted(len(task_ids), 'task')} ({', '.join(task_ids[:5])}{', ...' if task_ids[5:] else ''})"
