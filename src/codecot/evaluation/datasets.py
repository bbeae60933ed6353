"""Loads a data set by name or from a file. Whatever its format, the result is a tuple of Problems."""

import hashlib
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codecot.errors import InputError
from codecot.evaluation.checks import as_check
from codecot.evaluation.fields import Row, id_field, id_text, name_field, optional_text, text_field
from codecot.evaluation.mbpp import mbpp_problem, published_labels
from codecot.evaluation.problem import Problem
from codecot.evaluation.sources import HUB_SETS, file_rows, hub_rows, humaneval_file
from codecot.evaluation.splits import SPLITS, assign_splits
from codecot.parsing.prompt import read_prompt
from codecot.parsing.syntax import parse
from codecot.storage.rows import read_rows
from codecot.task import Task

_NUMBERED_ID = re.compile(r"(?:(?P<family>\w\D*?)(?<!\d)[\W_]?)??0*(?P<number>\d+)")


@dataclass(frozen=True)
class Dataset:
    name: str
    problems: tuple[Problem, ...]
    sha256: str  # of the problems and their splits, so the same however the file was saved
    splits: tuple[str, ...]  # one a problem

    def split(self, name: str) -> list[Problem]:
        """The problems of "all", "train", "val" or "test", in the data set's order."""
        if name not in ("all", *SPLITS):
            raise InputError(f"There is no split {name!r}. Choose all, train, val or test.")
        return [problem for problem, split in zip(self.problems, self.splits, strict=True) if name in ("all", split)]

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


def load_dataset(name: str = "humaneval") -> Dataset:
    """`name` is humaneval, humaneval+, mbpp, mbpp+, hf:ID, or the path of a file."""
    known_name = name.lower()
    if known_name == "humaneval":
        return _humaneval()
    if known_name in HUB_SETS:
        return _from_rows(known_name, hub_rows(HUB_SETS[known_name]))
    if name.startswith("hf:"):
        return _from_rows(name, hub_rows(name.removeprefix("hf:")))
    path = Path(name).expanduser()
    if name and path.is_dir():
        raise InputError(f"{name} is a folder. Name a file in it, or load it through datasets as hf:{name}.")
    if not name or not path.exists():
        raise InputError(
            f"There is no data set or file {name!r}. Give humaneval, {', '.join(HUB_SETS)}, hf:ID or a file's path."
        )
    return _from_rows(name, file_rows(path))


def _humaneval() -> Dataset:
    """The file's hash vouches for its rows, so they need none of the checks that take the time."""
    problems = [
        Problem(Task(row["task_id"], row["prompt"], row["entry_point"]), row["test"], row["canonical_solution"])
        for _, row in read_rows(humaneval_file())
    ]
    return _dataset("humaneval", problems, [])


def _from_rows(name: str, rows: Iterable[tuple[str, Row]]) -> Dataset:
    problems, labels = [], []
    places: dict[str, str] = {}
    for place, row in rows:
        try:
            problem = mbpp_problem(row) if row.get("test_list") is not None else _humaneval_problem(row)
            _require_python(problem)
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
    return _dataset(name, problems, labels)


def _humaneval_problem(row: Row) -> Problem:
    task = Task(id_field(row), text_field(row, "prompt"), name_field(row, "entry_point"))
    return Problem(task, as_check(text_field(row, "test"), task.entry_point), optional_text(row, "canonical_solution"))


def _require_python(problem: Problem) -> None:
    """Every program starts with the prompt. It may stop mid-statement if its solution shows how to go on."""
    prompt = problem.task.prompt
    if not (parse(prompt + read_prompt(prompt).closing) or parse(prompt + (problem.canonical or ""))):
        raise InputError('"prompt" is not valid Python, so no answer could pass. Put prose in a docstring.')


def _dataset(name: str, problems: list[Problem], labels: list[str]) -> Dataset:
    splits = assign_splits([problem.task.task_id for problem in problems], labels)
    digest = hashlib.sha256()
    for problem, split in zip(problems, splits, strict=True):
        task = problem.task
        for part in (task.task_id, task.prompt, task.entry_point, problem.test, problem.canonical or "", split):
            digest.update(part.encode(errors="surrogatepass") + b"\0")
    return Dataset(name, tuple(problems), digest.hexdigest(), tuple(splits))
