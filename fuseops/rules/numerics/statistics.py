"""Rules for the means, variances and norms, which are written in NumPy on top of the reductions."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.arguments import coerced, dtype_argument, settled
from fuseops.builder.builder import Builder, builder_of
from fuseops.builder.refusals import Unfused, real_or_complex
from fuseops.proxies.operators import Function
from fuseops.rules.numerics.reductions import count_along, named, reduced_axes, reduction, rounded, widened
from fuseops.rules.registry import rule_for
from fuseops.scalar.half import computed_in, is_inexact
from fuseops.scalar.value import part_of


class _Sample:
    """The elements that a mean or a variance is taken over."""

    def __init__(
        self, builder: Builder, a: Any, axis: object, dtype: Any, out: object, where: Any, skips_nan: bool
    ) -> None:
        self.axes = reduced_axes(builder, a, axis)
        self.dtype = dtype_argument(dtype, a.dtype.type if is_inexact(a.dtype) else float)
        if out is not None:
            raise Unfused("its out= argument is fused only as a keyword")
        if (self.dtype.kind == "c") != (a.dtype.kind == "c"):
            raise Unfused(f"dtype={self.dtype} is not fused for {a.dtype}")
        if not is_inexact(self.dtype) or (skips_nan and dtype is not None and self.dtype.kind != "f"):
            raise Unfused(f"dtype={self.dtype} is not fused")  # the nan forms do not take bfloat16 for a float
        if where is not True:
            where = np.broadcast_to(elementwise.operand(builder, where), a.shape)
        if skips_nan and is_inexact(a.dtype):
            a = a.astype(a.dtype.type)
            where = a == a if where is True else where & (a == a)
        self.values, self._where, self.is_masked = widened(a), where, where is not True

    def count(self, keepdims: Any) -> Any:
        if not self.is_masked:
            count = count_along(self.values, self.axes)
            return float(count) if type(count) is int else builder_of(self.values).evaluate(float, (count,), {})
        return np.count_nonzero(self._where, self.axes, keepdims=keepdims).astype(part_of(computed_in(self.dtype)))

    def sum(self, values: Any, keepdims: Any) -> Any:
        dtype = computed_in(self.dtype if values.dtype.kind == "c" else part_of(self.dtype))
        return np.add.reduce(values, self.axes, dtype, keepdims=keepdims, where=self._where)


def _squared_size(x: Any) -> Any:
    return x.real * x.real + x.imag * x.imag if x.dtype.kind == "c" else x * x


def _mean(
    skips_nan: bool,
    builder: Builder,
    a: object,
    axis: object = None,
    dtype: object = None,
    out: object = None,
    keepdims: object = False,
    *,
    where: object = True,
) -> Any:
    sample = _Sample(builder, a, axis, dtype, out, where, skips_nan)
    # One parameter for a count lets a mean that is taken twice be computed once.
    count = (
        sample.count(keepdims) if sample.is_masked else builder.size("count", count_along(sample.values, sample.axes))
    )
    return rounded(sample.sum(sample.values, keepdims) / count, sample.dtype)


def _spread(
    root: bool,
    skips_nan: bool,
    builder: Builder,
    a: Any,
    axis: object = None,
    dtype: Any = None,
    out: object = None,
    ddof: object = 0,
    keepdims: object = False,
    *,
    where: Any = True,
    mean: object = None,
    correction: object = None,
) -> Any:
    if correction is not None and ddof != 0:
        raise ValueError("both ddof and correction are given")
    sample = _Sample(builder, a, axis, dtype, out, where, skips_nan)
    if sample.dtype.kind == "c" and dtype is not None:
        raise Unfused(f"dtype={sample.dtype} is not fused")
    deviation = sample.values - (sample.sum(sample.values, True) / sample.count(True) if mean is None else mean)
    freedom: Any = sample.count(keepdims) - builder.call(float, (ddof if correction is None else correction,))
    if sample.is_masked:
        freedom = np.where(freedom > 0, freedom, np.nan if skips_nan and is_inexact(a.dtype) else 0)[()]
    elif freedom < 0:
        freedom = 0.0
    variance = sample.sum(_squared_size(deviation), keepdims) / freedom
    return rounded(np.sqrt(variance) if root else variance, sample.dtype)


def _as_method(statistic: Function, builder: Builder, /, *args: object, **kwargs: object) -> Any:
    if "correction" in kwargs:
        raise TypeError("only the functions take a correction")
    return statistic(False, builder, *args, **kwargs)


_variance, _deviation = functools.partial(_spread, False), functools.partial(_spread, True)
for _name, _statistic in (("mean", _mean), ("var", _variance), ("std", _deviation)):
    _function, *_methods = named(_name)
    reduction(_function)(functools.partial(_statistic, False))
    reduction(*_methods)(functools.partial(_as_method, _statistic))
    reduction(getattr(np, f"nan{_name}"))(functools.partial(_statistic, True))


def _norm(builder: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    axes, ord = reduced_axes(builder, x, axis), settled(builder, ord)
    is_spectral = len(axes) == 2 and ord in (2, -2, "nuc")
    if x.dtype.type is np.float16 and not is_spectral:  # NumPy takes the norm of bfloat16 in float64
        return rounded(_norm(builder, widened(x), ord, axis, keepdims), x.dtype)
    x = x if x.dtype.kind in "fc" else x.astype(float)
    if len(axes) not in (1, 2) and not (axis is None and ord is None):
        raise ValueError("a norm is taken over one axis or two")
    if ord is None or (ord == 2 and len(axes) == 1) or (ord in ("f", "fro") and len(axes) == 2):
        return np.sqrt(np.sum(_squared_size(x), axes, keepdims=keepdims))
    if is_spectral:
        values = np.linalg.svdvals(np.moveaxis(x, axes, (-2, -1)))
        found = values.sum(-1) if ord == "nuc" else values.max(-1) if ord > 0 else values.min(-1)
        return np.expand_dims(found, axes) if keepdims else found
    size = abs(x)
    if len(axes) == 2:
        if ord not in (1, -1, np.inf, -np.inf):
            raise ValueError("a matrix has no such norm")
        size = size.sum(axes[abs(ord) != 1], keepdims=True)
    elif ord == 0:
        return np.sum((x != 0).astype(size.dtype.type), axes, keepdims=keepdims)
    elif abs(ord) != np.inf:
        return np.sum(size ** float(ord), axes, keepdims=keepdims) ** (1 / float(ord))
    return size.max(axes, keepdims=keepdims, initial=False) if ord > 0 else size.min(axes, keepdims=keepdims)


reduction(np.linalg.norm)(_norm)


@rule_for(np.average, dtypes=real_or_complex)
def _average(
    builder: Builder,
    a: object,
    axis: object = None,
    weights: object = None,
    returned: bool = False,
    *,
    keepdims: object = False,
) -> Any:
    a = coerced(builder, a)
    if weights is None:
        mean = a.mean(axis, keepdims=keepdims)
        total = builder.call(mean.dtype.type, (builder.call(operator.truediv, (a.size, mean.size)),))
    else:
        weights = coerced(builder, weights)
        if weights.shape != a.shape:
            if weights.shape != (a.shape[axis],):
                raise Unfused
            weights = weights.reshape([-1 if each == axis % a.ndim else 1 for each in range(a.ndim)])
        dtype = np.result_type(a.dtype, weights.dtype, *[float] * (not is_inexact(a.dtype)))
        total = weights.sum(axis, dtype, keepdims=keepdims)
        builder.defer_check(total == 0, lambda: np.average([1], weights=[0]))
        mean = np.multiply(a, weights, dtype=dtype).sum(axis, keepdims=keepdims) / total
    if returned and np.shape(total) != mean.shape:
        total = builder.call(np.full, (mean.shape, total))
    return (mean, total) if returned else mean
