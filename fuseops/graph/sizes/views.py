"""The layouts of NumPy's views, for extents that may be symbols. NumPy itself can only give them for numbers.

Each function takes a layout and the arguments of the view. It may assume that those are valid, and gives None for a
view that needs a copy. `viewed` checks its answer against NumPy's.
"""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple
from numpy.lib.stride_tricks import sliding_window_view

from fuseops.graph.layout import Layout, broadcast_shapes
from fuseops.graph.sizes.extent import Extent, pinned, present


def viewed(layout: Layout, function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Layout:
    """The layout of `function(array, *args, **kwargs)`, or NumPy's exception. With no formula, it pins the extents."""
    found: Layout | None = None
    try:
        found = _FORMULAS[function](layout, *args, **kwargs)
        is_known = True
    except (LookupError, TypeError, ValueError, ArithmeticError):
        is_known = False

    def by_numpy(plain: Callable[[Any], Any]) -> Layout:
        return plain(layout).viewed(lambda array: function(array, *plain(args), **plain(kwargs)))

    if is_known and by_numpy(present) == present(found):
        assert found
        return found
    return by_numpy(pinned)


def reshaped(array: Any, *shape: Any, order: Any = "C") -> Any:
    """`array.reshape`, which raises ValueError in place of a copy."""
    return array.reshape(*shape, order=order, copy=False)


def broadcast_beside(array: Any, shape: tuple[int, ...]) -> Any:
    """What `np.broadcast_arrays` makes of an array, beside one of this shape."""
    return np.broadcast_arrays(array, np.broadcast_to(False, shape))[0]


def _sequence(value: Any) -> tuple[Any, ...]:
    return tuple(value) if type(value) in (tuple, list) else (value,)


def _index(value: Any) -> Any:
    return value if type(value) is Extent else operator.index(value)


def _indexed(layout: Layout, key: tuple[Any, ...]) -> Layout:
    axes, offset = list(zip(layout.shape, layout.strides, strict=True))[::-1], layout.offset
    kept: list[tuple[int, int]] = []
    skipped = len(axes) - sum(item is not None and item is not ... for item in key)
    for item in key:
        if item is None:
            kept.append((1, 0))
        elif item is ...:
            kept += [axes.pop() for _ in range(skipped)]
        elif type(item) is slice:
            extent, stride = axes.pop()
            start, count, step = _sliced(item, extent)
            kept.append((count, stride * step))
            offset += start * stride
        else:
            extent, stride = axes.pop()
            if not -extent <= item < extent:
                raise IndexError(item)
            offset += (item if item >= 0 else item + extent) * stride
    return Layout(tuple(extent for extent, _ in kept), tuple(stride for _, stride in kept), offset)


def _sliced(item: slice, extent: int) -> tuple[int, int, int]:
    """The first index, the count and the step."""
    step = 1 if item.step is None else operator.index(item.step)
    first, last = (0, extent) if step > 0 else (-1, extent - 1)

    def clipped(end: Any, default: int) -> int:
        if end is None:
            return default
        end = _index(end)
        return min(end, last) if end >= 0 else max(end + extent, first)

    start, stop = clipped(item.start, first if step > 0 else last), clipped(item.stop, last if step > 0 else first)
    distance = stop - start if step > 0 else start - stop
    return (start, (distance - 1) // abs(step) + 1, step) if distance > 0 else (0, 0, 1)


def _reshaped(layout: Layout, *given: Any, order: str = "C") -> Layout | None:
    """It follows NumPy's `_attempt_nocopy_reshape`, down to the strides of the axes of length 1."""
    shape = list(map(_index, _sequence(given[0]) if len(given) == 1 else given))
    if len(shape) == len(layout.shape) and tuple(shape) == layout.shape:
        return layout
    for axis in [axis for axis, extent in enumerate(shape) if extent < 0]:
        shape[axis] = layout.size // math.prod(shape[:axis] + shape[axis + 1 :])
    if order != "C" or math.prod(shape) != layout.size or layout.size < 2:
        raise ValueError("NumPy has to tell")
    extents, steps, _ = layout.squeezed()
    strides: list[int] = []
    old = 0
    while old < len(extents):
        start = end = len(strides)
        have, want = extents[old], shape[end]
        while have != want:
            if want < have:
                want *= shape[end := end + 1]
            elif steps[old] == extents[old + 1] * steps[old + 1]:
                have *= extents[old := old + 1]
            else:
                return None
        strides += [steps[old] * math.prod(shape[axis + 1 : end + 1]) for axis in range(start, end + 1)]
        old += 1
    return Layout(tuple(shape), (*strides, *strides[-1:] * (len(shape) - len(strides))), layout.offset)


def _expanded(layout: Layout, axis: Any) -> Layout | None:
    rank, extents = len(layout.shape) + len(_sequence(axis)), iter(layout.shape)
    new = normalize_axis_tuple(axis, rank)
    return _reshaped(layout, [1 if each in new else next(extents) for each in range(rank)])


def _permuted(function: Callable[..., Any], layout: Layout, *args: Any, **kwargs: Any) -> Layout:
    """For a function that only moves, drops and reverses axes. A miniature, whose strides number them, shows how."""
    numbered = Layout(tuple(min(extent, 2) for extent in layout.shape), tuple(range(1, len(layout.shape) + 1)))
    moved = numbered.viewed(lambda array: function(array, *args, **kwargs)).strides
    return layout.flipped([-number - 1 for number in moved if number < 0]).transposed([abs(n) - 1 for n in moved])


def _broadcast(layout: Layout, shape: Any, subok: bool = False) -> Layout:
    shape = tuple(map(_index, _sequence(shape)))
    if broadcast_shapes(layout.shape, shape) != shape or min(shape, default=0) < 0:
        raise ValueError("the shape does not fit")
    return layout.broadcast(shape)


def _windows(layout: Layout, window_shape: Any, axis: Any = None) -> Layout:
    rank, widths, shape = len(layout.shape), list(map(_index, _sequence(window_shape))), list(layout.shape)
    axes = range(rank) if axis is None else normalize_axis_tuple(axis, rank, allow_duplicate=True)
    for each, width in zip(axes, widths, strict=True):
        if not 0 <= width <= shape[each]:
            raise ValueError("the window does not fit")
        shape[each] -= width - 1
    return Layout((*shape, *widths), (*layout.strides, *(layout.strides[each] for each in axes)), layout.offset)


def _diagonal(layout: Layout, offset: Any = 0, axis1: Any = 0, axis2: Any = 1) -> Layout:
    rank = len(layout.shape)
    axes = [normalize_axis_index(axis, rank) for axis in (axis1, axis2)]
    (rows, columns), (down, along), _ = layout.transposed(axes)
    count = min(rows, columns - offset) if offset >= 0 else min(rows + offset, columns)
    if count < 1:
        raise ValueError("NumPy has to tell")
    shape, strides, start = layout.transposed([axis for axis in range(rank) if axis not in axes])
    return Layout((*shape, count), (*strides, down + along), start + offset * (along if offset >= 0 else -down))


PERMUTATIONS: tuple[Callable[..., Any], ...] = (
    *(np.transpose, np.swapaxes, np.moveaxis, np.rollaxis, np.matrix_transpose, np.squeeze),
    *(np.flip, np.fliplr, np.flipud, np.rot90),
    *(np.ndarray.transpose, np.ndarray.swapaxes, np.ndarray.squeeze),
)
"""The views that only move, drop and reverse axes."""

_FORMULAS: dict[Callable[..., Any], Callable[..., Layout | None]] = {
    **{function: functools.partial(_permuted, function) for function in PERMUTATIONS},
    operator.getitem: _indexed,
    reshaped: _reshaped,
    np.expand_dims: _expanded,
    np.broadcast_to: _broadcast,
    broadcast_beside: _broadcast,
    sliding_window_view: _windows,
    np.diagonal: _diagonal,
    np.ndarray.diagonal: _diagonal,
}
