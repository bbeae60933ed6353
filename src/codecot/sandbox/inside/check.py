"""Runs a hidden test on a program, and demands proof of a pass: honest results, and tests that really ran.

The two share a process. A program that is written to attack this grader can still forge a pass: through stack frames,
signal handlers, `gc` or `ctypes`, by patching a library's internals, or by changing the arguments that it is given.
"""

from __future__ import annotations

import ast
import builtins
import contextlib
import opcode
import os
import re
import sys
from collections.abc import Collection, Iterator
from functools import lru_cache
from gc import get_referents
from itertools import chain
from time import process_time
from types import BuiltinFunctionType, CodeType, FrameType, FunctionType, GeneratorType, MethodType, ModuleType
from typing import Any, Callable

from .describe import PROGRAM_FILE, TEST_FILE, explain, last_lines
from .job import UNPARSABLE, Clock, Job, NoProof, compiled, new_module
from .libraries import import_quietly, imported_names, is_unusual_package, seed_randomness

# A function takes its built-ins from its module's `__builtins__`. A program can patch only the shared ones.
_PRIVATE_BUILTINS = globals()["__builtins__"] = dict(vars(builtins))

# Types are known by id, since a metaclass can make a class equal to another.
_ATOMS = frozenset(map(id, (int, float, str, bool, type(None), bytes, complex, range)))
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
_PYTEST_STYLE = re.compile(r"^(?:(?:async +)?def +test|class +Test(?!.*TestCase\)))", re.MULTILINE)
_FAILING_NAME = re.compile(r"assert|raise|exit|fail|^exec$", re.IGNORECASE)
_RAISE = opcode.opmap["RAISE_VARARGS"]  # what `assert` compiles to as well
_LONGEST_TEST_TO_MEND = 100_000
_LONGEST_COMPILED_AHEAD = 4000  # characters; the server has no limits of time or memory
_get_trace, _set_trace = sys.gettrace, sys.settrace


class DishonestValue(NoProof):
    """Not an Exception, so that a test which expects an error does not take it for one."""


class NothingChecked(NoProof):
    """The tests came to their end, but that says nothing about the answer."""


class Referee(Job):
    """Stands between test and program. Whenever the program has run, it undoes its patches and vets its result."""

    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self._form, self._entry_point = request["form"], request["entry_point"]
        self._expected_classes: set[int] = set()
        self._was_called = False
        self._call_seconds = self.limits["call_seconds"]
        if self._call_seconds:
            self.too_late += f" in all, or {self._call_seconds:g} in one call"
        needs_pytest = self._form == "script" and _PYTEST_STYLE.search(request["test"])
        imports = (name for part in ("test", "prompt", "reference") for name in imported_names(request[part]))
        self.needs_packages = bool(self._form == "appended" or needs_pytest or any(map(is_unusual_package, imports)))
        try:
            self._test = _prepared_test(request["test"], request["prompt"], self._entry_point)
            runners = [] if self._form == "check" else ["unittest", "pytest"] if needs_pytest else ["unittest"]
            self.imports = self._test.imports + runners
            if self._form == "appended" and "numpy" in request["prompt"]:
                self.imports.append("numpy.random")  # numpy loads it on first use, which is too late to seed it
        except UNPARSABLE as error:
            self.flaw = "The test does not compile. " + explain(error, "", request["test"])
        # The server has the compiler paged in already. In a run it would cause a fifth of the page faults.
        self._compiled: dict[str, CodeType] = {}
        for program in request["programs"]:
            if len(program) <= _LONGEST_COMPILED_AHEAD and self._form != "appended":
                with contextlib.suppress(Exception):  # the run will meet the error again, and describe it
                    self._compiled[program] = compiled(program)

    def run(self, program: str, clock: Clock) -> None:
        self._clock = clock
        import_quietly(self.imports)
        seed_randomness()
        if self._form == "check":
            self._judge(program)
            return
        import unittest

        methods = {name: value for name, value in vars(unittest.TestCase).items() if type(value) is FunctionType}
        if self._form == "script":
            self._judge(program)
        else:
            self._run_appended(program)
        for name, method in methods.items():
            if vars(unittest.TestCase).get(name) is not method:
                raise DishonestValue(f"the program replaced unittest's {name}")

    def _run_appended(self, program: str) -> None:
        """In one module with the program, as BigCodeBench's harness does. Its tests patch and rebind what they like."""
        module = new_module("__test__", __builtins__=builtins, __file__="__test__.py", sys=sys, os=os)
        namespace, prompt = vars(module), self.request["prompt"]
        namespace["environ"] = os.environ
        if not program.startswith(prompt):  # the harness gives a whole solution the prompt's imports and constants too
            exec(compiled(_parse_prompt(prompt), "<prompt>"), namespace)
        exec(compiled(program), namespace)
        namespace.pop("TestCases", None)
        exec(self._test.code, namespace)
        if "TestCases" not in namespace:
            raise NothingChecked("the tests define no class TestCases")
        _run_unittest([module.TestCases])

    def _judge(self, program: str) -> None:
        test, entry_point = self._test, self._entry_point
        self._modules = {name: sys.modules[name] for name in test.imports if name in sys.modules}
        self._remember(_PRIVATE_BUILTINS)
        helpers: dict[str, Any] = {"__name__": "solution", "__builtins__": _PRIVATE_BUILTINS}
        if test.prompt is not None:
            exec(test.prompt, helpers)
        module = new_module("solution", __builtins__=vars(builtins))
        defined = vars(module)
        self._call(exec, (self._compiled.get(program) or compiled(program), defined), {})
        if entry_point not in defined:
            raise NameError(f"the program does not define {entry_point}")
        test_module = ModuleType("solution")
        namespace = vars(test_module)
        namespace["__builtins__"] = _PRIVATE_BUILTINS
        borrowed = []
        for name in test.names | test.prompt_classes:
            if name in helpers and name not in test.left_to_program and type(helpers[name]) not in (list, dict, set):
                namespace[name] = helpers[name]
            elif name in defined and name not in _PRIVATE_BUILTINS and not name.startswith("__"):
                borrowed.append(name)
        candidate = namespace[entry_point] = self._guarded(defined[entry_point])
        for name in borrowed:
            value = defined[name]
            namespace[name] = self._guarded(value) if type(value) is FunctionType else value
        if entry_point in test.prompt_classes:
            namespace[entry_point] = defined[entry_point]
        helpers.update((name, namespace[name]) for name in test.left_to_program if name in namespace)
        if "solution" in test.imports:  # it too gets the guarded function, while the program's own calls do not
            guarded = namespace[entry_point]
            module.__class__ = type("module", (ModuleType,), {entry_point: property(lambda _: guarded)})
        if "TextTestRunner" in test.names:
            _raise_what_runners_print()
        if self._form == "script":
            self._trust(namespace, borrowed, defined)
            _run_script(test.code, self.request["test"], test_module)
        else:
            exec(test.code, namespace)
            self._trust(namespace, borrowed, defined)
            namespace["check"](candidate)
        if not (self._was_called or entry_point in test.prompt_classes):
            raise NothingChecked(f"the tests never called {entry_point}")
        if not test.can_fail:
            raise NothingChecked("the tests hold no assert, so they would pass any answer")

    def _trust(self, namespace: dict[str, Any], borrowed: list[str], defined: dict[str, Any]) -> None:
        """Note the classes that the task calls for, and vet what else the test takes from the program."""
        # A name that the test went on to define, such as `check`, was never the program's to provide.
        kept = [namespace[name] for name in borrowed if namespace.get(name) is defined[name]]
        classes = [value for value in namespace.values() if isinstance(value, type)]
        self._expected_classes.update(id(value) for value in classes if defined.get(value.__name__) is not value)
        self._expected_classes.update(id(value) for value in kept if isinstance(value, type))
        if kept:
            _vet([value for value in kept if not isinstance(value, ModuleType)], self._expected_classes)

    def _remember(self, built_in: dict[str, Any]) -> None:
        self._originals = [(vars(module), dict(vars(module))) for module in self._modules.values()]
        if self._modules:  # the test has built-ins of its own, but its libraries use the shared ones
            self._originals.append((vars(builtins), built_in))

    def _restore(self) -> None:
        for members, original in self._originals:
            members.update(original)
        sys.modules.update(self._modules)
        if _get_trace() is not None:  # a trace function can jump over an assert
            _set_trace(None)

    def _call(self, function: Callable[..., object], arguments: tuple[Any, ...], keywords: dict[str, Any]) -> object:
        """Let the program run, within the limit for one call."""
        if self._call_seconds:
            self._clock.extend(min(self._call_seconds, self.seconds - process_time()))
        try:
            return function(*arguments, **keywords)
        finally:
            if self._call_seconds:
                self._clock.extend(self.seconds - process_time())
            self._restore()

    def _guarded(self, function: Callable[..., object]) -> Callable[..., object]:
        def candidate(*arguments: object, **keywords: object) -> object:
            self._was_called = True
            if self._test.uses_mocks:  # what the test has patched must outlast the call
                self._remember(dict(vars(builtins)))
            return self._vetted(self._call(function, arguments, keywords))

        return candidate

    def _vetted(self, result: Any) -> object:
        kind = type(result)
        if id(kind) in _ATOMS:
            return result
        if hasattr(kind, "__next__") and id(kind) not in self._expected_classes and not hasattr(kind, "read"):
            return self._vetted_items(result)
        _vet(result, self._expected_classes)
        self._restore()
        return result

    def _vetted_items(self, items: Iterator[object]) -> Iterator[object]:
        for item in items:
            self._restore()
            yield self._vetted(item)
        self._restore()


class Test:
    """What can be known of a test and its prompt without running either."""

    def __init__(self, source: str, prompt: str, entry_point: str) -> None:
        self.code = compiled(_with_real_asserts(source), TEST_FILE)
        blocks = [self.code]
        for block in blocks:  # which grows by the functions and classes within each
            blocks += [inner for inner in block.co_consts if isinstance(inner, CodeType)]
        self.names = {name for block in blocks for name in block.co_names} - {entry_point}
        raises = any(_RAISE in block.co_code[::2] for block in blocks)
        self.can_fail = raises or any(map(_FAILING_NAME.search, self.names))
        self.imports = imported_names(source)
        self.uses_mocks = not self.names.isdisjoint(("patch", "monkeypatch"))
        tree = _parse_prompt(prompt)
        self.prompt_classes = {node.name for node in tree.body if isinstance(node, ast.ClassDef)}
        # Classes stay the program's, or `isinstance` would fail, and stubs are the program's to fill in.
        stubs = {node.name for node in tree.body if isinstance(node, ast.FunctionDef) and _is_stub(node)}
        self.left_to_program = {entry_point, *self.prompt_classes, *stubs}
        self.prompt: CodeType | None = compiled(tree, "<prompt>")
        if self.names.isdisjoint(set(self.prompt.co_names) - self.left_to_program):
            self.prompt = None  # as for most tasks: the test takes nothing from it
        else:
            self.imports += imported_names(prompt)


_prepared_test = lru_cache(maxsize=4)(Test)


def _with_real_asserts(source: str) -> str | ast.Module:
    """`assert(condition, "message")` asserts a tuple, which is always true. It is read as it was meant."""
    if len(source) > _LONGEST_TEST_TO_MEND or not re.search(r"\bassert *\(", source):
        return source
    tree = ast.parse(source, TEST_FILE)
    for node in ast.walk(tree):
        if isinstance(node, ast.Assert) and isinstance(node.test, ast.Tuple) and len(node.test.elts) == 2:
            condition, message = node.test.elts
            if isinstance(message, ast.JoinedStr) or isinstance(getattr(message, "value", None), str):
                node.test, node.msg = condition, message
    return tree


def _parse_prompt(prompt: str) -> ast.Module:
    for ending in ("", "\n        pass"):
        with contextlib.suppress(*UNPARSABLE):
            return ast.parse(prompt + ending)
    return ast.parse("")


def _is_stub(function: ast.FunctionDef) -> bool:
    return all(
        isinstance(line, (ast.Pass, ast.Raise)) or (isinstance(line, ast.Expr) and isinstance(line.value, ast.Constant))
        for line in function.body
    )


def _vet(value: Any, expected_classes: Collection[int]) -> None:
    """Look through `value`. The classes that the task itself calls for, given by id, may define operators."""
    pending, seen = [value], {}
    while pending:
        value = pending.pop()
        kind = type(value)
        if id(kind) in _ATOMS or id(value) in seen:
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
        if not kinds <= _ATOMS:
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


def _raise_what_runners_print() -> None:
    """A test that starts a `TextTestRunner` itself seldom looks at the result, so a failure there must end it."""
    import unittest

    run = unittest.TextTestRunner.run

    def run_or_raise(runner: Any, suite: Any) -> Any:
        result = run(runner, suite)
        for _, report in result.errors + result.failures:
            raise AssertionError(report.strip().rpartition("\n")[2].removeprefix("AssertionError: "))
        return result

    unittest.TextTestRunner.run = run_or_raise  # type: ignore[method-assign, assignment]


def _run_script(code: Any, source: str, module: ModuleType) -> None:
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
        _run_unittest([own[name] for name in names])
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


def _run_unittest(classes: list[Any]) -> None:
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
