"""The last line of a shop's receipt."""


def total_cents(items: list[tuple[int, int]]) -> int:
    """Each item is (price, quantity). Return the sum of price times quantity.
    >>> total_cents([(250, 2), (100, 1)])
    600
    """
    raise NotImplementedError


def format_price(cents: int) -> str:
    """Return an amount of cents as dollars, with a dollar sign and two decimals.
    >>> format_price(1205)
    '$12.05'
    """


def total_line(items: list[tuple[int, int]]) -> str:
    return f"Total: {format_price(total_cents(items))}"
