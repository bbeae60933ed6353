"""Scores averaged over the orders of a task's drafts, checked against every order that a model could have given."""

import itertools
from statistics import fmean

import pytest
from support.scripted import block
from support.toy import toy_problem

from codecot.optimize.scorer import chances
from codecot.optimize.trials import Candidate, TaskScore, Trial, pooled
from codecot.pipeline.program import CodeCoT
from codecot.recipe import STRATEGIES
from codecot.studies.runs import TaskResult
from codecot.task import Task

TASK = Task("Toy/1", toy_problem(1)["prompt"], "plus_1")
BODIES = {"right": "x + 1", "wrong": "x + 2", "crashes": "x + y"}
RECIPE = STRATEGIES["standard"].changed(ensemble=4)


def passes(completion):
    return "x + 1" in completion


@pytest.fixture
def solve(scripted, tmp_path):
    script = {}

    def answer(asked):
        if asked.purpose == "tests":
            return block(script["tests"])
        return block(f"def plus_1(x):\n    return {BODIES[script['drafts'][asked.sample]]}")

    server, stores = scripted(answer), itertools.count()

    def run(drafts, tests, recipe=RECIPE):
        script.update(drafts=drafts, tests=tests)
        solution = CodeCoT(recipe, server.connect(store=tmp_path / str(next(stores)))).solve(TASK)
        result = TaskResult.model_construct(entry_point="plus_1", solution=solution)
        return solution, chances(recipe, range(1, 6), result, passes)

    return run


def test_a_pool_that_was_drawn_in_full_gives_each_smaller_ensemble_its_mean(solve):
    one_is_wrong = "assert plus_1(1) == 2\nassert plus_1(2) == 0"
    _, found = solve(["wrong", "right", "crashes", "wrong"], one_is_wrong)
    assert found == pytest.approx({1: 0, 2: 1 / 3, 3: 2 / 3, 4: 1}, abs=1e-5)
    assert solve(["wrong"] * 4, one_is_wrong, RECIPE.changed(ensemble=3))[1] == {1: 0, 2: 0, 3: 0}


def test_stopping_at_the_first_pass_does_not_flatter_small_ensembles(solve):
    """Each further draft is right half of the time, so k drafts pass with a chance of 1 - 1 / 2 ** (k - 1)."""
    estimates = []
    for further in itertools.product(["right", "wrong"], repeat=3):
        solution, found = solve(["wrong", *further], "assert plus_1(1) == 2")
        estimates.append([found.get(size, passes(solution.answer.completion)) for size in (2, 3, 4)])
    assert [fmean(column) for column in zip(*estimates, strict=True)] == pytest.approx([1 / 2, 3 / 4, 7 / 8])


def test_recipes_that_differ_only_in_ensemble_share_the_largest_pool():
    def scores(by_ensemble, **knobs):
        score = TaskScore(passed=True, cost=1, by_ensemble=by_ensemble)
        return Trial(candidate=Candidate(model="m", recipe=RECIPE.changed(**knobs)), tasks={"a": score})

    small, large = scores({}, ensemble=2), scores({2: 0.25, 4: 0.75})
    other = scores({}, ensemble=2, examples=True)
    assert [each.expected for each in pooled([small, large, other])] == [0.25, 0.75, 1]
