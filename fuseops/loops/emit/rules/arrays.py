"""NumPy's functions and methods on whole arrays that compile in a loop: reductions and products above all."""

from __future__ import annotations

import functools

import numpy as np

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import extremes, formulas, reductions, statements, sweeps, vectors, views
from fuseops.loops.emit.arrays.terms import Array, cost_of, dtype_of, is_array, shape_of
from fuseops.loops.emit.rules import functions, products, rearranging
from fuseops.loops.emit.rules.arguments import axis_of, constant, is_none, ufunc_of
from fuseops.loops.emit.rules.complex_rules import conjugated, squared_size
from fuseops.loops.emit.rules.functions import Rule, array, number
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, NONE, Compound, Item, NotCompiled, Number, View
from fuseops.loops.front.instructions import pack
from fuseops.scalar.flow import Variable
from fuseops.scalar.table import CLIP, OPS
from fuseops.scalar.value import Value

# Reductions


def _reduce(ufunc: np.ufunc, site: Site, a: Item, /, axis: Item = NONE, *, keepdims: Item = NONE) -> Item:
    if type(a) is Number and ufunc is np.add and dtype_of(a).kind == "f" and is_none(axis):
        return Number(a.value + 0.0, False)
    keeps, rank = not is_none(keepdims) and constant(keepdims), len(shape_of(array(a)))
    axes = range(rank) if is_none(axis) else sorted(axis_of(a, each) for each in views.items_of(site, axis))
    if not axes or len(set(axes)) < len(axes) or (keeps and len(axes) == rank):
        raise NotCompiled("it reduces no axis, or keeps all those of a reduction")
    if len(axes) == rank:
        return reductions.reduce(site, ufunc, array(a))
    result = reductions.reduce_along(site, ufunc, array(a), axes)
    return result if keeps else functools.reduce(views.without_axis, reversed(axes), result)


def _extreme(ufunc: np.ufunc, site: Site, a: Item, /, axis: Item = NONE) -> Item:
    arithmetic.require_cast(dtype_of(array(a)), FLOAT)
    if is_none(axis) or (axis_of(a, axis) == 0 and len(shape_of(a)) == 1):
        return extremes.position(site, ufunc, array(a))
    return extremes.positions(site, ufunc, array(a), axis_of(a, axis))


def _floats(site: Site, a: Item) -> Array:
    return array(a) if dtype_of(a).kind in "fc" else formulas.cast(site, array(a), FLOAT)


def _count(site: Site, a: Item, axis: Item) -> Value:
    shape = shape_of(array(a))
    return views.size_of(site, shape if is_none(axis) else [shape[axis_of(a, x)] for x in views.items_of(site, axis)])


def _mean(site: Site, a: Item, /, axis: Item = NONE, *, keepdims: Item = NONE) -> Item:
    site.require((count := _count(site, a, axis)) > 0)
    total = _reduce(np.add, site, _floats(site, a), axis, keepdims=keepdims)
    return ufunc_of(site, np.divide, total, site.integer(count))


def _variance(site: Site, a: Item, /, axis: Item = NONE, *, ddof: Item | None = None, keepdims: Item = NONE) -> Item:
    a = formulas.as_view(site, a) if cost_of(a) else array(a)
    mean = _mean(site, a, axis, keepdims=NONE if is_none(axis) or len(shape_of(a)) == 1 else site.integer(1))
    squares = squared_size(site, ufunc_of(site, np.subtract, a, mean))
    total = _reduce(np.add, site, squares, axis, keepdims=keepdims)
    count = _count(site, a, axis) - (0 if ddof is None else constant(ddof))
    site.require(count > 0)
    return ufunc_of(site, np.divide, total, site.integer(count))


def _deviation(site: Site, a: Item, /, axis: Item = NONE, *, ddof: Item | None = None, keepdims: Item = NONE) -> Item:
    return ufunc_of(site, np.sqrt, _variance(site, a, axis, ddof=ddof, keepdims=keepdims))


def _range_of(site: Site, a: Item, /, axis: Item = NONE) -> Item:
    return ufunc_of(site, np.subtract, *(_reduce(each, site, a, axis) for each in (np.maximum, np.minimum)))


def _running(ufunc: np.ufunc, site: Site, a: Item, /) -> Item:
    if len(shape := shape_of(array(a))) > 1:
        raise NotCompiled("it accumulates a matrix")
    result = site.allocate(dtype := reductions.result_dtype(ufunc, array(a)), shape)
    total = Variable(site.code.constant(1 if ufunc is np.multiply else -dtype.type(0).item(), dtype))
    for place in sweeps.sweep(code := statements.here(site, shape), shape, 1, [a]):
        term = sweeps.element(code, a, place).astype(dtype)
        total.value = arithmetic.emit(OPS[ufunc.__name__], [total.value, term], dtype)
        place.store(code, result, total.value)
    return result


def _inner(site: Site, a: Item, b: Item, /) -> Item:
    if len(shape_of(array(a))) > 1 or len(shape_of(array(b))) > 1:
        raise NotCompiled("it takes an inner product of matrices")
    return products.product(site, array(a), array(b))


def _norm(site: Site, x: Item, /, ord: Item = NONE, axis: Item = NONE, keepdims: Item = NONE) -> Item:
    order = 2 if is_none(ord) else number(ord).value.literal
    if order is None and dtype_of(ord) == FLOAT:  # `np.inf` is read like any other attribute
        site.require(number(ord).value == (order := np.inf))
    is_of_vectors = len(shape_of(array(x))) == 1 or type(axis) is Number
    if order not in (1, 2, np.inf) or not (is_none(ord) or is_of_vectors):
        raise NotCompiled("it takes a norm that does not compile")
    if order == 2:
        squares = squared_size(site, _floats(site, x))
        return ufunc_of(site, np.sqrt, _reduce(np.add, site, squares, axis, keepdims=keepdims))
    sizes = ufunc_of(site, np.absolute, _floats(site, x))
    return _reduce(np.add if order == 1 else np.maximum, site, sizes, axis, keepdims=keepdims)


def outer_by(ufunc: np.ufunc, site: Site, a: Item, b: Item, /) -> Item:
    column, row = (formulas.as_view(site, each) for each in (a, b))
    if ufunc not in functions.FUNCTIONS or len(column.shape) > 1 or len(row.shape) > 1:
        raise NotCompiled("it takes the outer product of arrays that are no vectors")
    return ufunc_of(site, ufunc, views.with_axis(column, 1), row)


# Others


def _clip(site: Site, a: Item, low: Item, high: Item, /) -> Item:
    strong = a._replace(is_python=False) if type(a) is Number else a
    if is_none(low) != is_none(high):
        return ufunc_of(site, np.minimum, strong, high) if is_none(low) else ufunc_of(site, np.maximum, strong, low)
    if (
        is_array(low)
        or is_array(high)
        or (type(a) is Number and a.is_python is not False and dtype_of(a) != dtype_of(low))
    ):
        raise NotCompiled("it clips between arrays")
    return functions.apply_op(CLIP, np.clip, site, strong, low, high)


def _cross(site: Site, a: Item, b: Item, /) -> Item:
    if (
        not all(len(shape := shape_of(array(x))) == 1 and vectors.length_of(shape) == 3 for x in (a, b))
        or np.result_type(dtype_of(a), dtype_of(b)).kind != "f"
    ):
        raise NotCompiled("it takes a cross product of other than two points in space")
    (x0, x1, x2), (y0, y1, y2) = (
        vectors.elements(site, x, 3, np.result_type(dtype_of(a), dtype_of(b))) for x in (a, b)
    )
    return vectors.new(site, [x1 * y2 - x2 * y1, x2 * y0 - x0 * y2, x0 * y1 - x1 * y0])


def _eye(site: Site, n: Item, /) -> Item:
    matrix = formulas.as_view(site, functions.FUNCTIONS[np.zeros](site, Compound(pack, (n, n))))  # type: ignore[arg-type]
    diagonal = matrix._replace(shape=matrix.shape[1:], strides=(site.code.word(matrix.strides[0]) + matrix.strides[1],))
    formulas.fill(site, diagonal, Number(site.code.constant(1, FLOAT), False))
    return matrix


def flattened(site: Site, a: Item, /) -> View:
    copy = formulas.computed(site, array(a), any_order=True)
    return copy._replace(shape=(views.size_of(site, copy.shape),), strides=(copy.dtype.itemsize,))


DELEGATED_METHODS = (
    "argsort",
    "nonzero",
    "repeat",
    "round",
    "searchsorted",
    "take",
    "trace",
)
"""Those of an array that only NumPy does."""

_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCTIONS |= {"any": np.logical_or, "all": np.logical_and}

METHODS: dict[str, Rule] = {name: functools.partial(_reduce, ufunc) for name, ufunc in _REDUCTIONS.items()}
"""Those of an array."""
METHODS |= {
    "mean": _mean,
    "var": _variance,
    "std": _deviation,
    "cumsum": functools.partial(_running, np.add),
    "cumprod": functools.partial(_running, np.multiply),
    "argmax": functools.partial(_extreme, np.maximum),
    "argmin": functools.partial(_extreme, np.minimum),
    "dot": lambda site, a, b, /: products.product(site, array(a), array(b)),
    "astype": lambda site, a, dtype, /: formulas.cast(site, array(a), functions.dtype_from(dtype)),
    "copy": lambda site, a, /: formulas.copied(site, array(a), any_order=True),
    "conj": conjugated,
    "conjugate": conjugated,
    "clip": _clip,
    **rearranging.METHODS,
}
FUNCTIONS: dict[object, Rule] = {getattr(np, name): rule for name, rule in METHODS.items() if "conj" not in name}
METHODS["flatten"] = flattened
FUNCTIONS |= {np.identity: _eye, np.amax: METHODS["max"], np.amin: METHODS["min"], np.matmul: METHODS["dot"]}
FUNCTIONS |= {
    np.outer: functools.partial(outer_by, np.multiply),
    np.inner: _inner,
    np.vdot: lambda site, a, b, /: _inner(site, conjugated(site, a), b),
    np.ptp: _range_of,
    np.einsum: products.einsum,
    np.copy: lambda site, a, /: formulas.copied(site, array(a)),
    np.cross: _cross,
    np.eye: _eye,
    np.linalg.norm: _norm,
    **rearranging.FUNCTIONS,
}
FUNCTIONS[np.count_nonzero] = lambda site, a, /: _reduce(np.add, site, formulas.cast(site, array(a), np.dtype(bool)))
