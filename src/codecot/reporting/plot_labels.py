"""Writes names beside the points of a plot, where they cover no point and no other name."""

import itertools
import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from matplotlib.figure import Figure
from matplotlib.path import Path
from matplotlib.transforms import Bbox

# In points. A name is tried close to its point first; further away, a line leads to it.
_DISTANCES = (8, 20, 32, 44, 58, 74, 92, 112)
_ANGLES = (90, 0, 270, 180, 45, 315, 135, 225, 70, 290, 110, 250, 20, 340, 160, 200, 55, 305, 125, 235)
_DOT_RADIUS = 3


class Label(NamedTuple):
    text: str
    place: tuple[float, float]
    style: dict[str, Any]


def write_labels(figure: Figure, labels: Sequence[Label], dots: Sequence[tuple[float, float]]) -> None:
    """Places `labels` in their order, once the axes have their limits. One that finds no room is left out."""
    (axes,) = figure.axes
    figure.draw_without_rendering()
    figure.set_layout_engine("none")  # the places that are found below must stay where they are
    scale = figure.dpi / 72
    dot_boxes = [_around(*axes.transData.transform(dot), _DOT_RADIUS * scale) for dot in dots]
    boxes: list[Bbox] = []
    lines = [line.get_transform().transform_path(line.get_path()) for line in axes.lines if line.get_ls() != "None"]

    def is_free(box: Bbox, leader: Path, distance: int) -> bool:
        is_inside = axes.bbox.contains(*box.p0) and axes.bbox.contains(*box.p1)
        other_dots = [dot for dot in dot_boxes if not dot.contains(*leader.vertices[0])]
        # With no line to its point, a name must not stand beside another point too.
        margin = 0 if distance > _DISTANCES[0] else _DISTANCES[0] * scale
        return is_inside and not (
            box.count_overlaps([*dot_boxes, *boxes])
            or box.padded(margin).count_overlaps(dot_boxes) > 1
            or any(line.intersects_bbox(box, filled=False) for line in lines)
            or any(leader.intersects_bbox(other, filled=False) for other in [*boxes, *other_dots])
        )

    for text, place, style in labels:
        note = axes.annotate(text, place, (0, 0), textcoords="offset points", parse_math=False, **style)
        note.set(ha="center", va="center")
        x, y = axes.transData.transform(place)
        candidates = _candidates(x, y, note.get_window_extent().padded(1.5 * scale), scale)
        found = next((each for each in candidates if is_free(*each)), None)
        if found is None:
            note.remove()
            continue
        box, leader, distance = found
        note.set_position(((box.x0 + box.width / 2 - x) / scale, (box.y0 + box.height / 2 - y) / scale))
        boxes.append(box)
        if distance > _DISTANCES[0]:
            lines.append(leader)
            ends = axes.transData.inverted().transform(leader.vertices)
            axes.plot(*ends.T, color="#999999", linewidth=0.6, zorder=1, scalex=False, scaley=False)


def _around(x: float, y: float, radius: float) -> Bbox:
    return Bbox.from_extents(x - radius, y - radius, x + radius, y + radius)


def _candidates(x: float, y: float, size: Bbox, scale: float) -> Iterator[tuple[Bbox, Path, int]]:
    """Boxes of `size` round the point, nearest first, each with the line that leads to it and that line's length."""
    for distance, angle in itertools.product(_DISTANCES, _ANGLES):
        across, up = round(math.cos(math.radians(angle)), 3), round(math.sin(math.radians(angle)), 3)
        end = (x + across * distance * scale, y + up * distance * scale)
        left = end[0] - size.width * (0 if across > 0 else 1 if across < 0 else 0.5)
        bottom = end[1] - size.height * (0 if up > 0.9 else 1 if up < -0.9 else 0.5)
        yield Bbox.from_bounds(left, bottom, size.width, size.height), Path([(x, y), end]), distance
