"""Picks, among all that a reply holds, the statement that is its answer. Nothing is run to decide."""

import ast
import difflib
import re
from collections.abc import Iterator
from itertools import groupby

from codecot.parsing.blocks import Block
from codecot.parsing.prompt import Prompt
from codecot.parsing.statements import Statement, split_statements
from codecot.parsing.syntax import Function, first_margin, is_blank, is_stub, margin, parse, reindent, walk_scope

_DEMONSTRATION = re.compile(r"main$|test_|tests?$|run_tests?$")
_MOST_BODIES = 50  # each is parsed several ways, and a model that loops writes thousands
_RETURN = re.compile(r"^([ \t]*+)return\b", re.MULTILINE)


def find_answer(
    statements: list[Statement], prompt: Prompt, entry_point: str
) -> tuple[Statement | None, list[Statement]]:
    """The statement that defines `entry_point`, and the reply's statements as amended to hold it."""
    named = [statement for statement in statements if _defines(statement, entry_point)]
    # A broken attempt is still the answer, if there is no better: its error is what the model must hear.
    if attempts := [statement for statement in named if not _is_echo(statement, prompt)]:
        return max(reversed(attempts), key=credibility), statements
    for amend in (_with_header, _with_method_exposed, _with_name_corrected):
        amended = amend(statements, prompt, entry_point)
        if attempts := [s for s in amended if _defines(s, entry_point) and not _is_echo(s, prompt)]:
            return attempts[-1], amended
    others = [statement for statement in statements if statement.name]
    return next(reversed(named or others), None), statements


def _defines(statement: Statement, name: str) -> bool:
    if statement.name or name not in statement.text:
        return statement.name == name
    match statement.node:
        case ast.Assign(value=ast.Lambda() | ast.Name() | ast.Attribute() | ast.Call()) | ast.If() | ast.Try():
            return name in statement.binds and name not in statement.reads
    return False


def _is_echo(statement: Statement, prompt: Prompt) -> bool:
    """Whether it is a stub, or a copy of the prompt that was cut off."""
    return is_stub(statement.node) if statement.node else statement.text in prompt.source


def credibility(statement: Statement) -> tuple[bool, ...]:
    """Among equals the last wins, since models correct themselves."""
    node = statement.node
    functions = node.body if isinstance(node, ast.ClassDef) else [node]
    is_outline = any(_is_ellipsis(part) for f in functions if isinstance(f, Function) for part in f.body)
    return node is not None, not is_outline, statement.name is not None, statement.block.fenced


def _is_ellipsis(node: ast.stmt) -> bool:
    return isinstance(node, ast.Expr) and isinstance(node.value, ast.Constant) and node.value.value is ...


def _with_header(statements: list[Statement], prompt: Prompt, entry_point: str) -> list[Statement]:
    """Puts the prompt's signature above a block that is only the function's body."""
    stub = prompt.function(entry_point)
    if stub is None:
        return []
    header = prompt.header(stub)
    groups = [(block, list(group)) for block, group in groupby(statements, key=lambda statement: statement.block)]
    bodies = [block for block, group in groups if _is_body(group, stub)]
    functions = [_as_function(header, block) for block in bodies[-_MOST_BODIES:]]
    # Outside a fence, what neither parses nor is indented is prose that happens to start with "return".
    functions = [f for f in functions if f[0].node or f[0].block.fenced or first_margin(f[0].block.text)]
    if not functions:
        return []
    best = max(reversed(functions), key=lambda function: credibility(function[0]))
    return [statement for statement in statements if statement.block is not best[0].block] + best


def _as_function(header: str, block: Block) -> list[Statement]:
    """The function, followed by whatever the block holds after its body."""
    readings = [split_statements(header + body, block) for body in _indentations(block.text)]
    return next((r for r in readings if r[0].node and not any(map(_returns, r[1:]))), readings[0])


def _is_body(statements: list[Statement], stub: Function) -> bool:
    if any(map(_returns, statements)):
        return True
    # A body need not return: it may print, or alter an argument.
    block = statements[0].block
    reads = {name for statement in statements if statement.node for name in statement.reads}
    binds = {name for statement in statements for name in statement.binds}
    uses_arguments = not (reads - binds).isdisjoint(_parameters(stub)) and stub.name not in reads
    return uses_arguments and (block.fenced or bool(first_margin(block.text))) and not statements[-1].name


def _returns(statement: Statement) -> bool:
    """Whether it returns or yields outside any function."""
    if statement.node is None:
        # A definition's own body sets how deep its returns are.
        depth = len(first_margin(statement.text.partition(":\n")[2])) if statement.name else len(statement.text)
        return any(len(indent) < depth for indent in _RETURN.findall(statement.text))
    return any(isinstance(node, ast.Return | ast.Yield | ast.YieldFrom) for node in walk_scope([statement.node]))


def _indentations(body: str) -> Iterator[str]:
    """The ways in which a body may have been meant."""
    if first_margin(body):
        yield body
        yield " " + body  # some tokenizers drop a reply's first space
        return
    indents = [margin(line) for line in body.split("\n") if margin(line) and not is_blank(line)]
    step = min(indents, key=len, default="    ")
    yield reindent(body, lambda line: step + line)
    yield step + body  # trimming the reply took the first line's indent
    yield reindent(body, lambda line: line if margin(line) else step + line)  # imports above an indented body


def _with_method_exposed(statements: list[Statement], prompt: Prompt, entry_point: str) -> list[Statement]:
    """Makes a function of a method, as in the `class Solution` of coding sites."""
    for statement in reversed(statements):
        if isinstance(statement.node, ast.ClassDef):
            for method in statement.node.body:
                if isinstance(method, Function) and _spelling(method.name) == _spelling(entry_point):
                    alias = f"{entry_point} = {statement.name}().{method.name}"
                    return statements + split_statements(alias, statement.block)
    return []


def _with_name_corrected(statements: list[Statement], prompt: Prompt, entry_point: str) -> list[Statement]:
    """Renames the function that is most like the one asked for."""
    functions = [
        (statement, statement.node)
        for statement in statements
        if isinstance(statement.node, Function)
        and not is_stub(statement.node)
        and statement.node.name not in prompt.names
        and not _DEMONSTRATION.match(statement.node.name)
    ]
    helpers = {name for statement, node in functions for name in statement.reads if name != node.name}
    stub = prompt.function(entry_point)
    fitting = [node for _, node in functions if stub is None or _accepts(node, len(_parameters(stub)))]

    def likeness(function: Function) -> tuple[bool, ...]:
        similarity = difflib.SequenceMatcher(None, _spelling(function.name)[:100], _spelling(entry_point)).ratio()
        same_parameters = stub is not None and _parameters(function) == _parameters(stub)
        return similarity == 1, function.name not in helpers, similarity > 0.7, same_parameters

    if not fitting:
        return []
    wrong_name = max(reversed(fitting), key=likeness).name
    return [
        renamed
        for statement in statements
        if statement.name != entry_point
        for renamed in _renamed(statement, wrong_name, entry_point)
    ]


def _renamed(statement: Statement, old: str, new: str) -> list[Statement]:
    if (statement.name != old and old not in statement.reads) or not (tree := parse(statement.text)):
        return [statement]
    lines = [bytearray(line.encode()) for line in statement.text.split("\n")]  # the parser counts columns in bytes
    uses = [node for node in ast.walk(tree) if isinstance(node, ast.Name) and node.id == old]
    for use in sorted(uses, key=lambda node: -node.col_offset):
        lines[use.lineno - 1][use.col_offset : use.end_col_offset] = new.encode()
    text = re.sub(rf"^((?:async +)?def +){old}\b", rf"\g<1>{new}", b"\n".join(lines).decode(), flags=re.MULTILINE)
    return split_statements(text, statement.block)


def _spelling(name: str) -> str:
    return name.replace("_", "").lower()


def _parameters(function: Function) -> list[str]:
    return [argument.arg for argument in function.args.posonlyargs + function.args.args]


def _accepts(function: Function, count: int) -> bool:
    most = len(_parameters(function))
    return most - len(function.args.defaults) <= count and (count <= most or function.args.vararg is not None)
