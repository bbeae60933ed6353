"""Puts a model's version in the place of a function that has a body, and changes no more lines than it must."""

import ast
import difflib
import re

from codecot.parsing.syntax import Function, first_line, is_blank, margin
from codecot.usercode.functions import FunctionName, sites
from codecot.usercode.source import Source, after_docstring, last_line, source_of
from codecot.usercode.writing.fit import fit, require_valid
from codecot.usercode.writing.reply import Written
from codecot.usercode.writing.splice import splice

_END_COMMENT = re.compile(r"""\s+#[^'"]*$""")


def with_function_replaced(text: str, name: FunctionName, written: Written, module_name: str) -> str:
    """The decorators, the docstring and the parameters stay. Defaults, and the module's constants, may change."""
    for part in (*written.support, written.function):
        require_valid(part)
    for part in written.support:
        text = _with_constant(Source(text), Source(part))
    new = Source(written.function)
    old = Source(_with_defaults(source_of(text), name, new))
    emptied = Source(_emptied(old, sites(old)[name].function))
    text = splice(emptied, name, fit(written, emptied, name, module_name))
    require_valid(text)
    return _with_old_lines(old, Source(text), name)


def constant_of(node: ast.stmt | None) -> tuple[str, ast.expr] | None:
    """The name and the value of a plain assignment."""
    match node:
        case ast.Assign([ast.Name(name)], value) | ast.AnnAssign(ast.Name(name), _, ast.expr() as value):
            return name, value
    return None


def _with_constant(source: Source, part: Source) -> str:
    new = constant_of(part.tree.body[0]) if part.tree.body else None
    own = [found[1] for node in source.tree.body if new and (found := constant_of(node)) and found[0] == new[0]]
    return _with_values(source, [(own[0], new[1])], part) if new and len(own) == 1 else source.text


def _with_defaults(source: Source, name: FunctionName, written: Source) -> str:
    new = written.tree.body[0]
    theirs = _defaults(new) if isinstance(new, Function) else {}
    ours = _defaults(sites(source)[name].function)
    return _with_values(source, [(value, theirs[key]) for key, value in ours.items() if key in theirs], written)


def _defaults(function: Function) -> dict[str, ast.expr]:
    arguments = function.args
    positional = [*arguments.posonlyargs, *arguments.args]
    pairs = [*zip(positional[::-1], arguments.defaults[::-1], strict=False)][::-1]
    keywords = zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
    return {parameter.arg: value for parameter, value in [*pairs, *keywords] if value}


def _with_values(source: Source, pairs: list[tuple[ast.expr, ast.expr]], written: Source) -> str:
    """Each pair is an expression of `source`, in the order of the text, and the one of `written` that replaces it."""
    text = source.text
    for old, new in reversed(pairs):
        if ast.dump(old) != ast.dump(new):
            value = written.text[written.start(new) : written.end(new)].replace("\n", source.newline_at(old.lineno - 1))
            text = text[: source.start(old)] + value + text[source.end(old) :]
    return text


def _emptied(source: Source, function: Function) -> str:
    first, lines = after_docstring(function)[0], source.lines
    line = first_line(first)
    start, end, indent = source.start(first), source.line_end(function.body[-1]), margin(lines[line])
    if len(indent) != first.col_offset:  # it shares a line with the signature or the docstring
        return f"{source.text[:start]}...{source.text[end:]}"
    floor = function.lineno if first is function.body[0] else last_line(function.body[0]) + 1
    while line > floor and is_blank(lines[line - 1]):
        line -= 1
    return f"{source.text[: source.line_starts[line]]}{indent}...{source.text[end:]}"


def _with_old_lines(old: Source, new: Source, name: FunctionName) -> str:
    """Models drop comments and blank lines. A line of code that stays gets back those that went with it."""
    before, after = sites(old)[name].function, sites(new)[name].function
    ours, theirs = _commented_lines(old, before), _commented_lines(new, after)
    lines: list[str] = []
    if ast.dump(before) == ast.dump(after):
        theirs = ours
    matcher = difflib.SequenceMatcher(None, list(map(_code, ours)), list(map(_code, theirs)), autojunk=False)
    for kind, start, end, new_start, new_end in matcher.get_opcodes():
        if kind == "replace" and len(theirs[new_start]) == 1:
            lines += ours[start][:-1]
        if kind == "replace" and end - start == new_end - new_start:
            for own, group in zip(ours[start:end], theirs[new_start:new_end], strict=True):
                group[-1] = _with_comment_of(own[-1], group[-1])
        lines += [
            line for group in (ours[start:end] if kind == "equal" else theirs[new_start:new_end]) for line in group
        ]
    ending = new.newline_at(after.lineno - 1)
    body = "".join(line if line.endswith(("\n", "\r")) else line + ending for line in lines).rstrip("\r\n")
    merged = new.text[: new.line_starts[after.lineno - 1]] + body + new.text[new.line_end(after) :]
    # What looked like a comment may have been inside a string.
    return merged if ast.dump(Source(merged).tree) == ast.dump(new.tree) else new.text


def _commented_lines(source: Source, function: Function) -> list[list[str]]:
    """Each line of code, after the comments and blank lines above it."""
    groups: list[list[str]] = [[]]
    for line in source.lines[function.lineno - 1 : last_line(function) + 1]:
        groups[-1].append(line)
        groups += [] if is_blank(line) else [[]]
    return [group for group in groups if group]


def _with_comment_of(old: str, new: str) -> str:
    """A corrected line keeps the comment at its end, unless it comes with one."""
    comment, code = _END_COMMENT.search(old.rstrip()), new.rstrip("\r\n")
    return code + comment[0] + new[len(code) :] if comment and "#" not in new and not code.endswith("\\") else new


def _code(group: list[str]) -> str:
    return _END_COMMENT.sub("", group[-1].rstrip()).replace('"', "'")
