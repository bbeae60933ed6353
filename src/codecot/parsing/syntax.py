"""Parses text that may not be Python at all: quietly, from any thread, and without ever raising."""

import ast
import contextlib
import re
import symtable
import threading
import warnings
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef

_Result = TypeVar("_Result")
_FILE_NAME = "<reply>"
# Building a tree is not thread-safe in Python 3.11.
_PARSER_LOCK = threading.Lock()
_PARSER_RETRIES = 5
_TOKEN = re.compile(r"""#.*|\"\"\"|'''|"(?:[^"\\]|\\.)*+"?|'(?:[^'\\]|\\.)*+'?|[(\[{]|[)\]}]""")
_STRING_ENDS = {quote: re.compile(rf"(?:\\.?|(?!{quote}).)*+{quote}") for quote in ('"""', "'''")}
_NEVER_IN_BRACKETS = re.compile(r"(?:def|class|import|assert) |```")


def parse(source: str) -> ast.Module | None:
    return _quietly(lambda: _tree(source))


def _tree(source: str) -> ast.Module:
    # Libraries parse too, without our lock. If one does so while a tree is being built, Python 3.11 raises SystemError.
    for _ in range(_PARSER_RETRIES):
        with contextlib.suppress(SystemError):
            return ast.parse(source, _FILE_NAME)
    return ast.parse(source, _FILE_NAME)


def global_names(source: str) -> tuple[set[str], set[str]]:
    """The global names that `source` reads, at any depth, and those that it binds."""
    read: set[str] = set()
    bound: set[str] = set()
    module = _quietly(lambda: symtable.symtable(source, _FILE_NAME, "exec"))
    scopes = [module] if module else []
    while scopes:
        scope = scopes.pop()
        scopes.extend(scope.get_children())
        for symbol in scope.get_symbols():
            if scope is module or symbol.is_global():
                if symbol.is_referenced():
                    read.add(symbol.get_name())
                if symbol.is_assigned() or symbol.is_imported():
                    bound.add(symbol.get_name())
    return read, bound


def _quietly(analyse: Callable[[], _Result]) -> _Result | None:
    with _PARSER_LOCK:
        # Unlike catch_warnings, this leaves the warnings of other threads alone.
        warnings.filterwarnings("ignore", module=_FILE_NAME)
        try:
            return analyse()
        except (SyntaxError, ValueError, RecursionError, MemoryError):  # the last two mean very deep nesting
            return None


class Lexer:
    """Follows strings and brackets line by line. Unlike `tokenize`, it survives prose and broken code."""

    def __init__(self) -> None:
        self._quote = ""
        self._depth = 0
        self._joined = False

    @property
    def in_string(self) -> bool:
        return bool(self._quote)

    def continues(self, line: str) -> bool:
        """Whether `line` goes on with a string or an expression that an earlier line began."""
        return self.in_string or ((self._depth > 0 or self._joined) and not _NEVER_IN_BRACKETS.match(line))

    def feed(self, line: str) -> None:
        if not self.continues(line):
            self._depth = 0
        self._joined = line.endswith("\\")
        position = 0
        while True:
            if self._quote:
                if not (end := _STRING_ENDS[self._quote].match(line, position)):
                    return
                self._quote, position = "", end.end()
            if not (token := _TOKEN.search(line, position)):
                return
            position = token.end()
            if token[0] in _STRING_ENDS:
                self._quote = token[0]
            elif token[0] in "([{":
                self._depth += 1
            elif token[0] in ")]}":
                self._depth = max(0, self._depth - 1)


def is_unfinished(source: str) -> bool:
    """Whether it stops inside a string or brackets, or after an operator or a colon."""
    lexer = Lexer()
    for line in source.split("\n"):
        lexer.feed(line)
    return lexer.continues("") or source.rstrip().endswith(tuple(":,=+-*/%<&|"))


def margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def is_blank(line: str) -> bool:
    """Whether the line is empty or only a comment, so that its indent means nothing."""
    return line.lstrip()[:1] in ("", "#")


def reindent(text: str, change: Callable[[str], str]) -> str:
    """Applies `change` to each line, except where that would alter a string."""
    lexer = Lexer()
    lines = []
    for line in text.split("\n"):
        lines.append(line if lexer.in_string or not line.strip() else change(line))
        lexer.feed(line)
    return "\n".join(lines)


def first_margin(text: str) -> str:
    return next((margin(line) for line in text.split("\n") if not is_blank(line)), "")


def dedent(text: str) -> str:
    """Moves the first statement to the left edge, and the others with it."""
    indent = first_margin(text)
    return reindent(text, lambda line: line.removeprefix(indent)) if indent else text


def first_line(node: ast.stmt) -> int:
    """Where a statement starts, counted from 0, decorators included."""
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) - 1


def walk_scope(nodes: Sequence[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but stays out of nested functions."""
    pending = list(nodes)
    while pending:
        node = pending.pop()
        yield node
        if not isinstance(node, Function | ast.Lambda):
            pending.extend(ast.iter_child_nodes(node))


def is_stub(node: ast.AST | None) -> bool:
    """Whether `node` is a function of only a docstring, imports, `pass`, `...` or `raise NotImplementedError`."""
    return isinstance(node, Function) and all(map(_is_placeholder, node.body))


def _is_placeholder(node: ast.stmt) -> bool:
    match node:
        case ast.Pass() | ast.Expr(value=ast.Constant()) | ast.Import() | ast.ImportFrom():
            return True
        case ast.Raise(exc=ast.Name(id=name) | ast.Call(func=ast.Name(id=name))):
            return name == "NotImplementedError"
    return False
