"""`codecot fix`: repair code until its failing tests pass."""

from pathlib import Path
from typing import Annotated

import typer

from codecot.cli.code_options import CodeRecipeOptions, CommandWithTests, ProjectOptions, exit_with
from codecot.cli.groups import with_groups
from codecot.cli.model_options import ModelName, ModelOptions
from codecot.cli.output import printing_aside, require_not_read_only
from codecot.errors import InputError

COMMAND_CLASS = CommandWithTests


@with_groups
def fix(
    *,
    paths: Annotated[list[Path], typer.Argument(help="The files and folders that may be changed.", metavar="PATH...")],
    functions: Annotated[
        list[str] | None,
        typer.Option("--function", help="Change only this name or Class.method. Repeat it for several."),
    ] = None,
    options: ProjectOptions,
    model_name: ModelName = None,
    recipe_options: CodeRecipeOptions,
    model_options: ModelOptions,
) -> None:
    """Repair the code that failing tests reach, and print a diff. No test is ever edited.

    The recipe is `guarded` unless --strategy, --cog or --workflow gives another.

    Exit code: 0 the tests pass, 1 still failing or not finished, 2 bad input, 3 not all of your tests could be used.
    """
    if not options.test_names:
        raise InputError("Say which tests must pass, such as --tests tests. They also show where the bug is.")

    from codecot.usercode.fix.files import read_sources
    from codecot.usercode.fix.fixer import Fixer

    modules = read_sources(paths, options.test_names)
    for module in modules if options.write else ():
        require_not_read_only(module.path)
    # The user's tests say what is right, so the recipe's own are left out unless they are asked for.
    unasked = {knob: False for knob in ("tests", "examples") if not recipe_options.asks_for(knob)}
    variant = recipe_options.variant().changed(**unasked)
    model = model_options.connect(model_name)
    recipe_options.warn_if_tuned_on_other(model)

    with options.runner(modules) as runner, printing_aside():
        fixer = Fixer(variant, model, runner, options.project(modules, model), functions or [])
        check = options.check_command(modules)
        report = fixer.fix()
    exit_with(options.finish(report, check, model, whole_file=False))
