"""Reads code and tests out of text, by parsing and never by running it."""
