"""A module's text with its tree, and the offsets at which to cut it.

Edits are cuts in the text itself. Printing a tree back, even LibCST's, loses form feeds and some line ends.
"""

import ast
import itertools
import re
from collections.abc import Iterator
from functools import lru_cache

from codecot.parsing.syntax import Definition, first_line, parse

LINE_END = re.compile(r"\r\n|\r|\n")
_LINE = re.compile(r"[^\r\n]*(?:\r\n|\r|\n)|[^\r\n]+")


class Source:
    def __init__(self, text: str) -> None:
        self.text = text
        self.tree = parse(text) or ast.Module([], [])
        self.lines: list[str] = _LINE.findall(text)
        self.line_starts = [0, *itertools.accumulate(map(len, self.lines))]

    def start(self, node: ast.stmt | ast.expr) -> int:
        return self._offset(node.lineno, node.col_offset)

    def end(self, node: ast.stmt | ast.expr) -> int:
        return self._offset(last_line(node) + 1, node.end_col_offset or 0)

    def line_end(self, node: ast.stmt) -> int:
        """Where the node's last line ends, before its line break."""
        return self.line_starts[last_line(node)] + len(self.lines[last_line(node)].rstrip("\r\n"))

    def newline_at(self, line: int) -> str:
        """The line end in use there, since a file may mix them."""
        found = LINE_END.search(self.lines[line]) or LINE_END.search(self.text)
        return found[0] if found else "\n"

    def lines_of(self, node: ast.stmt) -> str:
        """With its decorators, and with plain line ends."""
        return LINE_END.sub("\n", "".join(self.lines[first_line(node) : last_line(node) + 1])).rstrip()

    def _offset(self, line: int, column: int) -> int:
        # The parser counts columns in UTF-8 bytes.
        return self.line_starts[line - 1] + len(self.lines[line - 1].encode()[:column].decode())


@lru_cache(maxsize=64)
def source_of(text: str) -> Source:
    """A whole module is parsed once. Callers share the tree, so they must not change it."""
    return Source(text)


def last_line(node: ast.stmt | ast.expr) -> int:
    """Counted from 0."""
    return (node.end_lineno or node.lineno) - 1


def after_docstring(node: Definition | ast.Module) -> list[ast.stmt]:
    return node.body[ast.get_docstring(node, clean=False) is not None :]


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def members(body: list[ast.stmt]) -> Iterator[ast.stmt]:
    """The statements of a module or class, with those under `if`, `try` and `with`, that run when it is imported."""
    for node in body:
        yield node
        if isinstance(node, ast.If) and (is_main_guard(node) or ast.unparse(node.test).endswith("TYPE_CHECKING")):
            yield from members(node.orelse)
        elif isinstance(node, ast.If | ast.Try | ast.With):
            for part in ("body", "orelse", "finalbody"):
                yield from members(getattr(node, part, []))
