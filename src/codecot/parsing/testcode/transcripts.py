"""Reads expected values out of text: doctest sessions, and `print(f(1))  # 2`."""

import ast
import re

from codecot.parsing.testcode.frameworks import must_raise
from codecot.parsing.testcode.lenient import parse, parse_expression
from codecot.parsing.testcode.trees import expression, is_literal, last_name, source_of, substituted

_OTHER_SPELLINGS: dict[str, ast.expr] = {
    "true": ast.Constant(True),
    "false": ast.Constant(False),
    "null": ast.Constant(None),
}
_LONGEST_VALUE = 2000  # characters
_VALUE_END = re.compile(r"(?<=[\w\])}'\"])(?=\s|$|[.,;:`]+(?:\s|$)|`)")
_PROMPTED = re.compile(r"^[ \t]*>>> ?(.*(?:\n[ \t]*\.\.\.(?: .*)?$)*)((?:\n(?![ \t]*(?:>>>|$)).*)*)", re.MULTILINE)
_PRINTED = re.compile(
    r"^([ \t]*)print\((.+)\)[ \t]*#[ \t]*"
    r"(?:(?:expected|expects?|outputs?|should|be|prints?|returns?|result|[-=]*>|➞|→|:) *)*(.+)$",
    re.MULTILINE | re.IGNORECASE,
)


def as_value(text: str) -> ast.expr | None:
    """`text` as a literal, if that is all it is."""
    node = parse_expression(text)
    node = node and substituted(node, _OTHER_SPELLINGS)
    if node is None or (not is_literal(node) and ast.unparse(node) != "set()"):
        return None
    return None if any(isinstance(p, ast.Constant) and p.value is ... for p in ast.walk(node)) else node


def leading_value(text: str) -> tuple[ast.expr, str] | None:
    """The literal that `text` starts with, and the text after it."""
    text = text.lstrip(" \t`")
    if re.match(r"[-+\[({'\"\d.]|(True|False|None|true|false|null|set)\b|[br]['\"]", text):
        for end in _VALUE_END.finditer(text, 0, _LONGEST_VALUE):
            if value := as_value(text[: end.start()]):
                return value, text[end.start() :]
    return None


def equality(actual: ast.expr, expected: ast.expr) -> str:
    """An assert of the two. A float that binary cannot hold exactly, such as 0.1, is compared to nine places."""
    match expected:
        case ast.Constant(float(number)) | ast.UnaryOp(operand=ast.Constant(float(number))):
            if abs(number) > 1e-6 and not (number * 1024).is_integer():
                actual = expression("round(actual, 9)", actual=actual)
                expected = ast.Constant(round(ast.literal_eval(expected), 9))
    return "assert " + ast.unparse(ast.Compare(actual, [ast.Eq()], [expected]))


def doctests_as_code(text: str) -> str:
    """The `>>>` lines of `text` as a script, with an assert for each result that it shows."""
    return "\n".join(_doctest_step(source, shown) for source, shown in _PROMPTED.findall(text))


def without_doctests(text: str) -> str:
    return _PROMPTED.sub("", text)


def prints_as_asserts(code: str) -> str:
    def as_assert(line: re.Match[str]) -> str:
        printed, found = parse_expression(line[2]), leading_value(line[3])
        if not isinstance(printed, ast.Call) or not found or re.match(r"\s*[-+*/\w]", found[1]):
            return line[0]
        return line[1] + equality(printed, found[0])

    return _PRINTED.sub(as_assert, code)


def _doctest_step(source: str, shown: str) -> str:
    source, shown = re.sub(r"\n[ \t]*\.\.\. ?", "\n", source), shown.strip()
    statements = parse(source)
    if "+SKIP" in source:
        return ""
    if not statements:
        return source
    if shown.startswith("Traceback"):
        error = re.search(r"^\s*(?:\w+\.)*([A-Z]\w*)(?::|$)", shown, re.MULTILINE)
        return source_of([must_raise(statements, ast.Name(error[1], ast.Load()))]) if error else ""
    if len(statements) > 1 or not isinstance(statements[0], ast.Expr):
        return source
    actual = statements[0].value
    if isinstance(actual, ast.Call) and last_name(actual) == "print":
        if len(actual.args) != 1 or actual.keywords or not shown or "\n" in shown or "..." in shown:
            return source
        return equality(expression("str(value)", value=actual.args[0]), ast.Constant(shown))
    found = leading_value(shown)
    if found and re.match(r"[ \t]*(#|\n|$)", found[1]):
        is_claim = isinstance(actual, ast.Compare) and ast.unparse(found[0]) == "True"
        return f"assert {ast.unparse(actual)}" if is_claim else equality(actual, found[0])
    if isinstance(actual, ast.Compare):
        return f"assert {ast.unparse(actual)}"
    if re.fullmatch(r"[\w.]+\(.*\)", shown) and "..." not in shown:
        return equality(expression("repr(value)", value=actual), ast.Constant(shown))
    return source
