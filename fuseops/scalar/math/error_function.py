"""The error function, its complement, and their inverses."""

from __future__ import annotations

import math

from fuseops.scalar.math.coefficients import ERF, ERFC_LIMIT, ERFC_P, ERFC_Q, ERFC_SLOPE
from fuseops.scalar.math.exponential import LOG_2, saturation, scaled_exp
from fuseops.scalar.math.logarithm import log
from fuseops.scalar.math.piecewise_coefficients import ERF_PIECES
from fuseops.scalar.math.primitives import (
    amend,
    at_most,
    copysign,
    has_pieces,
    muladd,
    piecewise,
    polynomial,
    sqrt,
)
from fuseops.scalar.math.special_coefficients import (
    ERFCINV_P,
    ERFCINV_Q,
    ERFCX_LIMIT,
    ERFCX_P,
    ERFCX_Q,
    ERFCX_SLOPE,
    ERFINV_P,
    ERFINV_Q,
    ERFINV_TAIL,
)
from fuseops.scalar.value import Value, select

_ERF_SERIES_LIMIT = 0.75
"""Below this, `1 - erfc(x)` cancels too much."""


def _upper_tail(x: Value, halved: bool = False) -> Value:
    """`erfc(|x|)`, or if `halved` `erfc(|x| / sqrt(2))`."""
    size = at_most(abs(x), ERFC_LIMIT[x.bits] * (2**0.5 if halved else 1))
    a, factor = (size * 0.5**0.5, size * -0.5) if halved else (size, -size)
    q = polynomial(a, ERFC_Q)
    line = muladd(a, ERFC_SLOPE[x.bits][0], 1)
    ratio = q / muladd(q, line, a * polynomial(a, ERFC_P))
    return scaled_exp(size, factor, lambda m: m * ratio)


def erf(x: Value) -> Value:
    if has_pieces(x, ERF_PIECES):
        return piecewise(x, ERF_PIECES)
    a = abs(x)
    return copysign(select(a < _ERF_SERIES_LIMIT, muladd(a, polynomial(a * a, ERF), a), 1 - _upper_tail(x)), x)


def ndtr(x: Value) -> Value:
    """The standard normal distribution function."""
    tail = _upper_tail(x, halved=True) * 0.5
    return select(x > 0, 1 - tail, tail)


def erfc(x: Value) -> Value:
    tail = _upper_tail(x)
    return select(x < 0, 2 - tail, tail)


def erfcx(x: Value) -> Value:
    """`exp(x**2) erfc(x)`."""
    a = abs(x)
    q = polynomial(a, ERFCX_Q)
    # The line is most of the reciprocal, so the rounding errors of the polynomials fade.
    right = q / muladd(q, muladd(a, ERFCX_SLOPE, 1), a * polynomial(a, ERFCX_P))
    right = amend(right, a > ERFCX_LIMIT[x.bits], lambda: math.pi**-0.5 / a)

    def reflected() -> Value:
        size = at_most(a, math.sqrt(saturation(x) * LOG_2))
        return scaled_exp(size, size, lambda m: m + m) - right

    return amend(right, x < 0, reflected)


def log_ndtr(x: Value) -> Value:
    """`log(ndtr(x))`. On the right, the rounding error of `1 - tail` is put back after the logarithm."""
    scaled = 0.5 * erfcx(abs(x) * 0.5**0.5)
    size = at_most(abs(x), ERFC_LIMIT[x.bits] * 2**0.5)
    tail = scaled_exp(size, size * -0.5, lambda m: m * scaled)
    rest = 1 - tail
    lost = select(x > 0, (1 - rest - tail) * (1 + tail), x * -0.5 * x)
    return -abs(log(select(x > 0, rest, scaled)) + lost)


def _inverse(x: Value, below: Value, above: Value, factor: float = 1) -> Value:
    """`factor * erfinv(x)`, given `1 - x` and `1 + x`, of which the smaller must be exact."""
    w = -log(below * above)

    def tail() -> Value:
        s = sqrt(-log(at_most(below, above)))
        finite = at_most(s, 30)
        return copysign(s + polynomial(finite, ERFCINV_P) / polynomial(finite, ERFCINV_Q), x) * factor

    top = polynomial(w, {w.bits: [factor * term for term in ERFINV_P[w.bits]]})
    return amend(x * (top / polynomial(w, ERFINV_Q)), w > ERFINV_TAIL, tail)


def erfinv(x: Value) -> Value:
    return _inverse(x + 0, 1 - x, 1 + x)  # SciPy's erfinv(-0.0) is 0.0


def erfcinv(x: Value) -> Value:
    return _inverse(-(x - 1), x, 2 - x)  # SciPy's erfcinv(1) is -0.0


def ndtri(p: Value) -> Value:
    """The inverse of `ndtr`."""
    twice = p + p
    return _inverse(twice - 1, 2 - twice, twice, 2**0.5)
