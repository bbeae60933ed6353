"""Turns a row in MBPP's format, a sentence and some asserts, into a Problem."""

import ast
import builtins
import sys
from collections.abc import Sequence

from codecot.errors import InputError
from codecot.evaluation.checks import problem_with
from codecot.evaluation.fields import Row, id_field, lines_field, name_field, optional_text, text_field
from codecot.evaluation.problem import Problem
from codecot.evaluation.prompts import as_docstring
from codecot.parsing.syntax import global_names, parse
from codecot.task import Task

_ID_PREFIX = "Mbpp/"  # as EvalPlus writes it
# The published division by task number. Tasks 1 to 10 are set aside as prompt examples there, and train here.
_PUBLISHED_SPLITS = ((range(11, 511), "test"), (range(511, 601), "val"), (range(1, 975), "train"))


def mbpp_problem(row: Row) -> Problem:
    task_id = id_field(row)
    statement = text_field(row, "text" if row.get("text") and not row.get("prompt") else "prompt")
    asserts = lines_field(row, "test_list")
    if not asserts:
        raise InputError('"test_list" is empty. A task needs at least one assert.')
    trees = [tree for line in asserts if (tree := parse(line))]
    if len(trees) < len(asserts):
        raise InputError('an assert in "test_list" is not valid Python.')
    code = optional_text(row, "code")
    entry_point = name_field(row, "entry_point") if row.get("entry_point") else _entry_point(trees, code or "")
    shown = next((index for index, tree in enumerate(trees) if entry_point in _calls(tree)), 0)

    imports = [*lines_field(row, "test_imports"), *(line for tree in trees for line in _implied_imports(tree))]
    setup = optional_text(row, "test_setup_code") or ""
    script = optional_text(row, "test") or "\n".join([*dict.fromkeys(imports), setup, *asserts])
    prompt = as_docstring(f"{statement.strip()}\n{asserts[shown]}") + "".join(
        f"{line}\n" for line in _implied_imports(trees[shown])
    )
    task = Task(_ID_PREFIX + task_id if task_id.isdecimal() else task_id, prompt, entry_point)
    return problem_with(task, script, code and f"\n{code}\n")


def published_labels(task_ids: Sequence[str]) -> list[str] | None:
    """MBPP's own splits, if these are its task numbers."""
    label_of = {f"{_ID_PREFIX}{number}": label for numbers, label in reversed(_PUBLISHED_SPLITS) for number in numbers}
    labels = [label_of.get(task_id, "") for task_id in task_ids]
    return labels if set(labels) == {"train", "val", "test"} else None


def _entry_point(asserts: list[ast.Module], code: str) -> str:
    """The outermost function that the asserts call, leaving out wrappers such as `set` and `math.isclose`."""
    calls = [_calls(tree) for tree in asserts]
    called = [name for names in calls for name in names]
    defined = global_names(code)[1]
    own = [name for name in called if name in defined] or [name for name in called if not hasattr(builtins, name)]
    # With no solution to go by, a function named like a built-in is the innermost call on the left.
    names = own or [name for tree in asserts for name in _calls(_left_side(tree))[-1:]]
    if not names:
        raise InputError('the asserts in "test_list" call no function. Name it in an "entry_point" field.')
    return max(names, key=lambda name: sum(name in names for names in calls))


def _left_side(tree: ast.AST) -> ast.AST:
    return next((node.left for node in ast.walk(tree) if isinstance(node, ast.Compare)), tree)


def _calls(tree: ast.AST) -> list[str]:
    """Outermost first."""
    return [node.func.id for node in ast.walk(tree) if isinstance(node, ast.Call) and isinstance(node.func, ast.Name)]


def _implied_imports(tree: ast.AST) -> list[str]:
    """`import math` for `math.isclose(...)`: not every row declares it."""
    owners = [node.value for node in ast.walk(tree) if isinstance(node, ast.Attribute)]
    modules = {owner.id for owner in owners if isinstance(owner, ast.Name)} & sys.stdlib_module_names
    return [f"import {module}" for module in sorted(modules)]
