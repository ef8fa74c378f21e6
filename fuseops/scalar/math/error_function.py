"""The error function and its complement."""

from __future__ import annotations

from fuseops.scalar.math.coefficients import ERF, ERFC_LIMIT, ERFC_P, ERFC_Q, ERFC_SLOPE, LN2
from fuseops.scalar.math.exponential import LOG_2, small_exp
from fuseops.scalar.math.primitives import at_most, copysign, fma, muladd, polynomial, round_product, scale
from fuseops.scalar.value import Value, select

_ERF_SERIES_LIMIT = 0.75
"""Below this, `1 - erfc(x)` cancels too much."""


def _upper_tail(x: Value, halved: bool = False) -> Value:
    """`erfc(|x|)`, or if `halved` `erfc(|x| / sqrt(2))`.

    The square is never rounded, because `exp` would magnify that error by the square itself.
    """
    size = at_most(abs(x), ERFC_LIMIT[x.bits] * (2**0.5 if halved else 1))
    a, factor = (size * 0.5**0.5, size * 0.5) if halved else (size, size)
    high, low = LN2[x.bits]
    k, _ = round_product(factor * size, -1 / LOG_2)
    r = muladd(k, -low, fma(-factor, size, k * -high))
    q = polynomial(a, ERFC_Q)
    line = muladd(a, ERFC_SLOPE[x.bits][0], 1)
    return scale(small_exp(r) * (q / muladd(q, line, a * polynomial(a, ERFC_P))), k)


def erf(x: Value) -> Value:
    a = abs(x)
    return copysign(select(a < _ERF_SERIES_LIMIT, muladd(a, polynomial(a * a, ERF), a), 1 - _upper_tail(x)), x)


def ndtr(x: Value) -> Value:
    """The standard normal distribution function."""
    tail = _upper_tail(x, halved=True) * 0.5
    return select(x > 0, 1 - tail, tail)


def erfc(x: Value) -> Value:
    tail = _upper_tail(x)
    return select(x < 0, 2 - tail, tail)
