"""Data sets, splits, the hidden-test grader and pass@k."""
