"""`codecot optimize` beside Cognify, with and without the reply store, on a scripted model.

python benchmarks/search.py                           both searches, each as a command over HTTP
python benchmarks/search.py --worlds 10 --seed 100    ours alone on ten scripted models, against the whole grid
python benchmarks/search.py --tasks 16 --trials 3     a smoke run
"""

import argparse
import contextlib
import functools
import os
import re
import shutil
import subprocess
import sys
import tempfile
import time
from concurrent.futures import Executor, Future
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from unittest.mock import patch

from search_world import Asked, ScriptedModel, World, write_toy_dataset

import codecot
from codecot.evaluation.datasets import load_dataset
from codecot.models.request import Reply
from codecot.optimize.cogfile import read_cog
from codecot.optimize.search.driver import search
from codecot.optimize.search.settings import SearchSettings
from codecot.pipeline import history
from codecot.recipe import STRATEGIES, Recipe
from codecot.studies.runner import Runner, require_complete

ROOT = Path(__file__).parents[1]
SPACE = codecot.FULL_SPACE.narrowed_by(
    "ensemble=1,3,5 guard=off examples=off tests=on inline_tests=off temperature=default"
)
# Counts what the program asks for. Without our store, as in plain Cognify, each of those is a request.
COUNTING = """

import atexit, pathlib

from codecot.models.model import Model

asked, ask = [], Model.ask
Model.ask = lambda *arguments: asked.append(None) or ask(*arguments)
atexit.register(lambda: pathlib.Path("asked.txt").write_text(str(len(asked))))
"""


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


@contextlib.contextmanager
def calling_parts_once():
    """Recipes repeat each other's calls, and DSPy's work on a call is most of what a scripted answer costs."""
    outputs, call_part = {}, history.call_part

    def once(program, name, inputs, model, sample=0, upcoming=()):
        recipe = program.recipe
        prompt = {"draft": (recipe.shots, recipe.cot), "refine": recipe.cot}.get(name)
        key = name, prompt, *inputs.values(), sample
        if key not in outputs:
            outputs[key] = call_part(program, name, inputs, model, sample, upcoming)
        return outputs[key]

    with patch.object(history, "call_part", once), patch.object(history, "code_in", functools.cache(history.code_in)):
        yield


@dataclass
class Outcome:
    requests: int  # on train and val tasks
    seconds: float
    winner: Recipe


class Bench:
    """One scripted model. Every search starts as a fresh process, with an empty store."""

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

    def ours(self):
        flags = "--out", ".", "--space", str(SPACE), "--trials", str(self.trials)
        place = self._new_folder("ours")
        requests, seconds, _ = self._timed(place, "codecot", "optimize", *flags)
        return Outcome(requests, seconds, read_cog(place / "best.cog").recipe)

    def ours_in_process(self):
        """The same search without HTTP or a store, which takes the same path in a fraction of the time."""
        start = time.perf_counter()
        found = search(
            SearchSettings([self._direct], self.dataset, SPACE, self.trials),
            self._new_folder("in process"),
            workers=lambda model: 1,
            progress=lambda *_: contextlib.nullcontext(lambda result: None),
            executor=self._executor,
        )
        return Outcome(found.requests, time.perf_counter() - start, found.winner.setup.recipe)

    def cognify(self):
        """Its outcome with the store, and its number of requests without one."""
        place = self._new_folder("cognify")
        shutil.copy(ROOT / "config.py", place)
        (place / "workflow.py").write_bytes((ROOT / "workflow.py").read_bytes() + COUNTING.encode())
        requests, seconds, printed = self._timed(place, "cognify", "optimize", "workflow.py")
        best = next(line for line in printed.splitlines() if line.startswith("Best: "))
        winner = read_cog(place / best.removeprefix("Best: ")).recipe
        return Outcome(requests, seconds, winner), int((place / "asked.txt").read_bytes())

    def held_out(self, recipe):
        """Test tasks passed. One five-step run holds the answer of every smaller number of steps."""
        longest = recipe.changed(steps=max(SPACE.values["steps"]))
        if longest not in self._held_out:
            runner = Runner(self._direct, self.dataset, 1, self._executor)
            run = runner.run(runner.settings(longest, self.test))
            require_complete(run)
            self._held_out[longest] = [_answers_by_step(result.solution) for result in run.results]
        answers = (by_step[: recipe.steps + 1][-1] for by_step in self._held_out[longest])
        grades = (self._executor.submit(codecot.grade, *pair) for pair in zip(self.test, answers, strict=True))
        return sum(grade.result().passed for grade in grades)

    def _new_folder(self, name):
        (self.folder / name).mkdir()
        return self.folder / name

    def _timed(self, place, *command):
        environment = {name: value for name, value in os.environ.items() if not name.startswith(("CODECOT", "OPENAI"))}
        environment |= self.server.environment | {
            "CODECOT_DATASET": str(self.file),
            "CODECOT_STORE": str(place / "store"),
            "CODECOT_SPACE": str(SPACE),
            "CODECOT_TRIALS": str(self.trials),
        }
        self.server.asked.clear()
        start = time.perf_counter()
        done = subprocess.run(
            [sys.executable, "-m", *command], cwd=place, env=environment, capture_output=True, encoding="utf-8"
        )
        seconds = time.perf_counter() - start
        if done.returncode:
            sys.exit(done.stderr)
        unseen = {problem.task.entry_point for problem in self.test}
        return sum(asked.function not in unseen for asked in self.server.asked), seconds, done.stdout


def _answers_by_step(solution):
    repairs = [attempt for attempt in solution.attempts if attempt.kind == "repair"]
    draft = solution.attempts[repairs[0].parent] if repairs else solution.answer
    return [attempt.completion for attempt in [draft, *repairs]]


def _short(recipe):
    return " ".join(str(recipe).split()[:4])


def both_searches(bench):
    (cognify, most), tasks = bench.cognify(), len(bench.test)
    outcomes = {"`codecot optimize`": bench.ours(), "Cognify with the store": cognify}
    print("| Search (scripted model) | Requests | Share | Wall time | Winner | Held-out |\n|---|---|---|---|---|---|")
    for name, each in outcomes.items():
        print(
            f"| {name} | {each.requests:,} | {each.requests / most:.1%} | {each.seconds:.0f} s "
            f"| {_short(each.winner)} | {bench.held_out(each.winner)}/{tasks} |"
        )
    print(f"| Cognify without it | {most:,} | 100.0% | | the same | |")
    print(f"\n`standard` passes {bench.held_out(STRATEGIES['standard'])}/{tasks}.")


def against_the_grid(bench, seed):
    ours, grid = bench.ours_in_process(), [bench.held_out(recipe) for recipe in SPACE]
    passed = bench.held_out(ours.winner)
    print(
        f"| {seed} | {ours.requests:,} | {_short(ours.winner)} | {passed} | {1 + sum(n > passed for n in grid)} "
        f"| {max(grid)} | {fmean(grid):.0f} | {bench.held_out(STRATEGIES['standard'])} |",
        flush=True,
    )
    return max(grid) - passed, ours.requests


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--tasks", type=int, default=164, help="164 are split into 40 train, 20 val and 104 test")
    parser.add_argument("--trials", type=int, default=60)
    parser.add_argument("--seed", type=int, default=0, help="of the scripted model, or of the first of several")
    parser.add_argument("--worlds", type=int, default=0)
    arguments = parser.parse_args()
    if arguments.worlds:
        print("| Scripted model | Requests | Winner | Held-out | Rank | Grid's best | Grid's mean | `standard` |")
        print("|---" * 8 + "|")
    rows = []
    for seed in range(arguments.seed, arguments.seed + max(1, arguments.worlds)):
        with tempfile.TemporaryDirectory() as folder, ScriptedModel(World(seed)) as server, calling_parts_once():
            bench = Bench(Path(folder), server, arguments.tasks, arguments.trials)
            rows.append(against_the_grid(bench, seed) if arguments.worlds else both_searches(bench))
    if arguments.worlds:
        short, requests = map(fmean, zip(*rows, strict=True))
        print(f"\nOn average the winner is {short:.1f} tasks short of the grid's best, after {requests:,.0f} requests.")


if __name__ == "__main__":
    main()
