"""Finds what an edit lost unasked. Models abridge a long module, and the result still compiles."""

import ast
import difflib
import io
import re
import tokenize
from collections.abc import Iterator

from codecot.parsing.syntax import parse
from codecot.usercode.rewrite.removals import asks_to_clean_up, asks_to_remove, asks_to_reshape

_MAIN_BLOCK = "__main__"
_FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)
_CODE = r"(?:code|module|file|class|functions?|methods?|implementation|logic|body|imports)"
_ELISION = re.compile(
    rf"""^\#\W*(?:\.\.\.|\u2026)\W*$
      | \b(?:rest|remainder)\ of\ (?:the\ |your\ )?{_CODE}\W*(?:$|here|goes)
      | \b(?:rest|everything\ else|{_CODE})\b.{{0,30}}\b(?:unchanged|the\ same\W*$|as\ before|omitted)
      | ^\#\W*(?:unchanged|same\ as\ (?:before|above)|as\ before)\W*$
      | ^\#\W*(?:existing|previous|other|remaining|original)\ {_CODE}\W*(?:$|here|goes)
      | for\ brevity""",
    re.IGNORECASE | re.VERBOSE,
)
_ASKS_FOR_STUB = re.compile(r"\b(?:stubs?|abstract|no-?op|NotImplementedError|Protocol|overloads?)\b", re.IGNORECASE)


def find_loss(before: str, after: str, change: str) -> str | None:
    """What `after` lacks that `change` did not ask to remove, in words for the model. Both must compile."""
    old_tree, new_tree = parse(before), parse(after)
    assert old_tree and new_tree
    old, new = dict(_definitions(old_tree.body)), dict(_definitions(new_tree.body))
    imported = _imported(new_tree)

    gone = [name for name in old if name not in new and name not in imported]
    gone = [name for name in gone if name.rpartition(".")[0] not in gone]  # a class stands for its members
    added = {_spelling(name) for name in new if name not in old}
    if lost := [name for name in gone if not _may_go(name, change, added, old_tree)]:
        return f"These definitions vanished: {_listed(lost)}. Keep them."

    hollow = [name for name in old if name in new and _is_hollow(new[name]) and not _is_hollow(old[name])]
    if hollow := [name for name in hollow if not (_ASKS_FOR_STUB.search(change) or _is_asked(name, change))]:
        return f"The code of {_listed(hollow)} was replaced by a placeholder. Write it out."

    if dropped := sorted((_imported(old_tree) - imported - _bound(new_tree)) & _names(new_tree, ast.Load)):
        return f"The import of {_listed(dropped)} vanished, but the module still uses it. Keep it."

    return find_elision(before, after, change)


def find_elision(before: str, after: str, change: str = "") -> str | None:
    """What stands in `after` for code that was left out, in words for the model."""
    old_tree, new_tree = parse(before), parse(after)
    if not old_tree or not new_tree:
        return None
    if comment := next(_elisions(before, after), None):
        return f"The comment {comment!r} stands in for code. Write the code out."
    if _ellipses(new_tree) > _ellipses(old_tree) and not (_ASKS_FOR_STUB.search(change) or "..." in change):
        return "A `...` stands in for code. Write the code out."
    return None


def _definitions(body: list[ast.stmt], prefix: str = "") -> Iterator[tuple[str, ast.stmt]]:
    """Functions, classes, methods, constants and the main block, by dotted name."""
    for node in body:
        if isinstance(node, _FUNCTIONS):
            roles = [d.attr for d in node.decorator_list if isinstance(d, ast.Attribute)]
            yield ".".join([prefix + node.name, *(role for role in roles if role in ("setter", "deleter"))]), node
        elif isinstance(node, ast.ClassDef):
            yield prefix + node.name, node
            yield from _definitions(node.body, f"{prefix}{node.name}.")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            yield from ((prefix + name, node) for name in sorted(_names(node, ast.Store)))
        elif isinstance(node, ast.If) and "__name__" in _used(node.test):
            yield _MAIN_BLOCK, node
        elif isinstance(node, ast.If | ast.Try):
            handled = [inner for handler in getattr(node, "handlers", []) for inner in handler.body]
            yield from _definitions([*handled, *node.orelse, *node.body], prefix)


def _may_go(name: str, change: str, added: set[str], old_tree: ast.Module) -> bool:
    own_name = name.rpartition(".")[2]
    is_unused = own_name.startswith("_") and not own_name.endswith("__") and own_name not in _used(old_tree)
    return (
        _is_asked(name, change)
        or (_spelling(name) in added and asks_to_reshape(change))
        or (is_unused and asks_to_clean_up(change))
    )


def _is_asked(name: str, change: str) -> bool:
    if name == _MAIN_BLOCK:
        return any(asks_to_remove(change, words) for words in (name, "__name__", "main block", "main guard"))
    own_name = name.removesuffix(".setter").removesuffix(".deleter").rpartition(".")[2]
    return asks_to_remove(change, own_name)


def _spelling(name: str) -> str:
    return name.rpartition(".")[2].replace("_", "").lower()


def _is_hollow(node: ast.stmt) -> bool:
    if isinstance(node, ast.Assign | ast.AnnAssign):
        parts = [node.value, *getattr(node.value, "elts", [])]
        return any(_is_ellipsis(part) for part in parts)
    return all(
        isinstance(inner, ast.Pass)
        or (isinstance(inner, ast.Expr) and isinstance(inner.value, ast.Constant))
        or (isinstance(inner, ast.Raise) and "NotImplementedError" in _used(inner))
        for inner in getattr(node, "body", [])
    )


def _is_ellipsis(node: ast.AST | None) -> bool:
    return isinstance(node, ast.Constant) and node.value is ...


def _ellipses(tree: ast.AST) -> int:
    return sum(isinstance(node, ast.Expr) and _is_ellipsis(node.value) for node in ast.walk(tree))


def _elisions(before: str, after: str) -> Iterator[str]:
    """Comments such as "rest unchanged" in the place of old code. One that only labels code is harmless."""
    old_lines = before.split("\n")
    hunks = difflib.SequenceMatcher(None, old_lines, after.split("\n"), autojunk=False)
    for token in tokenize.generate_tokens(io.StringIO(after).readline):
        if token.type == tokenize.COMMENT and _ELISION.search(token.string) and token.string not in before:
            _, start, end, _, _ = next(hunk for hunk in hunks.get_opcodes() if hunk[3] < token.start[0] <= hunk[4])
            if any(line.partition("#")[0].strip() for line in old_lines[start:end]):
                yield token.string.strip()


def _imported(tree: ast.AST) -> set[str]:
    return {(node.asname or node.name).partition(".")[0] for node in ast.walk(tree) if isinstance(node, ast.alias)}


def _names(tree: ast.AST, context: type[ast.expr_context]) -> set[str]:
    return {node.id for node in ast.walk(tree) if isinstance(node, ast.Name) and isinstance(node.ctx, context)}


def _used(tree: ast.AST) -> set[str]:
    return _names(tree, ast.Load) | {node.attr for node in ast.walk(tree) if isinstance(node, ast.Attribute)}


def _bound(tree: ast.AST) -> set[str]:
    defined = {node.name for node in ast.walk(tree) if isinstance(node, (*_FUNCTIONS, ast.ClassDef))}
    return defined | _names(tree, ast.Store) | {node.arg for node in ast.walk(tree) if isinstance(node, ast.arg)}


def _listed(names: list[str]) -> str:
    shown = ['the `if __name__ == "__main__"` block' if name == _MAIN_BLOCK else f"`{name}`" for name in names]
    return ", ".join(shown[:12]) + (f" and {len(shown) - 12} more" if len(shown) > 12 else "")
