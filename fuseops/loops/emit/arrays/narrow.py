"""Sweeps of arrays with short rows, such as points in space, in which each lane takes a row."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from fuseops.codegen.code import Code
from fuseops.loops.emit.arrays.positions import Place
from fuseops.loops.emit.arrays.terms import Shape, cost_of, is_in_place
from fuseops.loops.emit.arrays.views import is_one
from fuseops.loops.emit.values import SHORT, Item, View, parts_of
from fuseops.scalar.value import Value

MAX_COST = 200
"""A formula is emitted once for each column. This is the most that all of those may cost."""


@dataclass
class Column(Place):
    """One column of as many rows as there are lanes."""

    width: int = 1

    def load(self, code: Code, view: View) -> Value:
        if not _has_rows(view):
            return code.load(self.address(view), 0, view.dtype)
        width = _width(view, self.width)
        start = Place([*self.indices[:-1], code.word(0)], 1, None).address(view)
        column = int(self.indices[-1].literal or 0) % width
        return code.load(start, 0, view.dtype, width * self.lanes).shuffle(range(column, width * self.lanes, width))

    def store_all(self, code: Code, view: View, columns: Sequence[Value]) -> None:
        """Store whole rows. This is their first column."""
        joined, lanes = [each.splat(self.lanes) for each in columns], self.lanes
        while len(joined) > 1:
            pairs = zip(joined[::2], [*joined[1::2], joined[0]], strict=False)
            joined = [a.shuffle(range(2 * a.lanes), b) for a, b in pairs]
        order = [column * lanes + lane for lane in range(lanes) for column in range(len(columns))]
        code.store(self.address(view), 0, joined[0].shuffle(order))


def _has_rows(view: View) -> bool:
    return len(view.shape) > 1 and not is_one(view.shape[-2])


def _width(view: View, whole: int) -> int:
    return 1 if is_one(view.shape[-1]) else whole


def sweep(
    code: Code,
    shape: Shape,
    items: Sequence[Item],
    outer: list[Value],
    first: Value,
    last: Value,
    emit: Callable[[list[Column]], None],
) -> Value:
    """Go along the last axis but one for as many whole vectors as it can. Gives the first row that is left."""
    width, found = shape[-1], [view for view in parts_of(tuple(items), View) if _has_rows(view)]
    if not (isinstance(width, int) and width in SHORT and found) or width * sum(map(cost_of, items)) > MAX_COST:
        return first
    if not all(is_in_place(item, with_vectors=True) for item in items):
        return first
    lanes = code.machine.vector_bytes // max(4, *(min(view.dtype.itemsize, 8) for view in found))
    steps = [(view.strides[-2], _width(view, width) * view.dtype.itemsize) for view in found]
    steps += [(view.strides[-1], view.dtype.itemsize) for view in found if not is_one(view.shape[-1])]
    is_dense = functools.reduce(operator.and_, [code.word(stride) == wanted for stride, wanted in steps])
    stop = first + is_dense.choose(last - first & -lanes, 0)
    with code.count(first, stop, lanes) as row:
        emit([Column([*outer, row, code.word(index)], lanes, None, width=width) for index in range(width)])
    return stop
