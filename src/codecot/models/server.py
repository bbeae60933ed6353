"""An OpenAI-compatible server, such as vLLM, Ollama, llama.cpp or our own engine, through the `openai` client."""

import contextlib
import email.utils
import json
import logging
import os
import re
import time
from typing import Any
from urllib.parse import parse_qsl, urlsplit

import openai

from codecot.models import backend
from codecot.models.errors import ModelError, ModelSettingError, RequestFailed, Unavailable
from codecot.models.request import Reply, Request

log = logging.getLogger(__name__)

_CHECK_SECONDS = 10.0
# Settings that some servers and all reasoning models refuse, with the words that their refusals use.
# A refusal may quote the whole request, so the temperature, which matters most, is the last to go.
_OPTIONAL = {
    "max_tokens": "max_completion_tokens",
    "seed": r"\bseed\b",
    "response_format": "response.format|json.schema|structured",
    "chat_template_kwargs": "chat_template_kwargs",
    "temperature": "temperature",
}


class Server:
    def __init__(self, model: str, base_url: str, api_key: str | None, key_variable: str = "OPENAI_API_KEY") -> None:
        self._model = model
        self._base_url = base_url
        self._api_key = api_key
        self._key_variable = key_variable
        self._address = backend.public_address(base_url)
        self._who = f"{model} at {self._address}"
        self._clients: dict[int, openai.OpenAI] = {}
        self._refused: frozenset[str] = frozenset()
        self._served: dict[str, Any] = {}

    def check(self) -> None:
        try:
            listing = self._client().get("/models", cast_to=str, options={"timeout": _CHECK_SECONDS})
        except openai.APIConnectionError as error:
            raise ModelError(
                f"Cannot reach {self._address} ({self._redact(str(error.__cause__ or error))}). "
                "Start the server, or correct --base-url (CODECOT_BASE_URL)."
            ) from None
        except openai.APIStatusError as error:
            # Not every server lists its models, nor may every key: then the first request is the check.
            if error.status_code == 401 and "scope" not in error.response.text:
                raise self._refusal(error) from None
            return
        with contextlib.suppress(ValueError, KeyError, TypeError):
            self._served = {str(model["id"]): model for model in json.loads(listing)["data"]}
        if self._served and not {self._model, f"{self._model}:latest"} & self._served.keys():
            # Not yet an error: llama.cpp answers to any name.
            log.warning("%s does not list the model %s. %s", self._address, self._model, self._hint())

    def context_tokens(self) -> int | None:
        facts = self._served.get(self._model, {})
        sizes = (facts.get(name) for name in ("max_model_len", "context_length", "context_window"))
        return next((size for size in sizes if isinstance(size, int)), None)

    def send(self, request: Request) -> Reply:
        return self._send(request, self._refused)

    def _send(self, request: Request, left_out: frozenset[str]) -> Reply:
        started = time.monotonic()
        body = self._body(request, left_out)
        try:
            # The raw call skips the client's walk over the parameters, which costs more than all the rest.
            answer = self._client().post("/chat/completions", body=body, cast_to=str)
        except openai.APITimeoutError:
            raise Unavailable(f"{self._address} timed out.") from None
        except openai.APIConnectionError as error:
            cause = self._redact(str(error.__cause__ or error))
            raise Unavailable(f"The connection to {self._address} failed ({cause}).") from None
        except openai.APIStatusError as error:
            failure = self._refusal(error)
            if type(failure) is RequestFailed and (setting := _named_setting(body, error.response.text)):
                return self._send(request, left_out | {setting})
            raise failure from None
        reply = self._read(request, answer, started)
        self._leave_out(left_out)  # only now is it clear that they were the cause
        return reply

    def _client(self) -> openai.OpenAI:
        # One a process: a forked child must not speak on its parent's connections.
        if os.getpid() not in self._clients:
            address = urlsplit(self._base_url)
            is_loopback = address.hostname in ("localhost", "127.0.0.1", "::1")
            self._clients[os.getpid()] = openai.OpenAI(
                base_url=address._replace(query="").geturl(),  # the client would add its path after a query
                default_query=dict(parse_qsl(address.query)),
                api_key=self._api_key or "none",
                max_retries=0,
                timeout=backend.TIMEOUT_SECONDS,
                # HTTP_PROXY would send a request for this machine, and its key, to another.
                http_client=openai.DefaultHttpxClient(trust_env=False) if is_loopback else None,
            )
        return self._clients[os.getpid()]

    def _body(self, request: Request, left_out: frozenset[str]) -> dict[str, Any]:
        body: dict[str, Any] = {
            "model": self._model,
            "messages": [message.model_dump() for message in request.messages],
            "temperature": request.temperature,
            # Ollama knows only the older name.
            "max_completion_tokens" if "max_tokens" in left_out else "max_tokens": request.max_tokens,
        }
        if request.temperature > 0:
            body["seed"] = request.sample  # a server with a fixed seed would otherwise repeat one sample
        if not request.thinking:
            body["chat_template_kwargs"] = {"enable_thinking": False}
        if request.json_schema:
            body["response_format"] = backend.response_format(request.json_schema)
        return {name: value for name, value in (body | request.options).items() if name not in left_out}

    def _leave_out(self, settings: frozenset[str]) -> None:
        new, self._refused = settings - self._refused, settings | self._refused
        for name in sorted(new - {"max_tokens"}):
            log.warning("%s does not take the setting %s, so it is left out.", self._address, name)

    def _read(self, request: Request, answer: str, started: float) -> Reply:
        try:
            fields = json.loads(answer)
            self._raise_late_failure(fields)
            choice, usage = fields["choices"][0], fields.get("usage") or {}
            text = choice["message"].get("content") or ""
            if isinstance(text, list):
                text = "".join(part.get("text", "") for part in text)
            counts = usage.get("prompt_tokens"), usage.get("completion_tokens")
            cut_off = choice.get("finish_reason") == "length"
            return backend.reply_to(request, text, cut_off=cut_off, usage=counts, started=started)
        except (ValueError, LookupError, TypeError, AttributeError):
            start = self._redact(answer)[:200]
            raise Unavailable(f"{self._address} sent no chat completion, but {start!r}. Check --base-url.") from None

    def _raise_late_failure(self, fields: dict[str, Any]) -> None:
        """A gateway that has already sent 200 puts a failure in the body. Stored, it would be a wrong answer."""
        choice = (fields.get("choices") or [{}])[0]
        error, ending = fields.get("error") or choice.get("error"), choice.get("finish_reason")
        if not error and ending not in ("error", "abort"):
            return
        said, code = self._redact(str(error or ending)), error.get("code") if isinstance(error, dict) else None
        if isinstance(code, int) and 400 <= code < 600:
            raise backend.refusal(code, said, who=self._who, key_variable=self._key_variable)
        raise Unavailable(f"{self._who} broke off its reply ({said[:300]}).")

    def _refusal(self, error: openai.APIStatusError) -> ModelError:
        said = error.response.text
        if isinstance(error.body, dict) and "message" in error.body:
            said = f"{error.body['message']} {error.body.get('code') or error.body.get('type') or ''}"
        failure = backend.refusal(
            error.status_code,
            self._redact(said),
            who=self._who,
            key_variable=self._key_variable,
            retry_after=_seconds(error.response.headers.get("retry-after")),
        )
        unknown_name = error.status_code == 400 and self._served and self._model not in self._served
        if error.status_code in (404, 405) or (unknown_name and self._model in said):
            return ModelSettingError(f"{failure} {self._hint()}".strip())
        return failure

    def _hint(self) -> str:
        if self._served:
            return f"For --model it offers {', '.join(f'openai/{name}' for name in list(self._served)[:8])}."
        return "" if self._address.endswith("/v1") else "Most servers' addresses end in /v1."

    def _redact(self, text: str) -> str:
        return backend.redact(text, self._api_key)


def _named_setting(body: dict[str, Any], said: str) -> str | None:
    named = (name for name, words in _OPTIONAL.items() if name in body and re.search(words, said, re.IGNORECASE))
    return next(named, None)


def _seconds(retry_after: str | None) -> float | None:
    """The header is a number of seconds, or a date."""
    if retry_after is None:
        return None
    with contextlib.suppress(ValueError):
        return max(0.0, float(retry_after))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
