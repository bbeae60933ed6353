"""Tunes CodeCoT's demos with DSPy's own optimizer, and saves the result.

    python examples/bootstrap.py tuned.cog

The model and the data set come from CODECOT_MODEL, CODECOT_BASE_URL and CODECOT_DATASET.
"""

import os
import sys

import dspy

import codecot

dspy.configure(lm=codecot.connect())
train, val, _ = codecot.splits(os.environ.get("CODECOT_DATASET", "humaneval"))
evaluate = dspy.Evaluate(devset=val, metric=codecot.metric, max_errors=1)  # an outage stops it

program = codecot.CodeCoT(codecot.Recipe(steps=1))
optimizer = dspy.BootstrapFewShot(metric=codecot.metric, max_bootstrapped_demos=2, max_labeled_demos=0)
tuned = optimizer.compile(program, trainset=train)

print(f"On val: {evaluate(program).score}% before, {evaluate(tuned).score}% after")
codecot.save(tuned, sys.argv[1])
