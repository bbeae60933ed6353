"""Runs, ablations, statistics and the audit."""
