"""Verdicts by task and the scores that they come to, whether a run made the answers or a file of samples held them."""

import logging
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

from codecot.errors import InputError
from codecot.evaluation.dataset import Dataset, left_out_in_words, local_unless
from codecot.evaluation.grader import Grade, Problem, grade_canonical, grade_programs
from codecot.evaluation.samples import Samples
from codecot.exchange import Cost
from codecot.studies.statistics import Mean, pass_at_k, pass_rate
from codecot.wording import counted

log = logging.getLogger(__name__)

_DIFFICULTIES = {"easy": 0, "medium": 1, "hard": 2}
_SYNTAX_ERRORS = ("SyntaxError", "IndentationError", "TabError")
_LARGEST_BATCH = 32
_SECONDS_BETWEEN_NOTICES = 10
_COUNTS = {
    "too_early": "Samples from before --since, not graded: {:,}",
    "cut_off": "Replies cut off, as by a token limit: {:,} (graded as they are)",
    "without_code": "Replies without code: {:,}",
    "not_python": "Samples that are not valid Python, as when an editor changes their indents: {:,}",
}


@dataclass(frozen=True)
class Scores:
    """Whether each sample of each task passed. Another grader's file may not name its data set, and has no costs."""

    verdicts: Mapping[str, Sequence[bool]]
    dataset: str | None = None
    dataset_sha256: str | None = None
    ks: Sequence[int] = (1,)  # of the pass@k that are shown
    difficulties: Mapping[str, str] = field(default_factory=dict)
    costs: Mapping[str, Cost] | None = None

    @property
    def tasks(self) -> int:
        return len(self.verdicts)

    @property
    def samples(self) -> int:
        return sum(map(len, self.verdicts.values()))

    @property
    def passed(self) -> int:
        return sum(map(sum, self.verdicts.values()))

    def by_task(self, k: int = 1) -> dict[str, float]:
        """Returns pass@k of each task that has at least k samples."""
        return {task: pass_at_k(len(own), sum(own), k) for task, own in self.verdicts.items() if len(own) >= k}

    def pass_at(self, k: int = 1) -> Mean | None:
        scores = list(self.by_task(k).values())
        return pass_rate(scores) if scores else None

    def only(self, task_ids: Iterable[str]) -> "Scores":
        return replace(self, verdicts={task_id: self.verdicts[task_id] for task_id in task_ids})

    @property
    def by_difficulty(self) -> dict[str, "Scores"]:
        """The scores on the tasks of each difficulty, easiest first."""
        levels = {self.difficulties[task_id] for task_id in self.verdicts if task_id in self.difficulties}
        return {
            level: self.only(task_id for task_id in self.verdicts if self.difficulties.get(task_id) == level)
            for level in sorted(levels, key=lambda level: (_DIFFICULTIES.get(level, len(_DIFFICULTIES)), level))
        }

    def as_json(self, *, is_part: bool = False) -> dict[str, Any]:
        means = {f"pass@{k}": self.pass_at(k) for k in self.ks}
        fields: dict[str, Any] = {"tasks": self.tasks, "samples": self.samples, "passed": self.passed}
        fields |= {name: mean and mean.value for name, mean in means.items()}
        fields["interval"] = pass_rate(list(self.by_task().values())).interval
        if not is_part:
            fields["intervals"] = {name: mean and mean.interval for name, mean in means.items()}
            fields["by_difficulty"] = {level: part.as_json(is_part=True) for level, part in self.by_difficulty.items()}
        return fields

    def lines(self, total: str, plus: "Scores | None" = None) -> Iterator[str]:
        """Words each pass@k beside that of the `plus` tests, then the line `total`, and then its parts."""
        for k in self.ks:
            if mean := self.pass_at(k):
                again = plus and plus.pass_at(k)
                yield f"{f'pass@{k}':<8} {mean}" + (f"    plus {again}" if again else "")
        yield total
        parts = {f"Of the {level} tasks": part for level, part in self.by_difficulty.items()}
        if plus and plus.tasks:
            which = f", on the {counted(plus.tasks, 'task')} that it has" * (plus.tasks < self.tasks)
            parts[f"By the tests of {plus.dataset}{which}"] = plus
        for name, part in parts.items():
            yield f"{name}: {part.passed:,} of {part.samples:,}, {part.pass_at()}"


def usual_ks(samples: int) -> list[int]:
    return [k for k in (1, 5, 10, 100) if k <= samples]


def difficulties_of(dataset: Dataset, task_ids: Iterable[str]) -> dict[str, str]:
    wanted = set(task_ids)
    return {p.task.task_id: p.difficulty for p in dataset.problems if p.difficulty and p.task.task_id in wanted}


def find_broken_tasks(scores: Scores, dataset: Dataset, executor: Executor | None = None) -> dict[str, str]:
    """Returns the tasks whose own solution fails, and how. One that any sample passed is sound, and is not tried."""
    unsolved = {
        task: problem for task, own in scores.verdicts.items() if not any(own) and (problem := dataset.find(task))
    }
    with local_unless(executor) as pool:
        grades = zip(unsolved, pool.map(grade_canonical, unsolved.values()), strict=True)
        return {task_id: own.message or own.status for task_id, own in grades if own and not own.passed}


def broken_task_notes(broken_tasks: Mapping[str, str]) -> Iterator[str]:
    for task_id, message in broken_tasks.items():
        yield f"Broken task, still counted: {task_id} fails its own solution ({message.splitlines()[0]})"


class GradedSamples:
    """What `codecot score` finds by the tests of `dataset`. Each distinct program is graded once.

    `executor` is given only module-level functions and picklable values, so it may run them on other machines.
    `workers` is how many calls it runs at once, which sets the size of a batch and how many are queued.
    """

    def __init__(
        self, samples: Samples, dataset: Dataset, executor: Executor, workers: int, ks: list[int], timeout: float | None
    ) -> None:
        self.samples, self.dataset = samples, dataset
        task_id = min(samples.numbers, key=lambda task_id: len(samples.numbers[task_id]))
        if (k := max(ks, default=1)) > (fewest := len(samples.numbers[task_id])):
            raise InputError(f"pass@{k} needs {k} samples a task, but {task_id} has {fewest}. Lower --k or add some.")
        if not (problems := samples.problems_in(dataset)):
            raise InputError(f"{dataset.name} has none of these tasks. Give another --plus-dataset.")
        # By program number. A program whose task is left out has none.
        self.grades = _grade_programs(samples, problems, executor, workers, timeout)
        verdicts: dict[str, list[bool]] = {}
        for task_id, grade in self.by_task():
            verdicts.setdefault(problems[task_id].task.task_id, []).append(grade.passed)
        ks = sorted({1, *ks}) if ks else usual_ks(fewest)
        self.scores = Scores(verdicts, dataset.name, dataset.sha256, ks, difficulties_of(dataset, verdicts))
        self.broken_tasks = find_broken_tasks(self.scores, dataset, executor)

    def by_task(self) -> Iterator[tuple[str, Grade]]:
        """Yields the task and the grade of each row that was graded."""
        for task_id, numbers in self.samples.numbers.items():
            yield from ((task_id, self.grades[number]) for number in numbers if number in self.grades)

    def as_json(self) -> dict[str, Any]:
        """What concerns the file is counted once, for its own data set. By other tests, only the graded rows count."""
        samples, grades = self.samples, [grade for _, grade in self.by_task()]
        is_own = self.dataset is samples.dataset
        counts = samples.counts if is_own else Counter()
        fenced_tasks = samples.fenced if is_own else samples.problems_in(self.dataset)
        return {
            "dataset": self.dataset.name,
            "dataset_tasks": len(self.dataset.problems),
            **self.scores.as_json(),
            **{status: sum(grade.status == status for grade in grades) for status in ("failed", "timeout")},
            "cut_off": counts["cut_off"],
            "without_code": counts["without_code"],
            "not_python": sum(grade.message.startswith(_SYNTAX_ERRORS) for grade in grades),
            "fenced": sum(samples.fenced[task_id] for task_id in fenced_tasks),
            "too_early": counts["too_early"],
            "left_out": samples.left_out if is_own else {},
            "broken_tasks": self.broken_tasks,
        }

    def lines(self, plus: "GradedSamples | None") -> Iterator[str]:
        fields = self.as_json()
        total = "Samples: {samples:,} ({passed:,} passed, {failed:,} failed, {timeout:,} timed out)\n"
        total += "Tasks: {tasks:,} of {dataset_tasks:,} in {dataset}"
        total += "; pass@k covers only these" * (fields["tasks"] < fields["dataset_tasks"])
        yield from self.scores.lines(total.format_map(fields), plus.scores if plus else None)
        yield from (line.format(fields[name]) for name, line in _COUNTS.items() if fields[name])
        if self.samples.left_out:
            yield left_out_in_words(self.samples.left_out)
        yield from broken_task_notes(self.broken_tasks)
        yield from (f"{line}, by the plus tests" for line in broken_task_notes(plus.broken_tasks if plus else {}))

    def rows(self, plus: "GradedSamples | None") -> Iterator[dict[str, Any]]:
        """Yields each row as it came, with its verdict and what `codecot compare` needs to pair it with another."""
        dataset = self.dataset
        for row, task_id, graded_field, number in self.samples.rows():
            if verdict := self._verdict(number):
                graded_as = {"task_id": task_id, "dataset": dataset.name, "sha256": dataset.sha256}
                row.update(verdict, graded_as=graded_as, graded_field=graded_field)
            else:
                why = self.samples.left_out[task_id] if task_id else f"published before {dataset.options['since']}"
                row.update(passed=None, status="left_out", failure=why)
            yield row | {"plus": plus._verdict(number)} if plus else row

    def _verdict(self, number: int) -> dict[str, Any] | None:
        grade = self.grades.get(number)
        return {"passed": grade.passed, "status": grade.status, "failure": grade.message or None} if grade else None


def _grade_programs(
    samples: Samples, problems: Mapping[str, Problem], executor: Executor, workers: int, timeout: float | None
) -> dict[int, Grade]:
    distinct = [(problem, list(dict.fromkeys(samples.numbers[task_id]))) for task_id, problem in problems.items()]
    total = sum(len(numbers) for _, numbers in distinct)
    # Large batches save round trips; small ones keep every worker busy to the end.
    size = max(1, min(_LARGEST_BATCH, total // (16 * workers)))
    batches = ((problem, own[start : start + size]) for problem, own in distinct for start in range(0, len(own), size))
    pending: dict[Future[list[Grade]], list[int]] = {}
    grades: dict[int, Grade] = {}
    alike: dict[Grade, Grade] = {}  # equal grades share one object
    last_notice = time.monotonic()
    while len(grades) < total:
        # Unlike `Executor.map`, this reads programs only as the workers need them, which bounds memory.
        for problem, batch in islice(batches, 3 * workers - len(pending)):
            pending[executor.submit(grade_programs, problem, list(map(samples.program, batch)), timeout)] = batch
        for future in wait(pending, return_when=FIRST_COMPLETED).done:
            for number, grade in zip(pending.pop(future), future.result(), strict=True):
                grades[number] = alike.setdefault(grade, grade)
        if time.monotonic() - last_notice > _SECONDS_BETWEEN_NOTICES:
            last_notice = time.monotonic()
            log.info("Graded %s of %s distinct programs.", f"{len(grades):,}", f"{total:,}")
    return grades
