"""These fail until the stubs are filled: codecot solve examples/receipt.py --tests examples/test_receipt.py"""

from receipt import delivery_cents, total_cents, total_line


def test_total_counts_quantities():
    assert total_cents([(199, 3), (50, 0), (5, 1)]) == 602


def test_total_of_nothing():
    assert total_cents([]) == 0


def test_delivery_is_free_from_the_threshold():
    assert delivery_cents(5000) == 0


def test_delivery_is_charged_just_below_it():
    assert delivery_cents(4999) == 499


def test_total_line():
    assert total_line([(750, 2)]) == "Total: $19.99"
