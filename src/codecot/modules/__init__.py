"""The DSPy modules, their adapter and their worked examples."""
