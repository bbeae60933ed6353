"""Tunes CodeCoT's instructions with GEPA, which learns from the text of failures, and saves the result.

    python examples/gepa_tuning.py tuned.cog

The model and the data set come from CODECOT_MODEL, CODECOT_BASE_URL and CODECOT_DATASET. The strong model
(CODECOT_STRONG_MODEL) writes the new instructions if there is one, since a small model is poor at that.
"""

import os
import sys

import dspy

import codecot

model = codecot.connect()
train, val, _ = codecot.splits(os.environ.get("CODECOT_DATASET", "humaneval"))

program = codecot.CodeCoT(codecot.Recipe(steps=0, examples=True), model)
optimizer = dspy.GEPA(
    metric=codecot.metric_with_feedback,
    reflection_lm=model.strong or model,
    component_selector=lambda *_: ["draft.predict"],  # with no steps, the other two parts are never called
    max_full_evals=3,
)
codecot.save(optimizer.compile(program, trainset=train, valset=val), sys.argv[1])
print(f"Use it: codecot run --cog {sys.argv[1]} --split test --out runs/tuned")
