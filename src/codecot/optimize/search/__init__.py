"""`codecot optimize`: an Optuna study in which recipes race. Start reading at `driver.py`."""
