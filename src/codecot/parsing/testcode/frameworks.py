"""Turns the idioms of pytest and unittest into plain Python, since neither runs a case."""

import ast

from codecot.parsing.testcode.trees import expression, last_name, rewritten, root_name

_UNITTEST_CHECKS = {
    "assertEqual": "a == b",
    "assertEquals": "a == b",
    "assertListEqual": "a == b",
    "assertTupleEqual": "a == b",
    "assertDictEqual": "a == b",
    "assertSetEqual": "a == b",
    "assertMultiLineEqual": "a == b",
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


def as_plain_python(statement: ast.stmt) -> ast.stmt:
    """`statement` with asserts for unittest's checks, `try` for `raises`, and no message on any assert."""
    return rewritten(statement, _plain)


def must_raise(body: list[ast.stmt], error: ast.expr, pattern: ast.expr | None = None) -> ast.stmt:
    check = ast.Assert(expression("re.search(pattern, str(error))", pattern=pattern)) if pattern else ast.Pass()
    complaint = expression("AssertionError(text)", text=ast.Constant(f"{ast.unparse(error)} was not raised"))
    return ast.Try(body, [ast.ExceptHandler(error, "error" if pattern else None, [check])], [ast.Raise(complaint)], [])


def without_approx(statement: ast.stmt) -> ast.stmt:
    """`statement` with `math.isclose` for `pytest.approx`, at the same tolerance."""
    return rewritten(statement, _closeness)


def _plain(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Assert(ast.Tuple([test, ast.Constant(str())])) | ast.Assert(test):
            return ast.Assert(test)
        case ast.Expr(ast.Compare() as test):  # the word `assert` was left out
            return ast.Assert(test)
        case ast.With([ast.withitem(ast.Call(_, [error, *rest]) as call)], body) if last_name(call) in _RAISES:
            return must_raise(body, error, rest[0] if rest else _keywords(call).get("match"))
        case ast.Expr(ast.Call(_, [error, function, *rest], keywords) as call) if last_name(call) in _RAISES[:2]:
            return must_raise([ast.Expr(ast.Call(function, rest, keywords))], error)
        case ast.Expr(ast.Call() as call) if last_name(call) == "fail" and root_name(call.func) in ("self", "pytest"):
            return ast.Assert(ast.Constant(False))
        case ast.Expr(ast.Call(_, [_, *_]) as call) if last_name(call) in _UNITTEST_CHECKS:
            options = {"places": ast.Constant(7)} | dict(zip(("a", "b", "places"), call.args, strict=False))
            options |= _keywords(call)
            near = last_name(call) == "assertAlmostEqual" and "delta" in options
            return ast.Assert(
                expression("abs(a - b) <= delta" if near else _UNITTEST_CHECKS[last_name(call)], **options)
            )
    return None


def _closeness(node: ast.AST) -> ast.AST | None:
    match node:
        case ast.Compare(actual, [ast.Eq()], [ast.Call(_, [wanted, *_]) as call]) if last_name(call) == "approx":
            pass
        case ast.Compare(ast.Call(_, [wanted, *_]) as call, [ast.Eq()], [actual]) if last_name(call) == "approx":
            pass
        case _:
            return None
    given = dict(zip(("rel", "abs"), call.args[1:], strict=False)) | _keywords(call)
    tolerance = "abs_tol=abs" if "abs" in given and "rel" not in given else "rel_tol=rel, abs_tol=abs"
    template = f"math.isclose(actual, wanted, {tolerance})"
    if isinstance(wanted, ast.List | ast.Tuple):
        template = f"all(math.isclose(a, b, {tolerance}) for a, b in itertools.zip_longest(actual, wanted))"
    elif isinstance(wanted, ast.Dict):
        template = f"all(math.isclose(actual[key], value, {tolerance}) for key, value in wanted.items())"
    limits = {"rel": ast.Constant(1e-6), "abs": ast.Constant(1e-12)} | given
    return expression(template, actual=actual, wanted=wanted, rel=limits["rel"], abs=limits["abs"])


def _keywords(call: ast.Call) -> dict[str, ast.expr]:
    return {keyword.arg: keyword.value for keyword in call.keywords if keyword.arg}
