"""Takes a reply apart: the stub's function, what it needs at the top level, and the methods that it calls."""

import ast
from dataclasses import dataclass, replace

from codecot.parsing.answer import find_answer
from codecot.parsing.blocks import find_blocks
from codecot.parsing.prompt import read_prompt
from codecot.parsing.statements import Statement, join_statements, split_statements
from codecot.parsing.support import with_support
from codecot.parsing.syntax import Function, dedent, first_line, global_names
from codecot.parsing.thoughts import without_thinking
from codecot.usercode.functions import FunctionName, Site, is_empty, sites
from codecot.usercode.source import members, source_of


@dataclass(frozen=True)
class Written:
    """What the model wrote for one stub. Every part starts at the left edge."""

    function: str
    support: tuple[str, ...] = ()
    methods: tuple[str, ...] = ()

    @property
    def source(self) -> str:
        return "\n\n".join([*self.support, *self.methods, self.function]) + "\n"


def statements_in(reply: str) -> list[Statement]:
    blocks = find_blocks(without_thinking(reply))
    return [statement for block in blocks for statement in split_statements(block.text, block)]


def read_function(statements: list[Statement], text: str, stub: FunctionName) -> Written | None:
    """What a reply's statements hold for one function of the module `text`. None if they hold no code for it."""
    source = source_of(text)
    site = sites(source)[stub]
    methods: dict[str, Statement] = {}
    if site.owner:
        statements, methods = _without_class(statements, stub, site)

    # The user's other functions are known to the reader, so that it never takes an echo of one for the answer.
    prompt = read_prompt(dedent(source.lines_of(site.function)) + "\n")
    prompt = replace(prompt, names=global_names(text)[1] | prompt.names)
    answer, statements = find_answer(statements, prompt, stub.short_name)
    if answer is None or answer.name != stub.short_name:
        return None
    if isinstance(answer.node, Function) and is_empty(answer.node):
        return None

    used = [answer]
    support: dict[str, None] = {}
    for statement in used:  # grows, since one helper may call another
        for needed in with_support(statement, [*statements, statement], prompt):
            if needed not in used and needed.name != stub.short_name:
                support[needed.text] = None
        attributes = {node.attr for node in ast.walk(statement.node or ast.Pass()) if isinstance(node, ast.Attribute)}
        used += [methods.pop(name) for name in sorted(attributes) if name in methods]
    return Written(answer.text, tuple(support), tuple(join_statements([method]).rstrip() for method in used[1:]))


def _without_class(
    statements: list[Statement], stub: FunctionName, site: Site
) -> tuple[list[Statement], dict[str, Statement]]:
    """Lifts the method out of a copy of its class. Also returns the members that the user's class lacks."""
    assert site.owner
    taken = {name for node in members(site.owner.body) for name in global_names(ast.unparse(node))[1]}
    outside: list[Statement] = []
    new: dict[str, Statement] = {}
    pending = [(statement, False) for statement in reversed(statements)]
    while pending:
        statement, is_member = pending.pop()
        if statement.name in stub.classes:
            pending += [(inner, True) for inner in reversed(members_of(statement))]
        elif statement.name == stub.short_name:
            if statement.node is None or accessor(statement.node) in (accessor(site.function), ""):
                outside.append(statement)
        elif is_member or _takes_self(statement.node):
            new |= dict.fromkeys(statement.binds - taken if statement.node else (), statement)
        else:
            outside.append(statement)
    return outside, new


def members_of(copy: Statement) -> list[Statement]:
    lines = copy.text.split("\n")
    header = next((number for number, line in enumerate(lines) if line.startswith("class")), 0)
    start = header + 1
    if isinstance(copy.node, ast.ClassDef):
        start = max(start, header + first_line(copy.node.body[0]) - (copy.node.lineno - 1))
    return split_statements("\n".join(lines[start:]), copy.block)


def accessor(node: ast.stmt) -> str:
    """Which part of a property this is, if any."""
    names = [ast.unparse(decorator).rpartition(".")[2] for decorator in getattr(node, "decorator_list", [])]
    return next((name for name in names if name in ("property", "setter", "deleter")), "")


def _takes_self(node: ast.stmt | None) -> bool:
    if not isinstance(node, Function):
        return False
    is_static = any(ast.unparse(decorator) == "staticmethod" for decorator in node.decorator_list)
    return is_static or [parameter.arg for parameter in node.args.args[:1]] in (["self"], ["cls"])
