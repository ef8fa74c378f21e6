"""Windows as sets of elements: whether they meet, whether one holds another, and what they leave uncovered."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias

import numpy as np

from fuseops.graph.layout import Layout, through


class Interval(NamedTuple):
    """Consecutive indices. Unlike those of a `range`, its ends may be symbols."""

    start: int
    stop: int

    @property
    def length(self) -> int:
        return self.stop - self.start


Box: TypeAlias = tuple[Interval, ...]
"""An interval along each axis."""

MAX_OVERLAP_WORK = 1000
"""Steps of NumPy's solver. Slices need a few, and windows that need more count as overlapping."""
MAX_BOXES = 12
"""The border of a volume has six. Each is a kernel launch, so many cost more than one pass over everything."""


def overlaps(a: Layout, b: Layout) -> bool:
    """Whether two windows on one array have an element in common."""
    (low, high), (other_low, other_high) = a.span(1), b.span(1)
    if high <= other_low or other_high <= low:
        return False
    if (answer := _rows_meet(a, b)) is not None:
        return answer
    try:
        return a == b or np.shares_memory(a.phantom(1), b.phantom(1), MAX_OVERLAP_WORK)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _rows_meet(a: Layout, b: Layout) -> bool | None:
    """`overlaps`, for windows that are rows of one pitch, each shorter than that. Otherwise None."""
    a, b = (x.flipped([axis for axis, step in enumerate(x.strides) if step < 0]).squeezed() for x in (a, b))
    if not (pitch := max([0, *a.strides, *b.strides])):
        return a.offset == b.offset
    counts, rows = [], []
    for window in (a, b):
        axis = window.strides.index(pitch) if pitch in window.strides else None
        counts.append(1 if axis is None else window.shape[axis])
        rows.append(window.transposed([other for other in range(len(window.shape)) if other != axis]))
    if any(row.span(1)[1] - row.offset > pitch for row in rows):
        return None
    first = (b.offset - a.offset) // pitch
    for shift in (first, first + 1):  # the row of `a` that the first of `b` may meet
        if -counts[1] < shift < counts[0] and overlaps(rows[0], rows[1]._replace(offset=b.offset - shift * pitch)):
            return True
    return False


def contains(outer: Layout, window: Layout) -> bool:
    """Whether a window can be expressed as a view of `outer`."""
    return through(window, outer, outer) is not None


def part(layout: Layout, box: Box) -> Layout:
    """The window on a range of indices along each axis of a layout."""
    start = sum(indices.start * stride for indices, stride in zip(box, layout.strides, strict=True))
    return Layout(tuple([indices.length for indices in box]), layout.strides, layout.offset + start)


def box_of(window: Layout, layout: Layout) -> Box | None:
    """The elements of `layout` that a window with no repeats has, if they make a box."""
    if (positions := through(window, layout, Layout.dense(layout.shape, 1))) is None:
        return None
    first, end = positions.span(1)
    box: Box = ()
    last = end - 1
    for stride in Layout.dense(layout.shape, 1).strides:
        (low, first), (high, last) = divmod(first, stride), divmod(last, stride)
        if high < low:
            return None
        box += (Interval(low, high + 1),)
    return box if part(layout, box).size == window.size and contains(part(layout, box), window) else None


def uncovered(layout: Layout, windows: Sequence[Layout]) -> list[Layout] | None:
    """What some disjoint windows leave of `layout`, if it is a few boxes."""
    if sum(window.size for window in windows) == layout.size:
        return []
    left: list[Box] = [tuple([Interval(0, extent) for extent in layout.shape])]
    for window in windows:
        if (taken := box_of(window, layout)) is None or len(left) > MAX_BOXES:
            return None
        left = [rest for box in left for rest in _without(box, taken, layout.order())]
    return [part(layout, box) for box in left]


def _without(box: Box, taken: Box, order: list[int]) -> list[Box]:
    common = [Interval(max(a.start, b.start), min(a.stop, b.stop)) for a, b in zip(box, taken, strict=True)]
    if not all(indices.length > 0 for indices in common):
        return [box]
    rests: list[Box] = []
    for axis in order:
        sides = Interval(box[axis].start, common[axis].start), Interval(common[axis].stop, box[axis].stop)
        rests += [(*box[:axis], side, *box[axis + 1 :]) for side in sides if side.length]
        box = (*box[:axis], common[axis], *box[axis + 1 :])
    return rests
