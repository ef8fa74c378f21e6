"""Records a write to an array. The array gets a new version, and its memory changes when pending work is computed."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fuseops.builder import elementwise, views
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Allowed, NeedsValues, Unfused, check_cast, supported
from fuseops.graph import build
from fuseops.graph.layout import broadcast_shapes
from fuseops.graph.node import Map
from fuseops.graph.sizes.extent import present
from fuseops.proxies import trees
from fuseops.proxies.data import is_data
from fuseops.proxies.proxy import Lazy, Number
from fuseops.scalar.complex.table import IMAG, PAIR, REAL
from fuseops.scalar.half import is_float
from fuseops.scalar.table import WHERE
from fuseops.scalar.value import DType


def is_writeable_view(x: Lazy) -> bool:
    """Whether the views that lead to `x` can be written through, as a broadcast cannot."""
    whole = present(x.proxy_storage.node.layout).phantom()
    return functools.reduce(lambda real, view: view(real), x.proxy_views, whole).flags.writeable


def claim(builder: Builder, target: object) -> Lazy:
    """Raises unless a kernel can write to the target."""
    if type(target) is not Lazy or target.proxy_is_scalar:
        raise Unfused("what it writes to is not a traced array")
    storage, size = target.proxy_storage, target.dtype.itemsize
    if builder.step and storage not in builder.step.own:
        raise NeedsValues("it writes to an array that it did not make")
    if supported(target.dtype) != target.dtype:
        raise Allowed(f"kernels store in the machine's byte order, and not as {target.dtype}")
    if not (storage.node.layout.is_nested(size) and target.proxy_layout.is_nested(size)):
        raise Unfused("some elements of the array that it writes to share memory")
    if not is_writeable_view(target):
        raise Unfused("the array is read-only")
    builder.claim(storage)
    return target


def assignable(builder: Builder, value: object, target: Lazy, shape: tuple[int, ...]) -> Any:
    """A value as item assignment takes it, for a part of `target` that has this shape."""
    if type(trees.specimen(value)) in (list, tuple, range) and is_data(value):
        value = builder.evaluate(np.array, (value, target.dtype), {})
        if value.ndim > len(shape):
            raise ValueError("the sequence is nested too deeply")
    value = elementwise.operand(builder, value)
    if type(value) is Lazy:
        supported(value.dtype)
        if value.dtype != target.dtype:
            check_cast(value.dtype, target.dtype)
            builder.refuse_checked()
        if value.ndim > len(shape):
            value = value.reshape(value.shape[value.ndim - len(shape) :])
        if value.proxy_layout.shape != shape and broadcast_shapes(value.proxy_layout.shape, shape) != shape:
            raise ValueError("the value does not fit the array")
    return value


def check_scalar(builder: Builder, value: Any, dtype: DType) -> None:
    """Assignment refuses a scalar that an integer dtype cannot hold, where it would cast an array."""

    def try_it(number: object) -> None:
        np.empty((), dtype)[()] = number

    if (
        dtype.kind not in "iu"
        or not isinstance(sample := trees.specimen(value), np.number)
        or np.can_cast(value.dtype, dtype)
    ):
        return
    check_cast(value.dtype, dtype)
    if type(value) is not Lazy:
        return try_it(sample)
    whole: Any = np.trunc(value.astype(float)) if is_float(value.dtype) else value
    lows, highs = zip(_range(dtype), _range(whole.dtype), strict=True)
    low, high = max(lows), min(highs)
    return builder.defer_check(~((whole >= low) & (whole <= high)), lambda: try_it(builder.fetch(value)))


def _range(dtype: DType) -> tuple[int, int]:
    """For a float, the ends of int64's range that a float64 holds exactly."""
    return (np.iinfo(dtype).min, np.iinfo(dtype).max) if dtype.kind in "iu" else (-(2**63), 2**63 - 1024)


def assign(builder: Builder, target: Lazy, value: object, where: object = True) -> Lazy:
    """`np.copyto(target, value, "unsafe", where)`, for a target that has been claimed."""
    storage, window, dtype = target.proxy_storage, target.proxy_layout, target.dtype
    value = assignable(builder, value, target, window.shape)
    part = target.proxy_part
    if (
        type(value) is Lazy
        and value.proxy_storage is storage
        and (value.proxy_layout, value.proxy_part) == (window, part)
    ):
        return target  # as at the end of `x[1:] += y`
    mask = None if where is True else as_mask(builder, where, window.shape)
    node, layout = elementwise.node_of(builder, value, dtype), window.compacted(dtype.itemsize)
    if mask is not None:
        chosen = elementwise.node_of(builder, mask, np.dtype(bool))
        node = build.apply(WHERE, [chosen, node, target.proxy_node], dtype, layout)
    if part:  # the other part is written too, as it was
        old = views.whole(target).proxy_node
        parts = [node if each is part else build.part(each, old) for each in (REAL, IMAG)]
        node = build.apply(PAIR, parts, old.dtype, window.compacted(old.dtype.itemsize))
    if storage.origin is None and window == storage.node.layout:
        is_ready = type(node.kind) is Map and node.layout == window
        builder.change(storage, node if is_ready else build.copy(node, window))
    elif window.size:
        builder.change(storage, build.update(storage.node, [(window, node)]), window.size)
    return target


def as_mask(builder: Builder, where: object, shape: tuple[int, ...]) -> Any:
    """A `where=` argument as a boolean operand that broadcasts to `shape`."""
    mask = elementwise.operand(builder, where)
    sample = trees.specimen(mask)
    if type(mask) is Number or np.result_type(sample) != np.bool_:
        raise Unfused("the mask is not boolean")
    if broadcast_shapes(elementwise.shape_of(mask), shape) != shape:
        raise ValueError("the mask does not fit the array")
    return mask


def scatter(builder: Builder, target: Lazy, value: Lazy, indices: list[Lazy], ufunc: np.ufunc | None) -> None:
    """Assign to the elements that index arrays pick along the target's first axes, or apply `ufunc.at` to them."""
    if target.proxy_part:
        raise Unfused("it writes through an index array to the .real or .imag of an array")
    storage, picks = target.proxy_storage, [each.proxy_node for each in indices]
    builder.change(storage, build.scatter(storage.node, target.proxy_layout, value.proxy_node, picks, ufunc))


def fill_out(
    builder: Builder, outs: tuple[Any, ...], results: tuple[Any, ...], casting: Any, where: object = True
) -> None:
    """Store results as a ufunc does. Nothing is written unless all of them can be."""
    if len(outs) != len(results):
        raise ValueError("there are not as many arrays as results")
    for out, result in zip(outs, results, strict=True):
        shape = claim(builder, out).proxy_layout.shape
        if type(result) is not Lazy:
            raise Unfused("the result is not a traced array")
        if not np.can_cast(result.dtype, out.dtype, casting):
            raise TypeError("the result cannot be cast to the array that takes it")
        if result.ndim > len(shape):
            raise ValueError("the result does not fit the array that takes it")
        assignable(builder, result, out, shape)
    if len(outs) > 1:
        results = tuple(result.copy("K") for result in results)
    for out, result in zip(outs, results, strict=True):
        assign(builder, out, result, where)
