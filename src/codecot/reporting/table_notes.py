"""The notes under a table of scores: what was run, and what a reader must know before quoting it."""

from collections.abc import Iterator, Sequence
from statistics import fmean

from codecot.studies.experiments import Experiment
from codecot.studies.names import workflow_label
from codecot.studies.results import Run
from codecot.studies.study import Study
from codecot.studies.summary import (
    broken_plus_in_words,
    count_poor_replies,
    left_out_in_words,
    model_versions,
    poor_replies_in_words,
    versions_in_words,
)
from codecot.wording import counted

INCOMPLETE = (
    "INCOMPLETE. A score marked so covers only the tasks that were answered; the others are not counted as wrong. "
    "Run the same command again to finish."
)


def score_notes(study: Study, experiment: Experiment) -> list[str]:
    runs = [run for _, run in study.runs_of(experiment)]
    notes = [INCOMPLETE] * (not all(run.is_complete for run in runs))
    notes += [f"Percent, with the 95% interval, on {what_was_run(study)}.", sampling_note(experiment, runs)]
    if len(experiment.seeds) > 1:
        notes.append(f"Each score is the mean over {len(experiment.seeds)} seeds.")
    if any(cell.recipe.examples for cell in experiment.cells):
        notes.append("Cells marked [examples] ran the docstring's examples as tests, which overlap the hidden tests.")
    return [*notes, *warnings_about(study, [experiment])]


def what_was_run(study: Study) -> str:
    """Such as `164 tasks of humaneval with openai/gpt-4o-mini`."""
    plan = study.plan
    models = " and ".join(model.name for model in plan.models)
    strong = f", escalating to {plan.strong_model.name}" if plan.strong_model else ""
    workflow = f", in the workflow {workflow_label(plan.workflow)}" if plan.workflow else ""
    return f"{counted(len(plan.task_ids), 'task')} of {plan.dataset_label} with {models}{strong}{workflow}"


def warnings_about(study: Study, experiments: Sequence[Experiment]) -> Iterator[str]:
    runs = [run for experiment in experiments for _, run in study.runs_of(experiment)]
    yield from versions_in_words(model_versions(runs))
    yield from left_out_in_words(study.plan.left_out)
    if plus := study.on_plus(experiments):
        tasks = len(plus.plan.task_ids)
        which = f", on the {counted(tasks, 'task')} that it has" if tasks < len(study.plan.task_ids) else ""
        yield f"Plus scores are of the same answers, by the tests of {plus.plan.dataset_label}{which}."
        broken = {task_id for run in runs if (grades := study.plus_of(run)) for task_id in grades.broken_tasks}
        yield from broken_plus_in_words([task_id for task_id in study.plan.task_ids if task_id in broken])
    yield from poor_replies_in_words(count_poor_replies(runs))


def sampling_note(experiment: Experiment, runs: Sequence[Run]) -> str:
    sampled = [run.settings for run in runs if experiment.samples > 1 or _has_further_drafts(run)]
    temperatures = sorted({each.recipe.temperature or each.model.sampling.temperature for each in sampled})
    at = " and ".join(f"{temperature:g}" for temperature in temperatures)
    seed = f" The seed is {experiment.seeds[0]}." if len(experiment.seeds) == 1 and experiment.seeds[0] else ""
    if experiment.samples == 1:
        return f"One sample a task, at temperature 0{f', but for further drafts, at {at}' if at else ''}.{seed}"
    return (
        f"{experiment.samples} samples a task, each drafted on its own at temperature {at}; "
        f"tests and repairs are at temperature 0.{_variety(runs)}{seed}"
    )


def _has_further_drafts(run: Run) -> bool:
    recipe = run.settings.recipe
    return recipe.ensemble > 1 or recipe.guard or recipe.escalate > 1


def _variety(runs: Sequence[Run]) -> str:
    """Shows whether the server really sampled: one that ignores the temperature sends the same draft each time."""
    tasks = [results for run in runs for results in run.by_task().values()]
    counts = [len({result.solution.attempts[0].code for result in results}) for results in tasks]
    return f" A task's samples began with {fmean(counts):.1f} different programs on average." if counts else ""
