"""Calls one of a program's three parts, whichever DSPy module it is, and collects the requests that it makes."""

import inspect
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dspy
from dspy.utils.exceptions import AdapterParseError

from codecot.errors import InputError
from codecot.exchange import Exchange
from codecot.models.calls import asking
from codecot.models.model import Model
from codecot.modules.draft import Draft
from codecot.modules.refine import Refine
from codecot.modules.test_writer import TestWriter

_PURPOSES = {"draft": "draft", "test_writer": "tests", "refine": "refine"}


@dataclass(frozen=True)
class Output:
    """What a part returned. `prediction` is None where DSPy could not find the part's fields in the reply."""

    part: str
    prediction: dspy.Prediction | None
    exchanges: list[Exchange]

    def text(self, field: str) -> str:
        if self.prediction is None:
            return ""
        if not hasattr(self.prediction, field):
            raise InputError(f"The program's {self.part} returned no `.{field}`. Return dspy.Prediction({field}=...).")
        value = getattr(self.prediction, field)
        value = "\n".join(map(str, value)) if isinstance(value, list | tuple) else value
        return str(value or "")

    @property
    def reasoning(self) -> str:
        return str(getattr(self.prediction, "reasoning", None) or "")


def call_part(
    program: dspy.Module,
    name: str,
    inputs: dict[str, str],
    model: Model | None,
    sample: int = 0,
    upcoming: Sequence[int] = (),
) -> Output:
    """`upcoming` are the later sample numbers that the same inputs may be asked with."""
    part, temperature = getattr(program, name), program.recipe.temperature
    offered = {**inputs, "sample": sample, "model": model}
    arguments = {key: offered[key] for key in _wanted(type(part), name, tuple(inputs)) if key in offered}
    with asking(model, _PURPOSES[name], sample=sample, temperature=temperature, upcoming=upcoming) as exchanges:
        try:
            prediction = part(**arguments)
        except AdapterParseError:  # the model's failure, like a reply without code
            prediction = None
    return Output(name, prediction, list(exchanges))


def _wanted(kind: type, name: str, inputs: tuple[str, ...]) -> tuple[str, ...]:
    """The arguments that a part takes. The model and the sample number go only to one that names them."""
    if not issubclass(kind, dspy.Module) or not hasattr(kind, "forward"):
        raise InputError(f"The program's {name} must be a dspy.Module with a forward method, not {kind.__name__}.")
    _, *parameters = inspect.signature(kind.forward).parameters.values()
    named = [each for each in parameters if each.kind not in (each.VAR_KEYWORD, each.VAR_POSITIONAL)]
    for each in named:
        if each.default is each.empty and each.name not in (*inputs, "sample", "model"):
            code = inspect.unwrap(kind.forward).__code__
            raise InputError(
                f"{code.co_filename}, line {code.co_firstlineno}: {kind.__name__} needs `{each.name}`, "
                f"and a program's {name} is called with {', '.join(inputs)}."
            )
    names = tuple(each.name for each in named)
    if not any(each.kind is each.VAR_KEYWORD for each in parameters):
        return names
    inherited = ("sample", "model") if issubclass(kind, Draft) else ("model",) * issubclass(kind, (Refine, TestWriter))
    return (*inputs, *names, *inherited)
