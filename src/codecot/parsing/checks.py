"""Cuts test code into cases: single checks in plain Python, each with the statements that it needs.

Test functions, test classes, helpers and loops over a written-out table are all opened up, so that every check can
pass or fail by itself. The idioms of pytest and unittest become asserts, since neither runs a case.
"""

import ast
import contextlib
import itertools
import keyword
import re
import sys
import weakref
from collections.abc import Iterator

from codecot.parsing.statements import UNKNOWN
from codecot.parsing.syntax import (
    Definition,
    Function,
    Import,
    expression,
    find_all,
    is_literal,
    last_name,
    names_bound,
    names_read,
    parameter_names,
    parse_statements,
    rewritten,
    root_name,
    source_of,
    substituted,
    walk_scope,
)
from codecot.task import MAIN, RUN_PROGRAM

Trace = list[ast.stmt]  # a check, last, after everything that ran before it

_MOST_CHECKS = 200
_MOST_STEPS = 1000  # nested tables multiply, and a model may repeat itself without end
_LONGEST_SET_UP = 30  # statements
# Modules that tests use without importing them. None shares its name with a class or function of its own.
_ASSUMED_MODULES = {"asyncio", "collections", "functools", "itertools", "json", "math", "re", "sys"}
_LIBRARIES = {*sys.stdlib_module_names, "numpy", "pandas", "scipy"}
_MODULE_UNDER_TEST = re.compile(r"solutions?|main|(your|my)_?\w+")
_UNUSABLE_NAMES = {UNKNOWN, "pytest", "approx", "raises", "self", "input"}
_SET_UP_METHODS = ("setUpClass", "setup_class", "setUp", "asyncSetUp", "setup_method", "setup")
_LOOKS_ONLY = re.compile(
    "abs|all|any|approx|bool|copy|count|deepcopy|dict|endswith|enumerate|float|index|int|isclose|isinstance|items|keys"
    "|len|list|max|min|print|range|repr|reversed|round|set|sorted|startswith|str|sum|tuple|type|values|zip"
)
_REPEATS = (ast.For, ast.While, ast.comprehension, ast.Lambda, ast.FunctionDef, ast.AsyncFunctionDef, ast.ClassDef)
_UNITTEST_CHECKS = {
    **{f"assert{kind}Equal": "a == b" for kind in ("", "List", "Tuple", "Dict", "Set", "MultiLine")},
    "assertEquals": "a == b",
    "assertSequenceEqual": "list(a) == list(b)",
    "assertCountEqual": "sorted(a, key=repr) == sorted(b, key=repr)",
    "assertNotEqual": "a != b",
    "assertTrue": "a",
    "assertFalse": "not a",
    "assertIs": "a is b",
    "assertIsNot": "a is not b",
    "assertIsNone": "a is None",
    "assertIsNotNone": "a is not None",
    "assertIn": "a in b",
    "assertNotIn": "a not in b",
    "assertIsInstance": "isinstance(a, b)",
    "assertNotIsInstance": "not isinstance(a, b)",
    "assertGreater": "a > b",
    "assertGreaterEqual": "a >= b",
    "assertLess": "a < b",
    "assertLessEqual": "a <= b",
    "assertRegex": "re.search(b, a)",
    "assertNotRegex": "not re.search(b, a)",
    "assertAlmostEqual": "round(a - b, places) == 0",
    "assertNotAlmostEqual": "round(a - b, places) != 0",
}
_RAISES = ("raises", "assertRaises", "assertRaisesRegex")


def split_cases(module: list[ast.stmt], entry_point: str) -> list[str]:
    """The source of each case in some parsed test code, in order, each once."""
    entry_point = RUN_PROGRAM if entry_point == MAIN else entry_point
    if not all(part.isidentifier() and not keyword.iskeyword(part) for part in entry_point.split(".")):
        return []
    cases = []
    owner, _, function = entry_point.rpartition(".")
    # Putting values in place can nest deeper than anything that was parsed.
    with contextlib.suppress(RecursionError, ValueError):
        finder = _Finder(expression(f"{owner}().{function}" if owner else function))
        for trace in itertools.islice(finder.find(_plain_module(module, entry_point)), _MOST_CHECKS):
            with contextlib.suppress(ValueError):  # an f-string that Python 3.11 cannot write out again
                case = rewritten(_with_values_in_place(_with_needed_set_up(trace, function)), _without_approx)
                if _is_usable(case, owner, function) and (source := _standing_alone(case)):
                    cases.append(source)
    return list(dict.fromkeys(cases))


def is_check(node: ast.AST) -> bool:
    """Whether it holds an assert, or raises AssertionError."""
    parts = find_all(node, ast.Assert, ast.Raise)
    return any(not isinstance(part, ast.Raise) or last_name(part.exc or part) == "AssertionError" for part in parts)


def _plain_module(module: list[ast.stmt], entry_point: str) -> list[ast.stmt]:
    """`module` in plain Python, without its own definitions and imports of the code under test, which has one name."""
    name = entry_point.partition(".")[0]
    parts = find_all(module, ast.Attribute, ast.Import, ast.ImportFrom)
    homes = {last_name(part.value) for part in parts if isinstance(part, ast.Attribute) and part.attr == name}
    members = [alias for part in parts if isinstance(part, ast.ImportFrom) for alias in part.names]
    aliases = {alias.asname for alias in members if alias.name == name}
    if name == entry_point and "candidate" not in names_bound(ast.Module(module, [])):
        aliases.add("candidate")
    imports = [(a.asname or a.name, a.name) for part in parts if isinstance(part, ast.Import) for a in part.names]
    modules = {bound for bound, origin in imports if _is_under_test(origin, has_code=bound in homes)}

    def aimed(node: ast.AST) -> ast.AST | None:
        match node:
            case ast.FunctionDef(defined) | ast.AsyncFunctionDef(defined) | ast.ClassDef(defined) if defined == name:
                return ast.Pass()
            case ast.Assign([ast.Name(defined)], ast.Lambda() | ast.Name() | ast.Attribute()) if defined == name:
                return ast.Pass()
            case ast.Import([ast.alias("pytest")]) | ast.ImportFrom("pytest"):
                return ast.Pass()
            case ast.ImportFrom(origin, names):
                node.names = [alias for alias in names if name not in (alias.name, alias.asname) and alias.name != "*"]
                if not node.names or _is_under_test(origin or "main", has_code=node.names != names):
                    return ast.Pass()
            case ast.Attribute(ast.Name(home), member, context) if home in modules:
                return ast.Name(member, context)
            case ast.Name(alias, ast.Load()) if alias in aliases:
                return ast.Name(name, ast.Load())
            case ast.arg(alias) if alias in aliases:
                return ast.arg(name)
            case ast.Expr(ast.Call(ast.Name("print"), shown)) if not any(find_all(part, ast.Call) for part in shown):
                return ast.Pass()
        return _as_assert(node)

    return rewritten(module, aimed)


def _is_under_test(module: str, has_code: bool) -> bool:
    return module.partition(".")[0] not in _LIBRARIES and (has_code or bool(_MODULE_UNDER_TEST.fullmatch(module)))


def _as_assert(node: ast.AST) -> ast.AST | None:
    """Gives an assert for a check of unittest's, `try` for `raises`, and no message to any assert."""
    match node:
        # In the last, the word `assert` was left out.
        case ast.Assert(ast.Tuple([test, ast.Constant(str())])) | ast.Assert(test) | ast.Expr(ast.Compare() as test):
            return ast.Assert(test)
        case ast.With([ast.withitem(ast.Call(_, [error, *rest]) as call)], body) if last_name(call) in _RAISES:
            return must_raise(body, error, rest[0] if rest else _arguments(call).get("match"))
        case ast.Expr(ast.Call(_, [error, function, *rest], keywords) as call) if last_name(call) in _RAISES[:2]:
            return must_raise([ast.Expr(ast.Call(function, rest, keywords))], error)
        case ast.Expr(ast.Call() as call) if last_name(call) == "fail" and root_name(call.func) in ("self", "pytest"):
            return ast.Assert(ast.Constant(False))
        case ast.Expr(ast.Call(_, [_, *_]) as call) if last_name(call) in _UNITTEST_CHECKS:
            options = {"places": ast.Constant(7)} | _arguments(call, "a", "b", "places")
            is_near = last_name(call) == "assertAlmostEqual" and "delta" in options
            template = "abs(a - b) <= delta" if is_near else _UNITTEST_CHECKS[last_name(call)]
            return ast.Assert(expression(template, **options))
    return None


def must_raise(body: list[ast.stmt], error: ast.expr, pattern: ast.expr | None = None) -> ast.stmt:
    check = ast.Assert(expression("re.search(pattern, str(error))", pattern=pattern)) if pattern else ast.Pass()
    complaint = expression("AssertionError(text)", text=ast.Constant(f"{ast.unparse(error)} was not raised"))
    return ast.Try(body, [ast.ExceptHandler(error, "error" if pattern else None, [check])], [ast.Raise(complaint)], [])


def _without_approx(node: ast.AST) -> ast.AST | None:
    """Gives `math.isclose` for `pytest.approx`, at the same tolerance."""
    match node:
        case ast.Compare(actual, [ast.Eq()], [ast.Call(_, [wanted, *_]) as call]) if last_name(call) == "approx":
            pass
        case ast.Compare(ast.Call(_, [wanted, *_]) as call, [ast.Eq()], [actual]) if last_name(call) == "approx":
            pass
        case _:
            return None
    given = _arguments(call, "expected", "rel", "abs")
    tolerance = "abs_tol=abs" if "abs" in given and "rel" not in given else "rel_tol=rel, abs_tol=abs"
    template = f"math.isclose(actual, wanted, {tolerance})"
    if isinstance(wanted, ast.List | ast.Tuple):
        template = f"all(math.isclose(a, b, {tolerance}) for a, b in itertools.zip_longest(actual, wanted))"
    elif isinstance(wanted, ast.Dict):
        template = f"all(math.isclose(actual[key], value, {tolerance}) for key, value in wanted.items())"
    limits = {"rel": ast.Constant(1e-6), "abs": ast.Constant(1e-12)} | given
    return expression(template, actual=actual, wanted=wanted, rel=limits["rel"], abs=limits["abs"])


def _arguments(call: ast.Call, *parameters: str) -> dict[str, ast.expr]:
    """The arguments of `call` by name."""
    return dict(zip(parameters, call.args, strict=False)) | {each.arg: each.value for each in call.keywords if each.arg}


class _Finder:
    """Follows test code as it would run. `function` is the code under test, which `check(candidate)` is given."""

    def __init__(self, function: ast.expr) -> None:
        self.function = function
        self.called: set[str] = set()
        self.running: list[str] = []
        self.steps = 0

    def find(self, module: list[ast.stmt]) -> Iterator[Trace]:
        before: Trace = []
        yield from self._walk(module, before)
        for statement in module:
            if isinstance(statement, ast.ClassDef):
                members = rewritten(statement.body, _without_self)
                methods = {member.name: member for member in members if isinstance(member, Function)}
                set_up = [step for name in _SET_UP_METHODS if name in methods for step in methods[name].body]
                for test in (method for name, method in methods.items() if name.startswith("test")):
                    yield from self._run_test(test, before + members + set_up)
            elif isinstance(statement, Function) and statement.name not in self.called:
                yield from self._run_test(statement, before)

    def _walk(self, body: list[ast.stmt], before: Trace) -> Iterator[Trace]:
        """Yields the checks of `body`, and adds its statements to `before`."""
        for statement in body:
            self.steps += 1
            if self.steps > _MOST_STEPS:
                return
            if (inner := _opened(statement, before)) is not None:
                yield from self._walk(inner, before)
            elif (call := _plain_call(statement)) and (helper := self._checking_helper(call, before)):
                self.called.add(helper.name)
                yield from self._run(helper, _arguments(call, *parameter_names(helper)), before)
            else:
                helpers = (self._checking_helper(call, before) for call in find_all(statement, ast.Call))
                if not isinstance(statement, Definition) and (is_check(statement) or any(helpers)):
                    yield [*before, statement]
                before.append(statement)

    def _run_test(self, test: Function, before: Trace) -> Iterator[Trace]:
        if not any(last_name(mark) in ("fixture", "skip", "xfail") for mark in test.decorator_list):
            for row in itertools.product(*(_parametrized(mark, before) for mark in test.decorator_list)):
                if self.steps > _MOST_STEPS:
                    return
                yield from self._run(test, {name: value for part in row for name, value in part.items()}, before)

    def _run(self, function: Function, given: dict[str, ast.expr], before: Trace) -> Iterator[Trace]:
        names = parameter_names(function)
        given = dict(zip(names[::-1], function.args.defaults[::-1], strict=False)) | given
        called = set(map(last_name, find_all(function, ast.Call))) if names else set()
        start: Trace = []
        functions: dict[str, ast.expr] = {}
        for name in names:
            if name not in given and (fixture := _fixture(name, before)):
                start += fixture
            elif name in called and isinstance(given.get(name, self.function), ast.Name | ast.Attribute):
                functions[name] = given.get(name, self.function)
            elif name not in given or last_name(given[name]) != name:
                start.append(_assignment(name, given.get(name)))
        self.running.append(function.name)
        yield from self._walk(start + substituted(function.body, functions), list(before))
        self.running.pop()

    def _checking_helper(self, call: ast.Call, before: Trace) -> Function | None:
        helper = _definition(call.func, before)
        return helper if isinstance(helper, Function) and helper.name not in self.running and is_check(helper) else None


def _assignment(name: str, value: ast.expr | None = None) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value or ast.Name(UNKNOWN, ast.Load()), lineno=0)


def _definition(node: ast.expr, before: Trace) -> ast.stmt | None:
    """The statement that last set `node`, if that is a name."""
    return next((s for s in reversed(before) if node.id in _facts(s)[1]), None) if isinstance(node, ast.Name) else None


def _plain_call(statement: ast.stmt) -> ast.Call | None:
    match statement:
        case ast.Expr(ast.Call(ast.Attribute(ast.Name("asyncio"), "run"), [ast.Call() as call])):
            return call
        case ast.Expr(ast.Await(ast.Call() as call)) | ast.Expr(ast.Call() as call):
            return call
    return None


def _opened(statement: ast.stmt, before: Trace) -> list[ast.stmt] | None:
    """The body of a block that only starts tests, labels them or reports on them, or the rounds of a loop of tests."""
    match statement:
        case ast.If(ast.Compare(ast.Name("__name__")), body):
            return body
        case ast.With([ast.withitem(context)], body) if last_name(context) == "subTest":
            return body
        case ast.Try(body, [ast.ExceptHandler(error), *_]) if any(map(is_check, body)):
            expects_error = any(isinstance(s, ast.Raise) or ast.unparse(s) == "assert False" for s in body)
            if not expects_error and (error is None or last_name(error) in ("AssertionError", "Exception")):
                return body
        case ast.For(target, table, body, []) if not find_all(statement, ast.Break, ast.Continue):
            tests = is_check(statement) or any(_definition(call.func, before) for call in find_all(statement, ast.Call))
            if tests and (rows := _rows(table, before)) is not None:
                return [step for row in rows for step in _unpacked(target, row) + body]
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
            later = (ast.unparse(call.func) for call in find_all(before[position + 1 :], ast.Call))
            if isinstance(definition.targets[0], ast.Name) and not any(call.startswith(f"{name}.") for call in later):
                return _rows(definition.value, before[:position])
    return None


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
    names = " ".join(str(part.value) for part in find_all(mark.args[0], ast.Constant)).replace(",", " ").split()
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
                    unknown = map(_assignment, parameter_names(fixture))
                    return [*unknown, *fixture.body[:position], _assignment(name, value)]
    return []


def _without_self(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Attribute(ast.Name("self" | "cls"), name, context):
            return ast.Name(name, context)
        case ast.arguments(args=[ast.arg("self" | "cls"), *rest]):
            node.args = rest
    return None


def _with_needed_set_up(trace: Trace, function: str) -> Trace:
    """The check that ends `trace`, after the statements that make or change the values it uses. Empty if too long."""
    *before, check = trace
    kept, needed = [check], names_read(check)
    while before:
        if len(kept) > _LONGEST_SET_UP:
            return []
        statement = before.pop()
        read, bound, writes_file = _facts(statement)
        if bound & needed or writes_file:
            steps = [statement]
            if isinstance(statement, ast.Assign | ast.AnnAssign | Import | Definition):
                needed -= bound
        elif (used := read & needed - {function}) and not isinstance(statement, Definition):
            steps = _changes(statement, used, before, check, function)
        else:
            continue
        kept[:0] = steps
        needed.update(*map(names_read, steps))
    return kept


_Facts = tuple[set[str], set[str], bool]
# Every later check asks again. The keys are weak, so that a service keeps nothing of the replies that it has read.
_known_facts: weakref.WeakKeyDictionary[ast.stmt, _Facts] = weakref.WeakKeyDictionary()


def _facts(statement: ast.stmt) -> _Facts:
    """The names that `statement` reads and binds, and whether it prepares a file, which no name need show."""
    if statement not in _known_facts:
        calls = find_all(statement, ast.Call) if isinstance(statement, ast.With | ast.Expr) else []
        writes = any(last_name(call) in ("write", "writelines", "write_text", "write_bytes") for call in calls)
        _known_facts[statement] = names_read(statement), names_bound(statement), writes
    return _known_facts[statement]


def _changes(statement: ast.stmt, used: set[str], before: Trace, check: ast.stmt, function: str) -> Trace:
    """What must be kept of `statement` because it may change one of the values `used`, which `check` needs."""
    modules, objects, data = set[str](), set[str](), set[str]()
    for name in used:
        match _definition(ast.Name(name), before):
            case ast.Assign(value=ast.Constant() | ast.UnaryOp() | ast.JoinedStr()):
                pass
            case ast.Assign(value=value) if is_literal(value) and find_all(value, ast.Constant):
                data.add(name)
            case definition:
                kind = modules if isinstance(definition, Import | Definition | None) else objects
                kind.add(name)
    later_calls = {ast.unparse(call) for call in find_all(check, ast.Call) if last_name(call) == function}

    def may_change(call: ast.Call) -> bool:
        is_bare = isinstance(statement, ast.Expr) and statement.value is call
        receiver = root_name(call.func) if isinstance(call.func, ast.Attribute) else ""
        # A module changes only by a call made for its effect, as `random.seed(0)`.
        if receiver in objects | data or (is_bare and receiver in modules):
            return True
        # Written-out data that goes to the function in two different calls is shared input, not state.
        is_other_test = later_calls and last_name(call) == function and ast.unparse(call) not in later_calls
        state = objects if is_other_test and not is_bare else objects | data
        return any(root_name(part) in state for part in call.args + [each.value for each in call.keywords])

    calls = list(filter(may_change, _active_calls(statement)))
    if isinstance(statement, ast.Assert):
        return list(map(ast.Expr, _outermost(statement.test, calls)))
    parts = [part for part in ast.walk(statement) if isinstance(part, ast.Attribute | ast.Subscript)]
    stores = any(type(part.ctx) is not ast.Load and root_name(part) in used for part in parts)
    return [statement] if calls or stores else []


def _active_calls(statement: ast.stmt) -> list[ast.Call]:
    """Those that may do more than look at their arguments."""
    return [call for call in find_all(statement, ast.Call) if not _LOOKS_ONLY.fullmatch(last_name(call))]


def _outermost(node: ast.AST, calls: list[ast.Call]) -> Iterator[ast.expr]:
    """Those of `calls` that no other holds, in order, each with its `await` or `asyncio.run`."""
    match node:
        case ast.Await(inner) | ast.Call(ast.Attribute(attr="run"), [inner]) if inner in calls:
            yield node
        case ast.Call() if node in calls:
            yield node
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            if any(call in calls for call in find_all(node, ast.Call)):
                yield node
        case _:
            for child in ast.iter_child_nodes(node):
                yield from _outermost(child, calls)


def _with_values_in_place(case: Trace) -> Trace:
    """`x = 1; y = f(x); assert y == 2` as `assert f(1) == 2`, where that cannot change what happens."""
    for position in reversed(range(len(case) - 1)):
        match case[position]:
            case ast.Assign([ast.Name(name)], value):
                rest = case[position + 1 :]
                uses = [type(part.ctx) for part in find_all(rest, ast.Name) if part.id == name]
                is_next = len(rest) == 1 and isinstance(rest[0], ast.Assert) and not _active_calls(rest[0])
                if uses == [ast.Load] and (is_literal(value) or is_next) and not find_all(rest, *_REPEATS):
                    case = case[:position] + substituted(rest, {name: value})
    return case


def _is_usable(case: Trace, owner: str, function: str) -> bool:
    """Whether `case` calls the code under test, and needs nothing that it cannot have."""
    whole = ast.Module(case, [])
    read, bound, top_name = names_read(whole), names_bound(whole), owner.partition(".")[0] or function
    if (read - bound) & _UNUSABLE_NAMES or top_name in bound:
        return False
    if function.startswith("__") and owner:  # called through syntax, as in `len(stack)`
        return top_name in read
    if owner:
        return any(part.attr == function for part in find_all(case, ast.Attribute))
    return any(
        isinstance(given, ast.Name) and given.id == function
        for call in find_all(case, ast.Call)
        for given in (call.func, *(call.args if last_name(call) not in ("callable", "isinstance", "type") else ()))
    )


def _standing_alone(case: Trace) -> str | None:
    """The source of `case`, with an event loop and the imports that it lacks. None if it needs its function."""
    if any(walk_scope(case, ast.Return, ast.Yield)):
        return None
    waits = list(walk_scope(case, ast.Await, ast.AsyncFor, ast.AsyncWith))
    if len(waits) == 1 and isinstance(waits[0], ast.Await) and "asyncio" not in names_read(waits[0]):
        case = [step if isinstance(step, Function) else rewritten(step, _run_at_once) for step in case]
    elif waits:
        body = "\n".join(f"    {line}" for line in source_of(case).split("\n"))
        case = parse_statements(f"async def scenario():\n{body}\nasyncio.run(scenario())")
    whole = ast.Module(case, [])
    missing = sorted(_ASSUMED_MODULES & names_read(whole) - names_bound(whole))
    source = source_of([*(ast.Import([ast.alias(module)]) for module in missing), *case])
    return source if parse_statements(source) else None


def _run_at_once(node: ast.AST) -> ast.AST | None:
    return expression("asyncio.run(work)", work=node.value) if isinstance(node, ast.Await) else None
