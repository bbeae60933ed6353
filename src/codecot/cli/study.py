"""The commands that measure recipes: `run` and `ablate` make results, and `compare` and `report` read them."""

import itertools
import json
import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codecot.cli.options import (
    AsJson,
    DryRun,
    ModelOptions,
    PlusOptions,
    Scheduler,
    Seed,
    TaskOptions,
    Workers,
    cluster,
    print_estimate,
    with_groups,
)
from codecot.cli.recipe_options import RecipeOptions
from codecot.errors import InputError
from codecot.recipe import Recipe, spell, split_knobs
from codecot.storage.files import write_atomically
from codecot.wording import printable

if TYPE_CHECKING:
    from codecot.pipeline.workflow import ProgramSpec
    from codecot.studies.runs import Run
    from codecot.studies.study import Experiment

log = logging.getLogger(__name__)


@with_groups
def run(
    *,
    out: Annotated[Path, typer.Option(help="The run's folder. The same command continues a run that is in it.")],
    samples: Annotated[int, typer.Option(min=1, help="Draw each task this many times, for pass@k.")] = 1,
    seed: Seed = 0,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    recipe_options: RecipeOptions,
    model_options: ModelOptions,
    task_options: TaskOptions,
    plus_options: PlusOptions,
) -> None:
    """Solve a data set's tasks with one recipe, and grade the answers by the hidden tests."""
    from codecot.cli.progress import task_progress
    from codecot.reporting.study_tables import rung_table
    from codecot.reporting.tables import as_text
    from codecot.studies.run_folder import earlier_run, grade_plus
    from codecot.studies.runner import Runner, require_complete
    from codecot.studies.summary import run_notes, summary, summary_lines, write_results_csv

    spec = recipe_options.spec()
    dataset, problems = task_options.load()
    plus = plus_options.load(dataset.name, [each.task.task_id for each in problems], dataset.options.get("python"))
    model = model_options.connect(dry_run=dry_run)
    recipe_options.warn_if_tuned_on_other(model)
    if len(model.candidates) > 1 and not spec.recipe.ladder:
        log.warning("This recipe has no ladder, so only %s is asked. `codecot ablate` runs it on each.", model.label)
    runner = Runner(model, dataset, workers, workflow=spec.workflow)
    left_out = dataset.left_out_of(task_options.split, task_options.limit)
    settings = runner.settings(spec, problems, samples, seed, left_out)
    if dry_run:
        earlier_run(out, settings)
        print_estimate(runner, [settings], as_json)
        return

    with cluster(scheduler) as executor, task_progress("Tasks", len(problems) * samples, model) as advance:
        runner = replace(runner, executor=executor)
        finished = runner.run_into(out, settings, advance)
        if finished.results:
            if plus and not finished.stopped_by:
                (finished,) = grade_plus([finished], plus, executor)
            finished = runner.checked(finished)
            write_results_csv(out, [finished])
    if finished.results and as_json:
        print(json.dumps(summary(finished) | {"spent": model.spent.model_dump()}, indent=2))
    elif finished.results:
        rungs, notes = rung_table([finished]), run_notes(finished, advise=not model.is_replay)
        ladder = [as_text(rungs), *rungs.notes] if rungs.rows else []
        print(printable("\n".join([*summary_lines(finished, model.spent), *ladder, *notes])))
    require_complete(finished)


_MOST_CELLS = 1000
_WHOLE_RECIPES = ("strategy", "cog")
_TABLE_HELP = "The paper's table: 2 (strategies), 3 (steps) or 4 (worked examples). May be repeated."
_GRID_HELP = (
    "What to vary: any knob, as in steps=0-3 or guard=on,off, or strategy=standard,retry, cog=a.cog,b.cog or "
    "seed=0-2. May be repeated."
)
_PUBLISHED_HELP = "Show the paper's figures with a --table even where they cannot be compared with yours."
_SAMPLES_HELP = "Draw each task this many times, for pass@k. By default 10 for table 2, and else 1."


@with_groups
def ablate(
    *,
    out: Annotated[Path, typer.Option(help="The study's folder. The same command continues a study that is in it.")],
    table: Annotated[list[int] | None, typer.Option(min=2, max=4, help=_TABLE_HELP)] = None,
    grid: Annotated[list[str] | None, typer.Option(metavar="KNOB=VALUES", help=_GRID_HELP)] = None,
    samples: Annotated[int | None, typer.Option(min=1, help=_SAMPLES_HELP)] = None,
    seed: Seed = 0,
    published: Annotated[bool, typer.Option("--published", help=_PUBLISHED_HELP)] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    workers: Workers = None,
    scheduler: Scheduler = None,
    recipe_options: RecipeOptions,
    model_options: ModelOptions,
    task_options: TaskOptions,
    plus_options: PlusOptions,
) -> None:
    """Run the paper's ablations or your own grid, with intervals, paired tests and an audit of the model's tests."""
    from codecot.cli.progress import task_progress
    from codecot.storage.files import locked
    from codecot.studies.audit import Audit
    from codecot.studies.run_folder import grade_plus
    from codecot.studies.runner import Runner, require_complete
    from codecot.studies.study import open_study

    axes = split_knobs(*grid or [])
    experiments, specs = _experiments(sorted(set(table or [])), axes, samples, seed, recipe_options)
    dataset, problems = task_options.load()
    plus = plus_options.load(dataset.name, [each.task.task_id for each in problems], dataset.options.get("python"))
    model = model_options.connect(dry_run=dry_run)
    for options, each in itertools.product(_starting_options(axes, recipe_options).values(), model.candidates):
        options.warn_if_tuned_on_other(each)
    runner = Runner(model, dataset, workers, workflow=specs[0].workflow)
    plan = runner.plan_study(experiments, specs, problems, dataset.left_out_of(task_options.split, task_options.limit))
    if dry_run:
        print_estimate(runner, list(runner.planned_runs(open_study(out, plan)).values()), as_json)
        return

    with cluster(scheduler) as executor, locked(out):
        study, runner = open_study(out, plan), replace(runner, executor=executor)
        runs = runner.run_study(study, task_progress)
        if any(run.results for run in runs) and not isinstance(runs[-1].stopped_by, KeyboardInterrupt | OSError):
            from codecot.reporting.study_files import as_data, overview, write_study_files

            answered = [run for run in study.distinct_runs() if run.results]
            if plus:
                study.runs |= {run.folder: run for run in grade_plus(answered, plus, executor)}
            runner.warn_of_unsound_tasks(runs)
            for run in answered:  # a ladder asks for tests wherever a task brings none
                if run.settings.recipe.writes_tests or "generated" in run.test_origins:
                    study.audits[run.folder] = Audit(run, dataset, executor)
            results = write_study_files(study, always_published=published)
            if as_json:
                print(json.dumps(as_data(study, results) | {"spent": model.spent.model_dump()}, indent=2))
            else:
                print(overview(study, results, always_published=published, advise=not model.is_replay))
            log.info("The tables, plots and results.csv are in %s. `codecot report` shows each task.", study.folder)
    require_complete(*study.cells())


def _experiments(
    tables: list[int], axes: dict[str, str], samples: int | None, seed: int, base: RecipeOptions
) -> tuple[list["Experiment"], list["ProgramSpec"]]:
    """Returns what to run, with every cell under every seed, and the program of each cell."""
    from codecot.pipeline.workflow import ProgramSpec
    from codecot.studies.study import Configuration, free_grid, paper_table

    if not tables and not axes:
        raise InputError("Say what to run: --table 2, 3 or 4, or a grid such as --grid steps=0-3 --grid guard=on,off.")
    has_own_recipe = base != RecipeOptions(workflow=base.workflow, inline_tests=base.inline_tests)
    if has_own_recipe and not axes:
        raise InputError(
            "A --table has the paper's recipes, and takes only --inline-tests and --workflow. "
            "To vary your own, use a grid such as --grid steps=0-5."
        )
    flags = [name for name in (*Recipe.model_fields, *_WHOLE_RECIPES) if getattr(base, name, None) is not None]
    if twice := axes.keys() & {*flags, *split_knobs(*base.settings or []), *(["seed"] if seed else [])}:
        raise InputError(f"{min(twice)} is set both by its own flag and by --grid. Leave one out.")
    try:
        seeds = _read_values(Recipe(), "steps", axes["seed"]) if "seed" in axes else [seed]  # typed as steps are
    except InputError:
        advice = "Give whole numbers, such as 7,2024, or a range in 0-999."
        raise InputError(f"seed cannot be {axes['seed']!r}. {advice}") from None
    grid = _read_grid(axes, base, len(seeds)) if axes.keys() - {"seed"} or has_own_recipe or not tables else {}
    workflow = (next(iter(grid.values())) if grid else base.spec()).workflow
    usual, is_inline = workflow.recipe(Recipe()), bool(base.inline_tests)
    experiments = [paper_table(number, samples, base=usual, inline_tests=is_inline) for number in tables]
    specs = [*grid.values(), *(ProgramSpec(cell.recipe, workflow) for each in experiments for cell in each.cells)]
    if grid:
        cells = [Configuration(label=k, recipe=v.recipe, prompts=dict(v.prompts), cog=v.cog) for k, v in grid.items()]
        experiments.append(free_grid(list(axes), cells, samples))
    return [experiment.repeated(seeds) for experiment in experiments], specs


def _read_grid(axes: Mapping[str, str], base: RecipeOptions, seeds: int) -> dict[str, "ProgramSpec"]:
    """Returns the program of every combination of values, by its label. Each is what `run` makes of the same flags."""
    from codecot.studies.runs import recipe_name

    starts = {label: options.spec() for label, options in _starting_options(axes, base).items()}
    recipe = next(iter(starts.values())).recipe
    values = {
        name: list(starts) if name in _WHOLE_RECIPES else _read_values(recipe, name, text)
        for name, text in axes.items()
        if name != "seed"
    }
    if (size := math.prod(map(len, values.values())) * seeds) > _MOST_CELLS:
        raise InputError(f"This grid has {size:,} cells, and {_MOST_CELLS:,} is the most. Try `codecot optimize`.")
    grid = {}
    for combination in itertools.product(*values.values()):
        cell = dict(zip(values, combination, strict=True))
        start = starts[cell.get("strategy", cell.get("cog", ""))]
        knobs = {name: value for name, value in cell.items() if name not in _WHOLE_RECIPES}
        words = {name: f"{name}={spell(value)}" for name, value in knobs.items()}
        recipe = start.recipe.with_knobs(knobs)
        if recipe.ladder and not start.workflow.name:  # it overrides these, and equal runs would tie with each other
            recipe = recipe.changed(ensemble=start.recipe.ensemble, escalate=start.recipe.escalate)
        cog = start.cog and " ".join([cell.get("cog", start.cog), *words.values()])
        label = " ".join(words.get(name, value) for name, value in cell.items()) or cog or recipe_name(recipe)
        grid[label + " [examples]" * recipe.examples] = replace(start, recipe=recipe, cog=cog)
    return grid


def _starting_options(axes: Mapping[str, str], base: RecipeOptions) -> dict[str, RecipeOptions]:
    """Returns the flags with each of the grid's strategies or .cog files, by its label. Knobs are set over these."""
    if "strategy" in axes and "cog" in axes:
        raise InputError("strategy and cog each give a whole recipe. Run them as two grids into the same --out.")
    words = [word.strip() for word in axes.get("strategy", axes.get("cog", "")).split(",")]
    if "strategy" in axes:
        return {word.lower(): replace(base, strategy=word.lower()) for word in words}
    if "cog" not in axes:
        return {"": base}
    if not all(words):
        raise InputError("--grid cog takes the paths of .cog files, as in cog=a.cog,b.cog.")
    paths = list(dict.fromkeys(map(Path, words)))
    are_distinct = len({path.name for path in paths}) == len(paths)
    return {path.name if are_distinct else path.as_posix(): replace(base, cog=path) for path in paths}


def _read_values(recipe: Recipe, knob: str, text: str) -> Sequence[Any]:
    """Numbers and switches come in rising order, and words in the order given."""
    values: Sequence[Any] = recipe.values_of(knob, text)
    return sorted(values) if all(isinstance(value, int | float) for value in values) else values


_SIDE = "a run folder, or a file that `codecot score --out` wrote."


@with_groups
def compare(
    before: Annotated[Path, typer.Argument(metavar="A", help=f"The baseline: {_SIDE}")],
    after: Annotated[Path, typer.Argument(metavar="B", help=f"What is set against it: {_SIDE}")],
    as_json: AsJson = False,
    *,
    plus_options: PlusOptions,
) -> None:
    """Compare two runs task by task: what B fixed and broke, whether that is more than noise, and what it cost."""
    from codecot.studies.comparison import compare, read_scores
    from codecot.studies.run_folder import grade_plus
    from codecot.studies.summary import origin, origin_in_words

    paths = {"before": before, "after": after}
    runs = {side: run for side, path in paths.items() if (run := _run_at(path))}
    comparison = compare(*(runs[side].scores if side in runs else read_scores(path) for side, path in paths.items()))
    if comparison is None:
        raise InputError("These have no answered task in common. Run both on the same data set and --split.")
    on_plus = None
    if plus_options.is_given and (files := [path for side, path in paths.items() if side not in runs]):
        raise InputError(f"--plus takes run folders. For {files[0]}, run `codecot score --out` on the plus data set.")
    if first := runs.get("before"):
        python = first.settings.dataset_options.get("python")
        if plus := plus_options.load(first.settings.dataset, list(comparison.before.verdicts), python):
            on_plus = compare(*(run.plus_scores for run in grade_plus(list(runs.values()), plus)))

    fields = comparison.as_json() | ({"plus": on_plus.as_json()} if on_plus else {})
    lines = list(comparison.lines())
    for side, run in runs.items():
        fields[side] |= origin(run)
        lines.append(f"The run {side} is {origin_in_words(run, runs.values())}.")
    lines += ["", "By the plus tests:", *on_plus.lines(with_cost=False)] if on_plus else []
    print(json.dumps(fields, indent=2) if as_json else printable("\n".join(lines)))


def _run_at(path: Path) -> "Run | None":
    """Reads the run whose folder or own file this is. Returns None for any other file."""
    from codecot.storage.reading import read_rows
    from codecot.studies.run_folder import RESULTS, RUN_MANIFEST, read_run

    is_own = path.name in (RUN_MANIFEST, RESULTS) and (path.parent / RUN_MANIFEST).is_file()
    if is_own and not (path.name == RESULTS and any("passed" in row for _, row in read_rows(path))):
        path = path.parent
    if not path.is_dir():
        return None
    if not (path / RUN_MANIFEST).exists() and (below := sorted(path.rglob(RUN_MANIFEST))):
        raise InputError(f"{path} is not one run. Name a run in it, such as {below[0].parent}.")
    run = read_run(path)
    if run.missing:
        log.warning("%s is incomplete: %s got no answer.", path, f"{run.missing:,}")
    return run


def report(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A run, a study or a search, or a folder of those.")],
    out: Annotated[Path | None, typer.Option(help="The file to write. By default DIR/report.html.")] = None,
    dataset: Annotated[
        str | None, typer.Option(help="Where the runs' data set is now, for the audit. By default where it was.")
    ] = None,
    python: Annotated[
        str | None, typer.Option(help="The interpreter that has the tasks' libraries. By default the runs' own.")
    ] = None,
) -> None:
    """Write one HTML page: what to deploy, its gain and its cost, an audit of the tests, and every task."""
    from codecot.reporting.html.contents import Contents
    from codecot.reporting.html.page import render

    out = out or folder / "report.html"
    if out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file, such as {out / 'report.html'}.")
    if out.is_file() and out.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--out would overwrite {out}, which is not a web page. Give a name that ends in .html.")
    write_atomically(out, render(Contents(folder, dataset, python)))
    print(printable(str(out)))
