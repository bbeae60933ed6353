"""Any model that DSPy can name, reached through `dspy.LM`."""

import contextlib
import copy
import os
import time
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import asdict, replace
from typing import Any

import dspy
from dspy import lm15
from dspy.clients.backend_selection import select_backend
from dspy.clients.call_result import response_text
from dspy.clients.engines.lm15_engine import LM15Engine
from dspy.clients.errors import error_boundary
from dspy.clients.execution import execute, prepare
from dspy.clients.requests import build_request
from dspy.utils import exceptions

from codecot.exchange import Message
from codecot.models import quirks
from codecot.models.provider import Provider, is_broken_off, redact
from codecot.models.quirks import Json
from codecot.models.request import ContextOverflow, ModelError, ModelSettingError, Request, RequestFailed, Unavailable

_NAME_HINT = "A model is `local`, PROVIDER/NAME such as openai/gpt-4o-mini, NAME@URL, or any name with --base-url."
_BARE_NAMES = {"claude": "anthropic", "gemini": "gemini", "grok": "xai"}
_transports = quirks.lm15_part("transports")
_answer = ContextVar("answer", default=(0, b""))  # the HTTP status and body. Each try has a context of its own.


class Hosted(Provider):
    """The provider of a DSPy name, or that behind a user's `lm`, which keeps its cache, retries and callbacks."""

    def __init__(self, name: str, lm: dspy.BaseLM | None = None, **settings: Any) -> None:
        prefix, slash, _ = name.partition("/")
        super().__init__(name, prefix if slash else _BARE_NAMES.get(prefix.partition("-")[0], "openai"))
        try:
            # The reply store is the cache, and `with_retries` the retry loop.
            self._original = lm or dspy.LM(name, cache=False, num_retries=0, **settings)
        except ValueError as error:
            raise ModelSettingError(f"--model cannot be {name!r}: {error}. {_NAME_HINT}") from None
        self._is_ours, self._lms = lm is None, {os.getpid(): self._original}
        self._engines: dict[int, LM15Engine] = {}

    def most_written(self, request: Request, limit: int) -> int:
        effort = (self._original.kwargs | request.options).get("reasoning_effort")
        if not request.thinking and "effort none" in self.traits.refused | quirks.listed_refusals(self.name):
            effort = "low"
        return limit + quirks.added_thinking_tokens(self.name, effort)

    def post(self, body: Json) -> Json:
        if os.getpid() not in self._lms:  # a deep copy leaves the parent's connections behind
            self._lms[os.getpid()] = copy.deepcopy(self._original)
        lm, options = self._lms[os.getpid()], dict(body)
        prompt = as_prompt([Message(**message) for message in options.pop("messages")])
        sample = options.pop("seed", None)
        options.pop("use_responses", None)  # DSPy chooses that by itself
        options.setdefault("temperature", None)  # which takes away that of the user's `dspy.LM`
        try:
            if "response_format" in options and not lm.supports_response_schema:
                del options["response_format"]
            request = build_request(lm, prompt, options)
            if self._is_ours:
                return _as_completion(self._complete(lm, request))
            completion = _as_completion(lm(request, rollout_id=sample or None))
            if lm.cache and is_broken_off(completion):  # DSPy's cache would give the same failure for ever
                return _as_completion(lm(request, cache=False))
            return completion
        except exceptions.LMError as error:
            status, content = _answer.get()
            if status < 400 and (unread := quirks.as_completion(quirks.json_object(content))):
                return unread
            raise self._explain(error) from None

    def _complete(self, lm: dspy.BaseLM, request: lm15.Request) -> lm15.Response:
        """Asks without DSPy's callbacks, usage and history, which the `Model` has already told."""
        if reasoning := request.config.reasoning:
            budget = quirks.thinking_budget(self.name, reasoning.effort, request.config.max_tokens)
            # DSPy also asks for a summary of the thoughts, which we do not read and OpenAI may refuse.
            reasoning = replace(reasoning, summary=None, thinking_budget=budget)
            request = replace(request, config=replace(request.config, reasoning=reasoning))
        with error_boundary(lm.model, unexpected=True):
            route = select_backend(lm, request=request)
            if not route.native:
                return execute(lm, prepare(lm, request, {"timeout": self.seconds})).responses[0]
            if os.getpid() not in self._engines:
                name, clients = route.resolution.provider, route.clients
                key, address = clients.get("api_key"), clients.get("api_base") or clients.get("base_url")
                config = lm15.RouterConfig(
                    api_keys={name: key} if key else None,
                    base_urls={name: address} if address else None,
                    transport=_KeepingTransport(self),
                    providers=tuple(binding.definition for binding in lm15.registered_providers()),
                )
                self._engines[os.getpid()] = LM15Engine(config, model_type=lm.model_type)
            engine = self._engines[os.getpid()]
            # DSPy drops or clamps in silence what a provider lacks. That is a refusal like any other.
            for change in engine.plan(request):
                setting = change.field.removeprefix("config.")
                if setting in quirks.NEVER_ADAPTED and change.action in ("dropped", "clamped"):
                    raise lm15.UnsupportedFeatureError(f"{setting}: {change.reason}")
            return engine.complete(request)

    def _explain(self, error: exceptions.LMError) -> ModelError:
        if isinstance(error.__cause__, ModelError):  # the answer was too long or too slow
            return error.__cause__
        (answered, content), variable = _answer.get(), f"{self.kind.upper()}_API_KEY"
        said, status = str(error.message), error.status
        if answered >= 400:
            said, status = content.decode(errors="replace"), answered
        elif isinstance(error, exceptions.LMBillingError) and not answered:
            status = 402
        elif isinstance(error, exceptions.LMUnsupportedFeatureError | exceptions.LMInvalidRequestError):
            status = status or 400
        for key in (os.environ.get(variable, ""), self._original.kwargs.get("api_key") or ""):
            said = redact(said, str(key).strip())
        brief = " ".join(said.split())[:300]
        if isinstance(error, exceptions.ContextWindowExceededError) and status != 429:
            return ContextOverflow(f"Context overflow: the request is too long for {self.who} ({brief}).")
        if isinstance(error, exceptions.LMConfigurationError) or "LLM Provider NOT provided" in said:
            return ModelSettingError(f"Cannot use {self.who}: {brief} {_NAME_HINT}")
        if status and status >= 400:
            failure = quirks.refusal(status, said, self.who, variable, error.retry_after)
            failure.is_lost |= isinstance(error, exceptions.LMTimeoutError) and not answered
            return failure
        if answered or exceptions.is_retryable_lm_error(error):
            return Unavailable(f"{self.who} is unavailable ({brief}).", is_lost=_was_sent(error))
        return RequestFailed(f"A request to {self.who} failed ({brief}).")


def as_prompt(messages: Sequence[Message]) -> dspy.adapters.Prompt:
    system = "\n\n".join(message.content for message in messages if message.role == "system")
    turns = [
        lm15.Message.user(message.content) if message.role == "user" else lm15.Message.assistant(message.content)
        for message in messages
        if message.role != "system"
    ]
    return dspy.adapters.Prompt(system=system or None, messages=turns)


def _was_sent(error: BaseException | None) -> bool:
    """Tells whether a failed request may have reached the server, whichever HTTP library carried it."""
    while error and type(error).__name__ not in ("ConnectError", "ConnectTimeout"):
        error = error.__cause__ or error.__context__
    return error is None


class _KeepingTransport(_transports.StdlibTransport):  # type: ignore[name-defined]
    """Keeps the answer as it came. DSPy drops parts that we need, such as Gemini's wait and unknown finish reasons."""

    def __init__(self, hosted: Hosted) -> None:
        super().__init__(read_timeout=hosted.seconds, max_connections=1000)
        self._hosted = hosted

    @contextlib.contextmanager
    def stream(self, request: Any) -> Iterator[Any]:
        deadline = time.monotonic() + self._hosted.seconds
        with super().stream(request) as response:
            content = self._hosted.read_body(response, deadline)
        _answer.set((response.status, content))
        head = {name: getattr(response, name) for name in ("status", "reason", "headers", "http_version")}
        yield _transports.TransportResponse(**head, chunks=iter([content]), release=lambda is_read: None)


def _as_completion(response: lm15.Response) -> Json:
    fields = quirks.json_object(_answer.get()[1]) or response.provider_data or {}
    if completion := quirks.as_completion(fields):
        return completion
    text, ending, parts = response_text(response), response.finish_reason, set(map(type, response.message.parts))
    if fields.get("status") in ("failed", "cancelled"):
        ending = "error"
    elif lm15.RefusalPart in parts:
        ending = "content_filter"
    elif ending == "stop" and not (text or fields.get("stop_reason") or fields.get("status")):
        ending = None  # DSPy reads a missing reason as "stop"
    usage, raw = asdict(response.usage), fields.get("usage") or {}
    # DSPy has no count where an Anthropic-style server leaves out one of those of its cache.
    inputs = (raw.get(f"{part}input_tokens") for part in ("", "cache_read_", "cache_creation_"))
    usage["input_tokens"] = usage["input_tokens"] or sum(map(quirks.token_count, inputs))
    usage["reasoning_tokens"] = usage["reasoning_tokens"] or int(lm15.ThinkingPart in parts)
    choice = {"message": {"content": text}, "finish_reason": ending}
    return {"model": fields.get("model"), "choices": [choice], "usage": usage}
