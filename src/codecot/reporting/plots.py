"""Plots of pass@1. They use matplotlib's `Figure` alone, which needs no display and keeps no global state."""

import contextlib
import io
import itertools
import math
import re
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import PurePosixPath
from typing import Any, NamedTuple

import matplotlib
import numpy
import textalloc
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, StrMethodFormatter
from matplotlib.transforms import Bbox

from codecot.recipe import STRATEGIES
from codecot.reporting.searches import Row, SearchResult
from codecot.studies.runs import Run, RunSettings
from codecot.studies.statistics import Mean
from codecot.studies.summary import named, short_model_name
from codecot.wording import counted, printable

# Okabe and Ito's colours, which readers with any colour vision can tell apart. Shapes take over when they run out.
_COLOURS = ("#0072B2", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#D55E00")
_SHAPES = "osD^vPX"
_BEST, _OTHER = _COLOURS[-1], "#8c8c8c"
_LOG_RANGE = 50  # costs that differ by more than this factor get a logarithmic axis
_MOST_NAMES = 24
# How far a name keeps from its dot, in shares of the plot's size, and how many spots are tried.
_SPOTS: dict[str, Any] = {"min_distance": 0.03, "max_distance": 0.45, "nbr_candidates": 600}
_DOT, _CLEARANCE = 3, 8  # in pixels: a dot's radius, and how far any name keeps from it

_Place = tuple[float, float]

# Sizes in inches. The narrow one keeps its text legible on a phone.
WIDE, NARROW = (6.4, 4.0), (3.9, 4.4)
# The knobs that get a plot of their own, and what each one limits.
PLOTTED_KNOBS = {"steps": "repairs", "ensemble": "drafts"}


class Point(NamedTuple):
    """A recipe on a plot. `cost` is for one task, and `score` a share. One with no name is a small dot."""

    name: str
    cost: float
    score: float
    interval: tuple[float, float] | None = None
    used_examples: bool = False
    series: str = "The front"  # each series has a colour and a front of its own


def front_of(points: Iterable[Point]) -> list[Point]:
    """Return the points that score higher than every cheaper one, cheapest first."""
    front: list[Point] = []
    for point in sorted(points, key=lambda point: (point.cost, -point.score)):
        if not front or point.score > front[-1].score:
            front.append(point)
    return front


def front_plot(
    points: Sequence[Point],
    unit: str,
    *,
    best: Point | None = None,
    score_label: str = "pass@1 (%)",
    max_cost: float | None = None,
    size: tuple[float, float] = WIDE,
) -> Figure:
    """Plot score against cost, with each name beside its point, a line along the front and a star on `best`.

    `unit` is "tokens" or "dollars". `max_cost` is drawn if a point reaches it.
    """
    scale = 1000 if unit == "dollars" else 1
    figure, axes = _figure("Dollars for 1,000 tasks" if unit == "dollars" else "Tokens a task", score_label, size)
    places = {point: (scale * point.cost, 100 * point.score) for point in points}
    right = _set_cost_axis(axes, [cost for cost, _ in places.values()], ticks=round(size[0]) + 1)
    colours: dict[Point, str] = {}
    for series, colour in zip(dict.fromkeys(point.series for point in points), itertools.cycle(_COLOURS)):
        front = front_of(point for point in points if point.series == series)
        corners = [*map(places.__getitem__, front), (right, 100 * front[-1].score)]
        axes.step(*zip(*corners, strict=True), where="post", color=colour, linewidth=1, label=series)
        colours |= dict.fromkeys(front, colour)
    colours |= {best: _BEST} if best else {}
    ranked = sorted(points, key=lambda point: (point != best, point not in colours))
    for point in reversed(ranked):  # the last lies on top
        marker, width = ("*", 14) if point == best else ("o", 6 if point.name else 3)
        axes.plot(*places[point], marker, color=colours.get(point, _OTHER), markersize=width, clip_on=False, zorder=3)
        if point.interval and point in colours:
            ends = [100 * end for end in point.interval]
            axes.plot([places[point][0]] * 2, ends, color=colours[point], alpha=0.2, linewidth=3)
    if max_cost is not None and max_cost <= max(point.cost for point in points):
        axes.axvline(scale * max_cost, color="black", linestyle=":", label="--max-cost")

    labelled = [point for point in ranked if point.name][:_MOST_NAMES]
    if any(point.used_examples for point in labelled):
        axes.plot([], [], " ", label="\N{DAGGER} ran the task's examples")
    layout = {"ncols": round(size[0] / 2), "columnspacing": 1, "handlelength": 1.4}
    figure.legend(loc="outside upper right", frameon=False, fontsize=9, **layout)
    names = [_wrapped(point.name, size) + " \N{DAGGER}" * point.used_examples for point in labelled]
    axes.margins(y=0.12)
    _keep_to_percentages(axes, headroom=0.06 * (2 + names[0].count("\n")) if names else 0)
    if names:
        tints = [colours.get(point) for point in labelled]
        _place_names(axes, names, [places[point] for point in labelled], tints, list(places.values()))
    return figure


def _place_names(
    axes: Axes, names: list[str], places: list[_Place], colours: list[str | None], dots: list[_Place]
) -> None:
    """Put each name at the nearest spot where it covers no dot, line or other name, or else leave it out.

    One with a colour is bold. The first name always stays beside its dot, over whatever it cannot avoid.
    """
    (x, y), (x_dots, y_dots) = numpy.transpose(places), numpy.transpose(dots)
    drawn = [line for line in axes.lines if line.get_linestyle() != "None"]
    lines = [(line.get_transform() - axes.transData).transform(line.get_path().vertices).T for line in drawn]
    with _any_script(), contextlib.redirect_stdout(None):  # it prints if it finds no spot at all
        placed: Any = textalloc.allocate(
            axes,
            x,
            y,
            names,
            x_scatter=x_dots,
            y_scatter=y_dots,
            scatter_sizes=list(numpy.full(len(dots), _CLEARANCE)),
            x_lines=[line[0] for line in lines],
            y_lines=[line[1] for line in lines],
            textsize=9,
            textcolor=[colour or "#444444" for colour in colours],
            fontweight=["bold" if colour else "normal" for colour in colours],
            linecolor="#999999",
            linewidth=0.6,
            draw_all=False,
            avoid_label_lines_overlap=True,
            avoid_crossing_label_lines=True,
            in_layout=False,
            **_SPOTS,
        )
    *_, texts, leaders = placed
    if texts[0] is None:
        axes.text(x[0], y[0], names[0], size=9, ha="center", va="bottom", backgroundcolor="white", in_layout=False)
    # A name whose line runs through another named dot would seem to be that dot's.
    pixels = axes.transData.transform(places)
    for own, text, leader in zip(pixels[1:], texts[1:], leaders[1:], strict=True):
        others = [Bbox([dot, dot]).padded(_DOT) for dot in pixels if math.dist(dot, own) > _CLEARANCE]
        path = leader and axes.transData.transform_path(leader.get_path())
        if path and any(path.intersects_bbox(dot, filled=False) for dot in others):
            text.remove()
            leader.remove()


def _set_cost_axis(axes: Axes, costs: Sequence[float], ticks: int) -> float:
    """Scale the axis, by logarithms where the cheap points would otherwise pile up. Return its right end."""
    if 0 < _LOG_RANGE * min(costs) < max(costs):
        axes.set(xscale="log", xlim=(min(costs) / 2, 2 * max(costs)))
        axes.xaxis.set_minor_formatter(NullFormatter())
    else:
        axes.set_xlim(0, 1.16 * max(costs) or 1)  # with room for a name
        axes.xaxis.set_major_locator(MaxNLocator(ticks, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,.7g}"))
    return axes.get_xlim()[1]


def cost_plot(runs: Sequence[Run], size: tuple[float, float] = WIDE) -> Figure | None:
    """Plot runs by `front_plot`: in dollars where all have a price, else in tokens. None for fewer than two."""
    runs = [run for run in runs if run.results]
    if len(runs) < 2:
        return None
    is_priced, points = all(run.cost.dollars for run in runs), {}
    for run in runs:
        name, score = run.name + " (incomplete)" * (not run.is_complete), run.scores.pass_at()
        dollars, tokens = run.unit_cost.rank
        cost = dollars / 1000 if is_priced else tokens
        points[run] = Point(name, cost, run.pass_at_1, score and score.interval, run.used_examples)
    best = front_of([points[run] for run in runs if run.is_complete] or points.values())[-1]
    figure = front_plot(list(points.values()), "dollars" if is_priced else "tokens", best=best, size=size)
    if any(run.unit_cost.unit == "answer" for run in runs):
        figure.axes[0].set_xlabel("Dollars for 1,000 answers" if is_priced else "Tokens an answer")
    return figure


def search_plot(search: SearchResult, size: tuple[float, float] = WIDE) -> Figure:
    """Plot a search's trials on the train tasks by `front_plot`. Each recipe that has a file is named, with it."""
    # A finalist's cost takes in the val tasks, so the winner's own row is used only where there is no other.
    rows = {(row.recipe, row.model): row for row in [search.winner, *search.trials, *search.front]}
    files = {(row.recipe, row.model): row.file for row in [*search.front, search.winner]}
    has_ladders, points = any(len(recipe.rungs) > 1 for recipe, _ in rows), []
    for (recipe, model), row in rows.items():
        name = row.name if row.name in STRATEGIES and len(search.models) == 1 else ""
        if file := files.get((recipe, model)):
            name = f"{name or _drafts(row, len(search.models) > 1)} ({PurePosixPath(file).stem})"
        series = "Ladders" if len(recipe.rungs) > 1 else "One model" if has_ladders else "The front"
        used_examples = recipe.examples and recipe.runs_tests
        points.append(Point(name, row.cost, row.train.passed / row.train.tasks, None, used_examples, series))
    label = f"Passed, of {counted(search.winner.train.tasks, 'train task')} (%)"
    return front_plot(points, search.cost_unit, best=points[0], score_label=label, max_cost=search.max_cost, size=size)


def _drafts(row: Row, names_model: bool) -> str:
    """For example `llama-8b:1+gpt-4o:3`, or `5 drafts`."""
    if row.recipe.ladder:
        return "+".join(f"{short_model_name(rung.model)}:{rung.drafts}" for rung in row.recipe.rungs)
    drafts = row.recipe.most_drafts
    return f"{short_model_name(row.model)}:{drafts}" if names_model else counted(drafts, "draft")


def knob_plot(runs: Sequence[Run], knob: str, size: tuple[float, float] = WIDE) -> Figure | None:
    """Draw a line for each set of runs that differ only in `knob`, of `PLOTTED_KNOBS`. None without such a set."""
    families: defaultdict[str, dict[int, Mean]] = defaultdict(dict)
    namesakes = {}
    for run in runs:
        if score := run.scores.pass_at():
            namesake = _namesake(run.settings, knob)
            namesakes[key := namesake.model_dump_json()] = Run(namesake)
            families[key][getattr(run.settings.recipe, knob)] = score
    keys = [key for key, family in families.items() if len(family) > 1][:_MOST_NAMES]
    if not keys:
        return None
    size = (size[0], size[1] + 0.17 * len(keys))
    figure, axes = _figure(f"Most {PLOTTED_KNOBS[knob]} ({knob})", "pass@1 (%), with its 95% interval", size)
    for number, key in enumerate(keys):
        nudge = (number - (len(keys) - 1) / 2) * min(0.05, 0.3 / len(keys))  # so that the bars hide no other
        line = [(value + nudge, *(100 * part for part in score)) for value, score in sorted(families[key].items())]
        places, scores, lows, highs = zip(*line, strict=True)
        colour, shape = _COLOURS[number % len(_COLOURS)], _SHAPES[number // len(_COLOURS)]
        axes.vlines(places, lows, highs, color=colour, alpha=0.4)
        axes.plot(places, scores, f"{shape}-", color=colour, clip_on=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    _keep_to_percentages(axes)
    labels = [_wrapped(each.name, size) for each in named([namesakes[key] for key in keys])]
    figure.legend(axes.lines, labels, loc="outside lower center", frameon=False, fontsize=9)
    return figure


def _namesake(settings: RunSettings, knob: str) -> RunSettings:
    """Return what a run's line is named after: the strategy that it passes through, or else its recipe at 1."""
    values = sorted({getattr(preset, knob) for preset in STRATEGIES.values()} - {0})
    recipes = [settings.recipe.with_knobs({knob: value}) for value in values]
    recipe = next((each for each in recipes if each in STRATEGIES.values()), recipes[0])
    return settings.model_copy(update={"recipe": recipe})


def svg(figure: Figure) -> bytes:
    with matplotlib.rc_context({"svg.hashsalt": "codecot"}):  # its ids are otherwise random
        return _saved(figure, "svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type")))


def png(figure: Figure) -> bytes:
    return _saved(figure, "png", dpi=150, metadata={"Software": None})


def _saved(figure: Figure, kind: str, **options: Any) -> bytes:
    stream = io.BytesIO()
    with _any_script():
        figure.savefig(stream, format=kind, **options)
    return stream.getvalue()


@contextlib.contextmanager
def _any_script() -> Iterator[None]:
    """A name may be in a script that the font lacks, which is no cause for a warning."""
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        yield


def _figure(x_label: str, y_label: str, size: tuple[float, float]) -> tuple[Figure, Axes]:
    figure = Figure(figsize=size, layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#ededed")
    return figure, axes


def _keep_to_percentages(axes: Axes, headroom: float = 0) -> None:
    """Show no score outside 0 to 100, and leave at least this share of the height free above the highest."""
    low, high = axes.get_ylim()
    low, high = max(0, low), min(100, high)
    axes.set_yticks([tick for tick in MaxNLocator(7, steps=[1, 2, 5, 10]).tick_values(low, high) if tick <= 100])
    axes.set_ylim(low, max(high, low + (axes.dataLim.y1 - low) / (1 - headroom)))


def _wrapped(name: str, size: tuple[float, float]) -> str:
    """Break a name into lines of about half the figure's width, a ladder after its rungs."""
    words = re.sub(r"(\+|ladder=)", r"\1 ", printable(name))
    text = textwrap.fill(words, round(6 * size[0]), break_on_hyphens=False, max_lines=5, placeholder="...")
    return re.sub(r"(\+|ladder=) ", r"\1", text).replace("$", r"\$")  # two dollar signs would start a formula
