"""Which entrants are best."""

from collections.abc import Sequence
from typing import TypeVar

from codecot.optimize.search.plan import Plan
from codecot.optimize.search.trial import Sheet, Trial

_FINALISTS = 3

AnySheet = TypeVar("AnySheet", bound=Sheet)


def ranked(sheets: Sequence[AnySheet]) -> list[AnySheet]:
    """Most passes first, and of equals the cheaper. Only the tasks that all of them could be asked count."""
    if not sheets:
        return []
    shared = set.intersection(*(set(sheet.marks) for sheet in sheets))

    def rank(sheet: Sheet) -> tuple[float, float, int, tuple[int, ...]]:
        fair = sheet.on(shared) if shared else sheet
        return -fair.quality, fair.cost, len(sheet.unasked), sheet.entrant.size

    return sorted(sheets, key=rank)


def eligible(trials: Sequence[Trial], plan: Plan) -> list[Trial]:
    return [trial for trial in trials if trial.finished and plan.affords(trial.cost)]


def leader_of(trials: Sequence[Trial], plan: Plan) -> Trial | None:
    return next(iter(ranked(eligible(trials, plan))), None)


def pareto_front(trials: Sequence[Trial]) -> list[Trial]:
    """Of the trials that finished, each that beats all cheaper ones. The cheapest comes first."""
    front: list[Trial] = []
    for trial in sorted((t for t in trials if t.finished), key=lambda t: (t.cost, -t.quality, t.entrant.size)):
        if not front or trial.quality > front[-1].quality:
            front.append(trial)
    return front


def finalists(trials: Sequence[Trial]) -> list[Trial]:
    """The best few that differ in which tasks they pass, and the largest recipe that passes what the leader does.

    Train cannot tell that one from the leader, but val may need its further drafts and steps.
    """
    alike: dict[frozenset[str], list[Trial]] = {}
    for trial in ranked(trials):
        alike.setdefault(frozenset(task for task, mark in trial.marks.items() if mark.passed), []).append(trial)
    groups = list(alike.values())[:_FINALISTS]
    chosen = [group[0] for group in groups]
    largest = max(groups[0], key=lambda trial: trial.entrant.size)
    return chosen if largest is chosen[0] else [*chosen, largest]
