"""The user's tests: what `--tests` names, and how each went.

Checks at the top level of a file become scripts. All else is left to pytest.
"""

import ast
import builtins
import os
import re
import textwrap
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal, Self

from codecot.errors import InputError
from codecot.parsing.checks import is_check
from codecot.parsing.syntax import Definition, Function, global_names
from codecot.sandbox import CaseResult
from codecot.storage.reading import read_text
from codecot.usercode.project import (
    UserModule,
    first_outside_package,
    import_roots,
    imported_words,
    is_too_wide,
    node_of,
    path_of,
)
from codecot.usercode.source import Source, is_main_guard
from codecot.wording import counted

WHOLE_RUN = "pytest"  # the name under which a failure of the run itself is reported
_MOST_LISTED = 3
_RUNS_TESTS = re.compile(r"(sys\.exit\(|raise SystemExit\()?((unittest|pytest)\.main\(.*|test\w*\(\))")
# In pytest's own order, each with the section that it must have to count.
_SETTINGS_FILES = {
    **dict.fromkeys(("pytest.toml", ".pytest.toml", "pytest.ini", ".pytest.ini"), r""),
    "pyproject.toml": r"^\s*(\[\s*tool\.pytest\b|(tool\.)?pytest\.ini_options)",
    "tox.ini": r"^\[pytest\]",
    "setup.cfg": r"^\[tool:pytest\]",
}

Place = tuple[Path, int]  # a file's real path, and a line of it
State = Literal["passed", "failed", "skipped", "unused"]  # of one test
Status = Literal["passed", "failing", "untested"]  # of the code, by its tests


@dataclass(frozen=True)
class UserTest:
    name: str
    shown: str = field(compare=False)  # what the model is told of it
    script: str | None = None  # what runs; None where pytest runs it
    file: Path | None = field(default=None, compare=False)
    module: UserModule | None = None  # whose names the script sees
    is_group: bool = False  # it stands for tests that could not be collected
    origin: str = "user"  # `solve` also lists docstring examples and generated tests

    @property
    def function(self) -> str:
        """Its name without its parameters."""
        return self.name.partition("[")[0]

    def covers(self, test: "UserTest") -> bool:
        """Whether it is a group that stands for `test`."""
        is_within = self.name in (WHOLE_RUN, ".") or test.name.startswith((f"{self.name}::", f"{self.name}/"))
        return self.is_group and is_within and not test.script


@dataclass(frozen=True)
class UserResult(CaseResult):
    """How a test went. An `excuse` says why a test that did not pass is no fault of the code."""

    excuse: Literal["", "skipped", "blocked", "unrelated"] = ""
    cheat: str = ""  # the excuse that it would have, had the new code not caused it
    places: tuple[Place, ...] = field(default=(), compare=False)  # its traceback, within the user's modules

    @property
    def fails(self) -> bool:
        return self.state == "failed"

    @property
    def state(self) -> State:
        """A test is skipped by pytest itself, which also does not mind one that fails as its mark expects."""
        if self.status == "passed":
            return "passed"
        return "skipped" if self.excuse == "skipped" else "unused" if self.excuse else "failed"

    @property
    def explanation(self) -> str:
        if self.excuse == "blocked":
            return "It uses the network or a file in a way that the sandbox forbids."
        has_sides = self.expected and self.actual and not self.excuse
        return f"expected {self.expected}, got {self.actual}" if has_sides else self.message

    def set_aside(self, reason: str | None) -> Self:
        """Keeps a failure from counting, if there is a reason."""
        return replace(self, excuse="unrelated", message=reason) if reason and self.fails else self


PASSED = UserResult("passed")


class Results(dict[UserTest, UserResult]):
    """How some tests went. It also answers for a test that is not among them."""

    def __missing__(self, test: UserTest) -> UserResult:
        """A group that can now be collected has its tests' first failure. A test that did not run has not passed."""
        within = [result for other, result in self.items() if test.covers(other)]
        around = [result for other, result in self.items() if other.covers(test)]
        if any(result.status == "passed" for result in within):
            return next((result for result in within if result.fails), PASSED)
        return next(iter(within + around), UserResult("error", "pytest no longer finds this test."))

    def that(self, state: State) -> list[UserTest]:
        return [test for test, result in self.items() if result.state == state]

    @property
    def status(self) -> Status:
        return "failing" if self.that("failed") else "passed" if self.that("passed") else "untested"

    def problems(self, unused: str = "Not used") -> list[str]:
        """Describes the first few tests that fail, and those that do not count."""
        lines = []
        for label, tests in (("Fails", self.that("failed")), (unused, self.that("unused"))):
            lines += [f"{label}: {t.name}\n{textwrap.indent(self[t].explanation, '  ')}" for t in tests[:_MOST_LISTED]]
            lines += [f"And {len(tests) - _MOST_LISTED:,} more."] if len(tests) > _MOST_LISTED else []
        if skipped := self.that("skipped"):
            lines.append(f"Skipped by pytest, or expected to fail: {counted(len(skipped), 'test')}.")
        return lines

    def require_collected(self) -> None:
        """For when no test is of use: if some could not be collected, that is the reason."""
        for test, result in self.items():
            if test.is_group:
                what = "run your tests" if test.name == WHOLE_RUN else f"collect {test.name}"
                raise InputError(f"pytest cannot {what}: {result.message}\n{advice_for(result.message)}")


def advice_for(error: str) -> str:
    lacks_library = "ModuleNotFoundError" in error or "unrecognized arguments" in error or "plugin" in error
    return "Name the interpreter that has its libraries with --python." if lacks_library else "Correct that first."


@dataclass
class Suite:
    """The user's tests."""

    named: Sequence[str] = ()  # as the user typed them
    arguments: list[str] = field(default_factory=list)  # for pytest: real paths and node ids
    scripts: list[UserTest] = field(default_factory=list)
    rewritten: dict[Path, str] = field(default_factory=dict)  # test files as they run, where that differs
    copies: dict[str, str] = field(default_factory=dict)  # more test files, by name, that are on no disk
    import_roots: list[Path] = field(default_factory=list)
    root: Path = Path()  # pytest's rootdir
    settings: Path | None = None
    start: Path | None = None  # whose files the tests find by relative paths; by default the current folder

    def __str__(self) -> str:
        return ", ".join(self.named)


def read_suite(named: Sequence[str], modules: Sequence[UserModule]) -> Suite:
    """`named` are files, folders and node ids."""
    suite = Suite(named, import_roots=import_roots(modules))
    for name in dict.fromkeys(named):
        path, node = path_of(name), node_of(name)
        if not path.exists():
            raise InputError(f"There is no file {path}. Give --tests a file, a folder or a pytest node id.")
        folder = path.resolve() if path.is_dir() else path.resolve().parent
        above = [folder, *folder.parents[:2]]
        suite.import_roots += [each for each in above if (each / "conftest.py").is_file()]
        if path.is_dir() or path.suffix in (".rst", ".md"):
            suite.arguments.append(f"{path.resolve()}{node}")
            suite.import_roots += [first_outside_package(folder)]
        else:
            _add_file(suite, UserModule.read(path), node, modules)
    suite.import_roots = list(dict.fromkeys(suite.import_roots))
    if suite.arguments:
        suite.root, suite.settings = _root_and_settings(suite)
    return suite


def _root_and_settings(suite: Suite) -> tuple[Path, Path | None]:
    """As pytest finds them. It cannot look for itself, since the sandbox hides the folders above."""
    paths = [path_of(argument) for argument in suite.arguments]
    shared = Path(os.path.commonpath([path if path.is_dir() else path.parent for path in paths]))
    above = [shared, *shared.parents]
    found = (
        file
        for folder in above
        for name, section in _SETTINGS_FILES.items()
        if os.access(file := folder / name, os.R_OK) and re.search(section, read_text(file, errors="replace"), re.M)
    )
    settings = next(found, None)
    marked = (folder for folder in above if any((folder / name).is_file() for name in ("pyproject.toml", "setup.py")))
    root = settings.parent if settings else next(marked, None)
    if root is None or is_too_wide(root):
        root = next((folder for folder in reversed(above) if folder in suite.import_roots), shared)
    return root, settings


def _add_file(suite: Suite, file: UserModule, node: str, modules: Sequence[UserModule]) -> None:
    suite.import_roots += file.import_roots
    tree = Source(file.text).tree
    body = [part for part in _opened(tree.body) if not _RUNS_TESTS.fullmatch(ast.unparse(part))]
    checkers = _checkers(body)
    checks = [part for part in body if not isinstance(part, Definition) and _checks(part, checkers)]
    has_functions = any(_is_for_pytest(part.node) for part in Source(_code(body)).parts if not part.owner)
    if has_functions:  # what builds their data stays with them, even if it asserts along the way
        needed = global_names(_code([part for part in body if part not in checks]))[0]
        checks = [part for part in checks if not global_names(ast.unparse(part))[1] & needed]
    supplied = _missing_imports(file, modules)
    is_in_package = any(isinstance(part, ast.ImportFrom) and part.level for part in body)
    if any(file.file == module.file for module in modules) or (has_functions and is_in_package):
        suite.arguments.append(f"{file.file}{node}")  # only pytest can run it rightly
        return

    if checks and not node:
        words = set(re.findall(r"\w+", file.text))
        main = max(modules, key=lambda module: len(words & global_names(module.text)[1]))
        others = [part for part in supplied if part.module != main.name]
        suite.scripts += [_as_test(check, [*others, *body], checks, file, main) for check in checks]
    if has_functions or node or not checks:
        future = [part for part in body if getattr(part, "module", "") == "__future__"]
        rest = [part for part in body if part not in checks and part not in future]
        text = _code([*future, *supplied, *rest])
        if file.path.suffix != ".py":
            suite.copies[f"test_{len(suite.copies)}.py"] = text
            return
        suite.arguments.append(f"{file.file}{node}")
        if supplied or any(part not in rest + future for part in tree.body if not is_main_guard(part)):
            suite.rewritten[file.file] = text


def _missing_imports(file: UserModule, modules: Sequence[UserModule]) -> list[ast.ImportFrom]:
    """A test file may use the modules' names without importing them."""
    reads, binds = global_names(file.text)
    missing = {name for name in reads - binds if not name.startswith("__")}
    if imported_words(file.text) & {module.name.partition(".")[0] for module in modules}:
        missing = set() if re.search(r"import\s+\*", file.text) else missing - set(dir(builtins))
    imports = []
    for module in modules if missing else ():
        names = missing & global_names(module.text)[1]
        imports += [ast.ImportFrom(module.name, [ast.alias(name)], 0) for name in sorted(names)]
        missing -= names
    return imports


def _code(body: list[ast.stmt]) -> str:
    return ast.unparse(ast.Module(body, []))


def _opened(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    for node in body:
        yield from node.body if isinstance(node, ast.If) and is_main_guard(node) else [node]


def _is_for_pytest(node: ast.stmt) -> bool:
    if isinstance(node, ast.ClassDef):
        return node.name.startswith("Test") or any("Test" in ast.unparse(base) for base in node.bases)
    return isinstance(node, Function) and node.name.startswith("test")


def _checkers(body: list[ast.stmt]) -> set[str]:
    """The names whose use makes a statement a check: the file's functions that assert, directly or not."""
    names = {"raises"}
    for _ in body:
        found = {node.name for node in body if isinstance(node, Function) and _checks(node, names)}
        if found <= names:
            break
        names |= found
    return names


def _checks(node: ast.stmt, checkers: set[str]) -> bool:
    called = [ast.unparse(part.func).rpartition(".")[2] for part in ast.walk(node) if isinstance(part, ast.Call)]
    return is_check(node) or any(name in checkers or name.startswith("assert") for name in called)


def _as_test(
    check: ast.stmt, body: list[ast.stmt], checks: list[ast.stmt], file: UserModule, main: UserModule
) -> UserTest:
    """The check with all that precedes it. Earlier checks run for their effects, and may fail."""
    reads = global_names(ast.unparse(check))[0]
    state: set[str] = set()
    script, shown = [], []
    for node in body[: body.index(check)]:
        code = ast.unparse(node)
        used, bound = global_names(code)
        if getattr(node, "module", "") == "__future__":
            continue  # legal only at the top of a file
        if node not in checks:
            script.append(code)
            if not isinstance(node, ast.Import | ast.ImportFrom):
                state |= set() if isinstance(node, Definition) else bound
                shown += [code] if (used & state | bound) & reads else []
        else:
            state |= bound
            is_related = bool((used & state | bound) & reads)
            # Only a check that this one builds on may hold it up by reaching an unfilled stub.
            handler = ast.ExceptHandler(ast.Name("Exception" if is_related else "BaseException"), None, [ast.Pass()])
            script.append(ast.unparse(ast.Try([node], [handler], [], [])))
            shown += [code] if is_related else []
    last = ast.unparse(check)
    name = f"{file.path.as_posix() if not file.path.is_absolute() else file.path.name}:{check.lineno}"
    return UserTest(name, "\n".join([*shown, last]), "\n".join([*script, last]), file.file, main)
