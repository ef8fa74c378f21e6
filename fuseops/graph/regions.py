"""Windows as sets of elements: whether they meet, whether one holds another, and what they leave uncovered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeAlias

import numpy as np

from fuseops.graph.layout import Layout, through

Box: TypeAlias = tuple[range, ...]
"""Consecutive indices along each axis."""

MAX_OVERLAP_WORK = 1000
"""Steps of NumPy's solver. Slices need a few, and windows that need more count as overlapping."""
MAX_BOXES = 12
"""The border of a volume has six. Each is a kernel launch, so many cost more than one pass over everything."""


def overlaps(a: Layout, b: Layout) -> bool:
    """Whether two windows on one array have an element in common."""
    (low, high), (other_low, other_high) = a.span(1), b.span(1)
    if high <= other_low or other_high <= low:
        return False
    try:
        return a == b or np.shares_memory(a.phantom(1), b.phantom(1), MAX_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def contains(outer: Layout, window: Layout) -> bool:
    """Whether a window can be expressed as a view of `outer`."""
    return through(window, outer, outer) is not None


def part(layout: Layout, box: Box) -> Layout:
    """The window on a range of indices along each axis of a layout."""
    start = sum(indices.start * stride for indices, stride in zip(box, layout.strides, strict=True))
    return Layout(tuple(map(len, box)), layout.strides, layout.offset + start)


def box_of(window: Layout, layout: Layout) -> Box | None:
    """The elements of `layout` that a window with no repeats has, if they make a box."""
    if (positions := through(window, layout, Layout.dense(layout.shape, 1))) is None:
        return None
    first, end = positions.span(1)
    corners = np.unravel_index(first, layout.shape), np.unravel_index(end - 1, layout.shape)
    box = tuple(range(int(low), int(high) + 1) for low, high in zip(*corners, strict=True))
    return box if part(layout, box).size == window.size and contains(part(layout, box), window) else None


def uncovered(layout: Layout, windows: Sequence[Layout]) -> list[Layout] | None:
    """What some disjoint windows leave of `layout`, if it is a few boxes."""
    if sum(window.size for window in windows) == layout.size:
        return []
    left: list[Box] = [tuple(map(range, layout.shape))]
    for window in windows:
        if (taken := box_of(window, layout)) is None or len(left) > MAX_BOXES:
            return None
        left = [rest for box in left for rest in _without(box, taken, layout.order())]
    return [part(layout, box) for box in left]


def _without(box: Box, taken: Box, order: list[int]) -> list[Box]:
    common = [range(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, taken, strict=True)]
    if not all(common):
        return [box]
    rests: list[Box] = []
    for axis in order:
        sides = range(box[axis].start, common[axis].start), range(common[axis].stop, box[axis].stop)
        rests += [(*box[:axis], side, *box[axis + 1 :]) for side in sides if side]
        box = (*box[:axis], common[axis], *box[axis + 1 :])
    return rests
