"""One cog for each knob, and one for the facts about the search. What their options print makes up a `.cog` file.

Cognify's logs name this module and `Facts`, so moving either one breaks `-r` and `evaluate` on earlier searches.
"""

from collections.abc import Iterable, Mapping
from typing import Any

from cognify.hub.cogs.common import CogBase, CogLayerLevel, OptionBase

from codecot.optimize.cogfile import Cog, fact_line, first_facts
from codecot.optimize.cognify_bridge.tunable import NAME, Tunable
from codecot.optimize.space import Space
from codecot.pipeline.workflow import Workflow
from codecot.recipe import Recipe, Value, spell


class Option(OptionBase):
    """Sets a knob of the program, or tells it which model it was tuned on."""

    def __init__(self, name: str, facts: dict[str, Any]) -> None:
        super().__init__(name)
        self.facts = facts

    def apply(self, module: Tunable) -> Tunable:
        if "model" in self.facts:
            module.tuned_on = self.facts["model"]
        else:
            module.knobs = module.knobs | self.facts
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


def origin_cog(cog: Cog) -> Facts:
    """All that a `.cog` file gives beside the knobs. No knob can have its name."""
    return Facts("origin", [Option("origin", first_facts(cog))])


def name_workflow(cogs: Iterable[Facts], workflow: str | None) -> None:
    """Makes the next trial's `.cog` file ask for this workflow, or for none."""
    for option in (option for cog in cogs for option in cog.options.values() if "model" in option.facts):
        facts = {name: value for name, value in option.facts.items() if name != "workflow"}
        option.facts = facts | ({"workflow": workflow} if workflow else {})


def knob_cogs(space: Space) -> list[Facts]:
    """A knob that is not searched gets a cog with one option, so that the `.cog` file gives it too."""
    return [
        Facts(knob, [Option(spell(value), {knob: value}) for value in space.values_of(knob)])
        for knob, _ in space.original
    ]


def params_of(recipe: Recipe) -> dict[str, str]:
    """The recipe as the parameters of one of Cognify's trials."""
    return {CogBase.chash(NAME, knob): spell(value) for knob, value in recipe}


def knobs_of(params: Mapping[str, str], workflow: Workflow) -> dict[str, Value]:
    """A search of format 1 has no parameter for the later knobs."""
    texts = {knob: params[name] for knob, _ in workflow.original if (name := CogBase.chash(NAME, knob)) in params}
    return {knob: _value(workflow.original, knob, text) for knob, text in texts.items()}


def recipe_of(params: Mapping[str, str], workflow: Workflow) -> Recipe:
    return type(workflow.original)().with_knobs(knobs_of(params, workflow))


def _value(recipe: Recipe, knob: str, text: str) -> Value:
    choices = {spell(choice): choice for choice in recipe.choices_of(knob)}
    return choices[text] if text in choices else recipe.values_of(knob, text)[0]
