"""The whole program as one of Cognify's modules.

Cognify's translation of a DSPy program drops its demos and forces JSON, so it would tune prompts that we never send.
"""

import functools
import os
from collections.abc import Callable

import cognify
import dspy
from cognify.llm.response import ResponseMetadata
from litellm import Usage

from codecot.models.connect import connect
from codecot.models.model import Model
from codecot.optimize.cogfile import Cog
from codecot.optimize.cognify_bridge.units import Unit
from codecot.optimize.load import warn_if_other_model
from codecot.pipeline.program import CodeCoT
from codecot.recipe import Recipe

NAME = "codecot"


def shared_model() -> Model:
    """Cognify runs `workflow.py` again for every task, and all those runs share one engine and one budget."""
    return _connect(frozenset(item for item in os.environ.items() if item[0].startswith("CODECOT_")))


@functools.cache
def _connect(settings: frozenset[tuple[str, str]]) -> Model:
    return connect()


class Tunable(cognify.Model):
    """Holds a recipe for Cognify's cogs to change, and solves tasks with the program that `compose` makes of it."""

    def __init__(self, compose: Callable[[Recipe, Model], CodeCoT], original: Recipe) -> None:
        super().__init__(NAME, "", [cognify.Input("prompt")], cognify.OutputLabel("code"))
        self.compose = compose
        self.recipe = original
        self.tuned_on: str | None = None
        self.seconds = 0.0  # what the replies took when they were made; the clock would favour stored ones

    def __call__(self, prompt: str, entry_point: str | None = None) -> dspy.Prediction:
        model = shared_model()
        if self.tuned_on:
            warn_if_other_model(Cog(self.recipe, self.tuned_on), model.name)
        result = self.compose(self.recipe, model)(prompt=prompt, entry_point=entry_point)
        for cost in (exchange.cost for exchange in result.solution.exchanges):
            usage = Usage(cost.prompt_tokens, cost.completion_tokens, cost.tokens)
            self.response_metadata_history.append(ResponseMetadata(model.name, Unit.of(model).price(cost), usage))
        self.seconds += result.solution.cost.seconds
        return result
