"""Compares what a program printed with what was expected, by the rules of LiveCodeBench's checker."""

from __future__ import annotations


def same_output(printed: str, expected: str) -> bool:
    """Line by line, without the space around each. A line of numbers compares by their exact values."""
    ours, theirs = _lines(printed), _lines(expected)
    return len(ours) == len(theirs) and all(
        one == other or _same_numbers(one, other) for one, other in zip(ours, theirs)
    )


def plain_form(printed: str) -> str:
    """One spelling for outputs that differ only in space or in zeros after a decimal point."""
    return "\n".join(_plain_line(line) for line in _lines(printed))


def _lines(text: str) -> list[str]:
    return [line.strip() for line in text.strip().split("\n")]


def _same_numbers(one: str, other: str) -> bool:
    from decimal import Decimal  # here, since whatever the server imports slows every fork

    try:
        return list(map(Decimal, one.split())) == list(map(Decimal, other.split()))
    except ArithmeticError:
        return False


def _plain_line(line: str) -> str:
    if not _same_numbers(line, line):
        return line
    return " ".join(word.rstrip("0").rstrip(".") if _is_fraction(word) else word for word in line.split())


def _is_fraction(word: str) -> bool:
    return "." in word[1:] and "e" not in word.lower()


class Printed(str):
    """A program's output, which equals any text that the checker would accept for it."""

    def __eq__(self, other: object) -> bool:
        return isinstance(other, (str, int, float)) and same_output(self, str(other))

    def __ne__(self, other: object) -> bool:
        return not self == other

    __hash__ = str.__hash__
