"""Rules for the functions that make arrays. What they make is computed where it is used, and takes no memory."""

from __future__ import annotations

import functools
import math
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout, Shape
from fuseops.scalar.table import CAST
from fuseops.scalar.value import DType
from fuseops.trace.arrays import elementwise, writes
from fuseops.trace.arrays.elementwise import Unfused
from fuseops.trace.python import host, trees
from fuseops.trace.python.proxies import Function, Lazy
from fuseops.trace.rules.registry import (
    ON_HOST,
    any_dtype,
    coerced,
    dtype_argument,
    memory_order,
    require,
    rule_for,
    settled,
)

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

MIN_COMPUTED_EYE = 1024
"""Elements. A smaller identity matrix costs less to keep and to load than to compute."""


def new(tracer: Tracer, shape: Shape, dtype: DType, order: list[int] | None = None) -> Lazy:
    return tracer.lazy(build.empty(elementwise.storable(dtype), Layout.dense(shape, dtype.itemsize, order)))


def _shape(tracer: Tracer, shape: Any) -> Shape:
    return np.broadcast_to(False, settled(tracer, shape)).shape


@rule_for(np.empty, creates=True)
def _empty(tracer: Tracer, shape: Any, dtype: Any = None, order: str = "C", *, device: Any = None) -> Lazy:
    require("order", order, ("C", "F"))
    require("device", device, ON_HOST)
    shape = _shape(tracer, shape)
    return new(tracer, shape, dtype_argument(dtype, float), list(range(len(shape)))[:: 1 if order == "C" else -1])


@rule_for(np.empty_like, dtypes=any_dtype, is_elementwise=True)
def _empty_like(
    tracer: Tracer,
    a: Any,
    dtype: Any = None,
    order: str = "K",
    subok: bool = True,
    shape: Any = None,
    *,
    device: Any = None,
) -> Lazy:
    a = coerced(tracer, a)
    require("device", device, ON_HOST)
    if shape is not None and (order != "K" or tracer.selection is not True):
        raise Unfused("its shape= argument is not fused with an order or under a mask")
    shape = a.proxy_layout.shape if shape is None else _shape(tracer, shape)
    if len(shape) != a.ndim and not a.proxy_layout.is_contiguous(a.dtype.itemsize):
        raise Unfused("its shape= has another number of axes than the array, which is not in C order")
    return new(tracer, shape, dtype_argument(dtype, a.dtype), memory_order(a, order) if len(shape) == a.ndim else None)


def _filled(empty: Function, value: bool) -> Function:
    """The rule that fills what `empty` makes. It takes the same arguments."""
    return functools.wraps(empty)(lambda tracer, *a, **k: writes.assign(tracer, empty(tracer, *a, **k), value))


for _value, _function, _like in ((False, np.zeros, np.zeros_like), (True, np.ones, np.ones_like)):
    rule_for(_function, creates=True)(_filled(_empty, _value))
    rule_for(_like, dtypes=any_dtype, is_elementwise=True)(_filled(_empty_like, _value))


@rule_for(np.full, creates=True)
def _full(
    tracer: Tracer, shape: Any, fill_value: Any, dtype: Any = None, order: str = "C", *, device: Any = None
) -> Lazy:
    fill = elementwise.operand(tracer, fill_value)
    dtype = np.asarray(trees.sample(fill)).dtype if dtype is None else dtype
    return writes.assign(tracer, _empty(tracer, shape, dtype, order, device=device), fill)


@rule_for(np.full_like, is_elementwise=True)
def _full_like(tracer: Tracer, a: Any, fill_value: Any, *args: Any, **kwargs: Any) -> Lazy:
    return writes.assign(tracer, _empty_like(tracer, a, *args, **kwargs), fill_value)


def counting(tracer: Tracer, count: int, dtype: DType) -> Any:
    """0, 1, 2, ... Most processors convert 32-bit integers to floats much faster than wider ones."""
    positions = build.iota((count,), np.dtype(np.int64 if count >= 2**31 or dtype == np.int64 else np.int32))
    return tracer.lazy(build.apply(CAST, [positions], dtype, Layout.dense((count,), dtype.itemsize)))


@rule_for(np.eye, creates=True)
def _eye(tracer: Tracer, N: Any, M: Any = None, k: Any = 0, dtype: Any = float) -> Any:
    rows, columns = _shape(tracer, (N, N if M is None else M))
    if rows * columns < MIN_COMPUTED_EYE or type(k := settled(tracer, k)) is not int or abs(k) >= rows + columns:
        raise Unfused("it is small, or has no ones")
    down, along = (counting(tracer, count, np.dtype(np.int32)) for count in (rows, columns))
    return (down[:, None] + k == along).astype(dtype_argument(dtype, float))


def _length(start: Any, stop: Any, step: Any) -> int:
    return max(0, math.ceil((stop - start) / step))


def _first_step(start: Any, step: Any, dtype: DType) -> Any:
    """NumPy stores the first two values, and repeats the step between those."""
    first, second = np.array([start, start + step], dtype)
    return second - first


@rule_for(np.arange, creates=True)
def _arange(
    tracer: Tracer, start: Any, /, stop: Any = None, step: Any = 1, dtype: Any = None, device: Any = None
) -> Any:
    start, stop = (0, start) if stop is None else (start, stop)
    if not host.is_data((start, stop, step)):
        raise Unfused("its length depends on an array's values")
    limits = trees.sample((start, stop, step))
    require("device", device, ON_HOST)
    if not all(type(x) in (int, float, np.int64, np.float64) for x in limits) or not limits[2]:
        raise Unfused("it is fused only for 64-bit limits and a step that is not 0")
    dtype = dtype_argument(dtype, np.result_type(*limits))
    count = settled(tracer, host.evaluate(tracer, _length, (start, stop, step), {}))
    if count < 3 or dtype.kind not in "if" or dtype.itemsize < 4:
        raise Unfused(f"{count} values of {dtype} are not fused")
    if type(start) is type(step) is int and (start, step) == (0, 1):
        return counting(tracer, count, dtype)
    delta = host.evaluate(tracer, _first_step, (start, step, dtype), {})
    return tracer.call(dtype.type, (start,)) + counting(tracer, count, dtype) * delta


@rule_for(np.linspace, creates=True)
def _linspace(
    tracer: Tracer,
    start: Any,
    stop: Any,
    num: Any = 50,
    endpoint: bool = True,
    retstep: bool = False,
    dtype: Any = None,
) -> Any:
    count = operator.index(settled(tracer, num))
    ends = trees.sample((start, stop))
    if count < 2 or any(np.ndim(end) or type(end) is bool for end in ends):
        raise Unfused("it is fused only for two or more points between two numbers")
    if dtype_argument(dtype, float).kind != "f":
        raise Unfused(f"dtype={np.dtype(dtype)} is not fused")
    own = elementwise.supported(np.result_type(*ends, 1.0))
    start, stop = (tracer.call(own.type, (end,)) for end in (start, stop))
    index, spans = counting(tracer, count, own), elementwise.parameter(tracer, "last", count - bool(endpoint))
    step: Any = (stop - start) / spans
    if type(step) is Lazy:
        points = np.where(np.equal(step, 0), index / spans * (stop - start), index * step) + start
    else:
        points = (index / spans * (stop - start) if step == 0 else index * step) + start
    if endpoint:
        points = np.where(counting(tracer, count, np.dtype(np.int64)) == spans, stop, points)
    points = points.astype(dtype_argument(dtype, own), copy=False)
    return (points, step) if retstep else points
