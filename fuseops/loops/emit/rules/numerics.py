"""NumPy's functions that are a few others put together: those that skip NaN, polynomials, grids and histograms."""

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
from fuseops.loops.emit.values import FLOAT, INT, NONE, Choice, Compound, Item, NotCompiled, Number, View
from fuseops.loops.front.instructions import pack
from fuseops.scalar.memory import search
from fuseops.scalar.table import WHERE
from fuseops.scalar.value import Value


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

    if dx and is_array(dx):
        raise NotCompiled("it integrates with an array of spacings")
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
    return assembly.diagonal(site, view)._replace(is_writeable=None)


def _diag(site: Site, v: Item, /) -> Item:
    if len(shape_of(given := coerced(site, v))) == 2:
        return _diagonal_of(site, given)
    vector = _vector(site, given)
    matrix = site.allocate(vector.dtype, vector.shape * 2)
    formulas.fill(site, matrix, _like(site, vector, 0))
    formulas.fill(site, assembly.diagonal(site, matrix), vector)
    return matrix


def _average(site: Site, a: Item, *, weights: Item = NONE) -> Item | Choice:
    if is_none(weights):
        return METHODS["mean"](site, coerced(site, a))
    values, shares = (formulas.as_view(site, _floats(coerced(site, each))) for each in (a, weights))
    if values.dtype != shares.dtype or len(values.shape) != len(shares.shape):
        raise NotCompiled("it averages with weights of another dtype or shape")
    for extent, other in zip(values.shape, shares.shape, strict=True):
        site.require(site.code.word(extent) == other)
    site.require((total := number(METHODS["sum"](site, shares))).value != 0)  # type: ignore[arg-type]
    return ufunc_of(site, np.divide, METHODS["sum"](site, ufunc_of(site, np.multiply, values, shares)), total)  # type: ignore[arg-type]


def _histogram(site: Site, a: Item, bins: Item, range: Item = NONE, *, weights: Item = NONE) -> Compound:
    """Each element is looked up among the edges, to which NumPy too corrects its estimate."""
    code, values = site.code, coerced(site, a)
    if type(bins) is Number and len(ends := views.items_of(site, range)) == 2:
        edges = _linspace(site, ends[0], ends[1], site.integer(views.index_of(site, bins) + 1))
    elif is_array(bins):
        edges = _vector(site, bins)
    else:
        raise NotCompiled("it counts in bins that follow from the values")
    arrays = [values, edges, *([] if is_none(weights) else [array(weights)])]
    if site.outer or {*map(dtype_of, arrays)} != {FLOAT} or len({len(shape_of(x)) for x in (values, *arrays[2:])}) > 1:
        raise NotCompiled("it counts other than float64, or does so in a nest")
    for extent, other in zip(shape_of(values), shape_of(weights), strict=False):
        site.require(code.word(extent) == other)
    site.require((count := code.word(edges.shape[0]) - 1) > 0)
    counts = site.allocate(INT if is_none(weights) else FLOAT, [count])

    def edge(index: Value) -> Value:
        return Place([index], 1, None).load(code, edges)

    with code.count(0, count) as index:
        site.require(abs(edge(index + 1) - edge(index)) < np.inf)
        site.require(edge(index) < edge(index + 1))
        code.store(counts.data, 8 * index, 0)
    for place in sweeps.sweep(statements.here(site, shape_of(values)), shape_of(values), 1, [values, *arrays[2:]]):
        with code.when(((x := sweeps.element(code, values, place)) >= edge(code.word(0))) & (x <= edge(count))):
            own = Place([search(True, edge, count, x) - 1], 1, None)
            own.store(
                code, counts, own.load(code, counts) + (1 if is_none(weights) else sweeps.element(code, weights, place))
            )
    return Compound(pack, (counts, edges))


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
    np.diagonal: lambda site, a, /: _diagonal_of(site, a),
    np.average: _average,
    np.histogram: _histogram,
    np.trace: lambda site, a, /: METHODS["sum"](site, _diagonal_of(site, a)),
}
