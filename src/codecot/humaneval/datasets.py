"""Loads a data set by name or from a file."""

import hashlib
import importlib.util
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from codecot.errors import InputError
from codecot.humaneval.problem import Problem
from codecot.humaneval.rows import read_rows
from codecot.humaneval.splits import SPLITS, seeded_splits
from codecot.task import Task


@dataclass(frozen=True)
class Dataset:
    name: str
    problems: tuple[Problem, ...]
    sha256: str

    def split(self, name: str) -> list[Problem]:
        if name not in ("all", *SPLITS):
            raise InputError(f"There is no split {name!r}. Choose all, train, val or test.")
        splits = seeded_splits([problem.task.task_id for problem in self.problems])
        return [problem for problem, split in zip(self.problems, splits, strict=True) if name in ("all", split)]

    def find(self, task_id: object) -> Problem | None:
        return self._by_id.get(str(task_id))

    @cached_property
    def _by_id(self) -> dict[str, Problem]:
        return {problem.task.task_id: problem for problem in self.problems}


def load_dataset(name: str = "humaneval") -> Dataset:
    path = Path(name)
    if name == "humaneval":
        spec = importlib.util.find_spec("human_eval")
        assert spec and spec.origin
        path = Path(spec.origin).parent / "data" / "HumanEval.jsonl.gz"
    problems = tuple(
        Problem(Task(row["task_id"], row["prompt"], row["entry_point"]), row["test"], row.get("canonical_solution"))
        for _, row in read_rows(path)
    )
    return Dataset(name, problems, hashlib.sha256(path.read_bytes()).hexdigest())
