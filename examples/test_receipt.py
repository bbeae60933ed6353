"""These fail until the stubs are filled: codecot solve examples/receipt.py --tests examples/test_receipt.py"""

from receipt import format_price, mask_card, payment_line


def test_price_has_two_decimals():
    assert format_price(300) == "$3.00"


def test_price_under_a_dollar():
    assert format_price(7) == "$0.07"


def test_mask_shows_only_the_end():
    assert mask_card("4000123412349876") == "****9876"


def test_mask_of_four_digits_still_has_its_stars():
    assert mask_card("9876") == "****9876"


def test_payment_line():
    assert payment_line(1999, "55554444") == "Paid $19.99 with ****4444"
