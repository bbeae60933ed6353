"""`codecot rewrite`: plan a change to a module, then make it one checked step at a time."""

import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from codecot.cli.groups import with_groups
from codecot.cli.model_options import ModelName, ModelOptions
from codecot.cli.output import print_code, require_not_read_only, require_safe_to_write
from codecot.cli.recipe_options import RecipeOptions
from codecot.errors import CodeCoTError, InputError
from codecot.storage.files import write_atomically
from codecot.terminal import printable

if TYPE_CHECKING:
    from codecot.modules.plan import Plan
    from codecot.usercode.rewrite.job import Job
    from codecot.usercode.user_module import UserModule

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Destination:
    out: Annotated[Path | None, typer.Option(help="Save the new module, or with --plan-only the plan, here.")] = None
    write: Annotated[bool, typer.Option("--write", help="Replace FILE, unless the check fails at the end.")] = False
    diff: Annotated[bool, typer.Option("--diff", help="Print a diff instead of the module.")] = False

    @property
    def prints_code(self) -> bool:
        return self.diff or not (self.out or self.write)


@with_groups
def rewrite(
    *,
    file: Annotated[Path, typer.Argument(metavar="FILE", help="The Python module to rewrite.")],
    goal: Annotated[str, typer.Option(help="What to change. A plan's own goal will do.", show_default=False)] = "",
    plan_file: Annotated[Path | None, typer.Option("--plan", help="Run this plan instead of asking for one.")] = None,
    plan_only: Annotated[bool, typer.Option("--plan-only", help="Stop at the plan, for you to edit.")] = False,
    check: Annotated[
        str | None, typer.Option(help='Run on a copy of the project after each step, unconfined: "pytest -q".')
    ] = None,
    check_timeout: Annotated[float, typer.Option(min=0.1, help="Seconds that one check may take.")] = 300,
    compare: Annotated[bool, typer.Option("--compare", help="Also make one direct request, and show both.")] = False,
    compare_out: Annotated[Path | None, typer.Option(help="Compare, and save the direct request's module.")] = None,
    python: Annotated[str | None, typer.Option(help="The interpreter that has the module's libraries.")] = None,
    cog: Annotated[Path | None, typer.Option(help="Take `cot` and `steps` from this .cog file.")] = None,
    context: Annotated[
        int | None,
        typer.Option(
            min=1, help="The model's context in tokens, if its server does not tell.", rich_help_panel="Model"
        ),
    ] = None,
    model_name: ModelName = None,
    destination: Destination,
    model_options: ModelOptions,
) -> None:
    """Plan a change to a module, then edit it step by step, checking each step."""
    from codecot.recipe import Recipe
    from codecot.usercode.rewrite.check import Check
    from codecot.usercode.rewrite.job import Job
    from codecot.usercode.rewrite.plan_file import read_plan
    from codecot.usercode.rewrite.room import Room
    from codecot.usercode.user_module import UserModule

    module = UserModule.read(file)
    plan = read_plan(plan_file) if plan_file else None
    goal = goal.strip() or (plan.goal if plan else "")
    compare = compare or compare_out is not None
    if not goal and (compare or not plan):
        raise InputError('Say what to change with --goal "...".')
    if plan_only and (compare or destination.write or destination.diff):
        raise InputError("--plan-only edits nothing, so leave out --write, --diff and --compare.")
    require_safe_to_write([destination.out, compare_out], inputs=[file, None if plan_only else plan_file])
    if destination.write:
        require_not_read_only(file)
    if plan and plan_only:
        _save_plan(plan, destination.out)
        return

    recipe_options = RecipeOptions(cog=cog)
    recipe = recipe_options.recipe() if cog else Recipe(cot=False)
    model = model_options.connect(model_name)
    recipe_options.warn_if_tuned_on_other(model)
    room = Room.of(model, context=context, max_tokens=model_options.max_tokens)
    room.require_for(module.text, goal, str(file))

    with module.sandbox(python) as sandbox:
        checker = Check(check, module, seconds=check_timeout, python=python) if check else None
        job = Job(module, sandbox, checker, model, room, recipe)
        if plan_only:
            _save_plan(job.plan(goal), destination.out)
            return
        job.try_the_original()
        _carry_out(job, module, plan or job.plan(goal), destination, goal if compare else None, compare_out)


def _save_plan(plan: "Plan", out: Path | None) -> None:
    from codecot.usercode.rewrite.plan_file import plan_as_json

    if out:
        write_atomically(out, plan_as_json(plan))
        log.info("Saved the plan. Edit it if you like, then run it with --plan %s", out)
    else:
        print_code(plan_as_json(plan).encode(errors="backslashreplace"), "utf-8")


def _carry_out(
    job: "Job", module: "UserModule", plan: "Plan", to: Destination, direct_goal: str | None, direct_out: Path | None
) -> None:
    from codecot.models.errors import ModelError
    from codecot.usercode.rewrite.outcome import side_by_side

    try:
        outcome = job.follow(plan)
    except (ModelError, KeyboardInterrupt):
        if to.out and job.text() != module.text:
            write_atomically(to.out, module.encode(job.text()))
            log.info("The last good version is in %s.", to.out)
        log.info("Stopped midway. The replies so far are stored, so the same command goes on from here.")
        raise

    text = job.text()
    if to.out:
        write_atomically(to.out, module.encode(text))
    if to.prints_code:
        print_code(module.diff_bytes(text) if to.diff else module.encode(text), module.encoding)
    report = sys.stderr if to.prints_code else sys.stdout
    print(printable(outcome.in_words()), file=report, flush=True)

    if direct_goal:
        direct = job.directly(direct_goal)
        if direct_out:
            write_atomically(direct_out, module.encode(job.text(direct.rewrite)))
        print(printable(side_by_side(outcome, direct)), file=report, flush=True)

    if outcome.fault:
        advice = f" {module.path} is unchanged; --out FILE saves the result at no further cost." if to.write else ""
        raise CodeCoTError(f"The rewrite is not good: {outcome.fault}.{advice}")
    # Last, since after a write the same command would no longer continue an interrupted comparison.
    if to.write and text != module.text:
        module.write(text)
        log.info("Wrote %s.", module.path)
    if skipped := outcome.rewrite.labels("skipped"):
        raise CodeCoTError(f"The rewrite is incomplete: it skipped {', '.join(skipped)}.")
