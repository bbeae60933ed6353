"""Which setups race next. The answer depends only on the settings and the trials so far.

First comes the opening, and its best prompt with ever more drafts. Then the leader with one knob changed, and when it
has no such neighbour left, what Optuna's TPE sampler suggests. Of either, the cheapest goes first.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import optuna

from codecot.optimize.search.ranking import leader_of
from codecot.optimize.search.settings import SearchSettings
from codecot.optimize.search.spending import can_pay
from codecot.optimize.search.trial import Setup, Trial
from codecot.optimize.search.trial_store import as_optuna_trial, distributions, new_study
from codecot.optimize.sharing import extra_requests, is_new_ground, most_requests

_SUGGESTIONS = 3


def propose(settings: SearchSettings, trials: Sequence[Trial]) -> list[Setup]:
    """There are none once all have been tried that can be paid for."""
    tried, is_paying = {trial.setup for trial in trials}, can_pay(trials, settings)
    for race in [*settings.opening, *_more_drafts(settings, trials)] if is_paying else []:
        if setups := [setup for setup in race if setup not in tried]:
            return setups

    def new_requests(setup: Setup) -> float:
        return _expected_requests(setup, trials, len(settings.train_order))

    leader = leader_of(trials, settings)
    choices = [setup for setup in _around(settings, leader.setup.knobs, 1) if setup not in tried] if leader else []
    if is_paying:
        recipes = [setup.recipe for setup in tried]
        free = [setup for setup in choices if not new_requests(setup)]
        new_ground = [setup for setup in choices if is_new_ground(setup.recipe, recipes)]
        choices = free or new_ground or choices or _suggestions(settings, trials, tried)
    else:
        choices = [setup for setup in choices if not new_requests(setup)]
    return [min(choices, key=lambda setup: (new_requests(setup), setup.size))] if choices else []


def _more_drafts(settings: SearchSettings, trials: Sequence[Trial]) -> list[list[Setup]]:
    best = leader_of([trial for trial in trials if trial.setup in settings.resampling], settings)
    if best is None:
        return []
    model, space = best.setup.model, settings.space
    larger = [
        space.recipe(best.setup.knobs | {"ensemble": n}) for n in space.ensembles if n > best.setup.recipe.ensemble
    ]
    return [[Setup(model=model, recipe=recipe)] for recipe in larger if recipe]


def _around(settings: SearchSettings, knobs: Mapping[str, Any], most_changes: int | None = None) -> Iterator[Setup]:
    """By rising number of changed knobs. Another model is one change."""
    names = [model.name for model in settings.models]
    own = knobs.get("model", names[0])
    if recipe := settings.space.recipe(knobs):
        yield from (Setup(model=name, recipe=recipe) for name in sorted(names, key=lambda name: name != own))
    for recipe in settings.space.around(knobs, most_changes):
        yield from (Setup(model=name, recipe=recipe) for name in (names if most_changes is None else [own]))


def _expected_requests(setup: Setup, trials: Sequence[Trial], tasks: int) -> float:
    """A rough count of new requests a task, by the relative that has paid for most."""
    alone = most_requests(setup.recipe)
    relatives = [trial for trial in trials if trial.tasks and trial.setup.family == setup.family]
    return min(
        (
            (len(t.tasks) * extra_requests(setup.recipe, t.setup.recipe) + (tasks - len(t.tasks)) * alone) / tasks
            for t in relatives
        ),
        default=alone,
    )


def _suggestions(settings: SearchSettings, trials: Sequence[Trial], tried: set[Setup]) -> list[Setup]:
    """They come from a copy of the study, so that the real one holds only what was run."""
    sampler = optuna.samplers.TPESampler(n_startup_trials=0, seed=(settings.seed * 1_000_003 + len(trials)) % 2**32)
    study, space = new_study(sampler=sampler), distributions(settings)
    study.add_trials(as_optuna_trial(trial, space) for trial in trials)
    wishes = [study.ask(space).params for _ in range(_SUGGESTIONS)]
    # A suggestion that has been tried stands for the nearest setup that has not.
    nearest = [next((setup for setup in _around(settings, wish) if setup not in tried), None) for wish in wishes]
    return [setup for setup in nearest if setup]
