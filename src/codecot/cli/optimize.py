"""`codecot optimize`: search for the recipe that suits a model."""

import dataclasses
import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codecot.cli.cluster import Scheduler, cluster, tasks_at_once
from codecot.cli.dry_run import DryRun
from codecot.cli.groups import with_groups
from codecot.cli.model_options import ModelNames, ModelOptions, Workers
from codecot.cli.options import AsJson
from codecot.cli.recipe_options import WorkflowPath, workflow_at
from codecot.cli.task_options import DatasetOptions
from codecot.errors import InputError

if TYPE_CHECKING:
    from codecot.optimize.search.settings import SearchSettings
    from codecot.optimize.space import Space
    from codecot.recipe import Recipe

log = logging.getLogger(__name__)


def _in(panel: str, text: str, **settings: Any) -> Any:
    return typer.Option(help=text, rich_help_panel=panel, show_default=False, **settings)


@dataclasses.dataclass(frozen=True)
class SpaceOptions:
    shots: Annotated[str | None, _in("Space", "Numbers of worked examples. By default 0-2.")] = None
    cot: Annotated[bool | None, _in("Space", "Fix reasoning on or off. By default both are tried.")] = None
    ensemble: Annotated[str | None, _in("Space", "Numbers of drafts. By default 1,3,5,10,20.")] = None
    steps: Annotated[str | None, _in("Space", "Numbers of repairs. By default 0-5.")] = None
    guard: Annotated[bool | None, _in("Space", "Fix the guard on or off.")] = None
    examples: Annotated[bool | None, _in("Space", "Fix the running of the docstring's examples on or off.")] = None
    tests: Annotated[bool | None, _in("Space", "Fix the writing of tests on or off.")] = None
    space: Annotated[list[str] | None, _in("Space", 'The values of any knobs: "plan=short,long steps=0-2".')] = None
    fixed: Annotated[
        list[str] | None,
        typer.Option(
            "--set", metavar="NAME=VALUE", help="Fix any knob at one value. Repeatable.", rich_help_panel="Space"
        ),
    ] = None

    def narrow(self, original: "Recipe", can_escalate: bool, has_temperature: bool) -> "Space":
        """The default space for this workflow and these models, with the flags over it."""
        from codecot.optimize.space import FULL_SPACE, knobs_in
        from codecot.recipe import BASIC_KNOBS, spell

        flags = [f"{knob}={spell(value)}" for knob in BASIC_KNOBS if (value := getattr(self, knob)) is not None]
        given: dict[str, str] = {}
        for text in [*flags, *(self.space or []), *(self.fixed or [])]:
            for knob, values in knobs_in(text).items():
                if given.setdefault(knob, values) != values:
                    raise InputError(f"{knob} is given as {given[knob]} and as {values}. Give each knob once.")
        space = FULL_SPACE.for_workflow(original, can_escalate=can_escalate)
        space = space.narrowed(temperature="default" if has_temperature else None).narrowed(**given)
        for knob in (knob for text in self.fixed or [] for knob in knobs_in(text)):
            if len(space.values[knob]) > 1:
                raise InputError(f'--set takes one value. To search several, use --space "{knob}={given[knob]}".')
        return space


@with_groups
def optimize(
    *,
    out: Annotated[Path, typer.Option(help="The search's folder. The same command continues a search that is in it.")],
    trials: Annotated[int, _in("Search", "Most recipes to try. By default 60.", min=1)] = 60,
    seed: Annotated[int, _in("Search", "Decides the order of the tasks and the sampler's choices.")] = 0,
    max_cost: Annotated[
        float | None, _in("Search", "The most that the winner may cost a task: dollars, or tokens without a price.")
    ] = None,
    allowance: Annotated[
        int | None, _in("Search", "Most requests for each train or val task. By default 45 a model.", min=1)
    ] = None,
    storage: Annotated[
        str | None, _in("Search", "The Optuna database, as a URL or a file. By default in the folder.")
    ] = None,
    limit: Annotated[
        int | None, _in("Tasks", "Only the first so many of each split.", envvar="CODECOT_LIMIT", min=1)
    ] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    model_names: ModelNames = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    workflow: WorkflowPath = None,
    dataset_options: DatasetOptions,
    space_options: SpaceOptions,
    model_options: ModelOptions,
) -> None:
    """Search for the best recipe on train, confirm it on val, and test it once against standard."""
    from codecot.cli.progress import task_progress
    from codecot.exchange import Cost
    from codecot.models.model import share_budget
    from codecot.models.prices import describe
    from codecot.optimize.search.driver import search
    from codecot.optimize.search.settings import SearchSettings
    from codecot.optimize.search.words import in_words
    from codecot.terminal import printable

    tasks = dataset_options.load_dataset()
    connected = [model_options.connect(name) for name in model_names or [""]]
    models = list({model.source.identity: model for model in connected}.values())
    share_budget(models)
    own = workflow_at(workflow)
    space = space_options.narrow(own.original, models[0].strong is not None, model_options.temperature is not None)
    settings = SearchSettings(models, tasks, space, trials, seed, limit, max_cost, allowance, own)
    if dry_run:
        _print_forecast(settings, out, model_options, as_json)
        return

    with cluster(scheduler) as executor:
        try:
            findings = search(
                settings,
                out,
                workers=lambda model: workers or tasks_at_once(model, executor),
                progress=task_progress,
                storage=storage,
                executor=executor,
            )
        finally:
            spent = Cost.total(model.spent for model in models)
            if spent.requests:
                log.info("Spent on fresh replies: %s.", describe(spent))
    facts = findings.as_json() | {"spent": spent.model_dump()}
    print(json.dumps(facts, indent=2) if as_json else printable(in_words(findings)))


def _print_forecast(settings: "SearchSettings", out: Path, options: ModelOptions, as_json: bool) -> None:
    from codecot.optimize.search.folder import SearchFolder
    from codecot.optimize.search.forecast import forecast

    folder = SearchFolder(out, settings)
    folder.check()
    settings = folder.settings
    bounds = forecast(settings, lambda model, store: dataclasses.replace(options, store=store).connect(model.name))
    recipes, allowance = settings.setups_in_space, settings.allowance_for("train", "val")
    if as_json:
        facts = {"dry_run": True, **bounds.as_json(), "recipes_in_space": recipes, "allowance": allowance}
        print(json.dumps(facts, indent=2))
        return
    print(f"Would try {min(settings.trials, recipes)} of {recipes:,} distinct recipes, and spend {bounds.in_words()}")
    print(f"The upper bound is the whole allowance ({allowance:,} requests) and a test in which every task goes badly.")
    print("This was a dry run: nothing was sent or written.")
