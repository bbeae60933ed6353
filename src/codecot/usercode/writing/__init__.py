"""Puts the functions that a model wrote into the user's files. `solve` and `fix` share it."""
