"""Demands proof of a pass: results that do not decide for themselves how they compare, and tests that really ran."""

from __future__ import annotations

import builtins
import os
import re
import sys
from collections.abc import Collection, Iterator
from gc import get_referents
from itertools import chain
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any

from .describe import PROGRAM_FILE, last_lines
from .job import NoProof

# A function takes its built-ins from its module's `__builtins__`. A program can patch only the shared ones.
PRIVATE_BUILTINS = globals()["__builtins__"] = dict(vars(builtins))

# Types are known by id, since a metaclass can make a class equal to another.
ATOMS = frozenset(map(id, (int, float, str, bool, type(None), bytes, complex, range)))
_COLLECTIONS = frozenset(map(id, (list, tuple, set, frozenset)))
_NOT_DATA = (type, FunctionType, BuiltinFunctionType, MethodType, ModuleType, FrameType, CodeType, GeneratorType)
_BUILT_IN_METHODS = (type(int.__eq__), type(list.__getitem__))
_STANDARD_LIBRARY = ("<frozen ", os.path.dirname(os.__file__))
_IS_WRITTEN_IN_PYTHON = 1 << 9  # Py_TPFLAGS_HEAPTYPE

# The ways a test looks at a value: comparing, subtracting an expected number, converting, and taking it apart.
_OPERATOR_NAMES = (
    "eq ne lt le gt ge add radd sub rsub mul rmul truediv rtruediv mod pow xor rxor abs round float "
    "contains iter getitem getattr getattribute array array_ufunc array_function"
)
_OPERATORS = frozenset(f"__{name}__" for name in _OPERATOR_NAMES.split())
_PYTEST_OPTIONS = "-x -s --assert=plain --tb=no --noconftest -p no:cacheprovider -p no:faulthandler"


class DishonestValue(NoProof):
    """Not an Exception, so that a test which expects an error does not take it for one."""


class NothingChecked(NoProof):
    """The tests came to their end, but that says nothing about the answer."""


def vet(value: Any, expected_classes: Collection[int]) -> None:
    """Look through `value`. The classes that the task itself calls for, given by id, may define operators."""
    pending, seen = [value], {}
    while pending:
        value = pending.pop()
        kind = type(value)
        if id(kind) in ATOMS or id(value) in seen:
            continue
        seen[id(value)] = value
        if id(kind) in _COLLECTIONS:
            parts = value
        elif kind is dict:
            parts = [*value, *value.values()]
        else:
            _vet_object(value, expected_classes)
            parts = _parts(value)
        kinds = set(map(id, map(type, parts)))
        if kinds <= _COLLECTIONS:  # a table may have millions of rows, which this checks at the speed of C
            kinds = set(map(id, map(type, chain.from_iterable(parts))))
        if not kinds <= ATOMS:
            pending += parts


def _vet_object(value: Any, expected_classes: Collection[int]) -> None:
    kind = type(value)
    for base in type.__getattribute__(kind, "__mro__"):
        if id(base) in expected_classes or not type.__getattribute__(base, "__flags__") & _IS_WRITTEN_IN_PYTHON:
            continue
        members = type.__getattribute__(base, "__dict__")
        for name in sorted(_OPERATORS.intersection(members)):
            if not _is_from_a_library(name, members[name]):
                raise DishonestValue(f"the result holds a {kind.__name__}, which defines its own {name}")
    if not hasattr(kind, "__array__"):  # an array compares item by item, and its items are vetted
        try:
            equals_anything = (value == object()) is True
        except Exception:
            equals_anything = False
        if equals_anything:
            raise DishonestValue(f"the result holds a {kind.__name__}, which is equal to everything")


def _is_from_a_library(name: str, method: Any) -> bool:
    if type(method) is FunctionType:
        file = method.__code__.co_filename
        is_installed = file.startswith(_STANDARD_LIBRARY) or "site-packages" in file or "dist-packages" in file
        return is_installed and not file.endswith("mock.py")
    return method is None or (type(method) in _BUILT_IN_METHODS and method.__name__ == name)


def _parts(value: Any) -> list[Any]:
    if issubclass(type(value), _NOT_DATA):
        return []
    numpy = sys.modules.get("numpy")
    if numpy is not None and issubclass(type(value), numpy.ndarray):  # the collector does not see into arrays
        return [numpy.ndarray.tolist(value)] if value.dtype.hasobject else []
    return get_referents(value)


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

        addFailure = addError  # type: ignore[assignment]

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
