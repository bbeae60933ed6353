"""Cuts what ran before a check down to what the check needs."""

import ast
import functools
import re
from collections.abc import Iterator

from codecot.parsing.syntax import Function
from codecot.parsing.testcode.checks import Trace
from codecot.parsing.testcode.trees import (
    calls_in,
    is_literal,
    last_name,
    names_bound,
    names_read,
    root_name,
    substituted,
)

_DEFINITIONS = (ast.Import, ast.ImportFrom, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_LOOKS_ONLY = re.compile(
    "abs|all|any|approx|bool|copy|count|deepcopy|dict|endswith|enumerate|float|index|int|isclose|isinstance|items|keys"
    "|len|list|max|min|print|range|repr|reversed|round|set|sorted|startswith|str|sum|tuple|type|values|zip"
)
_LONGEST_SET_UP = 30  # statements
_REPEATS = (ast.For, ast.While, ast.comprehension, ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)


def with_needed_set_up(trace: Trace, function: str) -> Trace:
    """The check that ends `trace`, after the statements that make or change the values it uses.

    Empty if those are too many to read.
    """
    *before, check = trace
    kept, needed = [check], names_read(check)
    for position in reversed(range(len(before))):
        statement = before[position]
        read, bound, writes_file = _facts(statement)
        used = read & needed - {function}
        if len(kept) > _LONGEST_SET_UP:
            return []
        if bound & needed or writes_file:
            steps = [statement]
            if isinstance(statement, (ast.Assign, ast.AnnAssign, *_DEFINITIONS)):
                needed -= bound
        elif used and not isinstance(statement, _DEFINITIONS):
            values = {name: _value_of(name, before[:position]) for name in used}
            steps = list(_changes(statement, values, kept, function))
        else:
            continue
        kept[:0] = steps
        needed = needed.union(*map(names_read, steps))
    return kept


def with_values_in_place(case: Trace) -> Trace:
    """`x = 1; y = f(x); assert y == 2` as `assert f(1) == 2`, where that cannot change what happens."""
    for position in reversed(range(len(case) - 1)):
        match case[position]:
            case ast.Assign([ast.Name(name)], value):
                rest = case[position + 1 :]
                parts = [part for statement in rest for part in ast.walk(statement)]
                uses = [part for part in parts if isinstance(part, ast.Name) and part.id == name]
                if len(uses) != 1 or type(uses[0].ctx) is not ast.Load or any(isinstance(p, _REPEATS) for p in parts):
                    continue
                is_next = len(rest) == 1 and isinstance(rest[0], ast.Assert) and _only_looks(rest[0])
                if is_literal(value) or is_next:
                    case = [*case[:position], *(substituted(statement, {name: value}) for statement in rest)]
    return case


@functools.lru_cache(maxsize=2048)  # every later check asks again
def _facts(statement: ast.stmt) -> tuple[set[str], set[str], bool]:
    """The names that `statement` reads and binds, and whether it prepares a file, which no name need show."""
    writes = any(
        last_name(call) in ("write", "writelines", "write_text", "write_bytes") for call in calls_in(statement)
    )
    return names_read(statement), names_bound(statement), writes and isinstance(statement, ast.With | ast.Expr)


def _only_looks(statement: ast.stmt) -> bool:
    return all(_LOOKS_ONLY.fullmatch(last_name(call)) for call in calls_in(statement))


def _value_of(name: str, before: Trace) -> ast.AST | None:
    definition = next((statement for statement in reversed(before) if name in _facts(statement)[1]), None)
    return definition.value if isinstance(definition, ast.Assign) else definition


def _changes(statement: ast.stmt, values: dict[str, ast.AST | None], later: Trace, function: str) -> Iterator[ast.stmt]:
    """What must be kept of `statement` because it may change one of `values`, which `later` uses."""
    later_calls = {ast.unparse(call) for call in calls_in(later[-1]) if last_name(call) == function}

    def may_change(call: ast.Call) -> bool:
        if _LOOKS_ONLY.fullmatch(last_name(call)):
            return False
        is_bare = isinstance(statement, ast.Expr) and statement.value is call
        receiver = root_name(call.func)
        if receiver in values and isinstance(call.func, ast.Attribute) and _is_object(values[receiver], is_bare):
            return True
        # Written-out data that goes to the function in two different calls is shared input, not state.
        is_other_test = later_calls and last_name(call) == function and ast.unparse(call) not in later_calls
        given = [
            values[name] for part in call.args + [k.value for k in call.keywords] if (name := root_name(part)) in values
        ]
        return any(
            _is_object(value, False) and (is_bare or not is_other_test or not _is_data(value)) for value in given
        )

    if isinstance(statement, ast.Assert):
        yield from map(ast.Expr, _outermost(statement.test, [call for call in calls_in(statement) if may_change(call)]))
    elif any(map(may_change, calls_in(statement))) or _stores_into(statement, set(values)):
        yield statement


def _is_object(value: ast.AST | None, is_bare_call: bool) -> bool:
    """Whether a call may change `value`. A module changes only by a call made for its effect, as `random.seed(0)`."""
    if value is None or isinstance(value, ast.Import | ast.ImportFrom | ast.ClassDef | Function):
        return is_bare_call
    return not isinstance(value, ast.Constant | ast.UnaryOp | ast.JoinedStr)


def _is_data(value: ast.AST | None) -> bool:
    return value is not None and is_literal(value) and any(isinstance(part, ast.Constant) for part in ast.walk(value))


def _stores_into(statement: ast.stmt, names: set[str]) -> bool:
    return any(
        isinstance(part, ast.Attribute | ast.Subscript) and type(part.ctx) is not ast.Load and root_name(part) in names
        for part in ast.walk(statement)
    )


def _outermost(node: ast.AST, calls: list[ast.Call]) -> Iterator[ast.expr]:
    """Those of `calls` that no other holds, in order, each with its `await` or `asyncio.run`."""
    match node:
        case ast.Await(inner) | ast.Call(ast.Attribute(attr="run"), [inner]) if inner in calls:
            yield node
        case ast.Call() if node in calls:
            yield node
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            if any(call in calls for call in calls_in(node)):
                yield node
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _outermost(child, calls)
