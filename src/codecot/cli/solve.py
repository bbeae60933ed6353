"""`codecot solve`: fill in a file's stubs."""

import dataclasses
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import typer

from codecot.cli.groups import with_groups
from codecot.cli.model_options import ModelName, ModelOptions
from codecot.cli.output import print_code, require_not_read_only, require_safe_to_write
from codecot.cli.recipe_options import RecipeOptions
from codecot.errors import InputError
from codecot.storage.files import write_atomically

log = logging.getLogger(__name__)

_EXIT_CODES = {"passed": 0, "failing": 1, "untested": 3}


@dataclass(frozen=True)
class SolveRecipeOptions(RecipeOptions):
    """Here the default is `guarded`, and `--tests` takes a file."""

    strategy: Annotated[
        str | None,
        typer.Option(help="standard, vanilla, self-exam, retry or guarded (the default).", rich_help_panel="Recipe"),
    ] = None
    tests: Annotated[
        bool | None,
        typer.Option(
            "--generate-tests/--no-generate-tests",
            help="Have the model write tests. By default only for stubs that your own tests do not reach.",
            rich_help_panel="Recipe",
        ),
    ] = None


@with_groups
def solve(
    *,
    file: Annotated[Path | None, typer.Argument(help="A Python file with stubs.", metavar="FILE")] = None,
    functions: Annotated[
        list[str] | None, typer.Option("--function", help="Fill only this name or Class.method. Repeat it for several.")
    ] = None,
    task: Annotated[str | None, typer.Option(help="Instead of a file: what one new function should do.")] = None,
    test_path: Annotated[
        Path | None, typer.Option("--tests", help="Your own tests: asserts, pytest or unittest. They outrank others.")
    ] = None,
    tests_out: Annotated[Path | None, typer.Option(help="Save the passing tests as this pytest file.")] = None,
    diff: Annotated[bool, typer.Option("--diff", help="Print a diff instead of the file.")] = False,
    write: Annotated[bool, typer.Option("--write", help="Replace the file, unless the result still fails.")] = False,
    python: Annotated[str | None, typer.Option(help="The interpreter that has the file's libraries.")] = None,
    model_name: ModelName = None,
    recipe_options: SolveRecipeOptions,
    model_options: ModelOptions,
) -> None:
    """Fill in a file's stubs, test them, and print the file.

    The recipe is `guarded` unless --strategy or --cog gives another.

    Exit code: 0 passed, 1 still failing or not finished, 2 bad input, 3 untested.
    """
    _check_arguments(file, task, functions or [], test_path, tests_out, changes_file=diff or write)
    if write:
        require_not_read_only(file)

    from codecot.sandbox import Sandbox
    from codecot.usercode.solve.examiner import Examiner
    from codecot.usercode.solve.export import pytest_file
    from codecot.usercode.solve.find import choose_stubs
    from codecot.usercode.solve.from_task import module_for
    from codecot.usercode.solve.solver import Solver
    from codecot.usercode.solve.user_tests import read_test_file
    from codecot.usercode.user_module import UserModule

    if not recipe_options.strategy and not recipe_options.cog:
        recipe_options = dataclasses.replace(recipe_options, strategy="guarded")
    if tests_out and recipe_options.tests is None:
        recipe_options = dataclasses.replace(recipe_options, tests=True)
    recipe = recipe_options.recipe()
    model = model_options.connect(model_name)
    recipe_options.warn_if_tuned_on_other(model)
    if task and python:
        with Sandbox(python=python) as sandbox:
            sandbox.run_script("")  # a wrong interpreter is refused before the model is asked for a signature
    name = functions[0] if functions else None
    module = UserModule.read(file) if file else module_for(task or "", name, test_path, model)
    stubs = choose_stubs(module, functions or [])
    test_file = read_test_file(test_path, module) if test_path else None

    with Examiner(module, test_file, python) as examiner:
        outcome = Solver(recipe, model, examiner, always_generates=bool(recipe_options.tests)).solve(stubs)
        writes = write and outcome.status != "failing"
        if diff or not writes:
            print_code(module.diff_bytes(outcome.text) if diff else module.encode(outcome.text), module.encoding)
        if writes:
            module.write(outcome.text)
        if write:
            log.info("Wrote %s." if writes else "%s is not changed, since the result still fails.", module.path)
        if tests_out:
            text, count = pytest_file(outcome, examiner, tests_out)
            if count:
                write_atomically(tests_out, text)
                later = "" if writes else f" They need the new code saved as {module.path}."
                log.info("Saved %d passing test%s as %s.%s", count, "s" * (count > 1), tests_out, later)
            else:
                log.warning("%s is not written: there is no passing test to save.", tests_out)
    log.info("%s", outcome)
    raise typer.Exit(_EXIT_CODES[outcome.status])


def _check_arguments(
    file: Path | None,
    task: str | None,
    functions: list[str],
    test_path: Path | None,
    tests_out: Path | None,
    changes_file: bool,
) -> None:
    if (file is None) == (task is None):
        raise InputError('Give either a file with stubs or --task "what the function should do".')
    if file is None and changes_file:
        raise InputError("--diff and --write need a file. With --task, redirect the output: > solution.py")
    if file is None and len(functions) > 1:
        raise InputError("--task makes one function, so give --function once.")
    require_safe_to_write([tests_out], inputs=[file, test_path])
