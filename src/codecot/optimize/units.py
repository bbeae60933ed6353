"""What a search counts as a recipe's cost."""

from enum import StrEnum

from codecot.exchange import Cost
from codecot.models.model import Model


class Unit(StrEnum):
    DOLLARS = "dollars"
    TOKENS = "tokens"

    @classmethod
    def of(cls, *models: Model) -> "Unit":
        """Dollars if every model has a price. A free one counts as priced where it escalates to a paid one."""

        def is_paid(model: Model) -> bool:
            prices = [each.price for each in (model, model.strong) if each]
            return all(prices) and any(any(price) for price in prices if price)

        return cls.DOLLARS if all(map(is_paid, models)) else cls.TOKENS

    def amount(self, cost: Cost) -> float:
        return (cost.dollars or 0.0) if self is Unit.DOLLARS else cost.tokens

    def spell(self, amount: float) -> str:
        return f"${amount:.6f}" if self is Unit.DOLLARS else f"{amount:,.0f} tokens"
