"""Reads the answers to contest problems: a whole program on standard input, or a method of a class."""

import ast
import re
from dataclasses import replace

from codecot.parsing.answer import credibility, find_answer
from codecot.parsing.blocks import Block
from codecot.parsing.prompt import Prompt, read_prompt
from codecot.parsing.statements import Statement, join_statements, split_statements
from codecot.parsing.syntax import Function, dedent, global_names, is_stub, parse, reindent
from codecot.task import RUN_PROGRAM

_READS_INPUT = re.compile(r"\b(?:input|stdin|fileinput)\b|\b(?:open|read)\(0\b")
_PRINTS = re.compile(r"\b(?:print|stdout)\b|\b(?:open|write)\(1\b")


def find_program(text: str, blocks: list[Block]) -> tuple[str, int]:
    """The last block that is a whole program, without its tests, and the line on which it starts. "" if none is."""
    if not any(block.fenced for block in blocks) and blocks and parse(text):
        blocks = [replace(blocks[0], text=text, line=0)]  # code alone, whose every line need not look like code
    by_block = {
        block: [s for s in split_statements(block.text, block) if RUN_PROGRAM not in s.reads | s.binds]
        for block in blocks
    }
    sources = {block: join_statements(own) for block, own in by_block.items() if _holds_code(block, own)}
    if not sources:
        return "", 0

    def completeness(block: Block) -> tuple[int, bool, bool]:
        source = sources[block]
        halves = bool(_READS_INPUT.search(source)) + bool(_PRINTS.search(source))
        return halves, all(statement.node for statement in by_block[block]), block.fenced

    best = max(reversed(sources), key=completeness)
    elsewhere = {name: s for own in by_block.values() for s in own if s.name or s.is_import for name in s.binds}
    read, bound = global_names(sources[best])
    borrowed: list[Statement] = []
    pending = sorted(read - bound)
    while pending:  # helpers and imports that the model put in blocks of their own
        if (name := pending.pop()) not in bound and (statement := elsewhere.get(name)) and statement.node:
            borrowed.insert(0, statement)
            bound |= statement.binds
            pending += sorted(statement.reads)
    borrowed.sort(key=lambda statement: not statement.is_import)
    source = sources[best] if RUN_PROGRAM in best.text else dedent(best.text).strip("\n") + "\n"
    return (join_statements(borrowed) + "\n\n" if borrowed else "") + source, best.line


def _holds_code(block: Block, statements: list[Statement]) -> bool:
    """Outside a fence, what does not parse is prose."""
    return any(block.fenced or statement.node or statement.name for statement in statements)


def find_class(
    statements: list[Statement], prompt: Prompt, entry_point: str
) -> tuple[Statement | None, list[Statement]]:
    """Like `find_answer`, for an entry point such as `Solution.add`. A method that stands alone is put in the class."""
    owner, _, name = entry_point.rpartition(".")
    classes = [statement for statement in statements if _implements(statement, name, prompt)]
    if classes:
        best = max(reversed(classes), key=lambda statement: (statement.name == owner, credibility(statement)))
        if best.name == owner or best.node is None:
            return best, statements
        added = split_statements(f"class {owner}({best.name}):\n    pass", best.block)
        return added[0], statements + added

    stubs = [ast.unparse(stub) for stub in _methods(prompt.definition(owner), name)]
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
    return any(not is_stub(function) for function in _methods(statement.node, method))


def _methods(node: ast.stmt | None, name: str) -> list[Function]:
    members = node.body if isinstance(node, ast.ClassDef) else []
    return [member for member in members if isinstance(member, Function) and member.name == name]


def _takes_self(statement: Statement) -> bool:
    return bool(statement.name and re.search(rf"^(?:async )?def {statement.name}\(\s*self\b", statement.text, re.M))
