"""NumPy's functions that give a view of an array, or move its elements, in a loop."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from fuseops.loops.emit.arrays import formulas, views
from fuseops.loops.emit.arrays.terms import shape_of
from fuseops.loops.emit.rules.arguments import axis_among, axis_of, is_none, ufunc_of
from fuseops.loops.emit.rules.functions import Rule, array
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import NONE, Compound, Item, NotCompiled, Number, View
from fuseops.loops.front.instructions import pack


def _roll(site: Site, a: Item, /, shift: Item, axis: Item = NONE) -> Item:
    rank, result = len(shape_of(array(a))), array(a)
    shifts = views.items_of(site, shift)
    axes = [0] if is_none(axis) and rank == 1 else [axis_of(a, each) for each in views.items_of(site, axis)]
    if len(shifts) != len(axes) or not axes:
        raise NotCompiled("it rolls by more shifts than axes, or fewer")
    for each, own in zip(shifts, axes, strict=True):
        result = formulas.roll(site, result, views.index_of(site, each), own - rank)
    return result


def _diff(site: Site, a: Item, /, *, axis: Item | None = None) -> Item:
    view = formulas.as_view(site, a)
    whole = [Compound(slice, (NONE,) * 3)] * (len(view.shape) - 1 if axis is None else axis_of(a, axis))
    ends: list[tuple[Item, ...]] = [(site.integer(1), NONE, NONE), (NONE, site.integer(-1), NONE)]
    later, earlier = (
        views.element_or_view(site, *views.window(site, view, [*whole, Compound(slice, x)])) for x in ends
    )
    return ufunc_of(site, np.not_equal if view.dtype.kind == "b" else np.subtract, later, earlier)


def _flip(site: Site, a: Item, /, axis: Item = NONE) -> Item:
    view = formulas.as_view(site, a)
    axes = range(len(view.shape)) if is_none(axis) else [axis_of(a, axis)]
    steps = [site.integer(-1) if each in axes else NONE for each in range(len(view.shape))]
    return views.element_or_view(site, *views.window(site, view, [Compound(slice, (NONE, NONE, x)) for x in steps]))


def _reshape(site: Site, a: Item, /, *shape: Item) -> View:
    """Of an array in C order with no gaps, which NumPy does not copy."""
    code, view = site.code, formulas.as_view(site, a)
    extents = [views.index_of(site, x) for x in (views.items_of(site, shape[0]) if len(shape) == 1 else shape)]
    is_likely_dense = view.is_ordered and (view.is_whole or type(view.strides[0]) is int)
    if not (extents and is_likely_dense) or [x.literal for x in extents].count(-1) > 1:
        raise NotCompiled("it reshapes an array that is not in C order, or to no axes")
    for stride, wanted, extent in zip(
        view.strides, views.c_strides(site, view.dtype, view.shape), view.shape, strict=True
    ):
        site.require(views.is_one(extent) or code.word(stride) == wanted)
    given, size = [x for x in extents if x.literal != -1], views.size_of(site, view.shape)
    for extent in given:
        site.require((extent - 1).view("u8") < 1 << 62 // len(given))
    rest = size // views.size_of(site, given)
    site.require(
        rest * views.size_of(site, given) == size if len(given) < len(extents) else views.size_of(site, given) == size
    )
    new = tuple(rest if x.literal == -1 else 1 if x.literal == 1 else x for x in extents)
    return view._replace(shape=new, strides=views.c_strides(site, view.dtype, new), is_whole=False)


def _ravel(site: Site, a: Item, /) -> View:
    return _reshape(site, a, site.integer(-1))


def _permuted(site: Site, a: Item, order: Sequence[int]) -> View:
    view = formulas.as_view(site, a)
    if sorted(order) != list(range(len(view.shape))):
        raise NotCompiled("it transposes by axes that the array does not have")
    long = [axis for axis in order if not views.is_one(view.shape[axis])]
    shape, strides = (tuple(part[axis] for axis in order) for part in (view.shape, view.strides))
    is_ordered = view.is_ordered and long == sorted(long)
    return view._replace(shape=shape, strides=strides, is_whole=False, is_ordered=is_ordered)


def _transpose(site: Site, a: Item, /, *axes: Item) -> View:
    if not axes:
        return views.transposed(formulas.as_view(site, a))
    return _permuted(site, a, [axis_of(a, x) for x in (views.items_of(site, axes[0]) if len(axes) == 1 else axes)])


def _swapaxes(site: Site, a: Item, first: Item, second: Item, /) -> View:
    swap = {axis_of(a, x): axis_of(a, y) for x, y in ((first, second), (second, first))}
    return _permuted(site, a, [swap.get(axis, axis) for axis in range(len(shape_of(a)))])


def _expand_dims(site: Site, a: Item, axis: Item) -> View:
    return views.with_axis(view := formulas.as_view(site, a), axis_among(len(view.shape) + 1, axis))


def _unravel_index(site: Site, index: Item, shape: Item, /) -> Item:
    rest, indices = views.index_of(site, index), list[Item]()
    site.require(rest >= 0)
    for extent in [views.index_of(site, each) for each in views.items_of(site, shape)][::-1]:
        site.require(extent > 0)
        indices.insert(0, Number(rest % extent, False))
        rest //= extent
    site.require(rest == 0)
    return Compound(pack, tuple(indices))


METHODS: dict[str, Rule] = {"reshape": _reshape, "ravel": _ravel, "transpose": _transpose, "swapaxes": _swapaxes}
FUNCTIONS: dict[object, Rule] = {
    np.reshape: lambda site, a, shape, /: _reshape(site, a, shape),
    np.transpose: lambda site, a, /, axes=NONE: _transpose(site, a, *[axes] * (not is_none(axes))),
    np.flip: _flip,
    np.flipud: lambda site, m, /: _flip(site, m, site.integer(0)),
    np.fliplr: lambda site, m, /: _flip(site, m, site.integer(1)),
    np.roll: _roll,
    np.diff: _diff,
    np.expand_dims: _expand_dims,
    np.unravel_index: _unravel_index,
}
