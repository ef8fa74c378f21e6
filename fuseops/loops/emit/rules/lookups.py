"""NumPy's functions that look numbers up in a table, or compare or round numbers, in a loop."""

from __future__ import annotations

import operator
from collections.abc import Callable

import numpy as np

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas, reductions, statements, sweeps
from fuseops.loops.emit.arrays.terms import dtype_of, is_array, is_ordered, shape_of
from fuseops.loops.emit.rules.arguments import constant, option, ufunc_of
from fuseops.loops.emit.rules.builtin_rules import operate
from fuseops.loops.emit.rules.functions import Rule, number, real
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, INT, Item, NotCompiled, Number, Static, View
from fuseops.scalar.memory import search
from fuseops.scalar.value import DType, Value, larger, select, smaller

_MAX_DECIMALS = 8
"""NumPy multiplies a longer power of ten together, which rounds it."""


def _table(site: Site, item: Item) -> View:
    view = formulas.as_view(site, item)
    if len(view.shape) != 1 or view.dtype.kind == "c":
        raise NotCompiled("it looks a number up in a matrix, or among complex numbers")
    site.require(site.code.word(view.shape[0]) > 0)
    site.wait()
    return view


def _entry(site: Site, table: View, index: Value, dtype: DType) -> Value:
    return site.code.load(table.data, index * table.strides[0], table.dtype).astype(dtype)


def _position(site: Site, table: View, x: Value, is_right: bool) -> Value:
    return search(is_right, lambda index: _entry(site, table, index, x.dtype), site.code.word(table.shape[0]), x)


def _for_each(site: Site, x: Item, dtype: DType, compute: Callable[[Value], Value]) -> Item:
    """A function of a real number, or of each element of an array."""
    if not is_array(x):
        return Number(compute(number(x).value), False)
    arithmetic.require_cast(dtype_of(x), FLOAT)
    result = site.allocate(dtype, shape_of(x))
    for place in sweeps.sweep(code := statements.here(site, result.shape), result.shape, 1, [x, result]):
        place.store(code, result, compute(sweeps.element(code, x, place)))
    return result


def _searchsorted(site: Site, a: Item, v: Item, side: Item = Static("left")) -> Item:  # noqa: B008
    is_right, table = option(side, "left", "right") == "right", _table(site, a)
    dtype = np.result_type(table.dtype, dtype_of(v))
    return _for_each(site, v, INT, lambda x: _position(site, table, x.astype(dtype), is_right))


def _interp(site: Site, x: Item, xp: Item, fp: Item) -> Item:
    knots, values = _table(site, xp), _table(site, fp)
    site.require((count := site.code.word(knots.shape[0])) == values.shape[0])

    def between_knots(point: Value) -> Value:
        after = _position(site, knots, at := point.astype(FLOAT), is_right=True)
        ends = larger(after - 1, 0), smaller(after, count - 1)
        (x0, x1), (y0, y1) = ([_entry(site, table, index, FLOAT) for index in ends] for table in (knots, values))
        result = select((ends[0] == ends[1]) | (x0 == at), y0, (y1 - y0) / (x1 - x0) * (at - x0) + y0)
        site.require((result == result) & (at == at))
        return result

    return _for_each(site, x, FLOAT, between_knots)


def _is_close(site: Site, a: Item, b: Item, rtol: Item | None = None, atol: Item | None = None) -> Item:
    relative, least = (
        Number(site.code.constant(usual, FLOAT), True) if each is None else number(each)
        for each, usual in ((rtol, 1e-5), (atol, 1e-8))
    )
    site.require((abs(real(relative)) < np.inf) & (abs(real(least)) < np.inf))
    if dtype_of(b).kind != "f":
        is_weak = type(b) is Number and b.is_python
        b = formulas.cast(site, b, FLOAT) if is_array(b) else Number(real(b), is_weak)
    size = operate(abs, site, b)
    bound = operate(operator.add, site, least, operate(operator.mul, site, relative, size))
    is_near = ufunc_of(site, np.less_equal, ufunc_of(site, np.absolute, ufunc_of(site, np.subtract, a, b)), bound)
    is_near = ufunc_of(site, np.logical_and, is_near, ufunc_of(site, np.isfinite, b))
    return ufunc_of(site, np.logical_or, is_near, ufunc_of(site, np.equal, a, b))


def _all_close(site: Site, a: Item, b: Item, rtol: Item | None = None, atol: Item | None = None) -> Number:
    each = _is_close(site, a, b, rtol, atol)
    return Number((reductions.reduce(site, np.logical_and, each) if is_array(each) else number(each)).value, True)  # type: ignore[arg-type]


def _round(site: Site, a: Item, /, decimals: Item | None = None) -> Item:
    places = 0 if decimals is None else constant(decimals)
    if dtype_of(a).kind != "f" or not 0 <= places <= _MAX_DECIMALS:
        raise NotCompiled("it rounds integers, or to many decimals")
    if not places:
        return ufunc_of(site, np.rint, a)
    if type(a) is View and not is_ordered(a):  # NumPy keeps that order only if it has no gaps
        raise NotCompiled("it rounds an array that is not in C order")
    scale = Number(site.code.constant(10**places, FLOAT), True)
    return ufunc_of(site, np.divide, ufunc_of(site, np.rint, ufunc_of(site, np.multiply, a, scale)), scale)


FUNCTIONS: dict[object, Rule] = {
    np.searchsorted: _searchsorted,
    np.interp: _interp,
    np.isclose: _is_close,
    np.allclose: _all_close,
    np.round: _round,
    np.around: _round,
}
