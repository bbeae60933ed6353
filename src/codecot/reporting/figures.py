"""The numbers of an experiment, which its tables, plots and data files all show."""

from collections.abc import Mapping
from statistics import fmean
from typing import Any, NamedTuple

from codecot.models.request import Source
from codecot.reporting.published import PUBLISHED
from codecot.studies.audit import Audit
from codecot.studies.comparison import Comparison, compare
from codecot.studies.experiments import Cell, Experiment
from codecot.studies.results import Run
from codecot.studies.statistics import interval
from codecot.studies.study import Study

_FORMAT = {"format": "codecot-ablation", "version": 1}


class Score(NamedTuple):
    value: float
    interval: tuple[float, float]
    tasks: int


class Pair(NamedTuple):
    model: Source
    before: Cell
    after: Cell
    comparison: Comparison


def ks_of(experiment: Experiment) -> list[int]:
    return [k for k in (1, 5, 10, 100) if k <= experiment.samples]


def score_of(run: Run, k: int = 1) -> Score | None:
    """pass@k on the tasks that were answered; None if there are none."""
    scores = list(run.task_scores(k).values())
    return Score(fmean(scores), interval(scores), len(scores)) if scores else None


def comparisons_of(study: Study, experiment: Experiment) -> list[Pair]:
    pairs = []
    for model in study.plan.models:
        for indexes in experiment.pairs:
            first, second = (experiment.cells[index] for index in indexes)
            before, after = study.run_of(model, experiment, first), study.run_of(model, experiment, second)
            if before.by_task().keys() & after.by_task().keys():
                pairs.append(Pair(model, first, second, compare(before, after)))
    return pairs


def as_data(study: Study, experiment: Experiment, audits: Mapping[str, Audit]) -> dict[str, Any]:
    """Scores are shares from 0 to 1, the published ones too. `audits` are by the name of a run's folder."""
    runs = list(study.runs_of(experiment))
    return {
        **_FORMAT,
        "dataset": study.plan.dataset_label,
        "dataset_sha256": study.plan.dataset_sha256,
        "complete": all(run.is_complete for _, run in runs),
        "cells": [_cell(study, experiment, cell, run, audits) for cell, run in runs],
        "comparisons": [
            {"experiment": experiment.name, "model": model.name, "from": before.label, "to": after.label}
            | comparison.as_json()
            for model, before, after, comparison in comparisons_of(study, experiment)
        ],
        "published": [
            {"experiment": experiment.name, "model": model, "cell": cell.label, "k": k, "score": round(figure / 100, 4)}
            for (model, k), figures in PUBLISHED.get(experiment.name, {}).items()
            for cell, figure in zip(experiment.cells, figures, strict=False)
        ],
    }


def _cell(study: Study, experiment: Experiment, cell: Cell, run: Run, audits: Mapping[str, Audit]) -> dict[str, Any]:
    name, model = study.plan.run_name(run.settings), run.settings.model
    scores = {f"pass@{k}": score_of(run, k) for k in ks_of(experiment)}
    return {
        "experiment": experiment.name,
        "model": model.name,
        "cell": cell.label,
        "recipe": cell.recipe.model_dump(),
        "temperature": model.sampling.temperature if experiment.samples > 1 else 0.0,
        "tasks": len(run.by_task()),
        "samples": len(run.results),
        "passed": run.passed,
        "missing": run.missing,
        **{metric: score and score.value for metric, score in scores.items()},
        "intervals": {metric: score and score.interval for metric, score in scores.items()},
        "cost": run.cost.model_dump() if run.results else None,
        "audit": audits[name].model_dump(mode="json") if name in audits else None,
        "run": f"runs/{name}",
    }
