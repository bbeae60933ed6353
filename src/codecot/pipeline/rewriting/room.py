"""Shares a model's context between a request and its reply."""

from dataclasses import dataclass

from codecot.errors import InputError
from codecot.models.request import estimate_tokens
from codecot.modules.editor import reply_tokens
from codecot.modules.planner import PLAN_TOKENS

FEEDBACK_CHARACTERS = 1500
# All of a request but the module and the goal: instructions, an example or a step, and the error of a retry.
_AROUND_THE_MODULE = 400 + FEEDBACK_CHARACTERS // 3
_SHORTEST_PLAN = 512


@dataclass(frozen=True)
class Room:
    """`context` is None where it is unknown. `longest_reply` is the user's own limit, `usual_reply` the model's."""

    context: int | None
    usual_reply: int
    longest_reply: int | None = None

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
                f"{name} is too large for a reply: it has about {tokens:,} tokens, and --max-tokens allows "
                f"{self.longest_reply:,}. Raise that, or leave it out."
            )

    def for_plan(self, module: str, goal: str) -> int:
        return self._within_context(PLAN_TOKENS, module, goal)

    def for_edit(self, module: str, change: str) -> int:
        return self._within_context(reply_tokens(module), module, change)

    def _within_context(self, wanted: int, module: str, request: str) -> int:
        """Some servers refuse a limit that the context cannot honour, however short the reply."""
        wanted = self.longest_reply or max(wanted, self.usual_reply)
        return min(wanted, max(self.context - _asked(module, request), _SHORTEST_PLAN)) if self.context else wanted


def _asked(module: str, request: str) -> int:
    return estimate_tokens(module + request) + _AROUND_THE_MODULE
