"""The rules of the search, on scores that are written out here."""

import pytest

from codecot.datasets import load_dataset
from codecot.evaluation.dataset import SPLITS
from codecot.optimize.policy import Policy, is_behind
from codecot.optimize.settings import SearchSettings
from codecot.optimize.space import FULL_SPACE
from codecot.optimize.trials import Candidate, Caps, TaskScore, Trial, knob_effects, pareto_front, ranked
from codecot.recipe import STRATEGIES, Recipe


def trial(marks, cost=1.0, ending="finished", requests=0, **knobs):
    """In `marks`, + passed, - failed and ? could not be asked."""
    return Trial(
        candidate=Candidate(model="openai/scripted", recipe=Recipe(**knobs)),
        tasks={str(n): TaskScore(passed=mark == "+", cost=cost) for n, mark in enumerate(marks) if mark != "?"},
        unasked={str(n): "too long" for n, mark in enumerate(marks) if mark == "?"},
        replies=["key"] * requests,
        ending=ending,
    )


@pytest.fixture
def policy(scripted):
    dataset = load_dataset()
    splits = {split: dataset.split(split) for split in SPLITS}
    return Policy(SearchSettings(scripted().connect(), dataset, splits, FULL_SPACE, trials=60))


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


def test_finalists_differ_in_what_they_pass_and_hold_a_named_strategy_and_another_family(policy):
    twins = [trial("+++-", steps, steps=steps) for steps in (2, 3, 4)]
    second, third, fourth = trial("++--", ensemble=3), trial("+---", ensemble=5), trial("-+--", 2, ensemble=10)
    named, other = trial("----"), trial("----", 2, shots=0)
    found = policy.finalists([other, named, fourth, third, second, *twins])
    assert found == [twins[0], named, second, third, other, twins[2]]


def test_a_knobs_effect_is_paired_and_so_not_mixed_up_with_anothers():
    poor, good = "++" + "-" * 18, "+" * 14 + "-" * 6
    trials = [trial(good, shots=2), trial(poor, shots=0), trial(good, shots=2, guard=True), trial("-", cot=False)]
    shots, guard = knob_effects(trials)[0], knob_effects(trials)[1]
    assert (shots.knob, shots.before, shots.after, shots.difference) == ("shots", 0, 2, 0.6)
    assert (guard.knob, guard.difference) == ("guard", 0)
    assert shots.certain_part > 0 > guard.certain_part


def test_the_opening_has_the_named_strategies_and_then_every_prompt(policy):
    *alone, together = policy.opening
    assert {candidate.recipe for (candidate,) in alone[: len(STRATEGIES)]} == set(STRATEGIES.values())
    assert (
        len(
            {
                (candidate.recipe.shots, candidate.recipe.cot)
                for (candidate,) in alone
                if not candidate.recipe.runs_tests
            }
        )
        == 6
    )
    assert {candidate.recipe.changed(shots=1, cot=False) for candidate in together} == {STRATEGIES["retry"]}
    assert policy.settings.whole_allowance == 45 * 60


def test_more_drafts_go_first_then_free_neighbours_then_new_ground_and_then_the_search_stalls(policy):
    good, retry = "+" * 20 + "-" * 20, STRATEGIES["retry"]
    opening = [candidate.recipe for race in policy.opening for candidate in race if candidate.recipe != retry]
    trials = [trial("--", ending="outrun", requests=99, **dict(recipe)) for recipe in opening]
    trials.append(trial(good, requests=300, **dict(retry)))

    def next_recipe(requests=0):
        (candidate,) = policy.propose(trials)
        trials.append(trial("--", ending="outrun", requests=requests, **dict(candidate.recipe)))
        return candidate.recipe

    assert [next_recipe(500), next_recipe(500)] == [retry.changed(ensemble=10), retry.changed(ensemble=20)]
    free = {retry.changed(ensemble=3), retry.changed(guard=True), retry.changed(examples=False)}
    assert {next_recipe() for _ in free} == free
    assert next_recipe(500) == retry.changed(temperature=1.0)
    assert not policy.has_stalled(trials)

    next_recipe(91)
    assert policy.has_stalled(trials)
    assert policy.propose(trials) == []
    assert not policy.has_stalled([*trials, trial("+" * 40, steps=5)])


def test_a_cap_leaves_a_margin_for_unseen_tasks_and_bounds_the_slow_tail():
    steady, uneven = [0.95] * 20, [0.5] * 19 + [9.5]
    assert list(Caps(cost=1).hold([steady, uneven], 0)) == [True, False]
    assert list(Caps(seconds=2).hold([steady] * 2, [[1] * 19 + [9], [1] * 18 + [9] * 2])) == [True, False]
