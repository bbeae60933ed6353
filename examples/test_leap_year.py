from leap_year import days_in_month, is_leap_year


def test_every_fourth_year_is_a_leap_year():
    assert is_leap_year(2024)
    assert not is_leap_year(2023)


def test_most_centuries_are_not():
    assert not is_leap_year(1900)


def test_every_fourth_century_is():
    assert is_leap_year(1600)
    assert is_leap_year(2000)


def test_february():
    assert days_in_month(2023, 2) == 28
    assert days_in_month(2000, 2) == 29


def test_other_months():
    assert days_in_month(2024, 1) == 31
    assert days_in_month(2024, 4) == 30
