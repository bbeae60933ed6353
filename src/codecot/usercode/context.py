"""What the model is shown of a project: all of a small module, and otherwise what matters most, within a budget."""

import ast
import contextlib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence
from enum import IntEnum
from functools import cached_property
from pathlib import Path

from codecot.models.model import Model
from codecot.parsing.syntax import Definition, Function, first_line, global_names, margin
from codecot.usercode.changes import Texts
from codecot.usercode.functions import FunctionName, Site, Target, last_names, sites
from codecot.usercode.project import neighbours, titles
from codecot.usercode.source import LINE_END, Source, is_main_guard, last_line
from codecot.usercode.user_module import UserModule

# About 2,500 tokens, which leaves room for examples, feedback and a reply in a context of 8,192.
USUAL_CHARACTERS, _USUAL_CONTEXT = 8000, 8192
_MOST_CHARACTERS = 40_000  # more would mostly raise the bill


def prompt_characters(context_tokens: int | None) -> int:
    """How much code a request may show to a model with this context."""
    return min((context_tokens or _USUAL_CONTEXT) * USUAL_CHARACTERS // _USUAL_CONTEXT, _MOST_CHARACTERS)


def shortest_context(model: Model) -> int | None:
    """A strong model gets the same prompt, so that must fit both."""
    return min(filter(None, (each.context_tokens() for each in (model, model.strong) if each)), default=None)


class Detail(IntEnum):
    SIGNATURE = 1
    SUMMARY = 2  # with the docstring's first paragraph
    CODE = 3  # with that and the body
    WHOLE = 4


class Part:
    """A statement at the top level of a file, or in a class."""

    def __init__(self, file: "File", node: ast.stmt, owner: "Part | None" = None) -> None:
        self.file, self.node, self.owner = file, node, owner
        self.top: Part = owner.top if owner else self
        self.owners: list[Part] = [owner, *owner.owners] if owner else []  # the nearest first
        self.members = file.parts_of(node.body, self) if isinstance(node, ast.ClassDef) and self._has_block else []

    @cached_property
    def text(self) -> str:
        return self.file.source.lines_of(self.node)

    @cached_property
    def names(self) -> set[str]:
        """Those that it defines."""
        return {self.node.name} if isinstance(self.node, Definition) else global_names(ast.unparse(self.node))[1]

    @cached_property
    def uses(self) -> set[str]:
        """The names and attributes in its code."""
        used = (getattr(node, "id", None) or getattr(node, "attr", "") for node in ast.walk(self.node))
        return set(used) - {""}

    @property
    def is_import(self) -> bool:
        return isinstance(self.node, ast.Import | ast.ImportFrom)

    @property
    def is_overload(self) -> bool:
        return "overload" in last_names(getattr(self.node, "decorator_list", []))

    @property
    def _has_block(self) -> bool:
        first = self.node.body[0] if isinstance(self.node, Definition) else None
        return first is not None and len(margin(self.file.source.lines[first.lineno - 1])) == first.col_offset

    def walk(self) -> Iterator["Part"]:
        yield self
        for member in self.members:
            yield from member.walk()

    def shown(self, details: dict["Part", Detail]) -> str:
        node, detail, lines = self.node, details[self], self.file.source.lines
        if detail == Detail.WHOLE or not isinstance(node, Definition) or not self._has_block:
            return self.text
        first, docstring = node.body[0], ast.get_docstring(node)
        indent = margin(lines[first.lineno - 1])
        header = _plain(lines[first_line(node) : first_line(first)])
        body = []
        if docstring and detail >= Detail.SUMMARY:
            summary = " ".join(docstring.partition("\n\n")[0].split())
            body.append(indent + ast.unparse(ast.Module([ast.Expr(ast.Constant(summary))], [])))
        if isinstance(node, Function) and detail == Detail.CODE:
            body.append(
                _plain(lines[first_line(first) if docstring is None else last_line(first) + 1 : last_line(node) + 1])
            )
        else:
            body += [member.shown(details) for member in self.members if member in details] or [f"{indent}..."]
        return "\n".join([header, *body]).rstrip()


class File:
    def __init__(self, path: Path, title: str, text: str) -> None:
        self.path, self.title, self.text = path, title, text

    @cached_property
    def source(self) -> Source:
        return Source(self.text)

    @cached_property
    def parts(self) -> list[Part]:
        return self.parts_of([node for node in self.source.tree.body if not is_main_guard(node)], None)

    @cached_property
    def words(self) -> set[str]:
        return words_of(self.text)

    @cached_property
    def _sites(self) -> dict[FunctionName, Site]:
        return sites(self.source)

    def parts_of(self, body: list[ast.stmt], owner: Part | None) -> list[Part]:
        """Statements that share a line are one part."""
        return [Part(self, node, owner) for node in {node.lineno: node for node in body}.values()]

    def part_of(self, target: Target) -> Part:
        """The function itself, or the `if` or `try` that holds it."""
        line = self._sites[target.function].function.lineno
        parts = [part for top in self.parts for part in top.walk()]
        return next(part for part in reversed(parts) if first_line(part.node) < line <= last_line(part.node) + 1)


class Excerpt:
    """Parts of a project's files, each in as much detail as was asked for while there was room."""

    def __init__(self, files: Sequence[File], characters: int) -> None:
        self.files = {file.path: file for file in files}
        self.room = characters
        self._details: dict[Part, Detail] = {}
        self._sizes: dict[Part, int] = {}

    def show(self, part: Part, detail: Detail, *, must: bool = False) -> bool:
        """Whether the part is now shown so. With `must` it is, even beyond the budget."""
        owners = part.owners
        if self._details.get(part, 0) >= detail or any(self._details.get(o) == Detail.WHOLE for o in owners):
            return True
        before = {each: self._details.get(each) for each in (part, *owners)}
        self._details |= {owner: before[owner] or Detail.SIGNATURE for owner in owners} | {part: detail}
        size = len(part.top.shown(self._details)) + 3
        if not must and size - self._sizes.get(part.top, 0) > self.room:
            for each, old in before.items():
                if old:
                    self._details[each] = old
                else:
                    del self._details[each]
            return False
        self.room -= size - self._sizes.get(part.top, 0)
        self._sizes[part.top] = size
        return True

    def show_all(self, parts: Iterable[Part], *details: Detail, share: float = 1.0) -> None:
        """Each detail for all the parts in turn, within a `share` of the room that is left."""
        parts = list(parts)
        with self.within(share):
            for detail, part in itertools.product(details, parts):
                if part.members and detail < Detail.WHOLE:
                    self._show_outline(part, detail)
                elif detail >= Detail.CODE or isinstance(part.node, Definition) or len(part.text) < 200:
                    self.show(part, detail)

    @contextlib.contextmanager
    def within(self, share: float) -> Iterator[None]:
        """The block may use this share of the room that is left."""
        kept = int(max(self.room, 0) * (1 - share))
        self.room -= kept
        yield
        self.room += kept

    def _show_outline(self, part: Part, detail: Detail) -> None:
        """A class's constructor is shown with its code, since that names the attributes."""
        if self.show(part, min(detail, Detail.SUMMARY)) and detail > Detail.SIGNATURE:
            members = [member for member in part.members if member.names and not member.is_overload]
            self.show_all([member for member in members if "__init__" in member.names], Detail.CODE)
            self.show_all(members, Detail.SIGNATURE)

    def definitions(self, names: set[str], files: Iterable[File] | None = None) -> list[Part]:
        """The top-level parts that define any of `names`."""
        files = [file for file in (self.files.values() if files is None else files) if names & file.words]
        parts = (part for file in files for part in file.parts if not part.is_import)
        return [part for part in parts if part.names & names and not part.is_overload]

    def text(self, last: Part, between: str = "") -> str:
        """The part `last` comes at the end, where small models look for their task, and its file just before it."""
        others = [
            file for file in self.files.values() if file is not last.file and any(p.file is file for p in self._sizes)
        ]
        before = [f"# {file.title}\n{self._text_of(file, last, has_title=True)}" for file in others] + [between] * bool(
            between
        )
        own = self._text_of(last.file, last, has_title=bool(before))
        own = "\n\n\n".join(filter(None, [own, last.top.shown(self._details)]))
        return "\n\n\n".join([*before, f"# {last.file.title}\n{own}" if before else own]) + "\n"

    def _text_of(self, file: File, last: Part, has_title: bool) -> str:
        parts = [part for part in file.parts if part in self._details and part is not last.top]
        # Python allows a __future__ import only at the very start.
        parts = [part for part in parts if not (has_title and getattr(part.node, "module", "") == "__future__")]
        texts = [f"\n{p.shown(self._details)}\n" if isinstance(p.node, Definition) else p.text for p in parts]
        return "\n".join(texts).rstrip().lstrip("\n")


class Project:
    """The modules that a command is about, the files around them, and how much of it all a request may show."""

    def __init__(self, modules: Sequence[UserModule], characters: int) -> None:
        self.modules, self.characters = modules, characters
        self.neighbours = neighbours(modules)

    def excerpt(self, texts: Texts) -> Excerpt:
        """An empty one, of the files as `texts` has them."""
        files = [File(m.file, titles([m])[0], texts.get(m.file, m.text)) for m in self.modules]
        return Excerpt(files + [File(each.file, each.title, each.text) for each in self.neighbours], self.characters)


def words_of(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def _plain(lines: list[str]) -> str:
    return LINE_END.sub("\n", "".join(lines)).rstrip()
