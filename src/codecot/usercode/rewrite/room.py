"""Shares a model's context between a request and its reply."""

from dataclasses import dataclass

from codecot.errors import InputError
from codecot.models.model import Model
from codecot.models.prices import listed_reply_limit
from codecot.models.request import estimate_tokens
from codecot.modules.editor import reply_tokens
from codecot.modules.planner import PLAN_TOKENS

FEEDBACK_CHARACTERS = 1500
# All of a request but the module and the goal: instructions, an example or a step, and the error of a retry.
_AROUND_THE_MODULE = 400 + FEEDBACK_CHARACTERS // 3
_SHORTEST_PLAN = 512


@dataclass(frozen=True)
class Room:
    """In tokens. None is a limit that is unknown, or that the user did not set."""

    context: int | None
    usual_reply: int
    longest_reply: int | None
    chosen_reply: int | None

    @classmethod
    def of(cls, model: Model, *, context: int | None, max_tokens: int | None) -> "Room":
        """What the user states outranks what the server or the list of hosted models says."""
        longest_reply = max_tokens or listed_reply_limit(model.name)
        return cls(context or model.context_tokens(), model.sampling.max_tokens, longest_reply, max_tokens)

    def require_for(self, module: str, goal: str, name: str) -> None:
        """The module must fit twice: it is read, and written again."""
        tokens = estimate_tokens(module)
        needed = _asked(module, goal) + max(tokens, _SHORTEST_PLAN)
        if self.context and needed > self.context:
            raise InputError(
                f"{name} is too large for the model's context: reading it and writing it again takes about {needed:,} "
                f"tokens, and the context holds {self.context:,}. Split the module, or use a model that reads more."
            )
        if self.longest_reply and tokens > self.longest_reply:
            raise InputError(
                f"{name} is too large for a reply: it has about {tokens:,} tokens, and a reply may have "
                f"{self.longest_reply:,}. Split the module, or raise --max-tokens if the model allows."
            )

    def for_plan(self, module: str, goal: str) -> int:
        return self._within_context(PLAN_TOKENS, module, goal)

    def for_edit(self, module: str, change: str) -> int:
        return self._within_context(reply_tokens(module), module, change)

    def _within_context(self, wanted: int, module: str, request: str) -> int:
        """Some servers refuse a limit that the context cannot honour, however short the reply."""
        wanted = self.chosen_reply or max(wanted, self.usual_reply)
        wanted = min(wanted, self.longest_reply or wanted)
        return min(wanted, max(self.context - _asked(module, request), _SHORTEST_PLAN)) if self.context else wanted


def _asked(module: str, request: str) -> int:
    return estimate_tokens(module + request) + _AROUND_THE_MODULE
