"""Runs a study's cells, audits them, and writes each experiment's files."""

import contextlib
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from codecot.errors import CodeCoTError
from codecot.models.model import Model
from codecot.reporting.figures import as_data
from codecot.reporting.table_formats import cells_csv, latex, markdown
from codecot.reporting.tables import audit_table, experiment_tables
from codecot.storage.files import write_atomically
from codecot.studies.audit import Audit, audit
from codecot.studies.experiments import Experiment
from codecot.studies.results import Run, RunSettings, TaskResult
from codecot.studies.run_folder import check_folder, run_into
from codecot.studies.runner import Runner, require_complete
from codecot.studies.study import Study, write_plan

Progress = Callable[[str, int, Model], contextlib.AbstractContextManager[Callable[[TaskResult], None]]]


def planned_runs(study: Study, experiments: Sequence[Experiment], model: Model) -> list[RunSettings]:
    """Equal cells are one run. Refuses, before anything is spent, a run folder that holds something else."""
    cells = [study.plan.settings(model.source, each, cell) for each in experiments for cell in each.cells]
    runs = {study.run_folder(settings): settings for settings in cells}
    for folder, settings in runs.items():
        check_folder(folder, settings)
    if model.is_replay:
        # The longest run tries every version of the shorter ones, so their endless loops are waited out side by side.
        return sorted(runs.values(), key=lambda settings: -settings.recipe.steps)
    return list(runs.values())


def run_study(
    study: Study, experiments: Sequence[Experiment], runners: Sequence[Runner], progress: Progress
) -> list[Run]:
    """Fills in `study.runs`, and returns the runs that were worked on. What stops one run stops the study."""
    work = [(runner, planned_runs(study, experiments, runner.model)) for runner in runners]
    write_plan(study)
    runs = []
    for runner, planned in work:
        total = sum(len(settings.task_ids) * settings.samples for settings in planned)
        with progress(f"{len(planned)} cells on {runner.model.name}", total, runner.model) as advance:
            for settings in planned:
                folder = study.run_folder(settings)
                run = study.runs[folder.name] = run_into(folder, runner, settings, advance)
                runs.append(run)
                if run.stopped_by:
                    return runs
    return runs


def audit_study(study: Study, experiments: Sequence[Experiment], runner: Runner) -> dict[str, Audit]:
    """By folder name, for the runs in which the model wrote tests."""
    runs = {study.plan.run_name(run.settings): run for each in experiments for _, run in study.runs_of(each)}
    return {name: audit(run, runner.dataset, runner.executor) for name, run in runs.items() if _wrote_tests(run)}


def _wrote_tests(run: Run) -> bool:
    return any(exchange.purpose == "tests" for result in run.results for exchange in result.solution.exchanges)


def write_experiment(study: Study, experiment: Experiment, audits: Mapping[str, Audit]) -> tuple[str, dict[str, Any]]:
    """Returns its Markdown and its data."""
    from codecot.reporting.plots import cost_plot, png, steps_plot  # a dry run needs no matplotlib

    tables = experiment_tables(study, experiment)
    if audited := audit_table(study, experiment, audits):
        tables.append(audited)
    text, data = markdown(tables), as_data(study, experiment, audits)
    files: dict[str, str | bytes] = {
        ".md": text,
        ".tex": latex(tables),
        ".csv": cells_csv(data["cells"]),
        ".json": json.dumps(data, indent=2) + "\n",
    }
    runs = [run for _, run in study.runs_of(experiment)]
    plots = {"-steps.png": steps_plot(runs), "-cost.png": cost_plot(runs)}
    files |= {ending: png(figure) for ending, figure in plots.items() if figure}
    for ending, content in files.items():
        write_atomically(study.folder / f"{experiment.name}{ending}", content)
    return text, data


def require_all_complete(study: Study, experiments: Sequence[Experiment], runs: Sequence[Run]) -> None:
    """Raises what stopped the study, or says which tasks could not be asked. `runs` are those of `run_study`."""
    cells = [run for experiment in experiments for _, run in study.runs_of(experiment)]
    unfinished = [run for run in runs if not run.is_complete]
    if not unfinished:
        return
    try:
        require_complete(unfinished[-1] if unfinished[-1].stopped_by else unfinished[0])
    except CodeCoTError as cause:
        error = CodeCoTError(
            f"{cause}\nThe study is incomplete: {sum(run.is_complete for run in cells)} of its {len(cells)} cells "
            "are done. The same command continues it."
        )
        error.exit_code = 1 if any(run.results for run in cells) else cause.exit_code
        raise error from None
