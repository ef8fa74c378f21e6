"""NumPy's functions that are a few others put together: those that skip NaN, polynomials and grids."""

from __future__ import annotations

import functools

import numpy as np

from fuseops.loops.emit.arrays import formulas, statements, sweeps, views
from fuseops.loops.emit.arrays.positions import Place
from fuseops.loops.emit.arrays.terms import dtype_of, is_array, shape_of
from fuseops.loops.emit.rules import assembly, functions
from fuseops.loops.emit.rules.arguments import coerced, is_none, ufunc_of
from fuseops.loops.emit.rules.arrays import METHODS
from fuseops.loops.emit.rules.functions import Rule, array, number
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, NONE, Choice, Item, NotCompiled, Number, View
from fuseops.scalar.table import WHERE


def _floats(item: Item) -> Item:
    if dtype_of(item).kind != "f":
        raise NotCompiled("it does that to something other than floats")
    return item


def _like(site: Site, item: Item, value: float) -> Number:
    return Number(site.code.constant(value, dtype_of(item)), False)


def _replaced(site: Site, test: np.ufunc, a: Item, value: Item) -> Item:
    return functions.apply_op(WHERE, np.where, site, ufunc_of(site, test, a), value, a)


def _nan_total(site: Site, a: Item, /, axis: Item = NONE) -> Item | Choice:
    return METHODS["sum"](site, _replaced(site, np.isnan, _floats(array(a)), _like(site, a, 0)), axis)


def _known(site: Site, a: Item, axis: Item) -> Item:
    """How many elements are no NaN. With none, NumPy warns."""
    count = METHODS["sum"](site, ufunc_of(site, np.equal, a, a), axis)
    site.require(number(METHODS["min"](site, count) if is_array(count) else count).value > 0)  # type: ignore[arg-type]
    return count  # type: ignore[return-value]


def _nan_extreme(name: str, worst: float, site: Site, a: Item, /, axis: Item = NONE) -> Item | Choice:
    _known(site, a := formulas.as_view(site, _floats(array(a))), axis)
    return METHODS[name](site, _replaced(site, np.isnan, a, _like(site, a, worst)), axis)


def _nan_mean(site: Site, a: Item, /, axis: Item = NONE) -> Item:
    count = _known(site, a := formulas.as_view(site, _floats(array(a))), axis)
    mean = ufunc_of(site, np.divide, _nan_total(site, a, axis), count)  # type: ignore[arg-type]
    return formulas.cast(site, mean, a.dtype) if is_array(mean) else Number(number(mean).value.astype(a.dtype), False)


def _nan_to_num(site: Site, x: Item, /) -> Item:
    x = x._replace(is_python=False) if type(x) is Number else x
    most = _like(site, x, float(np.finfo(dtype_of(_floats(x))).max))
    finite = ufunc_of(site, np.minimum, ufunc_of(site, np.maximum, x, most._replace(value=-most.value)), most)
    return _replaced(site, np.isnan, finite, _like(site, x, 0))


def _vector(site: Site, item: Item) -> View:
    if len((view := formulas.as_view(site, coerced(site, item))).shape) != 1:
        raise NotCompiled("it does that to something other than a vector")
    site.require(site.code.word(view.shape[0]) > 0)
    return view


def _trapezoid(site: Site, y: Item, x: Item = NONE, dx: Item | None = None) -> Item | Choice:
    def ends(item: Item) -> list[View]:
        view = _vector(site, item)
        return [views.part(view, 0, start, site.code.word(view.shape[0]) - 1) for start in (1, 0)]

    width = (dx or Number(site.code.constant(1, FLOAT), True)) if is_none(x) else ufunc_of(site, np.subtract, *ends(x))
    areas = ufunc_of(site, np.multiply, width, ufunc_of(site, np.add, *ends(y)))
    return METHODS["sum"](site, ufunc_of(site, np.divide, areas, Number(site.code.constant(2, FLOAT), True)))


def _polyval(site: Site, p: Item, x: Item) -> Item:
    """By Horner's rule, for a few coefficients."""
    coefficients = coerced(site, p)
    if type(count := shape_of(coefficients)[0]) is not int:
        raise NotCompiled("it evaluates a polynomial whose degree varies")
    if len(shape_of(coefficients)) > 1 or dtype_of(x).kind not in "fc":
        raise NotCompiled("it evaluates several polynomials, or at integers")
    x = x._replace(is_python=False) if type(x) is Number else formulas.as_view(site, x)
    total: Item = _like(site, x, 0)
    site.wait()
    for index in range(count):
        term = Number(sweeps.element(site.code, coefficients, Place([site.code.word(index)], 1, None)), False)
        total = ufunc_of(site, np.add, ufunc_of(site, np.multiply, total, x), term)
    return total


def _linspace(site: Site, start: Item, stop: Item, num: Item) -> View:
    if not all(each.is_python is True or each.value.dtype == FLOAT for each in map(number, (start, stop))):
        raise NotCompiled("it spaces numbers of another dtype")
    code, first, last, count = site.code, functions.real(start), functions.real(stop), views.index_of(site, num)
    site.require((count > 1) & ((step := (last - first) / (count - 1).astype(FLOAT)) != 0))
    result = site.allocate(FLOAT, [count])
    with statements.here(site, result.shape).count(0, count) as index:
        code.store(result.data, 8 * index, (index == count - 1).choose(last, index.astype(FLOAT) * step + first))
    return result


def _diagonal_of(site: Site, a: Item) -> View:
    if len((view := formulas.as_view(site, a)).shape) != 2:
        raise NotCompiled("it takes the diagonal of something other than a matrix")
    return assembly.diagonal(site, view)


def _diag(site: Site, v: Item, /) -> Item:
    if len(shape_of(given := coerced(site, v))) == 2:
        raise NotCompiled("it takes a view of a diagonal")
    vector = _vector(site, given)
    matrix = site.allocate(vector.dtype, vector.shape * 2)
    formulas.fill(site, matrix, _like(site, vector, 0))
    formulas.fill(site, assembly.diagonal(site, matrix), vector)
    return matrix


FUNCTIONS: dict[object, Rule] = {
    np.nansum: _nan_total,
    np.nanmean: _nan_mean,
    np.nanmax: functools.partial(_nan_extreme, "max", -np.inf),
    np.nanmin: functools.partial(_nan_extreme, "min", np.inf),
    np.nan_to_num: _nan_to_num,
    np.trapezoid: _trapezoid,
    np.polyval: _polyval,
    np.linspace: _linspace,
    np.diag: _diag,
    np.trace: lambda site, a, /: METHODS["sum"](site, _diagonal_of(site, a)),
}
