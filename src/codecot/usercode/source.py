"""A module's text cut into named parts, and how new lines are fitted into it.

Edits are cuts in the text itself, since printing a tree back loses comments and layout. Inside the engine every line
ends in a plain newline, and `with_conventions_of` gives a file its own line ends back.
"""

import ast
import difflib
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from codecot.parsing.syntax import Definition, Function, Lexer, end_line, first_line, is_blank, margin, parse
from codecot.usercode.project import Texts, UserModule

_LINE_END = re.compile(r"\r\n?|\n")
_BLANK_START = re.compile(r"\A(?:[ \t]*\n)+")
_CODING = re.compile(r"[ \t]*#.*?coding[:=][ \t]*[-\w.]+")
_HEADER = re.compile(f"#!|{_CODING.pattern}")


class Source:
    """One version of a module's text. If it does not parse, it has no parts."""

    def __init__(self, text: str) -> None:
        self.text = _LINE_END.sub("\n", text)
        self.lines = self.text.split("\n")
        self.tree = parse(self.text) or ast.Module([], [])
        self.parts: list[Part] = []  # the statements outside functions: a class or `if`, and then those inside it
        self.top_parts = [Part(self, node, None) for node in self.tree.body]
        self.imported = {name for part in self.parts if part.is_import for name in part.binds}

    @cached_property
    def uses(self) -> set[str]:
        return {name for part in self.top_parts for name in part.uses}

    @cached_property
    def step(self) -> str:
        """One level of indentation."""
        blocks = (node for node in ast.walk(self.tree) if isinstance(node, Definition | ast.If | ast.For | ast.With))
        margins = ([margin(self.lines[node.lineno - 1]) for node in (block, block.body[0])] for block in blocks)
        return next((inner.removeprefix(outer) for outer, inner in margins if len(inner) > len(outer)), "    ")

    def named(self, name: str) -> list["Part"]:
        return [part for part in self.parts if part.name == name]

    def changed_since(self, other: "Source") -> list["Part"]:
        """List the parts that `other` lacks, or has with another text."""
        known = {(part.name, part.own_text) for part in other.parts}
        return [part for part in self.parts if (part.name, part.own_text) not in known]

    def replacing(self, lines: range, new: Sequence[str]) -> str:
        return "\n".join([*self.lines[: lines.start], *new, *self.lines[lines.stop :]])


class Part:
    """A statement of a module or class, such as a function, an import or a constant. Lines are counted from 0."""

    def __init__(self, source: Source, node: ast.stmt, parent: "Part | None") -> None:
        self.source, self.node, self.parent = source, node, parent
        self.top: Part = parent.top if parent else self
        self.owner: Part | None = parent and (parent if parent.is_class else parent.owner)
        self.lines = range(first_line(node), end_line(node))
        self.text = "\n".join(source.lines[self.lines.start : self.lines.stop])
        self.margin = margin(self.text)
        match node:
            case ast.Assign([ast.Name(name), *_]) | ast.AnnAssign(ast.Name(name)):
                self.short_name = name
            case _:
                self.short_name = node.name if isinstance(node, Definition) else ""
        self.name: str = f"{self.owner.name}.{self.short_name}" if self.owner and self.short_name else self.short_name
        self.is_function = isinstance(node, Function)
        self.is_class: bool = isinstance(node, ast.ClassDef)
        self.is_import: bool = isinstance(node, ast.Import | ast.ImportFrom)
        self.statements = after_docstring(node) if isinstance(node, Definition) else []
        # A function with no code but `pass`, `...` or `raise NotImplementedError`.
        self.is_empty = self.is_function and all(map(is_placeholder, self.statements))
        self.decorators = last_names(getattr(node, "decorator_list", []))
        self.bases = last_names(getattr(node, "bases", []))
        source.parts.append(self)
        inner = node.body if isinstance(node, ast.ClassDef) else _branches(node)
        self.children = [Part(source, child, self) for child in inner]

    @cached_property
    def own_text(self) -> str:
        """Its text without that of the parts inside it."""
        own = set(self.lines).difference(*(child.lines for child in self.children)) or self.lines
        lines = [self.source.lines[number] for number in sorted(own)]
        return "\n".join(line for line in lines if not (self.children and is_blank(line)))

    @property
    def heading(self) -> range:
        """The lines of a definition's decorators and signature, or else its first line."""
        if not isinstance(self.node, Definition):
            return self.lines[:1]
        above_body = range(self.node.lineno, first_line(self.node.body[0]))
        code = [number + 1 for number in above_body if not is_blank(self.source.lines[number])]
        return range(self.lines.start, max([self.node.lineno, *code]))

    @property
    def body(self) -> range:
        """The lines of a definition below its heading and docstring."""
        if not isinstance(self.node, Definition):
            return self.lines
        has_docstring = self.statements != self.node.body
        return range(end_line(self.node.body[0]) if has_docstring else self.heading.stop, self.lines.stop)

    @property
    def with_comments(self) -> range:
        """Its lines and the comments directly above it, unless those head the file as a shebang or licence does."""
        start = self.lines.start
        while start and self.source.lines[start - 1].startswith(f"{self.margin}#"):
            start -= 1
        heads_file = not start or _CODING.match(self.source.lines[start])
        return self.lines if heads_file else range(start, self.lines.stop)

    @cached_property
    def binds(self) -> set[str]:
        """The names that it defines."""
        if isinstance(self.node, ast.Import | ast.ImportFrom):
            return {(alias.asname or alias.name).partition(".")[0] for alias in self.node.names}
        return {self.short_name} if self.short_name else names_in(self.node, ast.Store)

    @cached_property
    def uses(self) -> set[str]:
        """The names and attributes that its code mentions."""
        attributes = {node.attr for node in ast.walk(self.node) if isinstance(node, ast.Attribute)}
        return names_in(self.node, ast.Load) | attributes


@dataclass(frozen=True)
class Target:
    """Names a function, class or constant in a way that outlasts edits to its file."""

    module: UserModule
    name: str  # as in "total" or "Cart.total"
    occurrence: int = 0  # a property's getter and setter share a name, as do overloads
    is_one_of_several_files: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        name = f"{self.name} ({self.occurrence + 1})" if self.occurrence else self.name
        return f"{self.module.path.as_posix()}:{name}" if self.is_one_of_several_files else name

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def part(self, texts: Texts | None = None) -> Part:
        """Find it in a version of the project, by default in the files as they were read."""
        return source_of(self.module.text_in(texts or {})).named(self.name)[self.occurrence]


source_of = lru_cache(maxsize=256)(Source)  # callers share the tree, so they must not change it


def targets_in(modules: Sequence[UserModule], texts: Texts | None = None) -> dict[Target, Part]:
    """List the functions, classes and constants of the modules, but for those inside functions."""
    found = {}
    for module in modules:
        seen: Counter[str] = Counter()
        for part in source_of(module.text_in(texts or {})).parts:
            if part.name:
                found[Target(module, part.name, seen[part.name], len(modules) > 1)] = part
                seen[part.name] += 1
    return found


def changed_targets(modules: Sequence[UserModule], texts: Texts) -> list[Target]:
    """List the functions, classes and constants that a version changes or adds."""
    changed = []
    for module in (each for each in modules if each.file in texts):
        parts = source_of(texts[module.file]).changed_since(source_of(module.text))
        changed += [target for target, part in targets_in([module], texts).items() if part in parts]
    return changed


def is_called(name: str, typed: str) -> bool:
    """Whether a user could mean the dotted `name` by what they typed."""
    return f".{name}".endswith(f".{typed}")


def after_docstring(node: Definition | ast.Module) -> list[ast.stmt]:
    return node.body[ast.get_docstring(node, clean=False) is not None :]


def is_placeholder(node: ast.AST) -> bool:
    """Whether it is `pass`, `...` or `raise NotImplementedError`."""
    match node:
        case ast.Expr(ast.Constant(value)) | ast.Constant(value):
            return value is ...
        case ast.Raise(ast.Name(name) | ast.Call(ast.Name(name))):
            return name in ("NotImplementedError", "NotImplemented")
    return isinstance(node, ast.Pass)


def is_main_guard(node: ast.stmt) -> bool:
    return isinstance(node, ast.If) and ast.unparse(node.test) in ("__name__ == '__main__'", "'__main__' == __name__")


def last_names(expressions: list[ast.expr]) -> set[str]:
    """Give `Protocol` for `typing.Protocol[T]`."""
    return {re.split(r"[(\[]", ast.unparse(expression))[0].rpartition(".")[2] for expression in expressions}


def names_in(tree: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def words_of(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def likeness(one: str, other: str) -> float:
    """Compare two pieces of code token by token, from 0 to 1."""
    return difflib.SequenceMatcher(None, re.findall(r"\w+|\S", one), re.findall(r"\w+|\S", other)).ratio()


def moved(lines: Sequence[str], margins: tuple[str, str], steps: tuple[str, str]) -> list[str]:
    """Move lines from one margin and step of indentation to another. What is inside a string stays as it is."""
    lexer, result = Lexer(), []
    for line in lines:
        levels, rest = divmod(len(margin(line)) - len(margins[0]), len(steps[0]))
        indent = margins[1] + steps[1] * levels if levels >= 0 else margins[1][: levels * len(steps[1])]
        new = line if lexer.in_string else indent + " " * rest + line.lstrip(" \t")
        lexer.feed(line)
        result.append(new if lexer.in_string else new.rstrip(" \t"))
    return result


def opened(part: Part) -> Part:
    """Give the same definition in a text where its heading, docstring and code each start a line."""
    assert isinstance(part.node, Definition)
    source = part.source
    for node in [part.node.body[0], *part.statements[:1]]:
        number = first_line(node)
        line = source.lines[number].encode()  # the parser counts columns in bytes
        before, rest = line[: node.col_offset].decode(), line[node.col_offset :].decode()
        if before.strip():
            new = [before.rstrip("; \t"), part.margin + source.step + rest]
        elif source.lines[number - 1].endswith("\\") and number == part.heading.stop:
            number, new = number - 1, [source.lines[number - 1].rstrip("\\ ")]
        else:
            continue
        return opened(source_of(source.replacing(range(number, number + 1), new)).parts[source.parts.index(part)])
    return part


def with_conventions_of(original: str, text: str) -> str:
    """Give `text` the original's line ends, its leading blank lines, its shebang and its coding line."""
    plain = _LINE_END.sub("\n", original)
    if text.strip("\n") == plain.strip("\n"):
        return original
    if plain.strip() and (blank := _BLANK_START.match(plain)):
        text = blank[0] + _BLANK_START.sub("", text)
    old, lines = plain.split("\n"), text.removesuffix("\n").split("\n")
    if old[:2] != lines[:2] and any(map(_HEADER.match, old[:2] + lines[:2])):
        shebang = [line for line in (old[0], lines[0]) if line.startswith("#!")][:1]
        header = dict.fromkeys([*shebang, *filter(_CODING.match, old[:2])])  # another would belie the file's bytes
        lines[:2] = [*header, *(line for line in lines[:2] if not _HEADER.match(line))]

    old_ends = _LINE_END.findall(original)
    ends = [Counter(old_ends).most_common(1)[0][0] if old_ends else "\n"] * len(lines)
    if len(set(old_ends)) > 1:  # a line that the original has keeps its own end
        matcher = difflib.SequenceMatcher(None, old[: len(old_ends)], lines, autojunk=False)
        for start, new_start, size in matcher.get_matching_blocks():
            ends[new_start : new_start + size] = old_ends[start : start + size]
    if old[-1]:
        ends[-1] = ""
    return "".join(line + end for line, end in zip(lines, ends, strict=True))


def _branches(node: ast.stmt) -> list[ast.stmt]:
    if isinstance(node, ast.If) and (is_main_guard(node) or ast.unparse(node.test).endswith("TYPE_CHECKING")):
        return node.orelse
    if isinstance(node, ast.If | ast.Try | ast.With):
        return [inner for block in ("body", "orelse", "finalbody") for inner in getattr(node, block, [])]
    return []
