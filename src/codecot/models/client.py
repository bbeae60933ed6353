"""Asks a model through any backend, and learns from its refusals and replies how it wants to be asked."""

import concurrent.futures
import contextvars
import logging
import re
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from codecot.models import backend as backends
from codecot.models.backend import Backend, Json, timed_out
from codecot.models.body import NOTICES, refusable_settings, write_body
from codecot.models.completion import Completion, read_completion, withheld
from codecot.models.errors import ContextOverflow, Filtered, RequestFailed, Unavailable
from codecot.models.listing import is_thinking_model, listed_refusals, listed_reply_limit
from codecot.models.request import Request, estimate_tokens

log = logging.getLogger(__name__)

THINKING_TOKENS = 16_000
_NAMES_THE_LIMIT = re.compile(r"max_?(completion_|output_|new_)?tokens", re.IGNORECASE)
_ONLY_THOUGHTS = (
    "left its answer in reasoning_content and sent no content, so the answer is read from there. "
    "Check the server's reasoning parser."
)


@dataclass
class Learnt:
    """What a model has shown of itself so far."""

    refused: set[str] = field(default_factory=set)
    said: set[str] = field(default_factory=set)  # the notices that the user has had
    thinks: bool = False
    thinking_tokens: int = THINKING_TOKENS


class Client:
    """Sends requests to the model `name`.

    Args:
        seconds: The longest that one try may take. None is ten minutes.
        may_raise_limit: False where the user has chosen the token limit.
    """

    def __init__(
        self,
        name: str,
        backend: Backend,
        *,
        seconds: float | None = None,
        may_raise_limit: bool = True,
        learnt: Learnt | None = None,
    ) -> None:
        self.backend = backend
        self.learnt = learnt or Learnt()
        self._name = name
        self._seconds = seconds
        self._may_raise_limit = may_raise_limit

    @property
    def takes_batches(self) -> bool:
        return self.backend.takes_batches and "n" not in self.learnt.refused

    @property
    def thinks(self) -> bool:
        return self.learnt.thinks or is_thinking_model(self._name)

    def token_limit(self, request: Request) -> int:
        """The request's limit, or more for a model that would use it all up on thinking."""
        if not (self.thinks and self._may_raise_limit and request.is_limit_usual):
            return request.max_tokens
        limit = min(self.learnt.thinking_tokens, listed_reply_limit(self._name) or THINKING_TOKENS)
        if context := self.backend.context_tokens():
            limit = min(limit, context - sum(estimate_tokens(message.content) + 8 for message in request.messages))
        return max(limit, request.max_tokens)

    def send(self, request: Request, limit: int, count: int = 1) -> Completion:
        """Asks for `count` replies, and may get fewer. A refused setting is given up, and the request sent again."""
        refused = self.learnt.refused | listed_refusals(self._name)
        learnt_limit = None
        while True:
            body = self._body(request, limit, count, refused)
            try:
                completion = self._post(body, request)
                break
            except Filtered:
                return withheld()
            except RequestFailed as failure:
                is_overflow = isinstance(failure, ContextOverflow)
                if setting := self._blamed_setting(failure, request, limit, count, refused):
                    refused = refused | {setting}
                elif limit > request.max_tokens and (is_overflow or _NAMES_THE_LIMIT.search(failure.said)):
                    limit = max(limit // 2, request.max_tokens)
                    learnt_limit = None if is_overflow else limit  # a shorter prompt may leave more room
                elif is_overflow and count > 1:
                    count = 1
                else:
                    raise
        # Only now is it clear that what was given up was the cause.
        self.learnt.thinking_tokens = learnt_limit or self.learnt.thinking_tokens
        self.learnt.refused = self.learnt.refused | refused
        self.learnt.thinks |= completion.has_thoughts
        for name in sorted(refused & NOTICES.keys()):
            if self._body(request, limit, count, refused - {name}) != body:
                self._say_once(NOTICES[name])
        if completion.is_only_thoughts:
            self._say_once(_ONLY_THOUGHTS)
        return completion

    def _body(self, request: Request, limit: int, count: int, refused: set[str]) -> Json:
        return write_body(request, limit, count, self.backend.thinking_switches, refused)

    def _blamed_setting(
        self, failure: RequestFailed, request: Request, limit: int, count: int, refused: set[str]
    ) -> str | None:
        settings = refusable_settings(request, failure.said)
        if isinstance(failure, Unavailable):  # llama.cpp reports a refusal by its chat template as its own fault
            settings = [] if failure.rate_limited else [name for name in settings if name in ("system role", "n")]
        elif type(failure) is RequestFailed and failure.said:
            settings.append("n")
        else:
            return None
        body = self._body(request, limit, count, refused)
        return next((name for name in settings if self._body(request, limit, count, refused | {name}) != body), None)

    def _post(self, body: Json, request: Request) -> Completion:
        seconds, started = self._seconds or backends.TIMEOUT_SECONDS, time.monotonic()
        try:
            fields = _in_thread(lambda: self.backend.post(body, seconds)).result(seconds)
        except TimeoutError:
            raise timed_out(self.backend.who) from None
        return read_completion(fields, request, self.backend.who, time.monotonic() - started)

    def _say_once(self, notice: str) -> None:
        if notice not in self.learnt.said:
            self.learnt.said.add(notice)
            log.warning("%s %s", self.backend.who, notice)


def _in_thread(work: Callable[[], Json]) -> concurrent.futures.Future[Json]:
    """No HTTP client bounds a whole request. Unlike an executor's thread, this one does not hold the process back."""
    future: concurrent.futures.Future[Json] = concurrent.futures.Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=(run,), daemon=True).start()
    return future
