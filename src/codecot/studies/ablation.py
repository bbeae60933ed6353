"""Runs a study's cells, and judges them afterwards."""

import contextlib
import itertools
from collections.abc import Callable, Mapping, Sequence

from codecot.errors import CodeCoTError
from codecot.evaluation.datasets import Dataset
from codecot.evaluation.problem import Problem
from codecot.models.model import Model
from codecot.pipeline.workflow import Variant
from codecot.studies.audit import Audit, audit
from codecot.studies.breakdowns import difficulties_of
from codecot.studies.experiments import Experiment
from codecot.studies.plus import grade_plus
from codecot.studies.results import Run, RunSettings, TaskResult
from codecot.studies.run_folder import check_folder, run_into
from codecot.studies.runner import Runner, require_complete
from codecot.studies.study import Study, StudyPlan, write_plan

Progress = Callable[[str, int, Model], contextlib.AbstractContextManager[Callable[[TaskResult], None]]]


def plan_study(
    runners: Sequence[Runner],
    experiments: Sequence[Experiment],
    variants: Sequence[Variant],
    problems: Sequence[Problem],
    left_out: Mapping[str, str],
) -> StudyPlan:
    """Builds each cell's program first, so that one which cannot run is refused before anything is spent."""
    checked = [runner.settings(variant, problems) for runner in runners for variant in variants]
    for runner, experiment in itertools.product(runners, experiments):
        for cell in experiment.cells if experiment.samples > 1 else ():
            runner.settings(cell.recipe, problems, experiment.samples, cell.prompts)  # they must be able to differ
    shared = checked[0]
    return StudyPlan(
        models=[runner.model.source for runner in runners],
        dataset=shared.dataset,
        dataset_sha256=shared.dataset_sha256,
        dataset_options=shared.dataset_options,
        experiments=list(experiments),
        task_ids=shared.task_ids,
        workflow=shared.workflow,
        strong_model=next((settings.strong_model for settings in checked if settings.strong_model), None),
        difficulties=difficulties_of(runners[0].dataset, shared.task_ids),
        left_out=dict(left_out),
    )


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
                if folder.name in study.plus and not study.plus[folder.name].covers(run):
                    del study.plus[folder.name]
                runs.append(run)
                if run.stopped_by:
                    return runs
    return runs


def audit_study(study: Study, experiments: Sequence[Experiment], runner: Runner) -> dict[str, Audit]:
    """By folder name, for the runs in which the model wrote tests."""
    runs = {study.plan.run_name(run.settings): run for each in experiments for _, run in study.runs_of(each)}
    return {name: audit(run, runner.dataset, runner.executor) for name, run in runs.items() if _writes_tests(run)}


def _writes_tests(run: Run) -> bool:
    return run.settings.recipe.writes_tests and bool(run.results)


def grade_study_on_plus(study: Study, experiments: Sequence[Experiment], plus: Dataset, runner: Runner) -> None:
    """Fills in `study.plus`."""
    runs = {study.run_folder(r.settings): r for each in experiments for _, r in study.runs_of(each) if r.results}
    study.plus |= {folder.name: grades for folder, grades in grade_plus(runs, plus, runner.executor).items()}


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
