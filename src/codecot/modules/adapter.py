"""How our modules talk to a model: plain chat and fenced code.

DSPy's own adapters mark fields with headers, which small models fail to echo. Here the fixed part comes first
(instructions, then demos as earlier turns), so that a server's prefix cache serves every task.
"""

import functools
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import dspy
from dspy.clients.requests import build_request

from codecot.exchange import Message
from codecot.models.calls import asking
from codecot.models.connect import connect, model_for
from codecot.models.hosted import as_prompt
from codecot.models.model import Model, current_asking
from codecot.models.request import well_formed
from codecot.parsing.cases import read_cases
from codecot.parsing.code import Code, read_code

# Fields that are shown in a code fence. A field's `desc` is its caption, or for an output what to write.
_FENCED = ("prompt", "code", "tests", "repair", "module")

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
    answer_fields = signature.output_fields.keys() - {"reasoning"}
    for demo in demos:
        if any(map(demo.get, answer_fields)):  # an optimizer also offers bare training examples, which show no answer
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
    return fenced(str(value)) if name in _FENCED else str(value).strip()


def _description(field: Any) -> str:
    return str(field.json_schema_extra["desc"])


def ask(
    predictor: dspy.Predict,
    inputs: Mapping[str, Any],
    *,
    read: Reader,
    purpose: str | None = None,
    model: Model | None = None,
    sample: int | None = None,
    max_tokens: int | None = None,
    json_schema: dict[str, Any] | None = None,
) -> dspy.Prediction:
    """Calls `predictor` in plain chat, and returns its output fields together with the `exchange`.

    `purpose`, `model` and `sample` follow the enclosing `asking` block where they are left out.

    Args:
        predictor: Gives the instructions, the demos and the fields.
        inputs: The values of its input fields.
        read: Finds the output fields in the reply.
        purpose: What the exchange is recorded as.
        model: Answers unless the predictor has its own (`set_lm`). Without either it is DSPy's configured model, or
            else the one that the environment names.
        sample: 0 is greedy, and any other number is a draw of its own.
        max_tokens: The reply's limit, in place of the model's usual one.
        json_schema: What the reply should conform to.
    """

    def plain_chat(
        lm: dspy.BaseLM, lm_kwargs: dict[str, Any], signature: Any, demos: list[Any], inputs: dict[str, Any]
    ) -> list[dict[str, Any]]:
        """The DSPy adapter of this one call."""
        asked = model_for(lm)
        request = build_request(asked, as_prompt(messages_for(signature, demos, inputs)), lm_kwargs)
        if json_schema:
            response_format = {"type": "json_schema", "schema": json_schema}
            request = replace(request, config=replace(request.config, response_format=response_format))
        outputs = read(asked(request, rollout_id=lm_kwargs.get("rollout_id")).text or "")
        return [{name: outputs[name] for name in signature.output_fields}]

    outer = current_asking()
    if sample is None:
        sample = outer.sample
    lm = predictor.lm or model or dspy.settings.lm or connect()
    upcoming = outer.upcoming if sample == outer.sample else ()
    with (
        asking(lm, purpose or outer.purpose, sample, outer.temperature, upcoming, max_tokens) as exchanges,
        dspy.context(adapter=plain_chat),
    ):
        prediction = predictor(**inputs)
    # Added afterwards, which keeps it out of DSPy's trace and so out of demos.
    return dspy.Prediction(**prediction, exchange=exchanges[-1])


# The readers are remembered: a module reads each reply and then the pipeline does, under every recipe of a study.
@functools.lru_cache(maxsize=256)
def code_in(reply: str, prompt: str, entry_point: str) -> Code:
    return read_code(reply, prompt, entry_point)


@functools.lru_cache(maxsize=256)
def cases_in(reply: str, entry_point: str, cut_off: bool) -> tuple[str, ...]:
    return tuple(read_cases(reply, entry_point, cut_off=cut_off))


def tests_in(reply: str, entry_point: str) -> str:
    """The reply's tests as one script, which is how a module returns them."""
    return "\n".join(cases_in(reply, entry_point, False))
