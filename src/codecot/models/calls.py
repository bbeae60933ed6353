"""Tells the predictors inside a block which model to ask and which sample to draw, and records their requests."""

import contextlib
import copy
import functools
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from codecot.exchange import Exchange
from codecot.models.connect import model_for
from codecot.models.model import CallContext, Model, current_asking


@contextlib.contextmanager
def asking(
    model: dspy.BaseLM | None,
    purpose: str,
    sample: int = 0,
    temperature: float | None = None,
    upcoming: Sequence[int] = (),
    max_tokens: int | None = None,
) -> Iterator[list[Exchange]]:
    """Makes `model` DSPy's language model, and yields the list that every exchange inside the block is added to.

        with asking(model, "draft", sample=2) as exchanges:
            code = dspy.Predict("prompt -> code")(prompt=prompt).code

    It holds under any adapter, and in the threads that DSPy starts. A predictor with a model of its own asks that
    one, on the budget of the outermost block's model and through its view, such as `offline()`.

    Args:
        model: A `Model` or a plain `dspy.LM`. None keeps the one that DSPy has.
        purpose: What the exchanges are recorded as.
        sample: 0 is greedy, and any other number is a draw of its own.
        temperature: That of such a draw. None is the model's.
        upcoming: Later sample numbers of the same prompt. Those that follow on `sample` may be fetched with it.
        max_tokens: A reply's limit, in place of the model's usual one.
    """
    outer, lm = current_asking(), model or dspy.settings.lm
    exchanges: list[Exchange] = []
    first = outer.model or (lm if isinstance(lm, Model) else None)
    records = (*outer.records, exchanges)
    block = CallContext(first, purpose, sample, temperature, tuple(upcoming), max_tokens, records, outer.failures)
    with dspy.context(lm=lm, adapter=_recording(dspy.settings.adapter), codecot_asking=block):
        yield exchanges


@contextlib.contextmanager
def noting_failures() -> Iterator[dict[str, Exception]]:
    """Yields the errors of the block's requests, also those that a module catches.

    A request that stayed unanswered is listed by its key, and a reply that the adapter could not read as "reply".
    """
    block = replace(current_asking(), failures={})
    with dspy.context(codecot_asking=block):
        yield block.failures


class _Recording:
    """Mixed into a DSPy adapter, so that it asks a plain `dspy.LM` through a `Model`."""

    def __call__(self, lm: dspy.BaseLM, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().__call__(model_for(lm), *args, **kwargs)  # type: ignore[misc]
        except AdapterParseError as error:
            current_asking().failures["reply"] = error
            raise

    async def acall(self, lm: dspy.BaseLM, *args: Any, **kwargs: Any) -> Any:
        return await super().acall(model_for(lm), *args, **kwargs)  # type: ignore[misc]


def _recording(adapter: Any) -> Any:
    adapter = adapter or dspy.XMLAdapter(use_native_function_calling=True)  # DSPy's default
    if isinstance(adapter, _Recording) or not isinstance(adapter, dspy.Adapter):
        return adapter
    # A subclass and not a wrapper, since DSPy's streaming and `dspy.Refine` look at an adapter's class.
    twin = copy.copy(adapter)
    twin.__class__ = _recording_class(adapter.__class__)
    return twin


@functools.lru_cache(maxsize=32)
def _recording_class(adapter_class: type) -> type:
    return type(adapter_class.__name__, (_Recording, adapter_class), {})
