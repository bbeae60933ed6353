"""Scores and costs with their 95% intervals, and the test that decides whether a change is noise.

The task is the unit throughout, so more samples of the same tasks cannot shrink an interval to nothing. Nothing heavy
is imported here, which lets `codecot score` start fast.
"""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from statistics import fmean, median
from typing import Any, NamedTuple

from codecot.errors import InputError
from codecot.exchange import Cost

_SIGNIFICANCE = 0.05
_Z = 1.959963984540054  # the normal distribution's 97.5th percentile


class Mean(NamedTuple):
    """A mean over tasks, with its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def interval(self) -> tuple[float, float]:
        return self.low, self.high

    def __str__(self) -> str:
        return f"{self.value:.1%} (95% interval {100 * self.low:.1f} to {100 * self.high:.1f})"


def pass_at_k(samples: int, passed: int, k: int) -> float:
    """Estimates, without bias, the chance that one of `k` samples passes (Chen et al., 2021)."""
    if not 1 <= k <= samples:
        raise InputError(f"pass@{k} cannot be estimated from {samples} samples: k must be from 1 to {samples}.")
    if not 0 <= passed <= samples:
        raise ValueError(f"{passed} of {samples} samples cannot have passed")
    draws = math.comb(samples, k)
    return (draws - math.comb(samples - passed, k)) / draws


def pass_rate(scores: Sequence[float], weights: Sequence[float] | None = None) -> Mean:
    """Averages per-task scores, each from 0 to 1. For scores of 0 or 1 the interval is Wilson's.

    Fractional scores spread less than coin flips do, so they get Wilson's interval for the number of flips that would
    be as precise. `weights` are for a pooled share, to which some tasks bring more items than others.
    """
    if not scores:
        return Mean(0.0, 0.0, 1.0)
    tasks, weights = len(scores), weights or [1.0] * len(scores)
    mean, usual_weight = min(1.0, fmean(scores, weights)), fmean(weights)
    spread = math.fsum((w / usual_weight * (score - mean)) ** 2 for score, w in zip(scores, weights, strict=True))
    # Wilson's imagined tasks, half solved and half not, keep a few equal scores from looking certain.
    imagined = _Z**2 / 4
    flips = tasks * (tasks * mean * (1 - mean) + imagined) / (spread + imagined)
    centre = (mean * flips + _Z**2 / 2) / (flips + _Z**2)
    margin = _Z * math.sqrt(flips * mean * (1 - mean) + imagined) / (flips + _Z**2)
    return Mean(mean, centre - margin if mean > 0 else 0.0, centre + margin if mean < 1 else 1.0)


def mean_cost(costs: Sequence[float]) -> Mean:
    """Averages per-task costs. A few hard tasks often make most of the bill, so the interval allows for skew.

    Each bound is a quantile of the Bayesian bootstrap, worked out from its first three moments, with one imagined
    task more: as cheap as the cheapest for the lower bound, and as dear as the dearest for the upper.
    """

    def bound(values: list[float], z: float) -> float:
        mean, count = fmean(values), len(values)
        variance = fmean((value - mean) ** 2 for value in values) / (count + 1)
        third = 2 * fmean((value - mean) ** 3 for value in values) / ((count + 1) * (count + 2))
        return mean + z * math.sqrt(variance) + (third / variance * (z**2 - 1) / 6 if variance else 0)

    return Mean(fmean(costs), max(0.0, bound([*costs, min(costs)], -_Z)), bound([*costs, max(costs)], _Z))


def percentile(values: Sequence[float], share: float) -> float:
    """Returns the smallest of `values` that at least `share` of them do not exceed."""
    return sorted(values)[max(0, math.ceil(share * len(values)) - 1)]


def dollars(amount: float) -> str:
    """Writes cents, and more digits for an amount below a dollar, so that cheap models can be told apart."""
    return f"{amount:,.2f}" if amount >= 1 or not amount else f"{amount:.{3 if amount >= 0.01 else 5}f}"


class UnitCost:
    """What one answer costs, with 95% intervals over the tasks. Its seconds are those that its requests took.

    It takes the cost of each answer, by task. Each is charged in full, even where samples shared their tests.
    """

    def __init__(self, tasks: Sequence[Sequence[Cost]]) -> None:
        totals = [(Cost.total(answers), len(answers)) for answers in tasks]
        prices = [1000 * total.dollars / count for total, count in totals if total.dollars is not None]
        seconds = [answer.seconds for answers in tasks for answer in answers]
        self.tokens = mean_cost([total.tokens / count for total, count in totals])
        self.dollars = mean_cost(prices) if len(prices) == len(totals) else None  # for 1,000 answers
        self.median_seconds, self.p95_seconds = median(seconds), percentile(seconds, 0.95)
        self.unit, self.each = ("answer", "an answer") if len(seconds) > len(tasks) else ("task", "a task")
        self.rank = self.dollars.value if self.dollars else 0, self.tokens.value  # sorts the cheapest first

    def as_json(self) -> dict[str, Any]:
        return {
            "tokens_a_task": self.tokens.value,
            "tokens_a_task_interval": self.tokens.interval,
            "dollars_per_1000_tasks": self.dollars and self.dollars.value,
            "dollars_per_1000_tasks_interval": self.dollars and self.dollars.interval,
            "median_seconds": self.median_seconds,
            "p95_seconds": self.p95_seconds,
        }

    def __str__(self) -> str:
        if self.dollars and self.dollars.value:
            (value, low, high), unit = (f"${dollars(amount)}" for amount in self.dollars), f"for 1,000 {self.unit}s"
        else:
            (value, low, high), unit = (f"{tokens:,.0f}" for tokens in self.tokens), f"tokens {self.each}"
        return f"{value} {unit}" + f" (95% interval {low} to {high})" * (low != high)


class PairedTest:
    """Decides whether per-task changes of score, each from -1 to 1, are more than noise.

    It weighs the tasks at random, as the Bayesian bootstrap does, adds one imagined task that went the other way, and
    asks how often the mean change is then gone. With one sample a task, that is the exact McNemar test. The interval
    holds every change that the same test cannot rule out, so it leaves out zero exactly when p is below 0.05.
    """

    def __init__(self, changes: Iterable[float]) -> None:
        changes = [float(change) for change in changes]
        self.difference = mean if abs(mean := fmean(changes)) > 1e-14 else 0.0  # a rounding error is no change
        self._rises = Counter(round(change, 14) for change in changes)
        self._falls = Counter({-change: count for change, count in self._rises.items()})
        # The imagined task moves as far as any did. In simulation, less than a half gave intervals that were too short.
        self._imagined = max(0.5, *map(abs, changes)) if any(changes) else 1.0

    @property
    def name(self) -> str:
        return "exact McNemar test" if self._rises.keys() <= {-1, 0, 1} else "paired bootstrap test"

    @cached_property
    def p(self) -> float:
        return min(1.0, 2 * self._chance_of_at_most(0.0, self._rises if self.difference > 0 else self._falls))

    @cached_property
    def interval(self) -> tuple[float, float]:
        return self._lower_bound(self._rises), -self._lower_bound(self._falls)

    @property
    def within_noise(self) -> bool:
        return self.p >= _SIGNIFICANCE

    def may_be_luck(self, tries: int) -> bool:
        """Says whether a change beyond noise would be within it as the best of `tries` (Bonferroni's correction)."""
        return not self.within_noise and self.p * tries >= _SIGNIFICANCE

    @property
    def verdict(self) -> str:
        return "within noise" if self.within_noise else "real gain" if self.difference > 0 else "real loss"

    def change(self) -> str:
        """For example `+8.5 points (95% interval +3.2 to +14.3)`."""
        low, high = self.interval
        return f"{100 * self.difference:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f})"

    def noise(self) -> str:
        """For example `beyond noise (p = 0.004)`."""
        return f"{'within' if self.within_noise else 'beyond'} noise ({self.p_text})"

    @property
    def p_text(self) -> str:
        return "p < 0.001" if self.p < 0.001 else f"p = {self.p:.3f}"

    @property
    def p_figure(self) -> str:
        """For a table: `0.004`, or `<0.001`."""
        return "<0.001" if self.p < 0.001 else f"{self.p:.3f}"

    def _lower_bound(self, changes: Counter[float]) -> float:
        """Bisects. The first mean that it tries is zero, which is the test itself."""
        low, high = -self._imagined, self._imagined
        for _ in range(24):
            middle = (low + high) / 2
            low, high = (
                (middle, high) if self._chance_of_at_most(middle, changes) < _SIGNIFICANCE / 2 else (low, middle)
            )
        return (low + high) / 2

    def _chance_of_at_most(self, mean: float, changes: Counter[float]) -> float:
        """Returns the chance that the randomly weighted mean of `changes` and one imagined loss is at most `mean`.

        That is the chance that a sum of exponential variables, each scaled by a change less `mean`, is at most zero.
        It is found by inverting the sum's Laplace transform along the line through its saddle point.
        """
        import numpy

        scales = numpy.array([-1.0, *((change - mean) / (self._imagined + mean) for change in changes)])
        counts = numpy.array([1, *changes.values()])

        def log_integrand(points: Any) -> Any:
            return -(numpy.log1p(numpy.outer(points, scales)) * counts).sum(axis=1) - numpy.log(points)

        reals = 1 / (1 + numpy.exp(numpy.linspace(-12, 12, 200)))
        step = 0.15
        heights = numpy.exp(numpy.arange(-40, 30, step))
        integrand = numpy.exp(log_integrand(reals[log_integrand(reals).argmin()] + 1j * heights))
        return float(f"{(integrand.real * heights).sum() * step / math.pi:.9g}")  # only so many digits are exact
