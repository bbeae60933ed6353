"""The rules of the search, on marks that are written out here."""

import pytest

from codecot.evaluation.datasets import load_dataset
from codecot.optimize.search.effects import knob_effects
from codecot.optimize.search.plan import Plan
from codecot.optimize.search.proposals import propose
from codecot.optimize.search.race import is_behind
from codecot.optimize.search.ranking import finalists, pareto_front, ranked
from codecot.optimize.search.spending import has_stalled
from codecot.optimize.search.trial import Entrant, Mark, Trial
from codecot.optimize.space import FULL_SPACE
from codecot.recipe import Recipe


def trial(marks, cost=1.0, ending="finished", requests=0, **knobs):
    """In `marks`, + passed, - failed and ? could not be asked."""
    return Trial(
        entrant=Entrant(model="openai/scripted", recipe=Recipe(**knobs)),
        marks={str(n): Mark(passed=mark == "+", cost=cost) for n, mark in enumerate(marks) if mark != "?"},
        unasked={str(n): "too long" for n, mark in enumerate(marks) if mark == "?"},
        replies=["key"] * requests,
        ending=ending,
    )


@pytest.fixture
def plan(scripted):
    return Plan([scripted().connect()], load_dataset(), FULL_SPACE, trials=60)


@pytest.mark.parametrize(
    ("own", "rival", "behind"),
    [
        ("--++", "++++", True),
        ("-+++", "++++", False),
        ("??++", "++++", False),
        ("----", "----++++", False),
        ("++++------", "----++++++", False),
    ],
)
def test_only_a_clear_paired_deficit_is_behind(own, rival, behind):
    assert is_behind(trial(own), trial(rival)) == behind


def test_of_equal_pass_counts_the_cheaper_wins_and_then_the_smaller():
    dear, large, small, poor = trial("++-", 5), trial("-++", 2, steps=5), trial("-++", 2, steps=2), trial("+--", 1)
    assert ranked([poor, dear, large, small]) == [small, large, dear, poor]


def test_a_task_that_one_could_not_ask_counts_for_neither():
    cheap, dear = trial("+-?", 1), trial("+-+", 2)
    assert ranked([dear, cheap]) == [cheap, dear]
    dodger, steady = trial("+-?", 2), trial("+--", 1)
    assert ranked([dodger, steady]) == [steady, dodger]


def test_the_front_holds_only_finishers_that_beat_all_cheaper_ones():
    front = [trial("+---", 1), trial("+++-", 3)]
    assert pareto_front([trial("-+--", 2), trial("++", 1, "outrun"), trial("+++-", 4), *front[::-1]]) == front


def test_finalists_differ_in_what_they_pass_but_for_the_leaders_largest_twin():
    twins = [trial("+++-", steps, steps=steps) for steps in (1, 2, 3)]
    others = [trial("++--"), trial("+---"), trial("----")]
    assert finalists([*others, *twins]) == [twins[0], others[0], others[1], twins[2]]


def test_a_knobs_effect_is_paired_and_so_not_mixed_up_with_anothers():
    poor, good = "++" + "-" * 18, "+" * 14 + "-" * 6
    trials = [trial(good, shots=2), trial(poor, shots=0), trial(good, shots=2, guard=True), trial("-", cot=False)]
    shots, guard = knob_effects(trials)[0], knob_effects(trials)[1]
    assert (shots.knob, shots.before, shots.after, shots.difference) == ("shots", 0, 2, 0.6)
    assert (guard.knob, guard.difference) == ("guard", 0)
    assert shots.certain_part > 0 > guard.certain_part


def test_recipes_that_must_behave_alike_are_one_entrant(plan):
    assert (len(FULL_SPACE), len(plan.entrants)) == (432, 414)
    assert plan.allowance_for("train", "val") == 30 * 60


def test_the_leaders_free_neighbours_go_first_and_a_stalled_search_tries_only_free_ones(plan):
    marks = "+" * 20 + "-" * 20
    opening = [entrant.recipe for entrants in plan.opening for entrant in entrants]
    trials = [trial("--", ending="outrun", requests=99, **recipe.model_dump()) for recipe in opening]
    trials[6] = trial(marks, requests=300, **opening[6].model_dump())
    assert [entrant.recipe for entrant in propose(plan, trials)] == [opening[6].changed(steps=0)]
    assert not has_stalled(trials, plan)

    trials.append(trial(marks, 2, requests=121, **opening[6].changed(steps=4).model_dump()))
    assert has_stalled(trials, plan)
    for _ in range(5):
        (entrant,) = propose(plan, trials)
        assert entrant.recipe.steps < 3
        trials.append(trial("--", ending="outrun", **entrant.recipe.model_dump()))
    assert not has_stalled([*trials, trial("+" * 40, steps=5)], plan)
