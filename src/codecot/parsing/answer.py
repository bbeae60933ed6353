"""Picks, among all that a reply holds, the statement that is its answer. Nothing is run to decide.

For a function it is the first of these: a definition of that name, a bare body, a method of that name, a function of
another name that takes the right arguments, and an echo of the stub. A contest's answer is a class or a whole program.
"""

import ast
import difflib
import re
from dataclasses import replace
from itertools import groupby

from codecot.parsing.blocks import Block
from codecot.parsing.statements import Prompt, Statement, join_statements, read_prompt, split_statements
from codecot.parsing.syntax import (
    Function,
    dedent,
    find_all,
    first_margin,
    global_names,
    is_blank,
    is_stub,
    margin,
    methods_of,
    parameter_names,
    parse,
    reindent,
    walk_scope,
)
from codecot.task import RUN_PROGRAM

_MOST_BODIES = 50  # each is parsed several ways, and a model that loops writes thousands
_READS_INPUT = re.compile(r"\b(?:input|stdin|fileinput)\b|\b(?:open|read)\(0\b")
_PRINTS = re.compile(r"\b(?:print|stdout)\b|\b(?:open|write)\(1\b")
_Found = tuple[Statement | None, list[Statement]]  # the answer, and the reply's statements as amended to hold it


def find_answer(statements: list[Statement], prompt: Prompt, entry_point: str) -> _Found:
    """The statement that defines `entry_point`, and the reply's statements as amended to hold it."""
    named = [statement for statement in statements if _defines(statement, entry_point)]
    # A broken attempt is still the answer, if there is no better: its error is what the model must hear.
    if attempts := [statement for statement in named if not _is_echo(statement, prompt)]:
        return max(reversed(attempts), key=_credibility), statements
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


def _credibility(statement: Statement) -> tuple[bool, ...]:
    """Among equals the last wins, since models correct themselves."""
    node = statement.node
    functions = [node] if isinstance(node, Function) else methods_of(node)
    values = [part.value for function in functions for part in function.body if isinstance(part, ast.Expr)]
    is_outline = any(getattr(value, "value", None) is ... for value in values)
    return node is not None, not is_outline, statement.name is not None, statement.block.fenced


def _with_header(statements: list[Statement], prompt: Prompt, entry_point: str) -> list[Statement]:
    """Puts the prompt's signature above a block that is only the function's body."""
    if (stub := prompt.function(entry_point)) is None:
        return []
    bodies = [block for block, group in groupby(statements, lambda s: s.block) if _is_body(list(group), stub)]
    functions = [_as_function(prompt.header(stub), block) for block in bodies[-_MOST_BODIES:]]
    # Outside a fence, what neither parses nor is indented is prose that happens to start with "return".
    functions = [f for f in functions if f[0].node or f[0].block.fenced or first_margin(f[0].block.text)]
    if not functions:
        return []
    best = max(reversed(functions), key=lambda function: _credibility(function[0]))
    return [statement for statement in statements if statement.block is not best[0].block] + best


def _as_function(header: str, block: Block) -> list[Statement]:
    """The function, followed by whatever the block holds after its body, which may have been meant in several ways."""
    body = block.text
    if first_margin(body):
        bodies = [body, " " + body]  # some tokenizers drop a reply's first space
    else:
        indents = [margin(line) for line in body.split("\n") if margin(line) and not is_blank(line)]
        step = min(indents, key=len, default="    ")
        bodies = [
            reindent(body, lambda line: step + line),
            step + body,  # trimming the reply took the first line's indent
            reindent(body, lambda line: line if margin(line) else step + line),  # imports above an indented body
        ]
    readings = [split_statements(header + body, block) for body in bodies]
    return next((r for r in readings if r[0].node and not any(map(_returns, r[1:]))), readings[0])


def _is_body(statements: list[Statement], stub: Function) -> bool:
    if any(map(_returns, statements)):
        return True
    # A body need not return: it may print, or alter an argument.
    block = statements[0].block
    reads = {name for statement in statements if statement.node for name in statement.reads}
    binds = {name for statement in statements for name in statement.binds}
    uses_arguments = not (reads - binds).isdisjoint(parameter_names(stub)) and stub.name not in reads
    return uses_arguments and (block.fenced or bool(first_margin(block.text))) and not statements[-1].name


def _returns(statement: Statement) -> bool:
    """Whether it returns or yields outside any function."""
    if statement.node is None:
        # A definition's own body sets how deep its returns are.
        depth = len(first_margin(statement.text.partition(":\n")[2])) if statement.name else len(statement.text)
        return any(len(indent) < depth for indent in re.findall(r"(?m)^([ \t]*+)return\b", statement.text))
    return any(walk_scope([statement.node], ast.Return, ast.Yield, ast.YieldFrom))


def _with_method_exposed(statements: list[Statement], prompt: Prompt, entry_point: str) -> list[Statement]:
    """Makes a function of a method, as in the `class Solution` of coding sites."""
    for statement in reversed(statements):
        for method in methods_of(statement.node):
            if _spelling(method.name) == _spelling(entry_point):
                alias = f"{entry_point} = {statement.name}().{method.name}"
                return statements + split_statements(alias, statement.block)
    return []


def _with_name_corrected(statements: list[Statement], prompt: Prompt, entry_point: str) -> list[Statement]:
    """Renames the function that is most like the one asked for."""
    functions = {
        statement.node: statement
        for statement in statements
        if isinstance(statement.node, Function)
        and not is_stub(statement.node)
        and statement.name not in prompt.names
        and not re.match(r"main$|test_|tests?$|run_tests?$", statement.node.name)
    }
    helpers = {name for statement in functions.values() for name in statement.reads if name != statement.name}
    stub = prompt.function(entry_point)
    fitting = [function for function in functions if stub is None or _accepts(function, len(parameter_names(stub)))]

    def likeness(function: Function) -> tuple[bool, ...]:
        similarity = difflib.SequenceMatcher(None, _spelling(function.name)[:100], _spelling(entry_point)).ratio()
        same_parameters = stub is not None and parameter_names(function) == parameter_names(stub)
        return similarity == 1, function.name not in helpers, similarity > 0.7, same_parameters

    if not fitting:
        return []
    wrong_name = max(reversed(fitting), key=likeness).name
    return [new for s in statements if s.name != entry_point for new in _renamed(s, wrong_name, entry_point)]


def _renamed(statement: Statement, old: str, new: str) -> list[Statement]:
    if (statement.name != old and old not in statement.reads) or not (tree := parse(statement.text)):
        return [statement]
    lines = [bytearray(line.encode()) for line in statement.text.split("\n")]  # the parser counts columns in bytes
    uses = [node for node in find_all(tree, ast.Name) if node.id == old]
    for use in sorted(uses, key=lambda node: -node.col_offset):
        lines[use.lineno - 1][use.col_offset : use.end_col_offset] = new.encode()
    text = re.sub(rf"^((?:async +)?def +){old}\b", rf"\g<1>{new}", b"\n".join(lines).decode(), flags=re.MULTILINE)
    return split_statements(text, statement.block)


def _spelling(name: str) -> str:
    return name.replace("_", "").lower()


def _accepts(function: Function, count: int) -> bool:
    most = len(parameter_names(function))
    return most - len(function.args.defaults) <= count and (count <= most or function.args.vararg is not None)


def find_program(text: str, blocks: list[Block]) -> tuple[str, int | None]:
    """The last block that is a whole program, without its tests, and the line on which it starts. "" if none is."""
    if not any(block.fenced for block in blocks) and blocks and parse(text):
        blocks = [replace(blocks[0], text=text, line=0)]  # code alone, whose every line need not look like code
    elsewhere: dict[str, Statement] = {}
    programs = []
    for block in blocks:
        own = [s for s in split_statements(block.text, block) if RUN_PROGRAM not in s.reads | s.binds]
        elsewhere |= {name: s for s in own if s.name or s.is_import for name in s.binds}
        if any(block.fenced or s.node or s.name for s in own):  # outside a fence, what does not parse is prose
            source = join_statements(own)
            halves = bool(_READS_INPUT.search(source)) + bool(_PRINTS.search(source))
            programs.append(((halves, all(s.node for s in own), block.fenced, block.line), source, block))
    if not programs:
        return "", None

    _, source, best = max(programs)
    read, bound = global_names(source)
    borrowed: list[Statement] = []
    pending = sorted(read - bound)
    while pending:  # helpers and imports that the model put in blocks of their own
        if (name := pending.pop()) not in bound and (statement := elsewhere.get(name)) and statement.node:
            borrowed.insert(0, statement)
            bound |= statement.binds
            pending += sorted(statement.reads)
    borrowed.sort(key=lambda statement: not statement.is_import)
    source = source if RUN_PROGRAM in best.text else dedent(best.text).strip("\n") + "\n"
    return (join_statements(borrowed) + "\n\n" if borrowed else "") + source, best.line


def find_class(statements: list[Statement], prompt: Prompt, entry_point: str) -> _Found:
    """Like `find_answer`, for an entry point such as `Solution.add`. A method that stands alone is put in the class."""
    owner, _, name = entry_point.rpartition(".")
    if classes := [statement for statement in statements if _implements(statement, name, prompt)]:
        best = max(reversed(classes), key=lambda statement: (statement.name == owner, _credibility(statement)))
        if best.name == owner or best.node is None:
            return best, statements
        added = split_statements(f"class {owner}({best.name}):\n    pass", best.block)
        return added[0], statements + added

    stubs = [ast.unparse(stub) for stub in methods_of(prompt.definition(owner)) if stub.name == name]
    others = [statement for statement in statements if statement.name != owner]
    function, others = find_answer(others, replace(read_prompt("".join(stubs[-1:])), names=prompt.names), name)
    if function is None or function.name != name:
        return next((statement for statement in reversed(statements) if statement.name), None), statements
    if _takes_self(function):
        methods = [s for s in others if s.block is function.block and _takes_self(s)]
        others = [statement for statement in others if statement not in methods]
        body = join_statements(methods)
    else:
        others = [statement for statement in others if statement is function or statement.name != name]
        body = f"def {name}(self, *arguments):\n    return {name}(*arguments)\n"
    added = split_statements(f"class {owner}:\n" + reindent(body, lambda line: "    " + line), function.block)
    return added[0], others + added


def _implements(statement: Statement, method: str, prompt: Prompt) -> bool:
    """Whether it is a class with more than a stub of `method`. A broken one counts, unless it echoes the prompt."""
    if statement.node is None:
        is_class = bool(statement.name) and f"class {statement.name}" in statement.text
        return is_class and f"def {method}" in statement.text and statement.text not in prompt.source
    return any(function.name == method and not is_stub(function) for function in methods_of(statement.node))


def _takes_self(statement: Statement) -> bool:
    return bool(statement.name and re.search(rf"^(?:async )?def {statement.name}\(\s*self\b", statement.text, re.M))
