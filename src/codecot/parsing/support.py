"""Gathers what an answer needs from the rest of its reply, and leaves the demonstrations and tests behind."""

import ast
from collections import defaultdict
from dataclasses import replace

from codecot.parsing.prompt import Prompt
from codecot.parsing.statements import Statement
from codecot.parsing.syntax import is_stub, walk_scope

_DEMONSTRATION_NAMES = {"__name__", "input", "print", "exit", "quit"}


def with_support(answer: Statement, statements: list[Statement], prompt: Prompt) -> list[Statement]:
    """`answer` with the imports, helpers and constants that it uses, directly or not, in an order that runs."""
    statements = _stub_imports(answer, prompt) + statements
    position = {statement: index for index, statement in enumerate(statements)}
    providers = _providers(answer, statements, prompt)
    kept = {answer} | {s for s in statements if _is_directive(s) and s.block.line <= answer.block.line}
    pending = [name for statement in kept for name in statement.reads | statement.binds]
    seen = set()
    while pending:
        if (name := pending.pop()) not in seen:
            seen.add(name)
            for statement in _nearest(providers[name], name, answer, prompt):
                kept.add(statement)
                pending += statement.reads
    # What another block supplies goes first, even if the model added it as an afterthought.
    return sorted(kept, key=lambda s: (_import_rank(s), s.block is answer.block, position[s]))


def _stub_imports(answer: Statement, prompt: Prompt) -> list[Statement]:
    """The model saw the imports inside the stub, and may rely on them although its function replaces the stub."""
    stub = prompt.function(answer.name or "")
    imports = [node for node in (stub.body if stub else []) if isinstance(node, ast.Import | ast.ImportFrom)]
    return [Statement(ast.unparse(node), node, replace(answer.block, text="")) for node in imports]


def _providers(answer: Statement, statements: list[Statement], prompt: Prompt) -> dict[str, list[Statement]]:
    """For each global name, the statements that bind it or fill it in."""
    helpers = {s.name: s for s in statements if s.name and s.name != answer.name}
    providers: dict[str, list[Statement]] = defaultdict(list)
    for statement in statements:
        for name in _provided(statement, answer, helpers, prompt):
            providers[name].append(statement)
    return providers


def _provided(statement: Statement, answer: Statement, helpers: dict[str, Statement], prompt: Prompt) -> set[str]:
    if not statement.binds.isdisjoint(answer.binds):  # another version of the answer, or `f = cache(f)`
        return statement.binds if statement.block is answer.block and _is_wrapping(statement) else set()
    if statement.name:
        is_echo = statement.name in prompt.names and (statement.node is None or is_stub(statement.node))
        return set() if is_echo else {statement.name}
    if statement.node is None or _is_demonstration(statement, answer):
        return set()
    called = [helpers[name] for name in statement.reads if name in helpers]
    if any(helper.reads & answer.binds for helper in called):  # `main()`
        return set()
    return statement.changes.union(*(helper.changes - helper.binds for helper in called))


def _nearest(providers: list[Statement], name: str, answer: Statement, prompt: Prompt) -> list[Statement]:
    """Those of the answer's own block; failing that, of the last block that binds the name, sound ones first."""
    own = [statement for statement in providers if statement.block is answer.block]
    binders = [statement for statement in providers if name in statement.binds]
    if not binders or any(statement.block is answer.block for statement in binders):
        return _latest_definition(own)
    best = max(reversed(binders), key=lambda s: (s.node is not None and not is_stub(s.node), s.block.fenced))
    if name in prompt.names and not best.name:
        return own
    return _latest_definition([statement for statement in providers if statement.block is best.block]) + own


def _latest_definition(statements: list[Statement]) -> list[Statement]:
    """Drops a broken repeat of a helper, as when a model loops until it is cut off."""
    return [statement for statement in statements if statement.node] or statements[-1:]


def _is_wrapping(statement: Statement) -> bool:
    """`f = cache(f)`, as opposed to `f = f(3)`."""
    match statement.node:
        case ast.Assign(targets=[ast.Name(id=name)], value=ast.Call(args=[ast.Name(id=argument), *_])):
            return name == argument
    return False


def _is_demonstration(statement: Statement, answer: Statement) -> bool:
    if isinstance(statement.node, ast.Assign) and isinstance(statement.node.value, ast.Lambda):
        return False
    if not statement.reads.isdisjoint(answer.binds):
        return not _sets_attribute(statement, answer)
    return not statement.reads.isdisjoint(_DEMONSTRATION_NAMES) or any(
        isinstance(node, ast.Assert) or (isinstance(node, ast.Attribute) and node.attr in ("exit", "stdin"))
        for node in walk_scope([statement.node] if statement.node else [])
    )


def _sets_attribute(statement: Statement, answer: Statement) -> bool:
    """`f.memo = {}`."""
    match statement.node:
        case ast.Assign(targets=[ast.Attribute(value=ast.Name(id=name))]):
            return name in answer.binds
    return False


def _is_directive(statement: Statement) -> bool:
    """A statement that matters although no name leads to it."""
    match statement.node:
        case ast.ImportFrom(module="__future__") | ast.ImportFrom(names=[ast.alias(name="*")]):
            return True
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name))):
            return name in ("setrecursionlimit", "set_int_max_str_digits")
    return False


def _import_rank(statement: Statement) -> int:
    if isinstance(statement.node, ast.ImportFrom) and statement.node.module == "__future__":
        return 0
    return 1 if statement.is_import else 2
