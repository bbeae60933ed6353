"""Parses text that may not be Python at all, and asks about its lines and its syntax tree.

Parsing is quiet, works from any thread and never raises. All outside text goes through `parse`, whose trees are safe to
walk by recursion and to unparse.
"""

import ast
import builtins
import functools
import math
import re
import symtable
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any, TypeVar, cast

Function = ast.FunctionDef | ast.AsyncFunctionDef
Definition = Function | ast.ClassDef
Import = ast.Import | ast.ImportFrom

MAX_DEPTH = 2000  # a sum of n terms is n deep; Python itself stops a little short of 3,000

_T = TypeVar("_T")
_FILE_NAME = "<reply>"
_PARSER_LOCK = threading.Lock()  # building a tree is not thread-safe in Python 3.11
_ORDINARY_DEPTH = 50
_FRAMES_PER_LEVEL = 6  # `ast.unparse` takes three, and `copy.deepcopy` up to six
_LONGEST_DECIMAL_BITS = 14_000  # Python refuses to write more than 4,300 digits
_TOKEN = re.compile(
    r"""\#.* | [][(){}] | (?P<quote>\"\"\"|''') (?:\\.?|(?!(?P=quote)).)*+ (?P<end>(?P=quote))?
      | "(?:[^"\\]|\\.)*+"? | '(?:[^'\\]|\\.)*+'?""",
    re.VERBOSE,
)
_NEVER_IN_BRACKETS = re.compile(r"(?:def|class|import|assert) |```")
_LITERAL_PARTS = (ast.Constant, ast.List, ast.Tuple, ast.Set, ast.Dict, ast.UnaryOp, ast.unaryop, ast.expr_context)


def parse(source: str) -> ast.Module | None:
    """Return the tree of `source`, or None if it is not Python or nests deeper than `MAX_DEPTH`."""
    tree = _guarded(lambda: _tree(source))
    return None if isinstance(tree, SyntaxError) else tree


def syntax_error(source: str) -> SyntaxError | None:
    """Say why `source` does not parse or compile, in `msg` and, where one line is to blame, in `lineno`."""
    code = _guarded(lambda: _tree(source) and compile(source, _FILE_NAME, "exec", dont_inherit=True))
    return code if isinstance(code, SyntaxError) else None


def parse_statements(source: str) -> list[ast.stmt]:
    """Return the top-level statements of `source`, or none at all if it is not Python."""
    return module.body if (module := parse(source)) else []


def parse_expression(source: str) -> ast.expr | None:
    match parse_statements(source.strip()):
        case [ast.Expr(value)]:
            return value
    return None


def literal_value(literal: str | ast.expr) -> Any:
    """Evaluate a literal as `ast.literal_eval` does, but raise only ValueError."""
    try:
        return ast.literal_eval((parse_expression(literal) or ast.Pass()) if isinstance(literal, str) else literal)
    except (TypeError, OverflowError) as error:  # as for a list in a set
        raise ValueError(error) from None


def global_names(source: str) -> tuple[set[str], set[str]]:
    """Return the global names that `source` reads, at any depth, and those that it binds."""
    module = _guarded(lambda: symtable.symtable(source, _FILE_NAME, "exec"))
    scopes = [] if isinstance(module, SyntaxError) else [module]
    symbols = []
    for scope in scopes:  # grows
        scopes += scope.get_children()
        symbols += [symbol for symbol in scope.get_symbols() if scope is module or symbol.is_global()]
    read = {symbol.get_name() for symbol in symbols if symbol.is_referenced()}
    return read, {symbol.get_name() for symbol in symbols if symbol.is_assigned() or symbol.is_imported()}


def _guarded(analyse: Callable[[], _T], retries: int = 5) -> _T | SyntaxError:
    try:
        with _PARSER_LOCK:
            # Unlike catch_warnings, this leaves the warnings of other threads alone.
            warnings.filterwarnings("ignore", module=_FILE_NAME)
            return analyse()
    except SystemError:  # in Python 3.11, when a library parses, without our lock, while a tree is being built
        if not retries:
            raise
        return _guarded(analyse, retries - 1)
    except SyntaxError as error:
        return error
    except ValueError as error:  # a null byte, or half of a surrogate pair
        return SyntaxError(str(error))
    except (RecursionError, MemoryError):
        return SyntaxError("an expression is nested too deeply, or has too many terms")


def _tree(source: str) -> ast.Module:
    """Parse, make room on Python's stack for walking a deep tree, and have enormous numbers written in hexadecimal."""
    tree = ast.parse(source, _FILE_NAME)
    level: list[ast.AST] = [tree]
    depth = 0
    while level := [child for node in level for child in ast.iter_child_nodes(node)]:
        depth += 1
        for node in level:
            if type(node) is ast.Constant and type(node.value) is int and node.value >> _LONGEST_DECIMAL_BITS:
                node.value = _Enormous(node.value)
    if depth > MAX_DEPTH:
        raise RecursionError
    # The limit is for all threads, so it is never lowered again. In Python 3.11 it guards the C stack too: at its
    # highest, deeply nested JSON still raises RecursionError, but a `__getattr__` that calls itself would crash.
    if depth > _ORDINARY_DEPTH:
        sys.setrecursionlimit(max(sys.getrecursionlimit(), 1000 + _FRAMES_PER_LEVEL * depth))
    return tree


class _Enormous(int):
    def __repr__(self) -> str:
        return hex(self)


class Lexer:
    """Follows strings and brackets line by line. Unlike `tokenize`, it survives prose and broken code."""

    in_string = ""  # the triple quote of the string that is open
    _depth = 0
    _joined = False

    def continues(self, line: str) -> bool:
        """Whether `line` goes on with a string or an expression that an earlier line began."""
        return bool(self.in_string) or ((self._depth > 0 or self._joined) and not _NEVER_IN_BRACKETS.match(line))

    def feed(self, line: str) -> None:
        if not self.continues(line):
            self._depth = 0
        self._joined = line.endswith("\\")
        for token in _TOKEN.finditer(self.in_string + line):
            if token["quote"]:
                self.in_string = "" if token["end"] else token["quote"]
            elif token[0] in "([{":
                self._depth += 1
            elif token[0] in ")]}" and self._depth:
                self._depth -= 1


def logical_lines(lines: Iterable[str]) -> Iterator[str]:
    """Join each line with those that continue it."""
    lexer = Lexer()
    parts: list[str] = []
    for line in lines:
        if parts and not lexer.continues(line):
            yield "\n".join(parts)
            parts = []
        parts.append(line)
        lexer.feed(line)
    yield "\n".join(parts)


def margin(line: str) -> str:
    return line[: len(line) - len(line.lstrip(" \t"))]


def is_blank(line: str) -> bool:
    """Whether the line is empty or only a comment, so that its indent means nothing."""
    return line.lstrip()[:1] in ("", "#")


def reindent(text: str, change: Callable[[str], str]) -> str:
    """Applies `change` to each line, except where that would alter a string."""
    lexer = Lexer()
    lines = []
    for line in text.split("\n"):
        lines.append(line if lexer.in_string or not line.strip() else change(line))
        lexer.feed(line)
    return "\n".join(lines)


def first_margin(text: str) -> str:
    return next((margin(line) for line in text.split("\n") if not is_blank(line)), "")


def dedent(text: str) -> str:
    """Moves the first statement to the left edge, and the others with it."""
    indent = first_margin(text)
    return reindent(text, lambda line: line.removeprefix(indent)) if indent else text


def first_line(node: ast.stmt) -> int:
    """Where a statement starts, counted from 0, decorators included."""
    return min(part.lineno for part in [node, *getattr(node, "decorator_list", [])]) - 1


def end_line(node: ast.stmt) -> int:
    """The line after a statement, counted from 0."""
    return node.end_lineno or node.lineno


def source_of(statements: Iterable[ast.stmt]) -> str:
    return ast.unparse(ast.Module(list(statements), []))


def parameter_names(function: Function) -> list[str]:
    """The names of the parameters that can be passed by position."""
    return [parameter.arg for parameter in function.args.posonlyargs + function.args.args]


def find_all(tree: ast.AST | list[ast.stmt], *kinds: type[_T]) -> list[_T]:
    """The nodes of those kinds in a tree or in some statements, outermost first."""
    nodes = ast.walk(ast.Module(tree, []) if isinstance(tree, list) else tree)
    return [node for node in nodes if isinstance(node, kinds)]


def walk_scope(nodes: Sequence[ast.AST], *kinds: type[ast.AST]) -> Iterator[ast.AST]:
    """Like `ast.walk`, but stays out of nested functions. `kinds` says which nodes to give, by default all."""
    pending = list(nodes)
    while pending:
        if isinstance(node := pending.pop(), kinds or ast.AST):
            yield node
        if not isinstance(node, Function | ast.Lambda):
            pending.extend(ast.iter_child_nodes(node))


def methods_of(node: ast.AST | None) -> list[Function]:
    return [member for member in node.body if isinstance(member, Function)] if isinstance(node, ast.ClassDef) else []


def is_stub(node: ast.AST | None) -> bool:
    """Whether `node` is a function of only a docstring, imports, `pass`, `...` or `raise NotImplementedError`."""
    return isinstance(node, Function) and all(map(_is_placeholder, node.body))


def _is_placeholder(node: ast.stmt) -> bool:
    match node:
        case ast.Pass() | ast.Expr(ast.Constant()) | ast.Import() | ast.ImportFrom():
            return True
        case ast.Raise(ast.Name(name) | ast.Call(ast.Name(name))):
            return name == "NotImplementedError"
    return False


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
            own = {part.arg for part in find_all(node.args, ast.arg)}
            shared = {name for part in find_all(node, ast.Global) for name in part.names}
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


def rewritten(node: _T, rule: Callable[[ast.AST], Any]) -> _T:
    """A copy of a node or a list, with each part replaced by `rule(part)` unless that is None, innermost first."""
    if isinstance(node, list):
        return cast(_T, [rewritten(item, rule) for item in node])
    if not isinstance(node, ast.AST):
        return node
    clone = type(node).__new__(type(node))
    vars(clone).update(vars(node), **{field: rewritten(value, rule) for field, value in ast.iter_fields(node)})
    return rule(clone) or clone


def substituted(node: _T, values: Mapping[str, ast.expr]) -> _T:
    """A copy of `node` that has `values` where it read their names."""
    return rewritten(
        node, lambda part: values.get(part.id) if isinstance(part, ast.Name) and type(part.ctx) is ast.Load else None
    )


def expression(template: str, **parts: ast.expr) -> ast.expr:
    """`template` parsed, with `parts` in the place of their names."""
    return substituted(cast(ast.expr, parse_expression(template)), parts)


@functools.lru_cache(maxsize=256)
def normal_form(code: str) -> tuple[str, ...]:
    """The words of a program's syntax tree.

    Equal for two programs that differ only in layout, comments, docstrings, annotations and local names.
    """
    module = ast.Module(parse_statements(code) or parse_statements(f"def body():\n{code}"), [])
    parts = list(ast.walk(module))
    local_names = {part.arg for part in parts if isinstance(part, ast.arg)}
    local_names |= {part.id for part in parts if isinstance(part, ast.Name) and isinstance(part.ctx, ast.Store)}
    numbers: dict[str, str] = {}
    words: list[str] = []
    pending: list[object] = [module]
    while pending:
        match part := pending.pop():
            case ast.Expr(ast.Constant()) | ast.Import() | ast.ImportFrom():
                pass
            case ast.Name(name) | ast.arg(name):
                words.append(numbers.setdefault(name, str(len(numbers))) if name in local_names else name)
            case ast.AnnAssign(target, _, ast.expr() as value):
                pending.append(ast.Assign([target], value, None))
            case ast.AST():
                words.append(type(part).__name__)
                pending += [value for field, value in ast.iter_fields(part) if field != "returns" and value is not None]
            case list():
                pending += [*part, "]"]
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
