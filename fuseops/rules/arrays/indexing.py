"""Rules for indexing and item assignment. A kernel gathers what index arrays pick, and a library scatters."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.builder import compaction, elementwise, masks, tallies, views, writes
from fuseops.builder.arguments import array, axis_argument, coerced, extents, require, settled
from fuseops.builder.builder import Builder, builder_of
from fuseops.builder.models import model
from fuseops.builder.refusals import Unfused, real_or_complex, storable, supported
from fuseops.graph import build
from fuseops.graph.layout import Layout, broadcast_shapes
from fuseops.graph.sizes.extent import Extent
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy, Number, Selected
from fuseops.rules.arrays.views import basic_index
from fuseops.rules.registry import any_dtype, rule_for
from fuseops.scalar.memory import GATHER, WRAP

_ALL = slice(None)
_INTEGERS = (int, Extent)


class _Key(NamedTuple):
    """An index, taken apart."""

    basic: tuple[Any, ...]
    """The index with whole slices in place of its arrays."""
    arrays: list[Any]
    axes: list[int]
    """Those of the basic view that the arrays index."""
    place: int
    """Where the arrays' own axes go in the result."""
    is_element: bool
    items: list[Any]


def _parse(builder: Builder, x: Any, key: object) -> _Key:
    items = [_item(builder, item) for item in (key if type(key) is tuple else (key,))]
    widths = [item.ndim if _is_mask(item) else int(item is not None and item is not ...) for item in items]
    basic: list[Any] = []
    arrays, axes, advanced, axis = [], [], {}, 0
    for position, (item, width) in enumerate(zip(items, widths, strict=True)):
        if type(item) is Lazy or type(item) in _INTEGERS:
            advanced[position] = axis
        if type(item) is Lazy:
            arrays.append(item)
            axes.append(axis)
        basic += [_ALL] * width if type(item) is Lazy else [item]
        axis += x.ndim - sum(widths) if item is ... else 0 if type(item) in _INTEGERS else width or 1
    adjacent = advanced and max(advanced) - min(advanced) == len(advanced) - 1
    is_element = len(advanced) == len(items) == x.ndim
    return _Key(tuple(basic), arrays, axes, advanced[min(advanced)] if adjacent else 0, is_element, items)


def _item(builder: Builder, item: object) -> Any:
    if item is None or item is ... or type(item) is slice:
        return item if item is None or item is ... or _is_whole(item) else extents(builder, item)
    if type(item) is Number and isinstance(item.proxy_value, int | np.integer):
        return builder.index(item)
    if isinstance(item, int | np.integer) and type(item) not in (bool, Lazy):
        return int(settled(builder, item))
    item = elementwise.operand(builder, item)
    if type(item) is not Lazy or item.dtype.kind not in "biu" or (item.dtype.kind == "b" and not item.ndim):
        raise Unfused("this kind of index is not fused")
    return item


def _is_whole(item: Any) -> bool:
    return item.start is item.stop is item.step is None


def _is_mask(item: object) -> bool:
    return type(item) is Lazy and item.dtype.kind == "b"


def _only_mask(key: _Key) -> Any:
    return key.arrays[0] if len(key.arrays) == 1 and _is_mask(key.arrays[0]) else None


@contextlib.contextmanager
def _without_masks(builder: Builder, view: Lazy, key: _Key) -> Iterator[tuple[Any, ...]]:
    """Gives the index with the indices of each mask's true elements in its place. Those need no check of bounds."""
    for each, axis in zip(key.arrays, key.axes, strict=True):
        if _is_mask(each) and each.shape != view.shape[axis : axis + each.ndim]:
            raise IndexError("the mask does not fit the array")
    items = [x for item in key.items for x in (compaction.nonzero(builder, item) if _is_mask(item) else [item])]
    with builder.own_work() if all(map(_is_mask, key.arrays)) else contextlib.nullcontext():
        yield tuple(items)


def picked(builder: Builder, selected: Selected) -> Lazy:
    """The array that `x[mask]` stands for."""
    full, mask = masks.whole(selected), selected.proxy_mask
    if mask.ndim == full.ndim:
        return compaction.compact(builder, mask, full)
    with _without_masks(builder, full, _parse(builder, full, mask)) as indices:
        base = (source := compaction.uncopied(full)).proxy_node.base
        has_gaps = base.layout != base.layout.compacted(base.dtype.itemsize)
        can_move = has_gaps and (builder.is_differentiating or not base.is_input)
        return getitem(builder, full if can_move else source, indices)


@rule_for(operator.getitem, dtypes=any_dtype)
def getitem(builder: Builder, x: object, index: object) -> Any:
    """A view may have any dtype. Elements are copied or gathered only by a kernel."""
    if type(x) is Lazy and x.proxy_is_scalar and type(index) is tuple and not index:
        return x
    key = _parse(builder, x := array(x), index)
    mask = _only_mask(key)
    view = x if mask is not None and key.basic == (_ALL,) * mask.ndim else basic_index(builder, x, key.basic)
    if not key.arrays:
        return elementwise.copy(builder, view, supported(x.dtype), None, True) if key.is_element else view
    if mask is not None and not key.axes[0]:
        return masks.select(builder, view, mask)
    if any(map(_is_mask, key.arrays)):
        storable(x.dtype)
        with _without_masks(builder, view, key) as indices:
            return getitem(builder, x, indices)
    if not key.is_element and all(each.proxy_is_scalar for each in key.arrays) and not builder.step:
        items = index if type(index) is tuple else (index,)  # they give a view, so their values have to be known
        return x[tuple(operator.index(item) if type(item) is Lazy else item for item in items)]
    shaped = model(functools.partial(_indexed, key), view, *key.arrays)
    rest = [axis for axis in range(view.ndim) if axis not in key.axes]
    (shape, strides, offset), after = view.proxy_layout, len(rest) - key.place
    steps = [strides[axis] for axis in rest]
    steps[key.place : key.place] = [0] * (len(shaped.shape) - len(rest))
    picks = [
        (array(each)[(..., *[None] * after)], shape[a], strides[a])
        for each, a in zip(key.arrays, key.axes, strict=True)
    ]
    is_scalar = key.is_element and not shaped.shape
    return gather(builder, view, Layout(shaped.shape, tuple(steps), offset), picks, shaped.layout(), is_scalar)


def _indexed(key: _Key, view: Any, *arrays: object) -> Any:
    """Index the basic view as the whole key would. An integer between the arrays' axes and the rest parts them."""
    picked = dict(zip(key.axes, arrays, strict=True))
    items = tuple(picked.get(axis, _ALL) for axis in range(view.ndim))
    return view[items] if key.place == key.axes[0] else view[None][(0, ..., *items)]


def in_bounds(builder: Builder, index: Any, extent: int, mode: str = "raise") -> Any:
    """Indices from 0. One that is out of bounds is a fault, and is moved inside so that no kernel goes astray."""
    if not extent:
        raise Unfused("the axis is empty")
    if index.dtype.kind == "u" and np.iinfo(index.dtype).max < extent:  # as in a lookup table for bytes
        return index.astype(np.intp)
    index = index.astype(np.intp, copy=False)
    count, last = builder.size("extent", extent), builder.size("last", extent - 1)
    if mode == "wrap":
        return elementwise.apply(builder, WRAP, (index, count))
    if mode == "clip":
        return np.minimum(np.maximum(index, False), last)
    unsigned = np.where(index < False, index + count, index).astype(np.uintp)
    raise_error = functools.partial(_raise_error, index, extent)
    elementwise.defer_check_any(builder, unsigned >= count, raise_error)
    return np.minimum(unsigned, last).astype(np.intp)


def _raise_error(index: Lazy, extent: int) -> None:
    np.broadcast_to(False, extent)[builder_of(index).fetch(index)]


def gather(
    builder: Builder,
    x: Lazy,
    window: Layout,
    picks: list[tuple[Any, int, int]],
    layout: Layout,
    scalar: bool = False,
    mode: str | None = "raise",
) -> Lazy:
    """The elements of a window on `x`, moved along each of some axes by an index, given its extent and stride.

    With no `mode`, the indices are known to be in bounds.
    """
    dtype, storage = storable(x.dtype), x.proxy_storage
    if op := x.proxy_part:
        whole = gather(builder, views.whole(x), window, picks, layout.compacted(2 * dtype.itemsize), scalar, mode)
        return builder.lazy(build.apply(op, [whole.proxy_node], dtype, layout), scalar)
    builder.settle(storage)
    moves = [
        (in_bounds(builder, index, extent, mode) if mode else index) * builder.size("stride", stride)
        for index, extent, stride in picks
    ]
    offset = functools.reduce(operator.add, moves)
    has_one_start = window.size and not any(window.strides)
    starts = build.addresses(build.view(storage.node, Layout((), (), window.offset) if has_one_start else window))
    return builder.lazy(build.apply(GATHER, [starts, offset.proxy_node], dtype, layout), scalar)


def _as_indices(builder: Builder, indices: object) -> Any:
    indices = coerced(builder, indices)
    if indices.dtype.kind not in "iu":
        raise Unfused(f"{indices.dtype} indices are not fused")
    return indices


@rule_for(np.take, np.ndarray.take, np.generic.take, dtypes=real_or_complex, takes_out=True)
def _take(builder: Builder, a: object, indices: object, axis: object = None, *, mode: str = "raise") -> Lazy:
    a, indices = coerced(builder, a), _as_indices(builder, indices)
    require("mode", mode, ("raise", "wrap", "clip"))
    if indices.dtype == np.uint64:
        raise Unfused("uint64 indices are not fused")
    a, axis = (a.reshape(-1), 0) if axis is None else (a, axis_argument(builder, axis, a.ndim))
    shape, strides, offset = a.proxy_layout
    result = shape[:axis] + indices.shape + shape[axis + 1 :]
    window = Layout(result, strides[:axis] + (0,) * indices.ndim + strides[axis + 1 :], offset)
    pick = indices[(..., *[None] * (a.ndim - axis - 1))], shape[axis], strides[axis]
    return gather(builder, a, window, [pick], Layout.dense(result, a.dtype.itemsize), not result, mode)


@rule_for(np.take_along_axis, dtypes=real_or_complex)
def _take_along_axis(builder: Builder, arr: object, indices: object, axis: object = -1) -> Lazy:
    arr, indices, axis = array(arr), array(indices), settled(builder, axis)
    shaped = model(functools.partial(np.take_along_axis, axis=axis), arr, indices)
    arr, axis = (arr.reshape(-1), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    first = basic_index(builder, arr, (*[_ALL] * axis, slice(1))).proxy_layout.broadcast(shaped.shape)
    pick = indices, arr.shape[axis], arr.proxy_layout.strides[axis]
    return gather(builder, arr, first, [pick], shaped.layout())


@rule_for(operator.setitem, dtypes=real_or_complex)
def setitem(builder: Builder, x: Any, index: object, value: Any, ufunc: np.ufunc | None = None) -> None:
    """`x[index] = value`, or `ufunc.at(x, index, value)`."""
    key = _parse(builder, writes.claim(builder, x), index)
    if not key.arrays:
        writes.check_scalar(builder, value, x.dtype)
    mask = _only_mask(key)
    is_whole = key.basic in ((...,), (_ALL,) * len(key.basic)) and len(key.basic) <= x.ndim
    view = x if is_whole else basic_index(builder, x, key.basic)
    if ufunc and not key.arrays:
        raise Unfused("it is fused only with index arrays")
    if any(map(_is_mask, key.arrays)) and (ufunc or mask is None or not _is_select(builder, view, key, value)):
        rank = np.ndim(trees.specimen(elementwise.operand(builder, value)))
        if mask is not None and mask.ndim == view.ndim and rank > 1:
            raise Unfused
        with _without_masks(builder, view, key) as indices:
            setitem(builder, x, indices, value, ufunc)
    elif mask is not None and not key.axes[0]:
        masks.assign(builder, view, mask, value)
    elif mask is not None:
        if mask.shape != view.shape[key.axes[0] :][: mask.ndim]:
            raise IndexError("the mask does not fit the array")
        mask = mask[(..., *[None] * (view.ndim - key.axes[0] - mask.ndim))]
        masks.refuse_scattered_rows(builder, view, mask)
        writes.assign(builder, view, value, mask)
    elif key.arrays:
        _scatter(builder, ufunc, view, key, value)
    elif key.is_element and np.ndim(trees.specimen(elementwise.operand(builder, value))):
        raise Unfused
    else:
        writes.assign(builder, view, value)


def _is_select(builder: Builder, view: Lazy, key: _Key, value: object) -> bool:
    """Whether an assignment through one mask can do without the places of the elements that it picks."""
    if type(value) is Selected:
        return not key.axes[0]
    rank = np.ndim(trees.specimen(elementwise.operand(builder, value)))
    return rank <= (0 if key.axes[0] else view.ndim - key.arrays[0].ndim)


def _scatter(builder: Builder, ufunc: np.ufunc | None, view: Any, key: _Key, value: Any) -> None:
    picked = broadcast_shapes(*(each.shape for each in key.arrays))
    rest = [extent for axis, extent in enumerate(view.shape) if axis not in key.axes]
    shape = (*rest[: key.place], *picked, *rest[key.place :])
    if ufunc and np.ndim(trees.specimen(value)) > len(shape):
        raise Unfused  # only an assignment drops leading axes of length 1
    value = writes.assignable(builder, value, view, shape)
    if type(value) is not Lazy:
        value = builder.evaluate(np.array, (value, view.dtype), {})
    if key.is_element and not picked and value.ndim:
        raise Unfused
    value = np.broadcast_to(array(value).astype(view.dtype, copy=False), shape)
    value = np.moveaxis(value, range(key.place, key.place + len(picked)), range(len(picked)))
    indices = [in_bounds(builder, each, view.shape[axis]) for each, axis in zip(key.arrays, key.axes, strict=True)]
    target = np.moveaxis(view, key.axes, range(len(key.axes)))
    if ufunc and tallies.is_better(builder, ufunc, target, value, len(indices)):
        tallies.fold_into(builder, ufunc, target, value, indices)
    elif value.size:
        writes.scatter(builder, target, value, indices, ufunc)


@rule_for(np.ndarray.fill, dtypes=real_or_complex)
def _fill(builder: Builder, a: Any, value: Any) -> None:
    if np.ndim(trees.specimen(elementwise.operand(builder, value))):
        raise Unfused
    writes.check_scalar(builder, value, writes.claim(builder, a).dtype)
    writes.assign(builder, a, value)


@rule_for(np.copyto, dtypes=real_or_complex)
def _copyto(builder: Builder, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = elementwise.operand(builder, src)
    sample = trees.specimen(src)
    np.copyto(
        np.empty(0, writes.claim(builder, dst).dtype), np.empty(0, src.dtype) if type(src) is Lazy else sample, casting
    )
    writes.assign(builder, dst, src, where)


@rule_for(np.putmask, dtypes=real_or_complex)
def _putmask(builder: Builder, a: Any, /, mask: Any, values: Any) -> None:
    values = elementwise.operand(builder, values)
    if np.shape(array(mask)) != np.shape(array(a)) or np.shape(values) not in ((), a.shape):
        raise Unfused("the mask or the values have another shape than the array")
    _copyto(builder, a, values, "safe" if type(values) is Lazy else "unsafe", mask)
