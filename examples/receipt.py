"""The last line of a shop's receipt."""


def format_price(cents: int) -> str:
    """Return an amount of cents as dollars, with a dollar sign and two decimals.
    >>> format_price(1205)
    '$12.05'
    """


def mask_card(number: str) -> str:
    """Return four stars followed by the last four digits of a card number.
    >>> mask_card("12345678")
    '****5678'
    """
    raise NotImplementedError


def payment_line(cents: int, card: str) -> str:
    return f"Paid {format_price(cents)} with {mask_card(card)}"
