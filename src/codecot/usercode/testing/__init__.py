"""Runs a project's own tests, and a check command, on new versions of its files."""
