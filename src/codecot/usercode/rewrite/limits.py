"""Shares a model's context between a request and its reply."""

from dataclasses import dataclass
from typing import Self

from codecot.errors import InputError
from codecot.models.listing import listed_reply_limit
from codecot.models.model import Model
from codecot.models.request import estimate_tokens
from codecot.modules.editor import reply_tokens
from codecot.modules.planner import PLAN_TOKENS

FEEDBACK_CHARACTERS = 1500
# All of a request but the module and the goal: instructions, an example or a step, and the error of a retry.
_AROUND_THE_MODULE = 400 + FEEDBACK_CHARACTERS // 3
_SHORTEST_PLAN = 512
_SHORTEST_EDIT = 64
_SHORTEST_EXCERPT = 400
_SMALL_MODULE = 3000  # tokens, or about 250 lines. Small models write a module again more surely than they edit it.
_LONGEST_EXCERPT = 40_000  # characters, where the context is unknown


@dataclass(frozen=True)
class TokenLimits:
    """In tokens. None is a limit that is unknown, or that the user did not set."""

    context: int | None
    usual_reply: int
    longest_reply: int | None
    chosen_reply: int | None

    @classmethod
    def of(cls, model: Model, *, context: int | None, max_tokens: int | None) -> Self:
        """What the user states outranks what the server or the list of hosted models says."""
        longest_reply = max_tokens or listed_reply_limit(model.name)
        return cls(context or model.context_tokens(), model.sampling.max_tokens, longest_reply, max_tokens)

    def fits_twice(self, module: str, request: str) -> bool:
        """Whether the module can be read, and written again."""
        tokens = estimate_tokens(module)
        if self.context is None and len(module) > _LONGEST_EXCERPT:
            return False
        needed = _asked(module, request) + max(tokens, _SHORTEST_PLAN)
        return needed <= (self.context or needed) and tokens <= (self.longest_reply or tokens)

    def is_small(self, module: str, request: str) -> bool:
        return estimate_tokens(module) <= _SMALL_MODULE and self.fits_twice(module, request)

    def excerpt_characters(self, request: str) -> int:
        """The most code that a request for edits or for a plan can show."""
        if self.context is None:
            return _LONGEST_EXCERPT
        free = self.context - _asked("", request)
        return 3 * (free - max(_SHORTEST_PLAN, min(free // 4, PLAN_TOKENS)))

    def require_room_for_edits(self, goal: str, name: str) -> None:
        if self.excerpt_characters(goal) < 3 * _SHORTEST_EXCERPT:
            raise InputError(
                f"{name} is too large for the model's context, which holds {self.context:,} tokens: even a part of it "
                "would not fit beside the goal and a reply. Use a model that reads more."
            )
        if self.longest_reply and self.longest_reply < _SHORTEST_EDIT:
            raise InputError(
                f"{name} is too large for a reply of {self.longest_reply:,} tokens, and so is an edit. "
                "Raise --max-tokens."
            )

    def for_plan(self, module: str, goal: str) -> int:
        return self._within_context(PLAN_TOKENS, module, goal)

    def for_edit(self, module: str, change: str) -> int:
        return self._within_context(reply_tokens(module), module, change)

    def for_line_edits(self, excerpt: str, change: str) -> int:
        """Edits quote the old lines beside the new, but seldom all that were shown."""
        return self._within_context(min(reply_tokens(excerpt), 2 * PLAN_TOKENS), excerpt, change)

    def _within_context(self, wanted: int, module: str, request: str) -> int:
        """Some servers refuse a limit that the context cannot honour, however short the reply."""
        wanted = self.chosen_reply or max(wanted, self.usual_reply)
        wanted = min(wanted, self.longest_reply or wanted)
        return min(wanted, max(self.context - _asked(module, request), _SHORTEST_PLAN)) if self.context else wanted


def _asked(module: str, request: str) -> int:
    return estimate_tokens(module + request) + _AROUND_THE_MODULE
