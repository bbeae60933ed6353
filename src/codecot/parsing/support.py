"""Keeps the code around a reply's answer, and leaves its demonstrations behind."""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace

from codecot.parsing.blocks import Block
from codecot.parsing.prompt import Prompt
from codecot.parsing.statements import Statement
from codecot.parsing.syntax import is_stub, walk_scope

_BUILT_IN = {*dir(builtins), "__file__"}
_SHOWING_NAMES = {"input", "print", "pprint", "exit", "quit", "unittest", "doctest", "pytest"}


def with_support(
    answer: Statement, statements: list[Statement], prompt: Prompt, *, unused_functions: bool = False
) -> list[Statement]:
    """`answer` with the rest of its block, and with what those use from other blocks, in an order that runs.

    A function that the code does not use nor the prompt mention is left out, unless `unused_functions` asks for it.
    """
    statements = _stub_imports(answer, prompt) + statements
    position = {statement: index for index, statement in enumerate(statements)}
    running = _names_that_run(answer, statements)
    usable = [s for s in statements if not _is_replaced(s, answer, prompt) and not _is_demonstration(s, running)]
    known = {*_BUILT_IN, *prompt.names, *answer.binds, *(name for s in usable for name in s.binds)}
    has_star_import = "import *" in prompt.source or any("import *" in s.text for s in usable)
    mentioned = known if unused_functions else set(re.findall(r"\w+", prompt.source))

    by_name: dict[str, list[Statement]] = defaultdict(list)  # kept if the name is used
    by_block: dict[Block, list[Statement]] = defaultdict(list)  # kept if the block is used
    late_variables: set[str] = set()  # set below the answer, so usually for a demonstration, as in `list = [1, 2]`
    for statement in usable:
        names = statement.binds - answer.binds
        if position[statement] > position[answer] and not statement.name and not statement.is_import:
            if isinstance(statement.node, ast.Assign | ast.AnnAssign):
                late_variables |= names
            else:
                names |= statement.reads & late_variables
            is_late, names = bool(names & late_variables), names - _BUILT_IN
        else:
            is_late = False
        for name in names:
            by_name[name].append(statement)
        can_run = has_star_import or statement.reads <= known  # or else it is a fragment
        if can_run and not is_late and not _is_optional(statement, answer, prompt, mentioned):
            by_block[statement.block].append(statement)

    pending = [answer, *by_block.pop(answer.block, [])]
    pending += [s for block in by_block.values() for s in block if position[s] < position[answer] and _is_shared(s)]
    kept: set[Statement] = set()
    while pending:
        if (statement := pending.pop()) not in kept:
            kept.add(statement)
            for name in statement.reads:
                for used in _nearest(by_name.pop(name, []), name, answer, prompt):
                    # A table from another block needs the statements there that fill it in.
                    pending += [used, *(() if used.is_import else by_block.pop(used.block, []))]
    # What another block supplies goes first, even if the model added it as an afterthought.
    return sorted(kept, key=lambda s: (_import_rank(s), s.block is answer.block, position[s]))


def _stub_imports(answer: Statement, prompt: Prompt) -> list[Statement]:
    """The model saw the imports inside the stub, and may rely on them although its function replaces the stub."""
    stub = prompt.function(answer.name or "")
    imports = [node for node in (stub.body if stub else []) if isinstance(node, ast.Import | ast.ImportFrom)]
    return [Statement(ast.unparse(node), node, replace(answer.block, text="")) for node in imports]


def _names_that_run(answer: Statement, statements: list[Statement]) -> set[str]:
    """The answer's name, and those of the definitions that use it or that read input, such as `main`."""
    names = answer.binds | {"input"}
    return names | {statement.name for statement in statements if statement.name and statement.reads & names}


def _is_replaced(statement: Statement, answer: Statement, prompt: Prompt) -> bool:
    """Whether it is another version of the answer, broken beyond use, or an empty echo of the prompt."""
    if statement.binds & answer.binds:  # `f = cache(f)` is no other version
        return statement.block is not answer.block or bool(statement.name) or not statement.reads & answer.binds
    is_empty = statement.node is None or is_stub(statement.node)
    return is_empty and statement.name in {None, *prompt.names}


def _is_demonstration(statement: Statement, running: set[str]) -> bool:
    """Whether merely loading it would run the answer, print, read input, assert or exit."""
    if statement.name or statement.is_import:
        return False
    if isinstance(statement.node, ast.If) and "__name__" in statement.reads:
        return True
    if isinstance(statement.node, ast.Assign):  # it may mention the answer, as `f.memo = {}` does, but not call it
        calls = [node.func for node in walk_scope([statement.node]) if isinstance(node, ast.Call)]
        calls_answer = any(isinstance(call, ast.Name) and call.id in running for call in calls)
        return calls_answer or _shows(walk_scope([statement.node]))
    return bool(statement.reads & running) or _shows(walk_scope([statement.node or ast.Pass()]))


def _shows(nodes: Iterable[ast.AST]) -> bool:
    return any(
        isinstance(node, ast.Assert)
        or (isinstance(node, ast.Name) and node.id in _SHOWING_NAMES)
        or (isinstance(node, ast.Attribute) and node.attr in ("exit", "stdin", "TestCase"))
        for node in nodes
    )


def _is_optional(statement: Statement, answer: Statement, prompt: Prompt, mentioned: set[str]) -> bool:
    """Whether it is kept only if other code uses it, as an import, an echo of the prompt or a test function is."""
    if statement.node is None or (statement.binds - answer.binds) & prompt.names:
        return True
    match statement.node:
        case ast.FunctionDef(name=name, decorator_list=[]) if name not in mentioned:
            return True
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.ClassDef():
            return bool(statement.reads & answer.binds) and _shows(ast.walk(statement.node))
        case ast.Import() | ast.ImportFrom():
            return not _is_shared(statement)
        case ast.Expr(value=value):
            return not isinstance(value, ast.Call)
    return any(isinstance(node, ast.Return) for node in walk_scope([statement.node]))


def _is_shared(statement: Statement) -> bool:
    """Whether it matters even in an earlier block, and although no name leads to it."""
    match statement.node:
        case ast.ImportFrom(module="__future__") | ast.ImportFrom(names=[ast.alias(name="*")]):
            return True
        case ast.Expr(value=ast.Call(func=ast.Attribute(attr=name) | ast.Name(id=name))):
            return name in ("setrecursionlimit", "set_int_max_str_digits")
    return isinstance(statement.node, ast.ClassDef) and not statement.reads - _BUILT_IN


def _nearest(binders: list[Statement], name: str, answer: Statement, prompt: Prompt) -> list[Statement]:
    """Those of the answer's own block; failing that, of the last block that binds the name, sound ones first."""
    if not (nearest := [statement for statement in binders if statement.block is answer.block]) and binders:
        best = max(reversed(binders), key=lambda s: (s.node is not None and not is_stub(s.node), s.block.fenced))
        nearest = [s for s in binders if s.block is best.block and (best.name or name not in prompt.names)]
    return [statement for statement in nearest if statement.node] or nearest[-1:]


def _import_rank(statement: Statement) -> int:
    if isinstance(statement.node, ast.ImportFrom) and statement.node.module == "__future__":
        return 0
    return 1 if statement.is_import else 2
