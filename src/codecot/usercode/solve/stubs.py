"""Finds the stubs of a module, and tells them from functions that are empty on purpose."""

import ast
import logging
from collections.abc import Collection, Sequence

from codecot.errors import InputError
from codecot.usercode.functions import Site, Target, is_empty, last_names, mentioned_by, targets_in
from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)


def find_stubs(modules: Sequence[UserModule]) -> list[Target]:
    everything = targets_in(modules)
    empty = {stub: site for stub, site in everything.items() if not _why_not(site)}
    return [stub for stub, site in empty.items() if not _why_unlikely(site, everything.values())]


def choose_stubs(modules: Sequence[UserModule], names: Sequence[str]) -> list[Target]:
    """The stubs that `names` mean, or else all, each after those that its docstring mentions."""
    everything = targets_in(modules)
    files = " and ".join(str(module.path) for module in modules) + (" have" if modules[1:] else " has")
    chosen = [stub for name in names for stub in _named(name, everything, files)] or find_stubs(modules)
    for stub, site in everything.items():
        if not names and not _why_not(site) and (why := _why_unlikely(site, everything.values())):
            log.info("%s is left alone: %s. To fill it, add --function %s.", stub, why, stub.function.name)
    if not chosen:
        raise InputError(
            f"{files} no stub to fill. A stub is a function or method whose body is only a docstring, "
            "`pass`, `...` or `raise NotImplementedError`."
        )
    return _in_working_order([stub for stub in everything if stub in chosen], everything)


def _named(name: str, everything: dict[Target, Site], files: str) -> list[Target]:
    meant = [stub for stub in everything if stub.function.name == name]
    meant = meant or [stub for stub in everything if stub.is_called(name)]
    if not meant:
        known = dict.fromkeys(stub.function.name for stub, site in everything.items() if not _why_not(site))
        raise InputError(f"{files} no function {name}. Its stubs: {', '.join(known) or 'none'}.")
    stubs = [stub for stub in meant if not _why_not(everything[stub])]
    if not stubs:
        raise InputError(f"{name} is not a stub: {_why_not(everything[meant[-1]])}.")
    if len(full_names := dict.fromkeys(stub.function.name for stub in stubs)) > 1:
        raise InputError(f"{name} could be {' or '.join(full_names)}. Name its class too.")
    return stubs


def _why_not(site: Site) -> str | None:
    decorators = last_names(site.function.decorator_list)
    if not is_empty(site.function):
        return "it has a body. Empty that, or use `codecot fix` or `codecot rewrite`"
    if "overload" in decorators:
        return "it only declares an overload"
    if any(name.startswith("abstract") for name in decorators):
        return "it is abstract"
    if site.owner and "Protocol" in last_names(site.owner.bases):
        return "it is a member of a protocol"
    return None


def _why_unlikely(site: Site, everything: Collection[Site]) -> str | None:
    function = site.function
    if any(name.startswith("singledispatch") for name in last_names(function.decorator_list)):
        return "it is the fallback of a generic function"
    if last_names(function.decorator_list) & {"group", "callback"}:
        return "it only groups commands"
    if site.owner is None:
        return None
    for other in everything:
        if other.owner and other.function.name == function.name and site.owner.name in last_names(other.owner.bases):
            return f"{other.owner.name} overrides it"
    return "it has no docstring, and may be meant to do nothing" if isinstance(function.body[0], ast.Pass) else None


def _in_working_order(stubs: list[Target], everything: dict[Target, Site]) -> list[Target]:
    ordered: list[Target] = []
    seen: set[Target] = set()

    def visit(stub: Target) -> None:
        if stub not in seen:
            seen.add(stub)
            own, words = stub.function, mentioned_by(everything[stub].function)
            for other in stubs:
                is_its_constructor = other.module == stub.module and other.function.name == ".".join(
                    [*own.classes, "__init__"]
                )
                if is_its_constructor or (other.function.short_name in words and own.short_name != "__init__"):
                    visit(other)
            ordered.append(stub)

    for stub in stubs:
        visit(stub)
    return ordered
