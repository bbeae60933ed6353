"""Reads the code out of a model's reply, and joins it to its prompt. The pipeline and the grader share this reader.

The answer keeps the rest of its block, and what it uses from other blocks. Demonstrations, tests and earlier versions
are left out, so a wrong assert under right code does not fail it. The reader never adds an import or changes logic.
A variable that is set below the answer, and reached only through `eval` or `globals()`, is lost.
"""

import ast
import builtins
import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import takewhile

from codecot.parsing.answer import find_answer, find_class, find_program
from codecot.parsing.blocks import Block, find_blocks, split_thinking
from codecot.parsing.statements import Prompt, Statement, join_statements, read_prompt, split_statements
from codecot.parsing.syntax import (
    Definition,
    Function,
    Import,
    end_line,
    first_line,
    is_blank,
    is_stub,
    logical_lines,
    margin,
    parse_statements,
    reindent,
    walk_scope,
)
from codecot.task import kind_of

_BUILT_IN = {*dir(builtins), "__file__"}
_SHOWING_NAMES = {"input", "print", "pprint", "exit", "quit", "unittest", "doctest", "pytest"}


@dataclass(frozen=True)
class Code:
    source: str  # the function with its imports and helpers, syntax errors and all; "" if the reply holds no code
    completion: str  # the prompt followed by this is the program, as human-eval builds it
    reasoning: str  # the prose before the code
    cut_off: bool = False  # the reply evidently stops in the middle of code or of a thought


def read_code(reply: str, prompt: str, entry_point: str) -> Code:
    """The reply's last real definition of `entry_point`, with what that needs. Never raises, and runs nothing."""
    text, cut_off = split_thinking(reply)
    blocks = find_blocks(text)
    statements = [statement for block in blocks for statement in split_statements(block.text, block)]
    if blocks and blocks[-1].open_ended:
        cut_off |= blocks[-1].fenced or any(_is_unfinished(last.text) for last in statements[-1:] if not last.node)

    task = read_prompt(prompt)
    source, program, line = "", "", None
    if (kind := kind_of(entry_point)) == "program":
        source, line = find_program(text, blocks)
        program = source
    else:
        answer, statements = (find_class if kind == "method" else find_answer)(statements, task, entry_point)
        if answer:
            kept = _with_support(answer, statements, task)
            source, line = join_statements(kept), min(statement.block.line for statement in kept)
            # The tests may call a function that nothing else does. It runs, but a repair is not shown it.
            program = join_statements(_with_support(answer, statements, task, unused_functions=True))
    # The completion's definitions come later than the prompt's stub, and so replace it.
    completion = source and f"{task.closing}\n\n{_without_future_imports(program)}"
    return Code(source, completion, "\n".join(text.split("\n")[:line]).strip(), cut_off)


def _is_unfinished(text: str) -> bool:
    """Whether it stops inside a string or brackets, or after an operator or a colon."""
    *_, last = logical_lines([*text.split("\n"), ""])
    return last != "" or text.endswith(tuple(":,=+-*/%<&|"))


def _with_support(
    answer: Statement, statements: list[Statement], prompt: Prompt, *, unused_functions: bool = False
) -> list[Statement]:
    """`answer` with the rest of its block, and with what those use from other blocks, in an order that runs.

    A function that the code does not use nor the prompt mention is left out, unless `unused_functions` asks for it.
    """
    # The model saw the imports inside the stub, and may rely on them although its function replaces the stub.
    if stub := prompt.function(answer.name or ""):
        imports = [node for node in stub.body if isinstance(node, Import)]
        statements = [Statement(ast.unparse(node), node, replace(answer.block)) for node in imports] + statements
    position = {statement: index for index, statement in enumerate(statements)}
    running = answer.binds | {"input"}  # and the definitions that use the answer or read input, such as `main`
    running |= {statement.name for statement in statements if statement.name and statement.reads & running}
    usable = [s for s in statements if not _is_replaced(s, answer, prompt) and not _is_demonstration(s, running)]
    known = {*_BUILT_IN, *prompt.names, *answer.binds, *(name for s in usable for name in s.binds)}
    has_star_import = "import *" in prompt.source or any("import *" in s.text for s in usable)
    mentioned = known if unused_functions else set(re.findall(r"\w+", prompt.source))

    by_name: dict[str, list[Statement]] = defaultdict(list)  # kept if the name is used
    by_block: dict[Block, list[Statement]] = defaultdict(list)  # kept if the block is used
    late_variables: set[str] = set()  # set below the answer, so usually for a demonstration, as in `list = [1, 2]`
    for statement in usable:
        names, is_late = statement.binds - answer.binds, False
        if position[statement] > position[answer] and not statement.name and not statement.is_import:
            if isinstance(statement.node, ast.Assign | ast.AnnAssign):
                late_variables |= names
            else:
                names |= statement.reads & late_variables
            names, is_late = names - _BUILT_IN, bool(names & late_variables)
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
    return sorted(kept, key=lambda s: (not _is_future(s.node), not s.is_import, s.block is answer.block, position[s]))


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
    parts = list(walk_scope([statement.node or ast.Pass()]))
    used = statement.reads
    if isinstance(statement.node, ast.Assign):  # it may mention the answer, as `f.memo = {}` does, but not call it
        used = {part.func.id for part in parts if isinstance(part, ast.Call) and isinstance(part.func, ast.Name)}
    return bool(used & running) or _shows(parts) or (isinstance(statement.node, ast.If) and "__name__" in used)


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
    return any(walk_scope([statement.node], ast.Return))


def _is_shared(statement: Statement) -> bool:
    """Whether it matters even in an earlier block, and although no name leads to it."""
    match statement.node:
        case ast.ImportFrom("__future__") | ast.ImportFrom(_, [ast.alias("*")]):
            return True
        case ast.Expr(ast.Call(ast.Attribute(attr=name) | ast.Name(name))):
            return name in ("setrecursionlimit", "set_int_max_str_digits")
    return isinstance(statement.node, ast.ClassDef) and not statement.reads - _BUILT_IN


def _nearest(binders: list[Statement], name: str, answer: Statement, prompt: Prompt) -> list[Statement]:
    """Those of the answer's own block; failing that, of the last block that binds the name, sound ones first."""
    if not (nearest := [statement for statement in binders if statement.block is answer.block]) and binders:
        best = max(reversed(binders), key=lambda s: (s.node is not None and not is_stub(s.node), s.block.fenced))
        nearest = [s for s in binders if s.block is best.block and (best.name or name not in prompt.names)]
    return [statement for statement in nearest if statement.node] or nearest[-1:]


def _without_future_imports(source: str) -> str:
    """They are legal only at the top of a file. Quoting the annotations does what the one that matters did."""
    body = parse_statements(source) if "__future__" in source else []
    if not any(map(_is_future, body)):
        return source
    tree = ast.Module([node for node in body if not _is_future(node)], [])
    try:
        for node in ast.walk(tree):
            for field in ("annotation", "returns"):
                if annotation := getattr(node, field, None):
                    setattr(node, field, ast.Constant(ast.unparse(annotation)))
        return ast.unparse(tree) + "\n"
    except ValueError:
        return source


def _is_future(node: ast.stmt | None) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def whole_program(prompt: str, code: Code, entry_point: str) -> str:
    """A tidy file for a person: the prompt with the code in place of its stub, and new imports beside the old."""
    if not code.source:
        return prompt
    if kind_of(entry_point) == "program":
        return f"{prompt.rstrip()}\n\n{code.source}"
    task = read_prompt(prompt)
    stub = task.definition(entry_point.partition(".")[0])
    lines = task.source.rstrip().split("\n")
    present = {"\n".join(lines[first_line(node) : end_line(node)]).rstrip() for node in task.body if node is not stub}
    block = Block(code.source, 0, fenced=True, open_ended=False)
    statements = [statement for statement in split_statements(code.source, block) if statement.text not in present]
    others = [_documented(statement, stub, task) for statement in statements if not statement.is_import]
    defined = {name for statement in others for name in statement.binds}

    edits = _import_edits([statement for statement in statements if statement.is_import], task.body)
    if stub and stub.name in defined:
        edits.append((first_line(stub), end_line(stub), join_statements(others)))
    else:
        lines += ["", "", join_statements(others)]
    # A helper that the code defines anew must not come after the new one, nor stay as an empty stub.
    for node in task.body:
        is_redefined = isinstance(node, Function) and node is not stub and node.name in defined
        if is_redefined and (is_stub(node) or (stub and node.lineno > stub.lineno)):
            blank_lines = list(takewhile(lambda line: not line.strip(), lines[end_line(node) : -1]))
            edits.append((first_line(node), end_line(node) + len(blank_lines), ""))
    for start, end, text in sorted(edits, reverse=True):
        lines[start:end] = text.removesuffix("\n").split("\n") if text else []
    return "\n".join(lines).strip("\n") + "\n"


def _import_edits(imports: list[Statement], body: list[ast.stmt]) -> list[tuple[int, int, str]]:
    """Where `imports` go in a module: the first line to replace, the line after the last, and the new text."""
    head = body[:1] if ast.get_docstring(ast.Module(body, [])) is not None else []
    top = end_line(head[0]) if head else first_line(body[0]) if body else 0
    bottom = max(map(end_line, takewhile(lambda node: isinstance(node, Import), body[len(head) :])), default=top)
    future = join_statements([statement for statement in imports if _is_future(statement.node)])
    rest = join_statements([statement for statement in imports if not _is_future(statement.node)])
    if bottom > top:
        return [(top, top, future), (bottom, bottom, rest)]
    return [(top, top, f"\n{future}{rest}" if head else f"{future}{rest}\n\n")] if imports else []


def _documented(statement: Statement, stub: Definition | None, prompt: Prompt) -> Statement:
    """Gives the stub's docstring to the function that replaces it, if that has none."""
    if stub is None or statement.name != stub.name or ast.get_docstring(stub) is None:
        return statement
    function = next(iter(parse_statements(statement.text)), None)
    if not isinstance(function, Function) or ast.get_docstring(function) is not None:
        return statement
    lines = statement.text.split("\n")
    start = first_line(function.body[0])
    indent = margin(lines[start])
    if len(indent) != function.body[0].col_offset:  # the body shares a line with the signature
        return statement
    while is_blank(lines[start - 1]):
        start -= 1
    docstring = ast.get_source_segment(prompt.source, stub.body[0]) or ""
    lines.insert(start, reindent(docstring, lambda line: indent + line))
    return Statement("\n".join(lines), function, statement.block)
