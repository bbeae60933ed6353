"""Which setups are best."""

from collections.abc import Sequence

from codecot.optimize.search.pools import AnyScores
from codecot.optimize.search.settings import SearchSettings
from codecot.optimize.search.trial import Trial

_FINALISTS = 3


def ranked(everything: Sequence[AnyScores]) -> list[AnyScores]:
    """Most expected passes first, and of equals the cheaper. Only the tasks that all of them could be asked count."""
    if not everything:
        return []
    shared = set.intersection(*(set(scores.tasks) for scores in everything))

    def rank(scores: AnyScores) -> tuple[float, float, int, tuple[int, ...]]:
        fair = scores.on(shared) if 0 < len(shared) < len(scores.tasks) else scores
        return -fair.expected / len(fair.tasks), fair.cost, len(scores.unasked), scores.setup.size

    return sorted(everything, key=rank)


def eligible(trials: Sequence[Trial], settings: SearchSettings) -> list[Trial]:
    return [trial for trial in trials if trial.finished and settings.affords(trial.cost)]


def leader_of(trials: Sequence[Trial], settings: SearchSettings) -> Trial | None:
    return next(iter(ranked(eligible(trials, settings))), None)


def pareto_front(trials: Sequence[Trial]) -> list[Trial]:
    """Of the trials that finished, each that beats all cheaper ones. The cheapest comes first."""
    front: list[Trial] = []
    for trial in sorted((t for t in trials if t.finished), key=lambda t: (t.cost, -t.quality, t.setup.size)):
        if not front or trial.quality > front[-1].quality:
            front.append(trial)
    return front


def finalists(trials: Sequence[Trial], settings: SearchSettings) -> list[Trial]:
    """The trials that run on val, in the order in which the allowance goes to them.

    They are the best few that differ in which tasks they pass, the best named strategy, the best of another family
    than the leader's, and for each of the best few the largest relative that passes the same tasks. Train cannot tell
    those two apart, but val may need the further drafts and steps.
    """
    in_order = ranked(trials)
    alike: dict[frozenset[str], list[Trial]] = {}
    for trial in in_order:
        alike.setdefault(frozenset(task for task, score in trial.tasks.items() if score.passed), []).append(trial)
    leaders, *others = list(alike.values())[:_FINALISTS]
    chosen = [
        leaders[0],
        *[trial for trial in in_order if trial.setup in settings.strategies][:1],
        *(group[0] for group in others),
        *[trial for trial in in_order if trial.setup.family != leaders[0].setup.family][:1],
        *(_largest_relative(group) for group in [leaders, *others]),
    ]
    return list({trial.setup: trial for trial in chosen}.values())


def _largest_relative(alike: Sequence[Trial]) -> Trial:
    return max((trial for trial in alike if trial.setup.family == alike[0].setup.family), key=lambda t: t.setup.size)
