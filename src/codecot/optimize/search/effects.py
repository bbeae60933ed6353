"""Which knobs mattered, from pairs of trials that differ in one knob alone.

A race gives poor recipes few tasks and a sampler seldom returns to them, so scores averaged over trials would mislead.
"""

import itertools
from collections import defaultdict
from collections.abc import Sequence
from statistics import fmean

from codecot.exchange import Record
from codecot.optimize.search.trial import Trial
from codecot.recipe import Value
from codecot.studies.statistics import paired_interval


class Effect(Record):
    """The change in the pass rate when `knob` goes from `before` to `after`, over so many pairs and train tasks."""

    knob: str
    before: Value
    after: Value
    difference: float
    interval: tuple[float, float]
    pairs: int
    tasks: int

    @property
    def certain_part(self) -> float:
        """How far the interval keeps from zero; negative if it holds zero."""
        return max(self.interval[0], -self.interval[1])


def knob_effects(trials: Sequence[Trial]) -> list[Effect]:
    """Each knob's clearest contrast between two of its values, the clearest knob first."""
    contrasts: defaultdict[tuple[str, Value, Value], list[tuple[Trial, Trial]]] = defaultdict(list)
    for pair in itertools.combinations(trials, 2):
        knob, *others = pair[0].setup.differs_in(pair[1].setup)
        if not others and pair[0].tasks.keys() & pair[1].tasks.keys():
            before, after = pair if _is_lower(*pair, knob) else pair[::-1]
            contrasts[knob, before.setup.knobs[knob], after.setup.knobs[knob]].append((before, after))
    effects = [_effect(*contrast, pairs) for contrast, pairs in contrasts.items()]
    clearest: dict[str, Effect] = {}
    for effect in sorted(effects, key=lambda effect: (effect.certain_part, abs(effect.difference)), reverse=True):
        clearest.setdefault(effect.knob, effect)
    return list(clearest.values())


def _is_lower(one: Trial, other: Trial, knob: str) -> bool:
    ours, theirs = one.setup.knobs[knob], other.setup.knobs[knob]
    if isinstance(ours, int | float) and isinstance(theirs, int | float):
        return ours < theirs
    return (ours is not None, str(ours)) < (theirs is not None, str(theirs))


def _effect(knob: str, low: Value, high: Value, pairs: Sequence[tuple[Trial, Trial]]) -> Effect:
    changes: defaultdict[str, list[int]] = defaultdict(list)
    for before, after in pairs:
        for task in before.tasks.keys() & after.tasks.keys():
            changes[task].append(after.tasks[task].passed - before.tasks[task].passed)
    by_task = [fmean(each) for each in changes.values()]  # pairs share replies, so the task is the unit
    return Effect(
        knob=knob,
        before=low,
        after=high,
        difference=fmean(by_task),
        interval=paired_interval(by_task),
        pairs=len(pairs),
        tasks=len(by_task),
    )
