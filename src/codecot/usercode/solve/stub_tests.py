"""Runs tests while stubs are being filled, and tells a failure of the new code from one that an empty stub causes."""

import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from codecot.errors import InputError
from codecot.sandbox import CaseResult, CasesRun
from codecot.usercode.functions import Target
from codecot.usercode.testing.runner import Results, TestRunner, advice_for, require_collected
from codecot.usercode.testing.user_tests import UserTest
from codecot.usercode.verdict import JudgedTest, not_counted
from codecot.usercode.writing.patch import Patch, tripped

log = logging.getLogger(__name__)

_Test = TypeVar("_Test")
_Result = TypeVar("_Result", bound=CaseResult)


class StubTests:
    """`other_stubs` are not to be filled. Some are meant to be empty, so they get tripwires only after a failure."""

    def __init__(self, runner: TestRunner, other_stubs: Sequence[Target]) -> None:
        self.runner = runner
        self._other_stubs = other_stubs

    def begin(self, patch: Patch, has_check: bool) -> None:
        """Before anything is spent: the modules must load, and the user's tests must be of use."""
        if error := self.load_error(patch):
            raise InputError(f"{error[0]} cannot be imported in the sandbox: {error[1]}\n{advice_for(error[1])}")
        suite = self.runner.suite
        self.runner.begin(patch.testable())
        results = self.results(patch)
        is_blocked = any(result.excuse == "blocked" for result in results.values())
        if suite.named and not any(tripped(result.message) for result in results.values()):
            require_collected(results)
            if not is_blocked and not (has_check and results):
                raise InputError(
                    f"{suite} has no usable test. It needs assert statements, pytest tests or unittest classes that "
                    f"call the stubs of {', '.join(f'`{module.name}`' for module in self.runner.modules)}."
                )
        unused = [JudgedTest.of_user(t, r) for t, r in results.items() if r.excuse in ("blocked", "unrelated")]
        if unused:
            log.warning("Some of your tests stop short of any stub.\n%s", "\n".join(not_counted(unused)))

    def load_error(self, patch: Patch) -> tuple[str, str] | None:
        """The first file that cannot be imported, and why. An unfilled stub is no reason."""
        wired = patch.testable(*self._other_stubs)
        for module in self.runner.modules:
            error = self.runner.load_error(patch.testable(), module)
            if error and not tripped(error) and not tripped(self.runner.load_error(wired, module)):
                return str(module.path), error
        return None

    def results(self, patch: Patch) -> Results:
        """Of the user's tests. One that fails just as it did without any new code is excused as unrelated."""
        results = self.runner.results(patch.testable())
        for test, result in results.items():
            # A changed result shows that it does depend on a stub, and that a bare `except` or a thread hid that.
            if result.fails and not tripped(result.message) and result == self.runner.at_first.get(test):
                results[test] = replace(result, excuse="unrelated")
        failing = [test for test, result in results.items() if result.fails and not tripped(result.message)]
        if failing and self._other_stubs:
            results |= _explained(failing, results, self.runner.results(patch.testable(*self._other_stubs)))
        return results

    def run_cases(self, patch: Patch, stub: Target, cases: Sequence[str]) -> CasesRun:
        run = self.runner.run_cases(patch.testable(), stub, cases)
        results = dict(enumerate(run.results))
        failing = [n for n, result in results.items() if result.status != "passed" and not tripped(result.message)]
        if not (self._other_stubs and (failing or run.load_error)):
            return run
        wired = self.runner.run_cases(patch.testable(*self._other_stubs), stub, cases)
        results |= _explained(failing, results, dict(enumerate(wired.results)))
        load_error = wired.load_error if run.load_error and tripped(wired.load_error) else run.load_error
        return CasesRun(load_error, tuple(results.values()))

    def reaching(self, patch: Patch, stub: Target) -> list[UserTest]:
        """The user's tests that call `stub`."""
        results = self.runner.results(patch.testable(stub))
        return [test for test, result in results.items() if tripped(result.message) == str(stub)]


def _explained(
    failing: Sequence[_Test], results: Mapping[_Test, _Result], wired: Mapping[_Test, _Result]
) -> dict[_Test, _Result]:
    """Those of the `failing` tests that run into an empty stub. One that a passing test calls is empty on purpose."""
    harmless = {tripped(wired[test].message) for test in wired if test in results and results[test].status == "passed"}
    return {
        test: wired[test] for test in failing if test in wired and tripped(wired[test].message) not in {None, *harmless}
    }
