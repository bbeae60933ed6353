"""Mends the code that failing tests reach. `fixer.py` is the place to start reading."""
