"""The last layer of a request: sending it to a model, and reading what comes back.

`Provider` learns from refusals and replies how its model wants to be asked. A subclass only posts a body.
"""

import concurrent.futures
import contextvars
import itertools
import json
import logging
import random
import re
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from time import sleep
from typing import Any, TypeVar

from codecot.exchange import Cost
from codecot.models import quirks
from codecot.models.quirks import Json
from codecot.models.request import (
    MAX_REPLY_CHARACTERS,
    THINKING_TOKENS,
    ContextOverflow,
    Filtered,
    ModelError,
    ModelSettingError,
    Reply,
    Request,
    RequestFailed,
    Unavailable,
    estimate_tokens,
    well_formed,
)

log = logging.getLogger(__name__)

FIRST_WAIT_SECONDS = 0.5  # before a second try
_LONGEST_WAIT_SECONDS = 30.0
_LONGEST_RETRY_AFTER_SECONDS = 300.0
_TRIES, _TRIES_WHEN_RATE_LIMITED = 6, 10
_MAX_ANSWER_BYTES = 32 << 20
_LEAST_LIMIT = 128
_LONGER_CONTEXT = "Give it a longer context: for Ollama, start the server with OLLAMA_CONTEXT_LENGTH=16384."
_ONLY_THOUGHTS = (
    "left its answer in reasoning_content and sent no content, so the answer is read from there. "
    "Check the server's reasoning parser."
)

_Result = TypeVar("_Result")


@dataclass
class Traits:
    """What a model has shown of itself so far."""

    refused: set[str] = field(default_factory=set)
    accepted: set[str] = field(default_factory=set)  # of the settings that the user chose
    notices: set[str] = field(default_factory=set)  # those that the user has had
    thinks: bool = False
    thinking_tokens: int = THINKING_TOKENS


class Provider:
    """One way of reaching the model `name`.

    Attributes:
        who: How messages name the model.
        seconds: The longest that one try may take.
        chosen: The `max_tokens` and `temperature` that the user chose, which are never changed.
    """

    takes_batches = False  # whether `n` is worth sending
    seconds = 600.0

    def __init__(self, name: str, kind: str) -> None:
        self.name, self.who, self.kind = name, name, kind
        self.chosen: Json = {}
        self.traits = Traits()

    def post(self, body: Json) -> Json:
        """Tries once to get the chat completion for `body`."""
        raise NotImplementedError

    def check(self) -> None:
        """Fails if the address or the key is wrong, and spends nothing. Most providers have no such request."""

    def context_tokens(self) -> int | None:
        """Returns how many tokens a request and its reply may have together, where that is known."""
        return quirks.listed(self.name).get("max_input_tokens")

    def room_for_reply(self, request: Request) -> int | None:
        """Returns the highest token limit that the server would take, if it has said."""
        return None

    def most_written(self, request: Request, limit: int) -> int:
        """Returns the most tokens that a reply under `limit` can be billed for."""
        return limit

    @property
    def thinks(self) -> bool:
        return self.traits.thinks or quirks.is_thinking_model(self.name)

    def token_limit(self, request: Request) -> int:
        """Returns the request's limit, or more for a model that would use it all up on thinking."""
        if not (self.thinks and self._is_limit_ours(request)):
            return request.max_tokens
        most = min(self.traits.thinking_tokens, quirks.listed_reply_limit(self.name) or THINKING_TOKENS)
        return max(most, request.max_tokens)

    def send(self, request: Request, limit: int, count: int) -> tuple[list[Reply], Cost]:
        """Returns up to `count` replies and their bill. A refused default is given up, and the request sent again."""
        refused, chosen = self.traits.refused | quirks.listed_refusals(self.name), self._choices(request)
        asked, least = limit, request.max_tokens
        wanted = limit  # the limit but for the context, which alone may end an answer
        if self._is_limit_ours(request) and (room := self.room_for_reply(request)) is not None:
            least = min(least, _LEAST_LIMIT)
            limit = max(min(limit, room), least)

        def write(refused: set[str]) -> Json:
            return quirks.write_body(request, limit, count, self.kind, self.name, refused) | chosen

        while True:
            body, started = write(refused), time.monotonic()
            try:
                fields = self._post_in_time(body)
                completion = self._read(fields, request, wanted, round(time.monotonic() - started, 3))
                break
            except Filtered as failure:
                nothing = Reply(text="", filtered=True, prompt_tokens=0, completion_tokens=0, seconds=0)
                return [nothing], failure.billed or nothing.cost
            except RequestFailed as failure:
                if failure.billed or failure.is_lost:
                    raise  # another try must pass the budget again
                if in_body := [name for name in quirks.blamed_defaults(failure) if write(refused | {name}) != body]:
                    refused = refused | {in_body[0]}
                elif isinstance(failure, ContextOverflow) and limit > least:
                    limit = max(limit * 2 // 3, least)
                elif limit > request.max_tokens and re.search(quirks.WORDS_FOR_LIMIT, failure.said, re.IGNORECASE):
                    limit = wanted = max(limit // 2, request.max_tokens)
                else:
                    raise self._blamed_choice(failure, chosen) from None
        # Only now is it clear that what was given up was the cause.
        if wanted < asked:
            self.traits.thinking_tokens = wanted
        self.traits.refused = self.traits.refused | refused
        self.traits.accepted = self.traits.accepted | chosen.keys()
        for name in sorted(refused & quirks.NOTICES.keys()):
            if write(refused - {name}) != body:
                self._say_once(quirks.NOTICES[name])
        return completion

    def read_body(self, chunks: Iterable[bytes], deadline: float) -> bytes:
        """Reads an HTTP answer. A time-out between chunks alone would let a server trickle for ever."""
        content = bytearray()
        for chunk in chunks:
            content += chunk
            if time.monotonic() > deadline:
                raise self.timed_out()
            if len(content) > _MAX_ANSWER_BYTES:
                message = f"{self.who} sent more than the limit of {_MAX_ANSWER_BYTES >> 20} MB. Check --base-url."
                raise RequestFailed(message, is_lost=True)
        return bytes(content)

    def timed_out(self) -> Unavailable:
        return Unavailable(f"{self.who} timed out. If the model needs longer, raise --request-timeout.", is_lost=True)

    def _is_limit_ours(self, request: Request) -> bool:
        return request.is_limit_usual and not self.chosen.get("max_tokens")

    def _choices(self, request: Request) -> Json:
        """Returns the request's settings that the user chose. A temperature of 1 is what leaving it out gives."""
        is_chosen = request.is_temperature_chosen or request.temperature == self.chosen.get("temperature")
        temperature = {"temperature": request.temperature} if is_chosen and request.temperature != 1 else {}
        return request.options | temperature

    def _blamed_choice(self, failure: RequestFailed, chosen: Json) -> ModelError:
        """Turns `failure` into an error that stops the job, if the model refuses a setting that the user chose."""
        words = {"reasoning_effort": quirks.WORDS_FOR_EFFORT}
        blamed = [
            f"--{name.replace('_', '-')} {value}" if name in ("temperature", "reasoning_effort") else f"{name}={value}"
            for name, value in chosen.items()
            if name not in self.traits.accepted
            and re.search(words.get(name, rf"\b{re.escape(name)}\b"), failure.said, re.IGNORECASE)
        ]
        if not blamed or type(failure) is not RequestFailed:
            return failure
        return ModelSettingError(f"{failure} It does not take {' with '.join(blamed)}: change that, or leave it out.")

    def _post_in_time(self, body: Json) -> Json:
        """No HTTP client bounds a whole request. Unlike an executor's, this thread does not hold the process back."""
        future: concurrent.futures.Future[Json] = concurrent.futures.Future()

        def run() -> None:
            try:
                future.set_result(self.post(body))
            except BaseException as error:
                future.set_exception(error)

        threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
        try:
            return future.result(self.seconds)
        except TimeoutError:
            raise self.timed_out() from None

    def _read(self, fields: Json, request: Request, limit: int, seconds: float) -> tuple[list[Reply], Cost]:
        """Reads a chat completion. Raises where it holds a failure, which if stored would be scored as wrong."""
        if error := fields.get("error"):  # a gateway that has already sent 200 puts a failure in the body
            if not (fields.get("choices") or fields.get("usage")):
                raise _late_failure(error, self.who)
            fields = fields | {"choices": [{"error": error, "finish_reason": "error"}]}  # it had begun to write
        try:
            choices = [_Choice(choice) for choice in fields["choices"]]
            read, cached, written, thought_tokens = quirks.read_usage(fields.get("usage") or {})
            first = choices[0]
        except (LookupError, TypeError, AttributeError):
            raise Unavailable(f"{self.who} sent no chat completion. Check --base-url.", is_lost=True) from None

        shares = _shares(choices, written)
        prompt_tokens = read or sum(estimate_tokens(message.content) for message in request.messages)
        counts = {"prompt_tokens": prompt_tokens, "cached_tokens": cached}
        billed = Cost(requests=1, completion_tokens=sum(shares), seconds=seconds, **counts)
        # A reply that ends for its length well below our limit has met the end of the context.
        is_exact = len(choices) == 1 or all(choice.tokens for choice in choices)
        fewest = limit * (0.95 if is_exact else 0.5) - 16 if written else 0
        failures = [choice.failure(self.who, tokens, fewest) for choice, tokens in zip(choices, shares, strict=True)]
        if quirks.is_shortened("\n".join(message.content for message in request.messages), read, fields):
            failures[0] = ContextOverflow(
                f"Context overflow: {self.who} read only {read:,} tokens of a longer prompt. {_LONGER_CONTEXT}"
            )
        if failure := failures[0]:
            failure.billed = billed if read or written else None
            has_begun = first.text or first.thoughts or fields.get("error")
            failure.is_lost = not failure.billed and bool(has_begun or failure.is_lost or not first.error)
            raise failure

        version = fields.get("model")
        sound = len(list(itertools.takewhile(lambda failure: not failure, failures)))  # the rest are asked when needed
        replies = [  # each costs what it would have cost alone, while the bill has the prompt once
            Reply(
                text=well_formed(choice.thoughts if choice.is_only_thoughts else choice.text),
                cut_off=choice.ending == "length",
                filtered=bool(quirks.WITHHELD.search(choice.ending)),
                completion_tokens=tokens,
                seconds=round(seconds / len(choices), 3),
                model_version=well_formed(version[:200]) if isinstance(version, str) else "",
                is_public=False,
                thoughts=choice.thoughts,
                **counts,
            )
            for choice, tokens in zip(choices[:sound], shares, strict=False)
        ]
        self.traits.thinks |= bool(thought_tokens) or any(choice.has_thoughts for choice in choices)
        if any(choice.is_only_thoughts for choice in choices):
            self._say_once(_ONLY_THOUGHTS)
        return replies, billed

    def _say_once(self, notice: str) -> None:
        if notice not in self.traits.notices:
            self.traits.notices.add(notice)
            log.warning("%s %s", self.who, notice)


class _Choice:
    """One reply in a chat completion."""

    def __init__(self, choice: Json) -> None:
        message = choice.get("message") or {}
        text, thoughts = message.get("content") or "", message.get("reasoning_content") or message.get("reasoning")
        self.text = text if isinstance(text, str) else "".join(part.get("text", "") for part in text)
        self.thoughts = thoughts if isinstance(thoughts, str) else ""
        self.ending = "refusal" if message.get("refusal") else (choice.get("finish_reason") or "").lower()
        self.error = choice.get("error") or (self.ending if self.ending in quirks.BROKEN_OFF else None)
        self.tokens = quirks.token_count(choice.get("completion_tokens"))  # only llama.cpp's are counted one by one
        is_all_hidden = self.ending == "length" and not self.text
        self.has_thoughts = bool(self.thoughts) or is_all_hidden or self.text.lstrip().startswith(("<think", "[THINK]"))
        self.is_only_thoughts = self.ending == "stop" and bool(self.thoughts) and not self.text.strip()

    def failure(self, who: str, tokens: int = 0, fewest_if_cut_off: float = 0) -> ModelError | None:
        if self.error:
            return _late_failure(self.error, who)
        if not (self.text.strip() or self.ending or tokens):
            return Unavailable(f"{who} sent an empty answer, with no finish reason.")
        if max(len(self.text), len(self.thoughts)) > MAX_REPLY_CHARACTERS:
            return RequestFailed(
                f"{who} sent a reply of more than the limit of {MAX_REPLY_CHARACTERS:,} characters. "
                "Check that the server keeps to --max-tokens."
            )
        if self.ending == "length" and tokens < fewest_if_cut_off:
            return ContextOverflow(
                f"Context overflow: {who} ran out of room before the end of a reply. {_LONGER_CONTEXT} "
                "Or use fewer --shots, or a lower --max-tokens, at which a reply is graded as it is."
            )
        return None


def is_broken_off(fields: Json) -> bool:
    """Tells whether a chat completion holds a failure that another try may mend."""
    try:
        return isinstance(_Choice(fields["choices"][0]).failure("The server"), Unavailable)
    except (LookupError, TypeError, AttributeError):
        return True


def _late_failure(error: Any, who: str) -> ModelError:
    code = error.get("code") if isinstance(error, dict) else None
    status = code if isinstance(code, int) and 400 <= code < 600 else None
    failure = quirks.refusal(status or 400, json.dumps({"error": error}), who, "its variable")
    failure.is_lost |= (status or 0) >= 500  # the model behind the gateway may have been writing
    if status or type(failure) is not RequestFailed:
        return failure
    return Unavailable(f"{who} broke off its reply ({failure.said[:300]}).")


def _shares(choices: list[_Choice], total: int) -> list[int]:
    """Returns the tokens of each choice. Servers count a batch as a whole, so its count is divided by length."""
    if all(choice.tokens for choice in choices):
        return [choice.tokens for choice in choices]
    texts = [choice.thoughts + choice.text for choice in choices]
    if not total:
        return [estimate_tokens(text) for text in texts]
    ends = list(itertools.accumulate((len(text) or 1 for text in texts), initial=0))
    return [round(total * end / ends[-1]) - round(total * start / ends[-1]) for start, end in itertools.pairwise(ends)]


def with_retries(attempt: Callable[[], _Result]) -> _Result:
    """Calls `attempt`, and waits longer after each passing failure, or as long as the server asks."""
    tries = 0
    while True:
        tries += 1
        try:
            return attempt()
        except Unavailable as failure:
            backoff = min(FIRST_WAIT_SECONDS * 2 ** (tries - 1), _LONGEST_WAIT_SECONDS) * random.uniform(0.75, 1.25)
            wait = failure.retry_after or backoff  # "Retry-After: 0" would use up every try at once
            if wait > _LONGEST_RETRY_AFTER_SECONDS:
                raise ModelError(f"{failure} It asks for a wait of {wait:.0f} s: run again then.") from None
            if tries >= (_TRIES_WHEN_RATE_LIMITED if failure.is_rate_limit else _TRIES):
                raise Unavailable(f"{failure} Gave up after {tries} tries.") from None
            if wait >= 3:
                log.warning("%s Trying again in %.0f s.", failure, wait)
            sleep(wait)


def redact(text: str, key: str | None) -> str:
    """Hides a key that a server quotes. A short one is a placeholder, and would match ordinary words."""
    return text.replace(key, "[key]") if key and len(key) >= 8 else text
