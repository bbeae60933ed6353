"""Finds the single checks in test code, each with the statements that run before it.

Test functions, test classes, helpers and loops over a written-out table are all opened up, so that every check can
pass or fail by itself.
"""

import ast
import itertools
from collections.abc import Iterator

from codecot.parsing.syntax import Function
from codecot.parsing.testcode.lenient import UNKNOWN
from codecot.parsing.testcode.trees import assignment, calls_in, last_name, names_bound, rewritten, substituted

# A check, last, after everything that ran before it.
Trace = list[ast.stmt]

_SET_UP_METHODS = ("setUpClass", "setup_class", "setUp", "asyncSetUp", "setup_method", "setup")
_MOST_STEPS = 1000  # nested tables multiply, and a model may repeat itself without end


def is_check(node: ast.AST) -> bool:
    return any(
        isinstance(part, ast.Assert)
        or (isinstance(part, ast.Raise) and last_name(part.exc or part) == "AssertionError")
        for part in ast.walk(node)
    )


def find_checks(module: list[ast.stmt], function: ast.expr) -> Iterator[Trace]:
    """`function` is the expression for the function under test, which `check(candidate)` is given."""
    finder = _Finder(function)
    before: Trace = []
    yield from finder.walk(module, before)
    for statement in module:
        if isinstance(statement, ast.ClassDef):
            yield from finder.run_class(statement, before)
        elif isinstance(statement, Function) and statement.name not in finder.called:
            yield from finder.run_test(statement, before)


class _Finder:
    def __init__(self, function: ast.expr) -> None:
        self.function = function
        self.called: set[str] = set()
        self.running: list[str] = []
        self.steps = 0

    def walk(self, body: list[ast.stmt], before: Trace) -> Iterator[Trace]:
        """Yields the checks of `body`, and adds its statements to `before`."""
        for statement in body:
            self.steps += 1
            if self.steps > _MOST_STEPS:
                return
            if isinstance(statement, Function | ast.ClassDef):
                before.append(statement)
            elif (inner := _wrapped_body(statement)) is not None:
                yield from self.walk(inner, before)
            elif (rounds := _unrolled(statement, before)) is not None:
                yield from self.walk(rounds, before)
            elif (call := _plain_call(statement)) and (helper := self._checking_helper(call, before)):
                self.called.add(helper.name)
                given = dict(zip(_parameters(helper), call.args, strict=False))
                yield from self._run(helper, given | {k.arg: k.value for k in call.keywords if k.arg}, before)
            else:
                if is_check(statement) or any(self._checking_helper(call, before) for call in calls_in(statement)):
                    yield [*before, statement]
                before.append(statement)

    def run_class(self, tests: ast.ClassDef, before: Trace) -> Iterator[Trace]:
        members = [rewritten(member, _without_self) for member in tests.body]
        methods = {member.name: member for member in members if isinstance(member, Function)}
        set_up = [statement for name in _SET_UP_METHODS if name in methods for statement in methods[name].body]
        for name, method in methods.items():
            if name.startswith("test"):
                yield from self.run_test(method, [*before, *members, *set_up])

    def run_test(self, test: Function, before: Trace) -> Iterator[Trace]:
        if not any(last_name(mark) in ("fixture", "skip", "xfail") for mark in test.decorator_list):
            for row in itertools.product(*(_parametrized(mark, before) for mark in test.decorator_list)):
                if self.steps > _MOST_STEPS:
                    return
                yield from self._run(test, {name: value for part in row for name, value in part.items()}, before)

    def _run(self, function: Function, given: dict[str, ast.expr], before: Trace) -> Iterator[Trace]:
        names = _parameters(function)
        given = dict(zip(names[::-1], function.args.defaults[::-1], strict=False)) | given
        called = {last_name(call) for call in calls_in(function)}
        start: Trace = []
        functions: dict[str, ast.expr] = {}
        for name in names:
            if name not in given and (fixture := _fixture(name, before)):
                start += fixture
            elif name in called and isinstance(given.get(name, self.function), ast.Name | ast.Attribute):
                functions[name] = given.get(name, self.function)
            elif last_name(value := given.get(name, ast.Name(UNKNOWN, ast.Load()))) != name:
                start.append(assignment(name, value))
        self.running.append(function.name)
        yield from self.walk([*start, *(substituted(part, functions) for part in function.body)], list(before))
        self.running.pop()

    def _checking_helper(self, call: ast.Call, before: Trace) -> Function | None:
        helper = _definition(call.func, before)
        return helper if isinstance(helper, Function) and helper.name not in self.running and is_check(helper) else None


def _parameters(function: Function) -> list[str]:
    return [parameter.arg for parameter in function.args.posonlyargs + function.args.args]


def _definition(node: ast.expr, before: Trace) -> ast.stmt | None:
    if not isinstance(node, ast.Name):
        return None
    return next((s for s in reversed(before) if not isinstance(s, ast.Assert) and node.id in names_bound(s)), None)


def _plain_call(statement: ast.stmt) -> ast.Call | None:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("asyncio"), "run"), [ast.Call() as call])):
            return call
        case ast.Expr(ast.Await(ast.Call() as call)) | ast.Expr(ast.Call() as call):
            return call
    return None


def _wrapped_body(statement: ast.stmt) -> list[ast.stmt] | None:
    """The body of a block that only starts tests, labels them or reports on them."""
    match statement:
        case ast.If(ast.Compare(ast.Name("__name__")), body):
            return body
        case ast.With([ast.withitem(context)], body) if last_name(context) == "subTest":
            return body
        case ast.Try(body, [ast.ExceptHandler(error), *_]) if any(map(is_check, body)):
            expects_error = any(isinstance(s, ast.Raise) or ast.unparse(s) == "assert False" for s in body)
            if not expects_error and (error is None or last_name(error) in ("AssertionError", "Exception")):
                return body
    return None


def _rows(table: ast.expr, before: Trace) -> list[ast.expr] | None:
    """The items of a table that is written out, in place or under a name that nothing has touched since."""
    match table:
        case ast.List(rows) | ast.Tuple(rows) if not any(isinstance(row, ast.Starred) for row in rows):
            return rows
        case ast.Call(ast.Name("enumerate"), [inner, *start], keywords) if found := _rows(inner, before):
            first = next(iter([*start, *(keyword.value for keyword in keywords)]), ast.Constant(0))
            if isinstance(first, ast.Constant) and isinstance(first.value, int):
                return [ast.Tuple([ast.Constant(n), row], ast.Load()) for n, row in enumerate(found, first.value)]
        case ast.Name(name) if isinstance(definition := _definition(table, before), ast.Assign):
            position = before.index(definition)
            later = [call for s in before[position + 1 :] for call in calls_in(s)]
            if isinstance(definition.targets[0], ast.Name) and not any(
                ast.unparse(call.func).startswith(f"{name}.") for call in later
            ):
                return _rows(definition.value, before[:position])
    return None


def _unrolled(statement: ast.stmt, before: Trace) -> list[ast.stmt] | None:
    if not isinstance(statement, ast.For) or statement.orelse:
        return None
    if any(isinstance(part, ast.Break | ast.Continue) for part in ast.walk(statement)):
        return None
    if not is_check(statement) and not any(_definition(call.func, before) for call in calls_in(statement)):
        return None
    rows = _rows(statement.iter, before)
    return None if rows is None else [s for row in rows for s in (*_unpacked(statement.target, row), *statement.body)]


def _unpacked(target: ast.expr, value: ast.expr) -> list[ast.stmt]:
    match target, value:
        case ast.Tuple(names), ast.Tuple(values) | ast.List(values) if len(names) == len(values):
            if not any(isinstance(part, ast.Starred) for part in (*names, *values)):
                return [s for name, item in zip(names, values, strict=True) for s in _unpacked(name, item)]
    return [ast.Assign([target], value, lineno=0)]


def _parametrized(mark: ast.expr, before: Trace) -> list[dict[str, ast.expr]]:
    """The arguments that one decorator gives its test, a mapping for each run."""
    if not (isinstance(mark, ast.Call) and last_name(mark) == "parametrize" and len(mark.args) >= 2):
        return [{}]
    spelled = [str(part.value) for part in ast.walk(mark.args[0]) if isinstance(part, ast.Constant)]
    names = ",".join(spelled).replace(",", " ").split()
    runs = []
    for row in _rows(mark.args[1], before) or []:
        if isinstance(row, ast.Call) and last_name(row) == "param":
            runs.append(row.args)
        else:
            runs.append(row.elts if len(names) > 1 and isinstance(row, ast.Tuple | ast.List) else [row])
    return [dict(zip(names, values, strict=True)) for values in runs if len(values) == len(names)]


def _fixture(name: str, before: Trace) -> Trace:
    """The statements by which a pytest fixture makes its value."""
    fixture = _definition(ast.Name(name, ast.Load()), before)
    if isinstance(fixture, Function) and "fixture" in map(last_name, fixture.decorator_list):
        for position, statement in enumerate(fixture.body):
            match statement:
                case ast.Return(ast.expr() as value) | ast.Expr(ast.Yield(ast.expr() as value)):
                    unknown = [assignment(needed, ast.Name(UNKNOWN, ast.Load())) for needed in _parameters(fixture)]
                    return [*unknown, *fixture.body[:position], assignment(name, value)]
    return []


def _without_self(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Attribute(ast.Name("self" | "cls"), name, context):
            return ast.Name(name, context)
        case ast.arguments(args=[ast.arg("self" | "cls"), *rest]):
            node.args = rest
    return None
