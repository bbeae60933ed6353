"""What is particular to HumanEval."""
