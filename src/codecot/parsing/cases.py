"""Reads cases, which are short scripts that each check one thing, from a reply's tests and from a task's docstring.

Besides test code it reads doctest sessions, examples in prose, and comments such as `print(f(1))  # 2`.
"""

import ast
import builtins
import contextlib
import inspect
import re
from collections.abc import Iterator

from codecot.parsing.blocks import code_blocks, without_thinking
from codecot.parsing.checks import must_raise, split_cases
from codecot.parsing.statements import readable_statements
from codecot.parsing.syntax import (
    Definition,
    Function,
    expression,
    find_all,
    is_literal,
    last_name,
    names_bound,
    parameter_names,
    parse_expression,
    parse_statements,
    rewritten,
    source_of,
    substituted,
)
from codecot.task import MAIN, RUN_PROGRAM, kind_of

_IN_PROSE = re.compile(r"`(assert [^`\n]+)`|^[ \t]*(?:[-*]|\d+[.)]) +(assert .+)", re.MULTILINE)
# A contest's own notation for a case: each half under its heading, in a fence.
_FENCED_TEXT = r"[^`\n]{0,20}\s*+```\w*+\n([^`]*+)```"
_INPUT_AND_OUTPUT = re.compile(rf"\binput\b{_FENCED_TEXT}[^`]{{0,40}}?\boutput\b{_FENCED_TEXT}", re.IGNORECASE)
_OTHER_SPELLINGS = {"true": ast.Constant(True), "false": ast.Constant(False), "null": ast.Constant(None)}
_LONGEST_EXPRESSION = 2000  # characters, of a call or a value in prose
_VALUE_END = re.compile(r"(?<=[\w\])}'\"])(?=\s|$|[.,;:`]+(?:\s|$)|`)")
_PROMPTED = re.compile(r"^[ \t]*>>> ?(.*(?:\n[ \t]*\.\.\.(?: .*)?$)*)((?:\n(?![ \t]*(?:>>>|$)).*)*)", re.MULTILINE)
_PRINTED = re.compile(
    r"^([ \t]*)print\((.+)\)[ \t]*#[ \t]*"
    r"(?:(?:expected|expects?|outputs?|should|be|prints?|returns?|result|[-=]*>|➞|→|:) *)*(.+)$",
    re.MULTILINE | re.IGNORECASE,
)
# What stands between a call and its result.
_GIVES = re.compile(
    r"[ \t`]*(?:#[ \t]*)?(?:={1,3}>?|-+>|[➞→⇒]|(?:(?:should|must|will)\s+)?(?:returns?|gives?|yields?|equals?)\b:?"
    r"|(?:should|must)\s+be\b|is\b)\s*|[ \t]+(?=\[)"
)
# What stands before a result whose arguments were named and not passed.
_RESULT = re.compile(r"\b(?:output|result)(?: should be| is|[ \t]*[:=])\s*|^[ \t]*returns?[ \t]*=?[ \t]*", re.I | re.M)
_NAMED = re.compile(r"\b([A-Za-z_]\w*)[ \t]*[=:](?!=)")
_ASSERT = re.compile(r"^[ \t]*(assert\b.*)", re.MULTILINE)


def read_cases(reply: str, entry_point: str, *, cut_off: bool = False) -> list[str]:
    """The usable tests of `entry_point` ("name", "Class.method" or "__main__") in `reply`, in order, each once.

    `cut_off` says that the reply hit its length limit, so that its last line may parse and still be half a test.
    """
    reply = without_thinking(reply.rpartition("\n")[0] if cut_off else reply)
    # Without fences the whole reply is read: lines of prose do not parse, and so fall away.
    blocks = code_blocks(reply) if re.search(r"^\s*(```|~~~)|```\w*$", reply, re.MULTILINE) else [reply]
    module: list[ast.stmt] = []
    for block in blocks:
        # The doctests in a copy of the function are the task's examples, which are not the model's tests.
        if ">>>" in block and not re.search(rf"\bdef {re.escape(entry_point.rpartition('.')[2])}\b", block):
            module += readable_statements(_doctests_as_code(block))
        module += readable_statements(_PRINTED.sub(_print_as_assert, block))
    mentioned = [quoted or listed for quoted, listed in _IN_PROSE.findall(reply)]
    if entry_point == MAIN:
        pairs = _INPUT_AND_OUTPUT.findall(reply)
        mentioned += [f"assert {RUN_PROGRAM}({given!r}) == {shown!r}" for given, shown in pairs]
    return split_cases(module, entry_point) or split_cases(readable_statements("\n".join(mentioned)), entry_point)


def read_examples(prompt: str, entry_point: str) -> list[str]:
    """The examples that `prompt` gives of `entry_point` ("name", "Class.method" or "__main__"). Nothing is executed."""
    module = readable_statements(prompt)
    taken = {*dir(builtins), *names_bound(ast.Module(module, []))}
    bodies, found = [module], None  # the docstrings of the function count, and those of what it stands in
    for name in entry_point.split("."):
        found = next((s for s in reversed(bodies[-1]) if isinstance(s, Definition) and s.name == name), None)
        bodies.append(found.body if found else [])
    constants = [getattr(s.value, "value", None) for body in bodies for s in body if isinstance(s, ast.Expr)]
    cases: list[str] = []
    for text in (inspect.cleandoc(constant) for constant in constants if isinstance(constant, str)):
        script = [_doctests_as_code(text), *_ASSERT.findall(text)]
        if kind_of(entry_point) == "function":
            # A doctest that parses has been read. What remains is prose, and doctests in a notation of their own.
            unread = [line for part in script for line in part.split("\n") if not readable_statements(line)]
            prose = _ASSERT.sub("", _PROMPTED.sub("", text)) + "\n\n" + "\n".join(unread)
            examples = _in_prose(prose, name, parameter_names(found) if isinstance(found, Function) else [], taken)
            script += [_equality(call, result) for call, result in examples]
        statements = [statement for part in script for statement in readable_statements(part)]
        if isinstance(found, ast.AsyncFunctionDef):
            statements = [_awaiting(statement, name) for statement in statements]
        cases += split_cases(statements, entry_point)
    return list(dict.fromkeys(cases))


def _awaiting(statement: ast.stmt, name: str) -> ast.stmt:
    """Examples of a coroutine function often leave out the `await`."""

    def run(part: ast.AST) -> ast.AST | None:
        if isinstance(part, ast.Call) and last_name(part) == name:
            return expression("asyncio.run(work)", work=part)
        return None

    return statement if re.search(r"\b(await|asyncio)\b", ast.unparse(statement)) else rewritten(statement, run)


def _as_value(text: str) -> ast.expr | None:
    """`text` as a literal, if that is all it is."""
    node = parse_expression(text)
    node = node and substituted(node, _OTHER_SPELLINGS)
    if node is None or (not is_literal(node) and ast.unparse(node) != "set()"):
        return None
    return None if any(part.value is ... for part in find_all(node, ast.Constant)) else node


def _leading_value(text: str) -> tuple[ast.expr, str] | None:
    """The literal that `text` starts with, and the text after it."""
    text = text.lstrip(" \t`")
    if re.match(r"[-+\[({'\"\d.]|(True|False|None|true|false|null|set)\b|[br]['\"]", text):
        for end in _VALUE_END.finditer(text, 0, _LONGEST_EXPRESSION):
            if value := _as_value(text[: end.start()]):
                return value, text[end.start() :]
    return None


def _equality(actual: ast.expr, expected: ast.expr) -> str:
    """An assert of the two. A float that binary cannot hold exactly, such as 0.1, is compared to nine places."""
    match expected:
        case ast.Constant(float(number)) | ast.UnaryOp(operand=ast.Constant(float(number))):
            if abs(number) > 1e-6 and not (number * 1024).is_integer():
                actual = expression("round(actual, 9)", actual=actual)
                expected = ast.Constant(round(ast.literal_eval(expected), 9))
    return "assert " + ast.unparse(ast.Compare(actual, [ast.Eq()], [expected]))


def _print_as_assert(line: re.Match[str]) -> str:
    printed, found = parse_expression(line[2]), _leading_value(line[3])
    if isinstance(printed, ast.Call) and found and not re.match(r"\s*[-+*/\w]", found[1]):
        with contextlib.suppress(ValueError):
            return line[1] + _equality(printed, found[0])
    return line[0]


def _doctests_as_code(text: str) -> str:
    """The `>>>` lines of `text` as a script, with an assert for each result that it shows."""
    steps = []
    for source, shown in _PROMPTED.findall(text):
        with contextlib.suppress(ValueError):  # an f-string that Python 3.11 cannot write out again
            steps.append(_doctest_step(re.sub(r"\n[ \t]*\.\.\. ?", "\n", source), shown.strip()))
    return "\n".join(steps)


def _doctest_step(source: str, shown: str) -> str:
    if "+SKIP" in source:
        return ""
    match parse_statements(source):
        case [_, *_] as statements if shown.startswith("Traceback"):
            error = re.search(r"^\s*(?:\w+\.)*([A-Z]\w*)(?::|$)", shown, re.MULTILINE)
            return source_of([must_raise(statements, ast.Name(error[1], ast.Load()))]) if error else ""
        case [ast.Expr(ast.Call(_, printed, keywords) as call)] if last_name(call) == "print":
            if len(printed) == 1 and not keywords and shown and "\n" not in shown and "..." not in shown:
                return _equality(expression("str(value)", value=printed[0]), ast.Constant(shown))
        case [ast.Expr(actual)]:
            found = _leading_value(shown)
            expected = found[0] if found and re.match(r"[ \t]*(#|\n|$)", found[1]) else None
            if isinstance(actual, ast.Compare) and (expected is None or ast.unparse(expected) == "True"):
                return f"assert {ast.unparse(actual)}"
            if expected:
                return _equality(actual, expected)
            if re.fullmatch(r"[\w.]+\(.*\)", shown) and "..." not in shown:
                return _equality(expression("repr(value)", value=actual), ast.Constant(shown))
    return source


def _in_prose(text: str, name: str, parameters: list[str], taken: set[str]) -> list[tuple[ast.Call, ast.expr]]:
    """The calls that `text` shows, each with its result. `taken` holds the names that exist."""
    # Before an "Examples" heading, `f(1) = 3` is as likely to define a sequence as to show a call.
    for part in [*re.split(r"(?m)^[ \t]*Examples:?[ \t]*$", text, maxsplit=1)[1:], text]:
        if found := list(_calls_with_results(part, name, parameters)) or list(_named_arguments(part, name, parameters)):
            return found
    # The function was renamed and its docstring was not: all the examples call one function that does not exist.
    strangers = set(re.findall(r"(?<![\w.])([A-Za-z_]\w*)\(", text)) - taken
    shown = [found for other in strangers if (found := list(_calls_with_results(text, other, parameters)))]
    fitting = [(c, result) for c, result in shown[0] if len(c.args) == len(parameters)] if len(shown) == 1 else []
    return [(ast.Call(ast.Name(name, ast.Load()), call.args, call.keywords), result) for call, result in fitting]


def _calls_with_results(text: str, name: str, parameters: list[str]) -> Iterator[tuple[ast.Call, ast.expr]]:
    """`f(1) => 2`, `f(1) should return 2.` and their like."""
    for start in re.finditer(rf"(?<![\w.]){re.escape(name)}\(", text):
        rest = text[start.start() :][:_LONGEST_EXPRESSION]
        for bracket in re.finditer(r"\)", rest):
            call = parse_expression(rest[: bracket.end()])
            if isinstance(call, ast.Call):
                gives = _GIVES.match(rest, bracket.end())
                result = gives and _result(rest[gives.end() :])
                call.args = [_unquoted_word(argument, parameters) for argument in call.args]
                if result and all(map(is_literal, [*call.args, *(keyword.value for keyword in call.keywords)])):
                    yield call, result
                break


def _unquoted_word(argument: ast.expr, parameters: list[str]) -> ast.expr:
    """`f(abc)` means `f("abc")`, unless the word is a parameter's name."""
    if isinstance(argument, ast.Name) and argument.id not in parameters:
        return _as_value(argument.id) or (ast.Constant(argument.id) if len(parameters) == 1 else argument)
    return argument


def _result(text: str) -> ast.expr | None:
    # Working may come first, as in "19 - 5 - 6 = 8".
    working = re.match(r"[-+*/\d(). \t]+=(?!=)", text)
    found = _leading_value(text[working.end() :] if working else text)
    if not found or re.match(r"[ \t]*([-+*/%^][ \t]*[\w(]|,[ \t]*[-\d]|(if|or|when|times)\b)", found[1]):
        return None  # the start of a formula or of a longer statement
    return found[0]


def _named_arguments(text: str, name: str, parameters: list[str]) -> Iterator[tuple[ast.Call, ast.expr]]:
    """`Input: a = 1, b = 2 / Output: 3`, and `For a = 1 the result should be 2`."""
    start = 0
    for marker in _RESULT.finditer(text):
        given, start = text[start : marker.start()], marker.end()
        arguments, result = _arguments(given, parameters), _result(text[start:])
        if arguments and result:
            yield ast.Call(ast.Name(name, ast.Load()), arguments, []), result


def _arguments(text: str, parameters: list[str]) -> list[ast.expr] | None:
    *earlier, text = re.split(r"(?i)\binputs?[ \t]*:\s*", text)
    named = {label[1]: found[0] for label in _NAMED.finditer(text) if (found := _leading_value(text[label.end() :]))}
    if all(parameter in named for parameter in parameters):
        return [named[parameter] for parameter in parameters]
    if not earlier:
        return None
    if len(named) == len(parameters):  # under other names than the signature's
        return list(named.values())
    unnamed = parse_expression(f"[{text}]")
    if isinstance(unnamed, ast.List) and is_literal(unnamed) and len(unnamed.elts) == len(parameters):
        return unnamed.elts
    return None
