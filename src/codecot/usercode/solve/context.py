"""What the model is shown of the module: all of a small one, and what matters most of a large one."""

import ast
import copy

from codecot.parsing.syntax import Definition, Function, global_names
from codecot.usercode.solve.find import Site, Stub, find_stubs, mentioned_by, sites
from codecot.usercode.solve.source import Source, is_main_guard

# About 2,500 tokens, which leaves room for examples, feedback and a reply in a context of 8,192.
MOST_CHARACTERS = 8000


def prompt_for(text: str, stub: Stub) -> str:
    """The stub, or its class, comes last, where small models look for their task."""
    source = Source(text)
    everything = sites(source)
    site = everything[stub]
    task = source.lines_of(site.top)
    if len(task) > MOST_CHARACTERS // 2:
        task = _outline(site.top, keep=site)
    words = mentioned_by(site.function) | global_names(task)[0]

    # Another stub has nothing to offer yet, and tempts the model to write that too.
    idle = [everything[other].function for other in find_stubs(source) if other.short_name not in words]
    rest = [node for node in source.tree.body if node is not site.top and node not in idle and not is_main_guard(node)]
    whole = {node: source.lines_of(node) for node in rest}
    needed = [node for node in rest if _is_import(node) or words & global_names(whole[node])[1]]
    nearest = sorted(rest, key=lambda node: abs(node.lineno - site.top.lineno))

    shown: dict[ast.stmt, str] = {}
    room = MOST_CHARACTERS - len(task)
    for group in (needed, nearest):
        for show in (_outline, whole.__getitem__):
            for node in group:
                if shown.get(node) != whole[node]:
                    form = show(node)
                    if (growth := len(form) - len(shown.get(node, ""))) <= room:
                        shown[node], room = form, room - growth
    parts = [f"\n{shown[n]}\n" if isinstance(n, Definition) else shown[n] for n in rest if n in shown]
    return ("\n".join(parts).rstrip() + f"\n\n\n{task}\n").lstrip("\n")


def _is_import(node: ast.stmt) -> bool:
    return isinstance(node, ast.Import | ast.ImportFrom)


def _outline(node: ast.stmt, keep: Site | None = None) -> str:
    """Signatures and the first paragraph of docstrings. A constructor stays whole, since it names the attributes."""
    node = copy.deepcopy(node)
    for part in ast.walk(node):
        if isinstance(part, Function) and part.name != "__init__" and not (keep and part.name == keep.function.name):
            summary = (ast.get_docstring(part) or "").partition("\n\n")[0]
            part.body = [ast.Expr(ast.Constant(summary or ...))]
    return ast.unparse(node)
