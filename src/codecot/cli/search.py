"""The commands of a search: `optimize` finds a recipe, `show` prints one, and `init` sets up Cognify."""

import dataclasses
import importlib.util
import json
import logging
import tempfile
import textwrap
from collections.abc import Iterator
from importlib import resources
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codecot.cli.options import (
    AsJson,
    DatasetOptions,
    DryRun,
    ModelOptions,
    Scheduler,
    Workers,
    cluster,
    option,
    with_groups,
)
from codecot.cli.recipe_options import WorkflowPath, workflow_at
from codecot.errors import InputError
from codecot.recipe import BASIC_KNOBS, Recipe, spell, split_knobs
from codecot.storage.files import write_atomically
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
    model = model_options.connect(dry_run=dry_run)
    space = FULL_SPACE.for_workflow(own.original, can_escalate=model.strong is not None)
    if model_options.temperature is not None:
        space = space.narrowed_by("temperature=default")
    space = space_options.narrow(space)
    splits, caps = {split: dataset.split(split, limit) for split in SPLITS}, Caps(max_cost, max_seconds)
    settings = SearchSettings(model, dataset, splits, space, trials, seed, caps, allowance, own, vars(model_options))
    if dry_run:
        with tempfile.TemporaryDirectory() as empty:
            unstored = dataclasses.replace(model_options, store=Path(empty)).connect(dry_run=True)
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


def show(
    file: Annotated[Path | None, typer.Argument(help="A .cog file, or a saved program.", metavar="FILE")] = None,
    workflow: WorkflowPath = None,
    as_json: AsJson = False,
) -> None:
    """Print the recipe of a .cog file or a workflow, its origin, and the prompts that it sends. Needs no model."""
    from codecot.optimize.cogfile import Cog, missing_code, prompts_sent_by, read_cog, spec_of

    if not (file or workflow):
        raise InputError("Give a .cog file, or --workflow FILE, or both.")
    source = workflow_at(workflow)
    cog = read_cog(file) if file else Cog(source.original, None)
    needs = missing_code(cog) if file else []
    prompts = prompts_sent_by(spec_of(cog, file or "", source)) if workflow or not needs else {}
    facts = {
        "recipe": dict(cog.recipe),
        "model": cog.model,
        "origin": cog.origin,
        "version": cog.version,
        "needs": needs,
        "prompts": {purpose: [turn.model_dump() for turn in turns] for purpose, turns in prompts.items()},
    }
    print(json.dumps(facts, indent=2) if as_json else printable("\n".join(_in_words(facts, source.original))))


def _in_words(facts: dict[str, Any], original: Recipe) -> Iterator[str]:
    yield "Recipe"
    descriptions = {name: knob.description for name, knob in type(original).model_fields.items()}
    for knob, value in facts["recipe"].items():
        yield f"  {f'{knob}={spell(value)}':<20} {descriptions.get(knob) or ''}".rstrip()
    if origin := ({"tuned on": facts["model"]} if facts["model"] else {}) | facts["origin"]:
        yield "\nOrigin"
        yield from (f"  {name.replace('_', ' ')}: {value}" for name, value in origin.items())
    if facts["needs"]:
        yield f"\nIt runs only with --workflow FILE, which must bring {', '.join(facts['needs'])}."
        if not facts["prompts"]:
            yield "Give that flag here too, to see the prompts."
    for purpose, turns in facts["prompts"].items():
        yield f"\nPrompt: {purpose}"
        for turn in turns:
            yield f"  [{turn['role']}]\n{textwrap.indent(turn['content'], '    ')}"


FILES = ("workflow.py", "config.py")

_INSTALLING = """
Cognify cannot be installed as published. With URL as the address of codecot's git repository:

    pip install "git+URL#subdirectory=compat"     (from a checkout: pip install ./compat)
    pip install --no-deps cognify-ai==0.1.2"""

_SEARCHING = """
To search, run one of these in that folder:

    cognify optimize workflow.py                        # on a small model that runs on this computer
    CODECOT_MODEL=NAME cognify optimize workflow.py     # on yours: openai/gpt-4o-mini, or NAME@URL
    CODECOT_MODELS="A B" cognify optimize workflow.py   # on ladders of several"""


def init(
    folder: Annotated[Path, typer.Argument(metavar="[DIR]", help="Where to write them.")] = Path(),
) -> None:
    """Write workflow.py and config.py, to tune CodeCoT with Cognify."""
    if folder.exists() and not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Name a folder, new or existing.")
    templates = resources.files("codecot.cli") / "templates"
    contents = {folder / name: (templates / f"{name}.txt").read_bytes() for name in FILES}
    for path, content in contents.items():
        if (path.exists() or path.is_symlink()) and not (path.is_file() and path.read_bytes() == content):
            raise InputError(f"{path} exists already, so nothing was written. Move it, or name another folder.")
    for path, content in contents.items():
        if path.exists():
            print(printable(f"{path} is up to date."))
        else:
            write_atomically(path, content)
            print(printable(f"Wrote {path}."))
    if not all(map(importlib.util.find_spec, ("cognify", "codecot_cognify_compat"))):
        print(_INSTALLING)
    print(_SEARCHING)
