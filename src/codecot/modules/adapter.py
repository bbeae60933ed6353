"""How our modules talk to a model: plain chat and fenced code.

DSPy's own adapters mark fields with headers, which small models fail to echo. Here the fixed part comes first
(instructions, then demos as earlier turns), so that a server's prefix cache serves every task.
"""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import dspy

from codecot.exchange import Exchange, Message
from codecot.models.connect import connect, model_for
from codecot.models.model import Model
from codecot.models.request import Request, well_formed

# Fields that are shown in a code fence. A field's `desc` is its caption, or for an output what to write.
_FENCED = dict.fromkeys(("prompt", "code", "tests", "repair", "module"), "python")
# Keeps the samples of a DSPy optimizer's later rounds apart from ours.
_ROLLOUT_STRIDE = 104_729

Reader = Callable[[str], dict[str, Any]]


def fenced(text: str, language: str = "python") -> str:
    """The fence is longer than any run of backticks in `text`, which therefore cannot close it."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`{3,}", text))])
    return "\n".join([fence + language, text.strip("\n"), fence])


def messages_for(
    signature: type[dspy.Signature], demos: Sequence[Mapping[str, Any]], inputs: Mapping[str, Any]
) -> list[Message]:
    wanted = " ".join(_description(field) for field in signature.output_fields.values())
    turns = [("system", f"{signature.instructions}\n{wanted}")]
    answer_field = list(signature.output_fields)[-1]
    for demo in demos:
        if demo.get(answer_field):  # an optimizer also offers bare training examples, which show no answer
            turns.append(("user", _question(signature, demo)))
            turns.append(("assistant", "\n\n".join(_shown(n, demo[n]) for n in signature.output_fields if demo.get(n))))
    turns.append(("user", _question(signature, inputs)))
    return [Message(role=role, content=well_formed(content)) for role, content in turns]


def _question(signature: type[dspy.Signature], values: Mapping[str, Any]) -> str:
    parts = []
    for name, field in signature.input_fields.items():
        if values.get(name):
            caption, value = _description(field), _shown(name, values[name])
            parts.append(caption.replace("{}", value) if "{}" in caption else f"{caption}\n{value}")
    return "\n\n".join(parts)


def _shown(name: str, value: Any) -> str:
    return fenced(str(value), _FENCED[name]) if name in _FENCED else str(value).strip()


def _description(field: Any) -> str:
    return str(field.json_schema_extra["desc"])


@dataclass
class _OneCall:
    """The adapter of a single call. It keeps the exchange out of DSPy's trace, where it would end up in demos."""

    purpose: str
    read: Reader
    sample: int
    max_tokens: int | None
    json_schema: dict[str, Any] | None
    exchange: Exchange | None = None

    def __call__(
        self,
        lm: dspy.BaseLM,
        lm_kwargs: dict[str, Any],
        signature: type[dspy.Signature],
        demos: list[dict[str, Any]],
        inputs: dict[str, Any],
    ) -> list[dict[str, Any]]:
        model = model_for(lm)
        sample = self.sample + _ROLLOUT_STRIDE * int(lm.kwargs.get("rollout_id") or 0)
        usual_limit = model.sampling.max_test_tokens if self.purpose == "tests" else model.sampling.max_tokens
        request = Request(
            messages=messages_for(signature, demos, inputs),
            temperature=lm_kwargs.get("temperature", model.sampling.temperature if sample else 0.0),
            max_tokens=lm_kwargs.get("max_tokens") or self.max_tokens or usual_limit,
            sample=sample,
            thinking=model.sampling.thinking,
            json_schema=self.json_schema,
        )
        self.exchange = model.ask(request, self.purpose)
        if model is lm:
            model.remember(self.exchange)
        outputs = self.read(self.exchange.reply)
        return [{name: outputs[name] for name in signature.output_fields}]


def ask(
    predictor: dspy.Predict,
    inputs: Mapping[str, Any],
    *,
    purpose: str,
    read: Reader,
    model: Model | None = None,
    sample: int = 0,
    max_tokens: int | None = None,
    json_schema: dict[str, Any] | None = None,
) -> dspy.Prediction:
    """Calls `predictor`, and returns its output fields, as `read` finds them in the reply, with the `exchange`.

    Sample 0 is greedy, and any other is drawn at the model's temperature. The model is the predictor's own
    (`set_lm`), else `model`, else DSPy's configured one, else the one that the environment names.
    """
    adapter = _OneCall(purpose, read, sample, max_tokens, json_schema)
    lm = predictor.lm or model or dspy.settings.lm or connect()
    with dspy.context(adapter=adapter):
        prediction = predictor(**inputs, lm=lm)
    return dspy.Prediction(**prediction, exchange=adapter.exchange)
