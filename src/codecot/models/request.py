"""A request and its reply, as the reply store keeps them."""

import hashlib
import json
from typing import Any

from pydantic import Field

from codecot.exchange import Message, Record


class Sampling(Record):
    """The settings that a model applies to every request. Greedy requests use temperature 0 whatever these say."""

    temperature: float = Field(default=0.8, ge=0, le=2)  # of further drafts, and of samples for pass@k
    max_tokens: int = Field(default=2048, ge=1)
    max_test_tokens: int = Field(default=2048, ge=1)
    thinking: bool = True  # False asks a Qwen-style model not to think


class Source(Record):
    """Who answers. `name` is what the user types; `identity` adds its server, or names a local model's weights."""

    name: str
    identity: str
    sampling: Sampling

    def is_called(self, name: str | None) -> bool:
        """Whether a user's --model can mean this source. Leaving it out can mean any."""
        return name in (None, self.name, self.identity) or (name == "local" and self.name.startswith("local:"))


class Request(Record):
    """All that decides a reply, beside the model. `sample` tells apart repeated draws of the same prompt."""

    messages: list[Message]
    temperature: float
    max_tokens: int
    sample: int = 0
    thinking: bool = True
    json_schema: dict[str, Any] | None = None

    def key(self, identity: str) -> str:
        # Defaults are left out, so that a field added later does not orphan stored replies.
        fields = self.model_dump(exclude_defaults=True)
        return hashlib.sha256(json.dumps([identity, fields], sort_keys=True).encode()).hexdigest()


class Reply(Record):
    text: str
    cut_off: bool = False
    prompt_tokens: int
    completion_tokens: int
    seconds: float


def well_formed(text: str) -> str:
    """JSON can carry half of a surrogate pair, which neither UTF-8 nor SQLite can."""
    return text.encode(errors="replace").decode()


def estimate_tokens(text: str) -> int:
    """A rough count that errs high: code runs at three to four characters a token."""
    return -(-len(text) // 3)
