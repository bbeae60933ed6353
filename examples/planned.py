"""A workflow with a module and a knob of its own: the model may write a plan before its draft.

codecot run --workflow examples/planned.py --set plan=short --limit 5 --out runs/planned
"""

from typing import Literal

import dspy

import codecot


class MyRecipe(codecot.Recipe):
    plan: Literal["none", "short", "long"] = "none"


ORIGINAL = MyRecipe(steps=2)


class PlannedDraft(dspy.Module):
    def __init__(self, length):
        self.length = length
        self.plan = dspy.Predict("prompt, length -> plan")
        self.write = dspy.Predict("prompt, plan -> code")

    def forward(self, prompt, function):
        plan = self.plan(prompt=prompt, length=self.length).plan
        return self.write(prompt=prompt, plan=plan)


def compose(recipe, model):
    program = codecot.CodeCoT(recipe, model)
    if recipe.plan != "none":
        program.draft = PlannedDraft(recipe.plan)
    return program
