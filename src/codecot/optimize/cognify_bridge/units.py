"""Cognify knows one kind of cost, dollars. Where the model is free or unpriced it is given tokens in their place."""

from enum import StrEnum

from codecot.exchange import Cost
from codecot.models.model import Model

_TOKENS_A_DOLLAR = 1_000_000


class Unit(StrEnum):
    DOLLARS = "dollars"
    TOKENS = "tokens"

    @classmethod
    def of(cls, model: Model) -> "Unit":
        return cls.DOLLARS if model.price and any(model.price) else cls.TOKENS

    def price(self, cost: Cost) -> float:
        """The number that Cognify minimises."""
        return (cost.dollars or 0.0) if self is Unit.DOLLARS else cost.tokens / _TOKENS_A_DOLLAR

    def spell(self, price: float) -> str:
        return f"${price:.6f}" if self is Unit.DOLLARS else f"{price * _TOKENS_A_DOLLAR:,.0f} tokens"

    @property
    def legend(self) -> str:
        if self is Unit.DOLLARS:
            return "Cost is in dollars, at the model's price."
        return "Cost is in tokens, as the model is free or unpriced: where Cognify prints $1, read a million tokens."
