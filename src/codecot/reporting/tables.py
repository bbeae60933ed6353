"""One model of a table, and its formats. Names come from users and servers, so each format escapes them."""

import re
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import rich.table
from rich.cells import cell_len
from rich.console import Console
from rich.text import Text
from tabulate import tabulate

from codecot.studies.statistics import Mean
from codecot.wording import one_line

Row = dict[str, str | None]  # texts by their headings

NOTHING = "-"
TERMINAL_WIDTH = 100
_NARROWEST_NAMES = 24
_LATEX = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # at the start of a row these would belong to the line break before it
    "]": "{]}",
    "*": "{*}",
    "`": r"\textasciigrave{}",
    "\u201c": "``",
    "\u201d": "''",
}
_LATEX_NEEDS = r"% Needs \usepackage{booktabs} and \usepackage{adjustbox}."
_PAGE_CHARACTERS = 110
# Brackets are harmless unless they make a link, and "<" before a digit opens no tag.
_MARKDOWN = re.compile(r"[\\`*_|&~$]|<(?!\d)|\](?=[(\[:])")


@dataclass(frozen=True)
class Table:
    """Holds plain text, which is not escaped yet."""

    title: str
    header: list[str]
    rows: list[list[str]]
    notes: Sequence[str] = ()
    names: int = 1  # how many columns say what a row is; the others hold figures
    id: str = ""  # a name that stays the same from one run to the next, such as an anchor needs
    quoted: Sequence[int] = ()  # the numbers of the rows that were published by others, and not measured here
    items: Sequence[Any] = ()  # what each row is about, where that is one object

    @staticmethod
    def of(
        title: str, rows: Sequence[Mapping[str, str | None]], notes: Sequence[str] = (), names: int = 1, **more: Any
    ) -> "Table":
        """Takes each row's texts by their headings. A column in which no row has any text is left out."""
        headings = list(dict.fromkeys(heading for row in sorted(rows, key=len, reverse=True) for heading in row))
        header = [heading for heading in headings if any(row.get(heading) for row in rows)]
        cells = [[NOTHING if (text := row.get(heading)) is None else text for heading in header] for row in rows]
        return Table(title, header, cells, notes, len(set(header) & set(headings[:names])), **more)

    def widths(self) -> list[int]:
        return [max(map(cell_len, map(one_line, column))) for column in zip(self.header, *self.rows, strict=True)]


def with_interval(mean: Mean | None) -> str:
    return "{} ({}-{})".format(*map(percent, mean)) if mean else NOTHING


def percent(share: float | None) -> str | None:
    return None if share is None else f"{100 * share:.1f}"


def as_text(table: Table, least_needed: Sequence[str] = ()) -> str:
    """Lays out the header and the rows for a terminal. Long names wrap, and `least_needed` columns give way to them."""
    widths, gap = dict(enumerate(table.widths())), 2

    def width() -> int:
        return sum((min(own, _NARROWEST_NAMES) if n < table.names else own) + gap for n, own in widths.items()) - gap

    for heading in least_needed:
        if heading in table.header and width() > TERMINAL_WIDTH:
            del widths[table.header.index(heading)]
    grid = rich.table.Table(box=None, pad_edge=False)
    for n in widths:
        text, is_name = Text(one_line(table.header[n])), n < table.names
        grid.add_column(text, justify="left" if is_name else "right", no_wrap=not is_name, overflow="fold")
    for row in table.rows:
        grid.add_row(*(Text(one_line(row[n])) for n in widths))
    lines = Console(width=max(TERMINAL_WIDTH, width()), height=1, legacy_windows=False).render_lines(grid)
    return "\n".join("".join(segment.text for segment in line).rstrip() for line in lines)


def as_markdown(tables: Sequence[Table], lead: str = "") -> str:
    """Writes the tables after the paragraph `lead`. Published rows are in italics."""
    blocks = [_markdown_text(lead)]
    for table in tables:
        header, *rows = ([*map(_markdown_text, row)] for row in [table.header, *table.rows])
        rows = [[f"*{text}*" for text in row] if n in table.quoted else row for n, row in enumerate(rows)]
        sides = ["left" if n < table.names else "right" for n in range(len(header))]
        grid = tabulate(rows, header, "pipe", colalign=sides, disable_numparse=True)
        blocks += [f"## {_markdown_text(table.title)}", grid, "\n".join(f"- {_markdown_text(n)}" for n in table.notes)]
    return "\n\n".join(filter(None, blocks)) + "\n"


def _markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


def as_latex(tables: Sequence[Table]) -> str:
    """Writes the tables for booktabs. Published rows are in italics, below a rule."""
    return "\n".join([_LATEX_NEEDS, *map(_latex_table, tables)])


def _latex_table(table: Table) -> str:
    """A table that is too wide for a page breaks its headings and figures over lines, and only then is scaled down."""
    is_wide = sum(table.widths()) + 2 * (len(table.header) - 1) > _PAGE_CHARACTERS
    columns = "l" * table.names + "r" * (len(table.header) - table.names)

    def heading(text: str, side: str) -> str:
        lines = textwrap.wrap(text, 16, break_long_words=False) if is_wide else [text]
        return _stacked([*map(_latex_text, lines)], "b", side)

    def figure(text: str) -> str:
        """With a dash in a range, and a minus sign before a negative number."""
        text = re.sub(r"(?<![\d-])-(?=\d|\\\$)", "$-$", re.sub(r"(?<=\d)-(?=\d)", "--", _latex_text(text)))
        return _stacked(re.split(r" (?=\()", text) if is_wide else [text], "t", "r")

    rows = [" & ".join(map(heading, table.header, columns)) + r" \\", r"\midrule"]
    for n, row in enumerate(table.rows):
        cells = [*map(_latex_text, row[: table.names]), *map(figure, row[table.names :])]
        rows += [r"\midrule"] * (n in table.quoted[:1])
        rows.append(" & ".join(rf"\textit{{{cell}}}" if n in table.quoted else cell for cell in cells) + r" \\")
    # LaTeX numbers the tables itself.
    caption = re.sub(r"^(Table \d): (.*)", lambda m: f"{m[2].capitalize()} (after CodeCoT's {m[1]})", table.title)
    notes = re.sub(r'"([^"]*)"', "\u201c\\1\u201d", " ".join(table.notes))
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex_text(caption)}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{adjustbox}",
        rf"\par\smallskip{{\footnotesize\raggedright {_latex_text(notes)}\par}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _stacked(lines: list[str], anchor: str, side: str) -> str:
    body = r" \\ ".join(lines)
    return rf"\begin{{tabular}}[{anchor}]{{@{{}}{side}@{{}}}}{body}\end{{tabular}}" if len(lines) > 1 else body


def _latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in one_line(text))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash
