"""Runs a hidden test on a program, so that the program cannot pass by changing what the test relies on.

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
from collections.abc import Iterator
from functools import lru_cache
from time import process_time
from types import CodeType, FunctionType, ModuleType
from typing import Any, Callable

from .describe import TEST_FILE, explain
from .job import UNPARSABLE, Clock, Job, compiled, new_module
from .libraries import import_quietly, imported_names, is_unusual_package, seed_randomness
from .proof import (
    ATOMS,
    PRIVATE_BUILTINS,
    DishonestValue,
    NothingChecked,
    raise_what_runners_print,
    run_script,
    run_unittest,
    vet,
)

globals()["__builtins__"] = PRIVATE_BUILTINS  # which a program cannot patch
_PYTEST_STYLE = re.compile(r"^(?:(?:async +)?def +test|class +Test(?!.*TestCase\)))", re.MULTILINE)
_FAILING_NAME = re.compile(r"assert|raise|exit|fail|^exec$", re.IGNORECASE)
_RAISE = opcode.opmap["RAISE_VARARGS"]  # what `assert` compiles to as well
_LONGEST_TEST_TO_MEND = 100_000
_LONGEST_COMPILED_AHEAD = 4000  # characters; the server has no limits of time or memory
_get_trace, _set_trace = sys.gettrace, sys.settrace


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
        run_unittest([module.TestCases])

    def _judge(self, program: str) -> None:
        test, entry_point = self._test, self._entry_point
        self._modules = {name: sys.modules[name] for name in test.imports if name in sys.modules}
        self._remember(PRIVATE_BUILTINS)
        helpers: dict[str, Any] = {"__name__": "solution", "__builtins__": PRIVATE_BUILTINS}
        if test.prompt is not None:
            exec(test.prompt, helpers)
        module = new_module("solution", __builtins__=vars(builtins))
        defined = vars(module)
        self._call(exec, (self._compiled.get(program) or compiled(program), defined), {})
        if entry_point not in defined:
            raise NameError(f"the program does not define {entry_point}")
        test_module = ModuleType("solution")
        namespace = vars(test_module)
        namespace["__builtins__"] = PRIVATE_BUILTINS
        borrowed = []
        for name in test.names | test.prompt_classes:
            if name in helpers and name not in test.left_to_program and type(helpers[name]) not in (list, dict, set):
                namespace[name] = helpers[name]
            elif name in defined and name not in PRIVATE_BUILTINS and not name.startswith("__"):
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
            raise_what_runners_print()
        if self._form == "script":
            self._trust(namespace, borrowed, defined)
            run_script(test.code, self.request["test"], test_module)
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
            vet([value for value in kept if not isinstance(value, ModuleType)], self._expected_classes)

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
        if id(kind) in ATOMS:
            return result
        if hasattr(kind, "__next__") and id(kind) not in self._expected_classes and not hasattr(kind, "read"):
            return self._vetted_items(result)
        vet(result, self._expected_classes)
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
