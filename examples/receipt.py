"""The last line of a shop's receipt."""


def total_cents(items: list[tuple[int, int]]) -> int:
    """Each item is (price, quantity). Return the sum of price times quantity.
    >>> total_cents([(250, 2), (100, 1)])
    600
    """
    raise NotImplementedError


def delivery_cents(total: int) -> int:
    """Delivery is free if the total is 5000 or more. Otherwise it costs 499.
    >>> delivery_cents(1200)
    499
    """


def total_line(items: list[tuple[int, int]]) -> str:
    total = total_cents(items)
    return f"Total: ${(total + delivery_cents(total)) / 100:.2f}"
