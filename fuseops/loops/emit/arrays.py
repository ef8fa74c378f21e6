"""NumPy's functions and methods on whole arrays that compile in a loop: reductions, products and rearrangements."""

from __future__ import annotations

import functools
import operator

import numpy as np

from fuseops.loops.emit import arithmetic, formulas, functions, reductions, views
from fuseops.loops.emit.functions import Rule, array, number
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.terms import Array, dtype_of, is_array, shape_of
from fuseops.loops.emit.values import FLOAT, NONE, Compound, Item, NotCompiled, Number, Static, View
from fuseops.scalar.table import CLIP, OPS, WHERE


def _constant(item: Item) -> int:
    if (literal := number(item).value.literal) is None or dtype_of(item).kind == "f":
        raise NotCompiled("it passes an axis or an option that is not a constant")
    return int(literal)


def _axis(a: Item, axis: Item) -> int:
    rank = len(shape_of(array(a)))
    if not -rank <= (number := _constant(axis)) < rank or dtype_of(axis).kind == "b":
        raise NotCompiled("it names an axis that the array does not have")
    return number % rank


def _is_none(item: Item) -> bool:
    return type(item) is Static and item.value is None


# Reductions


def _reduce(ufunc: np.ufunc, site: Site, a: Item, /, axis: Item = NONE, *, keepdims: Item = NONE) -> Item:
    keeps, own = not _is_none(keepdims) and _constant(keepdims), None if _is_none(axis) else _axis(a, axis)
    if own is not None and len(shape_of(a)) > 1:
        result = reductions.reduce_along(site, ufunc, array(a), own)
        return result if keeps else views.without_axis(result, own)
    if keeps:
        raise NotCompiled("it keeps all the axes of a reduction")
    return reductions.reduce(site, ufunc, array(a))


def _floats(site: Site, a: Item) -> Array:
    return array(a) if dtype_of(a).kind == "f" else formulas.cast(site, array(a), FLOAT)


def _ufunc(site: Site, ufunc: np.ufunc, *args: Item) -> Item:
    return functions.apply_op(OPS[ufunc.__name__], ufunc, site, *args)


def _mean(site: Site, a: Item, /, axis: Item = NONE, *, keepdims: Item = NONE) -> Item:
    shape = shape_of(array(a))
    count = views.size_of(site, shape if _is_none(axis) else [shape[_axis(a, axis)]])
    site.require(count > 0)
    return _ufunc(
        site, np.divide, _reduce(np.add, site, _floats(site, a), axis, keepdims=keepdims), site.integer(count)
    )


def _variance(site: Site, a: Item, /) -> Item:
    return _mean(site, _ufunc(site, np.square, _ufunc(site, np.subtract, array(a), _mean(site, a))))


def _norm(site: Site, x: Item, /, *, axis: Item = NONE, keepdims: Item = NONE) -> Item:
    return _ufunc(
        site, np.sqrt, _reduce(np.add, site, _ufunc(site, np.square, _floats(site, x)), axis, keepdims=keepdims)
    )


def _outer(site: Site, a: Item, b: Item, /) -> Item:
    column, row = (formulas.as_view(site, each) for each in (a, b))
    if len(column.shape) > 1 or len(row.shape) > 1:
        raise NotCompiled("it takes the outer product of arrays that are no vectors")
    return _ufunc(site, np.multiply, views.with_axis(column, 1), row)


# Elementwise functions and rearrangements


def _clip(site: Site, a: Item, low: Item, high: Item, /) -> Item:
    if _is_none(low) != _is_none(high):
        return _ufunc(site, np.minimum, a, high) if _is_none(low) else _ufunc(site, np.maximum, a, low)
    if (
        is_array(low)
        or is_array(high)
        or (type(a) is Number and a.is_python is not False and dtype_of(a) != dtype_of(low))
    ):
        raise NotCompiled("it clips between arrays")
    return functions.apply_op(CLIP, np.clip, site, a._replace(is_python=False) if type(a) is Number else a, low, high)


def where_masked(site: Site, target: View, mask: Item, value: Number) -> Item:
    """What an array holds after `target[mask] = value`."""
    if list(map(views.is_one, shape_of(mask))) != list(map(views.is_one, target.shape)):
        raise NotCompiled("it indexes by a mask of another shape")
    stored = Number(arithmetic.stored(site, value, target.dtype), False)
    return formulas.apply(site, WHERE, np.where, [mask, stored, target])


def _roll(site: Site, a: Item, /, shift: Item, axis: Item = NONE) -> Item:
    rank, result = len(shape_of(array(a))), array(a)
    shifts = views.items_of(site, shift)
    axes = [0] if _is_none(axis) and rank == 1 else [_axis(a, each) for each in views.items_of(site, axis)]
    if len(shifts) != len(axes) or not axes:
        raise NotCompiled("it rolls by more shifts than axes, or fewer")
    for each, own in zip(shifts, axes, strict=True):
        result = formulas.roll(site, result, views.index_of(site, each), own - rank)
    return result


def _diff(site: Site, a: Item, /, *, axis: Item | None = None) -> Item:
    view = formulas.as_view(site, a)
    whole = [Compound(slice, (NONE,) * 3)] * (len(view.shape) - 1 if axis is None else _axis(a, axis))
    ends: list[tuple[Item, ...]] = [(site.integer(1), NONE, NONE), (NONE, site.integer(-1), NONE)]
    later, earlier = (
        views.element_or_view(site, *views.window(site, view, [*whole, Compound(slice, x)])) for x in ends
    )
    return _ufunc(site, np.not_equal if view.dtype.kind == "b" else np.subtract, later, earlier)


_REDUCTIONS = {"sum": np.add, "prod": np.multiply, "max": np.maximum, "min": np.minimum}
_REDUCTIONS |= {"any": np.logical_or, "all": np.logical_and}

METHODS: dict[str, Rule] = {name: functools.partial(_reduce, ufunc) for name, ufunc in _REDUCTIONS.items()}
"""Those of an array."""
METHODS |= {
    "mean": _mean,
    "var": _variance,
    "std": lambda site, a, /: _ufunc(site, np.sqrt, _variance(site, a)),
    "argmax": lambda site, a, /: reductions.position_of_extreme(site, operator.gt, array(a)),
    "argmin": lambda site, a, /: reductions.position_of_extreme(site, operator.lt, array(a)),
    "dot": lambda site, a, b, /: reductions.product(site, array(a), array(b)),
    "astype": lambda site, a, dtype, /: formulas.cast(site, array(a), functions.dtype_from(dtype)),
    "copy": lambda site, a, /: formulas.copied(site, array(a)),
    "clip": _clip,
}
FUNCTIONS: dict[object, Rule] = {getattr(np, name): rule for name, rule in METHODS.items()}
FUNCTIONS |= {np.amax: METHODS["max"], np.amin: METHODS["min"], np.matmul: METHODS["dot"]}
FUNCTIONS |= {np.outer: _outer, np.linalg.norm: _norm, np.roll: _roll, np.diff: _diff}
FUNCTIONS[np.count_nonzero] = lambda site, a, /: _reduce(np.add, site, formulas.cast(site, array(a), np.dtype(bool)))
