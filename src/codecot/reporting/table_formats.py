"""Tables as Markdown and LaTeX. Names come from users and servers, so each format escapes them."""

import re
from collections.abc import Sequence

from codecot.columns import one_line, padded
from codecot.reporting.tables import Table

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


def markdown(tables: Sequence[Table], lead: str = "") -> str:
    """`lead` is a paragraph to put first. Columns are padded, so that the file reads as well as plain text."""
    return "\n".join([*([f"{_markdown_text(lead)}\n"] if lead else []), *map(_markdown_table, tables)])


def _markdown_table(table: Table) -> str:
    texts = [[_markdown_text(text) for text in row] for row in [table.header, *table.rows]]
    narrowest, header, *rows = padded([["---"] * len(table.header), *texts], table.names)
    rule = ["-" * len(cell) if n < table.names else "-" * (len(cell) - 1) + ":" for n, cell in enumerate(narrowest)]
    grid = "\n".join(f"| {' | '.join(row)} |" for row in [header, rule, *rows])
    notes = "\n".join(f"- {_markdown_text(note)}" for note in table.notes)
    return "\n\n".join(filter(None, [f"## {_markdown_text(table.title)}", grid, notes])) + "\n"


def _markdown_text(text: str) -> str:
    return _MARKDOWN.sub(r"\\\g<0>", one_line(text))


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
    escaped = "".join(_LATEX.get(character, character) for character in one_line(text))
    return re.sub("-(?=-)", "-{}", escaped)  # two hyphens would become a dash
