"""Rules for indexing and item assignment. A kernel gathers what index arrays pick, and a library scatters."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.routines import Library
from fuseops.scalar.memory import GATHER, WRAP
from fuseops.trace import migration
from fuseops.trace.arrays import elementwise, masks, writes
from fuseops.trace.arrays.elementwise import Unfused
from fuseops.trace.python import host, trees
from fuseops.trace.python.proxies import Lazy, Number, method_of
from fuseops.trace.rules.models import model
from fuseops.trace.rules.registry import any_dtype, array, axis_argument, coerced, require, rule_for, settled
from fuseops.trace.rules.views import basic_index

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_ALL = slice(None)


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


def _parse(tracer: Tracer, x: Any, key: Any) -> _Key:
    items = [_item(tracer, item) for item in (key if type(key) is tuple else (key,))]
    widths = [item.ndim if _is_mask(item) else int(item is not None and item is not ...) for item in items]
    basic: list[Any] = []
    arrays, axes, advanced, axis = [], [], {}, 0
    for position, (item, width) in enumerate(zip(items, widths, strict=True)):
        if type(item) is Lazy or type(item) is int:
            advanced[position] = axis
        if type(item) is Lazy:
            arrays.append(item)
            axes.append(axis)
        basic += [_ALL] * width if type(item) is Lazy else [item]
        axis += x.ndim - sum(widths) if item is ... else 0 if type(item) is int else width or 1
    adjacent = advanced and max(advanced) - min(advanced) == len(advanced) - 1
    is_element = len(advanced) == len(items) == x.ndim
    return _Key(tuple(basic), arrays, axes, advanced[min(advanced)] if adjacent else 0, is_element)


def _item(tracer: Tracer, item: Any) -> Any:
    if item is None or item is ... or type(item) is slice:
        return item if item is None or item is ... or item == _ALL else settled(tracer, item)
    if isinstance(item, int | np.integer) and type(item) not in (bool, Lazy):
        return _position(tracer, item)
    item = elementwise.operand(tracer, item)
    if type(item) is not Lazy or item.dtype.kind not in "biu" or (item.dtype.kind == "b" and not item.ndim):
        raise Unfused("this kind of index is not fused")
    return item


def _position(tracer: Tracer, index: Any) -> int:
    """No shape depends on an integer index, so a replay that calls the plain function needs no guard on it."""
    if type(index) is not Number:
        return int(settled(tracer, index))
    tracer.recorder.guard_before_launch(f"{index.proxy_source} == {tracer.recorder.constant(index.proxy_value)}")
    tracer.note_number(index.proxy_value)
    tracer.any_size = False
    return int(index.proxy_value)


def _is_mask(item: Any) -> bool:
    return type(item) is Lazy and item.dtype.kind == "b"


def _only_mask(key: _Key) -> Any:
    if any(map(_is_mask, key.arrays)) and len(key.arrays) > 1:
        raise Unfused("a mask is fused only as the one array of an index")
    return key.arrays[0] if key.arrays and _is_mask(key.arrays[0]) else None


@rule_for(operator.getitem, dtypes=any_dtype)
def getitem(tracer: Tracer, x: Any, index: Any) -> Any:
    """A view may have any dtype. Elements are copied or gathered only by a kernel."""
    if type(x) is Lazy and x.proxy_is_scalar and type(index) is tuple and not index:
        return x
    key = _parse(tracer, x := array(x), index)
    mask = _only_mask(key)
    view = x if mask is not None and key.basic == (_ALL,) * mask.ndim else basic_index(tracer, x, key.basic)
    if not key.arrays:
        return elementwise.copy(tracer, view, elementwise.supported(x.dtype), None, True) if key.is_element else view
    if mask is not None:
        if key.axes[0]:
            raise Unfused("a mask is fused only on the first axes")
        return masks.select(tracer, view, mask)
    if not key.is_element and all(each.proxy_is_scalar for each in key.arrays) and not tracer.step:
        items = index if type(index) is tuple else (index,)  # they give a view, so their values have to be known
        return x[tuple(operator.index(item) if type(item) is Lazy else item for item in items)]
    shaped = model(functools.partial(_rehearse, key), view, *key.arrays)
    rest = [axis for axis in range(view.ndim) if axis not in key.axes]
    (shape, strides, offset), after = view.proxy_layout, len(rest) - key.place
    steps = [strides[axis] for axis in rest]
    steps[key.place : key.place] = [0] * (len(shaped.shape) - len(rest))
    picks = [
        (array(each)[(..., *[None] * after)], shape[a], strides[a])
        for each, a in zip(key.arrays, key.axes, strict=True)
    ]
    is_scalar = key.is_element and not shaped.shape
    return gather(tracer, view, Layout(shaped.shape, tuple(steps), offset), picks, shaped.layout(), is_scalar)


def _rehearse(key: _Key, view: Any, *arrays: Any) -> Any:
    """Index the basic view as the whole key would. An integer between the arrays' axes and the rest parts them."""
    picked = dict(zip(key.axes, arrays, strict=True))
    items = tuple(picked.get(axis, _ALL) for axis in range(view.ndim))
    return view[items] if key.place == key.axes[0] else view[None][(0, ..., *items)]


def in_bounds(tracer: Tracer, index: Any, extent: int, mode: str = "raise") -> Any:
    """Indices from 0. One that is out of bounds is a fault, and is moved inside so that no kernel goes astray."""
    if not extent:
        raise Unfused("the axis is empty")
    if index.dtype.kind == "u" and np.iinfo(index.dtype).max < extent:  # as in a lookup table for bytes
        return index.astype(np.intp)
    index = index.astype(np.intp, copy=False)
    count, last = elementwise.parameter(tracer, "extent", extent), elementwise.parameter(tracer, "last", extent - 1)
    if mode == "wrap":
        return elementwise.apply(tracer, WRAP, (index, count))
    if mode == "clip":
        return np.minimum(np.maximum(index, False), last)
    unsigned = np.where(index < False, index + count, index).astype(np.uintp)
    raise_error = functools.partial(_raise_error, index, extent)
    elementwise.defer_check_any(tracer, unsigned >= count, raise_error)
    return np.minimum(unsigned, last).astype(np.intp)


def _raise_error(index: Lazy, extent: int) -> None:
    np.broadcast_to(False, extent)[migration.fetched(index.proxy_tracer, index)]


def gather(
    tracer: Tracer,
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
    dtype, storage = elementwise.storable(x.dtype), x.proxy_storage
    if storage.origin not in (None, storage.node):
        tracer.pending.settle_gaps()
    moves = [
        (in_bounds(tracer, index, extent, mode) if mode else index) * elementwise.parameter(tracer, "stride", stride)
        for index, extent, stride in picks
    ]
    offset = functools.reduce(operator.add, moves)
    starts = build.addresses(build.view(storage.node, window if any(window.strides) else Layout((), (), window.offset)))
    return tracer.lazy(build.apply(GATHER, [starts, offset.proxy_node], dtype, layout), scalar)


def _as_indices(tracer: Tracer, indices: Any) -> Any:
    indices = coerced(tracer, indices)
    if indices.dtype.kind not in "iu":
        raise Unfused(f"{indices.dtype} indices are not fused")
    return indices


@rule_for(np.take, np.ndarray.take, np.generic.take, takes_out=True)
def _take(tracer: Tracer, a: Any, indices: Any, axis: Any = None, *, mode: str = "raise") -> Lazy:
    a, indices = coerced(tracer, a), _as_indices(tracer, indices)
    require("mode", mode, ("raise", "wrap", "clip"))
    if indices.dtype == np.uint64:
        raise Unfused("uint64 indices are not fused")
    a, axis = (a.reshape(-1), 0) if axis is None else (a, axis_argument(tracer, axis, a.ndim))
    shape, strides, offset = a.proxy_layout
    result = shape[:axis] + indices.shape + shape[axis + 1 :]
    window = Layout(result, strides[:axis] + (0,) * indices.ndim + strides[axis + 1 :], offset)
    pick = indices[(..., *[None] * (a.ndim - axis - 1))], shape[axis], strides[axis]
    return gather(tracer, a, window, [pick], Layout.dense(result, a.dtype.itemsize), not result, mode)


@rule_for(np.take_along_axis)
def _take_along_axis(tracer: Tracer, arr: Any, indices: Any, axis: Any = -1) -> Lazy:
    arr, indices, axis = array(arr), array(indices), settled(tracer, axis)
    shaped = model(functools.partial(np.take_along_axis, axis=axis), arr, indices)
    arr, axis = (arr.reshape(-1), 0) if axis is None else (arr, normalize_axis_index(axis, arr.ndim))
    first = arr.proxy_layout.viewed(operator.itemgetter((*[_ALL] * axis, slice(1)))).broadcast(shaped.shape)
    pick = indices, arr.shape[axis], arr.proxy_layout.strides[axis]
    return gather(tracer, arr, first, [pick], shaped.layout())


@rule_for(operator.setitem)
def _setitem(tracer: Tracer, x: Any, index: Any, value: Any, routine: Library = Library.ASSIGN) -> None:
    key = _parse(tracer, writes.claim(tracer, x), index)
    if not key.arrays:
        writes.check_scalar(tracer, value, x.dtype)
    mask = _only_mask(key)
    is_whole = key.basic in ((...,), (_ALL,) * len(key.basic)) and len(key.basic) <= x.ndim
    view = x if is_whole else basic_index(tracer, x, key.basic)
    if routine is Library.ADD_AT and (mask is not None or not key.arrays):
        raise Unfused("it is fused only with integer index arrays")
    if mask is not None and not key.axes[0]:
        masks.assign(tracer, view, mask, value)
    elif mask is not None:
        if (
            np.ndim(trees.sample(elementwise.operand(tracer, value)))
            or mask.shape != view.shape[key.axes[0] :][: mask.ndim]
        ):
            raise Unfused("past the first axes, a mask is fused only with a single value")
        mask = mask[(..., *[None] * (view.ndim - key.axes[0] - mask.ndim))]
        masks.refuse_scattered_rows(tracer, view, mask)
        writes.assign(tracer, view, value, mask)
    elif key.arrays:
        _scatter(tracer, routine, view, key, value)
    elif key.is_element and np.ndim(trees.sample(elementwise.operand(tracer, value))):
        raise Unfused
    else:
        writes.assign(tracer, view, value)


def _scatter(tracer: Tracer, routine: Library, view: Any, key: _Key, value: Any) -> None:
    picked = np.broadcast_shapes(*(each.shape for each in key.arrays))
    rest = [extent for axis, extent in enumerate(view.shape) if axis not in key.axes]
    shape = (*rest[: key.place], *picked, *rest[key.place :])
    value = writes.assignable(tracer, value, view, shape)
    if type(value) is not Lazy:
        value = host.evaluate(tracer, np.array, (value, view.dtype), {})
    if key.is_element and not picked and value.ndim:
        raise Unfused
    value = np.broadcast_to(array(value).astype(view.dtype, copy=False), shape)
    value = np.moveaxis(value, range(key.place, key.place + len(picked)), range(len(picked)))
    indices = [in_bounds(tracer, each, view.shape[axis]) for each, axis in zip(key.arrays, key.axes, strict=True)]
    if value.size:
        writes.scatter(tracer, routine, np.moveaxis(view, key.axes, range(len(key.axes))), value, indices)


@rule_for(method_of(np.add, "at"))
def _add_at(tracer: Tracer, a: Any, indices: Any, b: Any) -> None:
    if np.result_type(array(a).dtype, trees.sample(elementwise.operand(tracer, b))) != a.dtype:
        raise Unfused("the sum has another dtype than the array")
    elementwise.refuse_checked(tracer)
    _setitem(tracer, a, indices, b, Library.ADD_AT)


@rule_for(np.ndarray.fill)
def _fill(tracer: Tracer, a: Any, value: Any) -> None:
    if np.ndim(trees.sample(elementwise.operand(tracer, value))):
        raise Unfused
    writes.check_scalar(tracer, value, writes.claim(tracer, a).dtype)
    writes.assign(tracer, a, value)


@rule_for(np.copyto)
def _copyto(tracer: Tracer, dst: Any, src: Any, casting: Any = "same_kind", where: Any = True) -> None:
    src = elementwise.operand(tracer, src)
    sample = trees.sample(src)
    np.copyto(
        np.empty(0, writes.claim(tracer, dst).dtype), np.empty(0, src.dtype) if type(src) is Lazy else sample, casting
    )
    writes.assign(tracer, dst, src, where)


@rule_for(np.putmask)
def _putmask(tracer: Tracer, a: Any, /, mask: Any, values: Any) -> None:
    values = elementwise.operand(tracer, values)
    if np.shape(array(mask)) != np.shape(array(a)) or np.shape(values) not in ((), a.shape):
        raise Unfused("the mask or the values have another shape than the array")
    _copyto(tracer, a, values, "safe" if type(values) is Lazy else "unsafe", mask)
