"""Intervals and exact tests. The task is the unit throughout. SciPy is imported only by the tests that need it."""

import math
from collections.abc import Sequence
from fractions import Fraction

from codecot.evaluation.intervals import Z_95, interval

__all__ = ["interval", "mcnemar", "p_in_words", "paired_interval", "paired_test", "with_interval"]

# The permutation test counts every possible sum of the differences, and so it needs them on a grid of modest size.
_FINEST_GRID = 1000


def with_interval(share: float, bounds: Sequence[float]) -> str:
    """For example `67.1% (95% interval 59.6 to 73.8)`."""
    return f"{share:.1%} (95% interval {100 * bounds[0]:.1f} to {100 * bounds[1]:.1f})"


def p_in_words(p: float) -> str:
    return "p < 0.001" if p < 0.001 else f"p = {p:.3f}"


def paired_interval(differences: Sequence[float]) -> tuple[float, float]:
    """Bonett and Price's 95% interval of the mean of per-task differences, each from -1 to 1.

    It imagines one more task fixed and one more broken, so two runs that agree on every task still leave room.
    """
    padded = [*differences, 1.0, -1.0]
    mean = math.fsum(padded) / len(padded)
    margin = Z_95 * math.sqrt(math.fsum((difference - mean) ** 2 for difference in padded)) / len(padded)
    return max(-1.0, mean - margin), min(1.0, mean + margin)


def paired_test(differences: Sequence[Fraction], *, equal_samples: bool = True) -> tuple[str, float]:
    """The name and the two-sided p of the test that fits these per-task differences.

    Flipping a sign swaps a task's two sides, which is exact only where they have equally many samples.
    """
    grid = math.lcm(*(difference.denominator for difference in differences))
    if grid == 1 and equal_samples:
        return "exact McNemar test", mcnemar(sum(d > 0 for d in differences), sum(d < 0 for d in differences))
    steps = [round(difference * min(grid, _FINEST_GRID)) for difference in differences]
    kind = "exact" if equal_samples and grid <= _FINEST_GRID else "approximate"
    return f"{kind} paired permutation test", _sign_flips([step for step in steps if step])


def mcnemar(fixed: int, broken: int) -> float:
    """The chance of a split at least this uneven, were each change a coin flip."""
    from scipy.special import bdtr

    return 1.0 if fixed == broken else min(1.0, 2 * float(bdtr(min(fixed, broken), fixed + broken, 0.5)))


def _sign_flips(steps: Sequence[int]) -> float:
    """McNemar's test for changes of any size: the chance of so large a sum, were each sign a coin flip."""
    import numpy

    smaller_side = min(sum(step for step in steps if step > 0), -sum(step for step in steps if step < 0))
    chances = numpy.zeros(smaller_side + 1)  # that the steps given a minus add up to 0, 1, 2...
    chances[0] = 1.0
    for size in map(abs, steps):
        chances[size:] = chances[size:] + chances[:-size]
        chances /= 2
    return min(1.0, 2 * float(chances.sum()))
