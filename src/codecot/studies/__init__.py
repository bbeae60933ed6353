"""Runs, ablations, statistics and reports."""
