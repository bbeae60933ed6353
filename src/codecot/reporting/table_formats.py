"""Tables as Markdown, LaTeX and CSV. Names come from users and servers, so each format escapes them."""

import csv
import io
import re
from collections.abc import Sequence
from typing import Any

from codecot.reporting.tables import Table
from codecot.terminal import printable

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
}
# Brackets are harmless unless they make a link, and "<" before a digit opens no tag.
_MARKDOWN = re.compile(r"[\\`*_|&~$]|<(?!\d)|\](?=[(\[:])")


def markdown(tables: Sequence[Table]) -> str:
    """Columns are padded, so that it reads as well in a terminal."""
    return "\n".join(map(_markdown_table, tables))


def _markdown_table(table: Table) -> str:
    rows = [[_markdown_text(text) for text in row] for row in [table.header, *table.rows]]
    widths = [max(3, *map(len, column)) for column in zip(*rows, strict=True)]
    rule = ["-" * width if n < table.names else "-" * (width - 1) + ":" for n, width in enumerate(widths)]
    lines = [
        " | ".join(text.ljust(widths[n]) if n < table.names else text.rjust(widths[n]) for n, text in enumerate(row))
        for row in [rows[0], rule, *rows[1:]]
    ]
    grid = "\n".join(f"| {line} |" for line in lines)
    notes = "\n".join(f"- {_markdown_text(note)}" for note in table.notes)
    return "\n\n".join(filter(None, [f"## {_markdown_text(table.title)}", grid, notes])) + "\n"


def _markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", _one_line(text))


def latex(tables: Sequence[Table]) -> str:
    return "\n".join([r"% Needs \usepackage{booktabs} and \usepackage{adjustbox}.", *map(_latex_table, tables)])


def _latex_table(table: Table) -> str:
    header, *rows = (" & ".join(map(_latex_text, row)) + r" \\" for row in [table.header, *table.rows])
    columns = "l" * table.names + "r" * (len(table.header) - table.names)
    lines = [
        r"\begin{table}",
        r"\centering",
        rf"\caption{{{_latex_text(table.title)}}}",
        r"\begin{adjustbox}{max width=\linewidth}",
        rf"\begin{{tabular}}{{{columns}}}",
        *(r"\toprule", header, r"\midrule", *rows, r"\bottomrule"),
        r"\end{tabular}",
        r"\end{adjustbox}",
        rf"\par\smallskip{{\footnotesize {_latex_text(' '.join(table.notes))}\par}}",
        r"\end{table}",
    ]
    return "\n".join(lines) + "\n"


def _latex_text(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in _one_line(text))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash


def cells_csv(cells: Sequence[dict[str, Any]]) -> str:
    """One row for each of the `cells` of `figures.as_data`, with numbers as numbers. Unknown ones are empty."""
    rows = [_flat(cell) for cell in cells]
    stream = io.StringIO()
    writer = csv.DictWriter(stream, list(rows[0]), lineterminator="\n")
    writer.writeheader()
    writer.writerows({name: _csv_value(value) for name, value in row.items()} for row in rows)
    return stream.getvalue()


def _flat(cell: dict[str, Any]) -> dict[str, Any]:
    row = {name: cell[name] for name in ("model", "cell")} | cell["recipe"]
    row |= {name: cell[name] for name in ("temperature", "tasks", "samples", "passed", "missing")}
    for metric, bounds in cell["intervals"].items():
        low, high = bounds or (None, None)
        row |= {metric: cell[metric], f"{metric}_low": low, f"{metric}_high": high}
    cost = cell["cost"] or {}
    return dict(row, **{name: cost.get(name) for name in ("requests", "prompt_tokens", "completion_tokens", "dollars")})


def _csv_value(value: Any) -> Any:
    if not isinstance(value, str):
        return round(value, 6) if isinstance(value, float) else value
    text = _one_line(value)
    return f"'{text}" if text.startswith(("=", "+", "-", "@")) else text  # a spreadsheet would run it as a formula


def _one_line(text: str) -> str:
    return " ".join(printable(text).split())
