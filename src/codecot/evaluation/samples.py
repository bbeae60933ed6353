"""A file of samples, checked in full before anything runs and then kept on disk, so that its size does not matter."""

import hashlib
import json
import tempfile
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, Self

from codecot.errors import InputError
from codecot.evaluation.datasets import Dataset
from codecot.evaluation.problem import Problem
from codecot.storage.rows import read_rows

MAX_ROW_BYTES = 1 << 20
_CODE_FIELDS = ("completion", "solution", "reply")  # the first that a row has is graded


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
        return len(self._number_by_digest)

    def add_file(self, path: Path) -> None:
        for line, row in read_rows(path, max_row_bytes=MAX_ROW_BYTES):
            try:
                self.add(row)
            except InputError as error:
                raise InputError(f"{path}, line {line}: {error}") from None
        if not self.number_by_row:
            raise InputError(f'{path} holds no samples. Each line needs "task_id" and "completion".')

    def add_canonical_solutions(self) -> None:
        for problem in self.dataset.problems:
            if problem.canonical is not None:
                self.add({"task_id": problem.task.task_id, "completion": problem.canonical})
        if not self.number_by_row:
            raise InputError(f'{self.dataset.name} has no solutions to check. Add a "canonical_solution" to its tasks.')

    def add(self, row: dict[str, Any]) -> None:
        problem = self.problem_of(row)
        task_id = problem.task.task_id
        program, cut_off = self._program_of(row, problem)
        if cut_off or row.get("cut_off") is True or row.get("finish_reason") == "length":
            self.cut_off += 1
            row = {**row, "cut_off": True}
        source = program.encode(errors="surrogatepass")
        digest = hashlib.sha256(f"{task_id!a}\0".encode() + source).digest()
        if digest not in self._number_by_digest:
            self.problems[task_id] = problem
            self.numbers_by_task.setdefault(task_id, []).append(self.distinct_programs)
            self._number_by_digest[digest] = self.distinct_programs
            self._offsets.append(self._offsets[-1] + self._programs.write(source))
        self.number_by_row.append(self._number_by_digest[digest])
        self.rows_by_task[task_id] += 1
        self._rows.write(json.dumps(row).encode() + b"\n")

    def program(self, number: int) -> str:
        self._programs.seek(self._offsets[number])
        return self._programs.read(self._offsets[number + 1] - self._offsets[number]).decode(errors="surrogatepass")

    def rows(self) -> Iterator[dict[str, Any]]:
        self._rows.seek(0)
        return map(json.loads, self._rows)

    def problem_of(self, row: dict[str, Any]) -> Problem:
        if row.get("task_id") is None:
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
        field = next((name for name in _CODE_FIELDS if row.get(name) is not None), None)
        if field is None:
            if any(name in row for name in _CODE_FIELDS):
                # A null usually marks a failed request, which must not count as a wrong answer.
                raise InputError('the code is null. Generate it again, or write "" to count it as a wrong answer.')
            raise InputError(f'a row needs "completion", "solution" or "reply"; this one has {_fields(row)}.')
        text, task = row[field], problem.task
        if not isinstance(text, str):
            raise InputError(f'"{field}" must be text, not {type(text).__name__}. Give each sample a row of its own.')
        if field == "solution":
            return text, False
        if field == "completion":
            return task.prompt + text, False
        from codecot.parsing.code import read_code  # most files need no reader, and start sooner without it

        code = read_code(text, task.prompt, task.entry_point)
        self.without_code += not code.source
        return task.prompt + code.completion, code.cut_off


def _fields(row: dict[str, Any]) -> str:
    return ", ".join(repr(name[:30]) for name in list(row)[:12]) or "no fields"
