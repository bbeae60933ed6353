"""Cognify knows one kind of cost, dollars. Where the model is free or unpriced it is given tokens in their place."""

from codecot.exchange import Cost
from codecot.optimize.units import Unit

_A_DOLLAR = {Unit.DOLLARS: 1, Unit.TOKENS: 1_000_000}

LEGENDS = {
    Unit.DOLLARS: "Cost is in dollars, at the model's price.",
    Unit.TOKENS: "Cost is in tokens, as the model is free or unpriced: where Cognify prints $1, read a million tokens.",
}


def cognify_price(unit: Unit, cost: Cost) -> float:
    """The number that Cognify minimises."""
    return unit.amount(cost) / _A_DOLLAR[unit]


def spell_price(unit: Unit, price: float) -> str:
    return unit.spell(price * _A_DOLLAR[unit])
