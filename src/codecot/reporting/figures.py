"""The numbers of an experiment, which its tables, plots and data files all show."""

import itertools
from collections.abc import Mapping, Sequence
from statistics import fmean, stdev
from typing import Any, NamedTuple

from codecot.models.request import Source
from codecot.reporting.published import published_for
from codecot.studies.answer import find_answer
from codecot.studies.audit import Audit
from codecot.studies.breakdowns import escalation_of
from codecot.studies.comparison import Comparison, compare
from codecot.studies.experiments import Cell, Experiment
from codecot.studies.names import recipe_name, study_runs
from codecot.studies.results import Run
from codecot.studies.statistics import interval
from codecot.studies.study import Study
from codecot.studies.summary import count_poor_replies, difficulty_figures, ks_of, model_versions, plus_figures

_FORMAT = {"format": "codecot-ablation", "version": 1}


class Score(NamedTuple):
    value: float
    interval: tuple[float, float]
    tasks: int


class Spread(NamedTuple):
    """pass@1 over the seeds that have one."""

    scores: dict[int, float]
    mean: float
    standard_deviation: float


class Pair(NamedTuple):
    """Two cells of one model, by their labels."""

    model: Source
    before: str
    after: str
    comparison: Comparison


class ModelPair(NamedTuple):
    """Two models in one cell."""

    label: str
    before: Source
    after: Source
    comparison: Comparison


def score_of(run: Run, k: int = 1) -> Score | None:
    """pass@k on the tasks that were answered; None if there are none."""
    scores = list(run.task_scores(k).values())
    return Score(fmean(scores), interval(scores), len(scores)) if scores else None


def spread_of(study: Study, model: Source, experiment: Experiment, label: str) -> Spread | None:
    """None unless at least two seeds are complete, since scores on different tasks would differ for that reason."""
    runs = {cell.seed: study.run_of(model, experiment, cell) for cell in experiment.repeats[label]}
    scores = {seed: run.pass_at() or 0.0 for seed, run in runs.items() if run.is_complete}
    return Spread(scores, fmean(scores.values()), stdev(scores.values())) if len(scores) > 1 else None


def paired(before: Run, after: Run) -> Comparison | None:
    return compare(before, after) if before.by_task().keys() & after.by_task().keys() else None


def comparisons_of(study: Study, experiment: Experiment) -> list[Pair]:
    labels = [(experiment.cells[first].label, experiment.cells[second].label) for first, second in experiment.pairs]
    return [
        Pair(model, before, after, comparison)
        for model in study.plan.models
        for before, after in labels
        if (comparison := paired(*(study.pooled_run(model, experiment, label) for label in (before, after))))
    ]


def model_comparisons_of(study: Study, experiment: Experiment) -> list[ModelPair]:
    """Each model against each other one, cell by cell."""
    return [
        ModelPair(label, before, after, comparison)
        for before, after in itertools.combinations(study.plan.models, 2)
        for label in experiment.repeats
        if (comparison := paired(*(study.pooled_run(model, experiment, label) for model in (before, after))))
    ]


def as_data(study: Study, experiments: Sequence[Experiment], audits: Mapping[str, Audit]) -> dict[str, Any]:
    """Scores are shares from 0 to 1, the published ones too. `audits` are by the name of a run's folder."""
    cells = [(each, cell, run) for each in experiments for cell, run in study.runs_of(each)]
    answer, plus = find_answer(study_runs(study, experiments)), study.on_plus(experiments)
    return {
        **_FORMAT,
        "dataset": study.plan.dataset_label,
        "dataset_sha256": study.plan.dataset_sha256,
        "complete": all(run.is_complete for _, _, run in cells),
        "answer": answer and answer.as_json(),
        "workflow": study.plan.workflow and study.plan.workflow.name,
        "model_versions": model_versions([run for _, _, run in cells]),
        "left_out": study.plan.left_out,
        "cells": [_cell(study, experiment, cell, run, audits) for experiment, cell, run in cells],
        "comparisons": _comparisons(study, experiments),
        "plus_comparisons": _comparisons(plus, experiments) if plus else [],
        "model_comparisons": [
            {"experiment": each.name, "cell": label, "from": before.name, "to": after.name} | comparison.as_json()
            for each in experiments
            for label, before, after, comparison in model_comparisons_of(study, each)
        ],
        "seeds": [
            {"experiment": each.name, "model": model.name, "cell": label} | spread._asdict()
            for each in experiments
            for model, label in itertools.product(study.plan.models, each.repeats)
            if (spread := spread_of(study, model, each, label))
        ],
        "published": [
            {"experiment": each.name, "model": model, "cell": cell.label, "k": k, "score": round(figure / 100, 4)}
            for each in experiments
            for (model, k), figures in published_for(each).items()
            for cell, figure in zip(each.cells, figures, strict=False)
        ],
    }


def _comparisons(study: Study, experiments: Sequence[Experiment]) -> list[dict[str, Any]]:
    return [
        {"experiment": each.name, "model": model.name, "from": before, "to": after} | comparison.as_json()
        for each in experiments
        for model, before, after, comparison in comparisons_of(study, each)
    ]


def _cell(study: Study, experiment: Experiment, cell: Cell, run: Run, audits: Mapping[str, Audit]) -> dict[str, Any]:
    name, model = study.plan.run_name(run.settings), run.settings.model
    scores = {f"pass@{k}": score_of(run, k) for k in ks_of(experiment.samples)}
    plus, escalation = study.plus_of(run), escalation_of(run)
    return {
        "experiment": experiment.name,
        "model": model.name,
        "cell": cell.label,
        "name": cell.cog or recipe_name(cell.recipe),
        "recipe": dict(cell.recipe),
        "seed": cell.seed,
        "temperature": (cell.recipe.temperature or model.sampling.temperature) if experiment.samples > 1 else 0.0,
        "tasks": len(run.by_task()),
        "samples": len(run.results),
        "passed": run.passed,
        "missing": run.missing,
        **{metric: score and score.value for metric, score in scores.items()},
        "intervals": {metric: score and score.interval for metric, score in scores.items()},
        "by_difficulty": difficulty_figures(run, study.plan.difficulties),
        "plus": plus and plus_figures(run, plus),
        **count_poor_replies([run]),
        "cost": run.cost.model_dump() if run.results else None,
        "escalation": escalation and escalation.model_dump(),
        "audit": audits[name].model_dump(mode="json") if name in audits else None,
        "run": f"runs/{name}",
    }
