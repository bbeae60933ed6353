"""`codecot ablate`: the paper's tables, or a grid over any knobs."""

import json
import logging
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from codecot.cli.cluster import Scheduler, cluster, tasks_at_once
from codecot.cli.dry_run import DryRun, print_estimate
from codecot.cli.groups import with_groups
from codecot.cli.model_options import ModelNames, ModelOptions, Workers, require_distinct_samples
from codecot.cli.options import AsJson
from codecot.cli.recipe_options import RecipeOptions
from codecot.cli.task_options import TaskOptions
from codecot.errors import InputError

if TYPE_CHECKING:
    from codecot.models.model import Model
    from codecot.studies.experiments import Experiment

log = logging.getLogger(__name__)

_TABLE_HELP = "The paper's table: 2 (strategies), 3 (steps) or 4 (worked examples). May be repeated."
_GRID_HELP = "A knob to vary, as in steps=0-3, guard=on,off or strategy=standard,retry. May be repeated."
_SAMPLES_HELP = "Draw each task this many times, for pass@k. By default 10 for table 2, and else 1."


@with_groups
def ablate(
    *,
    out: Annotated[Path, typer.Option(help="The study's folder. The same command continues a study that is in it.")],
    table: Annotated[list[int] | None, typer.Option(min=2, max=4, help=_TABLE_HELP)] = None,
    grid: Annotated[list[str] | None, typer.Option(metavar="KNOB=VALUES", help=_GRID_HELP)] = None,
    samples: Annotated[int | None, typer.Option(min=1, help=_SAMPLES_HELP)] = None,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    model_names: ModelNames = None,
    workers: Workers = None,
    scheduler: Scheduler = None,
    recipe_options: RecipeOptions,
    model_options: ModelOptions,
    task_options: TaskOptions,
) -> None:
    """Run the paper's ablations or your own grid, with intervals, paired tests and an audit of the model's tests."""
    experiments = _experiments(table or [], grid or [], samples, recipe_options)

    from codecot.cli.progress import task_progress
    from codecot.reporting import ablation
    from codecot.studies.runner import Runner
    from codecot.studies.study import Plan, open_study

    dataset, problems = task_options.load()
    models = _connect(model_names or [None], model_options, experiments)
    for model in models:
        recipe_options.warn_if_tuned_on_other(model)
    plan = Plan(
        models=[model.source for model in models],
        dataset=dataset.name,
        dataset_sha256=dataset.sha256,
        experiments=experiments,
        task_ids=[problem.task.task_id for problem in problems],
    )
    study = open_study(out, plan)
    if dry_run:
        print_estimate([(Runner(m, dataset), ablation.planned_runs(study, experiments, m)) for m in models], as_json)
        return

    with cluster(scheduler) as executor:
        runners = [Runner(model, dataset, workers or tasks_at_once(model, executor), executor) for model in models]
        runs = ablation.run_study(study, experiments, runners, task_progress)
        if any(run.results for run in runs) and not isinstance(runs[-1].stopped_by, KeyboardInterrupt | OSError):
            audits = ablation.audit_study(study, experiments, runners[0])
            _print([ablation.write_experiment(study, each, audits) for each in experiments], models, as_json)
            log.info("The tables and plots are in %s. `codecot report` shows each task.", out)
    ablation.require_all_complete(study, experiments, runs)


def _experiments(tables: list[int], grid: list[str], samples: int | None, base: RecipeOptions) -> list["Experiment"]:
    from codecot.cli.grid import read_grid
    from codecot.studies.experiments import paper_table

    if not tables and not grid:
        raise InputError("Say what to run: --table 2, 3 or 4, or a grid such as --grid steps=0-3 --grid guard=on,off.")
    if not grid and base != RecipeOptions():
        raise InputError("A --table has the paper's recipes. To vary your own, use a grid such as --grid steps=0-5.")
    experiments = [paper_table(number, samples) for number in sorted(set(tables))]
    return [*experiments, read_grid(grid, base, samples)] if grid else experiments


def _connect(names: list[str] | list[None], options: ModelOptions, experiments: list["Experiment"]) -> list["Model"]:
    from codecot.models.model import share_budget

    models = list({model.source.identity: model for model in map(options.connect, names)}.values())
    for model in models:
        require_distinct_samples(model, max(each.samples for each in experiments))
    share_budget(models)
    return models


def _print(written: list[tuple[str, dict[str, Any]]], models: list["Model"], as_json: bool) -> None:
    from codecot.exchange import Cost

    if not as_json:
        print("\n".join(text for text, _ in written), end="")
        return
    parts = [data for _, data in written]
    joined = {name: [row for part in parts for row in part[name]] for name in ("cells", "comparisons", "published")}
    spent = Cost.total(model.spent for model in models).model_dump()
    print(json.dumps(parts[0] | joined | {"complete": all(p["complete"] for p in parts), "spent": spent}, indent=2))
