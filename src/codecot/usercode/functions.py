"""The functions of a user's module: how they are named, and where they stand."""

import ast
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from codecot.parsing.syntax import Function
from codecot.usercode.source import Source, after_docstring, members, source_of
from codecot.usercode.user_module import UserModule


@dataclass(frozen=True)
class FunctionName:
    """Names a function in a way that outlasts edits to the file."""

    name: str  # "function" or "Class.method"
    occurrence: int = 0  # a property's getter and setter share a name, as do overloads

    @property
    def classes(self) -> list[str]:
        return self.name.split(".")[:-1]

    @property
    def short_name(self) -> str:
        return self.name.rpartition(".")[2]

    def __str__(self) -> str:
        return f"{self.name} ({self.occurrence + 1})" if self.occurrence else self.name


@dataclass(frozen=True)
class Target:
    """A function that a model may be asked to write."""

    module: UserModule
    function: FunctionName
    is_one_of_several_files: bool = field(default=False, compare=False)

    def __str__(self) -> str:
        return f"{self.module.path.as_posix()}:" * self.is_one_of_several_files + str(self.function)

    def is_called(self, name: str) -> bool:
        """Whether a user could mean this function by `name`."""
        return f".{self.function.name}".endswith(f".{name}")


@dataclass(frozen=True)
class Site:
    """Where a function stands in one version of the text."""

    function: Function
    owner: ast.ClassDef | None
    top: ast.stmt  # the top-level statement that holds it


def sites(source: Source) -> dict[FunctionName, Site]:
    """Every function and method, but for those inside functions, which no test can call."""

    def walk(body: list[ast.stmt], owner: ast.ClassDef | None, path: str, top: ast.stmt) -> Iterator[tuple[str, Site]]:
        for node in members(body):
            if isinstance(node, Function):
                yield path + node.name, Site(node, owner, top)
            elif isinstance(node, ast.ClassDef):
                yield from walk(node.body, node, f"{path}{node.name}.", top)

    seen: Counter[str] = Counter()
    found = {}
    for top in source.tree.body:
        for name, site in walk([top], None, "", top):
            found[FunctionName(name, seen[name])] = site
            seen[name] += 1
    return found


def targets_in(modules: Sequence[UserModule]) -> dict[Target, Site]:
    return {
        Target(module, function, len(modules) > 1): site
        for module in modules
        for function, site in sites(source_of(module.text)).items()
    }


def is_empty(function: Function) -> bool:
    return all(map(_is_placeholder, after_docstring(function)))


def _is_placeholder(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Constant(value)):
            return value is ...
        case ast.Raise(ast.Name(name) | ast.Call(ast.Name(name))):
            return name in ("NotImplementedError", "NotImplemented")
    return isinstance(node, ast.Pass)


def last_names(expressions: list[ast.expr]) -> set[str]:
    """`Protocol` for `typing.Protocol[T]`."""
    return {re.split(r"[(\[]", ast.unparse(expression))[0].rpartition(".")[2] for expression in expressions}


def mentioned_by(function: Function) -> set[str]:
    return set(re.findall(r"\w+", ast.unparse(function))) - {function.name}
