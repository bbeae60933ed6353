"""A request, its reply, and the reasons why it may get none. None of those is ever scored as a wrong answer."""

import hashlib
import json
import operator
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from codecot.errors import CodeCoTError, InputError
from codecot.exchange import Cost, Message, Record

MAX_REPLY_CHARACTERS = 1_000_000  # about twice what a reply of 128,000 tokens has
MAX_TOKEN_COUNT = 10_000_000
THINKING_TOKENS = 16_000  # the usual limit for a model that thinks

Effort = Literal["minimal", "low", "medium", "high", "xhigh", "max"]
# Older stores hold whatever a server reported.
TokenCount = Annotated[int, AfterValidator(lambda count: count if 0 <= count <= MAX_TOKEN_COUNT else 0)]


class Sampling(Record):
    """The settings that a model applies to every request. Greedy requests use temperature 0 whatever these say."""

    temperature: float = Field(default=0.8, ge=0, le=2)  # of further drafts, and of samples for pass@k
    max_tokens: int = Field(default=2048, ge=1)
    max_test_tokens: int = Field(default=2048, ge=1)
    thinking: bool = True  # False asks a model not to think
    # Left out of dumps and of the text form while unset, since older runs and searches are compared by those.
    reasoning_effort: Effort | None = Field(default=None, exclude_if=lambda effort: effort is None)

    def __repr_args__(self) -> Iterable[tuple[str | None, Any]]:
        return self.model_dump().items()


class Source(Record):
    """Who answers.

    Attributes:
        name: What the user types.
        identity: What its replies are stored under: the name with its server, or a local model's weights.
        revision: Names the weights on a user's own server, where they are known.
    """

    name: str
    identity: str
    sampling: Sampling
    revision: str = Field(default="", exclude_if=operator.not_)

    def is_called(self, name: str | None) -> bool:
        """Tells whether a user's --model can mean this source. Leaving it out can mean any."""
        names = (None, self.name, self.identity, split_address(self.name)[0])
        return name in names or (name == "local" and self.is_local)

    @property
    def is_local(self) -> bool:
        return self.name.startswith("local:")


class Request(Record):
    """All that decides a reply, beside the model.

    Attributes:
        sample: Tells apart repeated draws of the same prompt.
        options: Further settings under OpenAI's names, such as `top_p` and `stop`.
        upcoming: Later sample numbers that may be fetched along with this one. It is no part of the key.
        is_limit_usual: Nobody chose `max_tokens`, so a model that thinks may have more. It is no part of the key.
        is_temperature_chosen: A recipe names `temperature`, so it may not be left out. It is no part of the key.
    """

    messages: list[Message]
    temperature: float
    max_tokens: int
    sample: int = 0
    thinking: bool = True
    json_schema: dict[str, Any] | None = None
    options: dict[str, Any] = Field(default={})
    upcoming: tuple[int, ...] = Field(default=(), exclude=True)
    is_limit_usual: bool = Field(default=False, exclude=True)
    is_temperature_chosen: bool = Field(default=False, exclude=True)

    def key(self, identity: str) -> str:
        # Defaults are left out, so that a field added later does not orphan stored replies.
        fields = self.model_dump(exclude_defaults=True)
        return hashlib.sha256(json.dumps([identity, fields], sort_keys=True).encode()).hexdigest()

    def later(self, samples: int) -> "Request":
        return self.model_copy(update={"sample": self.sample + samples})


class Reply(Record):
    """`is_public` says that a public data set was asked about. It is None in replies of release 0.1."""

    text: str = Field(max_length=MAX_REPLY_CHARACTERS)
    cut_off: bool = False
    prompt_tokens: TokenCount
    completion_tokens: TokenCount
    seconds: float = Field(allow_inf_nan=False)
    model_version: str = ""
    filtered: bool = False
    cached_tokens: TokenCount = 0
    is_public: bool | None = None
    thoughts: str = Field(default="", exclude=True)  # what a fresh reply showed of them

    @property
    def cost(self) -> Cost:
        tokens = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.completion_tokens}
        return Cost(requests=1, seconds=self.seconds, cached_tokens=self.cached_tokens, **tokens)


class ModelError(CodeCoTError):
    """A request could not be answered, and the next one would fare no better.

    Attributes:
        said: The server's own explanation, whole.
        billed: What the server counted for the request all the same, if anything.
        is_lost: The server may have written and billed a reply, and no count of it arrived.
    """

    said = ""
    billed: Cost | None = None

    def __init__(self, message: str = "", *, is_lost: bool = False) -> None:
        super().__init__(message)
        self.is_lost = is_lost


class ModelSettingError(ModelError, InputError):
    """The key, the address, the model's name or a setting that the user chose is wrong."""

    exit_code = 2


class ModelChanged(ModelError):
    """Other weights answer than when the command began."""


class BudgetSpent(ModelError):
    """The user's budget allows no further request."""


class Cancelled(ModelError):
    """Nobody waits for the reply any more."""


class MissingReply(ModelError):
    """Only recorded replies may be used, and this request has none."""


class RequestFailed(ModelError):
    """This request failed; others may still succeed."""


class ContextOverflow(RequestFailed):
    """The request and its reply do not fit in the model's context."""


class Filtered(RequestFailed):
    """A content filter refused the request. That becomes the model's answer, since it would happen again."""


class Unavailable(RequestFailed):
    """A rate limit, server error, time-out or dropped connection: worth trying again."""

    retry_after: float | None = None
    is_rate_limit = False


def split_address(name: str) -> tuple[str, str | None]:
    """Splits NAME@URL. Another @, as in Vertex's `claude-haiku-4-5@20251001`, belongs to the name."""
    parts = re.split(r"@(?=[a-z]+://)", name, maxsplit=1, flags=re.IGNORECASE)
    return parts[0], parts[1] if len(parts) > 1 else None


def well_formed(text: str) -> str:
    """Replaces half a surrogate pair, which JSON can carry and neither UTF-8 nor SQLite can."""
    return text.encode(errors="replace").decode()


def estimate_tokens(text: str) -> int:
    """Counts roughly, and errs high: code runs at three to four characters a token."""
    return -(-len(text) // 3)
