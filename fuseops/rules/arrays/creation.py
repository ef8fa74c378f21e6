"""Rules for the functions that make arrays. What they make is computed where it is used, and takes no memory."""

from __future__ import annotations

import functools
import math
from typing import Any

import numpy as np

from fuseops.builder import elementwise, writes
from fuseops.builder.arguments import ON_HOST, coerced, dtype_argument, extents, memory_order, require, settled
from fuseops.builder.builder import Builder
from fuseops.builder.elementwise import counting
from fuseops.builder.refusals import Unfused, real_or_complex, storable, supported
from fuseops.graph import build
from fuseops.graph.layout import Layout, Shape
from fuseops.graph.node import POINT
from fuseops.graph.sizes.extent import is_symbolic
from fuseops.graph.sizes.views import viewed
from fuseops.proxies import trees
from fuseops.proxies.data import is_data
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy
from fuseops.rules.registry import any_dtype, rule_for
from fuseops.scalar.value import DType

MIN_COMPUTED_EYE = 128
"""Elements. A smaller identity matrix costs less to keep and to load than to compute."""


def new(builder: Builder, shape: Shape, dtype: DType, order: list[int] | None = None) -> Lazy:
    """An array like `np.empty`'s, with its axes in `order`."""
    return builder.lazy(build.empty(storable(dtype), Layout.dense(shape, dtype.itemsize, order)))


def _shape(builder: Builder, shape: object) -> Shape:
    if is_symbolic(shape := extents(builder, shape)):
        return viewed(POINT, np.broadcast_to, (shape,), {}).shape
    return np.broadcast_to(False, shape).shape


@rule_for(np.empty, dtypes=real_or_complex, creates=True)
def _empty(builder: Builder, shape: object, dtype: object = None, order: str = "C", *, device: object = None) -> Lazy:
    require("order", order, ("C", "F"))
    require("device", device, ON_HOST)
    shape = _shape(builder, shape)
    return new(builder, shape, dtype_argument(dtype, float), list(range(len(shape)))[:: 1 if order == "C" else -1])


@rule_for(np.ndarray, creates=True)
def _ndarray(builder: Builder, shape: object, dtype: object = None, *, order: Any = None) -> Lazy:
    return _empty(builder, shape, dtype, "C" if order is None else order)


@rule_for(np.empty_like, dtypes=any_dtype, is_elementwise=True)
def _empty_like(
    builder: Builder,
    a: object,
    dtype: object = None,
    order: str = "K",
    subok: bool = True,
    shape: object = None,
    *,
    device: object = None,
) -> Lazy:
    a = coerced(builder, a)
    require("device", device, ON_HOST)
    if shape is not None and (order != "K" or builder.selection is not True):
        raise Unfused("its shape= argument is not fused with an order or under a mask")
    shape = a.proxy_layout.shape if shape is None else _shape(builder, shape)
    if len(shape) != a.ndim and not a.proxy_layout.is_contiguous(a.dtype.itemsize):
        raise Unfused("its shape= has another number of axes than the array, which is not in C order")
    return new(builder, shape, dtype_argument(dtype, a.dtype), memory_order(a, order) if len(shape) == a.ndim else None)


def _filled(empty: Function, value: bool) -> Function:
    """The rule that fills what `empty` makes. It takes the same arguments."""
    return functools.wraps(empty)(lambda builder, *a, **k: writes.assign(builder, empty(builder, *a, **k), value))


for _value, _function, _like in ((False, np.zeros, np.zeros_like), (True, np.ones, np.ones_like)):
    rule_for(_function, dtypes=real_or_complex, creates=True)(_filled(_empty, _value))
    rule_for(_like, dtypes=any_dtype, is_elementwise=True)(_filled(_empty_like, _value))


@rule_for(np.full, dtypes=real_or_complex, creates=True)
def _full(
    builder: Builder,
    shape: object,
    fill_value: object,
    dtype: object = None,
    order: str = "C",
    *,
    device: object = None,
) -> Lazy:
    fill = elementwise.operand(builder, fill_value)
    dtype = np.asarray(trees.specimen(fill)).dtype if dtype is None else dtype
    return writes.assign(builder, _empty(builder, shape, dtype, order, device=device), fill)


@rule_for(np.full_like, dtypes=real_or_complex, is_elementwise=True)
def _full_like(builder: Builder, a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Lazy:
    return writes.assign(builder, _empty_like(builder, a, *args, **kwargs), fill_value)


@rule_for(np.eye, dtypes=real_or_complex, creates=True)
def _eye(builder: Builder, N: object, M: object = None, k: object = 0, dtype: object = float) -> Any:
    rows, columns = _shape(builder, (N, N if M is None else M))
    if rows * columns < MIN_COMPUTED_EYE or type(k := settled(builder, k)) is not int or abs(k) >= rows + columns:
        raise Unfused("it is small, or has no ones")
    down, along = (counting(builder, count, np.dtype(np.int32)) for count in (rows, columns))
    return (down[:, None] + k == along).astype(dtype_argument(dtype, float))


def _length(start: Any, stop: Any, step: Any) -> int:
    return max(0, math.ceil((stop - start) / step))


def _first_step(start: Any, step: Any, dtype: DType) -> Any:
    """NumPy stores the first two values, and repeats the step between those."""
    first, second = np.array([start, start + step], dtype)
    return second - first


@rule_for(np.arange, creates=True)
def _arange(
    builder: Builder,
    start: object,
    /,
    stop: object = None,
    step: object = 1,
    dtype: object = None,
    device: object = None,
) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if not is_data((start, stop, step)):
        raise Unfused("its length depends on an array's values")
    limits = trees.specimen((start, stop, step))
    require("device", device, ON_HOST)
    if not all(type(x) in (int, float, np.int64, np.float64) for x in limits) or not limits[2]:
        raise Unfused("it is fused only for 64-bit limits and a step that is not 0")
    dtype = dtype_argument(dtype, np.result_type(*limits))
    counts_up = type(start) is type(step) is int and (start, step) == (0, 1)
    is_count = counts_up and type(limits[1]) is int
    count = extents(builder, stop if is_count else builder.evaluate(_length, (start, stop, step), {}))
    if count < 3 or dtype.kind not in "if" or dtype.itemsize < 4:
        raise Unfused(f"it is fused for three or more values of a 32-bit or 64-bit dtype that has a sign, not {dtype}")
    if counts_up:
        return counting(builder, count, dtype)
    delta = builder.evaluate(_first_step, (start, step, dtype), {})
    return builder.call(dtype.type, (start,)) + counting(builder, count, dtype) * delta


@rule_for(np.linspace, creates=True)
def _linspace(
    builder: Builder,
    start: object,
    stop: object,
    num: object = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    (count,) = _shape(builder, (num,))
    ends = trees.specimen((start, stop))
    if count < 2 or any(np.ndim(end) or type(end) is bool for end in ends):
        raise Unfused("it is fused only for two or more points between two numbers")
    if dtype_argument(dtype, float).kind != "f":
        raise Unfused(f"dtype={np.dtype(dtype)} is not fused")
    own = supported(np.result_type(*ends, 1.0))
    start, stop = (builder.call(own.type, (end,)) for end in (start, stop))
    index, spans = counting(builder, count, own), builder.size("last", count - bool(endpoint))
    step: Any = (stop - start) / spans
    if type(step) is Lazy:
        points = np.where(np.equal(step, 0), index / spans * (stop - start), index * step) + start
    else:
        points = (index / spans * (stop - start) if step == 0 else index * step) + start
    if endpoint:
        points = np.where(counting(builder, count, np.dtype(np.int64)) == spans, stop, points)
    points = points.astype(dtype_argument(dtype, own), copy=False)
    return (points, step) if retstep else points
