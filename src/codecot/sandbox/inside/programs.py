"""Runs a program as a script, on a contest's input as a judge does, or on many small cases."""

from __future__ import annotations

import ast
import atexit
import contextlib
import gc
import importlib
import json
import linecache
import os
import sys
from functools import cache, reduce, update_wrapper
from importlib.machinery import ModuleSpec, PathFinder
from types import CodeType, FunctionType, ModuleType
from typing import Any, NoReturn

from .confinement import enlarge_stack
from .describe import PROGRAM_FILE, REFUSALS, TEST_FILE, Printed, explain, last_lines, out_of_time, plain_form, show
from .job import REPORT_BYTES, UNPARSABLE, Clock, Job, compiled, new_module
from .libraries import import_quietly, imported_names, seed_randomness

MAIN, RUN_PROGRAM = "__main__", "run_program"  # as in codecot.task, which cannot be imported here
# LiveCodeBench's checker imports these, and all names in them, before an answer. A later one hides an earlier one.
_LIBRARIES = "string re datetime collections heapq bisect copy math random statistics itertools functools operator"
_RECURSION_LIMIT = _MOST_DIGITS = 50_000
_NOTE = "__note_side__"
_MAX_OUTPUTS = 50


class ScriptJob(Job):
    keeps_output = True

    def run(self, program: str, clock: Clock) -> None:
        stdout: Any = sys.stdout
        stdout.reconfigure(line_buffering=True)  # keeps its order with stderr, and survives a time-out
        linecache.cache[PROGRAM_FILE] = (len(program), None, program.splitlines(True), PROGRAM_FILE)
        seed_randomness()
        try:
            exec(compiled(program), vars(new_module(MAIN)))
        except SystemExit as ending:
            if ending.code not in (0, None):
                raise
        finally:
            for stream in (sys.stdout, stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()


class InputJob(Job):
    """One program on one input. The expected output stays with the caller, so no program can find it."""

    keeps_output = True

    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self.needs_packages = request["all_packages"]
        _usual_names()

    def run(self, program: str, clock: Clock) -> None:
        open_as(2, os.devnull, os.O_WRONLY)
        if self.request["entry_point"] == MAIN:
            _run_main(compiled(program), self.request["given"], os.getcwd())
        else:
            self._call_method(compiled(program), self.request["entry_point"])

    def _call_method(self, code: CodeType, entry_point: str) -> None:
        """The input is one argument a line, as JSON. The result, as JSON, takes the place of what is printed."""
        with open(os.dup(1), "w", encoding="utf-8") as output:
            os.dup2(2, 1)
            arguments = [json.loads(line) for line in self.request["given"].split("\n") if line.strip()]
            module = _contest_module("solution")
            exec(code, vars(module))
            class_name, _, name = entry_point.rpartition(".")
            owner = vars(module)[class_name]() if class_name in vars(module) else module
            if not hasattr(owner, name):
                raise NameError(f"the program does not define {entry_point}")
            result = getattr(owner, name)(*arguments)
            output.write(json.dumps(_as_json(list(result) if isinstance(result, tuple) else result)))


@cache
def _usual_names() -> dict[str, Any]:
    """What an answer may use without importing it. Call it in the server first, so that runs inherit the imports."""
    names: dict[str, Any] = {}
    modules = [*_LIBRARIES.split(), "io", "sys", "json"]
    exec("".join(f"from {name} import *\n" for name in [*modules, "builtins", "typing"]), names)
    exec(f"import {', '.join(modules)}", names)
    return names


def _contest_module(name: str) -> ModuleType:
    module = new_module(name, __file__="main.py")
    vars(module).update(_usual_names())
    sys.setrecursionlimit(_RECURSION_LIMIT)
    enlarge_stack()
    if hasattr(sys, "set_int_max_str_digits"):
        sys.set_int_max_str_digits(_MOST_DIGITS)
    seed_randomness()
    return module


def _run_main(code: CodeType, given: str, folder: str) -> None:
    """Run `code` as a script that has `given` on descriptor 0, until an interpreter would have ended."""
    path = os.path.join(folder, ".stdin")
    with open(path, "wb") as file:
        file.write(given.encode("utf-8", "replace"))
    open_as(0, path, os.O_RDONLY)
    # A program may close these, so each run gets new ones.
    stdin = sys.stdin = sys.__stdin__ = open(0, encoding="utf-8", closefd=False)  # type: ignore[misc] # noqa: SIM115
    stdout = sys.stdout = sys.__stdout__ = open(1, "w", encoding="utf-8", closefd=False)  # type: ignore[misc] # noqa: SIM115
    os._exit = _raise_exit  # type: ignore[assignment]
    atexit._clear()
    module = _contest_module(MAIN)
    vars(module).update(stdin=stdin, stdout=stdout)
    with contextlib.suppress(SystemExit):  # the checker goes by the output, whatever the exit code
        exec(code, vars(module))
    threading = sys.modules.get("threading")
    while threading and (
        others := [t for t in threading.enumerate() if not t.daemon and t is not threading.main_thread()]
    ):
        others[0].join()
    atexit._run_exitfuncs()
    for stream in (sys.stdout, stdout):
        with contextlib.suppress(ValueError, AttributeError):  # closed, or replaced by something else
            stream.flush()
    vars(module).clear()  # which flushes a file that the program opened on descriptor 1


def _raise_exit(code: int) -> NoReturn:
    raise SystemExit(code)


def open_as(descriptor: int, path: str, flags: int) -> None:
    opened = os.open(path, flags | getattr(os, "O_BINARY", 0), 0o600)
    if opened != descriptor:
        os.dup2(opened, descriptor)
        os.close(opened)


def _as_json(value: Any) -> Any:
    """The JSON value that equals `value`. A tuple or a set equals none."""
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, list):
        return [_as_json(item) for item in value]
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        return {key: _as_json(item) for key, item in value.items()}
    for number in (int, float):  # as for numpy's numbers, or a Fraction
        with contextlib.suppress(TypeError, ValueError, OverflowError):
            if number(value) == value:
                return number(value)
    raise TypeError(f"the result holds {show(value)}, which equals no list, number or text")


class _WholeProgram:
    """A program that reads standard input. Loading it runs nothing; a case runs it by calling `run_program`."""

    def __init__(self, code: CodeType) -> None:
        self._code, self._folder, self._module = code, os.getcwd(), ModuleType("cases")

    def load(self) -> ModuleType:
        def run_program(given: str = "") -> Printed:
            if not isinstance(given, str):
                raise TypeError(f"{RUN_PROGRAM} takes the program's input as text")
            lines = given if given.endswith("\n") else given + "\n"  # a judge's input always ends its last line
            gc.collect()  # or a file that an earlier run opened on a descriptor could close it during this one
            path = os.path.join(self._folder, ".stdout")
            open_as(1, path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
            _run_main(self._code, lines, self._folder)
            with open(path, encoding="utf-8", errors="replace") as file:
                return Printed(file.read())

        setattr(self._module, RUN_PROGRAM, run_program)
        return self._module


class Program:
    """Also an import hook, so that a package which imports this module by name gets the program."""

    def __init__(self, code: CodeType, name: str, has_neighbours: bool) -> None:
        self._code, self._name = code, name
        self._needs_import = name != MAIN and (has_neighbours or "." in name)
        self._module: ModuleType | None = None
        self._blank: dict[str, Any] = {}

    def load(self) -> ModuleType:
        """Run the top level. Called again, it forgets every global and runs it afresh."""
        if self._module is not None:
            vars(self._module).clear()
            vars(self._module).update(self._blank)
            exec(self._code, vars(self._module))
        elif self._needs_import:
            sys.modules.pop(self._name, None)
            sys.meta_path.insert(0, self)
            importlib.import_module(self._name)
        else:
            self.exec_module(new_module(self._name))
        assert self._module is not None
        return self._module

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if self._name.startswith(name + "."):
            return PathFinder.find_spec(name, path) or ModuleSpec(name, None, is_package=True)
        if name != self._name:
            return None
        spec = PathFinder.find_spec(name, path) or ModuleSpec(name, None)
        spec.loader = self  # type: ignore[assignment]
        return spec

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        self._module, self._blank = module, dict(vars(module))
        exec(self._code, vars(module))


class CasesJob(Job):
    """Runs all cases in one process, and in another only after a case has ended it. The verdict is on the loading.

    The program's top level runs afresh before each case, so cases share only imported modules and the folder.
    """

    def __init__(self, request: dict[str, Any]) -> None:
        super().__init__(request)
        self._watch: str = RUN_PROGRAM if request["watch"] == MAIN else request["watch"]
        if request["watch"] == MAIN:
            _usual_names()
        self.cases = [_compile_case(source, self._watch) for source in request["cases"]]
        self.seconds = max(self.seconds, self.limits["load_seconds"])
        self.too_late = out_of_time(self.seconds)
        self.imports = imported_names("\n".join(request["cases"]))
        self._most_lines = 0  # set within a run, so it never carries over to another program

    def run(self, program: str, clock: Clock) -> None:
        code, name, has_neighbours = compiled(program), self.request["module_name"], self.request["has_neighbours"]
        self._loader = _WholeProgram(code) if self.request["watch"] == MAIN else Program(code, name, has_neighbours)
        seed_randomness()
        self._module = self._loader.load()
        # An import within a function or a case would use up a short time limit.
        import_quietly(imported_names(program) + self.imports)
        clock.expired = False  # a program that caught its time-out has loaded all the same
        self._watcher = Watcher(self._module, self._watch)

    def run_cases(self, program: str, first_case: int, clock: Clock) -> None:
        for index in range(first_case, len(self.cases)):
            clock.report.add(*self._run_case(index, program, clock))
            if index + 1 == len(self.cases) or clock.report.end > REPORT_BYTES // 2:
                break
            try:
                with clock.limit(self.seconds):
                    seed_randomness()
                    self._watcher = Watcher(self._loader.load(), self._watch)
            except BaseException:  # it loads only once in a process, so the next case gets a new one
                break
        clock.report.add("done")

    def _run_case(self, index: int, program: str, clock: Clock) -> list[str]:
        case, source, watcher = self.cases[index], self.request["cases"][index], self._watcher
        if isinstance(case, str):
            return ["error", case]
        result, namespace = ["passed", "", "", ""], {**vars(self._module), _NOTE: watcher.note}
        REFUSALS.clear()
        try:
            with clock.limit(self.limits["cpu_seconds"], self._most_lines):
                exec(case, namespace)
        except AssertionError as error:
            sides = watcher.sides_at(last_lines(error).get(TEST_FILE, 0))
            result = ["failed", explain(error, program, source), *sides]
        except BaseException as error:
            result = ["error", explain(error, program, source), "", ""]
        if clock.expired:
            self._most_lines = self.limits["lines_after_timeout"] or 0
            return ["timeout", out_of_time(self.limits["cpu_seconds"])]  # no outputs, which depend on the machine
        return [*result, REFUSALS[-1] if REFUSALS else "", *watcher.outputs]


def _compile_case(source: str, watch: str) -> CodeType | str:
    """Compile a case, or say why not. `assert a == b` and `assertEqual(a, b)` pass each side through `_NOTE`."""
    name = watch.rpartition(".")[2]
    try:
        tree = ast.parse(source, TEST_FILE)
        for node in list(ast.walk(tree)):
            if isinstance(node, ast.Assert) and isinstance(test := node.test, ast.Compare):
                if len(test.ops) == 1 and isinstance(test.ops[0], (ast.Eq, ast.Is)):
                    test.left, test.comparators[0] = _noted(test.left, test.comparators[0], node, name)
            elif isinstance(node, ast.Call) and _is_assert_equal(node):
                node.args[:2] = _noted(node.args[0], node.args[1], node, name)
        return compiled(tree, TEST_FILE)
    except UNPARSABLE as error:
        return explain(error, "", source)


def _is_assert_equal(call: ast.Call) -> bool:
    method = getattr(call.func, "attr", "")
    compares = method == "assertIs" or (method.startswith("assert") and method.endswith("Equal"))
    unequal = any(word in method for word in ("Not", "Less", "Greater"))
    return compares and not unequal and len(call.args) >= 2 and ast.Starred not in map(type, call.args)


def _noted(left: ast.expr, right: ast.expr, where: ast.stmt | ast.expr, name: str) -> list[ast.expr]:
    swapped = _likeness_to_actual(right, name) > _likeness_to_actual(left, name)
    roles = ("expected", "actual") if swapped else ("actual", "expected")
    noted: list[ast.expr] = []
    for side, role in zip((left, right), roles):
        at: Any = {key: getattr(side, key) for key in ("lineno", "col_offset", "end_lineno", "end_col_offset")}
        labels = [ast.Constant(label, **at) for label in (role, where.lineno, where.end_lineno)]
        noted.append(ast.Call(ast.Name(_NOTE, ast.Load(), **at), [side, *labels], [], **at))
    return noted


def _likeness_to_actual(side: ast.expr, name: str) -> tuple[bool, bool]:
    names = [getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(side)]
    return name in names, any(word and not word.lower().startswith(("expect", "want")) for word in names)


class Watcher:
    """Notes, for one case, what the function under test returns and the two sides of each comparison."""

    def __init__(self, module: ModuleType, watch: str) -> None:
        self.outputs: list[str] = []
        self._sides: dict[str, tuple[object, int, int]] = {}
        self._depth = 0
        *path, self._name = watch.split(".")
        try:
            self._owner: Any = reduce(getattr, path, module)
            found = getattr(self._owner, self._name)
            self._original = vars(self._owner).get(self._name, found)
            self._stand_in = self._wrap(self._original)
            self._put(self._stand_in)
        except (AttributeError, TypeError):
            raise NameError(f"the program does not define {watch}") from None

    def note(self, value: object, role: str, first_line: int, last_line: int) -> object:
        self._sides[role] = (value, first_line, last_line)
        return value

    def sides_at(self, line: int) -> tuple[str, str]:
        """What was expected and what came, if the last comparison was on this line of the case."""
        shown = {role: show(value) for role, (value, first, last) in self._sides.items() if first <= line <= last}
        return (shown["expected"], shown["actual"]) if len(shown) == 2 else ("", "")

    def _put(self, value: object) -> None:
        if self._stand_in is not self._original:
            setattr(self._owner, self._name, value)

    def _wrap(self, target: Any) -> Any:
        if isinstance(target, (staticmethod, classmethod)):
            return type(target)(self._wrap(target.__func__))
        if isinstance(target, property):
            return target.getter(self._wrap(target.fget))
        if not (isinstance(target, FunctionType) or hasattr(target, "cache_info")):
            return target  # a class, or some other object that a function cannot stand in for

        def watched(*arguments: object, **keywords: object) -> object:
            if self._depth:
                return target(*arguments, **keywords)
            self._depth += 1
            self._put(self._original)  # so that recursion is no deeper or slower than it would be
            try:
                result = target(*arguments, **keywords)
            finally:
                self._depth -= 1
                self._put(self._stand_in)
            if len(self.outputs) < _MAX_OUTPUTS:
                self.outputs.append(show(plain_form(result) if type(result) is Printed else result, canonical=True))
            return result

        if hasattr(target, "cache_info"):
            vars(watched).update(cache_info=target.cache_info, cache_clear=target.cache_clear)
        return update_wrapper(watched, target)
