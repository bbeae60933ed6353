"""An OpenAI-compatible server, such as OpenAI's own, vLLM, Ollama, llama.cpp or our own engine."""

import contextlib
import json
import logging
import os
import posixpath
import time
from typing import Any
from urllib.parse import urlsplit

import httpx

from codecot.models import backend
from codecot.models.backend import Json
from codecot.models.errors import ModelError, ModelSettingError, Unavailable
from codecot.models.refusals import refusal, seconds_to_wait

log = logging.getLogger(__name__)

OPENAI_ADDRESS = "https://api.openai.com/v1"
_CHECK_SECONDS = 10.0
_OPENAI_HEADERS = [("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")]
# For vLLM and llama.cpp, for DashScope, and for Ollama and OpenAI. A server ignores or refuses those of the others.
_THINKING_SWITCHES = {
    "chat_template_kwargs": {"enable_thinking": False},
    "enable_thinking": False,
    "reasoning_effort": "none",
}


class Server:
    """The backend for the model that the server at `base_url` knows as `model`."""

    takes_batches = True
    thinking_switches: Json = _THINKING_SWITCHES

    def __init__(self, model: str, base_url: str, api_key: str | None, key_variable: str = "OPENAI_API_KEY") -> None:
        self._model = model
        self._base_url = base_url
        self._api_key = api_key
        self._key_variable = key_variable
        self._address = backend.public_address(base_url)
        self._clients: dict[int, httpx.Client] = {}
        self._served: dict[str, Any] = {}
        self.who = f"{model} at {self._address}"

    def check(self) -> None:
        try:
            status, text, _ = self._request("GET", "/models", _CHECK_SECONDS)
        except Unavailable as failure:
            raise ModelError(
                f"Cannot reach {self._address} ({failure.said or 'it timed out'}). "
                "Start the server, or correct --base-url (CODECOT_BASE_URL)."
            ) from None
        # Not every server lists its models, nor may every key: then the first request is the check.
        if status == 401 and "scope" not in text:
            raise self._refusal(status, text, None)
        with contextlib.suppress(KeyError, TypeError):
            self._served = {str(model["id"]): model for model in backend.json_object(text)["data"]}
        if self._served and not {self._model, f"{self._model}:latest"} & self._served.keys():
            # Not yet an error: llama.cpp answers to any name.
            log.warning("%s does not list the model %s. %s", self._address, self._model, self._hint())

    def context_tokens(self) -> int | None:
        facts = self._served.get(self._model, {})
        sizes = (facts.get(name) for name in ("max_model_len", "context_length", "context_window"))
        return next((size for size in sizes if isinstance(size, int)), None)

    def post(self, body: Json, seconds: float) -> Json:
        fields = self._call("/chat/completions", {"model": self._model, **body}, seconds)
        if "n" in body and "timings" in fields:
            self._count_each_choice(fields, seconds)
        return fields

    def _call(self, path: str, body: Json, seconds: float) -> Json:
        """Posts `body` to `path` under the server's address, and returns the JSON object that it answers with."""
        status, text, retry_after = self._request("POST", path, seconds, body)
        if status >= 300:
            raise self._refusal(status, text, retry_after)
        fields, shown = backend.json_object(text), backend.redact(text, self._api_key)
        if not fields:
            raise Unavailable(f"{self._address} sent no chat completion, but {shown[:200]!r}. Check --base-url.")
        return backend.json_object(shown) if "error" in fields else fields

    def _count_each_choice(self, fields: Json, seconds: float) -> None:
        """llama.cpp reports the tokens of a batch's first choice alone. Its tokenizer counts the others."""
        with contextlib.suppress(ModelError, LookupError, TypeError, AttributeError):
            for choice in fields["choices"]:
                text = (choice["message"].get("reasoning_content") or "") + (choice["message"].get("content") or "")
                tokens = self._call("/../tokenize", {"content": text, "model": self._model}, seconds)["tokens"]
                choice["completion_tokens"] = len(tokens) + (choice["finish_reason"] == "stop")  # the end token

    def _request(self, method: str, path: str, seconds: float, body: Json | None = None) -> tuple[int, str, str | None]:
        """The answer's status, its text, and its Retry-After header."""
        address, deadline = urlsplit(self._base_url), time.monotonic() + seconds
        url = address._replace(path=posixpath.normpath(address.path.rstrip("/") + path)).geturl()
        content = None if body is None else json.dumps(body)
        try:
            with self._client().stream(method, url, content=content, timeout=seconds) as answer:
                text = backend.read_answer(answer.iter_bytes(), deadline, self.who).decode(errors="replace")
        except httpx.TimeoutException:
            raise backend.timed_out(self.who) from None
        except httpx.HTTPError as error:
            cause = backend.redact(str(error), self._api_key)
            failure = Unavailable(f"The connection to {self._address} failed ({cause}).")
            failure.said = cause
            raise failure from None
        return answer.status_code, text, answer.headers.get("retry-after")

    def _client(self) -> httpx.Client:
        # One a process: a forked child must not speak on its parent's connections.
        if os.getpid() not in self._clients:
            headers = {name: os.environ[variable] for name, variable in _OPENAI_HEADERS if os.environ.get(variable)}
            headers |= {"Authorization": f"Bearer {self._api_key or 'none'}", "Content-Type": "application/json"}
            address = urlsplit(self._base_url)
            self._clients[os.getpid()] = httpx.Client(
                headers=headers,
                follow_redirects=True,
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=100),
                # HTTP_PROXY would send a request for this machine, and its key, to another.
                trust_env=address.hostname not in ("localhost", "127.0.0.1", "::1"),
            )
        return self._clients[os.getpid()]

    def _refusal(self, status: int, text: str, retry_after: str | None) -> ModelError:
        wait = seconds_to_wait(retry_after)
        failure = refusal(
            status, backend.redact(text, self._api_key), who=self.who, key_variable=self._key_variable, retry_after=wait
        )
        unknown_name = status == 400 and self._served and self._model not in self._served
        if status in (404, 405) or (unknown_name and self._model in failure.said):
            return ModelSettingError(f"{failure} {self._hint()}".strip())
        return failure

    def _hint(self) -> str:
        if self._served:
            return f"For --model it offers {', '.join(f'openai/{name}' for name in list(self._served)[:8])}."
        return "" if self._address.endswith("/v1") else "Most servers' addresses end in /v1."


class OpenAI(Server):
    """OpenAI's own service."""

    thinking_switches: Json = {"reasoning_effort": "none"}  # noqa: RUF012

    def __init__(self, model: str, api_key: str | None) -> None:
        super().__init__(model, OPENAI_ADDRESS, api_key)

    def check(self) -> None:
        if not self._api_key:
            raise ModelSettingError(
                f"{self._model} needs a key. Set OPENAI_API_KEY, or give --base-url for a server of your own."
            )
        super().check()
