"""Any model that DSPy can name, through `dspy.LM`."""

import copy
import os
import time
from typing import Any

import dspy
from dspy.clients.call_result import response_text
from dspy.clients.execution import execute, prepare
from dspy.clients.requests import build_request
from dspy.utils import exceptions

from codecot.models import backend
from codecot.models.dspy_lm import as_prompt
from codecot.models.errors import ContextOverflow, ModelError, ModelSettingError, RequestFailed, Unavailable
from codecot.models.prices import listed_context
from codecot.models.request import Reply, Request
from codecot.models.server import Server

_OPENAI_ADDRESS = "https://api.openai.com/v1"


class Provider:
    def __init__(self, lm: dspy.BaseLM, *, is_ours: bool = False) -> None:
        self._is_ours = is_ours
        self._name = str(lm.model)
        self._lms = {os.getpid(): lm}
        self._original = lm
        self._key_variable = f"{self._name.partition('/')[0].upper() if '/' in self._name else 'OPENAI'}_API_KEY"

    @classmethod
    def named(cls, name: str) -> "Provider":
        try:
            # The reply store is the cache, and `send_patiently` the retry loop.
            return cls(dspy.LM(name, cache=False, num_retries=0, timeout=backend.TIMEOUT_SECONDS), is_ours=True)
        except ValueError as error:
            raise ModelSettingError(f"--model cannot be {name!r}: {error}. {_NAME_HINT}") from None

    def check(self) -> None:
        """Other providers have no request that is free and common to all; their first request is the check."""
        if self._is_ours and self._name.startswith("openai/"):
            if not os.environ.get("OPENAI_API_KEY"):
                raise ModelSettingError(
                    f"{self._name} needs a key. Set OPENAI_API_KEY, or give --base-url for a server of your own."
                )
            Server(self._name.removeprefix("openai/"), _OPENAI_ADDRESS, os.environ["OPENAI_API_KEY"]).check()

    def context_tokens(self) -> int | None:
        return listed_context(self._name)

    def send(self, request: Request) -> Reply:
        if os.getpid() not in self._lms:  # a deep copy leaves the parent's connections behind
            self._lms[os.getpid()] = copy.deepcopy(self._original)
        lm = self._lms[os.getpid()]
        started = time.monotonic()
        try:
            asked = build_request(lm, as_prompt(request.messages), self._options(lm, request))
            if self._is_ours:  # the `Model` has told DSPy's callbacks, usage and history
                response = execute(lm, prepare(lm, asked, {})).responses[0]
            else:
                response = lm(asked, rollout_id=request.sample or None)
        except exceptions.LMError as error:
            raise self._explain(error) from None
        usage = response.usage.input_tokens, response.usage.output_tokens
        cut_off = response.finish_reason == "length"
        return backend.reply_to(request, response_text(response) or "", cut_off=cut_off, usage=usage, started=started)

    def _options(self, lm: dspy.BaseLM, request: Request) -> dict[str, Any]:
        options: dict[str, Any] = {"max_tokens": request.max_tokens}
        if not backend.is_reasoning_model(self._name):
            options["temperature"] = request.temperature
        if request.json_schema and lm.supports_response_schema:
            options["response_format"] = backend.response_format(request.json_schema)
        if not request.thinking and lm.supports_reasoning:
            options["reasoning_effort"] = "none"
        return options | request.options

    def _explain(self, error: exceptions.LMError) -> ModelError:
        said = str(error.message)
        for key in (os.environ.get(self._key_variable, ""), self._original.kwargs.get("api_key") or ""):
            said = backend.redact(said, str(key).strip())
        said = " ".join(said.split())[:300]
        if isinstance(error, exceptions.ContextWindowExceededError):
            return ContextOverflow(f"Context overflow: the request is too long for {self._name} ({said}).")
        if isinstance(error, exceptions.LMConfigurationError) or "LLM Provider NOT provided" in said:
            return ModelSettingError(f"Cannot use {self._name}: {said} {_NAME_HINT}")
        status = 402 if isinstance(error, exceptions.LMBillingError) else error.status
        if status:
            variable = self._key_variable
            return backend.refusal(status, said, who=self._name, key_variable=variable, retry_after=error.retry_after)
        if exceptions.is_retryable_lm_error(error):
            return Unavailable(f"{self._name} is unavailable ({said}).")
        return RequestFailed(f"A request to {self._name} failed ({said}).")


_NAME_HINT = "A model is `local`, PROVIDER/NAME such as openai/gpt-4o-mini, or any name together with --base-url."
