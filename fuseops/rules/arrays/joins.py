"""Rules for the functions that put arrays together. Each writes pieces into a new array, and fusion does the rest."""

from __future__ import annotations

import itertools
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fuseops.builder import elementwise
from fuseops.builder.arguments import axis_argument, coerced, extents, memory_order, require, settled
from fuseops.builder.builder import Builder
from fuseops.builder.models import model
from fuseops.builder.refusals import Unfused, real_or_complex
from fuseops.graph.sizes.extent import Extent, is_symbolic, present
from fuseops.proxies import trees
from fuseops.proxies.data import is_data
from fuseops.proxies.proxy import Lazy
from fuseops.rules.arrays.creation import new
from fuseops.rules.registry import rule_for

MAX_PADDED_AXES = 4
"""Each triples the pieces that are copied from the array, where NumPy only adds two."""


def _along(axis: int, start: int | None, stop: int | None, step: int | None = None) -> tuple[slice, ...]:
    return (*[slice(None)] * axis, slice(start, stop, step))


@rule_for(np.concatenate, dtypes=real_or_complex, takes_out=True)
def _concatenate(
    builder: Builder, arrays: Any, /, axis: Any = 0, *, dtype: Any = None, casting: Any = "same_kind"
) -> Any:
    if type(trees.specimen(arrays)) not in (list, tuple, np.ndarray) or not len(arrays):
        raise Unfused
    parts, axis = [coerced(builder, part) for part in arrays], settled(builder, axis)
    if axis is None:
        if any(type(trees.specimen(part)) in (int, float) for part in arrays):  # those are weak
            raise Unfused("axis=None is not fused for Python numbers")
        parts, axis = [part.reshape(-1) for part in parts], 0
    axis = axis_argument(builder, axis, parts[0].ndim)
    alike = {(part.dtype, part.proxy_layout._replace(offset=0)): part for part in parts}.values()
    firsts = [part[_along(axis, None, 2)] for part in alike]
    shaped = model(lambda *each: np.concatenate(each, axis, dtype=dtype, casting=casting), *firsts)
    ends = [0, *itertools.accumulate(part.shape[axis] for part in parts)]
    result: Any = new(
        builder, (*parts[0].shape[:axis], ends[-1], *parts[0].shape[axis + 1 :]), shaped.dtype, shaped.order
    )
    for part, (start, stop) in zip(parts, itertools.pairwise(ends), strict=True):
        result[_along(axis, start, stop)] = part
    return result


def nested(builder: Builder, items: Any, dtype: Any) -> Lazy:
    """`np.array` of a sequence that has arrays in it."""
    parts = [nested(builder, item, dtype) if elementwise.holds_arrays(item) else item for item in items]
    if dtype is not None:  # a Python number that does not fit is an error
        parts = [builder.evaluate(np.array, (x, dtype), {}) if is_data(x) else x for x in parts]
    parts = [coerced(builder, part) for part in parts]
    if len({part.shape for part in parts}) > 1:
        raise Unfused("the items have different shapes")
    dtype = np.result_type(*(part.dtype for part in parts)) if dtype is None else np.dtype(dtype)
    result: Any = new(builder, (len(parts), *parts[0].shape), dtype)
    for index, part in enumerate(parts):
        result[index, ...] = part
    return result


def _integers(counts: Any) -> Any:
    """An array of objects for an integer or some nested ones, so that an Extent stays a symbol."""
    if (plain := np.atleast_1d(present(counts))).dtype.kind not in "iu":
        raise Unfused("it is fused only for counts that are integers")
    if not is_symbolic(counts):
        return plain.astype(object)
    leaves = (each for each in trees.walk(counts) if trees.children(each) is None)
    flat = [each if type(each) is Extent else operator.index(each) for each in leaves]
    return np.fromiter(flat, object).reshape(plain.shape)


@rule_for(np.roll, dtypes=real_or_complex)
def _roll(builder: Builder, a: object, shift: object, axis: object = None) -> Any:
    a, shift, axis = coerced(builder, a), extents(builder, shift), settled(builder, axis)
    if axis is None:
        return _roll(builder, a.ravel(), shift, 0).reshape(a.shape)
    if np.ndim(present(shift)) > 1:
        raise Unfused
    shifts = [0] * a.ndim
    for amount, each in np.broadcast(_integers(shift), normalize_axis_tuple(axis, a.ndim, allow_duplicate=True)):
        shifts[each] += amount
    ways = []
    for amount, extent in zip(shifts, a.shape, strict=True):
        seam = amount % (extent or 1)
        ways.append(
            [(slice(seam, None), slice(extent - seam)), (slice(seam), slice(extent - seam, None))][: 1 + bool(seam)]
        )
    result = np.empty_like(a)
    for way in itertools.product(*ways):
        result[tuple(to for to, _ in way)] = a[tuple(source for _, source in way)]
    return result


def _sides(mode: str, extent: int, before: int, after: int) -> tuple[slice, slice]:
    """The elements of an axis that are repeated before it and after it."""
    if not extent or (mode != "edge" and max(before, after) > extent - (mode == "reflect")):
        raise Unfused("the padding is wider than the array")
    if mode == "edge":
        return slice(1), slice(-1, None)
    if mode == "wrap":
        return slice(extent - before, None), slice(after)
    skip = int(mode == "reflect")
    return slice(before + skip - 1, None if not skip else 0, -1), slice(-1 - skip, -1 - skip - after, -1)


@rule_for(np.pad, dtypes=real_or_complex)
def _pad(builder: Builder, array: object, pad_width: object, mode: Any = "constant", **options: object) -> Any:
    a, pad_width = coerced(builder, array), extents(builder, pad_width)
    widths = np.asarray(present(pad_width))
    require("mode", mode, ("constant", "edge", "wrap", "reflect", "symmetric"))
    values = options.pop("constant_values", 0) if mode == "constant" else None
    if options:
        raise Unfused(f"its {min(options)}= argument is not fused")
    if not a.ndim or widths.dtype.kind != "i" or widths.ndim > 2 or any(n < 0 for n in _integers(pad_width).flat):
        raise Unfused("its pad_width= argument is not fused")
    pairs = np.broadcast_to(_integers(pad_width), (a.ndim, 2)).tolist()
    shape = tuple(extent + sum(pair) for extent, pair in zip(a.shape, pairs, strict=True))
    result: Any = new(builder, shape, a.dtype, memory_order(a, "A"))
    spans = [
        (slice(before), slice(before, before + n), slice(before + n, None))
        for n, (before, _) in zip(a.shape, pairs, strict=True)
    ]
    if mode != "constant":
        if sum(map(any, pairs)) > MAX_PADDED_AXES:
            raise Unfused(f"mode={mode!r} is fused along at most {MAX_PADDED_AXES} axes")
        sides = [_sides(mode, n, *pair) for n, pair in zip(a.shape, pairs, strict=True)]
        ways = [
            zip(to, (left, slice(None), right), (pair[0], 1, pair[1]), strict=True)
            for to, (left, right), pair in zip(spans, sides, pairs, strict=True)
        ]
        for way in itertools.product(*([each for each in way if each[2]] for way in ways)):
            result[tuple(each[0] for each in way)] = a[tuple(each[1] for each in way)]
        return result
    table = np.broadcast_to(coerced(builder, values), (a.ndim, 2)) if np.ndim(trees.specimen(values)) else None
    middle = [span[1] for span in spans]
    result[tuple(middle)] = a
    for axis, side in itertools.product(range(a.ndim), (0, 1)):  # the corners belong to the later axis
        result[(*[slice(None)] * axis, spans[axis][2 * side], *middle[axis + 1 :])] = (
            values if table is None else table[axis, side]
        )
    return result


@rule_for(np.repeat, np.ndarray.repeat, np.generic.repeat, dtypes=real_or_complex)
def _repeat(builder: Builder, a: object, repeats: object, axis: object = None) -> Any:
    a, repeats, axis = coerced(builder, a), extents(builder, repeats), settled(builder, axis)
    count: Any = repeats if type(repeats) is Extent else operator.index(repeats)
    a, axis = (a.ravel(), 0) if axis is None else (a, axis_argument(builder, axis, a.ndim))
    before, extent, after = a.shape[:axis], a.shape[axis], a.shape[axis + 1 :]
    spread = np.broadcast_to(np.expand_dims(a, axis + 1), (*before, extent, count, *after))
    return spread.copy().reshape(*before, extent * count, *after)
