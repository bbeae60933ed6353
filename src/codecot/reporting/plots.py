"""Plots of pass@1. They use matplotlib's `Figure` alone, which needs no display and keeps no global state."""

import io
import math
import warnings
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, StrMethodFormatter

from codecot.recipe import STRATEGIES
from codecot.reporting.figures import score_of
from codecot.studies.results import Run
from codecot.terminal import printable

# Okabe and Ito's colours, which readers with any colour vision can tell apart. Shapes take over when they run out.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_SHAPES = "osD^vPX"
_LONGEST_MODEL_NAME = 48
_MOST_IN_LEGEND = 24


def steps_plot(runs: Sequence[Run]) -> Figure | None:
    """One line for each set of runs that differ only in their steps. None if there is no such set."""
    families: defaultdict[object, dict[int, Run]] = defaultdict(dict)
    for run in runs:
        if run.results:
            settings = run.settings
            family = settings.model, settings.recipe.changed(steps=0), settings.samples
            families[family][settings.recipe.steps] = run
    lines = [[family[steps] for steps in sorted(family)] for family in families.values() if len(family) > 1]
    if not lines:
        return None
    figure, axes = _figure("Most repairs (steps)", len(lines))
    labels = _labels([line[0] for line in lines], but="steps")
    for number, (line, label) in enumerate(zip(lines, labels, strict=True)):
        nudge = (number - (len(lines) - 1) / 2) * min(0.05, 0.3 / len(lines))  # so that the bars hide no other
        _draw(axes, [run.settings.recipe.steps + nudge for run in line], line, number, _marked(label, line))
    axes.xaxis.set_major_locator(MaxNLocator(integer=True))
    return _finished(figure, axes)


def cost_plot(runs: Sequence[Run]) -> Figure | None:
    """A point a run: in dollars where all have a price, else in tokens. None for fewer than two."""
    runs = [run for run in runs if run.results]
    if len(runs) < 2:
        return None
    # Each answer is charged in full, even where the samples of a task shared their tests.
    costs = [[result.solution.cost for result in run.results] for run in runs]
    is_priced = all(answers[0].dollars for answers in costs)
    figure, axes = _figure("Dollars for 1,000 answers" if is_priced else "Tokens an answer", len(runs))
    models = list(dict.fromkeys(run.settings.model for run in runs))
    cells = list(dict.fromkeys((run.settings.recipe, run.settings.samples) for run in runs))
    styles_a_model = math.ceil(len(cells) / len(_COLOURS)) * len(_COLOURS)  # a cell keeps its colour across models
    for run, answers, label in zip(runs, costs, _labels(runs), strict=True):
        settings = run.settings
        number = models.index(settings.model) * styles_a_model + cells.index((settings.recipe, settings.samples))
        total = sum(1000 * (cost.dollars or 0) if is_priced else cost.tokens for cost in answers)
        _draw(axes, [total / len(answers)], [run], number, _marked(label, [run]))
    axes.update_datalim([(0, 0)], updatey=False)
    axes.autoscale_view()
    axes.set_xlim(left=0)
    axes.xaxis.set_major_formatter(StrMethodFormatter("{x:,g}"))
    return _finished(figure, axes)


def svg(figure: Figure) -> str:
    """An `<svg>` element, fit to stand in a page."""
    with matplotlib.rc_context({"svg.hashsalt": "codecot"}):  # its ids are otherwise random
        text = _saved(figure, "svg", metadata=dict.fromkeys(("Date", "Creator", "Format", "Type"))).decode()
    return text[text.index("<svg") :]


def png(figure: Figure) -> bytes:
    return _saved(figure, "png", dpi=150, metadata={"Software": None})


def _saved(figure: Figure, kind: str, **options: Any) -> bytes:
    stream = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # a model's name may be in any script
        figure.savefig(stream, format=kind, **options)
    return stream.getvalue()


def _figure(x_label: str, entries: int) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(7, 3.8 + 0.17 * min(entries, _MOST_IN_LEGEND)), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel="pass@1 (%), with its 95% interval")
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e6e6")
    return figure, axes


def _draw(axes: Axes, places: Sequence[float], runs: Sequence[Run], number: int, label: str) -> None:
    scores = [score for run in runs if (score := score_of(run))]
    colour, shape = _COLOURS[number % len(_COLOURS)], _SHAPES[number // len(_COLOURS) % len(_SHAPES)]
    lows, highs = ([100 * score.interval[side] for score in scores] for side in (0, 1))
    axes.vlines(places, lows, highs, color=colour, alpha=0.4)
    line = "-" if len(runs) > 1 else ""
    axes.plot(places, [100 * score.value for score in scores], shape + line, color=colour, label=label, clip_on=False)


def _finished(figure: Figure, axes: Axes) -> Figure:
    low, high = axes.get_ylim()
    axes.set_ylim(max(0, low), min(100, high))
    lines = list(axes.lines)[:_MOST_IN_LEGEND]
    labels = [str(line.get_label()) for line in lines]
    legend = figure.legend(
        lines,
        labels,
        loc="outside lower center",
        ncols=max(1, min(3, 84 // (max(map(len, labels)) + 6))),
        frameon=False,
        fontsize="small",
        title=f"The first {len(lines)} of {len(axes.lines)}" if len(axes.lines) > len(lines) else None,
    )
    for text in legend.get_texts():
        text.set_parse_math(False)  # dollar signs in a name are not a formula
    return figure


def _labels(runs: Sequence[Run], but: str = "") -> list[str]:
    """Names each run by what tells it from the others."""
    presets = {recipe: name for name, recipe in STRATEGIES.items()}
    are_presets = not but and all(run.settings.recipe in presets for run in runs)
    words = []
    for settings in (run.settings for run in runs):
        knobs = [word for word in str(settings.recipe).split() if not word.startswith(f"{but}=")]
        recipe = [presets[settings.recipe]] if are_presets else knobs
        words.append([_short(settings.model.name), *recipe, f"samples={settings.samples}"])
    return [" ".join(word for word in own if not all(word in other for other in words)) or own[0] for own in words]


def _short(name: str) -> str:
    name = printable(name)
    return name if len(name) <= _LONGEST_MODEL_NAME else f"...{name[-_LONGEST_MODEL_NAME:]}"


def _marked(label: str, runs: Sequence[Run]) -> str:
    if runs[0].settings.recipe.examples and "examples=on" not in label:
        label += " [examples]"
    return label if all(run.is_complete for run in runs) else f"{label} (incomplete)"
