"""Tells programs that are written differently from copies of one program."""

import ast
import functools

from codecot.replies.syntax import Function
from codecot.replies.testcode.lenient import parse


@functools.lru_cache(maxsize=1024)
def spelling(code: str) -> str:
    """Equal for two programs that differ only in layout, comments, docstrings, annotations and local names."""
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

    words: list[object] = []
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
            case _:
                words.append(part)
    return repr(words) if module.body else code.strip()
