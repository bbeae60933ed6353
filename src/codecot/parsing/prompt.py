"""What the reader needs to know about the prompt that a reply answers."""

import ast
from dataclasses import dataclass
from functools import lru_cache

from codecot.parsing.syntax import Definition, Function, first_line, global_names, is_blank, is_stub, margin, parse
from codecot.task import MAIN, RUN_PROGRAM


@dataclass(frozen=True)
class Prompt:
    source: str  # the prompt, closed off so that top-level code can follow
    closing: str  # what that took: a line end, and a `pass` under a bare signature
    body: list[ast.stmt]
    names: set[str]  # all that it defines or imports

    def definition(self, name: str) -> Definition | None:
        return next((node for node in reversed(self.body) if isinstance(node, Definition) and node.name == name), None)

    def function(self, name: str) -> Function | None:
        return node if isinstance(node := self.definition(name), Function) else None

    def header(self, function: Function) -> str:
        """The decorators and the signature."""
        lines = self.source.split("\n")
        first = function.body[0]
        beside_body = lines[first_line(first)].encode()[: first.col_offset].decode()
        header = [*lines[first_line(function) : first_line(first)], beside_body]
        while is_blank(header[-1]):
            header.pop()
        return "\n".join(header).rstrip() + "\n"


@lru_cache(maxsize=2048)
def read_prompt(prompt: str) -> Prompt:
    line_end = "\n" if prompt and not prompt.endswith("\n") else ""
    text = prompt.removeprefix("\ufeff").replace("\r\n", "\n").replace("\r", "\n")
    last_margin = next((margin(line) for line in reversed(text.split("\n")) if not is_blank(line)), "")
    for closing in (line_end, f"{line_end}{last_margin}    pass\n"):
        if tree := parse(text + closing):
            return Prompt(text + closing, closing, tree.body, global_names(text + closing)[1])
    return Prompt(text + line_end, line_end, [], set())


def find_entry_point(prompt: str) -> str | None:
    """The last top-level stub, else the last top-level function; or a contest problem's method or program."""
    task = read_prompt(prompt)
    if functions := [node for node in task.body if isinstance(node, Function)]:
        return ([function for function in functions if is_stub(function)] or functions)[-1].name
    if isinstance(solution := task.definition("Solution"), ast.ClassDef):
        return next((f"Solution.{n.name}" for n in solution.body if isinstance(n, Function) and is_stub(n)), None)
    return MAIN if f"assert {RUN_PROGRAM}(" in prompt else None
