"""Keeps working the `config.py` files that import `grade` from here."""

from codecot.evaluation.grader import grade

__all__ = ["grade"]
