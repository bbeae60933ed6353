"""Runs the real `codecot optimize` on recorded drafts of hosted models, which a server on loopback gives again.

python benchmarks/ladders.py DATA --pool mbpp --caps 0.10 none         the caps are dollars for 1,000 tasks
python benchmarks/ladders.py DATA --pool humaneval --caps 0.05 1 --orders 10 --against claude-sonnet-4:10
python benchmarks/ladders.py DATA --pool mbpp --caps 0.02 0.05 0.10 0.30 none --plot results/ladders/mbpp.png

DATA holds the pools (see ladder_pool.py) and MBPP's files. The search gets only the models, their prices and the cap.
Its winner is set against the best single model retrying under the same cap. That one is found here, apart from the
search: every model runs on all train and val tasks with up to 1, 2, 3, 5 and 10 drafts, and the best runs on test.
"""

import argparse
import contextlib
import functools
import io
import json
import tempfile
import time
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

from ladder_pool import HUMANEVAL, MBPP, Pool

import codecot
from codecot.cli.main import main as run_codecot
from codecot.datasets import load_dataset
from codecot.evaluation.grader import grade
from codecot.pipeline.workflow import ProgramSpec
from codecot.recipe import STRATEGIES
from codecot.reporting.plots import Point, front_plot, png
from codecot.studies.run_folder import read_run
from codecot.studies.runner import Runner, require_complete
from codecot.studies.statistics import PairedTest


class Search(NamedTuple):
    """One search: its result, the winner's and the single model's test runs, and shares of five drafts each."""

    result: dict
    winner: object
    single: object
    spent_choosing: float
    spent_in_all: float
    seconds: float


def per_thousand(run):
    return 1000 * run.cost.dollars / len(run.results)


class Bench:
    """One order of a pool's drafts, behind a server."""

    def __init__(self, pool, server, folder):
        self.pool, self.server, self.folder = pool, server, folder
        self.tasks = pool.write_tasks(folder / "tasks.jsonl")
        self.dataset = load_dataset(str(self.tasks))
        self.seen = self.dataset.split("train") + self.dataset.split("val")
        prices = [f"{a},{b}" for a, b in pool.prices.values()]
        self.model = codecot.connect(list(pool.prices), server.url, folder / "singles", price=prices)

    def search(self, cap):
        """Each search has an empty store, so the server sees all that it asks for."""
        out, self.server.asked = self.folder / f"search-{cap}", []
        flags = ["--dataset", self.tasks, "--out", out, "--store", out.with_name(f"store-{cap}"), "--json"]
        flags += ["--max-cost", cap / 1000] if cap else []
        started = time.monotonic()
        with contextlib.redirect_stdout(io.StringIO()) as printed, contextlib.suppress(SystemExit):
            run_codecot(["optimize", *self.pool.flags(self.server.url), *map(str, flags)])
        seconds, result, bills = time.monotonic() - started, json.loads(printed.getvalue()), self._bills()
        limit = self._five_drafts()
        single = self.retrying(self.best_single(cap), "test")
        winner = read_run(out / result["test_runs"]["best"])
        return Search(result, winner, single, bills[False] / limit, sum(bills.values()) / limit, seconds)

    def best_single(self, cap):
        drafts = len(next(iter(self.pool.drafts[self.seen[0].task.task_id].values())))
        models = [m for m in self.pool.prices if not cap or per_thousand(self.retrying(f"{m}:1", "seen")) <= cap]
        names = [f"{model}:{n}" for model in models for n in (1, 2, 3, 5, 10) if n <= drafts]
        runs = {name: self.retrying(name, "seen") for name in names}
        within = [name for name in names if not cap or per_thousand(runs[name]) <= cap]
        return max(within, key=lambda name: (runs[name].scores.passed, -per_thousand(runs[name])))

    @functools.cache  # noqa: B019
    def retrying(self, ladder, split):
        runner, recipe = Runner(self.model, self.dataset), STRATEGIES["retry"].changed(shots=0, ladder=ladder)
        run = runner.run(
            runner.settings(ProgramSpec(recipe), self.seen if split == "seen" else self.dataset.split(split))
        )
        require_complete(run)
        return run

    def _bills(self):
        """Sums what the server was asked, by whether it was for a test task."""
        bills = {False: 0.0, True: 0.0}
        for asked in self.server.asked:
            if asked.purpose != "other":
                characters = sum(len(message["content"]) for message in asked.messages)
                is_test = self.pool.splits[self.pool.task_id(asked)] == "test"
                bills[is_test] += self.pool.dollars(asked.body["model"], characters, self.pool.answer(asked))
        return bills

    def _five_drafts(self):
        """Takes five times the first draft's cost, with the shortest prompt."""
        return sum(5 * self.retrying(f"{model}:1", "seen").cost.dollars for model in self.pool.prices)


def passes(run, plus=None):
    """Returns each task's verdict. With `plus`, only for its tasks, which must pass its tests too."""
    if not plus:
        return {result.task_id: result.passed for result in run.results}
    found = ((result, plus.find(result.task_id)) for result in run.results)
    return {
        result.task_id: result.passed and grade(problem, f"\n{result.solution.code}\n").passed
        for result, problem in found
        if problem
    }


def row(label, cap, searches, plus=None):
    """Gives means over the orders of the drafts. A p is given for one order only."""
    ours, theirs = ([passes(getattr(each, side), plus) for each in searches] for side in ("winner", "single"))
    gains = [[own[task] - other[task] for task in own] for own, other in zip(ours, theirs, strict=True)]

    def side(verdicts, runs):
        name = f"{runs[0].settings.recipe.ladder}: " if len(runs) == 1 else ""
        return f"{name}{fmean(sum(v.values()) for v in verdicts):.4g} for ${fmean(map(per_thousand, runs)):.3f}"

    gain = f"{fmean(map(sum, gains)):+.3g}"
    if len(gains) == 1:
        gain += f" ({gains[0].count(1)} fixed, {gains[0].count(-1)} broken, {PairedTest(gains[0]).p_text})"
    else:
        gain += f" ({min(map(sum, gains)):+} to {max(map(sum, gains)):+})"
    cells = [
        f"{label}, {len(ours[0])}",
        f"${cap:.2f}" if cap else "none",
        side(theirs, [each.single for each in searches]),
        side(ours, [each.winner for each in searches]),
        gain,
        f"{sum(each.result['cap_held'] for each in searches)} of {len(searches)}" if cap else "",
        *(f"{fmean(getattr(each, name) for each in searches):.0%}" for name in ("spent_choosing", "spent_in_all")),
        f"{max(each.seconds for each in searches):.0f}",
    ]
    return f"| {' | '.join(cells)} |"


def plot(bench, searches, path):
    """Draws, on the test tasks, each cap's winner beside every model retrying with 1, 3 and 5 drafts."""

    def point(name, run, series):
        return Point(name, run.cost.dollars / len(run.results), run.scores.passed / len(run.results), series=series)

    singles = [(model, n, bench.retrying(f"{model}:{n}", "test")) for model in bench.pool.prices for n in (1, 3, 5)]
    points = [point(model if n == 5 else "", run, "One model, retrying") for model, n, run in singles]
    winners = {each.winner.settings.recipe.ladder: (cap, each.winner) for cap, each in reversed(searches.items())}
    points += [
        point(f"cap ${cap:.2f}" if cap else "no cap", run, "The search's ladders") for cap, run in winners.values()
    ]
    label = f"Passed, of {len(singles[0][2].results)} test tasks (%)"
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(png(front_plot(points, "dollars", score_label=label)))


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("--pool", choices=("mbpp", "humaneval"), default="mbpp")
    parser.add_argument("--caps", nargs="+", type=lambda text: None if text == "none" else float(text), default=[0.1])
    parser.add_argument("--orders", type=int, default=1, help="of the drafts; the first is the recorded one")
    parser.add_argument("--against", metavar="MODEL:DRAFTS", help="one more single model to set the winner against")
    parser.add_argument("--plot", type=Path)
    parser.add_argument("--keep", type=Path, help="a new folder in which to leave the searches")
    options = parser.parse_args()

    is_mbpp, sets = options.pool == "mbpp", options.data / "datasets"
    dataset = load_dataset(str(sets / "sanitized-mbpp.json") if is_mbpp else "humaneval")
    found, against = ({cap: [] for cap in options.caps} for _ in range(2))
    for order in range(options.orders):
        pool = Pool(options.data / (MBPP if is_mbpp else HUMANEVAL), dataset, order)
        with tempfile.TemporaryDirectory() as temporary, pool.serve() as server:
            folder = options.keep / f"order-{order}" if options.keep else Path(temporary)
            folder.mkdir(parents=True, exist_ok=True)
            bench = Bench(pool, server, folder)
            for cap in options.caps:
                found[cap].append(bench.search(cap))
                print(row(f"order {order}", cap, found[cap][-1:]), flush=True)
                if options.against:
                    against[cap].append(found[cap][-1]._replace(single=bench.retrying(options.against, "test")))
                    print(row(f"order {order}, against {options.against}", cap, against[cap][-1:]), flush=True)
            if options.plot and not order:
                plot(bench, {cap: searches[0] for cap, searches in found.items()}, options.plot)

    print(
        "\n| Pool, test tasks | Cap | One model retrying | The winner | Gain | Cap held | Spent | With test | Seconds |"
    )
    print("|---|--:|---|---|---|--:|--:|--:|--:|")
    for cap, searches in found.items():
        print(row("MBPP" if is_mbpp else "HumanEval", cap, searches))
        if options.against:
            print(row(f"Against {options.against}", cap, against[cap]))
    plus = load_dataset(str(sets / "MbppPlus-OriginFmt.jsonl.gz")) if is_mbpp else None
    for cap, searches in found.items() if plus else ():
        print(row("MBPP+", cap, searches, plus))


if __name__ == "__main__":
    main()
