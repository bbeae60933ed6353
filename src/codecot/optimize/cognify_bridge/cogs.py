"""One cog for each knob, and one for the facts about the search. What their options print makes up a `.cog` file.

Cognify's logs name this module and `Facts`, so moving either one breaks `-r` and `evaluate` on earlier searches.
"""

from collections.abc import Mapping
from typing import Any

from cognify.hub.cogs.common import CogBase, CogLayerLevel, OptionBase

from codecot.optimize.cogfile import VERSION, fact_line
from codecot.optimize.cognify_bridge.tunable import NAME, Tunable
from codecot.optimize.space import Space, parse_values, spell
from codecot.recipe import Recipe


class Option(OptionBase):
    """Sets a knob of the program, or tells it which model it was tuned on."""

    def __init__(self, name: str, facts: dict[str, Any]) -> None:
        super().__init__(name)
        self.facts = facts

    def apply(self, module: Tunable) -> Tunable:
        knobs = {knob: value for knob, value in self.facts.items() if knob in Recipe.model_fields}
        module.recipe = module.recipe.changed(**knobs)
        module.tuned_on = self.facts.get("model", module.tuned_on)
        return module

    def describe(self) -> str:
        return fact_line(**self.facts)

    def to_dict(self) -> dict[str, Any]:
        return {"name": self.name, "facts": self.facts}


class Facts(CogBase):
    level = CogLayerLevel.NODE

    @classmethod
    def from_dict(cls, data: dict[str, Any]) -> "Facts":
        options = [Option(**option) for option in data["options"].values()]
        return cls(data["name"], options, data["default_option"], data["module_name"])


def about_cog(model_name: str, origin: dict[str, Any]) -> Facts:
    return Facts("about", [Option("about", {"version": VERSION, "model": model_name, "origin": origin})])


def knob_cogs(space: Space) -> list[Facts]:
    """A knob that is not searched gets a cog with one option, so that the `.cog` file gives it too."""
    return [
        Facts(knob, [Option(spell(value), {knob: value}) for value in space.values.get(knob, (default,))])
        for knob, default in Recipe()
    ]


def params_of(recipe: Recipe) -> dict[str, str]:
    """The recipe as the parameters of one of Cognify's trials."""
    return {CogBase.chash(NAME, knob): spell(value) for knob, value in recipe}


def recipe_of(params: Mapping[str, str]) -> Recipe:
    knobs = {knob: parse_values(knob, params[CogBase.chash(NAME, knob)])[0] for knob in Recipe.model_fields}
    return Recipe().changed(**knobs)
