"""What a model costs, and how much it can read, from the list that DSPy ships."""

import math
from typing import Any, NamedTuple

from codecot.errors import InputError
from codecot.exchange import Cost
from codecot.models.request import split_address
from codecot.wording import counted


class Price(NamedTuple):
    """Dollars for a million tokens."""

    prompt: float
    completion: float

    @classmethod
    def parse(cls, text: str, flag: str = "--price") -> "Price":
        try:
            rates = [float(part.strip().removeprefix("$")) for part in text.split(",")]
        except ValueError:
            rates = []
        if len(rates) != 2 or not all(math.isfinite(rate) and rate >= 0 for rate in rates):
            raise InputError(f"{flag} cannot be {text!r}. Give dollars for a million tokens in and out: 0.15,0.60")
        return cls(*rates)


def priced(cost: Cost, price: Price | None) -> Cost:
    """`cost` with its dollars worked out from its tokens; unknown, and not zero, without a price."""
    dollars = price and (cost.prompt_tokens * price.prompt + cost.completion_tokens * price.completion) / 1e6
    return cost.model_copy(update={"dollars": dollars})


def describe(cost: Cost) -> str:
    """For example `12 requests, 4,310 tokens, $0.0021`."""
    text = f"{counted(cost.requests, 'request')}, {cost.tokens:,} tokens"
    return text if cost.dollars is None else f"{text}, ${cost.dollars:,.4f}"


def listed_price(name: str) -> Price | None:
    facts = _listing(name)
    rates = facts.get("input_cost_per_token"), facts.get("output_cost_per_token")
    # Self-hosted models are listed at zero, which would hide what one recipe costs against another.
    return Price(rates[0] * 1e6, rates[1] * 1e6) if rates[0] and rates[1] else None


def listed_context(name: str) -> int | None:
    tokens = _listing(name).get("max_input_tokens")
    return tokens if isinstance(tokens, int) else None


def listed_reply_limit(name: str) -> int | None:
    tokens = _listing(name).get("max_output_tokens")
    return tokens if isinstance(tokens, int) else None


def _listing(name: str) -> dict[str, Any]:
    name = split_address(name)[0]
    if name.startswith("local:"):
        return {}
    from dspy.clients.model_metadata import model_info

    provider, slash, model = name.partition("/")
    return dict(model_info(provider, model) if slash else model_info("openai", name))
