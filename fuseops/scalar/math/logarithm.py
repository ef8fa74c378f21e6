"""Logarithms. With `x = (1 + f) 2**e`, each is a multiple of `e` plus a series in `f`.

`e` is infinite or NaN wherever the result is, so special values need no code of their own.
"""

from __future__ import annotations

import math
from collections.abc import Callable

from fuseops.scalar.math.coefficients import LN2, LOG1P, LOG2_E, LOG10_2, LOG10_E, LOG_RATIO
from fuseops.scalar.math.exponential import exp, exp2
from fuseops.scalar.math.primitives import copysign, decompose, fma, muladd, normal_exponent, polynomial, scale
from fuseops.scalar.value import Value, select


def _series(f: Value) -> tuple[Value, Value]:
    """`a` and `b` with `log(1 + f) = f + a * b`, for `f` in [-0.25, 0.5]."""
    if f.bits in LOG1P:
        return f * f, polynomial(f, LOG1P)
    s = f / (f + 2)  # a division costs less than the dozen terms that it saves in float64
    z = s * s
    return s, muladd(z, polynomial(z, LOG_RATIO), -f)


def natural(f: Value, e: Value, extra: Value | None = None) -> Value:
    """`log((1 + f) 2**e)`, plus a tiny `extra`."""
    high, low = LN2[f.bits]
    if extra is None and f.bits == 32:  # its bound leaves room for a rounded log(2)
        return muladd(e, high + low, muladd(*_series(f), f))
    tail = e * low if extra is None else muladd(e, low, extra)
    return muladd(e, high, f + muladd(*_series(f), tail))


def _rebased(f: Value, factor: tuple[float, ...]) -> Value:
    """`log(1 + f)` times a constant in two pieces."""
    (a, b), (high, low) = _series(f), factor
    return fma(f, high, muladd(a * high, b, f * low))


def log(x: Value) -> Value:
    m, e = decompose(x, 0.75)
    return natural(m - 1, e)


def log2(x: Value) -> Value:
    m, e = decompose(x, 0.75)
    return e + _rebased(m - 1, LOG2_E[x.bits])


def log10(x: Value) -> Value:
    m, e = decompose(x, 0.75)
    high, low = LOG10_2[x.bits]
    return muladd(e, high, muladd(e, low, _rebased(m - 1, LOG10_E[x.bits])))


def log1p(x: Value) -> Value:
    """With `1 + x = (1 + f) 2**e`, taking `f` from `x` keeps the bits that the sum rounds off."""
    _, e = decompose(x + 1, 0.75)
    inverse = scale(x.constant(1), -e)
    f = select(abs(e) < math.inf, muladd(x, inverse, inverse - 1), 0)
    return copysign(natural(f, e), x)


def xlogy(x: Value, y: Value) -> Value:
    return _weighted(x, y, log(y))


def xlog1py(x: Value, y: Value) -> Value:
    return _weighted(x, y, log1p(y))


def _weighted(x: Value, y: Value, logarithm: Value) -> Value:
    """`x * logarithm`, but zero wherever `x` is, unless `y` is NaN."""
    return select((x == 0) & (y == y), 0, x * logarithm)


def log1p_sum(large: Value, small: Value, estimate: Value) -> Value:
    """`log(1 + large + small)`, for moderate positive terms, without the rounding error of their sum.

    The exponent comes from `estimate`, which is the whole sum to within a few roundings, but is known earlier.
    """
    x = large + small
    e, inverse = normal_exponent(estimate)
    f, lost = muladd(x, inverse, inverse - 1), (large - x + small) * inverse
    return natural(f, e, muladd(lost, -f, lost))


def _log_of_sum(x: Value, y: Value, log1p_exp: Callable[[Value], Value]) -> Value:
    gap = select(x == y, 0, -abs(x - y))  # equal infinities would give NaN
    return select(x > y, x, y) + log1p_exp(gap)


def logaddexp(x: Value, y: Value) -> Value:
    return _log_of_sum(x, y, lambda gap: natural(*_decompose_sum(exp(gap, precise=True))))


def logaddexp2(x: Value, y: Value) -> Value:
    def log1p_exp(gap: Value) -> Value:
        f, e = _decompose_sum(exp2(gap))
        return e + _rebased(f, LOG2_E[x.bits])

    return _log_of_sum(x, y, log1p_exp)


def _decompose_sum(x: Value) -> tuple[Value, Value]:
    """`f` and `e` with `1 + x = (1 + f) 2**e`, for `x` in [0, 1]."""
    upper = x > 0.5
    return select(upper, muladd(x, 0.5, -0.5), x), select(upper, x.constant(1), 0)
