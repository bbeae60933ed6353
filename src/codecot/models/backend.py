"""What every way of reaching a model has in common. All of them speak OpenAI's chat completions to the rest of us."""

import json
import time
from collections.abc import Iterable
from typing import Any, Protocol
from urllib.parse import urlsplit

from codecot.models.errors import RequestFailed, Unavailable

TIMEOUT_SECONDS = 600.0
FIRST_WAIT_SECONDS = 0.5  # before a second try
MAX_ANSWER_BYTES = 32 << 20

Json = dict[str, Any]


class Backend(Protocol):
    """One way of reaching a model.

    Attributes:
        who: How messages name the model.
        thinking_switches: The settings that may turn its thinking off.
        takes_batches: Whether `n` and `seed` are worth sending.
    """

    who: str
    thinking_switches: Json
    takes_batches: bool

    def check(self) -> None:
        """Fails within seconds if the address or the key is wrong. Spends nothing."""

    def post(self, body: Json, seconds: float) -> Json:
        """Tries once to get the chat completion for `body`, and gives up after about `seconds`."""

    def context_tokens(self) -> int | None:
        """How many tokens a request and its reply may have together, where that is known."""


def read_answer(chunks: Iterable[bytes], deadline: float, who: str) -> bytes:
    """An HTTP answer's body. A time-out between chunks alone would let a server send a byte now and then for ever."""
    content = bytearray()
    for chunk in chunks:
        content += chunk
        if time.monotonic() > deadline:
            raise timed_out(who)
        if len(content) > MAX_ANSWER_BYTES:
            raise RequestFailed(f"{who} sent more than the limit of {MAX_ANSWER_BYTES >> 20} MB. Check --base-url.")
    return bytes(content)


def timed_out(who: str) -> Unavailable:
    return Unavailable(f"{who} timed out. If the model needs longer, raise --request-timeout.")


def json_object(text: str | bytes) -> Json:
    """`text` as a JSON object, or an empty one if it is anything else."""
    try:
        fields = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}


def public_address(base_url: str) -> str:
    """The address without a password or query, fit to print and to store."""
    parts = urlsplit(base_url)
    return f"{parts.scheme}://{parts.netloc.rpartition('@')[2].lower()}{parts.path.rstrip('/')}"


def redact(text: str, key: str | None) -> str:
    """Some servers quote the key that they refuse. A short one is a placeholder, and would match ordinary words."""
    return text.replace(key, "[key]") if key and len(key) >= 8 else text
