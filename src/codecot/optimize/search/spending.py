"""When a search stops paying for new replies, before its allowance forces it to."""

from collections.abc import Sequence

from codecot.optimize.search.settings import SearchSettings
from codecot.optimize.search.trial import Trial
from codecot.optimize.sharing import is_new_ground

# It pays this share of the allowance, and at least so many requests, in the hope of a higher score.
_PATIENCE = 0.05
_LEAST_PATIENCE = 50


def has_stalled(trials: Sequence[Trial], settings: SearchSettings) -> bool:
    """The opening and new ground are not held against a search, and a space that `trials` covers never stalls."""
    if settings.setups_in_space <= settings.trials:
        return False
    opening = {setup for race in settings.opening for setup in race}
    best, paid_in_vain = -1.0, 0
    for number, trial in enumerate(trials):
        earlier = [each.setup.recipe for each in trials[:number]]
        if trial.replies and not (trial.setup in opening or is_new_ground(trial.setup.recipe, earlier)):
            paid_in_vain += len(trial.replies)
        if trial.finished and settings.affords(trial.cost) and trial.quality > best:
            best, paid_in_vain = trial.quality, 0
    return paid_in_vain > max(_LEAST_PATIENCE, _PATIENCE * settings.allowance_for("train"))


def can_pay(trials: Sequence[Trial], settings: SearchSettings) -> bool:
    return not has_stalled(trials, settings) and all(trial.ending != "allowance spent" for trial in trials)
