"""Twins of NumPy's reductions. A few make a node; the rest are written in NumPy on top of those."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple

from fuseops.graph import build
from fuseops.graph.layout import Layout, result_order
from fuseops.scalar.half import computed_in, is_float, is_half
from fuseops.scalar.reduction import ARGMAX, ARGMIN, MANTISSA_PRODUCT, PROD, REDUCTIONS, SUM, Position, Reduction
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.table import CAST
from fuseops.scalar.value import DType
from fuseops.trace import elementwise, trees
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import Function, Lazy, method_of
from fuseops.trace.tape import with_gradient
from fuseops.trace.twins.registry import (
    coerced,
    dtype_argument,
    settled,
    twin,
)

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_INT32, _INTP = np.dtype(np.int32), np.dtype(np.intp)


def _axes(tracer: Tracer, a: Any, axis: Any) -> tuple[int, ...]:
    if type(a) is not Lazy:
        raise elementwise.not_an_array(a)
    tracer.note_size()
    rank, axis = len(a.proxy_layout.shape), settled(tracer, axis)
    if axis is None:
        return tuple(range(rank))
    if any(type(each) is bool for each in trees.walk(axis)):
        raise TypeError("an axis is a bool")
    return normalize_axis_tuple(axis if type(axis) is tuple else operator.index(axis), rank)


def _count(a: Lazy, axes: tuple[int, ...]) -> int:
    return math.prod(a.proxy_layout.shape[axis] for axis in axes)


def _widened(a: Any) -> Any:
    """float16 is reduced in float32, and rounded once at the end."""
    return a.astype(computed_in(a.dtype)) if is_half(a.dtype) else a


def _rounded(result: Any, dtype: DType) -> Any:
    return result.astype(dtype.type) if is_half(dtype) else result


def _fold(tracer: Tracer, op: Reduction, a: Lazy, axes: tuple[int, ...], dtype: DType, keepdims: Any) -> Lazy:
    """Fold `a`, once cast to `dtype`."""
    elementwise.refuse_checked(tracer)
    shape, node = a.proxy_layout.shape, build.cast(a.proxy_node, elementwise.supported(dtype))
    operands, order = [node], result_order([a.proxy_layout], len(shape))
    if isinstance(op, Position):
        folded = tuple(extent if axis in axes else 1 for axis, extent in enumerate(shape))
        dtype = _INT32 if dtype.itemsize <= 4 and math.prod(folded) < 2**31 else _INTP  # to keep all the lanes
        positions = build.iota(folded, dtype)
        operands, order = [node, build.view(positions, positions.layout.broadcast(shape))], sorted(order)
    layout = Layout.dense(tuple(1 if axis in axes else n for axis, n in enumerate(shape)), dtype.itemsize, order)
    if not operator.index(settled(tracer, keepdims)):
        layout = layout.transposed([axis for axis in range(len(shape)) if axis not in axes])
    if _count(a, axes):
        result = build.reduce(op, operands, axes, dtype, layout)
    else:
        result = build.apply(CAST, [build.constant(op.identity([dtype])[0], dtype)], dtype, layout)
    return tracer.lazy(result, scalar=not layout.shape)


def _reduce(
    ufunc: np.ufunc,
    tracer: Tracer,
    a: Any,
    axis: Any = 0,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    initial: Any = None,
    where: Any = True,
) -> Lazy:
    op, axes = REDUCTIONS[ufunc], _axes(tracer, a, axis)
    if out is not None:
        raise Unfused("its out= argument is fused only as a keyword")
    dtype = ufunc.reduce(np.ones(1, a.dtype), dtype=None if dtype is None else dtype_argument(dtype)).dtype
    if initial is None and ufunc.identity is None and (where is not True or not _count(a, axes)):
        raise ValueError("the reduction has no identity")
    if where is not True:
        where = elementwise.operand(tracer, where)
        if np.result_type(trees.sample(where)) != np.bool_:
            raise TypeError("the mask is not boolean")
        a = np.where(np.broadcast_to(where, a.shape), a.astype(dtype, copy=False), dtype.type(op.identity([dtype])[0]))
    if op is SUM and dtype.kind in "iu" and dtype.itemsize == 8 and _sum_fits_int32(a.dtype, _count(a, axes)):
        result = _fold(tracer, op, a, axes, _INT32, keepdims).astype(dtype)
    elif op is PROD and is_float(dtype):
        result = _product(tracer, _widened(a.astype(dtype, copy=False)), axes, keepdims)
    elif is_half(dtype):
        result = _fold(tracer, op, a.astype(dtype, copy=False), axes, computed_in(dtype), keepdims)
    else:
        result = _fold(tracer, op, a, axes, dtype, keepdims)
    result = result if initial is None else ufunc(result, tracer.call(computed_in(dtype).type, (initial,)))
    return _rounded(result, dtype)


def _product(tracer: Tracer, a: Any, axes: tuple[int, ...], keepdims: Any) -> Any:
    """In lanes, one partial product could reach infinity and another 0. So the exponent is found apart.

    The mantissas of a short row cannot underflow together. Those of a long one are scaled back, and logs tell how far.
    """
    mantissas, exponents = np.frexp(a)
    if _count(a, axes) < -np.finfo(a.dtype).minexp:
        mantissa = _fold(tracer, PROD, mantissas, axes, a.dtype, keepdims)
        exponent = exponents.sum(axes, np.int32, keepdims=keepdims)
    else:
        mantissa = _fold(tracer, MANTISSA_PRODUCT, mantissas, axes, a.dtype, keepdims)
        size = np.log2(abs(a), dtype=float).sum(axes, keepdims=keepdims) - np.log2(np.abs(mantissa), dtype=float)
        exponent = np.rint(np.clip(size, -9999, 9999)).astype(np.int32)
    product = np.ldexp(mantissa, exponent)
    return with_gradient(tracer, _product_gradient, product, a, axes)


def _product_gradient(gradient: Any, product: Any, a: Any, axes: tuple[int, ...]) -> tuple[Any]:
    """The product of those before each element, times that of those after it. Nothing is divided."""
    last = tuple(range(-len(axes), 0))
    moved = np.moveaxis(a, axes, last)
    rows = moved.reshape(*moved.shape[: a.ndim - len(axes)], _count(a, axes))
    before, after = np.ones_like(rows), np.ones_like(rows)
    before[..., 1:], after[..., :-1] = rows[..., :-1].cumprod(-1), rows[..., :0:-1].cumprod(-1)[..., ::-1]
    share = TIMES(gradient.reshape(*rows.shape[:-1], 1), before * after)
    return (np.moveaxis(share.reshape(moved.shape), last, axes),)


def _sum_fits_int32(dtype: DType, count: int) -> bool:
    return dtype.kind in "biu" and count * (1 if dtype.kind == "b" else 2 ** (8 * dtype.itemsize)) < 2**31


def _with_dtype(ufunc: np.ufunc) -> Function:
    return lambda tracer, a, axis=None, dtype=None, out=None, keepdims=False, initial=None, where=True: _reduce(
        ufunc, tracer, a, axis, dtype, out, keepdims, initial, where
    )


def _without_dtype(ufunc: np.ufunc) -> Function:
    return lambda tracer, a, axis=None, out=None, keepdims=False, initial=None, where=True: _reduce(
        ufunc, tracer, a, axis, None, out, keepdims, initial, where
    )


def _reduction(*functions: Any) -> Callable[[Function], None]:
    """Like `twin`, for one that also takes `out=`, and a list of arrays."""

    def register(traced: Function) -> None:
        @functools.wraps(traced)
        def call(tracer: Tracer, a: Any, *args: Any, **kwargs: Any) -> Any:
            return traced(tracer, coerced(tracer, a) if elementwise.holds_arrays(a) else a, *args, **kwargs)

        twin(*functions, takes_out=True)(call)

    return register


def _named(*names: str) -> list[Any]:
    """The functions of these names, and the methods of arrays and scalars that are."""
    return [getattr(owner, name) for name in names for owner in (np, np.ndarray, np.generic) if hasattr(owner, name)]


for _ufunc in REDUCTIONS:
    _reduction(method_of(_ufunc, "reduce"))(functools.partial(_reduce, _ufunc))
_reduction(*_named("sum"))(_with_dtype(np.add))
_reduction(*_named("prod"))(_with_dtype(np.multiply))
_reduction(*_named("max", "amax"))(_without_dtype(np.maximum))
_reduction(*_named("min", "amin"))(_without_dtype(np.minimum))
_reduction(np.nanmax)(_without_dtype(np.fmax))
_reduction(np.nanmin)(_without_dtype(np.fmin))
_reduction(np.any, np.generic.any)(_without_dtype(np.logical_or))
_reduction(np.all, np.generic.all)(_without_dtype(np.logical_and))
_reduction(np.ndarray.any)(_with_dtype(np.logical_or))
_reduction(np.ndarray.all)(_with_dtype(np.logical_and))


def _position(op: Position, tracer: Tracer, a: Any, axis: Any = None, out: Any = None, *, keepdims: Any = False) -> Any:
    axes = _axes(tracer, a, axis)
    if type(axis) is tuple:
        raise TypeError("there are several axes")
    if out is not None:
        raise Unfused("its out= argument is fused only as a keyword")
    if not _count(a, axes):
        raise ValueError("the axis is empty")
    return _fold(tracer, op, a, axes, computed_in(elementwise.supported(a.dtype)), keepdims).astype(_INTP, copy=False)


def _nan_position(op: Position, tracer: Tracer, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    if type(a) is Lazy and is_float(a.dtype) and a.size:
        missing = np.isnan(a)
        tracer.forbid(missing.all(axis), lambda: np.nanargmax([np.nan]))
        a = np.where(missing, op.identity([a.dtype])[0], a)
    return _position(op, tracer, a, axis, keepdims=keepdims)


for _op in (ARGMAX, ARGMIN):
    _reduction(*_named(_op.name))(functools.partial(_position, _op))
    _reduction(getattr(np, f"nan{_op.name}"))(functools.partial(_nan_position, _op))


def _skipping_nan(ufunc: np.ufunc, tracer: Tracer, a: Any, *args: Any, **kwargs: Any) -> Any:
    if type(a) is Lazy and is_float(a.dtype):
        a = a.astype(a.dtype.type)  # NumPy reduces a copy, whose memory order the result then has
        a = np.where(np.isnan(a), bool(ufunc.identity), a)
    return _with_dtype(ufunc)(tracer, a, *args, **kwargs)


_reduction(np.nansum)(functools.partial(_skipping_nan, np.add))
_reduction(np.nanprod)(functools.partial(_skipping_nan, np.multiply))


@twin(np.count_nonzero)
def _count_nonzero(tracer: Tracer, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return _reduce(np.add, tracer, coerced(tracer, a).astype(bool, copy=False), axis, _INTP, None, keepdims)


@twin(np.ptp)
def _peak_to_peak(tracer: Tracer, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    return np.subtract(np.max(a, axis, keepdims=keepdims), np.min(a, axis, keepdims=keepdims))


class _Sample:
    """The elements that a mean or a variance is taken over."""

    def __init__(self, tracer: Tracer, a: Any, axis: Any, dtype: Any, out: Any, where: Any, skips_nan: bool) -> None:
        self.axes = _axes(tracer, a, axis)
        self.dtype = dtype_argument(dtype, a.dtype.type if is_float(a.dtype) else float)
        if out is not None:
            raise Unfused("its out= argument is fused only as a keyword")
        if not is_float(self.dtype):
            raise Unfused(f"dtype={self.dtype} is not fused")
        if where is not True:
            where = np.broadcast_to(elementwise.operand(tracer, where), a.shape)
        if skips_nan and is_float(a.dtype):
            a = a.astype(a.dtype.type)
            where = a == a if where is True else where & (a == a)
        self.values, self._where, self.is_masked = _widened(a), where, where is not True

    def count(self, keepdims: Any) -> Any:
        if not self.is_masked:
            return float(_count(self.values, self.axes))
        return np.count_nonzero(self._where, self.axes, keepdims=keepdims).astype(computed_in(self.dtype))

    def sum(self, values: Any, keepdims: Any) -> Any:
        return np.add.reduce(values, self.axes, computed_in(self.dtype), keepdims=keepdims, where=self._where)


def _mean(
    skips_nan: bool,
    tracer: Tracer,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    keepdims: Any = False,
    *,
    where: Any = True,
) -> Any:
    sample = _Sample(tracer, a, axis, dtype, out, where, skips_nan)
    return _rounded(sample.sum(sample.values, keepdims) / sample.count(keepdims), sample.dtype)


def _spread(
    root: bool,
    skips_nan: bool,
    tracer: Tracer,
    a: Any,
    axis: Any = None,
    dtype: Any = None,
    out: Any = None,
    ddof: Any = 0,
    keepdims: Any = False,
    *,
    where: Any = True,
    mean: Any = None,
    correction: Any = None,
) -> Any:
    if correction is not None and ddof != 0:
        raise ValueError("both ddof and correction are given")
    sample = _Sample(tracer, a, axis, dtype, out, where, skips_nan)
    deviation = sample.values - (sample.sum(sample.values, True) / sample.count(True) if mean is None else mean)
    freedom: Any = sample.count(keepdims) - tracer.call(float, (ddof if correction is None else correction,))
    if sample.is_masked:
        freedom = np.where(freedom > 0, freedom, np.nan if skips_nan and is_float(a.dtype) else 0)[()]
    elif freedom < 0:
        freedom = 0.0
    variance = sample.sum(deviation * deviation, keepdims) / freedom
    return _rounded(np.sqrt(variance) if root else variance, sample.dtype)


_variance, _deviation = functools.partial(_spread, False), functools.partial(_spread, True)
for _name, _statistic in (("mean", _mean), ("var", _variance), ("std", _deviation)):
    _reduction(*_named(_name))(functools.partial(_statistic, False))
    _reduction(getattr(np, f"nan{_name}"))(functools.partial(_statistic, True))


def _norm(tracer: Tracer, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    axes, ord = _axes(tracer, x, axis), settled(tracer, ord)
    if x.dtype.type is np.float16:  # NumPy takes the norm of bfloat16 in float64
        return _rounded(_norm(tracer, _widened(x), ord, axis, keepdims), x.dtype)
    x = x if x.dtype.kind == "f" else x.astype(float)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError("a norm is taken over one axis or two")
    if ord is None or (ord == 2 and len(axes) == 1) or (ord in ("f", "fro") and len(axes) == 2):
        return np.sqrt(np.sum(x * x, axes, keepdims=keepdims))
    size = abs(x)
    if len(axes) == 2:
        if ord not in (1, -1, np.inf, -np.inf):
            raise Unfused("this norm needs singular values")
        size = size.sum(axes[abs(ord) != 1], keepdims=True)
    elif ord == 0:
        return np.sum((x != 0).astype(x.dtype.type), axes, keepdims=keepdims)
    elif abs(ord) != np.inf:
        return np.sum(size ** float(ord), axes, keepdims=keepdims) ** (1 / float(ord))
    return size.max(axes, keepdims=keepdims, initial=False) if ord > 0 else size.min(axes, keepdims=keepdims)


_reduction(np.linalg.norm)(_norm)
