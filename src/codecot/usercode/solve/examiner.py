"""Runs tests on versions of the user's module, in a sandbox that can import their project."""

import contextlib
import logging
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from codecot.errors import InputError
from codecot.pipeline.selection import CASE_LIMITS
from codecot.sandbox import CaseResult, CasesRun, Sandbox
from codecot.usercode.solve.find import Stub
from codecot.usercode.solve.pytest_run import TEST_SECONDS, Pytest, Session, lend_pytest
from codecot.usercode.solve.sheet import Sheet, tripped
from codecot.usercode.solve.user_tests import TestFile, UserTest
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)

_LIMITS = replace(CASE_LIMITS, load_seconds=20.0)  # real projects import heavy libraries
_NOTHING = "__name__"  # to watch, where only the results matter


class Examiner(contextlib.ExitStack):
    def __init__(self, module: UserModule, test_file: TestFile | None, python: str | None) -> None:
        super().__init__()
        self.module = module
        self.tests: list[UserTest] = []
        self.unusable: dict[str, CaseResult] = {}  # by the test's name
        self._file, self._python = test_file, python
        self._roots = list(dict.fromkeys([*module.import_roots, *(test_file.import_roots if test_file else ())]))
        self._sandbox = self.enter_context(Sandbox(python=python, import_paths=self._roots))
        self._pytest: Pytest | None = None
        self._sessions: dict[str, Session] = {}

    def begin(self, sheet: Sheet) -> None:
        """Before anything is spent: the module must load, and the user's tests must be of use."""
        program = sheet.testable_text()
        if (error := self.load_error(program)) and not tripped(error):
            lacks = "ModuleNotFoundError" in error
            fix = "Name the interpreter that has its libraries with --python." if lacks else "Correct that first."
            raise InputError(f"{self.module.path} cannot be imported in the sandbox: {error}\n{fix}")
        if self._file is None:
            return
        self.results(program)
        if self._file.for_pytest and (broken := self._sessions[program].broken) and not tripped(broken):
            raise InputError(f"pytest cannot collect {self._file.path}: {broken}")
        for test, result in self.results(program).items():
            if result.status != "passed" and not tripped(result.message):
                self.unusable[test.name] = result
                log.warning("Your test %s cannot be used, as it stops short of any stub: %s", test.name, result.message)
        self.tests = [test for test in self.tests if test.name not in self.unusable]
        if not any(tripped(result.message) for result in self.results(program).values()):
            raise InputError(
                f"{self._file.path} has no usable test. It needs assert statements, pytest tests or unittest classes "
                f"that call the stubs of `{self.module.name}`."
            )

    def load_error(self, program: str) -> str | None:
        return self._run(program, ["pass"], _NOTHING).load_error

    def run(self, program: str, stub: Stub, cases: Sequence[str]) -> CasesRun:
        name = stub.short_name
        if stub.classes and name.startswith("__") and not name.endswith("__"):
            name = f"_{stub.classes[-1].lstrip('_')}{name}"
        return self._run(program, cases, ".".join([*stub.classes, name]))

    def results(self, program: str) -> dict[UserTest, CaseResult]:
        """Of the user's usable tests."""
        if self._file is None:
            return {}
        if program not in self._sessions:
            self._sessions[program] = self._session(program, self._file)
        session = self._sessions[program]
        for name, at_first in list(self.unusable.items()):
            if session.results.get(name, at_first) != at_first:
                del self.unusable[name]  # it does depend on a stub, and a bare `except` or a thread hid that
        # A module that calls a stub as it loads cannot be collected until that is filled, so tests may turn up late.
        known = {test.name for test in self.tests} | set(self.unusable)
        found = [*self._file.checks, *(UserTest(name, source) for name, source in session.sources.items())]
        if session.broken and not session.sources and not known and not found:
            found = [UserTest(self._file.path.name, f"# all of {self._file.path.name}")]
        self.tests += [test for test in found if test.name not in known]
        if session.sources:
            self.tests = [test for test in self.tests if test.name != self._file.path.name]
        missing = CaseResult("error", session.broken or "pytest no longer finds this test.")
        return {test: session.results.get(test.name, missing) for test in self.tests}

    def reaching(self, program: str, stub: Stub) -> list[UserTest]:
        """The user's tests that run into the tripwire that `stub` has in `program`."""
        return [test for test, result in self.results(program).items() if tripped(result.message) == str(stub)]

    def pytest(self) -> Pytest:
        if self._pytest is None:
            sandbox = self._sandbox
            if self._python and sandbox.run_script("import pytest").status != "passed":
                folder = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="codecot-pytest-")))
                lend_pytest(folder)
                sandbox = self.enter_context(Sandbox(python=self._python, import_paths=[*self._roots, folder]))
            self._pytest = Pytest(sandbox, self.module, plugins=self._python is not None)
        return self._pytest

    def _session(self, program: str, file: TestFile) -> Session:
        session = Session()
        if file.for_pytest:
            holders = [root for root in self._roots if file.path.resolve().is_relative_to(root)]
            session = self.pytest().run(program, file.for_pytest, min(holders, key=lambda root: len(root.parts)))
        for check in file.checks:
            # Each in a process of its own: the package's other modules would keep objects of an earlier load.
            limits = replace(_LIMITS, cpu_seconds=TEST_SECONDS)
            script = f"__file__ = {str(file.path.resolve())!r}\n{check.script}"
            runs = self._sandbox.run_cases(
                [program], [script], watch=_NOTHING, limits=limits, module_name=self.module.name
            )
            session.results[check.name] = runs[0].results[0]
        return session

    def _run(self, program: str, cases: Sequence[str], watch: str) -> CasesRun:
        return self._sandbox.run_cases([program], cases, watch=watch, limits=_LIMITS, module_name=self.module.name)[0]
