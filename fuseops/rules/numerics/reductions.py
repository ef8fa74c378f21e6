"""Rules for NumPy's reductions. A few make a node; the rest are written in NumPy on top of those."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fuseops.builder import elementwise
from fuseops.builder.arguments import UNSET, coerced, dtype_argument, settled
from fuseops.builder.builder import Builder
from fuseops.builder.gradients import with_gradient
from fuseops.builder.refusals import Unfused, check_cast, not_an_array, real_or_complex, supported, unsupported
from fuseops.graph import build, scans
from fuseops.graph.layout import Layout, result_order
from fuseops.proxies import trees
from fuseops.proxies.operators import Function, method_of
from fuseops.proxies.proxy import Lazy
from fuseops.rules.numerics.cumulative import check_fold, running_total
from fuseops.rules.registry import rule_for
from fuseops.scalar.half import computed_in, is_float, is_half, is_inexact
from fuseops.scalar.reduction import ARGMAX, ARGMIN, MANTISSA_PRODUCT, PROD, REDUCTIONS, SUM, Position, Reduction
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.table import CAST
from fuseops.scalar.value import DType

_INT32, _INTP = np.dtype(np.int32), np.dtype(np.intp)
MIN_COLUMNS = 64
"""A product down this many columns fills the vectors in NumPy's own order, and needs no exponents."""


def reduced_axes(builder: Builder, a: object, axis: object) -> tuple[int, ...]:
    """The axes, counted from 0, that a reduction's `axis` argument names."""
    if type(a) is not Lazy:
        raise not_an_array(a)
    builder.note_size()
    rank, axis = len(a.proxy_layout.shape), settled(builder, axis)
    if axis is None:
        return tuple(range(rank))
    if any(type(each) is bool for each in trees.walk(axis)):
        raise TypeError("an axis is a bool")
    return normalize_axis_tuple(axis if type(axis) is tuple else operator.index(axis), rank)


def count_along(a: Lazy, axes: tuple[int, ...]) -> int:
    """How many elements are folded into each result."""
    return math.prod(a.proxy_layout.shape[axis] for axis in axes)


def widened(a: Any) -> Any:
    """float16 is reduced in float32, and rounded once at the end."""
    return a.astype(computed_in(a.dtype)) if is_half(a.dtype) else a


def rounded(result: Any, dtype: DType) -> Any:
    """A result in `dtype` if that is a half, which was computed in float32. Any other is as it was."""
    return result.astype(dtype.type) if is_half(dtype) else result


def _fold(builder: Builder, op: Reduction, a: Lazy, axes: tuple[int, ...], dtype: DType, keepdims: object) -> Lazy:
    """Fold `a`, once cast to `dtype`."""
    builder.refuse_checked()
    shape, node = a.proxy_layout.shape, build.cast(a.proxy_node, supported(dtype))
    operands, order = [node], result_order([a.proxy_layout], len(shape))
    if isinstance(op, Position):
        folded = tuple(extent if axis in axes else 1 for axis, extent in enumerate(shape))
        dtype = _INT32 if dtype.itemsize <= 4 and math.prod(folded) < 2**31 else _INTP  # to keep all the lanes
        positions = build.iota(folded, dtype)
        operands, order = [node, build.view(positions, positions.layout.broadcast(shape))], sorted(order)
    layout = Layout.dense(tuple(1 if axis in axes else n for axis, n in enumerate(shape)), dtype.itemsize, order)
    if not operator.index(settled(builder, keepdims)):
        layout = layout.transposed([axis for axis in range(len(shape)) if axis not in axes])
    if count_along(a, axes):
        result = build.reduce(op, operands, axes, dtype, layout)
    else:
        result = build.apply(CAST, [build.constant(op.identity([dtype])[0], dtype)], dtype, layout)
    return builder.lazy(result, scalar=not layout.shape)


def _reduce(
    ufunc: np.ufunc,
    builder: Builder,
    a: Any,
    axis: object = 0,
    dtype: Any = None,
    out: object = None,
    keepdims: Any = False,
    initial: object = UNSET,
    where: Any = True,
) -> Lazy:
    op, axes = REDUCTIONS[ufunc], reduced_axes(builder, a, axis)
    if out is not None:
        raise Unfused("its out= argument is fused only as a keyword")
    if dtype is not None:
        check_cast(a.dtype, dtype := dtype_argument(dtype))
    check_fold(ufunc, a.dtype, dtype := ufunc.reduce(np.ones(1, a.dtype), dtype=dtype).dtype)
    has_start = initial is not None and (initial is not UNSET or ufunc.identity is not None)
    if not has_start and (where is not True or not count_along(a, axes)):
        raise ValueError("the reduction has no identity")
    if where is not True:
        where = elementwise.operand(builder, where)
        if np.result_type(trees.specimen(where)) != np.bool_:
            raise TypeError("the mask is not boolean")
        a = np.where(np.broadcast_to(where, a.shape), a.astype(dtype, copy=False), dtype.type(op.identity([dtype])[0]))
    if op is SUM and dtype.kind in "iu" and dtype.itemsize == 8 and _sum_fits_int32(a.dtype, count_along(a, axes)):
        result = _fold(builder, op, a, axes, _INT32, keepdims).astype(dtype)
    elif op is PROD and is_inexact(dtype):
        result = _product(builder, widened(a.astype(dtype, copy=False)), axes, keepdims)
    elif is_half(dtype):
        result = _fold(builder, op, a.astype(dtype, copy=False), axes, computed_in(dtype), keepdims)
    else:
        result = _fold(builder, op, a, axes, dtype, keepdims)
    if initial is not None and initial is not UNSET:
        if np.ndim(trees.specimen(initial)):
            raise Unfused("its initial= is not a scalar")
        check_cast(np.result_type(trees.specimen(initial)), dtype)
        result = ufunc(result, builder.call(computed_in(dtype).type, (initial,)))
    return rounded(result, dtype)


def _product(builder: Builder, a: Any, axes: tuple[int, ...], keepdims: object) -> Any:
    """A product of floats. If lanes shared a row, one could reach infinity and another 0, which would give NaN."""
    shape, count = a.shape, count_along(a, axes)
    order = [axis for axis in result_order([a.proxy_layout], a.ndim) if shape[axis] > 1]
    is_long = count >= -np.finfo(a.dtype).minexp
    is_across = count > 1 and a.size >= MIN_COLUMNS * count and order[-1] not in axes
    if a.dtype.kind == "c" and not a.size:
        raise Unfused("it is not fused for an empty complex array")
    if a.dtype.kind == "c" or ((is_long or is_across) and a.size and not builder.on_gpu):
        product = _ordered_product(builder, a, axes, keepdims)
    else:
        product = _scaled_product(builder, a, axes, keepdims, is_long)
    return with_gradient(builder, _product_gradient, product, a, axes)


def _ordered_product(builder: Builder, a: Any, axes: tuple[int, ...], keepdims: object) -> Any:
    """The product in NumPy's order, which is that of memory. It is a scan, so each lane has a row of its own."""
    builder.refuse_checked()
    order, kept = result_order([a.proxy_layout], a.ndim), [axis for axis in range(a.ndim) if axis not in axes]
    rows = a.transpose([axis for axis in order if axis in axes] + kept).reshape(-1, *(a.shape[axis] for axis in kept))
    inner = [kept.index(axis) + 1 for axis in order if axis in kept]
    call = running_total(builder, np.multiply, rows, 0, supported(a.dtype), inner)
    total: Any = builder.lazy(scans.last(call, 0), scalar=not kept)
    if operator.index(settled(builder, keepdims)):
        total = np.expand_dims(total, axes)
        return elementwise.copy(builder, total, total.dtype, order)
    return total


def _scaled_product(builder: Builder, a: Any, axes: tuple[int, ...], keepdims: Any, is_long: bool) -> Any:
    """The product in any order, with its exponent found apart.

    The mantissas of a short row cannot underflow together. Those of a long one are scaled back, and logs tell how far.
    """
    mantissas, exponents = np.frexp(a)
    if not is_long:
        mantissa = _fold(builder, PROD, mantissas, axes, a.dtype, keepdims)
        exponent = exponents.sum(axes, np.int32, keepdims=keepdims)
    else:
        mantissa = _fold(builder, MANTISSA_PRODUCT, mantissas, axes, a.dtype, keepdims)
        size = np.log2(abs(a), dtype=float).sum(axes, keepdims=keepdims) - np.log2(np.abs(mantissa), dtype=float)
        exponent = np.rint(np.clip(size, -9999, 9999)).astype(np.int32)
    return np.ldexp(mantissa, exponent)


def _product_gradient(gradient: Any, product: object, a: Any, axes: tuple[int, ...]) -> tuple[Any]:
    """The cotangent of `a`. An element's slope is the product of those before it and after it, with no division."""
    last = tuple(range(-len(axes), 0))
    moved = np.moveaxis(a, axes, last)
    rows = moved.reshape(*moved.shape[: a.ndim - len(axes)], count_along(a, axes))
    before, after = np.ones_like(rows), np.ones_like(rows)
    before[..., 1:], after[..., :-1] = rows[..., :-1].cumprod(-1), rows[..., :0:-1].cumprod(-1)[..., ::-1]
    cotangent = TIMES(gradient.reshape(*rows.shape[:-1], 1), before * after)
    return (np.moveaxis(cotangent.reshape(moved.shape), last, axes),)


def _sum_fits_int32(dtype: DType, count: int) -> bool:
    return dtype.kind in "biu" and count * (1 if dtype.kind == "b" else 2 ** (8 * dtype.itemsize)) < 2**31


def _with_dtype(ufunc: np.ufunc) -> Function:
    return lambda builder, a, axis=None, dtype=None, out=None, keepdims=False, initial=UNSET, where=True: _reduce(
        ufunc, builder, a, axis, dtype, out, keepdims, initial, where
    )


def _without_dtype(ufunc: np.ufunc) -> Function:
    return lambda builder, a, axis=None, out=None, keepdims=False, initial=UNSET, where=True: _reduce(
        ufunc, builder, a, axis, None, out, keepdims, initial, where
    )


def reduction(*functions: object) -> Callable[[Function], None]:
    """Like `rule_for`, for one that also takes `out=`, and a list of arrays."""

    def register(traced: Function) -> None:
        @functools.wraps(traced)
        def call(builder: Builder, a: object, *args: object, **kwargs: object) -> Any:
            return traced(builder, coerced(builder, a) if elementwise.holds_arrays(a) else a, *args, **kwargs)

        rule_for(*functions, dtypes=real_or_complex, takes_out=True)(call)

    return register


def named(*names: str) -> list[Any]:
    """The functions of these names, and the methods of arrays and scalars that are."""
    return [getattr(owner, name) for name in names for owner in (np, np.ndarray, np.generic) if hasattr(owner, name)]


for _ufunc in REDUCTIONS:
    reduction(method_of(_ufunc, "reduce"))(functools.partial(_reduce, _ufunc))
reduction(*named("sum"))(_with_dtype(np.add))
reduction(*named("prod"))(_with_dtype(np.multiply))
reduction(*named("max", "amax"))(_without_dtype(np.maximum))
reduction(*named("min", "amin"))(_without_dtype(np.minimum))
reduction(np.nanmax)(_without_dtype(np.fmax))
reduction(np.nanmin)(_without_dtype(np.fmin))
reduction(np.any, np.generic.any)(_without_dtype(np.logical_or))
reduction(np.all, np.generic.all)(_without_dtype(np.logical_and))
reduction(np.ndarray.any)(_with_dtype(np.logical_or))
reduction(np.ndarray.all)(_with_dtype(np.logical_and))


def _position(
    op: Position, builder: Builder, a: Any, axis: object = None, out: object = None, *, keepdims: Any = False
) -> Any:
    axes = reduced_axes(builder, a, axis)
    if type(axis) is tuple:
        raise TypeError("there are several axes")
    if out is not None:
        raise Unfused("its out= argument is fused only as a keyword")
    if not count_along(a, axes):
        raise ValueError("the axis is empty")
    if a.dtype.kind == "c":
        raise unsupported(a.dtype)
    return _fold(builder, op, a, axes, computed_in(supported(a.dtype)), keepdims).astype(_INTP, copy=False)


def _nan_position(op: Position, builder: Builder, a: object, axis: Any = None, *, keepdims: object = False) -> Any:
    if type(a) is Lazy and is_float(a.dtype) and a.size:
        missing = np.isnan(a)
        builder.defer_check(missing.all(axis), lambda: np.nanargmax([np.nan]))
        a = np.where(missing, op.identity([a.dtype])[0], a)
    return _position(op, builder, a, axis, keepdims=keepdims)


for _op in (ARGMAX, ARGMIN):
    reduction(*named(_op.name))(functools.partial(_position, _op))
    reduction(getattr(np, f"nan{_op.name}"))(functools.partial(_nan_position, _op))


def _skipping_nan(ufunc: np.ufunc, builder: Builder, a: object, *args: object, **kwargs: object) -> Any:
    if type(a) is Lazy and is_inexact(a.dtype):
        a = a.astype(a.dtype.type)  # NumPy reduces a copy, whose memory order the result then has
        a = np.where(np.isnan(a), bool(ufunc.identity), a)
    return _with_dtype(ufunc)(builder, a, *args, **kwargs)


reduction(np.nansum)(functools.partial(_skipping_nan, np.add))
reduction(np.nanprod)(functools.partial(_skipping_nan, np.multiply))


@rule_for(np.count_nonzero, dtypes=real_or_complex)
def _count_nonzero(builder: Builder, a: object, axis: object = None, *, keepdims: object = False) -> Any:
    return _reduce(np.add, builder, coerced(builder, a).astype(bool, copy=False), axis, _INTP, None, keepdims)


@rule_for(np.ptp)
def _peak_to_peak(builder: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims))
