"""A file of samples, checked in full before anything runs and then kept on disk, so that its size does not matter."""

import hashlib
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset, left_out_in_words
from codecot.evaluation.problem import Problem
from codecot.evaluation.sample_files import sample_rows
from codecot.parsing.syntax import parse

MAX_CODE_CHARACTERS = 1 << 20
LEFT_OUT = -1  # the program number of a row that is not graded
_CODE_FIELDS = ("completion", "solution", "reply")  # the first that is not empty is graded


class Samples:
    """Rows that hold the same program for the same task share one program number."""

    def __init__(self, dataset: Dataset) -> None:
        self.dataset = dataset
        self.problems: dict[str, Problem] = {}
        self.numbers_by_task: dict[str, list[int]] = {}
        self.number_by_row: list[int] = []
        self.rows_by_task: Counter[str] = Counter()
        self.cut_off = 0
        self.without_code = 0
        self.fenced: Counter[str] = Counter()  # by field, the rows whose code is really a chat reply
        self.preferred: Counter[str] = Counter()  # by the field that is graded, the rows that have another one too
        self.left_out: dict[str, str] = {}  # by task id, why it cannot be graded
        self.too_early = 0  # the rows of tasks that `since` dropped
        self._number_by_digest: dict[bytes, int] = {}
        self._offsets = [0]
        self._programs: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115 - closed by __exit__
        self._rows: IO[bytes] = tempfile.TemporaryFile()  # noqa: SIM115

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._programs.close()
        self._rows.close()

    @property
    def distinct_programs(self) -> int:
        return sum(map(len, self.numbers_by_task.values()))

    def add_file(self, path: Path) -> None:
        for place, row in sample_rows(path, self.dataset):
            try:
                self.add(row)
            except InputError as error:
                raise InputError(f"{path}, {place}: {error}") from None
        if not self.number_by_row:
            raise InputError(f'{path} holds no samples. Each line needs "task_id" and "completion".')
        self._leave_out_ungradable()

    def add_canonical_solutions(self) -> None:
        for problem in self.dataset.problems:
            if problem.canonical is not None:
                self.add({"task_id": problem.task.task_id, "completion": problem.canonical})
        self._leave_out_ungradable()

    def add_programs_of(self, other: "Samples") -> None:
        """The same rows as `other` has, to be graded by other tests. A task that this data set lacks is left out."""
        for row, number in zip(other.rows(), other.number_by_row, strict=True):
            task = other.problem_of(row).task if number != LEFT_OUT else None
            twin = self.dataset.find(task.task_id) if task else None
            if task and twin and twin.task.entry_point == task.entry_point:
                self.add({"task_id": task.task_id, "solution": other.program(number)})
            else:
                self._keep({}, LEFT_OUT)
        if not self.problems:
            raise InputError(f"{self.dataset.name} has none of these tasks. Give another --plus-dataset.")

    def add(self, row: dict[str, Any]) -> None:
        if self.dataset.is_too_early(row.get("task_id")):
            self.too_early += 1
            self._keep(row, LEFT_OUT)
            return
        problem = self.problem_of(row)
        task_id = problem.task.task_id
        program, cut_off = self._program_of(row, problem)
        if cut_off or str(row.get("cut_off")).lower() == "true" or row.get("finish_reason") == "length":
            self.cut_off += 1
            row = {**row, "cut_off": True}
        source = program.encode(errors="surrogatepass")
        digest = hashlib.sha256(f"{task_id!a}\0".encode() + source).digest()
        if digest not in self._number_by_digest:
            self.problems[task_id] = problem
            self.numbers_by_task.setdefault(task_id, []).append(len(self._number_by_digest))
            self._number_by_digest[digest] = len(self._number_by_digest)
            self._offsets.append(self._offsets[-1] + self._programs.write(source))
        self.rows_by_task[task_id] += 1
        self._keep(row, self._number_by_digest[digest])

    def _keep(self, row: dict[str, Any], number: int) -> None:
        self.number_by_row.append(number)
        self._rows.write(json.dumps(row, default=str).encode() + b"\n")  # Parquet also holds dates and bytes

    def _leave_out_ungradable(self) -> None:
        self.left_out = self.dataset.left_out(self.problems.values())
        numbers = {number for task_id in self.left_out for number in self.numbers_by_task.pop(task_id)}
        self.number_by_row = [LEFT_OUT if number in numbers else number for number in self.number_by_row]
        for task_id in self.left_out:
            del self.problems[task_id], self.rows_by_task[task_id]
        if not self.problems and self.left_out:
            raise InputError(f"No sample can be graded. {left_out_in_words(self.left_out)}")
        if not self.problems:
            raise InputError("Every sample is for a problem from before --since. Give an earlier date.")

    def program(self, number: int) -> str:
        self._programs.seek(self._offsets[number])
        return self._programs.read(self._offsets[number + 1] - self._offsets[number]).decode(errors="surrogatepass")

    def rows(self) -> Iterator[dict[str, Any]]:
        self._rows.seek(0)
        return map(json.loads, self._rows)

    def problem_of(self, row: dict[str, Any]) -> Problem:
        if row.get("task_id") in (None, ""):
            raise InputError(f'"task_id" is missing; the row has {_fields(row)}.')
        problem = self.dataset.find(row["task_id"])
        if problem is None:
            raise InputError(
                f"{self.dataset.name} has no task {repr(row['task_id'])[:80]}. Its ids look like "
                f"{self.dataset.problems[0].task.task_id!r}. For another data set, pass --dataset."
            )
        return problem

    def _program_of(self, row: dict[str, Any], problem: Problem) -> tuple[str, bool]:
        """The whole program, and whether it comes from a reply that evidently stops short."""
        field = graded_field(row)
        if field is None:
            if any(name in row for name in _CODE_FIELDS):
                # A null usually marks a failed request, which must not count as a wrong answer.
                raise InputError('the code is null. Generate it again, or write "" to count it as a wrong answer.')
            raise InputError(f'a row needs "completion", "solution" or "reply"; this one has {_fields(row)}.')
        text, task = row[field], problem.task
        if not isinstance(text, str):
            raise InputError(f'"{field}" must be text, not {type(text).__name__}. Give each sample a row of its own.')
        if len(text) > MAX_CODE_CHARACTERS:
            raise InputError(f'"{field}" is larger than the limit of {MAX_CODE_CHARACTERS:,} characters. Shorten it.')
        if field != "reply":
            program = text if field == "solution" else task.prompt + text
            if "```" in text and not parse(program):
                self.fenced[field] += 1
            if row.get("completion") is not None and row.get("solution") is not None:
                self.preferred[field] += 1
            return program, False
        from codecot.parsing.code import read_code  # most files need no reader, and start sooner without it

        code = read_code(text, task.prompt, task.entry_point)
        self.without_code += not code.source
        return task.prompt + code.completion, code.cut_off


def graded_field(row: dict[str, Any]) -> str | None:
    """The first of the row's fields of code that is not empty, or else the first that it has."""
    present = [name for name in _CODE_FIELDS if row.get(name) is not None]
    return next((name for name in present if str(row[name]).strip()), next(iter(present), None))


def _fields(row: dict[str, Any]) -> str:
    return ", ".join(repr(name[:30]) for name in list(row)[:12]) or "no fields"
