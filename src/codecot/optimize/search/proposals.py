"""Which entrant to try next. The answer depends only on the plan and the trials so far.

1. The smallest recipe of each family. It costs one draft a task, which all its family shares.
2. The largest recipe of each family, the most promising family first. Knobs that help only together show here, and
   it pays for most of what its smaller relatives ask.
3. The leader with one knob changed, those first that used replies make nearly free.
4. When the leader has no such neighbour left, the cheapest of a few suggestions by Optuna's TPE sampler.
"""

from collections.abc import Sequence

import optuna

from codecot.optimize.search.journal import as_optuna_trial, distributions, new_study
from codecot.optimize.search.plan import Plan
from codecot.optimize.search.ranking import ranked
from codecot.optimize.search.trial import Entrant, Trial, most_requests

# The opening ends early when it has taken this share of the allowance.
_OPENING_SHARE = 2 / 3
_SUGGESTIONS = 3


def propose(plan: Plan, trials: Sequence[Trial]) -> Entrant | None:
    """None once every entrant has been tried."""
    tried = {trial.entrant for trial in trials}
    untried = [entrant for entrant in plan.entrants if entrant not in tried]
    if not untried:
        return None
    if opening := [entrant for entrant in _opening(plan, trials) if entrant not in tried]:
        return opening[0]
    choices = _neighbours(plan, trials, untried) or _suggestions(plan, trials, untried)
    return min(choices, key=lambda entrant: (expected_requests(entrant, trials, len(plan.course)), entrant.size))


def expected_requests(entrant: Entrant, trials: Sequence[Trial], tasks: int) -> float:
    """A rough count of new requests a task, by the relative that has paid for most. Zero is exact."""
    recipe = entrant.recipe
    expected = [float(most_requests(recipe))]
    for trial in trials:
        if trial.entrant.family == entrant.family:
            paid = trial.entrant.recipe
            # Repairs are shared only as long as they start from the same draft and get the same feedback.
            departures = len({"ensemble", "guard", "examples"} & set(entrant.differs_in(trial.entrant)))
            beyond = max(0, recipe.ensemble - paid.ensemble) + max(0, recipe.steps - paid.steps)
            beyond_or_aside = beyond + departures * (0.1 + min(recipe.steps, paid.steps)) / 4
            covered = len(trial.marks) / tasks
            expected.append(covered * beyond_or_aside + (1 - covered) * expected[0])
    return min(expected)


def _opening(plan: Plan, trials: Sequence[Trial]) -> list[Entrant]:
    families: dict[object, list[Entrant]] = {}
    for entrant in plan.entrants:
        families.setdefault(entrant.family, []).append(entrant)
    smallest = [members[0] for members in families.values()]
    if len(trials) < len(smallest):
        return smallest
    if sum(len(trial.replies) for trial in trials) > _OPENING_SHARE * plan.allowance_for("train"):
        return []
    first = trials[: len(smallest)]
    promising: list[Trial] = ranked([trial for trial in first if trial.finished])
    promising += sorted((trial for trial in first if trial.ending == "outrun"), key=lambda trial: -len(trial.marks))
    return [families[trial.entrant.family][-1] for trial in promising if plan.affords(trial.cost)]


def _neighbours(plan: Plan, trials: Sequence[Trial], untried: Sequence[Entrant]) -> list[Entrant]:
    leaders = ranked([trial for trial in trials if trial.finished and plan.affords(trial.cost)])[:1]
    return [entrant for entrant in untried for leader in leaders if len(entrant.differs_in(leader.entrant)) == 1]


def _suggestions(plan: Plan, trials: Sequence[Trial], untried: Sequence[Entrant]) -> list[Entrant]:
    """They come from a copy of the study, so that the real one holds only what was run."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=(plan.seed * 1_000_003 + len(trials)) % 2**32)
    study, space = new_study(sampler=sampler), distributions(plan)
    study.add_trials(as_optuna_trial(trial, space) for trial in trials)
    wishes = [study.ask(space).params for _ in range(_SUGGESTIONS)]
    knobs = {entrant: entrant.knobs for entrant in untried}
    # A suggestion that has been tried stands for the nearest entrant that has not.
    return [min(untried, key=lambda entrant: sum(knobs[entrant][k] != v for k, v in wish.items())) for wish in wishes]
