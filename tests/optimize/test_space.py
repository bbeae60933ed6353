from dataclasses import replace
from typing import Literal

import pytest
from pydantic import model_validator
from support.toy import toy_problem

from codecot.errors import InputError
from codecot.optimize.space import FULL_SPACE
from codecot.pipeline.program import CodeCoT
from codecot.recipe import STRATEGIES, Recipe


class Planned(Recipe):
    plan: Literal["none", "short", "long"] = "none"
    review: bool = False
    depth: int = 1

    @model_validator(mode="after")
    def _reviews_a_plan(self):
        if self.review and self.plan == "none":
            raise ValueError("there is no plan to review")
        return self


def test_every_named_strategy_is_in_the_default_space_and_among_its_first_recipes():
    assert all(recipe in FULL_SPACE for recipe in STRATEGIES.values())
    assert Recipe(shots=3) not in FULL_SPACE
    assert set(FULL_SPACE.first_recipes()) == set(STRATEGIES.values())
    assert FULL_SPACE.first_recipes()[0] == STRATEGIES["standard"]
    assert list(FULL_SPACE.narrowed_by("examples=off cot=on").strategies()) == ["vanilla", "self-exam", "paper"]
    assert "retry" in replace(FULL_SPACE, has_examples=False).strategies()


def test_recipes_that_must_behave_alike_are_one():
    space = FULL_SPACE.narrowed_by("shots=1 cot=off ensemble=1,3 steps=0,1")
    assert len(set(space)) == len(list(space)) == 128
    assert len(set(space.around(Recipe()))) == space.count_distinct() == 65
    busy = STRATEGIES["standard"].changed(guard=True, examples=True, tests=False, inline_tests=True, temperature=1.0)
    assert space.recipe(busy) == STRATEGIES["standard"]
    warm = STRATEGIES["standard"].changed(ensemble=3, temperature=1.0)
    assert (space.recipe(warm).temperature, replace(space, temperature=1.0).recipe(warm).temperature) == (1.0, None)


def test_alike_recipes_send_the_same_requests_and_give_the_same_answer(scripted):
    model, problem = scripted().connect(), toy_problem(2)

    def course(recipe):
        solution = CodeCoT(recipe, model)(prompt=problem["prompt"]).solution
        return [exchange.key for exchange in solution.exchanges], solution.code

    space = FULL_SPACE.narrowed_by("shots=0 cot=off ensemble=1,2 steps=0,1")
    for recipe in space:
        if space.recipe(recipe) != recipe:
            assert course(recipe) == course(space.recipe(recipe)), recipe


def test_a_workflows_switches_and_literals_are_searched_and_its_numbers_are_kept():
    space = FULL_SPACE.for_workflow(Planned(plan="short", depth=4, escalate=1))
    assert (space.values["plan"], space.values["review"]) == (("none", "short", "long"), (False, True))
    assert (space.values_of("depth"), space.values_of("escalate")) == ((4,), (0,))
    assert {recipe.plan for recipe in space.first_recipes()} == {"none", "short", "long"}
    assert space.narrowed_by("plan=long,none depth=1-2").values_of("plan") == ("none", "long")
    assert space.recipe({"plan": "none", "review": True}) is None
    with pytest.raises(InputError, match="accepts no combination"):
        space.narrowed_by("plan=none review=on shots=1 cot=on ensemble=1 steps=0").first_recipes()
    assert FULL_SPACE.for_workflow(Recipe(), can_escalate=True).values["escalate"] == (0, 1, 2)


@pytest.mark.parametrize(
    ("knob", "text", "values"),
    [
        ("shots", "0,1,2", (0, 1, 2)),
        ("shots", " 4, 0 ,4", (0, 4)),
        ("steps", "0-3", (0, 1, 2, 3)),
        ("steps", "7,0-1", (0, 1, 7)),
        ("cot", "on,off", (False, True)),
        ("guard", "True", (True,)),
        ("temperature", "1,default,0.4", (None, 0.4, 1.0)),
    ],
)
def test_a_knob_is_narrowed_by_text(knob, text, values):
    assert FULL_SPACE.narrowed_by(f"{knob}={text}").values == {**FULL_SPACE.values, knob: values}


def test_a_space_is_read_back_from_its_text():
    space = FULL_SPACE.narrowed_by("shots = 0, 1; steps=0-2, guard=off")
    assert str(space).startswith("shots=0,1 cot=off,on ensemble=1,3,5,10,20 steps=0,1,2 guard=off examples=off,on ")
    assert FULL_SPACE.narrowed_by(str(space)) == space
    assert FULL_SPACE.narrowed_by() == FULL_SPACE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shots=9", "shots cannot be 9"),
        ("ensemble=0", "ensemble cannot be 0"),
        ("steps=3-1", "rising range"),
        ("steps=-1", "steps cannot be -1"),
        ("steps=0-999 ensemble=1-999", "List fewer values"),
        ("steps=0-99999999999", "whole numbers"),
        ("steps=", "steps cannot be ''"),
        ("cot=maybe", "Give off or on"),
        ("depth=1", "no knob 'depth'"),
        ("shots", "Give a knob and its values"),
        ("shots=1 shots=2", "named twice"),
    ],
)
def test_bad_text_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        FULL_SPACE.narrowed_by(text)
