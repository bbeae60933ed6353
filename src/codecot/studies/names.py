"""Gives recipes and runs the names that people know them by."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import PurePath
from typing import Any

from codecot.recipe import STRATEGIES, Recipe
from codecot.studies.experiments import Experiment
from codecot.studies.results import Run, RunSettings, WorkflowFile
from codecot.studies.study import Study, pooled


@dataclass(frozen=True)
class NamedRun:
    """`name` is unique among the runs that were named together. `labels` are the other names that the run has."""

    name: str
    run: Run
    labels: tuple[str, ...] = ()
    seeds: tuple[Run, ...] = ()  # the repeats that `run` was pooled from


def recipe_name(recipe: Recipe) -> str:
    """A strategy's name, or the nearest one with the knobs that differ: `retry`, or `retry ensemble=3`."""
    knobs = dict(recipe)
    changes = {name: _changes(dict(preset), knobs) for name, preset in STRATEGIES.items()}

    def distance(name: str) -> tuple[int, int]:
        # Two steps are nearer to one step than to none.
        numbers = [knob for knob in changes[name] if type(knobs[knob]) is int]
        return len(changes[name]), sum(bool(knobs[k]) != bool(getattr(STRATEGIES[name], k, 0)) for k in numbers)

    nearest = min(STRATEGIES, key=distance)
    return " ".join([nearest, *(word for word in str(recipe).split() if word.partition("=")[0] in changes[nearest])])


def name_runs(runs: Sequence[Run], labels: Sequence[Sequence[str]] = ()) -> list[NamedRun]:
    """Names each run by its `.cog` file or its recipe, and by what else tells it from the others, such as its model.

    `labels` gives each run's other names, such as its folder. The first one tells runs with equal settings apart.
    """
    labels = labels or [()] * len(runs)
    models = {run.settings.model.name: short_model_name(run.settings.model.name) for run in runs}
    if len(set(models.values())) < len(models):
        models = {name: name for name in models}
    details = [[models[run.settings.model.name], *_details(run.settings)] for run in runs]
    varying = [index for index, column in enumerate(zip(*details, strict=True)) if len(set(column)) > 1]
    names = [
        ", ".join(filter(None, [run.settings.cog or recipe_name(run.settings.recipe), *(own[n] for n in varying)]))
        for run, own in zip(runs, details, strict=True)
    ]
    names = _told_apart(names, [own[0] if own else "" for own in labels])
    names = _told_apart(names, [str(number) for number in range(1, len(runs) + 1)])
    return [
        NamedRun(name, run, tuple(label for label in dict.fromkeys(own) if label != name))
        for name, run, own in zip(names, runs, labels, strict=True)
    ]


def study_runs(study: Study, experiments: Sequence[Experiment] | None = None) -> list[NamedRun]:
    """Each distinct run of the study, or of some of its experiments, with the labels of all the cells that share it."""
    runs: dict[str, Run] = {}
    labels: dict[str, list[str]] = {}
    for experiment in experiments or study.plan.experiments:
        for cell, run in study.runs_of(experiment):
            folder = study.run_folder(run.settings).name
            runs.setdefault(folder, run)
            parts = [run.settings.model.name] * (len(study.plan.models) > 1)
            parts += [experiment.name] * (len(study.plan.experiments) > 1)
            labels.setdefault(folder, []).append(", ".join([*parts, experiment.label_of(cell)]))
    return name_runs(list(runs.values()), list(labels.values()))


def short_model_name(name: str) -> str:
    """The model's own name, without its provider, owner or server."""
    return name.partition("@")[0].rpartition("/")[2]


def workflow_label(workflow: WorkflowFile) -> str:
    """A file is named without its folder. A program that was given in Python keeps its description."""
    return PurePath(workflow.name).name if workflow.name.endswith(".py") else workflow.name


def first_few(names: Sequence[str], most: int = 5) -> str:
    """Such as `a, b and 7 more`."""
    return ", ".join(names[:most]) + (f" and {len(names) - most:,} more" if len(names) > most else "")


def pool_seeds(runs: Sequence[NamedRun]) -> list[NamedRun]:
    """Makes one run of those that differ only in their seed, so that no lucky seed is taken for a better recipe."""
    groups: dict[str, dict[int, NamedRun]] = {}
    for named in runs:
        seed = named.run.settings.seed
        groups.setdefault(named.name.removesuffix(f", seed {seed}"), {})[seed] = named
    return [_as_one(name, list(group.values())) for name, group in groups.items()]


def _as_one(name: str, repeats: list[NamedRun]) -> NamedRun:
    runs = tuple(named.run for named in repeats)
    return NamedRun(name, pooled(runs), seeds=runs) if len(runs) > 1 else repeats[0]


def _changes(preset: dict[str, Any], knobs: dict[str, Any]) -> list[str]:
    return [knob for knob, value in knobs.items() if knob not in preset or preset[knob] != value]


def _details(settings: RunSettings) -> list[str]:
    return [
        workflow_label(settings.workflow) if settings.workflow else "",
        "tuned prompts" if settings.prompts and not settings.cog else "",
        f"{settings.samples} samples" if settings.samples > 1 else "",
        f"seed {settings.seed}" if settings.seed else "",
    ]


def _told_apart(names: list[str], marks: list[str]) -> list[str]:
    counts = Counter(names)
    return [f"{name} ({mark})" if counts[name] > 1 and mark else name for name, mark in zip(names, marks, strict=True)]
