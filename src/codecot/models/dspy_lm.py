"""The side of a `Model` that DSPy calls: it turns DSPy's requests into ours, and our exchanges into its responses."""

import asyncio
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import dspy
from dspy import lm15
from dspy.clients.call_result import CallResult, combine
from dspy.clients.execution import finalize, prepare
from dspy.utils.callback import with_callbacks

from codecot.errors import InputError
from codecot.exchange import Exchange, Message
from codecot.models.request import Request, Sampling

# Keeps the samples of a DSPy optimizer's later rounds apart from ours.
_ROLLOUT_STRIDE = 104_729
_PLAIN_OPTIONS = ("top_p", "top_k", "frequency_penalty", "presence_penalty")


@dataclass(frozen=True)
class Asking:
    """What `calls.asking` has set. `model` is the outermost block's, and `records` has a list for each block."""

    model: Any = None
    purpose: str = "other"
    sample: int = 0
    temperature: float | None = None
    upcoming: tuple[int, ...] = ()
    max_tokens: int | None = None
    records: tuple[list[Exchange], ...] = ()


def current_asking() -> Asking:
    return dspy.settings.get("codecot_asking") or Asking()


def current_failures() -> dict[str, Exception]:
    """What `calls.noting_failures` yields. Outside such a block, nothing that is written here is kept."""
    return dspy.settings.get("codecot_failures", {})  # type: ignore[no-any-return]


def as_prompt(messages: Sequence[Message]) -> dspy.adapters.Prompt:
    system = "\n\n".join(message.content for message in messages if message.role == "system")
    turns = [
        lm15.Message.user(message.content) if message.role == "user" else lm15.Message.assistant(message.content)
        for message in messages
        if message.role != "system"
    ]
    return dspy.adapters.Prompt(system=system or None, messages=turns)


class DspyLM(dspy.BaseLM):
    """Takes DSPy's calls itself. Behind an engine, DSPy would wrap our errors and drop the `rollout_id`."""

    kwargs: dict[str, Any]
    tells_dspy = True  # False where a plain `dspy.LM` answers, which does its own callbacks, usage and history

    @property
    def sampling(self) -> Sampling:
        raise NotImplementedError

    def ask(self, request: Request, purpose: str) -> Exchange:
        raise NotImplementedError

    def beside(self, other: Self) -> Self:
        raise NotImplementedError

    def __call__(self, prompt: lm15.Request | str | None = None, **options: Any) -> Any:
        call = DspyLM._call if self.tells_dspy else DspyLM._call.__wrapped__
        return call(self, prompt, **options)

    async def acall(self, prompt: lm15.Request | str | None = None, **options: Any) -> Any:
        return await asyncio.to_thread(self, prompt, **options)

    @with_callbacks  # type: ignore[untyped-decorator]
    def _call(self, prompt: Any = None, *, cache: bool | None = None, rollout_id: Any = None, **options: Any) -> Any:
        block = current_asking()
        model = block.model.beside(self) if block.model else self
        call = prepare(self, prompt, options, cache=False, rollout_id=rollout_id)
        results = []
        for index in range(call.n):
            rollout = call.rollout_id if call.n == 1 else (call.rollout_id, index)
            exchange = model.ask(self._request(call.request, rollout, block), block.purpose)
            for record in block.records:
                record.append(exchange)
            results.append(_result(exchange))
        result = results[0] if call.n == 1 else combine(results, model_type=self.model_type)
        if self.tells_dspy:
            return finalize(self, call, result)
        return result.responses[0] if call.prompt is None else result.outputs

    def _request(self, asked: lm15.Request, rollout_id: Any, block: Asking) -> Request:
        config, sampling = asked.config, self.sampling
        sample = block.sample + _ROLLOUT_STRIDE * _rollout_number(rollout_id)
        temperature = config.temperature
        # A language model that is set to temperature 0 would make all drafts the same.
        if temperature is None or (block.sample and temperature == self.kwargs.get("temperature") == 0):
            drawn_at = sampling.temperature if block.temperature is None else block.temperature
            temperature = drawn_at if sample else 0.0
        usual_limit = sampling.max_test_tokens if block.purpose == "tests" else sampling.max_tokens
        sample += config.seed or 0
        return Request(
            messages=_messages(asked),
            temperature=temperature,
            max_tokens=config.max_tokens or block.max_tokens or usual_limit,
            sample=sample,
            thinking=sampling.thinking and not (config.reasoning and config.reasoning.is_off),
            json_schema=(config.response_format or {}).get("schema"),
            options=_options(config, sampling),
            upcoming=tuple(later + sample - block.sample for later in block.upcoming),
            is_limit_usual=not config.max_tokens,
        )


def _rollout_number(rollout_id: Any) -> int:
    """DSPy tells the candidates of `n=` apart by tuples."""
    if isinstance(rollout_id, int | None):
        return rollout_id or 0
    return zlib.crc32(repr(rollout_id).encode())


def _messages(asked: lm15.Request) -> list[Message]:
    if asked.tools or not all(isinstance(part, lm15.TextPart) for turn in asked.messages for part in turn.parts):
        raise InputError(f"codecot sends {asked.model} text alone, and a predictor gave it media or native tools.")
    system = [Message(role="system", content=asked.system)] if asked.system else []
    return system + [Message(role=turn.role, content=turn.text or "") for turn in asked.messages]


def _options(config: lm15.Config, sampling: Sampling) -> dict[str, Any]:
    options = {name: getattr(config, name) for name in _PLAIN_OPTIONS} | {"stop": list(config.stop) or None}
    effort = config.reasoning.effort if config.reasoning else sampling.reasoning_effort
    options["reasoning_effort"] = None if effort == "off" else effort
    return {name: value for name, value in options.items() if value is not None} | dict(config.extensions or {})


def _result(exchange: Exchange) -> CallResult:
    cost = exchange.cost
    response = lm15.Response(
        id=exchange.key,
        model=exchange.model_version or exchange.model,
        message=lm15.Message.assistant(exchange.reply),
        finish_reason="content_filter" if exchange.filtered else "length" if exchange.cut_off else "stop",
        usage=lm15.Usage(input_tokens=cost.prompt_tokens, output_tokens=cost.completion_tokens),
    )
    result = CallResult.native(response)
    result.cost = cost.dollars
    return result
