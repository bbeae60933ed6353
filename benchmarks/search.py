"""`codecot optimize` beside Cognify, with and without the reply store, on a scripted model.

python benchmarks/search.py                  the three searches
python benchmarks/search.py --worlds 5       ours alone on five scripted models, against the whole grid
python benchmarks/search.py --tasks 16 --trials 3     a smoke run
"""

import argparse
import os
import shutil
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean

from search_world import ScriptedModel, World, write_toy_dataset

from codecot.evaluation.datasets import load_dataset
from codecot.evaluation.grader import grade
from codecot.optimize.cogfile import read_cog
from codecot.optimize.space import FULL_SPACE
from codecot.recipe import STRATEGIES, Recipe
from codecot.studies.runner import Runner, require_complete

ROOT = Path(__file__).parents[1]
SPACE = FULL_SPACE.narrowed(guard="off", examples="off")
WITHOUT_STORE = """

def compose_without_store(recipe, model):
    import copy

    forgetful = copy.copy(model)
    forgetful._store = None
    return compose(recipe, forgetful)


program.compose = compose_without_store
"""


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
        self._held_out = {}

    def ours(self):
        flags = "--out", ".", "--no-guard", "--no-examples", "--trials", str(self.trials)
        place = self._new_folder("ours")
        requests, seconds, _ = self._timed(place, "codecot", "optimize", *flags)
        return Outcome(requests, seconds, read_cog(place / "best.cog").recipe)

    def cognify(self, with_store):
        place = self._new_folder(f"cognify-{with_store}")
        shutil.copy(ROOT / "config.py", place)
        workflow = (ROOT / "workflow.py").read_text(encoding="utf-8") + ("" if with_store else WITHOUT_STORE)
        (place / "workflow.py").write_text(workflow, encoding="utf-8")
        requests, seconds, printed = self._timed(place, "cognify", "optimize", "workflow.py")
        best = next(line for line in printed.splitlines() if line.startswith("Best: "))
        return Outcome(requests, seconds, read_cog(place / best.removeprefix("Best: ")).recipe)

    def held_out(self, recipe):
        """Test tasks passed. One five-step run holds the answer of every smaller number of steps."""
        longest = recipe.changed(steps=max(SPACE.values["steps"]))
        if longest not in self._held_out:
            runner = Runner(self.server.connect(store=self.folder / "held-out"), self.dataset)
            run = runner.run(runner.settings(longest, self.test))
            require_complete(run)
            self._held_out[longest] = [_answers_by_step(result.solution) for result in run.results]
        answers = (by_step[: recipe.steps + 1][-1] for by_step in self._held_out[longest])
        return sum(grade(problem, answer).passed for problem, answer in zip(self.test, answers, strict=True))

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


def three_searches(bench):
    outcomes = {
        "`codecot optimize`": bench.ours(),
        "Cognify with the store": bench.cognify(with_store=True),
        "Cognify without it": bench.cognify(with_store=False),
    }
    most, tasks = outcomes["Cognify without it"].requests, len(bench.test)
    print("| Search (scripted model) | Requests | Share | Wall time | Winner | Held-out |\n|---|---|---|---|---|---|")
    for name, each in outcomes.items():
        print(
            f"| {name} | {each.requests:,} | {each.requests / most:.1%} | {each.seconds:.0f} s "
            f"| {_short(each.winner)} | {bench.held_out(each.winner)}/{tasks} |"
        )
    print(f"\n`standard` passes {bench.held_out(STRATEGIES['standard'])}/{tasks}.")


def against_the_grid(bench, seed):
    ours, grid = bench.ours(), [bench.held_out(recipe) for recipe in SPACE]
    passed = bench.held_out(ours.winner)
    print(
        f"| {seed} | {ours.requests:,} | {_short(ours.winner)} | {passed} | {1 + sum(n > passed for n in grid)} "
        f"| {max(grid)} | {fmean(grid):.0f} | {bench.held_out(STRATEGIES['standard'])} |",
        flush=True,
    )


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
    for seed in range(arguments.seed, arguments.seed + max(1, arguments.worlds)):
        with tempfile.TemporaryDirectory() as folder, ScriptedModel(World(seed)) as server:
            bench = Bench(Path(folder), server, arguments.tasks, arguments.trials)
            against_the_grid(bench, seed) if arguments.worlds else three_searches(bench)


if __name__ == "__main__":
    main()
