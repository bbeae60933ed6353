"""A small module with one bug, for `codecot fix`."""

DAYS = (31, 28, 31, 30, 31, 30, 31, 31, 30, 31, 30, 31)


def is_leap_year(year):
    """A year is a leap year if it is divisible by 4 and not by 100, or if it is divisible by 400."""
    return year % 4 == 0 and year % 100 != 0


def days_in_month(year, month):
    """How many days the month has. January is month 1."""
    if month == 2 and is_leap_year(year):
        return 29
    return DAYS[month - 1]
