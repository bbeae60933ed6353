"""The plots of score against cost and against a knob."""

import itertools
import math
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import numpy
import pytest

from codecot.recipe import STRATEGIES
from codecot.reporting.plots import NARROW, WIDE, Point, cost_plot, front_of, front_plot, knob_plot, svg
from codecot.studies.study import read_study

SAVED = Path(__file__).parents[1] / "fixtures" / "study-v1"
AWKWARD = "_a|$\\frac$ <b>\x1b[2J\n模型"


def changed(run, **settings):
    return replace(run, settings=run.settings.model_copy(update=settings))


def named_points(axes):
    """Each name with the point that its line leads to."""
    leaders = [line for line in axes.lines if line.get_linewidth() < 1]
    ends = (pytest.approx(tuple(line.get_xydata()[-1])) for line in leaders)
    return dict(zip((text.get_text() for text in axes.texts), ends, strict=True))


def test_the_front_holds_what_nothing_cheaper_matches():
    cheap, worse, best, tied = Point("a", 1, 0.2), Point("b", 1, 0.1), Point("c", 3, 0.5), Point("d", 4, 0.5)
    assert front_of([tied, best, worse, cheap]) == [cheap, best]


def test_the_star_is_named_on_a_phone_and_each_series_has_a_front():
    name = "gemini-flash-lite:1+llama-8b:3+deepseek-v3:1+ministral-8b:3"
    best = Point(name, 1e-4, 1.0, (0.9, 1.0), series="Ladders")
    single = [Point(f"model {n}", 10**-n, 1 - n / 20, series="One model") for n in (2, 3, 4, 5)]
    figure = front_plot([best, *single], "dollars", best=best, size=NARROW)
    axes = figure.axes[0]
    assert axes.texts[0].get_text().replace("\n", "") == name
    assert axes.bbox.count_contains(axes.texts[0].get_window_extent().get_points()) == 2
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["Ladders", "One model"]
    assert (axes.get_xscale(), max(axes.get_yticks())) == ("log", 100)


@pytest.mark.parametrize("size", [WIDE, NARROW])
def test_crowded_points_get_names_that_cover_nothing(size):
    crowd = [Point(f"{steps} steps", 2000 + 60 * steps, 0.28) for steps in range(2, 6)]
    best = Point("retry", 1600, 0.37, (0.3, 0.44), used_examples=True)
    points = [Point("standard", 460, 0.28), Point("", 4000, 0.2), *crowd, best]
    axes = front_plot(points, "tokens", best=best, size=size).axes[0]
    assert named_points(axes) == {
        point.name + " †" * (point is best): (point.cost, 100 * point.score) for point in points if point.name
    }
    boxes = [text.get_window_extent() for text in axes.texts]
    assert not any(first.overlaps(second) for first, second in itertools.combinations(boxes, 2))
    dots = [axes.transData.transform((point.cost, 100 * point.score)) for point in points]
    assert not any(box.count_contains(dots) for box in boxes)
    assert [line.get_xydata().tolist() for line in axes.lines if line.get_marker() == "*"] == [[[1600, 37]]]


@pytest.mark.parametrize("size", [WIDE, NARROW])
@pytest.mark.parametrize("gap", [60, 100, 150])
def test_no_name_seems_to_be_that_of_another_dot(size, gap):
    tied = [Point(name, 900 + gap * n, 1) for n, name in enumerate(["retry (best)", "self-exam", "paper", "guarded"])]
    points = [*tied, Point("standard", 200, 0.5)]
    axes = front_plot(points, "tokens", best=tied[0], size=size).axes[0]
    dots = {point.name: axes.transData.transform((point.cost, 100 * point.score)) for point in points}
    leaders = [line for line in axes.lines if line.get_linewidth() < 1]
    assert len(leaders) >= 3
    for text, leader in zip(axes.texts, leaders, strict=True):
        others = [dot for name, dot in dots.items() if name != text.get_text()]
        along = numpy.linspace(*axes.transData.transform(leader.get_xydata()), 100)
        assert not text.get_window_extent().padded(6).count_contains(others)
        assert min(math.dist(dot, place) for dot in others for place in along) > 3


def test_the_star_is_named_even_where_no_spot_is_free(capsys):
    best = Point("retry", 20, 0.5)
    crowd = [Point("", cost, score / 20) for cost in range(1, 47, 2) for score in range(21)]
    axes = front_plot([best, *crowd], "tokens", best=best, size=NARROW).axes[0]
    assert ([text.get_text() for text in axes.texts], capsys.readouterr().out) == (["retry"], "")


def test_runs_are_plotted_under_any_name():
    runs = read_study(SAVED).distinct_runs()
    assert knob_plot(runs[:1], "steps") is cost_plot(runs[:1]) is None
    figure = cost_plot([replace(runs[0], name="first"), replace(runs[1], name=AWKWARD)])
    assert figure.axes[0].get_xlabel() == "Tokens a task"
    assert named_points(figure.axes[0]) == {
        "first": (runs[0].cost.tokens / 2, 50),
        "_a|\\$\\frac\\$ <b>\\x1b[2J 模型": (runs[1].cost.tokens / 2, 100),
    }
    assert ElementTree.fromstring(svg(figure)).tag.endswith("svg")

    model = runs[0].settings.model.model_copy(update={"name": AWKWARD})
    figure = knob_plot([changed(run, model=model) for run in runs], "steps")
    assert figure.axes[0].lines[0].get_xydata().tolist() == [[0, 50], [1, 100]]
    assert len(figure.legends[0].get_texts()) == 1
    assert ElementTree.fromstring(svg(figure)).tag.endswith("svg")


def test_runs_that_differ_in_their_drafts_make_a_line_named_after_their_strategy():
    half, whole = read_study(SAVED).distinct_runs()
    retry = STRATEGIES["retry"]
    runs = [
        changed(whole, recipe=retry.changed(ensemble=20)),
        changed(half, recipe=retry.changed(ensemble=2)),
        changed(half, recipe=STRATEGIES["guarded"]),
    ]
    assert knob_plot(runs, "steps") is None
    figure = knob_plot(runs, "ensemble")
    assert figure.axes[0].get_xlabel() == "Most drafts (ensemble)"
    assert [line.get_xydata().tolist() for line in figure.axes[0].lines] == [[[2, 50], [20, 100]]]
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["retry"]
