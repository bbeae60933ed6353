"""What a model's tokens cost."""

import math
from typing import NamedTuple

from codecot.errors import InputError
from codecot.exchange import Cost
from codecot.models.listing import listed_rates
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
    rates = listed_rates(name)
    return Price(*rates) if rates else None
