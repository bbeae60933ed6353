"""The prompts of a recipe, as the pipeline builds them, with a placeholder for each part that varies."""

from codecot.exchange import Message
from codecot.modules.adapter import messages_for
from codecot.pipeline.program import CodeCoT
from codecot.recipe import Recipe

_PLACEHOLDERS = {
    "prompt": "<the task>",
    "function": "<its function>",
    "code": "<the last version>",
    "feedback": "<the tests that failed, and how>",
}


def prompts_of(recipe: Recipe) -> dict[str, list[Message]]:
    """By purpose, and only those that the recipe can send."""
    program = CodeCoT(recipe)
    predictors = {"draft": program.draft.predict}
    if recipe.tests and (recipe.steps > 0 or recipe.ensemble > 1):
        predictors["tests"] = program.test_writer.predict
    if recipe.steps > 0:
        predictors["refine"] = program.refine.predict
    return {purpose: messages_for(each.signature, each.demos, _PLACEHOLDERS) for purpose, each in predictors.items()}
