"""`codecot run`: one recipe on a data set."""

import json
import logging
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from codecot.cli.model_options import ModelNames, ModelOptions, Workers
from codecot.cli.options import AsJson, Seed, with_groups
from codecot.cli.recipe_options import RecipeOptions
from codecot.cli.study_options import DryRun, PlusOptions, Scheduler, cluster, print_estimate
from codecot.cli.task_options import TaskOptions
from codecot.wording import printable

log = logging.getLogger(__name__)


@with_groups
def run(
    *,
    out: Annotated[Path, typer.Option(help="The run's folder. The same command continues a run that is in it.")],
    samples: Annotated[int, typer.Option(min=1, help="Draw each task this many times, for pass@k.")] = 1,
    seed: Seed = 0,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    model_names: ModelNames = None,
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
    from codecot.studies.runner import Runner, require_complete
    from codecot.studies.runs import earlier_run, grade_plus
    from codecot.studies.summary import run_notes, summary, summary_lines, write_results_csv

    spec = recipe_options.spec()
    dataset, problems = task_options.load()
    plus = plus_options.load(dataset.name, [each.task.task_id for each in problems], dataset.options.get("python"))
    model = model_options.connect(model_names, dry_run=dry_run)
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
