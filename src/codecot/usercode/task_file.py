"""The tasks that `codecot tasks` makes: their file, and how an answer is tried and graded in the user's project.

The file has one line of JSON for each task, so lines can be dropped and files joined. It holds no path that depends on
where the project lies, and names no program to run.
"""

import functools
import hashlib
import os
import threading
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from multiprocessing.pool import ThreadPool
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, Field, ValidationError

from codecot.errors import InputError
from codecot.evaluation.grader import Grade, Problem
from codecot.pipeline.environment import Environment
from codecot.sandbox import CasesRun, usable_cpus
from codecot.storage.files import require_known_version
from codecot.task import Task
from codecot.usercode.context import Project
from codecot.usercode.edits import Refused
from codecot.usercode.engine import EditEnvironment, Request
from codecot.usercode.project import Texts, path_of, read_sources
from codecot.usercode.source import Part, Target, moved, opened, source_of
from codecot.usercode.stubs import as_stub, stub_request
from codecot.usercode.testing.runner import TestRunner
from codecot.usercode.testing.suite import Results, UserTest, read_suite

VERSION = 1
COPIES = min(usable_cpus(), 8)  # of the project, for running tests side by side


class Layout(BaseModel, frozen=True):
    """What `codecot tasks` was told of a project. Paths start at its root, which is pytest's root folder."""

    paths: tuple[str, ...]
    tests: tuple[str, ...]
    import_roots: tuple[str, ...]
    seconds: Annotated[float, Field(gt=0, le=1e6)]  # for one test
    characters: Annotated[int, Field(gt=0)]  # of code in a prompt


class InProject(BaseModel):
    codecot: int = VERSION  # of this format
    root: str  # from the task file's folder
    layout: Layout
    file: str
    occurrence: Annotated[int, Field(ge=0)] = 0  # which of the functions of that name
    visible: dict[str, str]  # each test's source, by its name
    hidden: Annotated[dict[str, str], Field(min_length=1)]  # a digest of each
    depends_on: list[str]  # the files of its tests, and those that they reach
    sha256: str  # of those files


class TaskRow(BaseModel):
    """One line of the file. `canonical_solution` is the project's own function."""

    task_id: str
    entry_point: str
    family: str  # near-twins share one
    prompt: str
    canonical_solution: str
    project: InProject

    def __hash__(self) -> int:
        return hash(self.task_id)


class OpenProject:
    """A user's project as it was when it was opened. Its tests run on copies, so later edits do not disturb a run."""

    def __init__(self, root: Path, layout: Layout, python: str | None) -> None:
        self.root, self.layout = root, layout
        tests = [str(root / name) for name in layout.tests if path_of(str(root / name)).exists()]
        paths = [root / name for name in layout.paths if (root / name).exists()]
        # How a module is imported must not depend on the folder that a command is run in.
        roots = [(root / name).resolve() for name in layout.import_roots if (root / name).is_dir()]
        modules = [replace(m, import_roots=(m.import_roots[0], *roots)) for m in read_sources(paths, tests)]
        suite = replace(read_suite(tests, modules), root=root, start=root)
        self.runner = TestRunner(modules, suite, python, layout.seconds, compiled_copies=COPIES)
        self.modules = {relative(module.file, root): module for module in modules}
        self.tried: dict[object, CasesRun] = {}  # the recipes of a search try the same versions
        self._faults: dict[TaskRow, str] = {}  # "" once it is known that a task can be graded
        self._scripts = {test.name: test for test in suite.scripts}
        self._context = functools.cache(lambda module: Project([module], layout.characters))

    def tests(self, sources: Mapping[str, str]) -> list[UserTest]:
        """Makes the tests with these names and sources, without asking pytest."""
        return [
            self._scripts.get(name) or UserTest(name, source, file=path_of(str(self.root / name)).resolve())
            for name, source in sources.items()
        ]

    def tests_of(self, row: TaskRow) -> list[UserTest]:
        return self.tests(row.project.visible | dict.fromkeys(row.project.hidden, ""))

    def request(self, target: Target, visible: Sequence[UserTest]) -> Request:
        """Asks for the function as `solve --function` would if it were a stub."""
        return stub_request(self._context(target.module), as_stub(target), target, visible, only=[target.name])

    def screen(self, texts: Texts, tests: Sequence[UserTest]) -> Results:
        """Tells only which tests pass. It allows a fifth of the time, so that a slower answer or machine has room."""
        return self.runner.results_of(tests, texts, "--assert=plain", seconds=self.layout.seconds / 5)

    def failing_without(self, target: Target, tests: Sequence[UserTest]) -> list[UserTest]:
        """Finds the tests that fail when the function does nothing."""
        part = opened(target.part())
        empty = part.source.replacing(part.body, [f"{part.margin}{part.source.step}pass"])
        results = self.screen({target.module.file: empty}, tests)
        return [test for test in tests if results[test].fails]

    def digest(self, names: Iterable[str]) -> str:
        """Hashes files, whatever line ends a checkout gave them."""
        files = [self.root / name for name in names]
        return digest("\0".join(f.read_text("utf-8", "replace") if f.is_file() else "" for f in files))

    def faults(self, rows: Sequence[TaskRow]) -> dict[str, str]:
        """Says by their ids why some tasks cannot be graded: their code or tests have changed, or do not pass here."""
        if new := [row for row in rows if row not in self._faults]:
            tests = dict.fromkeys(test for row in new for test in self.tests_of(row))
            results = self.runner.results_of(tests, {}, gives_up=False)
            with ThreadPool(COPIES) as pool:
                self._faults.update(zip(new, pool.map(lambda row: self._fault(row, results), new, 1), strict=True))
        return {row.task_id: self._faults[row] for row in rows if self._faults[row]}

    def _fault(self, row: TaskRow, results: Results) -> str:
        """`results` are those of the project's own code."""
        made, tests, module = row.project, self.tests_of(row), self.modules.get(row.project.file)
        parts = source_of(module.text).named(row.entry_point)[made.occurrence :] if module else []
        if not module or not parts or own_code(parts[0]) != row.canonical_solution:
            return "its code has changed; run `codecot tasks` again"
        errors = [results[test].message for test in tests if results[test].status != "passed"]
        if errors and (errors[0].startswith("ModuleNotFoundError") or "unrecognized arguments" in errors[0]):
            return f"needs what its tests ask for ({errors[0].splitlines()[0]})"
        if self.digest(made.depends_on) == made.sha256:
            return "its tests fail here with the project's own code" if errors else ""
        before = {name: digest(source) for name, source in made.visible.items()} | made.hidden
        is_same = before.items() <= {(test.name, digest(test.shown)) for test in results}
        hidden = [test for test in tests if test.name in made.hidden]
        if errors or not is_same or not self.failing_without(Target(module, row.entry_point, made.occurrence), hidden):
            return "its tests or the code that they reach have changed; run `codecot tasks` again"
        return ""


@dataclass(frozen=True)
class _Stub:
    """A task's `project`: all that solving it needs, and nothing that is hidden. It can be sent to another process."""

    place: tuple[Path, Layout, int]  # the last is the state of its files, so that it is opened again after an edit
    file: str
    occurrence: int
    visible: tuple[tuple[str, str], ...]

    def __call__(self, task: Task) -> EditEnvironment:
        return _TaskEnvironment(task, self.open(task), self.request(task))

    def open(self, task: Task) -> OpenProject:
        with _opening:
            key = self.place, task.python, os.getpid()  # a forked process must not write to its parent's copies
            if key not in _open:
                _open[key] = OpenProject(*self.place[:2], task.python)
                Finalize(None, _open[key].runner.close, exitpriority=0)  # unlike atexit, it also runs in a worker
            return _open[key]

    def request(self, task: Task) -> Request:
        project = self.open(task)
        target = Target(project.modules[self.file], task.entry_point, self.occurrence)
        return project.request(target, project.tests(dict(self.visible)))


_open: dict[object, OpenProject] = {}
_opening = threading.Lock()


class _TaskEnvironment(EditEnvironment):
    """As `solve` works on one stub, with the visible tests as the user's own."""

    given_tests = Environment.given_tests  # which lists `user_tests`, as the engine would once more
    on_request, on_attempt = Environment.on_request, Environment.on_attempt  # a run shows its progress by tasks

    def __init__(self, task: Task, project: OpenProject, request: Request) -> None:
        super().__init__(request)
        self.task, self.user_tests, self._project = task, [test.shown for test in self.tests], project

    def try_version(self, texts: Texts, cases: Sequence[str]) -> CasesRun:
        runner, tried = self._project.runner, self._project.tried
        key = self.task.project, self.task.entry_point, digest(repr([texts, cases]))
        if key not in tried:
            run = runner.run_cases(texts, self.target, cases or ["pass"])
            own = [] if run.load_error else self.own_results(runner.results_of(self.tests, texts))
            tried[key] = CasesRun(run.load_error, (*own, *run.results[: len(cases)]))
        return tried[key]


@dataclass(frozen=True)
class _HiddenTests:
    """A problem's `project`."""

    stub: _Stub
    row: TaskRow

    def grade(self, task: Task, completion: str, timeout: float | None) -> Grade:
        """An answer must pass the visible tests too. It is a reply, a function, or a function's body."""
        project = self.stub.open(task)
        if fault := project.faults([self.row]).get(task.task_id):
            raise InputError(f"{task.task_id} cannot be graded: {fault}.")
        try:
            texts = self.stub.request(task).apply(completion)
        except Refused as refusal:
            return Grade("failed", str(refusal))
        for test, result in project.runner.results_of(project.tests_of(self.row), texts, seconds=timeout or 0).items():
            if result.status != "passed":
                message = f"{result.message}\n  test: {test.name}"
                return Grade("timeout" if message.startswith("Timeout: ") else "failed", message)
        return Grade("passed")

    def why_unusable(self, problems: Sequence[Problem]) -> dict[str, str]:
        """Names the tasks whose code or tests have changed, or whose tests do not pass here."""
        rows = defaultdict(list)
        for problem in problems:
            assert isinstance(problem.project, _HiddenTests)
            rows[problem.project.stub.open(problem.task)].append(problem.project.row)
        return {task_id: fault for project in rows for task_id, fault in project.faults(rows[project]).items()}


class TaskReader:
    """Reads the rows of one task file."""

    def __init__(self, path: Path) -> None:
        self._path = path
        self._place = functools.cache(self._find_project)

    def read(self, fields: Mapping[str, Any]) -> Problem:
        require_known_version(self._path, fields["project"]["codecot"], VERSION)
        try:
            row = TaskRow.model_validate(fields)
        except ValidationError as error:
            slip = error.errors()[0]
            where = ".".join(map(str, slip["loc"]))
            raise InputError(f"the task is damaged ({where}: {slip['msg']}). Run `codecot tasks` again.") from None
        made = row.project
        visible, hidden = sorted(made.visible.items()), sorted(made.hidden.items())  # JSON's keys have no order
        stub = _Stub(self._place(made.root, made.layout), made.file, made.occurrence, tuple(visible))
        return Problem(
            Task(row.task_id, row.prompt, row.entry_point, project=stub),
            test="\n".join(f"# {name}" for name, _ in visible + hidden),
            canonical=row.canonical_solution,
            hashed_test=repr([visible, hidden]),
            project=_HiddenTests(stub, row),
            family=row.family,
        )

    def _find_project(self, recorded: str, layout: Layout) -> tuple[Path, Layout, int]:
        """Looks where the file says, and for a file that was moved, in the current folder."""
        for root in ((self._path.resolve().parent / recorded).resolve(), Path.cwd()):
            found = [[path_of(str(root / name)) for name in names] for names in (layout.paths, layout.tests)]
            if all(any(path.exists() for path in paths) for paths in found):
                files = [file for paths in found for path in paths for file in (path, *path.rglob("*.py"))]
                stats = [(file, file.stat().st_mtime_ns, file.stat().st_size) for file in files if file.exists()]
                return root, layout, hash(tuple(stats))
        raise InputError(
            f"its project, with {', '.join((*layout.paths, *layout.tests))}, is not at {recorded!r} from this file. "
            "Run the command in the project's folder, or run `codecot tasks` again."
        )


def relative(path: Path, folder: Path) -> str:
    return Path(os.path.relpath(path, folder)).as_posix()


def own_code(part: Part) -> str:
    """Gives the function as an answer to its own task."""
    return "\n".join(moved(part.text.split("\n"), (part.margin, ""), (part.source.step,) * 2)) + "\n"


def digest(text: str) -> str:
    return hashlib.sha256(text.encode(errors="surrogatepass")).hexdigest()[:16]
