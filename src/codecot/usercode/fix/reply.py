"""Reads a reply that may hold new versions of any of the suspects, and of constants that they use."""

import ast
import builtins
import difflib
import itertools
from collections.abc import Iterator, Sequence
from dataclasses import replace

from codecot.parsing.blocks import Block
from codecot.parsing.statements import Statement, split_statements
from codecot.parsing.syntax import Function, dedent, global_names, is_stub
from codecot.usercode.fix.partial import edited_modules
from codecot.usercode.functions import Site, Target, sites
from codecot.usercode.rewrite.losses import find_elision
from codecot.usercode.source import after_docstring, source_of
from codecot.usercode.writing.existing import constant_of
from codecot.usercode.writing.fit import Unfit
from codecot.usercode.writing.reply import Written, accessor, members_of, read_function, statements_in


def read_fix(reply: str, suspects: Sequence[Target]) -> dict[Target, Written]:
    """Raises `Unfit` for edits that do not apply, and for a function with a part left out."""
    statements = statements_in(reply)
    found: dict[Target, Written] = {}
    for module, text in edited_modules(reply, statements, suspects).items():
        found |= _read(_statements_of(text), [target for target in suspects if target.module == module])
    found = found or _read(statements, suspects)
    for target, written in found.items():
        if why := find_elision(_as_it_is(target, _site(target)).function, written.function):
            raise Unfit(why)
    return found


def _site(target: Target) -> Site:
    return sites(source_of(target.module.text))[target.function]


def _statements_of(text: str) -> list[Statement]:
    return split_statements(text, Block(text, 0, fenced=True, open_ended=False))


def _read(statements: list[Statement], suspects: Sequence[Target]) -> dict[Target, Written]:
    """Statements that name none of the suspects are taken to be about the first."""
    modules = {module: sites(source_of(module.text)) for module in {target.module for target in suspects}}
    places = {target: modules[target.module][target.function] for target in suspects}
    versions: dict[Target, Statement] = {}
    rest = []
    for statement, owner in _flattened(statements, {name for t in suspects for name in t.function.classes}):
        target = _meant(statement, owner, places)
        if target is None:
            rest += [statement] if not owner or isinstance(statement.node, Function) else []
        elif target not in versions or _differs(statement, places[target]):  # a reply may also quote the old version
            versions[target] = statement

    changed = {target: version for target, version in versions.items() if _differs(version, places[target])}
    changed = changed or dict(itertools.islice(_supplied(rest, places), 1))
    found = {}
    for target, version in changed.items():
        own = [statement for statement in rest if statement.name != target.function.short_name]
        if written := read_function([*own, version], target.module.text, target.function):
            found[target] = written
    for target, constant in _new_constants(rest, places):
        written = found.get(target) or _as_it_is(target, places[target])
        found[target] = replace(written, support=tuple(dict.fromkeys([constant, *written.support])))
    if found or versions:
        return found or {target: _as_it_is(target, places[target]) for target in list(versions)[:1]}
    written = read_function(statements, suspects[0].module.text, suspects[0].function)
    return {suspects[0]: written} if written else {}


def _flattened(statements: list[Statement], classes: set[str], owner: str = "") -> Iterator[tuple[Statement, str]]:
    """The statements, with copies of the suspects' classes opened. Each comes with the name of its class."""
    for statement in statements:
        if statement.name in classes:
            yield from _flattened(members_of(statement), classes, statement.name or "")
        else:
            yield statement, owner


def _meant(statement: Statement, owner: str, places: dict[Target, Site]) -> Target | None:
    """Of several suspects with its name, the one that it is most like."""
    named = [
        target
        for target, site in places.items()
        if target.function.short_name == statement.name
        and (not owner or target.function.classes[-1:] == [owner])
        and (statement.node is None or accessor(statement.node) in ("", accessor(site.function)))
    ]
    new = _code(statement.node) if isinstance(statement.node, Function) else statement.text.split()

    def likeness(target: Target) -> float:
        return difflib.SequenceMatcher(None, new, _code(places[target].function), autojunk=False).ratio()

    return max(named, key=likeness) if named[1:] else next(iter(named), None)


def _code(function: Function) -> list[str]:
    return " ".join(map(ast.unparse, [function.args, *after_docstring(function)])).split()


def _differs(statement: Statement, site: Site) -> bool:
    node = statement.node
    return not isinstance(node, Function) or (not is_stub(node) and _code(node) != _code(site.function))


def _supplied(statements: list[Statement], places: dict[Target, Site]) -> Iterator[tuple[Target, Statement]]:
    """Each suspect, as it is, that reads a name which its module lacks and the statements bind, as an import does."""
    bound = {name for statement in statements for name in statement.binds} - set(dir(builtins))
    for target, site in places.items():
        own = _as_it_is(target, site).function
        if (read := bound & global_names(own)[0]) and read - global_names(target.module.text)[1]:
            yield target, _statements_of(own)[-1]


def _new_constants(statements: list[Statement], places: dict[Target, Site]) -> Iterator[tuple[Target, str]]:
    """Each assignment that gives a module's constant another value, with a suspect that reads the constant."""
    for statement in statements:
        if new := constant_of(statement.node):
            for target, site in places.items():
                old = [constant_of(node) for node in source_of(target.module.text).tree.body]
                values = [ast.dump(found[1]) for found in old if found and found[0] == new[0]]
                is_read = any(isinstance(node, ast.Name) and node.id == new[0] for node in ast.walk(site.function))
                if is_read and len(values) == 1 and values != [ast.dump(new[1])]:
                    yield target, statement.text
                    break


def _as_it_is(target: Target, site: Site) -> Written:
    return Written(dedent(source_of(target.module.text).lines_of(site.function)))
