"""Parses Python that is partly broken, so that one bad line costs only its own statement."""

import ast
import re
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass

from codecot.parsing import syntax

# Stands for a value that could not be read. Whatever depends on it is dropped.
UNKNOWN = "__unknown__"

_LONGEST_STATEMENT = 200  # lines
_CLAUSE = re.compile(r"(else|elif|except|finally)\b")
_ASSIGNMENT = re.compile(r"([A-Za-z_][\w.]*)\s*=(?!=)")
# What must stand around part of a statement for it to parse: a body, the clause before or after it, or a function.
_SURROUNDINGS = (
    "{}\n pass",
    "if 1: pass\n{}\n pass",
    "try: pass\n{}\n pass",
    "{}\n pass\nfinally: pass",
    "if 1: pass\n{}",
    "try: pass\n{}",
    "{}\nfinally: pass",
    "{}\ndef f(): pass",
)


def parse(source: str) -> list[ast.stmt] | None:
    """The statements of `source`, or None if it is not Python."""
    module = syntax.parse(source)
    return module.body if module else None


def parse_expression(source: str) -> ast.expr | None:
    match parse(source.strip()):
        case [ast.Expr(value)]:
            return value
    return None


def readable_statements(source: str) -> list[ast.stmt]:
    """The statements of `source` without those that do not parse, at any depth. Forgives uneven indents."""
    for text in (source, textwrap.dedent(source)):
        if (whole := parse(text)) is not None:
            return whole
    return [statement for text in _statements(list(_logical_lines(source))) for statement in parse(text) or []]


@dataclass(frozen=True)
class _Line:
    indent: int
    text: str
    opens_block: bool


def _logical_lines(source: str) -> Iterator[_Line]:
    lines = re.split(r"\r\n|\n|\r", source)
    position = 0
    while position < len(lines):
        first = lines[position].strip()
        indent = len(syntax.margin(lines[position]).expandtabs(4))
        text = "" if first[:1] in ("", "#") else _first_logical_line(lines[position : position + _LONGEST_STATEMENT])
        is_whole = parse(text) is not None
        if text and (is_whole or _is_part(text)):
            yield _Line(indent, text, not is_whole and re.search(r":\s*(#.*)?$", text) is not None)
            position += text.count("\n")
        elif assignment := _ASSIGNMENT.match(first):
            yield _Line(indent, f"{assignment[1]} = {UNKNOWN}", opens_block=False)
        position += 1


def _first_logical_line(lines: list[str]) -> str:
    lexer = syntax.Lexer()
    lexer.feed(lines[0])
    end = 1
    while end < len(lines) and lexer.continues(lines[end]):
        lexer.feed(lines[end])
        end += 1
    return "\n".join(lines[:end]).strip()


def _is_part(text: str) -> bool:
    return (":" in text or text[0] == "@") and any(parse(around.format(text)) for around in _SURROUNDINGS)


def _statements(lines: list[_Line], margin: str = "") -> list[str]:
    """The source of each statement among `lines`, indented anew."""
    found: list[str] = []
    position, decorated = 0, False
    while position < len(lines):
        line, end = lines[position], position + 1
        text = margin + line.text
        if line.opens_block:
            while end < len(lines) and lines[end].indent > line.indent:
                end += 1
            inner = margin + " "
            body = [part for part in _statements(lines[position + 1 : end], inner) if parse(f"if 1:\n{part}")]
            text = "\n".join([text, *(body or [inner + "pass"])])
        if found and (decorated or _CLAUSE.match(line.text)):
            found[-1] += "\n" + text
        else:
            found.append(text)
        position, decorated = end, line.text.startswith("@")
    return found
