"""An OpenAI-compatible server, such as OpenAI's own, Azure, vLLM, Ollama, llama.cpp or our own engine.

DSPy asks for one sample at a time and checks nothing first, so these are asked directly.
"""

import contextlib
import email.utils
import functools
import json
import logging
import os
import posixpath
import threading
import time
from urllib.parse import urlsplit

import httpx

from codecot.models import quirks
from codecot.models.hosted import Hosted
from codecot.models.provider import Provider, redact, with_retries
from codecot.models.quirks import Json
from codecot.models.request import ModelError, ModelSettingError, Request, Unavailable, estimate_tokens, split_address

log = logging.getLogger(__name__)

LISTING_SECONDS = 30.0
_BUSY = (408, 429, 502, 503, 504)
_OPENAI_HEADERS = [("OpenAI-Organization", "OPENAI_ORG_ID"), ("OpenAI-Project", "OPENAI_PROJECT_ID")]
_certificates = functools.cache(httpx.create_ssl_context)  # slow to load, and the same for all servers


class Server(Provider):
    """The server at `base_url`, which knows the model `name` as `served_name`.

    Attributes:
        kind: "openai", "azure", "local" or "any server".
        interruptions: How often a connection failed, as it does when the server is restarted.
    """

    takes_batches = True

    def __init__(
        self, name: str, served_name: str, base_url: str, key: str, key_variable: str, kind: str = "any server"
    ) -> None:
        super().__init__(name, kind)
        self.who = f"{served_name} at {public_address(base_url)}"
        self.base_url, self.key, self.interruptions = base_url, key, 0
        self._served_name, self._key_variable = served_name, key_variable
        self._names = served_name, f"{served_name}:latest"
        self._clients: dict[int, httpx.Client] = {}
        self._listing: dict[str, Json] | None = None
        self._checking = threading.Lock()
        self._check_failure: ModelError | None = None

    def check(self) -> None:
        earlier_failure = self._check_failure
        with self._checking:
            if self._check_failure and self._check_failure is not earlier_failure:
                raise self._check_failure  # those who waited fail with the one who asked, not each after a time-out
            if self._listing is not None:
                return
            if self.kind == "openai" and not self.key:
                raise ModelSettingError(f"{self.name} needs a key. Set OPENAI_API_KEY, or --base-url to your server.")
            try:
                self._listing = self._list("/models")
            except ModelError as failure:
                self._check_failure = failure
                raise
        if self._is_unlisted():  # not yet an error: llama.cpp answers to any name
            log.warning("The server does not list the model %s. %s", self.who, self._hint())

    def context_tokens(self) -> int | None:
        return self._listed_context() or super().context_tokens()

    def room_for_reply(self, request: Request) -> int | None:
        if not (context := self._listed_context()):
            return None
        prompt = sum(estimate_tokens(message.content) + 8 for message in request.messages)
        # The estimate errs high. Where room is short a refusal, which is free, is better than a reply that is cut off.
        return max(context - prompt, min(context - prompt * 3 // 4, request.max_tokens))

    def is_self_hosted(self) -> bool:
        """Tells a server whose user can change its weights from a service, or from a gateway to one."""
        is_sold = quirks.listed(self.name).get("input_cost_per_token")
        is_private = self.base_url.lower().startswith("http://") and not is_sold
        return is_private or self._entry(self._listing).get("owned_by") in quirks.SELF_HOSTED_OWNERS

    def listed_weights(self) -> Json:
        """Asks what the server says of the model's weights now."""
        if self._listing is None:
            self.check()
        else:
            self._listing = self._list("/models") or self._listing
        facts = quirks.facts_of_weights(self._entry(self._listing))
        if self._listing and not facts and self.is_self_hosted():
            with contextlib.suppress(ModelError):
                return quirks.facts_of_weights(self._entry(self._list("/../api/tags")))  # Ollama's digests
        return facts

    def post(self, body: Json) -> Json:
        if body.get("use_responses"):
            return self._responses.post(body)
        fields = self._call("/chat/completions", body)
        if "n" in body and "timings" in fields:
            # llama.cpp reports the tokens of a batch's first choice alone. Its tokenizer counts the others.
            with contextlib.suppress(ModelError, LookupError, TypeError, AttributeError):
                for choice in fields["choices"]:
                    text = "".join(choice["message"].get(part) or "" for part in ("reasoning_content", "content"))
                    tokens = self._call("/../tokenize", {"content": text})["tokens"]
                    choice["completion_tokens"] = len(tokens) + (choice["finish_reason"] == "stop")  # the end token
        return fields

    @functools.cached_property
    def _responses(self) -> Hosted:
        """The way to a model that has only OpenAI's Responses API, which DSPy speaks."""
        name, address = f"openai/{self._served_name}", self.base_url
        if self.kind == "azure":
            name, address = f"azure/{self._served_name}", f"{address.rpartition('/openai/')[0]}/openai/v1"
        hosted = Hosted(name, api_base=address, api_key=self.key or "none", model_type="responses")
        hosted.seconds = self.seconds
        return hosted

    def _is_unlisted(self) -> bool:
        """Tells whether the listing lacks our model. Azure lists no deployments."""
        return bool(self._listing and self.kind != "azure" and not self._listing.keys() & self._names)

    def _entry(self, listing: dict[str, Json] | None) -> Json:
        """Finds our model in a listing. A server with one model may answer to any name."""
        listing = listing or {}
        only = list(listing.values()) if len(listing) == 1 else [{}]
        return next((listing[name] for name in self._names if name in listing), only[0])

    def _listed_context(self) -> int | None:
        sizes = map(self._entry(self._listing).get, quirks.CONTEXT_FIELDS)
        return next((size for size in sizes if isinstance(size, int) and size > 0), None)

    def _list(self, path: str) -> dict[str, Json]:
        """Fetches the server's models by name. Not every server lists them, nor may every key."""
        with contextlib.suppress(Unavailable, KeyError, TypeError, AttributeError):  # then a request is the check
            fields = quirks.json_object(with_retries(lambda: self._request(path)))
            return {str(each.get("id") or each["name"]): each for each in fields.get("data") or fields["models"]}
        return {}

    def _call(self, path: str, body: Json) -> Json:
        """Posts `body` to `path` under the server's address, and returns the JSON object that it answers with."""
        text = self._request(path, json.dumps({"model": self._served_name, **body}))
        fields, shown = quirks.json_object(text), redact(text, self.key)
        if not fields:
            message = f"{self.who} sent no whole chat completion, but {shown[:200]!r}. Check --base-url."
            raise Unavailable(message, is_lost=True)
        return quirks.json_object(shown) if "error" in fields else fields

    def _request(self, path: str, body: str | None = None) -> str:
        """Posts `body`, or without one gets a listing, which only a busy server or a wrong key can fail."""
        seconds = self.seconds if body else min(LISTING_SECONDS, self.seconds)
        address, deadline = urlsplit(self.base_url), time.monotonic() + seconds
        if os.getpid() not in self._clients:  # a fork must not use its parent's connections
            self._clients[os.getpid()] = httpx.Client(
                verify=_certificates(),
                follow_redirects=True,
                limits=httpx.Limits(max_connections=None, max_keepalive_connections=100),
                # HTTP_PROXY would send a request for this machine, and its key, to another.
                trust_env=address.hostname not in ("localhost", "127.0.0.1", "::1"),
            )
        headers = {name: os.environ[variable] for name, variable in _OPENAI_HEADERS if os.environ.get(variable)}
        headers |= {"api-key": self.key} if self.kind == "azure" else {"Authorization": f"Bearer {self.key or 'none'}"}
        try:
            with self._clients[os.getpid()].stream(
                "POST" if body else "GET",
                address._replace(path=posixpath.normpath(address.path.rstrip("/") + path)).geturl(),
                content=body,
                headers=headers | {"Content-Type": "application/json"},
                timeout=httpx.Timeout(seconds, connect=10),
            ) as answer:
                text = self.read_body(answer.iter_bytes(), deadline).decode(errors="replace")
        except httpx.ReadTimeout:
            raise self.timed_out() from None
        except httpx.HTTPError as error:
            self.interruptions += 1
            cause = redact(str(error), self.key)
            was_sent = not isinstance(error, httpx.ConnectError | httpx.ConnectTimeout | httpx.ProxyError)
            if body or was_sent:
                raise Unavailable(f"The connection to {self.who} failed ({cause}).", is_lost=was_sent) from None
            advice = "Start the server, or correct --base-url (CODECOT_BASE_URL)."
            raise ModelError(f"Cannot reach {self.who} ({cause}). {advice}") from None
        status = answer.status_code
        if (body and status >= 300) or status in _BUSY or (status == 401 and "scope" not in text):
            raise self._refusal(status, text, _seconds_to_wait(answer.headers.get("retry-after", "")))
        return text

    def _refusal(self, status: int, text: str, wait: float | None) -> ModelError:
        """Returns the error for an HTTP status, with a hint where the model's name or the address may be wrong."""
        failure = quirks.refusal(status, redact(text, self.key), self.who, self._key_variable, wait)
        is_missing = status in (404, 405) and isinstance(failure, ModelSettingError)
        if is_missing or (status == 400 and self._is_unlisted() and self._served_name in failure.said):
            return ModelSettingError(f"{failure} {self._hint()}".strip())
        return failure

    def _hint(self) -> str:
        if self.kind == "azure":
            return "After azure/ comes the name of a deployment."
        if self._listing:
            address = self.name.removeprefix(split_address(self.name)[0])
            return f"For --model it offers {', '.join(f'openai/{name}{address}' for name in list(self._listing)[:8])}."
        return "" if self.who.endswith("/v1") else "Most servers' addresses end in /v1."


def public_address(base_url: str) -> str:
    """Returns the address without a password or query, fit to print and to store."""
    parts = urlsplit(base_url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}"


def _seconds_to_wait(retry_after: str) -> float | None:
    """Reads a Retry-After header, which is a number of seconds or a date."""
    with contextlib.suppress(ValueError):
        return max(0.0, float(retry_after))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None
