"""`argmax` and `argmin`: the position of the first of equal elements, or of the first NaN."""

from __future__ import annotations

import dataclasses

import numpy as np

from fuseops.codegen.code import Code
from fuseops.loops.emit.arrays import reductions, statements, sweeps, views
from fuseops.loops.emit.arrays.sweeps import Rows
from fuseops.loops.emit.arrays.terms import Array, dtype_of, seams_of, shape_of
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import INT, Number, View
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import BOOL, Value, select


class _Best:
    """Each lane's extreme so far, and its position."""

    def __init__(self, code: Code, ufunc: np.ufunc, item: Array, lanes: int) -> None:
        self._ufunc, self._lanes = ufunc, lanes
        self._worst = reductions.identity(code, ufunc, INT if dtype_of(item) == BOOL else dtype_of(item)).splat(lanes)
        self.value, self.position = Variable(self._worst), Variable(code.word(0).splat(lanes))

    def _beats(self, value: Value, best: Value) -> Value:
        return (best == best) & ~(value <= best if self._ufunc is np.maximum else value >= best)

    def take(self, value: Value, position: Value, mask: Value | None = None) -> None:
        wins = self._beats(value := value.astype(self._worst.dtype).splat(self._lanes), self.value.value)
        wins = wins if mask is None else wins & mask
        self.value.value = select(wins, value, self.value.value)
        self.position.value = select(wins, position.splat(self._lanes), self.position.value)

    def overall(self) -> Value:
        values, positions = self.value.value, self.position.value
        while (half := values.lanes // 2) > 0:
            (a, at), (b, other) = ([x.shuffle(range(n, n + half)) for x in (values, positions)] for n in (0, half))
            wins = self._beats(b, a) | (~self._beats(a, b) & (other < at))
            values, positions = select(wins, b, a), select(wins, other, at)
        return positions


def _take_row(code: Code, best: _Best, item: Array, outer: list[Value], first: Value, lanes: int) -> None:
    """`first` is the position of the row's first element."""
    offsets = first if lanes == 1 else code.vector(range(lanes), INT) + first
    for place in sweeps.along_row(
        code, outer, code.word(0), code.word(shape_of(item)[-1]), lanes, list(seams_of(item))
    ):
        best.take(sweeps.element(code, item, place), offsets + place.indices[-1], place.mask)


def _lanes_along(item: Array) -> int:
    """A row that is known to be short is quicker with none."""
    return 1 if type(shape_of(item)[-1]) is int else sweeps.lanes_for(shape_of(item), [item])


def position(site: Site, ufunc: np.ufunc, item: Array) -> Number:
    """Among all the elements, in C order."""
    site.require(views.size_of(site, shape := shape_of(item)) > 0)
    code, lanes = statements.here(site, shape), _lanes_along(item)
    best, first = _Best(code, ufunc, item, lanes), code.variable(0)
    with sweeps.each_row(code, shape) as (outer, _, length):
        _take_row(code, best, item, outer, first.value, lanes)
        first.value += length
    return Number(best.overall(), False)


def positions(site: Site, ufunc: np.ufunc, item: Array, axis: int) -> View:
    """Along an axis."""
    site.require(site.code.word((shape := shape_of(item))[axis]) > 0)
    result = reductions.allocate_for(site, item, [axis], INT)
    if axis:
        statements.by_rows(site, shape, _along, result, item, ufunc, axis)
    else:
        _along(statements.here(site, shape), result, item, None, ufunc, axis)
    return views.without_axis(result, axis)


def _along(code: Code, result: View, item: Array, rows: Rows | None, ufunc: np.ufunc, axis: int) -> None:
    is_last = axis == len(shape := shape_of(item)) - 1
    lanes = _lanes_along(item) if is_last else sweeps.lanes_for(shape, [item])
    with sweeps.each_row(code, result.shape, rows) as (outer, start, stop):
        for place in sweeps.along_row(code, outer, start, stop, 1 if is_last else lanes, list(seams_of(item))):
            best = _Best(code, ufunc, item, lanes)
            if is_last:
                _take_row(code, best, item, outer, code.word(0), lanes)
            else:
                with code.count(0, shape[axis]) as index:
                    indices = [*place.indices[:axis], index, *place.indices[axis + 1 :]]
                    best.take(sweeps.element(code, item, dataclasses.replace(place, indices=indices)), index)
            place.store(code, result, best.overall() if is_last else best.position.value)
