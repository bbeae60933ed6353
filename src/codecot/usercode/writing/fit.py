"""Makes a model's code fit the user's module: their signature stands, and none of their names changes its meaning."""

import ast
import builtins
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from codecot.errors import CodeCoTError
from codecot.parsing.syntax import Definition, Function, global_names, parse
from codecot.usercode.functions import FunctionName, is_empty, sites
from codecot.usercode.source import Source, after_docstring, members
from codecot.usercode.writing.reply import Written
from codecot.usercode.writing.restyle import body_of, renamed


class Unfit(CodeCoTError):
    """The code cannot go into the module. The message is for the model."""


@dataclass(frozen=True)
class Filling:
    body: str
    imports: tuple[str, ...] = ()
    helpers: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()


def require_valid(code: str) -> None:
    try:
        compile(parse(code) or code, "<reply>", "exec", dont_inherit=True)
    except (SyntaxError, ValueError, RecursionError, MemoryError) as error:
        lines = code.splitlines()[(getattr(error, "lineno", None) or 0) - 1 :]
        where = f"\n  in: {lines[0].strip()}" if lines else ""
        raise Unfit(f"SyntaxError: {getattr(error, 'msg', error)}{where}") from None


def fit(written: Written, source: Source, stub: FunctionName, module_name: str) -> Filling:
    for part in (*written.support, *written.methods, written.function):
        require_valid(part)
    own, new = sites(source)[stub].function, Source(written.function).tree.body[0]
    if not isinstance(new, Function):
        raise Unfit(f"{stub.short_name} must be a function.")
    reads, binds = global_names(source.text)
    taken = binds | (reads & set(dir(builtins)))
    words = {node.id for node in ast.walk(Source(written.source).tree) if isinstance(node, ast.Name)}
    parameters = _parameter_names(own, new)

    support = [part for text in written.support for part in _apart(text, words, module_name)]
    support = [part for part in dict.fromkeys(support) if not _is_present(part, source)]
    bound = {name for part in support for name in global_names(part)[1] if not _extends_import(part, source)}
    clashes = sorted(bound & (taken | set(parameters.values())))
    new_names = {name: _unused(name, taken | words | bound) for name in clashes}
    # The function's own variables give way to the user's parameters.
    displaced = sorted(set(parameters.values()) - {parameter.arg for parameter in _parameters(new)})
    local_names = {name: _unused(name, taken | words) for name in displaced} | parameters

    whole = Source(renamed("\n".join([*support, *written.methods, written.function, ""]), new_names, local_names))
    parts = _statements(whole)
    count = len(parts) - 1 - len(written.methods)
    body, methods = body_of(parts[-1]), parts[count:-1]
    support = [_aliased(part, new_names) for part in parts[:count]]
    kept = _needed(support, [body, *methods])
    imports = [part for part in kept if _is_import(part)]
    return Filling(body, tuple(imports), tuple(part for part in kept if part not in imports), tuple(methods))


def _statements(source: Source) -> list[str]:
    return list({node.lineno: source.lines_of(node) for node in source.tree.body}.values())


def _parameters(function: Function) -> list[ast.arg]:
    return [node for node in ast.walk(function.args) if isinstance(node, ast.arg)]


def _parameter_names(own: Function, new: Function) -> dict[str, str]:
    """The user's name for each parameter that the model renamed."""
    own_names, new_names = ({parameter.arg for parameter in _parameters(function)} for function in (own, new))
    ours = [p.arg for p in (*own.args.posonlyargs, *own.args.args, *own.args.kwonlyargs) if p.arg not in new_names]
    theirs = [p.arg for p in (*new.args.posonlyargs, *new.args.args, *new.args.kwonlyargs) if p.arg not in own_names]
    if ours[:1] in (["self"], ["cls"]) and len(ours) > len(theirs):  # a method written as a function
        del ours[0]
    elif theirs[:1] in (["self"], ["cls"]) and len(theirs) > len(ours):
        del theirs[0]
    names = dict(zip(theirs, ours, strict=False))
    for mine, other in ((own.args.vararg, new.args.vararg), (own.args.kwarg, new.args.kwarg)):
        if mine and other and mine.arg != other.arg:
            names[other.arg] = mine.arg
    used = {node.id for statement in new.body for node in ast.walk(statement) if isinstance(node, ast.Name)}
    if extra := sorted((new_names - own_names - set(names)) & used):
        raise Unfit(f"It adds the parameter {extra[0]}. The signature must stay {own.name}({ast.unparse(own.args)}).")
    return names


def _apart(text: str, words: Collection[str], module_name: str) -> Iterator[str]:
    """One name an import, and without the imports that would change the user's own code."""
    body = Source(text).tree.body
    for node in body:
        match node:
            case ast.Import(names):
                yield from (ast.unparse(ast.Import([name])) for name in names)
            case ast.ImportFrom(module) if module in ("__future__", module_name):
                pass
            case ast.ImportFrom(module, [ast.alias("*")]):
                library = sys.modules.get(module) if module in sys.stdlib_module_names else None
                yield from (f"from {module} import {n}" for n in sorted(words) if library and n in vars(library))
            case ast.ImportFrom(module, names, level):
                yield from (ast.unparse(ast.ImportFrom(module, [name], level)) for name in names)
            case _:
                yield text if len(body) == 1 else ast.unparse(node)


def _is_present(part: str, source: Source) -> bool:
    """Whether the module has this already. Its classes and stubs always stand, however the reply echoes them."""
    node = Source(part).tree.body[0]
    for own in members(source.tree.body):
        if isinstance(own, Definition) and isinstance(node, Definition):
            stands = isinstance(own, ast.ClassDef) or is_empty(own)
            if own.name == node.name and (stands or _code(own) == _code(node)):
                return True
        elif isinstance(own, ast.Import | ast.ImportFrom):
            if own in source.tree.body and part in _apart(ast.unparse(own), (), ""):
                return True
        elif ast.dump(own) == ast.dump(node):
            return True
    return False


def _code(definition: Definition) -> list[str]:
    return [ast.dump(statement) for statement in after_docstring(definition)]


def _extends_import(part: str, source: Source) -> bool:
    """`import os.path` beside `import os` binds the same name to the same thing."""
    match Source(part).tree.body[0]:
        case ast.Import([ast.alias(name, None)]):
            plain = [a for node in members(source.tree.body) if isinstance(node, ast.Import) for a in node.names]
            return any(not a.asname and a.name.partition(".")[0] == name.partition(".")[0] for a in plain)
    return False


def _unused(name: str, taken: Collection[str]) -> str:
    return next(new for number in range(2, len(taken) + 3) if (new := f"{name}_{number}") not in taken)


def _is_import(part: str) -> bool:
    return isinstance(Source(part).tree.body[0], ast.Import | ast.ImportFrom)


def _aliased(part: str, new_names: dict[str, str]) -> str:
    match node := Source(part).tree.body[0]:
        case ast.Import([alias]) | ast.ImportFrom(names=[alias]):
            name = alias.asname or alias.name.partition(".")[0]
            if name in new_names:
                alias.name, alias.asname = alias.name if alias.asname else name, new_names[name]
            return ast.unparse(node)
    return part


def _needed(support: list[str], users: list[str]) -> list[str]:
    """Leaves out what only the model's signature used, such as its annotations."""
    kept = {part for part in support if not global_names(part)[1]}
    pending = [*users, *kept]
    while pending:
        words = {node.id for node in ast.walk(Source(pending.pop()).tree) if isinstance(node, ast.Name)}
        found = [part for part in support if part not in kept and global_names(part)[1] & words]
        kept.update(found)
        pending += found
    return [part for part in support if part in kept]
