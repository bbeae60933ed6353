"""The prompts that a program sends, with a placeholder for each part that varies."""

import dspy
from dspy.adapters.base import prompt_to_openai_messages

from codecot.exchange import Message
from codecot.models.model import placeholder_model
from codecot.modules.adapter import messages_for
from codecot.modules.draft import Draft
from codecot.modules.refine import Refine
from codecot.modules.test_writer import TestWriter
from codecot.pipeline.tuning import predictors_of
from codecot.pipeline.workflow import Variant

_PLACEHOLDERS = {
    "prompt": "<the task>",
    "function": "<its function>",
    "code": "<the last version>",
    "feedback": "<the tests that failed, and how>",
}
_PURPOSES = {"draft.predict": "draft", "test_writer.predict": "tests", "refine.predict": "refine"}


def prompts_sent_by(variant: Variant) -> dict[str, list[Message]]:
    """By purpose, or for a user's predictor by its name. Parts that the recipe never calls are left out."""
    program = variant.build(placeholder_model())
    recipe = program.recipe
    drafts_tests = any("tests" in each.signature.output_fields for each in predictors_of(program.draft).values())
    asks_for_tests = recipe.writes_tests and not (recipe.inline_tests and drafts_tests)
    is_called = {"test_writer": asks_for_tests, "refine": recipe.steps > 0}
    ours = program.named_sub_modules((Draft, TestWriter, Refine))
    in_plain_chat = [getattr(module, "predict", None) for _, module in ours]
    return {
        _PURPOSES.get(name, name): _messages(predictor, predictor in in_plain_chat)
        for name, predictor in sorted(predictors_of(program).items(), key=lambda item: _order(item[0]))
        if is_called.get(name.partition(".")[0], True)
    }


def _order(name: str) -> tuple[bool, bool]:
    return name.startswith("refine"), name.startswith("test_writer")


def _messages(predictor: dspy.Predict, in_plain_chat: bool) -> list[Message]:
    signature, demos = predictor.signature, predictor.demos
    inputs = {name: _PLACEHOLDERS.get(name, f"<the {name}>") for name in signature.input_fields}
    if in_plain_chat:
        return messages_for(signature, demos, inputs)
    turns = prompt_to_openai_messages((dspy.settings.adapter or dspy.XMLAdapter()).format(signature, demos, inputs))
    return [Message(role=turn["role"], content=str(turn["content"])) for turn in turns]
