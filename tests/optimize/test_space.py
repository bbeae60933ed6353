import pytest

from codecot.errors import InputError
from codecot.optimize.space import FULL_SPACE
from codecot.recipe import STRATEGIES, Recipe


def test_the_full_space_lists_each_of_its_recipes_once():
    recipes = list(FULL_SPACE)
    assert len(FULL_SPACE) == len(recipes) == len(set(recipes)) == 432
    assert all(recipe in FULL_SPACE for recipe in recipes)
    assert [name for name, recipe in STRATEGIES.items() if recipe not in FULL_SPACE] == ["retry"]
    assert Recipe(shots=3) not in FULL_SPACE


def test_the_first_four_knobs_make_108_recipes():
    assert len(FULL_SPACE.narrowed(guard="off", examples="off", shots=None)) == 108


@pytest.mark.parametrize(
    ("knob", "text", "values"),
    [
        ("shots", "0,1,2", (0, 1, 2)),
        ("shots", " 4, 0 ,4", (0, 4)),
        ("steps", "0-3", (0, 1, 2, 3)),
        ("steps", "7,0-1", (0, 1, 7)),
        ("cot", "on,off", (False, True)),
        ("guard", "True", (True,)),
    ],
)
def test_a_knob_is_narrowed_by_text(knob, text, values):
    assert FULL_SPACE.narrowed(**{knob: text}).values == {**FULL_SPACE.values, knob: values}


def test_a_space_is_read_back_from_its_text():
    space = FULL_SPACE.narrowed_by("shots = 0, 1; steps=0-2, guard=off")
    assert str(space) == "shots=0,1 cot=off,on ensemble=1,3,5 steps=0,1,2 guard=off examples=off,on"
    assert FULL_SPACE.narrowed_by(str(space)) == space
    assert FULL_SPACE.narrowed_by("") == FULL_SPACE


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("shots=9", "shots cannot be 9"),
        ("ensemble=0", "ensemble cannot be 0"),
        ("steps=3-1", "rising range"),
        ("steps=-1", "whole numbers"),
        ("steps=0-99999999999", "whole numbers"),
        ("steps=", "steps cannot be ''"),
        ("cot=maybe", "on, off or on,off"),
        ("depth=1", "'depth' is not a searched knob"),
        ("shots", "Name each knob once"),
        ("shots=1 shots=2", "Name each knob once"),
    ],
)
def test_bad_text_names_the_cause(text, message):
    with pytest.raises(InputError, match=message):
        FULL_SPACE.narrowed_by(text)
