"""Plots of pass@1. They use matplotlib's `Figure` alone, which needs no display and keeps no global state."""

import contextlib
import io
import textwrap
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from codecot.recipe import STRATEGIES
from codecot.reporting.figures import score_of
from codecot.reporting.plot_labels import Label, write_labels
from codecot.studies.answer import answer_cost, ran_examples
from codecot.studies.names import name_runs
from codecot.studies.results import Run
from codecot.terminal import printable

# Okabe and Ito's colours, which readers with any colour vision can tell apart. Shapes take over when they run out.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_SHAPES = "osD^vPX"
_FRONT, _BEST, _OTHER = _COLOURS[0], _COLOURS[1], "#8c8c8c"
_MOST_NAMES = 24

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


def front_of(points: Sequence[Point]) -> list[Point]:
    """The points that score higher than every cheaper one, cheapest first."""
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
    """Score against cost, with each name beside its point, a line along the front and a star on `best`.

    Args:
        points: The recipes to show.
        unit: What their costs are in, "tokens" or "dollars".
        best: The one of them that was chosen.
        score_label: What the scores are.
        max_cost: A limit on the cost, which is drawn if a point reaches it.
        size: The figure's width and height.
    """
    scale = 1000 if unit == "dollars" else 1
    figure, axes = _figure("Dollars for 1,000 tasks" if unit == "dollars" else "Tokens a task", score_label, size)
    front = front_of(points)

    def place(point: Point) -> tuple[float, float]:
        return scale * point.cost, 100 * point.score

    def colour(point: Point) -> str:
        return _BEST if point == best else _FRONT if point in front else _OTHER

    right = 1.16 * scale * max(point.cost for point in points) or 1  # with room for a name
    corners = [*map(place, front), (right, 100 * front[-1].score)]
    axes.step(*zip(*corners, strict=True), where="post", color=_FRONT, linewidth=1, label="The front")
    for point in sorted(points, key=lambda point: (point == best, point in front)):  # the last lies on top
        marker, width = ("*", 14) if point == best else ("o", 6 if point.name else 3)
        axes.plot(*place(point), marker, color=colour(point), markersize=width, clip_on=False, zorder=3)
        if point.interval and colour(point) != _OTHER:
            ends = [100 * end for end in point.interval]
            axes.plot([place(point)[0]] * 2, ends, color=colour(point), alpha=0.2, linewidth=3)
    if max_cost is not None and max_cost <= max(point.cost for point in points):
        axes.axvline(scale * max_cost, color="black", linestyle=":", label="--max-cost")
    axes.margins(y=0.12)
    _keep_to_percentages(axes)
    axes.set_xlim(0, right)
    axes.xaxis.set_major_locator(MaxNLocator(round(size[0]) + 1, steps=[1, 2, 5, 10]))
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))

    named = sorted((point for point in points if point.name), key=lambda point: (point != best, point not in front))
    if any(point.used_examples for point in named):
        axes.plot([], [], " ", label="\N{DAGGER} ran the task's examples")
    figure.legend(loc="outside upper right", ncols=3, frameon=False, fontsize=9, columnspacing=0.5, handlelength=1.4)
    labels = [
        Label(_wrapped(point.name, size) + " \N{DAGGER}" * point.used_examples, place(point), _style(colour(point)))
        for point in named[:_MOST_NAMES]
    ]
    with _any_script():
        write_labels(figure, labels, [place(point) for point in named])
    return figure


def _style(colour: str) -> dict[str, Any]:
    if colour == _OTHER:
        return {"color": "#444444", "fontsize": 9}
    return {"color": colour, "fontsize": 10, "fontweight": "bold"}


def cost_plot(
    runs: Sequence[Run], names: Sequence[str] | None = None, size: tuple[float, float] = WIDE
) -> Figure | None:
    """`front_plot` of runs: in dollars where all have a price, else in tokens. None for fewer than two."""
    names = names or [each.name for each in name_runs(runs)]
    scored = [(name, run, score) for name, run in zip(names, runs, strict=True) if (score := score_of(run))]
    if len(scored) < 2:
        return None
    is_priced = all(run.cost.dollars for _, run, _ in scored)
    points = []
    for name, run, score in scored:
        tokens, dollars = answer_cost(run)
        label = name if run.is_complete else f"{name} (incomplete)"
        cost = dollars if dollars and is_priced else tokens
        points.append(Point(label, cost, score.value, score.interval, ran_examples(run)))
    complete = [point for point, (_, run, _) in zip(points, scored, strict=True) if run.is_complete]
    return front_plot(points, "dollars" if is_priced else "tokens", best=front_of(complete or points)[-1], size=size)


def knob_plot(runs: Sequence[Run], knob: str, size: tuple[float, float] = WIDE) -> Figure | None:
    """One line for each set of runs that differ only in `knob`, of `PLOTTED_KNOBS`. None if there is no such set."""
    families: defaultdict[str, dict[int, Run]] = defaultdict(dict)
    for run in runs:
        if run.results:
            families[_with(run, knob, 1).settings.model_dump_json()][getattr(run.settings.recipe, knob)] = run
    lines = [dict(sorted(family.items())) for family in families.values() if len(family) > 1]
    if not lines:
        return None
    lines = lines[:_MOST_NAMES]
    height = size[1] + 0.17 * len(lines)
    figure, axes = _figure(
        f"Most {PLOTTED_KNOBS[knob]} ({knob})", "pass@1 (%), with its 95% interval", (size[0], height)
    )
    labels = [each.name for each in name_runs([_namesake(line[min(line)], knob) for line in lines])]
    for number, line in enumerate(lines):
        nudge = (number - (len(lines) - 1) / 2) * min(0.05, 0.3 / len(lines))  # so that the bars hide no other
        places, scores = [value + nudge for value in line], [s for run in line.values() if (s := score_of(run))]
        colour, shape = _COLOURS[number % len(_COLOURS)], _SHAPES[number // len(_COLOURS)]
        lows, highs = ([100 * score.interval[side] for score in scores] for side in (0, 1))
        axes.vlines(places, lows, highs, color=colour, alpha=0.4)
        axes.plot(places, [100 * score.value for score in scores], f"{shape}-", color=colour, clip_on=False)
    axes.xaxis.set_major_locator(MaxNLocator(integer=True, steps=[1, 2, 5, 10]))
    _keep_to_percentages(axes)
    legend = figure.legend(
        axes.lines, [_wrapped(label, size) for label in labels], loc="outside lower center", frameon=False, fontsize=9
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # dollar signs in a name are not a formula
    return figure


def _with(run: Run, knob: str, value: int) -> Run:
    return Run(run.settings.model_copy(update={"recipe": run.settings.recipe.with_knobs({knob: value})}))


def _namesake(run: Run, knob: str) -> Run:
    """What a line is named after: the strategy that it passes through, if there is one."""
    values = sorted({getattr(preset, knob) for preset in STRATEGIES.values()} - {0})
    like = (_with(run, knob, value) for value in values)
    return next((each for each in like if each.settings.recipe in STRATEGIES.values()), _with(run, knob, 1))


def svg(figure: Figure) -> str:
    """An `<svg>` element, fit to stand in a page."""
    with matplotlib.rc_context({"svg.hashsalt": "codecot"}):  # its ids are otherwise random
        text = _saved(figure, "svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))).decode()
    return text[text.index("<svg") :]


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


def _keep_to_percentages(axes: Axes) -> None:
    low, high = axes.get_ylim()
    axes.set_ylim(max(0, low), min(100, high))


def _wrapped(name: str, size: tuple[float, float]) -> str:
    """On lines that take about half of the figure's width."""
    return textwrap.fill(printable(name), round(6 * size[0]), break_on_hyphens=False, max_lines=4, placeholder="...")
