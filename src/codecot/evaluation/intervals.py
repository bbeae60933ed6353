"""How far a score could move on other tasks of the same kind. A closed form, so that `codecot score` starts fast."""

import math
from collections.abc import Sequence

Z_95 = 1.959963984540054  # the normal distribution's 97.5th percentile


def interval(scores: Sequence[float], weights: Sequence[float] | None = None) -> tuple[float, float]:
    """The 95% interval of a mean of per-task scores, each from 0 to 1. For scores of 0 or 1 it is Wilson's.

    Fractional scores spread less than coin flips do, so they get Wilson's interval for the number of flips that would
    be as precise. The task stays the unit: more samples of the same tasks cannot shrink it to nothing.
    `weights` are for a pooled share, to which some tasks bring more items than others.
    """
    if not scores:
        return 0.0, 1.0
    tasks = len(scores)
    scale = tasks / math.fsum(weights) if weights else 1.0
    weighted = [(score, weight * scale) for score, weight in zip(scores, weights or [1.0] * tasks, strict=True)]
    mean = min(1.0, math.fsum(score * weight for score, weight in weighted) / tasks)
    spread = math.fsum((weight * (score - mean)) ** 2 for score, weight in weighted)
    # Wilson's imagined tasks, half solved and half not, keep a few equal scores from looking certain.
    imagined = Z_95**2 / 4
    return _wilson(mean, tasks * (tasks * mean * (1 - mean) + imagined) / (spread + imagined))


def _wilson(share: float, trials: float) -> tuple[float, float]:
    centre = (share * trials + Z_95**2 / 2) / (trials + Z_95**2)
    margin = Z_95 * math.sqrt(trials * share * (1 - share) + Z_95**2 / 4) / (trials + Z_95**2)
    return centre - margin if share > 0 else 0.0, centre + margin if share < 1 else 1.0
