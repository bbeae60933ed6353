"""Runs tests on versions of the user's modules, in a sandbox that can import their project."""

import contextlib
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from codecot.errors import InputError
from codecot.pipeline.selection import CASE_LIMITS
from codecot.sandbox import CasesRun, Limits, Sandbox
from codecot.usercode.changes import Texts
from codecot.usercode.functions import Target
from codecot.usercode.testing.pytest_run import WHOLE_RUN, Place, Pytest, Session, UserResult, lend_pytest
from codecot.usercode.testing.user_tests import Suite, UserTest
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)

Results = dict[UserTest, UserResult]

_LIMITS = replace(CASE_LIMITS, load_seconds=20.0)  # real projects import heavy libraries
_NOTHING = "__name__"  # to watch, where only the results matter
_TRACED_SECONDS = 2.0  # by then a test has shown where it goes
_SCRIPT_AS_TEST = "import {0} as module\ndef test_it():\n    exec({1!r}, dict(vars(module)))\n"


class TestRunner(contextlib.ExitStack):
    """Each method takes `texts`, which stand in for the files on disk. `seconds` is the limit for one user test."""

    __test__ = False  # pytest would collect it by its name

    def __init__(self, modules: Sequence[UserModule], suite: Suite, python: str | None, seconds: float) -> None:
        super().__init__()
        self.modules, self.suite = modules, suite
        self.at_first: Results = {}
        self._python, self._seconds = python, seconds
        self._sandbox = self.enter_context(Sandbox(python=python, import_paths=suite.import_roots))
        self._sessions: dict[frozenset[tuple[Path, str]], Session] = {}
        self._known: dict[UserTest, None] = {}

    def begin(self, texts: Texts) -> Results:
        """Runs the tests on the version that all later ones are compared with."""
        if self.suite.named:
            log.info("Running your tests...")
        self.at_first = self.results(texts)
        return self.at_first

    def results(self, texts: Texts) -> Results:
        """Of every test that any run has found. One that could not be collected this time has the error of that."""
        session = self._session(texts)
        self._known |= dict.fromkeys(session.tests.values())
        groups = [test for test in session.tests.values() if test.is_group]
        functions = {test.function for test in session.tests.values()}
        results = {}
        for test in self._known:
            result = session.results.get(test.name)
            # A test's parameters, which are part of its name, may differ from run to run.
            if result is None and not test.is_group and test.function not in functions:
                causes = (session.results[group.name] for group in groups if is_within(test, group))
                result = next(causes, UserResult("error", "pytest no longer finds this test."))
            if result and result.excuse == "blocked" and self.at_first.get(test, result).status == "passed":
                result = replace(result, excuse="")  # it needed nothing that is forbidden, until the new code did
            if result:
                results[test] = result
        return results

    def lines_reached(self, texts: Texts, tests: Sequence[UserTest]) -> dict[UserTest | None, set[Place]]:
        """The lines inside the modules' functions that each test runs. None has those that importing runs."""
        pytest = replace(self.pytest, seconds=min(self._seconds, _TRACED_SECONDS))
        scripts = {f"test_script_{number}.py": test for number, test in enumerate(tests) if test.script}
        copies = {name: _SCRIPT_AS_TEST.format(t.module and t.module.name, _script(t)) for name, t in scripts.items()}
        names = {test: test.name for test in tests} | {test: f"{name}::test_it" for name, test in scripts.items()}
        lines = pytest.run(replace(self.suite, copies=self.suite.copies | copies), texts, names.values()).lines
        return {None: lines.get("", set())} | {t: lines.get("" if t.is_group else names[t], set()) for t in tests}

    def load_error(self, texts: Texts, module: UserModule) -> str | None:
        return self._run(texts, module, ["pass"], _NOTHING).load_error

    def run_cases(self, texts: Texts, target: Target, cases: Sequence[str]) -> CasesRun:
        """Runs examples and generated tests of one function."""
        classes, name = target.function.classes, target.function.short_name
        if classes and name.startswith("__") and not name.endswith("__"):
            name = f"_{classes[-1].lstrip('_')}{name}"
        return self._run(texts, target.module, cases, ".".join([*classes, name]))

    @cached_property
    def pytest(self) -> Pytest:
        paths = [*self.suite.import_roots, *self.suite.readable]
        if self._python and self._sandbox.run_script("import pytest").status != "passed":
            paths.append(Path(self.enter_context(tempfile.TemporaryDirectory(prefix="codecot-pytest-"))))
            lend_pytest(paths[-1])
        return Pytest(self.enter_context(Sandbox(python=self._python, import_paths=paths)), self.modules, self._seconds)

    def _session(self, texts: Texts) -> Session:
        key = frozenset(texts.items())
        if key not in self._sessions:
            has_files = self.suite.arguments or self.suite.copies
            session = self.pytest.run(self.suite, texts) if has_files else Session()
            session.tests = {test.name: test for test in self.suite.scripts} | session.tests
            for test in self.suite.scripts:
                # Each in a process of its own: the package's other modules would keep objects of an earlier load.
                limits = replace(_LIMITS, cpu_seconds=self._seconds)
                result = self._run(texts, test.module or self.modules[0], [_script(test)], _NOTHING, limits).results[0]
                is_blocked = result.message.startswith(("PermissionError: [Errno 1]", "PermissionError: [Errno 13]"))
                session.results[test.name] = UserResult(**asdict(result), excuse="blocked" if is_blocked else "")
            self._sessions[key] = session
        return self._sessions[key]

    def _run(
        self, texts: Texts, module: UserModule, cases: Sequence[str], watch: str, limits: Limits = _LIMITS
    ) -> CasesRun:
        program = texts.get(module.file, module.text)
        return self._sandbox.run_cases(
            [program], cases, watch=watch, limits=limits, module_name=module.name, replaced=texts
        )[0]


def _script(test: UserTest) -> str:
    return f"__file__ = {str(test.file)!r}\n{test.script}"


def is_within(test: UserTest, group: UserTest) -> bool:
    return not test.script and (
        group.name in (WHOLE_RUN, ".") or test.name.startswith((f"{group.name}::", f"{group.name}/"))
    )


def result_of(test: UserTest, results: Results) -> UserResult:
    """A group that can now be collected, or a test that now has other parameters, has the first failure among those."""
    if test in results:
        return results[test]
    failures = (
        r for other, r in results.items() if r.fails and (is_within(other, test) or other.function == test.function)
    )
    return next(failures, UserResult("passed"))


def require_collected(results: Results) -> None:
    """For when no test is of use: if some could not be collected, that is the reason."""
    for test, result in results.items():
        if test.is_group:
            what = "run your tests" if test.name == WHOLE_RUN else f"collect {test.name}"
            raise InputError(f"pytest cannot {what}: {result.message}\n{advice_for(result.message)}")


def advice_for(error: str) -> str:
    lacks_library = "ModuleNotFoundError" in error or "unrecognized arguments" in error or "plugin" in error
    return "Name the interpreter that has its libraries with --python." if lacks_library else "Correct that first."
