"""Turns values and errors into short text that is the same on every run, and compares what programs print."""

from __future__ import annotations

import os
import re
import zlib
from itertools import islice
from typing import Any

PROGRAM_FILE, TEST_FILE = "<program>", "<test>"
REFUSALS: list[str] = []
"""What the run has tried, such as "write orders.csv". A script finds this list as `sys.sandbox_refusals`."""
_MAX_CHARACTERS = 400
_MAX_ITEMS = 500
_FOLDER = os.environ.get("TMPDIR", "\0")
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_LINE_END = re.compile(r"\r\n|\r|\n")
_BRACKETS: dict[type, str] = {list: "[%s]", tuple: "(%s)", set: "{%s}", frozenset: "frozenset({%s})", dict: "{%s}"}


def tidy(text: str) -> str:
    if " at 0x" in text:
        text = _ADDRESS.sub("", text)
    text = text.replace(_FOLDER, ".").replace("\x1e", "\\x1e").replace("\x1f", "\\x1f")
    return text if len(text) <= _MAX_CHARACTERS else text[:_MAX_CHARACTERS] + "..."


def show(value: object, canonical: bool = False) -> str:
    """A bounded `repr` with sets sorted. In the canonical form, dicts are sorted and floats rounded too."""
    try:
        text = _show(value, canonical, [_MAX_ITEMS])
    except Exception:
        text = f"<{type(value).__name__}>"
    if canonical and len(text) > _MAX_CHARACTERS:  # long values that begin alike must still differ
        digest = zlib.crc32(_ADDRESS.sub("", text).replace(_FOLDER, ".").encode("utf-8", "replace"))
        return f"{tidy(text)} #{digest:08x}"
    return tidy(text) or "<>"


def _show(value: Any, canonical: bool, budget: list[int]) -> str:
    kind = type(value)
    budget[0] -= 1
    if kind is int and value.bit_length() > 4000:
        return f"<an int of {value.bit_length()} bits, ending in {abs(value) % 10**12:012}>"
    if canonical and isinstance(value, float):
        return repr(float(f"{round(float(value), 12):.9g}") + 0.0)
    if canonical and isinstance(value, dict):  # a Counter equals the dict with its items
        kind = dict
    if kind not in _BRACKETS or not value:
        return repr(value[:100_000] if kind is str else value)
    parts = []
    for item in islice(value, _MAX_ITEMS):
        if budget[0] <= 0:
            break
        part = _show(item, canonical, budget)
        parts.append(f"{part}: {_show(value[item], canonical, budget)}" if kind is dict else part)
    if kind is set or kind is frozenset or (canonical and kind is dict):
        parts.sort(key=lambda part: (len(part), part) if part.isdigit() else (1 << 30, part))
    if len(parts) < len(value):
        parts.append(f"... {len(value)} items")
    return _BRACKETS[kind] % (", ".join(parts) + ("," if kind is tuple and len(value) == 1 else ""))


def last_lines(error: BaseException) -> dict[str, int]:
    """For each file in the traceback, the innermost line."""
    lines = {}
    entry = error.__traceback__
    while entry is not None:
        lines[entry.tb_frame.f_code.co_filename] = entry.tb_lineno
        entry = entry.tb_next
    return lines


def explain(error: BaseException, program: str, test: str = "") -> str:
    """The error, and the line of the program, or else of the test, at which it arose."""
    lines = last_lines(error)
    if isinstance(error, SyntaxError) and error.filename in (PROGRAM_FILE, TEST_FILE):
        detail, lines = f"{error.msg} (line {error.lineno})", {error.filename: error.lineno or 0}
    elif isinstance(error, RecursionError):
        detail = "maximum recursion depth exceeded"  # the rest varies with what the interpreter has optimized
    else:
        try:
            detail = str(error)
        except Exception:
            detail = ""
        if isinstance(error, ImportError) and error.path:
            detail = detail.replace(f" ({error.path})", "")
    message = tidy(f"{type(error).__name__}: {detail}" if detail else type(error).__name__)
    for file, source in ((PROGRAM_FILE, program), (TEST_FILE, test)):
        number = lines.get(file)
        if number:
            line = "".join(_LINE_END.split(source, number)[number - 1 : number]).strip()
            return f"{message}\n  in: {tidy(line)}" if line else message
    return message


def out_of_time(seconds: float) -> str:
    return f"Timeout: still running after {seconds:g} seconds"


def same_output(printed: str, expected: str) -> bool:
    """Compare as LiveCodeBench does: by lines, without the space around each, and numbers by their exact values."""
    ours, theirs = _lines(printed), _lines(expected)
    return len(ours) == len(theirs) and all(
        one == other or _same_numbers(one, other) for one, other in zip(ours, theirs)
    )


def plain_form(printed: str) -> str:
    """One spelling for outputs that differ only in space or in zeros after a decimal point."""
    return "\n".join(
        " ".join(map(_plain_number, line.split())) if _same_numbers(line, line) else line for line in _lines(printed)
    )


def _plain_number(word: str) -> str:
    return word.rstrip("0").rstrip(".") if "." in word[1:] and "e" not in word.lower() else word


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.strip().split("\n")]


def _same_numbers(one: str, other: str) -> bool:
    from decimal import Decimal  # here, since whatever the server imports slows every fork

    try:
        return list(map(Decimal, one.split())) == list(map(Decimal, other.split()))
    except ArithmeticError:
        return False


class Printed(str):
    """A program's output, which equals any text that the checker would accept for it."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (str, int, float)) and same_output(self, str(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
