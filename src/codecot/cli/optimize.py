"""`codecot optimize`: search for the models and the recipe that suit some tasks."""

import dataclasses
import json
import logging
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from codecot.cli.model_options import ModelNames, ModelOptions, Workers
from codecot.cli.options import AsJson, option, with_groups
from codecot.cli.recipe_options import WorkflowPath, workflow_at
from codecot.cli.study_options import DryRun, Scheduler, cluster
from codecot.cli.task_options import DatasetOptions
from codecot.errors import InputError
from codecot.recipe import BASIC_KNOBS, spell, split_knobs
from codecot.wording import printable

if TYPE_CHECKING:
    from codecot.optimize.space import Space

log = logging.getLogger(__name__)

_ALLOWANCE_HELP = "Most requests for each train or val task. By default 45, or 2.5 for each of several models."
_MAX_COST_HELP = "The most that the winner may cost for one task: dollars, or tokens without a price."
_MAX_SECONDS_HELP = "The most seconds that the winner's requests may take, on 95% of the tasks."


@dataclasses.dataclass(frozen=True)
class SpaceOptions:
    shots: Annotated[str | None, option("Space", "Numbers of worked examples. By default 0-2.")] = None
    cot: Annotated[bool | None, option("Space", "Fix reasoning on or off. By default both are tried.")] = None
    ensemble: Annotated[str | None, option("Space", "Numbers of drafts. By default 1,3,5,10,20.")] = None
    steps: Annotated[str | None, option("Space", "Numbers of repairs. By default 0-5.")] = None
    guard: Annotated[bool | None, option("Space", "Fix the guard on or off.")] = None
    examples: Annotated[bool | None, option("Space", "Fix the running of the docstring's examples on or off.")] = None
    tests: Annotated[bool | None, option("Space", "Fix the writing of tests on or off.")] = None
    space: Annotated[list[str] | None, option("Space", 'The values of any knobs: "plan=short,long steps=0-2".')] = None
    fixed: Annotated[
        list[str] | None, option("Space", "Fix any knob at one value. Repeatable.", "--set", metavar="NAME=VALUE")
    ] = None

    def narrow(self, space: "Space") -> "Space":
        """Returns the space with these flags over it."""
        flags = [f"{knob}={spell(value)}" for knob in BASIC_KNOBS if (value := getattr(self, knob)) is not None]
        space = space.narrowed_by(*flags, *self.space or [], *self.fixed or [])
        for knob, text in split_knobs(*self.fixed or []).items():
            if len(space.values[knob]) > 1:
                raise InputError(f'--set takes one value. To search several, use --space "{knob}={text}".')
        return space


@with_groups
def optimize(
    *,
    out: Annotated[Path, typer.Option(help="The search's folder. The same command continues a search that is in it.")],
    trials: Annotated[int, option("Search", "Most recipes to try. By default 60.", min=1)] = 60,
    seed: Annotated[int, option("Search", "Decides the order of the tasks and the sampler's choices.")] = 0,
    max_cost: Annotated[float | None, option("Search", _MAX_COST_HELP)] = None,
    max_seconds: Annotated[float | None, option("Search", _MAX_SECONDS_HELP)] = None,
    allowance: Annotated[int | None, option("Search", _ALLOWANCE_HELP, min=1)] = None,
    storage: Annotated[
        str | None, option("Search", "The Optuna database, as a URL or a file. By default in the folder.")
    ] = None,
    limit: Annotated[
        int | None, option("Tasks", "Only the first so many of each split.", envvar="CODECOT_LIMIT", min=1)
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
    """Find the models and the recipe to deploy: choose on train and val, then test once against fair rivals."""
    from codecot.cli.progress import task_progress
    from codecot.evaluation.dataset import SPLITS
    from codecot.models.budget import describe
    from codecot.optimize.search import forecast, search
    from codecot.optimize.settings import SearchSettings
    from codecot.optimize.space import FULL_SPACE
    from codecot.optimize.trials import Caps

    dataset, own = dataset_options.load_dataset(), workflow_at(workflow)
    model = model_options.connect(model_names, dry_run=dry_run)
    space = FULL_SPACE.for_workflow(own.original, can_escalate=model.strong is not None)
    if model_options.temperature is not None:
        space = space.narrowed_by("temperature=default")
    space = space_options.narrow(space)
    splits, caps = {split: dataset.split(split, limit) for split in SPLITS}, Caps(max_cost, max_seconds)
    settings = SearchSettings(model, dataset, splits, space, trials, seed, caps, allowance, own, vars(model_options))
    if dry_run:
        with tempfile.TemporaryDirectory() as empty:
            unstored = dataclasses.replace(model_options, store=Path(empty)).connect(model_names, dry_run=True)
            facts, words = forecast(settings, out, unstored)
    else:
        with cluster(scheduler) as executor:
            settings.workers, settings.executor = workers, executor
            try:
                result = search(settings, out, storage, task_progress)
            finally:
                if model.spent.requests:
                    log.info("Spent on fresh replies: %s.", describe(model.spent))
        facts, words = result.as_json(out) | {"spent": model.spent.model_dump()}, result.in_words(out)
    print(json.dumps(facts, indent=2) if as_json else printable(words))
