"""What a server's error means for the job, and how long to wait before another try."""

import contextlib
import email.utils
import logging
import random
import re
from collections.abc import Callable
from time import sleep, time
from typing import TypeVar

from codecot.models import backend
from codecot.models.errors import ContextOverflow, Filtered, ModelError, ModelSettingError, RequestFailed, Unavailable

log = logging.getLogger(__name__)

_LONGEST_WAIT_SECONDS = 30.0
_LONGEST_RETRY_AFTER_SECONDS = 300.0
_TRIES = 6
_TRIES_WHEN_RATE_LIMITED = 10
_READ_CHARACTERS = 20_000  # of a server's explanation

_NO_CREDIT = re.compile(r"insufficient[_ ](quota|credit|balance)|credit balance|billing[_ ]hard[_ ]limit", re.I)
# Gemini calls its limits by the minute and by the day a quota, and names a short wait for both.
_DAILY_QUOTA = re.compile(r'"quotaId"[^,}]*PerDay')
_WAIT = re.compile(r"(?:retryDelay\W+|retry in )(\d+(?:\.\d+)?)s", re.I)
_BAD_KEY = re.compile(r"API_KEY_INVALID|API key not valid")
_OVERFLOW = re.compile(
    r"context[_ ](length|size|window|limit)|maximum context|(prompt|input) is too long|input token count"
    r"|range of input length",
    re.I,
)
_FILTER = re.compile(
    r"content[_ ](filter|policy|management policy)|ResponsibleAIPolicy|data_?inspection_?failed"
    r"|flagged as potentially|input was flagged|flagged_input",
    re.I,
)

_Result = TypeVar("_Result")


def refusal(status: int, said: str, *, who: str, key_variable: str, retry_after: float | None = None) -> ModelError:
    """The error for an HTTP status. `said` is the server's whole answer, or its explanation."""
    whole, explanation = said[:_READ_CHARACTERS], " ".join(_explanation(said)[:_READ_CHARACTERS].split())
    quoted = f"HTTP {status}: {explanation[:300]}"
    if wait := _WAIT.search(whole):
        retry_after = retry_after or float(wait[1])
    is_quota = "current quota" in whole and not re.search("retry|PerMinute", whole, re.I)

    error: ModelError
    if _DAILY_QUOTA.search(whole):
        error = ModelError(f"The daily quota for {who} is spent ({quoted}). Run the same command again tomorrow.")
    elif status == 402 or is_quota or _NO_CREDIT.search(whole):
        error = ModelError(f"The quota for {who} is spent ({quoted}). Add credit, then run the same command again.")
    elif status in (400, 403) and _FILTER.search(whole):
        error = Filtered(f"The content filter of {who} refused a request ({quoted}).")
    elif status in (401, 403) or _BAD_KEY.search(whole):
        error = ModelSettingError(f"{who} refused the API key ({quoted}). Set {key_variable} to a valid key.")
    elif status != 429 and (status == 413 or _OVERFLOW.search(explanation)):
        error = ContextOverflow(
            f"Context overflow: the request is too long for {who} ({quoted}). "
            "Use fewer --shots, a lower --max-tokens, or a model with a longer context."
        )
    elif status in (408, 409, 429) or status >= 500:
        error = Unavailable(f"{who} is unavailable ({quoted}).", retry_after=retry_after, rate_limited=status == 429)
    elif status in (404, 405):
        error = ModelSettingError(f"{who} was not found ({quoted}). Check --model and --base-url.")
    else:
        error = RequestFailed(f"{who} refused a request ({quoted}).")
    error.said = explanation
    return error


def _explanation(said: str) -> str:
    """The message in an error's JSON, with the setting that it names and what a gateway's provider said."""
    fields = backend.json_object(said)
    error = fields.get("error", fields)
    if not isinstance(error, dict) or "message" not in error:
        return error if isinstance(error, str) else said
    metadata = error.get("metadata")
    upstream = metadata.get("raw") if isinstance(metadata, dict) else None
    parts = error["message"], upstream, error.get("param"), error.get("code") or error.get("type")
    return " ".join(part for part in parts if isinstance(part, str))


def seconds_to_wait(retry_after: str | None) -> float | None:
    """Reads a Retry-After header, which is a number of seconds or a date."""
    if retry_after is None:
        return None
    with contextlib.suppress(ValueError):
        return max(0.0, float(retry_after))
    with contextlib.suppress(ValueError):
        return max(0.0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time())
    return None


def with_retries(attempt: Callable[[], _Result]) -> _Result:
    """Calls `attempt`, and waits longer after each passing failure, or as long as the server asks."""
    tries = 0
    while True:
        tries += 1
        try:
            return attempt()
        except Unavailable as failure:
            wait = failure.retry_after
            if not wait:  # "Retry-After: 0" would use up every try at once
                wait = min(backend.FIRST_WAIT_SECONDS * 2 ** (tries - 1), _LONGEST_WAIT_SECONDS)
                wait *= random.uniform(0.75, 1.25)
            if wait > _LONGEST_RETRY_AFTER_SECONDS:
                raise ModelError(f"{failure} It asks for a wait of {wait:.0f} s: run again then.") from None
            if tries >= (_TRIES_WHEN_RATE_LIMITED if failure.rate_limited else _TRIES):
                raise Unavailable(f"{failure} Gave up after {tries} tries.") from None
            if wait >= 3:
                log.warning("%s Trying again in %.0f s.", failure, wait)
            sleep(wait)
