"""Which entrants race next. The answer depends only on the plan and the trials so far.

First comes the plan's opening. Then the leader with one knob changed, and when it has no such neighbour left, what
Optuna's TPE sampler suggests. Of either, those go first that used replies make nearly free.
"""

from collections.abc import Sequence

import optuna

from codecot.optimize.search.journal import as_optuna_trial, distributions, new_study
from codecot.optimize.search.plan import Plan
from codecot.optimize.search.ranking import leader_of
from codecot.optimize.search.spending import can_pay
from codecot.optimize.search.trial import Entrant, Trial, most_requests

_SUGGESTIONS = 3
# The share of repairs that are asked anew when they may start from another draft, or get other feedback.
_REPAIRS_UNSHARED = 0.25


def propose(plan: Plan, trials: Sequence[Trial]) -> list[Entrant]:
    """There are none once all have been tried that can be paid for."""
    tried = {trial.entrant for trial in trials}
    untried = [entrant for entrant in plan.entrants if entrant not in tried]
    if can_pay(trials, plan):
        for opening in plan.opening:
            if entrants := [entrant for entrant in opening if entrant not in tried]:
                return entrants
    else:
        untried = [e for e in untried if any(not _extra_requests(e, t.entrant) for t in _relatives(e, trials))]
    if not untried:
        return []
    leader = leader_of(trials, plan)
    neighbours = [entrant for entrant in untried if leader and len(entrant.differs_in(leader.entrant)) == 1]
    choices = neighbours or _suggestions(plan, trials, untried)
    return [min(choices, key=lambda entrant: (_expected_requests(entrant, trials, len(plan.course)), entrant.size))]


def _expected_requests(entrant: Entrant, trials: Sequence[Trial], tasks: int) -> float:
    """A rough count of new requests a task, by the relative that has paid for most."""
    alone = most_requests(entrant.recipe)
    return min(
        (
            (len(trial.marks) * _extra_requests(entrant, trial.entrant) + (tasks - len(trial.marks)) * alone) / tasks
            for trial in _relatives(entrant, trials)
        ),
        default=alone,
    )


def _relatives(entrant: Entrant, trials: Sequence[Trial]) -> list[Trial]:
    return [trial for trial in trials if trial.marks and trial.entrant.family == entrant.family]


def _extra_requests(entrant: Entrant, relative: Entrant) -> float:
    wanted, paid = entrant.recipe, relative.recipe
    departures = (wanted.ensemble != paid.ensemble) + (wanted.guard != paid.guard) + (wanted.examples != paid.examples)
    beyond = max(0, wanted.ensemble - paid.ensemble) + max(0, wanted.steps - paid.steps)
    return beyond + _REPAIRS_UNSHARED * departures * min(wanted.steps, paid.steps)


def _suggestions(plan: Plan, trials: Sequence[Trial], untried: Sequence[Entrant]) -> list[Entrant]:
    """They come from a copy of the study, so that the real one holds only what was run."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=(plan.seed * 1_000_003 + len(trials)) % 2**32)
    study, space = new_study(sampler=sampler), distributions(plan)
    study.add_trials(as_optuna_trial(trial, space) for trial in trials)
    wishes = [study.ask(space).params for _ in range(_SUGGESTIONS)]
    knobs = {entrant: entrant.knobs for entrant in untried}
    # A suggestion that has been tried stands for the nearest entrant that has not.
    return [min(untried, key=lambda entrant: sum(knobs[entrant][k] != v for k, v in wish.items())) for wish in wishes]
