"""What every way of reaching a model has in common: the interface, the meaning of a refusal, and trying again."""

import logging
import random
import re
from time import monotonic, sleep
from typing import Any, Protocol
from urllib.parse import urlsplit

from codecot.models.errors import ContextOverflow, ModelError, ModelSettingError, RequestFailed, Unavailable
from codecot.models.request import Reply, Request, estimate_tokens, well_formed

log = logging.getLogger(__name__)

TIMEOUT_SECONDS = 600.0
FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 30.0
_LONGEST_RETRY_AFTER_SECONDS = 300.0
_TRIES = 6
_TRIES_WHEN_RATE_LIMITED = 10

_OPENAI_REASONING_MODEL = re.compile(r"(^|/)(o\d($|-)|gpt-5(?!.*-chat))")
# Some providers call a limit by the minute a quota too, and then say when to retry.
_QUOTA = re.compile(
    r"insufficient[_ ](quota|credit|balance)|credit balance|billing[_ ]hard[_ ]limit|current quota(?!.*retry)",
    re.IGNORECASE | re.DOTALL,
)
_OVERFLOW = re.compile(r"context[_ ](length|size|window)|maximum context|prompt is too long", re.IGNORECASE)


class Backend(Protocol):
    def check(self) -> None:
        """Fails within seconds if the address or the key is wrong. Spends nothing."""

    def send(self, request: Request) -> Reply:
        """One try."""

    def context_tokens(self) -> int | None:
        """How many tokens a request and its reply may have together, where that is known."""


def send_patiently(backend: Backend, request: Request) -> Reply:
    """Sends, and waits longer after each passing failure, or as long as the server asks."""
    tries = 0
    while True:
        tries += 1
        try:
            return backend.send(request)
        except Unavailable as failure:
            wait = failure.retry_after
            if not wait:  # "Retry-After: 0" would use up every try at once
                wait = min(FIRST_WAIT_SECONDS * 2 ** (tries - 1), _LONGEST_WAIT_SECONDS) * random.uniform(0.75, 1.25)
            if wait > _LONGEST_RETRY_AFTER_SECONDS:
                raise ModelError(f"{failure} It asks for a wait of {wait:.0f} s: run again then.") from None
            if tries >= (_TRIES_WHEN_RATE_LIMITED if failure.rate_limited else _TRIES):
                raise Unavailable(f"{failure} Gave up after {tries} tries.") from None
            if wait >= 3:
                log.warning("%s Trying again in %.0f s.", failure, wait)
            sleep(wait)


def refusal(status: int, said: str, *, who: str, key_variable: str, retry_after: float | None = None) -> ModelError:
    """What an HTTP error means for the job. `said` is the server's own explanation."""
    quoted = f"HTTP {status}: {' '.join(said.split())[:300]}"
    if status == 402 or _QUOTA.search(said):
        return ModelError(f"The quota for {who} is spent ({quoted}). Add credit, then run the same command again.")
    if status in (401, 403):
        return ModelSettingError(f"{who} refused the API key ({quoted}). Set {key_variable} to a valid key.")
    if status != 429 and (status == 413 or _OVERFLOW.search(said)):
        return ContextOverflow(
            f"Context overflow: the request is too long for {who} ({quoted}). "
            "Use fewer --shots, a lower --max-tokens, or a model with a longer context."
        )
    if status in (408, 409, 429) or status >= 500:
        return Unavailable(f"{who} is unavailable ({quoted}).", retry_after=retry_after, rate_limited=status == 429)
    if status in (404, 405):
        return ModelSettingError(f"{who} was not found ({quoted}). Check --model and --base-url.")
    return RequestFailed(f"{who} refused a request ({quoted}).")


def reply_to(
    request: Request, text: str, *, cut_off: bool, usage: tuple[int | None, int | None], started: float
) -> Reply:
    """Token counts are estimated where the server reports none."""
    return Reply(
        text=well_formed(text),
        cut_off=cut_off,
        prompt_tokens=usage[0] or sum(estimate_tokens(message.content) for message in request.messages),
        completion_tokens=usage[1] or estimate_tokens(text),
        seconds=round(monotonic() - started, 3),
    )


def public_address(base_url: str) -> str:
    """The address without a password or query, fit to print and to store."""
    parts = urlsplit(base_url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}"


def redact(text: str, key: str | None) -> str:
    """Some servers quote the key that they refuse. A short one is a placeholder, and would match ordinary words."""
    return text.replace(key, "[key]") if key and len(key) >= 8 else text


def is_reasoning_model(name: str) -> bool:
    """These refuse a temperature, and spend thousands of tokens before they answer."""
    return bool(_OPENAI_REASONING_MODEL.search(name.lower()))


def response_format(json_schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "json_schema", "json_schema": {"name": json_schema.get("title", "answer"), "schema": json_schema}}
