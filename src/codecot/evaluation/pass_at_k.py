"""The unbiased estimator of pass@k (Chen et al., 2021)."""

import math

from codecot.errors import InputError


def pass_at_k(samples: int, passed: int, k: int) -> float:
    """The chance that at least one of `k` samples passes, when they are drawn from `samples` of which `passed` do."""
    if not 1 <= k <= samples:
        raise InputError(f"pass@{k} cannot be estimated from {samples} samples: k must be from 1 to {samples}.")
    if not 0 <= passed <= samples:
        raise ValueError(f"{passed} of {samples} samples cannot have passed")
    draws = math.comb(samples, k)
    return (draws - math.comb(samples - passed, k)) / draws
