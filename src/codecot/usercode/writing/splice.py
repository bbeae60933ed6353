"""Puts a filling into the module's text. Only the placeholder is removed; all else is insertion."""

import ast
import re

from codecot.parsing.syntax import Function, first_line, global_names, margin, parse
from codecot.usercode.functions import FunctionName, Site, sites
from codecot.usercode.source import Source, after_docstring, last_line
from codecot.usercode.writing.fit import Filling
from codecot.usercode.writing.restyle import indented

_Edit = tuple[int, int, str]  # from where, to where, and the new text with plain line ends
_COMMENT = re.compile(r"[ \t]*#[^\r\n]*")
_BEFORE_BODY_ON_SAME_LINE = re.compile(r":(?:[ \t\f]|\\\r?\n|\\\r)*\Z")


def splice(source: Source, stub: FunctionName, filling: Filling) -> str:
    site = sites(source)[stub]
    step = _step(source, site.function)
    start, end, body = _body(source, site.function, filling.body, step)
    outer = margin(source.lines[site.function.lineno - 1])
    body += "".join(f"\n\n{indented(method, outer, step)}" for method in filling.methods)
    edits = [*_imports(source, filling), *_helpers(source, site, filling, step, end), (start, end, body)]
    if len(edits) > 1 and edits[-2][0] == end:  # helpers that follow the stub
        edits[-2:] = edits[-1], edits[-2]

    newline = source.newline_at(site.function.lineno - 1)
    pieces, done = [], 0
    for start, end, text in sorted(edits, key=lambda edit: edit[0]):
        pieces += [source.text[done:start], text.replace("\n", newline)]
        done = end
    return "".join([*pieces, source.text[done:]])


def _colon_before(source: Source, function: Function) -> int | None:
    """Where the signature ends, if the body follows on the same line."""
    first = function.body[0]
    before = source.text[source.start(function) : source.start(first)]
    found = _BEFORE_BODY_ON_SAME_LINE.search(before)
    return source.start(function) + found.start() + 1 if found else None


def _step(source: Source, function: Function) -> str:
    """One level of indentation, as this function or else the rest of the file has it."""
    for block in (function, *ast.walk(source.tree)):
        if isinstance(block, Function | ast.ClassDef | ast.If):
            outer, inner = (margin(source.lines[node.lineno - 1]) for node in (block, block.body[0]))
            if len(inner) == block.body[0].col_offset and inner.startswith(outer) and inner != outer:
                return inner.removeprefix(outer)
    return "    "


def _body(source: Source, function: Function, body: str, step: str) -> _Edit:
    text, first, last = source.text, function.body[0], function.body[-1]
    placeholders = after_docstring(function)
    colon = _colon_before(source, function)
    inner = margin(source.lines[function.lineno - 1]) + step if colon else margin(source.lines[first.lineno - 1])
    body, end = indented(body, inner, step), source.line_end(last)

    if not placeholders and not colon:
        for number in range(last_line(last) + 1, len(source.lines)):  # notes under the docstring stay under it
            if not source.lines[number].startswith(f"{inner}#"):
                break
            end = source.line_starts[number] + len(source.lines[number].rstrip("\r\n"))
        return end, end, f"\n{body}"

    removed = function.body if colon else placeholders
    gaps = zip(map(source.end, removed), [*map(source.start, removed[1:]), end], strict=True)
    comments = [comment for start, stop in gaps for comment in _COMMENT.findall(text[start:stop])]
    if colon:
        docstring = "" if first in placeholders else f"\n{inner}{text[source.start(first) : source.end(first)]}"
        return colon, end, "".join(comments) + re.sub(r"\r\n?", "\n", docstring) + f"\n{body}"
    if first not in placeholders and last_line(first) == placeholders[0].lineno - 1:
        return source.end(first), end, "".join(comments) + f"\n{body}"
    notes = "".join(f"{inner}{comment.lstrip()}\n" for comment in comments)
    return source.line_starts[placeholders[0].lineno - 1], end, notes + body


def _imports(source: Source, filling: Filling) -> list[_Edit]:
    if not filling.imports:
        return []
    lines = "\n".join(filling.imports)
    body = source.tree.body
    count = len(body) - len(after_docstring(source.tree))
    while isinstance(body[count], ast.Import | ast.ImportFrom) or (
        count and body[count].lineno - 1 == last_line(body[count - 1])
    ):
        count += 1
    if not count:
        start = _start_with_comments(source, body[0])
        return [(start, start, f"{lines}\n\n\n")]
    end = source.line_end(body[count - 1])
    follows_import = (
        isinstance(body[count - 1], ast.Import) or getattr(body[count - 1], "module", "__future__") != "__future__"
    )
    return [(end, end, ("\n" if follows_import else "\n\n") + lines)]


def _helpers(source: Source, site: Site, filling: Filling, step: str, body_end: int) -> list[_Edit]:
    """Above the stub, unless they need something at once that is defined only there or further down."""
    if not filling.helpers:
        return []
    code = "\n\n\n".join(indented(helper, "", step) for helper in filling.helpers)
    needs = {name for helper in filling.helpers for name in _needed_at_once(helper)}
    later = source.tree.body[source.tree.body.index(site.top) :]
    if providers := [node for node in later if needs & global_names(ast.unparse(node))[1]]:
        end = max(source.line_end(providers[-1]), body_end)
        return [(end, end, f"\n\n\n{code}")]
    start = _start_with_comments(source, site.top)
    return [(start, start, f"{code}\n\n\n")]


def _needed_at_once(helper: str) -> set[str]:
    tree = parse(helper) or ast.Module([], [])
    for node in ast.walk(tree):
        if isinstance(node, Function):
            node.body = []
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name)}


def _start_with_comments(source: Source, node: ast.stmt) -> int:
    """Comments directly above a statement belong to it, unless they head the file, as a shebang or encoding does."""
    index = source.tree.body.index(node)
    floor = last_line(source.tree.body[index - 1]) + 1 if index else 0
    line = first_line(node)
    while line > floor and source.lines[line - 1].startswith("#"):
        line -= 1
    is_head = not index and (line == 0 or (line == 1 and "coding" in source.lines[1]))
    return source.line_starts[first_line(node) if is_head else line]
