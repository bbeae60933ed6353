"""Joins code to its prompt: after it for a grader, or in place of its stub for a person."""

import ast

from codecot.parsing.blocks import Block
from codecot.parsing.prompt import Prompt
from codecot.parsing.statements import Statement, join_statements, split_statements
from codecot.parsing.syntax import Definition, Function, first_line, is_stub, margin, parse, reindent

_Edit = tuple[int, int, str]  # the first line to replace, the line after the last, and the new text


def appended(source: str, prompt: Prompt) -> str:
    """`source` as a completion. Its definitions come later than the prompt's stub, and so replace it."""
    return f"{prompt.closing}\n\n{_without_future_imports(source)}"


def _without_future_imports(source: str) -> str:
    """They are legal only at the top of a file. Quoting the annotations does what the one that matters did."""
    tree = parse(source) if "__future__" in source else None
    if tree is None or not any(map(_is_future_import, tree.body)):
        return source
    tree.body = [node for node in tree.body if not _is_future_import(node)]
    try:
        for node in ast.walk(tree):
            for field in ("annotation", "returns"):
                if annotation := getattr(node, field, None):
                    setattr(node, field, ast.Constant(ast.unparse(annotation)))
        return ast.unparse(tree) + "\n"
    except (RecursionError, ValueError):
        return source


def _is_future_import(node: ast.stmt | None) -> bool:
    return isinstance(node, ast.ImportFrom) and node.module == "__future__"


def merged(source: str, prompt: Prompt, entry_point: str) -> str:
    """The prompt with `source` in place of its stub, new imports beside the old, and the stub's docstring kept."""
    stub = prompt.definition(entry_point)
    lines = prompt.source.rstrip().split("\n")
    present = {_text(node, lines) for node in prompt.body if node is not stub}
    block = Block(source, 0, fenced=True, open_ended=False)
    statements = [statement for statement in split_statements(source, block) if statement.text not in present]
    imports = [statement for statement in statements if statement.is_import]
    others = [_documented(statement, stub, prompt) for statement in statements if not statement.is_import]
    defined = {name for statement in others for name in statement.binds}

    edits = _import_edits(imports, prompt)
    if stub and entry_point in defined:
        edits.append((first_line(stub), _end(stub), join_statements(others)))
    else:
        lines += ["", "", join_statements(others)]
    # A helper that the code defines anew must not come after the new one, nor stay as an empty stub.
    for node in prompt.body:
        is_redefined = isinstance(node, Function) and node is not stub and node.name in defined
        if is_redefined and (is_stub(node) or _follows(node, stub)):
            edits.append((first_line(node), _after_blank_lines(_end(node), lines), ""))
    for start, end, text in sorted(edits, reverse=True):
        lines[start:end] = text.removesuffix("\n").split("\n") if text else []
    return "\n".join(lines).strip("\n") + "\n"


def _import_edits(imports: list[Statement], prompt: Prompt) -> list[_Edit]:
    has_docstring = bool(prompt.body) and ast.get_docstring(ast.Module(prompt.body, [])) is not None
    head = prompt.body[:1] if has_docstring else []
    top = _end(head[0]) if head else first_line(prompt.body[0]) if prompt.body else 0
    bottom = top
    for node in prompt.body[len(head) :]:
        if not isinstance(node, ast.Import | ast.ImportFrom):
            break
        bottom = _end(node)
    future = join_statements([statement for statement in imports if _is_future_import(statement.node)])
    rest = join_statements([statement for statement in imports if not _is_future_import(statement.node)])
    if bottom > top:
        return [(top, top, future), (bottom, bottom, rest)]
    if not imports:
        return []
    return [(top, top, f"\n{future}{rest}" if head else f"{future}{rest}\n\n")]


def _documented(statement: Statement, stub: Definition | None, prompt: Prompt) -> Statement:
    """Gives the stub's docstring to the function that replaces it, if that has none."""
    if stub is None or statement.name != stub.name or ast.get_docstring(stub) is None:
        return statement
    tree = parse(statement.text)
    function = tree.body[0] if tree else None
    if not isinstance(function, Function) or ast.get_docstring(function) is not None:
        return statement
    lines = statement.text.split("\n")
    start = first_line(function.body[0])
    indent = margin(lines[start])
    if len(indent) != function.body[0].col_offset:  # the body shares a line with the signature
        return statement
    while lines[start - 1].lstrip()[:1] in ("", "#"):
        start -= 1
    docstring = ast.get_source_segment(prompt.source, stub.body[0]) or ""
    lines.insert(start, reindent(docstring, lambda line: indent + line))
    return Statement("\n".join(lines), function, statement.block)


def _text(node: ast.stmt, lines: list[str]) -> str:
    return "\n".join(lines[first_line(node) : _end(node)]).rstrip()


def _end(node: ast.stmt) -> int:
    return node.end_lineno or node.lineno


def _follows(node: ast.stmt, stub: Definition | None) -> bool:
    return stub is not None and node.lineno > stub.lineno


def _after_blank_lines(index: int, lines: list[str]) -> int:
    while index < len(lines) - 1 and not lines[index].strip():
        index += 1
    return index
