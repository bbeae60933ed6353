"""The steps from test code, as models and docstrings write it, to single cases."""
