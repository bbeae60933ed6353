"""Applies a reply that gives only the lines that change: as edits, as a diff, or on their own."""

import difflib
import textwrap
from collections.abc import Sequence

from codecot.parsing.statements import Statement
from codecot.parsing.syntax import Definition, first_line, margin, parse
from codecot.parsing.thoughts import without_thinking
from codecot.usercode.edits import EditError, apply_edits, holds_edits
from codecot.usercode.functions import Target, sites
from codecot.usercode.project import titles
from codecot.usercode.source import LINE_END, after_docstring, last_line, source_of
from codecot.usercode.user_module import UserModule
from codecot.usercode.writing.fit import Unfit

_LEAST_LIKENESS = 0.7  # of a line to the one that it replaces


def edited_modules(reply: str, statements: Sequence[Statement], suspects: Sequence[Target]) -> dict[UserModule, str]:
    """The new texts, with plain line ends. There are none if the reply is to be read as whole functions."""
    first, answer = suspects[0], without_thinking(reply)
    function = sites(source_of(first.module.text))[first.function].function
    if not holds_edits(answer):
        body = range(max(first_line(after_docstring(function)[0]), function.lineno), last_line(function) + 1)
        if any(isinstance(statement.node, Definition) for statement in statements):
            return {}
        blocks = reversed(dict.fromkeys(statement.block.text for statement in statements))
        texts = (_with_lines(LINE_END.split(first.module.text), body, block) for block in blocks)
        return next(({first.module: text} for text in texts if text), {})

    own = list(dict.fromkeys(target.module for target in suspects))
    modules = dict(zip(titles(own), own, strict=True))
    before = {name: LINE_END.sub("\n", module.text) for name, module in modules.items()}
    try:
        after = apply_edits(answer, before, {next(iter(before)): range(first_line(function), last_line(function) + 1)})
    except EditError as error:
        names = {target.function.short_name for target in suspects}
        if any(each.name in names and each.block.fenced and not holds_edits(each.block.text) for each in statements):
            return {}  # the function is there in full too
        raise Unfit(f"{error}\nOr write the whole function.") from None
    return {modules[name]: text for name, text in after.items() if text != before[name]}


def _with_lines(lines: list[str], body: range, block: str) -> str | None:
    """The module with `block` in the place of the lines of the body that are most like its first and its last."""
    new = textwrap.dedent(block).strip("\n").split("\n")
    start = _most_like(new[0], lines, body)
    end = None if start is None else _most_like(new[-1], lines, range(start, body.stop))
    if start is None or end is None:
        return None
    new = [margin(lines[start]) + line if line.strip() else "" for line in new]
    text = "\n".join([*lines[:start], *new, *lines[end + 1 :]])
    is_quotation = list(map(_code, new)) == list(map(_code, lines[start : end + 1]))
    return text if parse(text) and not is_quotation else None


def _most_like(line: str, lines: list[str], among: range) -> int | None:
    codes = [_code(lines[number]) for number in among]
    alike = difflib.get_close_matches(_code(line), codes, 1, _LEAST_LIKENESS)
    return among[codes.index(alike[0])] if alike else None


def _code(line: str) -> str:
    return line.partition("  #")[0].strip()
