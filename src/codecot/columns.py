"""Lines up rows of text in columns, for the terminal and for Markdown."""

from collections.abc import Sequence

from rich.cells import cell_len


def padded(rows: Sequence[Sequence[str]], left: int | None = None) -> list[list[str]]:
    """Pads cells to their column's width. The first `left` columns (by default all) are flush left, the rest right."""
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]

    def pad(text: str, column: int) -> str:
        space = " " * (widths[column] - cell_len(text))
        return text + space if left is None or column < left else space + text

    return [[pad(text, column) for column, text in enumerate(row)] for row in rows]


def in_columns(rows: Sequence[Sequence[str]], left: int | None = None) -> list[str]:
    """One line for each row, with two spaces between columns."""
    return ["  ".join(row).rstrip() for row in padded(rows, left)]
