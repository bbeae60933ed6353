"""Notes what the function under test returns, and the two sides of a case's comparisons."""

from __future__ import annotations

import ast
from functools import update_wrapper
from types import CodeType, FunctionType, ModuleType
from typing import Any

from .describe import TEST_FILE, show
from .printed import Printed, plain_form

NOTE = "__note_side__"
_MAX_OUTPUTS = 50


def compile_case(source: str, watch: str) -> CodeType:
    """Compile a case so that `assert a == b` and `assertEqual(a, b)` pass each side through `NOTE`."""
    tree = ast.parse(source, TEST_FILE)
    name = watch.rpartition(".")[2]
    for node in list(ast.walk(tree)):
        if isinstance(node, ast.Assert) and isinstance(node.test, ast.Compare):
            test = node.test
            if len(test.ops) == 1 and isinstance(test.ops[0], (ast.Eq, ast.Is)):
                test.left, test.comparators[0] = _noted(test.left, test.comparators[0], node, name)
        elif isinstance(node, ast.Call) and _is_assert_equal(node):
            node.args[:2] = _noted(node.args[0], node.args[1], node, name)
    return compile(tree, TEST_FILE, "exec", dont_inherit=True)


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
        noted.append(ast.Call(ast.Name(NOTE, ast.Load(), **at), [side, *labels], [], **at))
    return noted


def _likeness_to_actual(side: ast.expr, name: str) -> tuple[bool, bool]:
    names = [getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(side)]
    return name in names, any(word and not word.lower().startswith(("expect", "want")) for word in names)


class Watcher:
    """Serves one case."""

    def __init__(self, module: ModuleType, watch: str) -> None:
        """Raises AttributeError if the program does not define `watch`."""
        self.outputs: list[str] = []
        self._sides: dict[str, tuple[object, int, int]] = {}
        self._depth = 0
        *path, self._name = watch.split(".")
        self._owner: Any = module
        for part in path:
            self._owner = getattr(self._owner, part)
        found = getattr(self._owner, self._name)
        self._original = vars(self._owner).get(self._name, found)
        self._stand_in = self._wrap(self._original)
        self._put(self._stand_in)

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
