"""Loads a data set by name or from a file. Whatever its format, the result is a tuple of Problems."""

import contextlib
import datetime
import hashlib
import logging
import os
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path

from codecot.errors import InputError
from codecot.evaluation.bigcodebench import bigcodebench_rows, ungradable
from codecot.evaluation.fields import Row, id_text
from codecot.evaluation.formats import read_problem
from codecot.evaluation.livecodebench import livecodebench_rows
from codecot.evaluation.mbpp import published_labels
from codecot.evaluation.problem import Problem
from codecot.evaluation.sources import HUB_SETS, file_rows, hub_rows
from codecot.evaluation.splits import SPLITS, assign_splits, read_ratio
from codecot.humaneval.tasks import humaneval_rows
from codecot.sandbox import interpreter_path
from codecot.task import Task
from codecot.wording import counted

log = logging.getLogger(__name__)

NAMES = "humaneval, humaneval+, mbpp, mbpp+, livecodebench[:RELEASE], bigcodebench[:hard], hf:ID"
_COUNTERPARTS = {"humaneval": "humaneval+", "humaneval+": "humaneval", "mbpp": "mbpp+", "mbpp+": "mbpp"}
_NUMBERED_ID = re.compile(r"(?:(?P<family>\w\D*?)(?<!\d)[\W_]?)??0*(?P<number>\d+)")


@dataclass(frozen=True)
class Dataset:
    name: str
    problems: tuple[Problem, ...]
    sha256: str  # of the problems and their splits, so the same however the file was saved
    splits: tuple[str, ...]  # one a problem
    options: Mapping[str, str] = field(default_factory=dict, compare=False)  # those that `load_dataset` was given
    too_early: frozenset[str] = frozenset()  # the ids of the tasks that `since` dropped

    def split(self, name: str, limit: int | None = None) -> list[Problem]:
        """The first `limit` problems of "all", "train", "val" or "test" that can be graded, in the data set's order."""
        usable, reasons = self._select(name, limit)
        if reasons:
            log.warning("%s", left_out_in_words(reasons))
        return usable

    def left_out_of(self, name: str, limit: int | None = None) -> dict[str, str]:
        """By task id, why `split` passes over each task that it does."""
        return self._select(name, limit)[1]

    def _select(self, name: str, limit: int | None) -> tuple[list[Problem], dict[str, str]]:
        if name not in ("all", *SPLITS):
            raise InputError(f"There is no split {name!r}. Choose all, train, val or test.")
        waiting = [problem for problem, split in zip(self.problems, self.splits, strict=True) if name in ("all", split)]
        usable: list[Problem] = []
        reasons: dict[str, str] = {}
        while waiting and (wanted := len(waiting) if limit is None else limit - len(usable)):
            batch, waiting = waiting[:wanted], waiting[wanted:]
            reasons |= self.left_out(batch)
            usable += [problem for problem in batch if problem.task.task_id not in reasons]
        return usable, reasons

    def left_out(self, problems: Iterable[Problem] | None = None) -> dict[str, str]:
        """By task id, why each of `problems` (by default all) cannot be graded here. Only BigCodeBench has such."""
        return ungradable(self.problems if problems is None else list(problems))

    def is_too_early(self, task_id: object) -> bool:
        """Whether this is a task of the set that `since` dropped."""
        return id_text(task_id) in self.too_early

    def find(self, task_id: object) -> Problem | None:
        """Takes "Mbpp/2", "mbpp_2", "2" and 2 alike, as long as only one task can be meant."""
        text = id_text(task_id)
        if text in self._by_id:
            return self._by_id[text]
        matches = self._by_loose_id.get(_loose_ids(text)[0], [])
        return matches[0] if len(matches) == 1 else None

    @cached_property
    def _by_id(self) -> dict[str, Problem]:
        return {problem.task.task_id: problem for problem in self.problems}

    @cached_property
    def _by_loose_id(self) -> dict[str, list[Problem]]:
        problems: dict[str, list[Problem]] = {}
        for problem in self.problems:
            for loose_id in _loose_ids(problem.task.task_id):
                problems.setdefault(loose_id, []).append(problem)
        return problems


def _loose_ids(task_id: str) -> list[str]:
    """The id without its case and separator, and then its bare number."""
    parts = _NUMBERED_ID.fullmatch(task_id.casefold()) if len(task_id) < 200 else None
    if parts is None:
        return [task_id.casefold()]
    return [f"{parts['family']}/{parts['number']}", parts["number"]] if parts["family"] else [parts["number"]]


def left_out_in_words(reasons: Mapping[str, str]) -> str:
    """Names every task, with one line for each reason."""
    tasks: dict[str, list[str]] = {}
    for task_id, reason in reasons.items():
        tasks.setdefault(reason, []).append(task_id)
    lines = [f"  {', '.join(task_ids)}: {reason}" for reason, task_ids in sorted(tasks.items(), reverse=True)]
    advice = " Name an interpreter that has the libraries with --python." * any(r.startswith("needs") for r in tasks)
    return "\n".join([f"Left out {counted(len(reasons), 'task')} that no answer could pass here.{advice}", *lines])


def counterpart(name: str) -> str | None:
    """The data set that has the same tasks with other tests: humaneval+ for humaneval, mbpp+ for mbpp, and back."""
    return _COUNTERPARTS.get(name.lower())


def dataset_from_environment() -> Dataset:
    """The data set that CODECOT_DATASET, CODECOT_SINCE, CODECOT_PYTHON and CODECOT_SPLIT_RATIO describe."""
    options = {name: os.environ.get(f"CODECOT_{name.upper()}") for name in ("since", "python", "split_ratio")}
    return load_dataset(os.environ.get("CODECOT_DATASET") or "humaneval", **options)


def load_dataset(
    name: str = "humaneval", *, since: str | None = None, python: str | None = None, split_ratio: str | None = None
) -> Dataset:
    """Load a data set.

    Args:
        name: One of `NAMES`, or the path of a file or of a folder from `save_to_disk`.
        since: A date such as "2024-08-01". Only the problems published on it or later are kept.
        python: The interpreter that has the tasks' libraries.
        split_ratio: The shares of train, val and test, such as "60:20:20", in place of the set's own division.
    """
    first_day = _read_date(since) if since else None
    ratio = read_ratio(split_ratio) if split_ratio else None
    python = interpreter_path(python) if python else None
    if python and not Path(python).is_file():  # found out now, before any request is paid for
        raise InputError(f"There is no interpreter {python}. Give --python the path of one, such as .venv/bin/python.")
    name, problems, labels = _read(name)
    if python:
        problems = [replace(problem, task=replace(problem.task, python=python)) for problem in problems]
    # Splits come first, so that no task moves from one to another with the date.
    splits = assign_splits([problem.task.task_id for problem in problems], labels, ratio)
    too_early = _published_before(first_day, problems, name) if first_day else frozenset()
    kept = [pair for pair in zip(problems, splits, strict=True) if pair[0].task.task_id not in too_early]
    given = {"since": since, "python": python, "split_ratio": split_ratio}
    return Dataset(
        name=name,
        problems=tuple(problem for problem, _ in kept),
        sha256=_hash(kept),
        splits=tuple(split for _, split in kept),
        options={option: value for option, value in given.items() if value},
        too_early=too_early,
    )


def _read(name: str) -> tuple[str, list[Problem], list[str]]:
    """The data set's name as it is recorded, its problems, and the split that each is labelled with."""
    known_name = name.lower()
    family, _, part = known_name.partition(":")
    if known_name == "humaneval":
        return known_name, _humaneval(), []
    if known_name in HUB_SETS:
        return known_name, *_from_rows(known_name, hub_rows(HUB_SETS[known_name]))
    if name.startswith("hf:"):
        return name, *_from_rows(name, hub_rows(name.removeprefix("hf:")))
    path = Path(name).expanduser()
    if family in ("livecodebench", "bigcodebench") and not path.is_file():
        rows = livecodebench_rows(part) if family == "livecodebench" else bigcodebench_rows(part)
        return known_name, *_from_rows(known_name, rows)
    if not name or not path.exists():
        raise InputError(f"There is no data set or file {name!r}. Give {NAMES} or a file's path.")
    return name, *_from_rows(name, file_rows(path))


def _humaneval() -> list[Problem]:
    """The file's hash vouches for its rows, so they need none of the checks that take the time."""
    return [
        Problem(Task(row["task_id"], row["prompt"], row["entry_point"]), row["test"], row["canonical_solution"])
        for row in humaneval_rows()
    ]


def _from_rows(name: str, rows: Iterable[tuple[str, Row]]) -> tuple[list[Problem], list[str]]:
    problems, labels = [], []
    places: dict[str, str] = {}
    for place, row in rows:
        try:
            problem = read_problem(row)
        except InputError as error:
            raise InputError(f"{name}, {place}: {error}") from None
        task_id = problem.task.task_id
        if task_id in places:
            raise InputError(
                f"{name}, {place}: task {task_id!r} is already on {places[task_id]}. Give each its own id."
            )
        places[task_id] = place
        problems.append(problem)
        labels.append(str(row.get("split")).strip().lower())
    if not problems:
        raise InputError(f"{name} holds no tasks. Each line needs task_id, prompt, entry_point and test.")
    if not {"train", "test"} <= set(labels):
        labels = published_labels(list(places)) or []
    return problems, labels


def _read_date(text: str) -> datetime.date:
    """A month or a year alone means its first day."""
    if parts := re.fullmatch(r"(\d{4})(?:[-/.](\d\d?)(?:[-/.](\d\d?))?)?(?:T00:00:00)?", text.strip()):
        with contextlib.suppress(ValueError):
            return datetime.date(*map(int, parts.groups("1")))
    raise InputError(f"--since takes a date as year-month-day, such as 2024-08-01; not {text!r}.")


def _published_before(day: datetime.date, problems: Sequence[Problem], name: str) -> frozenset[str]:
    dates = {problem.task.task_id: problem.date for problem in problems if problem.date}
    if undated := [problem.task.task_id for problem in problems if not problem.date]:
        raise InputError(
            f'--since needs a "contest_date" on every task, and {undated[0]} of {name} has none in the form 2024-08-01.'
        )
    if max(dates.values()) < day:
        raise InputError(f"No task of {name} is from {day} or later; the newest is from {max(dates.values())}.")
    return frozenset(task_id for task_id, date in dates.items() if date < day)


def _hash(problems_with_splits: Iterable[tuple[Problem, str]]) -> str:
    digest = hashlib.sha256()
    for problem, split in problems_with_splits:
        task, test = problem.task, problem.hashed_test or problem.test
        for part in (task.task_id, task.prompt, task.entry_point, test, problem.canonical or "", split):
            digest.update(part.encode(errors="surrogatepass") + b"\0")
    return digest.hexdigest()
