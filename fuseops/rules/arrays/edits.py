"""Rules for the functions that add, drop or choose elements. Each is written in NumPy, on those that already fuse."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.builder.arguments import UNSET, coerced, extents, memory_order, require, settled
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused
from fuseops.proxies import trees
from fuseops.rules.arrays.creation import new
from fuseops.rules.registry import rule_for

MAX_CHOICES = 8
"""A kernel reads every choice for each element, where NumPy reads one."""


def _spliced(builder: Builder, arr: object, obj: object, axis: object, inserted: object = UNSET) -> Any:
    """A copy with some slices inserted before an index along an axis, or else without the slice at that index."""
    a, axis = coerced(builder, arr), settled(builder, axis)
    order = memory_order(a, "A") if axis is not None else None
    a, along = (a.ravel(), 0) if axis is None else (a, normalize_axis_index(axis, a.ndim))
    old, extent, deletes = np.moveaxis(a, along, 0), a.shape[along], inserted is UNSET
    if type(given := trees.specimen(obj)) is not int and not isinstance(given, np.signedinteger):
        raise Unfused("it is fused only for one integer index")
    index = extents(builder, obj)
    index = int(index) if isinstance(index, np.integer) else index
    if not -extent <= index <= extent - deletes:
        raise IndexError("the index is out of bounds")
    index = index + extent if index < 0 else index
    middle = old[:0] if deletes else builder.call(np.array, (inserted, a.dtype), {"ndmin": a.ndim})
    if middle.ndim > a.ndim:
        raise Unfused("the values have more axes than the array")
    count = middle.shape[0]
    result: Any = new(builder, (*a.shape[:along], extent + count - deletes, *a.shape[along + 1 :]), a.dtype, order)
    rows = np.moveaxis(result, along, 0)
    rows[:index], rows[index : index + count], rows[index + count :] = old[:index], middle, old[index + deletes :]
    return result


rule_for(np.delete)(lambda builder, arr, obj, axis=None: _spliced(builder, arr, obj, axis))
rule_for(np.insert)(lambda builder, arr, obj, values, axis=None: _spliced(builder, arr, obj, axis, values))


@rule_for(np.resize)
def _resize(builder: Builder, a: object, new_shape: object) -> Any:
    flat, shape = coerced(builder, a).ravel(), builder.call(np.empty, (new_shape, bool)).shape
    if not (flat.size and (size := math.prod(shape))):
        raise Unfused("it is not fused for empty arrays")
    repeated = np.broadcast_to(flat, (-(-size // flat.size), flat.size)).astype(flat.dtype.type, order="C")
    return repeated.ravel()[:size].reshape(shape)


@rule_for(np.choose)
def _choose(builder: Builder, a: object, choices: Any, *, mode: object = "raise") -> Any:
    require("mode", mode, ("raise", "clip"))
    index = coerced(builder, a)
    if type(choices) not in (list, tuple) or not 0 < len(choices) <= MAX_CHOICES or not np.can_cast(index.dtype, int):
        raise Unfused(f"it is fused for an integer index and a list of up to {MAX_CHOICES} choices")
    arrays = [coerced(builder, each) for each in choices]
    if not index.ndim or len({each.dtype for each in arrays}) > 1:
        raise Unfused("it is fused for an array of indices, and choices of one dtype")
    if mode == "raise":
        builder.defer_check((index < 0) | (index >= len(arrays)), lambda: np.choose([1], [0]))
    result = np.broadcast_arrays(arrays[0], index)[0]
    for number, each in enumerate(arrays[1:], 1):
        result = np.where(index >= number, each, result)
    return result.astype(result.dtype.type, order="C")


@rule_for(np.asarray_chkfinite)
def _finite(builder: Builder, a: object, dtype: object = None, order: object = None) -> Any:
    result = coerced(builder, builder.call(np.asarray, (a, dtype, order)))
    if result.dtype.kind in "fc":
        builder.defer_check(~np.isfinite(result), lambda: np.asarray_chkfinite(np.nan))
    return result
