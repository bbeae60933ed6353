"""Finds the stubs of a module, and tells them from functions that are empty on purpose."""

import ast
import logging
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from codecot.errors import InputError
from codecot.parsing.syntax import Function
from codecot.usercode.solve.source import Source, after_docstring, members
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Stub:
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
class Site:
    """Where a function stands in one version of the text."""

    function: Function
    owner: ast.ClassDef | None
    top: ast.stmt  # the top-level statement that holds it


def sites(source: Source) -> dict[Stub, Site]:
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
            found[Stub(name, seen[name])] = site
            seen[name] += 1
    return found


def is_empty(function: Function) -> bool:
    return all(map(_is_placeholder, after_docstring(function)))


def _is_placeholder(node: ast.stmt) -> bool:
    match node:
        case ast.Expr(ast.Constant(value)):
            return value is ...
        case ast.Raise(ast.Name(name) | ast.Call(ast.Name(name))):
            return name in ("NotImplementedError", "NotImplemented")
    return isinstance(node, ast.Pass)


def find_stubs(source: Source) -> list[Stub]:
    everything = sites(source)
    return [stub for stub, site in everything.items() if not _why_not(site) and not _why_unlikely(site, everything)]


def choose_stubs(module: UserModule, names: Sequence[str]) -> list[Stub]:
    """The stubs that `names` mean, or else all, each after those that its docstring mentions."""
    source = Source(module.text)
    everything = sites(source)
    chosen = [stub for name in names for stub in _named(name, everything, module)] or find_stubs(source)
    for stub, site in everything.items():
        if not names and not _why_not(site) and (why := _why_unlikely(site, everything)):
            log.info("%s is left alone: %s. To fill it, add --function %s.", stub, why, stub.name)
    if not chosen:
        raise InputError(
            f"{module.path} has no stub to fill. A stub is a function or method whose body is only a docstring, "
            "`pass`, `...` or `raise NotImplementedError`."
        )
    return _in_working_order([stub for stub in everything if stub in chosen], everything)


def _named(name: str, everything: dict[Stub, Site], module: UserModule) -> list[Stub]:
    meant = [stub for stub in everything if stub.name == name]
    meant = meant or [stub for stub in everything if stub.name.endswith(f".{name}")]
    if not meant:
        known = ", ".join(dict.fromkeys(stub.name for stub, site in everything.items() if not _why_not(site)))
        raise InputError(f"{module.path} has no function {name}. Its stubs: {known or 'none'}.")
    stubs = [stub for stub in meant if not _why_not(everything[stub])]
    if not stubs:
        raise InputError(f"{name} is not a stub: {_why_not(everything[meant[-1]])}.")
    if len(full_names := dict.fromkeys(stub.name for stub in stubs)) > 1:
        raise InputError(f"{name} could be {' or '.join(full_names)}. Name its class too.")
    return stubs


def _why_not(site: Site) -> str | None:
    decorators = _last_names(site.function.decorator_list)
    if not is_empty(site.function):
        return "it has a body. Empty that, or use `codecot rewrite`"
    if "overload" in decorators:
        return "it only declares an overload"
    if any(name.startswith("abstract") for name in decorators):
        return "it is abstract"
    if site.owner and "Protocol" in _last_names(site.owner.bases):
        return "it is a member of a protocol"
    return None


def _why_unlikely(site: Site, everything: dict[Stub, Site]) -> str | None:
    function = site.function
    if any(name.startswith("singledispatch") for name in _last_names(function.decorator_list)):
        return "it is the fallback of a generic function"
    if _last_names(function.decorator_list) & {"group", "callback"}:
        return "it only groups commands"
    if site.owner is None:
        return None
    for other in everything.values():
        if other.owner and other.function.name == function.name and site.owner.name in _last_names(other.owner.bases):
            return f"{other.owner.name} overrides it"
    return "it has no docstring, and may be meant to do nothing" if isinstance(function.body[0], ast.Pass) else None


def _last_names(expressions: list[ast.expr]) -> set[str]:
    """`Protocol` for `typing.Protocol[T]`."""
    return {re.split(r"[(\[]", ast.unparse(expression))[0].rpartition(".")[2] for expression in expressions}


def mentioned_by(function: Function) -> set[str]:
    return set(re.findall(r"\w+", ast.unparse(function))) - {function.name}


def _in_working_order(stubs: list[Stub], everything: dict[Stub, Site]) -> list[Stub]:
    ordered: list[Stub] = []
    seen: set[Stub] = set()

    def visit(stub: Stub) -> None:
        if stub not in seen:
            seen.add(stub)
            words = mentioned_by(everything[stub].function)
            for other in stubs:
                is_its_constructor = other.short_name == "__init__" and other.classes == stub.classes
                if is_its_constructor or (other.short_name in words and stub.short_name != "__init__"):
                    visit(other)
            ordered.append(stub)

    for stub in stubs:
        visit(stub)
    return ordered
