"""A task with its hidden tests, and the verdict on an answer, within the limits of the benchmark's official checker."""

import base64
import contextlib
import datetime
import functools
import io
import json
import logging
import math
import pickle
import re
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple, Protocol

from codecot.errors import CodeCoTError, InputError
from codecot.parsing.statements import read_prompt
from codecot.sandbox import Limits, ScriptRun, TestForm, same_output, shared_sandbox
from codecot.task import Task

log = logging.getLogger(__name__)

GRADING_VERSION = 3
"""Goes up when a correction changes verdicts, so that stored ones are made again."""

USUAL_SECONDS = 3.0  # human-eval's limit
_CONTEST_SECONDS = 6.0  # LiveCodeBench's limit for each case
_BIGCODEBENCH_SECONDS = 240.0
_PLUS_CALL_SECONDS = 4.0  # EvalPlus's limit for each input
_PLUS_SECONDS = 120.0  # it allows a minute for the base inputs, and one for the others
_SHOWN_CHARACTERS = 100
# On a slow suite, a program gets a multiple of the time that the task's own solution takes.
_SLOW_SUITE_FACTOR = 4
_CANONICAL_SECONDS = 240.0
WITHIN_TOLERANCE = "Its output is within the statement's tolerance, but the official checker allows none."
# As in "its absolute or relative error is at most 10^{-6}", or "within 10^-5 of the actual answer".
_TOLERANCE = re.compile(r"(?:error|within|differ|precision)[^.]{0,120}?(?:10[\s^{(]*|1e)[-\u2212]\s*(\d\d?)\b", re.I)
_MOST_UNPACKED_BYTES = 1 << 30


@dataclass(frozen=True)
class Grade:
    status: Literal["passed", "failed", "timeout"]
    message: str = ""

    @property
    def passed(self) -> bool:
        return self.status == "passed"


class ProjectTests(Protocol):
    """The tests of a user's project, which grade an answer in its place there. It must be hashable and picklable."""

    def grade(self, task: Task, completion: str, timeout: float | None) -> Grade: ...

    def why_unusable(self, problems: Sequence["Problem"]) -> dict[str, str]:
        """Say, by task id, why any of `problems` cannot be graded now."""


@dataclass(frozen=True)
class Problem:
    """`canonical` is a completion: the prompt followed by it is a right program.

    The hidden tests are the source in `test`, which is run as `form` says; or the inputs and outputs in `cases`; or
    those of a `project`.
    """

    task: Task
    test: str
    canonical: str | None
    form: TestForm = "check"
    cases: "ContestCases | None" = None
    difficulty: str | None = None
    date: datetime.date | None = None
    hashed_test: str | None = None
    """What stands for the tests in a data set's hash, where that is not `test`. Runs and searches store the hash, so
    it must not change when the same tests come to be run in a better way."""
    is_plus: bool = False
    """Whether the test is one of EvalPlus's, which have time limits of their own."""
    flaw: str | None = None
    """Why no answer can be graded. The task keeps its place in the splits, and is named and left out."""
    project: ProjectTests | None = None
    family: str | None = None
    """Near-twins share one, and so fall in the same split."""


_canonical_runs: dict[Problem, ScriptRun] = {}


@functools.lru_cache(maxsize=20_000)
def grade(problem: Problem, completion: str) -> Grade:
    """Thread-safe. A program that this process has graded before does not run again."""
    return grade_programs(problem, [problem.task.prompt + completion])[0]


def grade_programs(problem: Problem, programs: Sequence[str], timeout: float | None = None) -> list[Grade]:
    """Grade whole programs for one task.

    `timeout` is CPU seconds for a program, or for each case of a contest problem. By default it is the benchmark's
    own limit, and more for a slow suite.
    """
    task = problem.task
    if problem.flaw:
        return [Grade("failed", problem.flaw)] * len(programs)
    if problem.project:
        return [problem.project.grade(task, program.removeprefix(task.prompt), timeout) for program in programs]
    if problem.cases is not None:
        return _grade_on_cases(problem, programs, timeout or _CONTEST_SECONDS)
    limits = Limits(timeout) if timeout else _fitting_limits(problem, _canonical_runs.get(problem))
    runs = _run(problem, programs, limits)
    late = [program for program, run in runs.items() if run.status == "timeout"]
    # The task's own solution is timed only once something is late, which on most tasks is never.
    if late and timeout is None and (own := _canonical_run(problem)) and _fitting_limits(problem, own) != limits:
        solution = f"{task.prompt}{problem.canonical}"
        late = [program for program in late if program != solution]
        runs[solution] = own
        runs |= _run(problem, late, _fitting_limits(problem, own))
    return [Grade(runs[program].status, runs[program].message) for program in programs]


def grade_canonical(problem: Problem) -> Grade | None:
    """How the task's own solution fares, or None if it has none. If it fails, the task is broken."""
    if problem.project and problem.canonical is not None:
        return grade(problem, problem.canonical)
    run = _canonical_run(problem)
    return Grade(run.status, run.message) if run else None


def passes_empty(problem: Problem) -> bool:
    """Whether an answer that does nothing passes, which means that the task's tests check too little."""
    if problem.project:  # a task is made only of a function whose stub fails
        return False
    task = problem.task
    stub = f"def {task.entry_point.rpartition('.')[2]}(*arguments, **keywords):\n    return None\n"
    empty = {"function": stub, "method": "class Solution:\n    " + stub.replace("\n ", "\n     "), "program": ""}
    return grade_programs(problem, [f"{read_prompt(task.prompt).source}\n{empty[task.kind]}"])[0].passed


def _run(problem: Problem, programs: Sequence[str], limits: Limits) -> dict[str, ScriptRun]:
    runs = shared_sandbox(problem.task.python).run_check(
        programs,
        problem.test,
        entry_point=problem.task.entry_point,
        prompt=problem.task.prompt,
        reference=problem.canonical or "",
        form=problem.form,
        limits=limits,
    )
    return dict(zip(programs, runs, strict=True))


def _canonical_run(problem: Problem) -> ScriptRun | None:
    if problem.canonical is not None and problem not in _canonical_runs:
        (run,) = _run(problem, [problem.task.prompt + problem.canonical], Limits(_CANONICAL_SECONDS)).values()
        _canonical_runs.setdefault(problem, run)
    return _canonical_runs.get(problem)


def _fitting_limits(problem: Problem, own: ScriptRun | None) -> Limits:
    least = math.ceil(_SLOW_SUITE_FACTOR * own.seconds) if own and own.status == "passed" else 0
    if problem.is_plus:
        return Limits(max(_PLUS_SECONDS, least), call_seconds=max(_PLUS_CALL_SECONDS, least))
    return Limits(max(_BIGCODEBENCH_SECONDS if problem.form == "appended" else USUAL_SECONDS, least))


# Contest problems


class ContestCase(NamedTuple):
    given: str
    expected: str

    def values(self) -> list[object]:
        """Return a method's arguments, and then its result. It is empty if any of them is not JSON."""
        with contextlib.suppress(ValueError, RecursionError):
            return [json.loads(text) for text in (*filter(str.strip, self.given.split("\n")), self.expected)]
        return []


@dataclass(frozen=True)
class ContestCases:
    """Iterates over the public cases and then the private ones. Large ones wait in the cache until their turn comes."""

    public: tuple[ContestCase, ...]
    private_sha256: str
    private: bytes | None  # as the data set encodes them; None if they are in the cache

    @property
    def path(self) -> Path:
        return cache_folder("cases") / self.private_sha256

    def __iter__(self) -> Iterator[ContestCase]:
        yield from self.public
        if self.private is None and not self.path.exists():
            raise CodeCoTError(
                f"The private cases in {self.path} are missing. Run the command again to restore them. "
                "On a cluster, every worker needs this folder: set XDG_CACHE_HOME to one that they share."
            )
        yield from _decode_private(self.path.read_bytes() if self.private is None else self.private)


def cache_folder(name: str) -> Path:
    """Where we keep what can be made again from a data set."""
    import platformdirs  # here, since grading HumanEval starts sooner without it

    return platformdirs.user_cache_path("codecot") / "datasets" / name


def contest_cases(cell: object, name: str) -> tuple[ContestCase, ...]:
    """The cases in a field of LiveCodeBench's rows: a list of objects, or its JSON. An empty object holds none."""
    with contextlib.suppress(ValueError, TypeError, KeyError, RecursionError):
        rows: Any = json.loads(cell) if isinstance(cell, str | bytes) else cell
        cases = tuple(ContestCase(row["input"], row["output"]) for row in rows)
        if all(isinstance(text, str) for case in cases for text in case):
            return cases
    raise InputError(f'"{name}" must be a JSON list of objects that each have an "input" and an "output" text.')


def _decode_private(encoded: bytes) -> tuple[ContestCase, ...]:
    """They are JSON, or base64 of zlib of a pickle of that JSON."""
    if encoded.lstrip()[:1] in (b"[", b""):
        return contest_cases(encoded.strip() or [], "private_test_cases")
    try:
        unpacker = zlib.decompressobj()
        pickled = unpacker.decompress(base64.b64decode(encoded), _MOST_UNPACKED_BYTES)
        del encoded  # each of these steps may hold hundreds of megabytes
        if unpacker.unconsumed_tail:
            raise ValueError(f"they unpack to more than {_MOST_UNPACKED_BYTES >> 30} GiB")
        text = _DataUnpickler(io.BytesIO(pickled)).load()
        del pickled
    except Exception as error:  # a damaged pickle can raise nearly any kind
        raise InputError(f'"private_test_cases" cannot be read: {error}. Copy the file again.') from None
    return contest_cases(text, "private_test_cases")


class _DataUnpickler(pickle.Unpickler):
    """Builds text, numbers and containers. Without globals, a pickle has nothing to call."""

    def find_class(self, module: str, name: str) -> Any:
        raise pickle.UnpicklingError(f"the pickle asks for {module}.{name}, and only plain data is allowed")


def _grade_on_cases(problem: Problem, programs: Sequence[str], seconds: float) -> list[Grade]:
    """Each program runs until it fails a case. The private cases are not read unless some program gets to them."""
    assert problem.cases is not None
    task, grades = problem.task, dict.fromkeys(programs, Grade("passed"))
    running = list(grades)
    try:
        for number, case in enumerate(problem.cases, start=1):
            for program in list(running):
                grade = _grade_case(task, program, case, number, seconds)
                if not grade.passed and task.kind == "method" and not case.values():
                    log.warning("Case %d of task %s is skipped, since it is not JSON.", number, task.task_id)
                    break
                if not grade.passed:
                    grades[program] = grade
                    if not grade.message.endswith(WITHIN_TOLERANCE):  # which is said only if it holds in every case
                        running.remove(program)
            if not running:
                break
    except InputError as error:
        raise InputError(f"Task {task.task_id}: {error}") from None
    return [grades[program] for program in programs]


def _grade_case(task: Task, program: str, case: ContestCase, number: int, seconds: float) -> Grade:
    room = Limits().file_bytes + 4 * max(len(case.given), len(case.expected))  # a character takes up to four bytes
    limits = Limits(cpu_seconds=seconds, file_bytes=room, output_bytes=room)
    run = shared_sandbox(task.python).run_input(program, case.given, entry_point=task.entry_point, limits=limits)
    if run.status != "passed":
        return Grade(run.status, f"{run.message}\n  on case {number}")
    is_same = same_output if task.kind == "program" else _same_value
    if is_same(run.output, case.expected):
        return Grade("passed")
    given, expected, output = map(_shortened, (case.given, case.expected, run.output))
    message = f"Wrong answer on case {number}\n  input: {given}\n  expected: {expected}\n  got: {output}"
    return Grade("failed", message + f"\n  {WITHIN_TOLERANCE}" * _is_close(run.output, case.expected, task.prompt))


def _same_value(output: str, expected: str) -> bool:
    try:
        return output == expected or bool(json.loads(output) == json.loads(expected))
    except (ValueError, RecursionError):
        return False


def _shortened(text: str) -> str:
    return repr(text[:_SHOWN_CHARACTERS]) + "..." * (len(text) > _SHOWN_CHARACTERS)


def _is_close(output: str, expected: str, statement: str) -> bool:
    """Say whether the two differ only in numbers, and by no more than the statement allows."""
    if not (exponent := _TOLERANCE.search(statement)):
        return False
    most = 10.0 ** -int(exponent[1])
    pairs = zip(*(re.findall(r"[^\s,\[\]]+", text) for text in (output, expected)), strict=True)
    try:
        return all(a == b or math.isclose(float(a), float(b), rel_tol=most, abs_tol=most) for a, b in pairs)
    except ValueError:
        return False
