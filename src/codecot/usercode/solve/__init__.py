"""Fills the stubs of a user's module. `solver.py` is the place to start reading."""
