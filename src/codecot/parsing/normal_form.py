"""Compares programs by how they are written, without running them."""

import ast
import builtins
import functools
import math
import re
from collections.abc import Sequence

from codecot.parsing.syntax import Function, global_names
from codecot.parsing.testcode.lenient import parse


@functools.lru_cache(maxsize=1024)
def normal_form(code: str) -> tuple[str, ...]:
    """The words of a program's syntax tree.

    Equal for two programs that differ only in layout, comments, docstrings, annotations and local names.
    """
    module = ast.Module(parse(code) or parse(f"def body():\n{code}") or [], [])
    parts = list(ast.walk(module))
    local_names = [
        part.arg if isinstance(part, ast.arg) else part.id
        for part in parts
        if isinstance(part, ast.arg) or (isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store))
    ]
    numbers: dict[str, str] = {}

    def numbered(name: str) -> str:
        return numbers.setdefault(name, str(len(numbers))) if name in local_names else name

    words: list[str] = []
    pending: list[object] = [module]
    while pending:
        match part := pending.pop():
            case ast.Expr(ast.Constant()) | ast.Import() | ast.ImportFrom():
                pass
            case ast.Name(name) | ast.arg(name):
                words.append(numbered(name))
            case ast.AnnAssign(target, _, ast.expr() as value):
                pending.append(ast.Assign([target], value, None))
            case ast.AST():
                words.append(type(part).__name__)
                skipped = "returns" if isinstance(part, Function) else ""
                pending += [value for field, value in ast.iter_fields(part) if field != skipped and value is not None]
            case list():
                pending += [*part, "]"]
            case int() if part.bit_length() > 64:  # Python refuses to write an enormous number in decimal
                words.append(hex(part))
            case _:
                words.append(repr(part))
    return tuple(words if module.body else code.split())


def most_plausible_first(prompt: str, completions: Sequence[str]) -> list[int]:
    """Positions in `completions`: first those without an evident flaw, and of them the most like the others."""
    phrases = [set(zip(words, words[1:], words[2:], strict=False)) for words in map(normal_form, completions)]

    def plausibility(index: int) -> tuple[bool, bool, float]:
        read, bound = global_names(prompt + completions[index])
        own = phrases[index]
        return (
            bool({"Return", "Yield", "YieldFrom"} & set(normal_form(completions[index]))),
            not read - bound - set(dir(builtins)) or bool(re.search(r"import \*", prompt + completions[index])),
            math.fsum(len(own & other) / (len(own | other) or 1) for other in phrases),
        )

    return sorted(range(len(completions)), key=plausibility, reverse=True)
