"""Data sets and their splits, files of samples, and the grader of hidden tests."""
