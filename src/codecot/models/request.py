"""A request and its reply, as the reply store keeps them."""

import hashlib
import json
import re
from collections.abc import Iterable
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, Field

from codecot.exchange import Cost, Message, Record

MAX_REPLY_CHARACTERS = 1_000_000  # about twice what a reply of 128,000 tokens has
MAX_TOKEN_COUNT = 10_000_000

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
    """Who answers. `name` is what the user types; `identity` adds its server, or names a local model's weights."""

    name: str
    identity: str
    sampling: Sampling

    def is_called(self, name: str | None) -> bool:
        """Whether a user's --model can mean this source. Leaving it out can mean any."""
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

    def key(self, identity: str) -> str:
        # Defaults are left out, so that a field added later does not orphan stored replies.
        fields = self.model_dump(exclude_defaults=True)
        return hashlib.sha256(json.dumps([identity, fields], sort_keys=True).encode()).hexdigest()


class Reply(Record):
    text: str
    cut_off: bool = False
    prompt_tokens: TokenCount
    completion_tokens: TokenCount
    seconds: float = Field(allow_inf_nan=False)
    model_version: str = ""
    filtered: bool = False

    @property
    def cost(self) -> Cost:
        tokens = {"prompt_tokens": self.prompt_tokens, "completion_tokens": self.completion_tokens}
        return Cost(requests=1, seconds=self.seconds, **tokens)


def split_address(name: str) -> tuple[str, str | None]:
    """The two parts of NAME@URL. Another @, as in Vertex's `claude-haiku-4-5@20251001`, belongs to the name."""
    parts = re.split(r"@(?=[a-z]+://)", name, maxsplit=1, flags=re.IGNORECASE)
    return parts[0], parts[1] if len(parts) > 1 else None


def well_formed(text: str) -> str:
    """JSON can carry half of a surrogate pair, which neither UTF-8 nor SQLite can."""
    return text.encode(errors="replace").decode()


def estimate_tokens(text: str) -> int:
    """A rough count that errs high: code runs at three to four characters a token."""
    return -(-len(text) // 3)
