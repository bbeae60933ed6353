"""Finds and runs the unittest classes and pytest functions that a hidden test defines."""

from __future__ import annotations

import contextlib
import os
import re
import sys
from collections.abc import Iterator
from types import FunctionType, ModuleType
from typing import Any

from .describe import PROGRAM_FILE, last_lines
from .honesty import PRIVATE_BUILTINS, DishonestValue

globals()["__builtins__"] = PRIVATE_BUILTINS
_PYTEST_OPTIONS = "-x -s --assert=plain --tb=no --noconftest -p no:cacheprovider -p no:faulthandler"


class NothingChecked(Exception):
    """The tests came to their end, but that says nothing about the answer."""


@contextlib.contextmanager
def unittest_unchanged() -> Iterator[None]:
    """Raises if the block, in which a program runs, replaces a method that unittest checks with."""
    import unittest

    methods = {name: value for name, value in vars(unittest.TestCase).items() if type(value) is FunctionType}
    yield
    for name, method in methods.items():
        if vars(unittest.TestCase).get(name) is not method:
            raise DishonestValue(f"the program replaced unittest's {name}")


def raise_what_runners_print() -> None:
    """A test that starts a `TextTestRunner` itself seldom looks at the result, so a failure there must end it."""
    import unittest

    run = unittest.TextTestRunner.run

    def run_or_raise(runner: Any, suite: Any) -> Any:
        result = run(runner, suite)
        for _, report in result.errors + result.failures:
            raise AssertionError(report.strip().rpartition("\n")[2].removeprefix("AssertionError: "))
        return result

    unittest.TextTestRunner.run = run_or_raise  # type: ignore[method-assign, assignment]


def run_script(code: Any, source: str, module: ModuleType) -> None:
    """Run a test file as `python FILE` would, and then every test in it that the file does not run itself."""
    before = dict(vars(module))
    sys.modules["__main__"] = module
    vars(module).update(__name__="__main__", __file__=os.path.abspath("hidden_tests.py"))
    runners = {sys.modules[name]: sys.modules[name].main for name in ("unittest", "pytest") if name in sys.modules}
    for runner in runners:  # their verdict is only printed, or is an exit code that a program could fake
        vars(runner)["main"] = _leave_tests_to_us
    try:
        exec(code, vars(module))
    except SystemExit as ending:
        if ending.code or _is_the_programs(ending):
            raise
    for runner, main in runners.items():
        vars(runner)["main"] = main

    own = {name: value for name, value in vars(module).items() if before.get(name) is not value}
    names = [name for name, value in own.items() if _is_test(name, value, source)]
    if names and all(_is_unittest_class(own[name]) for name in names):
        run_unittest([own[name] for name in names])
    elif names:
        _run_pytest(module, names)


def _is_the_programs(error: BaseException | None) -> bool:
    """A test may end the file or skip itself, but the answer may not do so for it."""
    return error is not None and PROGRAM_FILE in last_lines(error)


def _leave_tests_to_us(*arguments: object, **options: object) -> None:
    """Ends the file where `unittest.main()` or `sys.exit(pytest.main())` would have."""
    if options.get("exit", True):
        raise SystemExit


def _is_unittest_class(value: object) -> bool:
    unittest = sys.modules.get("unittest")
    return unittest is not None and isinstance(value, type) and issubclass(value, unittest.TestCase)


def _is_test(name: str, value: Any, source: str) -> bool:
    if getattr(value, "__module__", None) != "__main__":
        return False
    if isinstance(value, type):
        has_tests = any(member.startswith("test") for member in dir(value))
        return has_tests and (_is_unittest_class(value) or name.startswith("Test"))
    if not (name.startswith("test") and type(value) is FunctionType):
        return False
    # One that takes arguments, and that the file calls, is a helper.
    return not (value.__code__.co_argcount and len(re.findall(rf"\b{name}\(", source)) > 1)


def run_unittest(classes: list[Any]) -> None:
    """Raises the first error of any test."""
    import unittest

    errors: list[BaseException] = []
    passed: list[object] = []

    class Result(unittest.TestResult):
        def addError(self, test: object, error: Any) -> None:
            errors.append(error[1])
            self.stop()

        def addFailure(self, test: object, error: Any) -> None:
            self.addError(test, error)

        def addSubTest(self, test: object, subtest: object, error: Any) -> None:
            if error:
                self.addError(test, error)

        def addSkip(self, test: object, reason: str) -> None:
            if _is_the_programs(sys.exc_info()[1]):
                self.addError(test, sys.exc_info())

        def addSuccess(self, test: object) -> None:
            passed.append(test)

    unittest.TestSuite(map(unittest.TestLoader().loadTestsFromTestCase, classes)).run(Result())
    _conclude(errors, len(passed))


def _run_pytest(module: ModuleType, names: list[str]) -> None:
    import pytest

    errors: list[BaseException] = []
    passed: list[object] = []

    class Listener:
        def pytest_exception_interact(self, call: Any) -> None:
            errors.append(call.excinfo.value)

        @pytest.hookimpl(hookwrapper=True)  # which sees the error before pytest makes it a skip
        def pytest_runtest_makereport(self, call: Any) -> Iterator[None]:
            error = call.excinfo and call.excinfo.value
            if type(error).__name__ in ("Skipped", "SkipTest") and _is_the_programs(error):
                errors.append(error)
            yield

        def pytest_runtest_logreport(self, report: Any) -> None:
            if report.when == "call" and report.passed:
                passed.append(report)

    # pytest wants a file, and takes the module of that name which is imported already.
    path = vars(module)["__file__"]
    with open(path, "w", encoding="utf-8"), open("pytest.ini", "w", encoding="utf-8"):
        sys.modules["hidden_tests"] = module
    os.environ["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"
    ending = pytest.main([*_PYTEST_OPTIONS.split(), *(f"{path}::{name}" for name in names)], plugins=[Listener()])
    if ending != 0 and not errors:
        raise AssertionError(f"pytest ended with exit code {int(ending)}")
    _conclude(errors, len(passed))


def _conclude(errors: list[BaseException], passed: int) -> None:
    if errors:
        raise errors[0]
    if not passed:
        raise NothingChecked("every test was skipped")
