"""Cuts Python into statements, so that a broken one does not take the others with it, and reads a task's prompt."""

import ast
import re
import textwrap
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import pairwise

from codecot.parsing.blocks import Block
from codecot.parsing.syntax import (
    Definition,
    Function,
    Import,
    dedent,
    end_line,
    first_line,
    global_names,
    is_blank,
    is_stub,
    logical_lines,
    margin,
    methods_of,
    parse,
    parse_statements,
    reindent,
)
from codecot.task import MAIN, RUN_PROGRAM

UNKNOWN = "__unknown__"  # stands for a value that could not be read; whatever depends on it is dropped

_DEFINITION = re.compile(r"^(?:(?:async )?def|class) +(\w+) *(?:[(\[:]|$)", re.MULTILINE)
_LATER_CLAUSE = re.compile(r"(?:else|elif|except|finally)\b")
_LONGEST_STATEMENT = 200  # lines
# What must stand around part of a statement for it to parse: a body, the clause before or after it, or a function.
_BEFORE = ("if 1: pass\n", "try: pass\n")
_AFTER = ("\n pass", "\n pass\nfinally: pass", "", "\nfinally: pass", "\ndef f(): pass")


@dataclass(frozen=True)
class Prompt:
    source: str  # the prompt, closed off so that top-level code can follow
    closing: str  # what that took: a line end, and a `pass` under a bare signature
    body: list[ast.stmt]
    names: set[str]  # all that it defines or imports

    def definition(self, name: str) -> Definition | None:
        return next((node for node in reversed(self.body) if isinstance(node, Definition) and node.name == name), None)

    def function(self, name: str) -> Function | None:
        return node if isinstance(node := self.definition(name), Function) else None

    def header(self, function: Function) -> str:
        """The decorators and the signature."""
        lines = self.source.split("\n")
        first = function.body[0]
        beside_body = lines[first_line(first)].encode()[: first.col_offset].decode()
        header = [*lines[first_line(function) : first_line(first)], beside_body]
        while is_blank(header[-1]):
            header.pop()
        return "\n".join(header).rstrip() + "\n"


@lru_cache(maxsize=256)
def read_prompt(prompt: str) -> Prompt:
    line_end = "\n" if prompt and not prompt.endswith("\n") else ""
    text = prompt.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    last_margin = next((margin(line) for line in reversed(text.split("\n")) if not is_blank(line)), "")
    for closing in (line_end, f"{line_end}{last_margin}    pass\n"):
        if tree := parse(text + closing):
            return Prompt(text + closing, closing, tree.body, global_names(text + closing)[1])
    return Prompt(text + line_end, line_end, [], set())


def find_entry_point(prompt: str) -> str | None:
    """The last top-level stub, else the last top-level function; or a contest problem's method or program."""
    task = read_prompt(prompt)
    if functions := [node for node in task.body if isinstance(node, Function)]:
        return ([function for function in functions if is_stub(function)] or functions)[-1].name
    if isinstance(solution := task.definition("Solution"), ast.ClassDef):
        return next((f"Solution.{n.name}" for n in methods_of(solution) if is_stub(n)), None)
    return MAIN if f"assert {RUN_PROGRAM}(" in prompt else None


@dataclass(frozen=True, eq=False)
class Statement:
    text: str
    node: ast.stmt | None  # None if it does not parse
    block: Block

    @cached_property
    def name(self) -> str | None:
        """Of the function or class that it defines, or tries to."""
        if self.node is None:
            return definition[1] if (definition := _DEFINITION.search(self.text)) else None
        return self.node.name if isinstance(self.node, Definition) else None

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, Import)

    @property
    def reads(self) -> set[str]:
        return self._names[0]

    @property
    def binds(self) -> set[str]:
        return {self.name} if self.name else self._names[1]

    @cached_property
    def _names(self) -> tuple[set[str], set[str]]:
        return global_names(self.text) if self.node else (set(re.findall(r"\w+", self.text)), set())


def split_statements(text: str, block: Block) -> list[Statement]:
    """The top-level statements of `text`, each with the comments above it. Broken ones are among them."""
    text = dedent(text)
    if tree := parse(text):
        return list(_parsed(text, tree, block))
    statements: list[Statement] = []
    for chunk in _chunks(text):
        tree, mended = parse(chunk), chunk
        if not tree and "\t" in chunk:
            mended = reindent(chunk, lambda line: margin(line).expandtabs(4) + line.lstrip(" \t"))
            tree = parse(mended)
        statements += _parsed(mended, tree, block) if tree else [Statement(chunk.rstrip(), None, block)]
    return statements


def _parsed(text: str, tree: ast.Module, block: Block) -> Iterator[Statement]:
    lines = text.split("\n")
    done = 0
    for node in tree.body:
        start, end = first_line(node), end_line(node)
        if start < done:  # after a semicolon: the statement before it took the whole line
            continue
        while start > done and lines[start - 1].startswith("#"):
            start -= 1
        yield Statement("\n".join(lines[start:end]).rstrip(), node, block)
        done = end


def _chunks(text: str) -> list[str]:
    """Cuts before each line at the left edge that starts something new."""
    chunks: list[list[str]] = [[]]
    decorating = False
    for line in logical_lines(text.split("\n")):
        if not (is_blank(line) or margin(line) or _LATER_CLAUSE.match(line)):
            if chunks[-1] and not decorating:
                chunks.append([])
            decorating = line.startswith("@")
        chunks[-1].append(line)
    return ["\n".join(lines) for lines in chunks]


def join_statements(statements: list[Statement]) -> str:
    """With two blank lines around each definition."""
    gaps = ["\n\n" if above.name or below.name else "" for above, below in pairwise(statements)]
    return "".join(f"{gap}{statement.text}\n" for gap, statement in zip(["", *gaps], statements, strict=False))


def readable_statements(source: str) -> list[ast.stmt]:
    """The statements of `source` without those that do not parse, at any depth. Forgives uneven indents."""
    if tree := parse(source) or parse(textwrap.dedent(source)):
        return tree.body
    lines = re.split(r"\r\n|\n|\r", source)
    readable: deque[tuple[int, str, bool]] = deque()  # the indent, the logical line, and whether it opens a block
    position = 0
    while position < len(lines):
        first = lines[position]
        indent = len(margin(first).expandtabs(4))
        text = "" if is_blank(first) else next(logical_lines(lines[position : position + _LONGEST_STATEMENT])).strip()
        if text and ((whole := parse(text)) or _is_part(text)):
            readable.append((indent, text, not whole and bool(re.search(r":\s*(#.*)?$", text))))
            position += text.count("\n")
        elif assignment := re.match(r"([A-Za-z_][\w.]*)\s*=(?!=)", first.strip()):
            readable.append((indent, f"{assignment[1]} = {UNKNOWN}", False))
        position += 1
    return [statement for text in _nested(readable, -1, "") for statement in parse_statements(text)]


def _is_part(text: str) -> bool:
    wholes = (above + text + below for above in _BEFORE for below in _AFTER)
    return (":" in text or text[0] == "@") and any(map(parse, wholes))


def _nested(lines: deque[tuple[int, str, bool]], outer: int, indent: str) -> list[str]:
    """Takes the leading lines that are deeper than `outer`, and gives the source of their statements at `indent`."""
    found: list[str] = []
    decorating = False
    while lines and lines[0][0] > outer:
        depth, line, opens_block = lines.popleft()
        text = indent + line
        if opens_block:
            body = [part for part in _nested(lines, depth, indent + " ") if parse(f"if 1:\n{part}")]
            text = "\n".join([text, *(body or [indent + " pass"])])
        if found and (decorating or _LATER_CLAUSE.match(line)):
            text = f"{found.pop()}\n{text}"
        found.append(text)
        decorating = line.startswith("@")
    return found
