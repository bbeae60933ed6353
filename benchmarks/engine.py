"""The local engine's speed on further drafts: one at a time, and in the product's batches.

    uv run python benchmarks/engine.py --model local --tasks 1 --further-drafts 19

Each task of HumanEval's train split gets its greedy draft, untimed, and then so many sampled ones in each way. Every
draft is used, as if none solved the task. A shared machine's speed drifts, so the two ways take turns.
"""

import argparse
import time
from collections import Counter
from pathlib import Path
from tempfile import TemporaryDirectory

import codecot
from codecot.datasets import load_dataset
from codecot.models.calls import asking
from codecot.models.local import available_cores

ALONE, BATCHED = "One at a time", "In batches"


def draw(task, model, count, way):
    """Returns the seconds that `count` further drafts took, and their tokens."""
    codecot.Draft()(task.prompt, task.entry_point, model=model)
    started, tokens = time.perf_counter(), 0
    for sample in range(1, count + 1):
        upcoming = range(sample + 1, count + 1) if way == BATCHED else ()
        with asking(model, "draft", sample, upcoming=upcoming) as exchanges:
            codecot.Draft()(task.prompt, task.entry_point)
        tokens += exchanges[0].cost.completion_tokens
    return time.perf_counter() - started, tokens


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--model", default="local:HuggingFaceTB/SmolLM2-135M-Instruct")
    parser.add_argument("--tasks", type=int, default=2, choices=range(1, 41), metavar="1..40")
    parser.add_argument("--further-drafts", type=int, default=8, metavar="N")
    options = parser.parse_args()
    seconds, tokens, ways = Counter(), Counter(), [ALONE, BATCHED]
    with TemporaryDirectory() as stores:
        models = {way: codecot.connect(options.model, store=Path(stores, way)) for way in ways}
        for problem in load_dataset().split("train")[: options.tasks]:
            for way in ways:
                took, written = draw(problem.task, models[way], options.further_drafts, way)
                seconds[way] += took
                tokens[way] += written
            ways.reverse()

    print(f"{models[ALONE].name}, {options.tasks} tasks, {available_cores()} cores\n")
    print("| Further drafts | Drafts a minute | Against one at a time | Tokens written | Tokens a second |")
    print("|---|--:|--:|--:|--:|")
    for way in (ALONE, BATCHED):
        rate, gain = 60 * options.further_drafts * options.tasks / seconds[way], seconds[ALONE] / seconds[way]
        print(f"| {way} | {rate:.2f} | {gain:.2f} | {tokens[way]:,} | {tokens[way] / seconds[way]:.1f} |")


if __name__ == "__main__":
    main()
