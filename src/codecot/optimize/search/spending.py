"""When a search stops paying for new replies, before its allowance forces it to."""

from collections.abc import Sequence

from codecot.optimize.search.plan import Plan
from codecot.optimize.search.trial import Trial

# It pays this share of the allowance, and at least so many requests, in the hope of a higher pass count.
_PATIENCE = 0.1
_LEAST_PATIENCE = 100


def has_stalled(trials: Sequence[Trial], plan: Plan) -> bool:
    """The opening is not held against a search, and a space small enough to try in full never stalls."""
    if len(plan.entrants) <= plan.trials:
        return False
    opening = {entrant for entrants in plan.opening for entrant in entrants}
    best, paid_in_vain = -1.0, 0
    for trial in trials:
        paid_in_vain += 0 if trial.entrant in opening else len(trial.replies)
        if trial.finished and plan.affords(trial.cost) and trial.quality > best:
            best, paid_in_vain = trial.quality, 0
    return paid_in_vain > max(_LEAST_PATIENCE, _PATIENCE * plan.allowance_for("train"))


def can_pay(trials: Sequence[Trial], plan: Plan) -> bool:
    return not has_stalled(trials, plan) and all(trial.ending != "allowance spent" for trial in trials)
