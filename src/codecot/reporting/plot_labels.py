"""Writes names beside the points of a plot, where they cover no point and no other name."""

import functools
import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.transforms import Bbox
from numpy.typing import NDArray

# In points. A name is tried close to its point first; further away, a line leads to it.
_DISTANCES = (7, 20, 32, 44, 58, 74, 92, 112)
_ANGLES = (90, 0, 270, 180, 45, 315, 135, 225, 70, 290, 110, 250, 20, 340, 160, 200)
_DOT_RADIUS = 3
_CLEARANCE = 9
_ORDERS = 30


class Label(NamedTuple):
    text: str
    place: tuple[float, float]
    style: dict[str, Any]


class _Spot(NamedTuple):
    """Where a name may stand, and the way from its point to there."""

    box: Bbox
    start: tuple[float, float]
    end: tuple[float, float]
    distance: int

    @property
    def line(self) -> Path:
        return Path([self.start, self.end])

    @property
    def is_near(self) -> bool:
        return self.distance == _DISTANCES[0]


def write_labels(figure: Figure, labels: Sequence[Label], dots: Sequence[tuple[float, float]]) -> None:
    """Adds `labels` to a finished plot. Where there is no room for all, the later ones are left out."""
    (axes,) = figure.axes
    figure.set_dpi(72)  # so that a pixel is a point
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # the places that are found below must stay where they are
    centres = axes.transData.transform(dots)
    drawn = [line for line in axes.lines if line.get_linestyle() != "None"]
    lines = [line.get_transform().transform_path(line.get_path()) for line in drawn]

    def is_clear(spot: _Spot) -> bool:
        return not (
            axes.bbox.count_contains([spot.box.p0, spot.box.p1]) < 2
            or spot.box.padded(_DOT_RADIUS).count_contains(centres)
            # A name must not seem to belong to another point.
            or spot.box.padded(_CLEARANCE).count_contains(centres) > spot.is_near
            or any(line.intersects_bbox(spot.box, filled=False) for line in lines)
            or _passes_a_dot(spot, centres)
        )

    centred: dict[str, Any] = {"textcoords": "offset points", "ha": "center", "va": "center", "parse_math": False}
    notes = [axes.annotate(text, place, (0, 0), **centred, **style) for text, place, style in labels]
    chosen = _choose([list(filter(is_clear, _spots(note.get_window_extent().padded(1.5)))) for note in notes])
    for number, note in enumerate(notes):
        if number not in chosen:
            note.remove()
            continue
        spot = chosen[number]
        note.set_position((spot.box.p0 + spot.box.p1) / 2 - spot.start)
        if not spot.is_near:
            ends = axes.transData.inverted().transform([spot.start, spot.end])
            axes.plot(*ends.T, color="#999999", linewidth=0.6, zorder=1, scalex=False, scaley=False)


def _spots(centred: Bbox) -> Iterator[_Spot]:
    """Where a name that is now centred on its point could go, nearest first."""
    x, y = (centred.p0 + centred.p1) / 2
    for distance, angle in itertools.product(_DISTANCES, _ANGLES):
        across, up = round(math.cos(math.radians(angle)), 3), round(math.sin(math.radians(angle)), 3)
        end = (x + across * distance, y + up * distance)
        left = end[0] - centred.width * (0 if across > 0 else 1 if across < 0 else 0.5)
        bottom = end[1] - centred.height * (0 if up > 0.7 else 1 if up < -0.7 else 0.5)
        yield _Spot(Bbox.from_bounds(left, bottom, *centred.size), (x, y), end, distance)


def _choose(spots: Sequence[Sequence[_Spot]]) -> dict[int, _Spot]:
    """The names take their nearest free spots in turn. Several orders are tried, and the tidiest is kept."""
    numbers, shuffler = range(len(spots)), random.Random(0)
    clash = functools.cache(lambda one, other: _clash(spots[one[0]][one[1]], spots[other[0]][other[1]]))

    def in_order(order: Sequence[int]) -> dict[int, _Spot]:
        taken: list[tuple[int, int]] = []
        for number in order:
            own = ((number, index) for index in range(len(spots[number])))
            taken += itertools.islice((spot for spot in own if not any(clash(spot, other) for other in taken)), 1)
        return {number: spots[number][index] for number, index in taken}

    def merit(chosen: dict[int, _Spot]) -> tuple[list[bool], int]:
        return [number in chosen for number in numbers], -sum(spot.distance**2 for spot in chosen.values())

    orders = [numbers, *(shuffler.sample(numbers, len(numbers)) for _ in range(_ORDERS))]
    return max(map(in_order, orders), key=merit)


def _passes_a_dot(spot: _Spot, centres: NDArray[np.float64]) -> bool:
    """Whether its line runs through a dot, other than those that overlap the point where it starts."""
    offsets, way = centres - spot.start, np.subtract(spot.end, spot.start)
    nearest = np.clip(offsets @ way / spot.distance**2, 0, 1)[:, None] * way
    return bool(np.any((np.hypot(*(offsets - nearest).T) < _DOT_RADIUS) & (np.hypot(*offsets.T) > _DOT_RADIUS)))


def _clash(one: _Spot, other: _Spot) -> bool:
    return bool(
        one.box.overlaps(other.box)
        or one.line.intersects_bbox(other.box, filled=False)
        or other.line.intersects_bbox(one.box, filled=False)
        or (one.start != other.start and one.line.intersects_path(other.line, filled=False))
    )
