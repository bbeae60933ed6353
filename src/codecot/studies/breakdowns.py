"""Splits a run's results: by the difficulty of their tasks, and by the model that was asked."""

from collections.abc import Mapping
from dataclasses import replace

from codecot.evaluation.datasets import Dataset
from codecot.exchange import Cost, Exchange, Record
from codecot.studies.results import Run

_USUAL_ORDER = {"easy": 0, "medium": 1, "hard": 2}


class Escalation(Record):
    """How much of a run's work the strong model did."""

    strong_model: str
    answers: int  # those for which it was asked
    cheap_cost: Cost
    strong_cost: Cost


def difficulties_of(dataset: Dataset, task_ids: list[str]) -> dict[str, str]:
    wanted = set(task_ids)
    return {p.task.task_id: p.difficulty for p in dataset.problems if p.difficulty and p.task.task_id in wanted}


def levels_of(difficulties: Mapping[str, str]) -> list[str]:
    """The difficulties that occur, easiest first."""
    return sorted(set(difficulties.values()), key=lambda level: (_USUAL_ORDER.get(level, len(_USUAL_ORDER)), level))


def by_difficulty(run: Run, difficulties: Mapping[str, str]) -> dict[str, Run]:
    """The part of `run` that is on the tasks of each difficulty."""

    def part(level: str) -> Run:
        task_ids = [task_id for task_id in run.settings.task_ids if difficulties.get(task_id) == level]
        results = [result for result in run.results if difficulties.get(result.task_id) == level]
        return replace(run, settings=run.settings.model_copy(update={"task_ids": task_ids}), results=results)

    return {level: part(level) for level in levels_of(difficulties)}


def escalation_of(run: Run) -> Escalation | None:
    """None for a run that has no strong model. The two costs add up to the run's."""
    strong = run.settings.strong_model
    if strong is None:
        return None
    exchanges = {(r.task_id, e.key): e for r in run.results for e in r.solution.exchanges}.values()

    def is_strong(exchange: Exchange) -> bool:
        return exchange.model == strong.name

    return Escalation(
        strong_model=strong.name,
        answers=sum(any(map(is_strong, result.solution.exchanges)) for result in run.results),
        cheap_cost=Cost.total(exchange.cost for exchange in exchanges if not is_strong(exchange)),
        strong_cost=Cost.total(exchange.cost for exchange in exchanges if is_strong(exchange)),
    )
