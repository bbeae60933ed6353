"""Small questions about syntax trees, and edits of them, that the readers of tests share."""

import ast
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeVar

from codecot.parsing.testcode.lenient import parse_expression

Node = TypeVar("Node", bound=ast.AST)

_LITERAL_PARTS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.unaryop, ast.expr_context)


def source_of(statements: Iterable[ast.stmt]) -> str:
    return ast.unparse(ast.Module(list(statements), []))


def is_literal(node: ast.AST) -> bool:
    return all(isinstance(part, _LITERAL_PARTS) for part in ast.walk(node))


def last_name(node: ast.AST) -> str:
    """`c` of `a.b.c`, of `c` and of `a.c(1)`; empty for anything else."""
    match node:
        case ast.Name(name) | ast.Attribute(attr=name):
            return name
        case ast.Call(function):
            return last_name(function)
    return ""


def root_name(node: ast.AST) -> str:
    """`a` of `a.b[0].c`; empty where the chain does not start at a name."""
    while isinstance(node, ast.Attribute | ast.Subscript | ast.Starred):
        node = node.value
    return node.id if isinstance(node, ast.Name) else ""


def calls_in(node: ast.AST) -> list[ast.Call]:
    return [part for part in ast.walk(node) if isinstance(part, ast.Call)]


def names_read(node: ast.AST) -> set[str]:
    """The names that `node` takes from the code around it."""
    match node:
        case ast.Constant():
            return set()
        case ast.Name(name, ast.Load()):
            return {name}
        case ast.AugAssign(ast.Name(name), _, value):
            return {name} | names_read(value)
    read = {name for child in ast.iter_child_nodes(node) for name in names_read(child)}
    match node:
        case ast.FunctionDef() | ast.AsyncFunctionDef() | ast.Lambda():
            own = {part.arg for part in ast.walk(node.args) if isinstance(part, ast.arg)}
            shared = {name for part in ast.walk(node) if isinstance(part, ast.Global) for name in part.names}
            return read - (own.union(*map(names_bound, ast.iter_child_nodes(node))) - shared)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            own = {name for loop in node.generators for name in names_bound(loop.target)}
            return (read - own) | names_read(node.generators[0].iter)
        case ast.For(target, values):
            return (read - names_bound(target)) | names_read(values)
    return read


def names_bound(node: ast.AST) -> set[str]:
    """The names that `node` sets in the scope around it."""
    match node:
        case ast.Name(name, ast.Store() | ast.Del()):
            return {name}
        case ast.FunctionDef(name) | ast.AsyncFunctionDef(name) | ast.ClassDef(name):
            return {name}
        case ast.alias(name, other_name):
            return {other_name or name.partition(".")[0]}
        case ast.Constant() | ast.Assert() | ast.comprehension() | ast.Lambda():
            return set()
    return {name for child in ast.iter_child_nodes(node) for name in names_bound(child)}


def rewritten(node: Node, rule: Callable[[ast.AST], Any]) -> Node:
    """A copy of `node` with each part replaced by `rule(part)`, innermost first. A rule returns None to keep a part."""
    clone = type(node).__new__(type(node))
    vars(clone).update(vars(node))
    for field, value in ast.iter_fields(node):
        if isinstance(value, ast.AST):
            setattr(clone, field, rewritten(value, rule))
        elif isinstance(value, list):
            setattr(clone, field, [rewritten(item, rule) if isinstance(item, ast.AST) else item for item in value])
    result: Node = rule(clone) or clone
    return result


def substituted(node: Node, values: Mapping[str, ast.expr]) -> Node:
    """A copy of `node` that has `values` where it read their names."""
    return rewritten(
        node, lambda part: values.get(part.id) if isinstance(part, ast.Name) and type(part.ctx) is ast.Load else None
    )


def assignment(name: str, value: ast.expr) -> ast.stmt:
    return ast.Assign([ast.Name(name, ast.Store())], value, lineno=0)


def expression(template: str, **parts: ast.expr) -> ast.expr:
    """`template` parsed, with `parts` in the place of their names."""
    parsed = parse_expression(template)
    assert parsed, template
    return substituted(parsed, parts)
