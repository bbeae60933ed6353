"""How many samples of one prompt to ask for at once. One that is never needed wastes its reply."""

import math

from codecot.models.prices import Price
from codecot.models.request import Request

# Assumptions about a hosted model. Were they learnt during a run, its requests would depend on their timing.
_NEEDS_ANOTHER = 0.75  # how often a task that needed a further draft needs the next one too
_REPLY_TOKENS = 250
_THINKING_REPLY_TOKENS = 2000
_LARGEST_HOSTED_BATCH = 8
FIRST_LOCAL_BATCH = 4
LARGEST_LOCAL_BATCH = 16


def hosted_batch_size(request: Request, price: Price | None, *, thinks: bool) -> int:
    """Takes each further sample whose chance of saving a prompt outweighs its chance of wasting a reply."""
    rates = price if price and all(price) else Price(1, 1)
    reply_tokens = _THINKING_REPLY_TOKENS if thinks and request.thinking else _REPLY_TOKENS
    prompt, reply = rates.prompt * _prompt_tokens(request), rates.completion * reply_tokens
    return min(_LARGEST_HOSTED_BATCH, 1 + int(math.log(reply / (prompt + reply), _NEEDS_ANOTHER)))


def local_batch_size(request: Request, context: int | None, *, is_first: bool) -> int:
    """The engine writes faster the more it writes at once. A task that outlasts one batch seldom ends soon after."""
    size = FIRST_LOCAL_BATCH if is_first else LARGEST_LOCAL_BATCH
    if context is None:
        return size
    # The replies share one context, and each that ends frees its part. If it still fills, the next try is single.
    return max(1, min(size, int((context - _prompt_tokens(request)) / (request.max_tokens * 2 / 3))))


def _prompt_tokens(request: Request) -> float:
    return sum(len(message.content) for message in request.messages) / 4
