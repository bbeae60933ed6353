"""These fail until the stubs are filled: codecot solve examples/receipt.py --tests examples/test_receipt.py"""

from receipt import format_price, total_cents, total_line


def test_total_counts_quantities():
    assert total_cents([(199, 3), (50, 0), (5, 1)]) == 602


def test_total_of_nothing():
    assert total_cents([]) == 0


def test_price_has_two_decimals():
    assert format_price(300) == "$3.00"


def test_price_under_a_dollar():
    assert format_price(7) == "$0.07"


def test_total_line():
    assert total_line([(999, 2), (1, 1)]) == "Total: $19.99"
