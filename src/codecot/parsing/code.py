"""Reads the code out of a model's reply. The pipeline and the grader share this one reader."""

from dataclasses import dataclass

from codecot.parsing.answer import find_answer
from codecot.parsing.blocks import Block, find_blocks
from codecot.parsing.contest import find_class, find_program
from codecot.parsing.program import appended, merged
from codecot.parsing.prompt import find_entry_point, read_prompt
from codecot.parsing.statements import Statement, join_statements, split_statements
from codecot.parsing.support import with_support
from codecot.parsing.syntax import is_unfinished
from codecot.parsing.thoughts import split_thinking
from codecot.task import kind_of

__all__ = ["Code", "find_entry_point", "read_code", "whole_program"]


@dataclass(frozen=True)
class Code:
    source: str  # the function with its imports and helpers, syntax errors and all; "" if the reply holds no code
    completion: str  # the prompt followed by this is the program, as human-eval builds it
    reasoning: str  # the prose before the code
    cut_off: bool = False  # the reply evidently stops in the middle of code or of a thought


def read_code(reply: str, prompt: str, entry_point: str) -> Code:
    """The reply's last real definition of `entry_point`, with what that needs. Never raises, and runs nothing."""
    text, mid_thought = split_thinking(reply)
    blocks = find_blocks(text)
    statements = [statement for block in blocks for statement in split_statements(block.text, block)]
    cut_off = mid_thought or _stops_mid_code(blocks, statements)

    task = read_prompt(prompt)
    if (kind := kind_of(entry_point)) == "program":
        source, line = find_program(text, blocks)
        if not source:
            return Code("", "", text.strip(), cut_off)
        return Code(source, appended(source, task), _before(line, text), cut_off)
    answer, statements = (find_class if kind == "method" else find_answer)(statements, task, entry_point)
    if answer is None:
        return Code("", "", text.strip(), cut_off)
    kept = with_support(answer, statements, task)
    # The tests may call a function that nothing else does. It runs, but a repair is not shown it.
    program = join_statements(with_support(answer, statements, task, unused_functions=True))
    reasoning = _before(min(statement.block.line for statement in kept), text)
    return Code(join_statements(kept), appended(program, task), reasoning, cut_off)


def whole_program(prompt: str, code: Code, entry_point: str) -> str:
    """A tidy file for a person: the prompt with its stub replaced by the code."""
    if not code.source:
        return prompt
    if kind_of(entry_point) == "program":
        return f"{prompt.rstrip()}\n\n{code.source}"
    return merged(code.source, read_prompt(prompt), entry_point.partition(".")[0])


def _before(line: int, text: str) -> str:
    return "\n".join(text.split("\n")[:line]).strip()


def _stops_mid_code(blocks: list[Block], statements: list[Statement]) -> bool:
    if not blocks or not blocks[-1].open_ended:
        return False
    if blocks[-1].fenced:
        return True
    return bool(statements) and statements[-1].node is None and is_unfinished(statements[-1].text)
