"""The top of the page: what did best, by how much and at what cost, and how every other run stands."""

import base64
import functools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

from matplotlib.figure import Figure

from codecot.recipe import STRATEGIES
from codecot.reporting import plots
from codecot.reporting.html.contents import Contents, Entry
from codecot.reporting.html.searches import Row, Search
from codecot.studies.answer import Answer, baseline_of, find_answer, is_plain
from codecot.studies.comparison import Comparison, compare
from codecot.studies.names import NamedRun, pool_seeds
from codecot.studies.results import Run
from codecot.studies.statistics import p_in_words
from codecot.wording import counted


class Plot(NamedTuple):
    """Two images as `data:` addresses, so that their styles need no exception from the page's policy."""

    caption: str
    wide: str
    narrow: str


class Standing(NamedTuple):
    entry: Entry
    baseline: Entry
    comparison: Comparison | None


@dataclass
class Overview:
    """What some runs on the same tasks come to, or a search. `standings` has the highest score first."""

    scope: str
    headline: str
    sentences: list[str]
    caveats: list[str]
    names: list[str]  # of the runs that those may mention, the best one first
    best: Entry | None = None
    standings: list[Standing] = field(default_factory=list)
    plot: Plot | None = None
    knob_plots: dict[str, Plot] = field(default_factory=dict)  # by what the knob limits, such as "repairs"
    search: Search | None = None

    def split_at_names(self, text: str) -> list[str]:
        """`text` in parts, of which every second one is a run's name."""
        names = "|".join(map(re.escape, sorted(self.names, key=len, reverse=True)))
        return re.split(rf"(?<![\w-])({names})(?![\w-])", text)


def overviews_of(contents: Contents) -> list[Overview]:
    """One for each search, and one for each set of other runs on the same tasks, the largest set first."""
    groups: dict[tuple[str, ...], list[Entry]] = {}
    for entry in contents.entries:
        if not any(search.holds(entry.folder) for search in contents.searches):
            groups.setdefault((entry.run.settings.dataset_sha256, *entry.run.settings.task_ids), []).append(entry)
    return [
        *(_of_search(each, [e for e in contents.entries if each.holds(e.folder)]) for each in contents.searches),
        *map(_of_runs, sorted(groups.values(), key=len, reverse=True)),
    ]


def _of_runs(entries: list[Entry]) -> Overview:
    answer = find_answer([entry.named for entry in entries])
    assert answer is not None  # every entry has a result
    pooled = [_pooled(named, entries) for named in pool_seeds([entry.named for entry in entries])]
    runs, names = [entry.run for entry in pooled], [entry.name for entry in pooled]
    best = pooled[names.index(answer.best.name)]
    return Overview(
        scope=f"{counted(len(entries), 'run')} of {_models(entries)} on {_tasks(entries[0])}",
        headline=answer.headline,
        sentences=[answer.gain, answer.cost],
        caveats=[*answer.caveats, *_left_out_in_brief(best)],
        names=[best.name, *names],
        best=best,
        standings=_standings(pooled),
        plot=_plot(
            "The front is the best score at each cost. Bars are 95% intervals.",
            functools.partial(plots.cost_plot, runs, names),
        ),
        knob_plots={
            things: plot
            for knob, things in plots.PLOTTED_KNOBS.items()
            if (plot := _plot(f"pass@1 against the limit on {things}.", functools.partial(plots.knob_plot, runs, knob)))
        },
    )


def _pooled(named: NamedRun, entries: list[Entry]) -> Entry:
    """The entry of `named`, which is a new one if that pools several seeds."""
    repeats = [entry for entry in entries if any(entry.run is run for run in named.seeds or [named.run])]
    if len(repeats) == 1:
        return repeats[0]
    grades = [entry.plus for entry in repeats if entry.plus]
    statuses = {digest: status for each in grades for digest, status in each.statuses.items()}
    plus = grades[0].model_copy(update={"statuses": statuses}) if len(grades) == len(repeats) else None
    return replace(repeats[0], named=named, plus=plus, repeats=repeats)


def _left_out_in_brief(entry: Entry) -> Iterator[str]:
    if left_out := entry.run.settings.left_out:
        yield f"The scores leave out {counted(len(left_out), 'task')} that cannot be graded here."


def _of_search(search: Search, entries: list[Entry]) -> Overview:
    """`entries` are its runs on the test tasks."""
    result, name = search.result, search.name_of(search.result.finalists[0])
    tested = next((e for e in entries if search.is_winner(e.run.settings.recipe, e.run.settings.model.name)), None)
    scope = f"A search of {counted(result.recipes_evaluated, 'recipe')} for {' and '.join(result.models)}"
    sentences, caveats = [], ["No test task was scored, and the scores on which it was chosen flatter the winner."]
    if tested and (answer := find_answer([entry.named for entry in entries], tested.named)):
        scope += f", tested on {_tasks(tested)}"
        strategy = next((e for e in entries if search.is_strategy_test(e.folder) and e is not tested), None)
        sentences = list(_test_in_words(answer, strategy))
        caveats = replace(answer, runs=1, best_without_examples=None).caveats  # the test runs did not choose it
    if result.winners_tested > 1:
        caveats.append(f"The test tasks have seen {result.winners_tested} winners. Choosing by them would flatter.")
    return Overview(
        scope=f"{scope} ({search.folder})" if search.folder else scope,
        headline=f"The search chose {name}.",
        sentences=sentences,
        caveats=caveats,
        names=[name, *(entry.name for entry in entries)],
        best=tested,
        standings=_standings(entries),
        plot=_plot(
            "The front is the best train score at each cost. The star is the winner, chosen on train and val.",
            functools.partial(_front_plot, search),
        ),
        search=search,
    )


def _test_in_words(answer: Answer, strategy: Entry | None) -> Iterator[str]:
    run = answer.best.run
    score = f"{run.passed:,} of {counted(len(run.results), 'test task')} ({run.pass_at():.1%})"
    yield f"It passed {score}, which had no part in the choice."
    yield "It is the plain prompt itself, so there is no gain to measure." if is_plain(run) else answer.gain
    yield answer.cost
    if strategy and strategy.named is not answer.baseline and (change := _compared(strategy.run, run)):
        yield (
            f"The best named strategy, {strategy.name}, passed {change.before.pass_at_1:.1%}. The difference is "
            f"{'within' if change.within_noise else 'beyond'} noise ({p_in_words(change.p)})."
        )


def _front_plot(search: Search, size: tuple[float, float]) -> Figure:
    result = search.result
    front = [(row.recipe, row.model) for row in result.front]
    # A finalist's cost takes in the val tasks, so that row is used only where there is no other.
    rows = {(row.recipe, row.model): row for row in [result.finalists[0], *result.front, *result.trials]}

    def point(row: Row) -> plots.Point:
        is_named = (row.recipe, row.model) in [*front, (result.best, result.model)] or row.recipe in STRATEGIES.values()
        score = row.train.passed / row.train.tasks
        used_examples = row.recipe.examples and row.recipe.runs_tests
        return plots.Point(search.name_of(row) * is_named, row.cost, score, used_examples=used_examples)

    points = list(map(point, rows.values()))
    label = f"Passed, of {counted(result.front[0].train.tasks, 'train task')} (%)"
    return plots.front_plot(points, result.cost_unit, best=points[0], score_label=label, size=size)


def _compared(before: Run, after: Run) -> Comparison | None:
    is_paired = before is not after and before.by_task().keys() & after.by_task().keys()
    return compare(before, after) if is_paired else None


def _standings(entries: Sequence[Entry]) -> list[Standing]:
    """Each run is set against its own baseline, and the baselines against the first of them."""
    named, by_name = [entry.named for entry in entries], {entry.name: entry for entry in entries}

    def standing(entry: Entry) -> Standing:
        own = baseline_of(entry.named, named)
        baseline = by_name[(baseline_of(named[0], named) if own is entry.named else own).name]
        return Standing(entry, baseline, _compared(baseline.run, entry.run))

    return sorted(map(standing, entries), key=lambda each: (-each.entry.summary["pass@1"], each.entry.run.cost.tokens))


def _plot(caption: str, draw: Callable[..., Figure | None]) -> Plot | None:
    figures = [figure for size in (plots.WIDE, plots.NARROW) if (figure := draw(size=size))]
    images = [f"data:image/svg+xml;base64,{base64.b64encode(plots.svg(each).encode()).decode()}" for each in figures]
    return Plot(caption, *images) if images else None


def _models(entries: Sequence[Entry]) -> str:
    return " and ".join(dict.fromkeys(entry.run.settings.model.name for entry in entries))


def _tasks(entry: Entry) -> str:
    settings = entry.run.settings
    dataset = settings.dataset if settings.dataset.startswith("hf:") else Path(settings.dataset).name
    return f"{counted(len(settings.task_ids), 'task')} of {dataset}"
