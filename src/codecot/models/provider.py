"""Any model that DSPy can name, through `dspy.LM`."""

import contextlib
import copy
import os
import time
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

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
from codecot.models import backend
from codecot.models.backend import Json
from codecot.models.completion import is_broken_off
from codecot.models.dspy_lm import as_prompt
from codecot.models.errors import ContextOverflow, ModelError, ModelSettingError, RequestFailed, Unavailable
from codecot.models.listing import listed_context, thinks_unless_disabled
from codecot.models.refusals import refusal

if TYPE_CHECKING:  # this one package of DSPy has type information, and would make mypy miss all the rest
    StdlibTransport: Any
    TransportResponse: Any
else:
    from dspy._vendor.lm15.transports import StdlibTransport, TransportResponse

_NAME_HINT = "A model is `local`, PROVIDER/NAME such as openai/gpt-4o-mini, NAME@URL, or any name with --base-url."
_BARE_NAMES = {"claude": "anthropic", "gemini": "gemini", "grok": "xai"}
_GEMINI_ENDINGS = {"STOP": "stop", "MAX_TOKENS": "length", "LANGUAGE": "content_filter"}
_GEMINI_FAILURES = ("OTHER", "MALFORMED_RESPONSE", "MALFORMED_FUNCTION_CALL", "UNEXPECTED_TOOL_CALL")


class Provider:
    """The backend for `lm`. A user's own is called as it is, with its cache, retries and callbacks."""

    takes_batches = False

    def __init__(self, lm: dspy.BaseLM, *, is_ours: bool = False) -> None:
        self.who = str(lm.model)
        self._original, self._is_ours = lm, is_ours
        self._lms = {os.getpid(): lm}
        self._engines: dict[int, LM15Engine] = {}
        prefix, slash, _ = self.who.partition("/")
        self._provider = prefix if slash else _BARE_NAMES.get(prefix.partition("-")[0], "openai")
        self._key_variable = f"{self._provider.upper()}_API_KEY"
        self.thinking_switches: Json = {"reasoning_effort": "none"}
        if self._provider == "dashscope":
            self.thinking_switches = {"enable_thinking": False}
        elif self._provider == "anthropic" and thinks_unless_disabled(self.who):
            self.thinking_switches = {"thinking": {"type": "disabled"}}

    @classmethod
    def named(cls, name: str) -> "Provider":
        # DSPy's own engine knows only AZURE_OPENAI_API_KEY.
        key = os.environ.get("AZURE_API_KEY", "").strip() if name.startswith("azure/") else ""
        try:
            # The reply store is the cache, and `with_retries` the retry loop.
            return cls(dspy.LM(name, cache=False, num_retries=0, **({"api_key": key} if key else {})), is_ours=True)
        except ValueError as error:
            raise ModelSettingError(f"--model cannot be {name!r}: {error}. {_NAME_HINT}") from None

    def check(self) -> None:
        """Providers have no request that is free and common to all, so their first request is the check."""

    def context_tokens(self) -> int | None:
        return listed_context(self.who)

    def post(self, body: Json, seconds: float) -> Json:
        if os.getpid() not in self._lms:  # a deep copy leaves the parent's connections behind
            self._lms[os.getpid()] = copy.deepcopy(self._original)
        lm, options = self._lms[os.getpid()], dict(body)
        prompt = as_prompt([Message(**message) for message in options.pop("messages")])
        sample = options.pop("seed", None)
        options.setdefault("temperature", None)  # which takes away that of the user's `dspy.LM`
        answer = _Answer(self.who, time.monotonic() + seconds)
        _answer.set(answer)
        try:
            if "response_format" in options and not lm.supports_response_schema:
                del options["response_format"]
            request = build_request(lm, prompt, options)
            if self._is_ours:
                return _as_completion(self._complete(lm, request, seconds), answer.fields())
            completion = _as_completion(lm(request, rollout_id=sample or None))
            if lm.cache and is_broken_off(completion):  # DSPy's cache would give the same failure for ever
                return _as_completion(lm(request, cache=False))
            return completion
        except exceptions.LMError as error:
            if answer.failure:
                raise answer.failure from None
            if unread := _read_directly(answer.fields()):
                return unread
            raise self._explain(error, answer) from None

    def _complete(self, lm: dspy.BaseLM, request: lm15.Request, seconds: float) -> lm15.Response:
        """Leaves out DSPy's callbacks, usage and history, which the `Model` has already told."""
        with error_boundary(lm.model, unexpected=True):
            route = select_backend(lm, request=request)
            if not route.native:
                return execute(lm, prepare(lm, request, {"timeout": seconds})).responses[0]
            if os.getpid() not in self._engines:
                name, key, address = (
                    route.resolution.provider,
                    route.clients.get("api_key"),
                    route.clients.get("base_url"),
                )
                config = lm15.RouterConfig(
                    api_keys={name: key} if key else None,
                    base_urls={name: address} if address else None,
                    transport=_KeepingTransport(read_timeout=seconds, max_connections=1000),
                    providers=tuple(binding.definition for binding in lm15.registered_providers()),
                )
                self._engines[os.getpid()] = LM15Engine(config, model_type=lm.model_type)
            return self._engines[os.getpid()].complete(request)

    def _explain(self, error: exceptions.LMError, answer: "_Answer") -> ModelError:
        said = answer.content.decode(errors="replace") if answer.status >= 400 else str(error.message)
        for key in (os.environ.get(self._key_variable, ""), self._original.kwargs.get("api_key") or ""):
            said = backend.redact(said, str(key).strip())
        status = answer.status if answer.status >= 400 else error.status
        if isinstance(error, exceptions.LMBillingError) and not answer.status:
            status = 402
        elif isinstance(error, exceptions.LMUnsupportedFeatureError | exceptions.LMInvalidRequestError):
            status = status or 400
        brief = " ".join(said.split())[:300]
        if isinstance(error, exceptions.ContextWindowExceededError) and status != 429:
            return ContextOverflow(f"Context overflow: the request is too long for {self.who} ({brief}).")
        if isinstance(error, exceptions.LMConfigurationError) or "LLM Provider NOT provided" in said:
            return ModelSettingError(f"Cannot use {self.who}: {brief} {_NAME_HINT}")
        if status and status >= 400:
            return refusal(status, said, who=self.who, key_variable=self._key_variable, retry_after=error.retry_after)
        if answer.status or exceptions.is_retryable_lm_error(error):
            return Unavailable(f"{self.who} is unavailable ({brief}).")
        return RequestFailed(f"A request to {self.who} failed ({brief}).")


@dataclass
class _Answer:
    """The HTTP answer to the request of this thread."""

    who: str
    deadline: float
    status: int = 0
    content: bytes = b""
    failure: ModelError | None = None

    def fields(self) -> Json:
        return backend.json_object(self.content) if self.status < 400 else {}


_answer: ContextVar[_Answer] = ContextVar("answer")


class _KeepingTransport(StdlibTransport):
    """Keeps the answer as it came. DSPy drops parts that we need, such as Gemini's wait and unknown finish reasons."""

    @contextlib.contextmanager
    def stream(self, request: Any) -> Iterator[Any]:
        answer = _answer.get()
        with super().stream(request) as response:
            try:
                answer.status, answer.content = (
                    response.status,
                    backend.read_answer(response, answer.deadline, answer.who),
                )
            except ModelError as failure:
                answer.failure = failure
                raise
        head = {name: getattr(response, name) for name in ("status", "reason", "headers", "http_version")}
        yield TransportResponse(**head, chunks=iter([answer.content]), release=lambda is_read: None)


def _read_directly(fields: Json) -> Json | None:
    """The chat completion for an answer whose ending DSPy would misread, or None."""
    if "choices" in fields:
        return fields
    with contextlib.suppress(LookupError, TypeError, AttributeError):
        if fields.keys() & {"candidates", "promptFeedback"}:
            return _from_gemini(fields)
    return None


def _from_gemini(fields: Json) -> Json:
    candidate, usage = (fields.get("candidates") or [{}])[0], fields.get("usageMetadata") or {}
    parts = (candidate.get("content") or {}).get("parts") or []
    ending = candidate.get("finishReason")
    if (fields.get("promptFeedback") or {}).get("blockReason"):
        ending = "content_filter"
    return {
        "model": fields.get("modelVersion"),
        "choices": [
            {
                "message": {"content": "".join(part.get("text", "") for part in parts if not part.get("thought"))},
                "finish_reason": "error" if ending in _GEMINI_FAILURES else _GEMINI_ENDINGS.get(ending, ending),
            }
        ],
        "usage": {
            "prompt_tokens": usage.get("promptTokenCount"),
            "completion_tokens": usage.get("candidatesTokenCount"),
            "total_tokens": usage.get("totalTokenCount"),
            "completion_tokens_details": {"reasoning_tokens": usage.get("thoughtsTokenCount")},
        },
    }


def _as_completion(response: lm15.Response, fields: Json | None = None) -> Json:
    fields = fields or response.provider_data or {}
    if completion := _read_directly(fields):
        return completion
    usage, ending = response.usage, response.finish_reason
    thinks = any(isinstance(part, lm15.ThinkingPart) for part in response.message.parts)
    if fields.get("status") in ("failed", "cancelled"):
        ending = "error"
    elif any(isinstance(part, lm15.RefusalPart) for part in response.message.parts):
        ending = "content_filter"
    text = response_text(response)
    # DSPy reads a missing reason as "stop".
    is_blank = ending == "stop" and not text and not (fields.get("stop_reason") or fields.get("status"))
    return {
        "model": fields.get("model"),
        "choices": [{"message": {"content": text}, "finish_reason": None if is_blank else ending}],
        "usage": {
            # DSPy has no count where an Anthropic-style server leaves out those of its cache.
            "prompt_tokens": usage.input_tokens or (fields.get("usage") or {}).get("input_tokens"),
            "completion_tokens": usage.output_tokens,
            "total_tokens": usage.total_tokens,
            "completion_tokens_details": {"reasoning_tokens": usage.reasoning_tokens or int(thinks)},
        },
    }
