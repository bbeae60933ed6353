"""Whether `codecot optimize` finds one model's best recipe: its winner beside the whole grid, on scripted models.

python benchmarks/search.py --worlds 10 --seed 100
python benchmarks/search.py --tasks 16 --trials 3     a smoke run
"""

import argparse
import functools
import re
import tempfile
from concurrent.futures import Executor, Future
from pathlib import Path
from statistics import fmean

from search_world import Asked, ScriptedModel, World, write_toy_dataset

import codecot
from codecot.datasets import load_dataset
from codecot.evaluation.dataset import SPLITS
from codecot.models.request import Reply
from codecot.optimize.search import search
from codecot.optimize.settings import SearchSettings
from codecot.pipeline.workflow import ProgramSpec
from codecot.recipe import STRATEGIES
from codecot.studies.runner import Runner, require_complete

SPACE = codecot.FULL_SPACE.narrowed_by(
    "ensemble=1,3,5 guard=off examples=off tests=on inline_tests=off temperature=default"
)


class RunAlikeOnce(Executor):
    """The scripted programs differ mostly in a variable's name, so one run in the sandbox stands for many."""

    def submit(self, fn, /, *args):
        future = Future()
        future.set_result(self._run(fn, *(re.sub(r"\bv\d+\b", "v", a) if isinstance(a, str) else a for a in args)))
        return future

    @staticmethod
    @functools.cache
    def _run(fn, *args):
        return fn(*args)


class Bench:
    """One scripted model. It answers in this process, without HTTP or a store, which takes less time."""

    def __init__(self, folder, server, tasks, trials):
        self.folder, self.server, self.trials = folder, server, trials
        self.file = write_toy_dataset(folder / "tasks.jsonl", tasks)
        self.dataset = load_dataset(str(self.file))
        self.test = self.dataset.split("test")
        self._direct = server.connect(store=folder / "unused").offline(self._answer)
        self._executor = RunAlikeOnce()
        self._held_out = {}

    def _answer(self, model, request):
        """What the server would say, with the same token counts."""
        messages = [message.model_dump() for message in request.messages]
        text = self.server.answer(Asked({"messages": messages, "seed": request.sample}, {}))
        prompt_tokens = sum(len(message["content"]) for message in messages) // 4
        return Reply(text=text, prompt_tokens=prompt_tokens, completion_tokens=len(text) // 4, seconds=0)

    def search(self):
        splits = {split: self.dataset.split(split) for split in SPLITS}
        settings = SearchSettings(self._direct, self.dataset, splits, SPACE, self.trials, workers=1)
        settings.executor = self._executor
        return search(settings, self.folder / "search")

    def held_out(self, recipe):
        """Test tasks passed. One five-step run holds the answer of every smaller number of steps."""
        longest = recipe.changed(steps=max(SPACE.values["steps"]))
        if longest not in self._held_out:
            runner = Runner(self._direct, self.dataset, 1, self._executor)
            run = runner.run(runner.settings(ProgramSpec(longest), self.test))
            require_complete(run)
            self._held_out[longest] = [_answers_by_step(result.solution) for result in run.results]
        answers = (by_step[: recipe.steps + 1][-1] for by_step in self._held_out[longest])
        grades = (self._executor.submit(codecot.grade, *pair) for pair in zip(self.test, answers, strict=True))
        return sum(grade.result().passed for grade in grades)


def _answers_by_step(solution):
    repairs = [attempt for attempt in solution.attempts if attempt.kind == "repair"]
    draft = solution.attempts[repairs[0].parent] if repairs else solution.answer
    return [attempt.completion for attempt in [draft, *repairs]]


def _short(recipe):
    return " ".join(str(recipe).split()[:4])


def against_the_grid(bench, seed):
    ours, grid = bench.search(), [bench.held_out(recipe) for recipe in SPACE]
    passed = bench.held_out(ours.best)
    print(
        f"| {seed} | {ours.requests:,} | {_short(ours.best)} | {passed} | {1 + sum(n > passed for n in grid)} "
        f"| {max(grid)} | {fmean(grid):.0f} | {bench.held_out(STRATEGIES['standard'])} |",
        flush=True,
    )
    return max(grid) - passed, ours.requests


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=164, help="164 are split into 40 train, 20 val and 104 test")
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the scripted model, or of the first of several")
    parser.add_argument("--worlds", type=int, default=1)
    arguments = parser.parse_args()
    print("| Scripted model | Requests | Winner | Held-out | Rank | Grid's best | Grid's mean | `standard` |")
    print("|---" * 8 + "|")
    rows = []
    for seed in range(arguments.seed, arguments.seed + arguments.worlds):
        with tempfile.TemporaryDirectory() as folder, ScriptedModel(World(seed)) as server:
            bench = Bench(Path(folder), server, arguments.tasks, arguments.trials)
            rows.append(against_the_grid(bench, seed))
    short, requests = map(fmean, zip(*rows, strict=True))
    print(f"\nOn average the winner is {short:.1f} tasks short of the grid's best, after {requests:,.0f} requests.")


if __name__ == "__main__":
    main()
