"""The error function and its complement."""

from __future__ import annotations

from fuseops.scalar.math.coefficients import ERF, ERFC_LIMIT, ERFC_P, ERFC_Q, ERFC_SLOPE, LN2
from fuseops.scalar.math.exponential import LOG_2, small_exp
from fuseops.scalar.math.primitives import at_most, copysign, fma, muladd, polynomial, round_product, scale
from fuseops.scalar.value import Value, select

_ERF_SERIES_LIMIT = 0.75
"""Below this, `1 - erfc(x)` cancels too much."""


def _upper_tail(x: Value) -> Value:
    """`erfc(|x|)`. The square is never rounded, because `exp` would magnify that error by the square itself."""
    a = at_most(abs(x), ERFC_LIMIT[x.bits])
    high, low = LN2[x.bits]
    k, _ = round_product(a * a, -1 / LOG_2)
    r = muladd(k, -low, fma(-a, a, k * -high))
    q = polynomial(a, ERFC_Q)
    line = muladd(a, ERFC_SLOPE[x.bits][0], 1)
    return scale(small_exp(r) * (q / muladd(q, line, a * polynomial(a, ERFC_P))), k)


def erf(x: Value) -> Value:
    a = abs(x)
    return copysign(select(a < _ERF_SERIES_LIMIT, muladd(a, polynomial(a * a, ERF), a), 1 - _upper_tail(x)), x)


def erfc(x: Value) -> Value:
    tail = _upper_tail(x)
    return select(x < 0, 2 - tail, tail)
