"""Hyperbolic functions and their inverses."""

from __future__ import annotations

import math

from fuseops.scalar.math.coefficients import ARCTANH, COSH, LN2, SINH, TANH
from fuseops.scalar.math.exponential import LOG_2, negligible, reduce, reduction_tail, saturation
from fuseops.scalar.math.logarithm import log, log1p_sum
from fuseops.scalar.math.piecewise_coefficients import TANH_PIECES
from fuseops.scalar.math.primitives import (
    amend,
    as_bits,
    at_least,
    at_most,
    copysign,
    floor,
    fma,
    fraction_bits,
    has_pieces,
    muladd,
    odd_series,
    piecewise,
    polynomial,
    power_of_two,
    scale,
    sqrt,
)
from fuseops.scalar.value import Value, select


def _half_sum(x: Value, sign: int) -> Value:
    """`(exp(|x|) + sign exp(-|x|)) / 2`, by the addition formula for `|x| = k log(2) + r`, which needs no division."""
    k, head, r = reduce(at_most(abs(x), saturation(x) * LOG_2))
    mirror = power_of_two(at_least(k * -2, negligible(x)))
    even, odd = (1 + mirror, 1 - mirror)[::sign]
    z = r * r
    sinh_tail = muladd(r * z, polynomial(z, SINH), reduction_tail(k))
    return scale(fma(odd, head, even) + muladd(even * z, polynomial(z, COSH), odd * sinh_tail), k - 1)


def sinh(x: Value) -> Value:
    return copysign(_half_sum(x, -1), x)


def cosh(x: Value) -> Value:
    return _half_sum(x, 1)


def tanh(x: Value) -> Value:
    """The addition formula for `|x| = k log(2) + r`, with `r` in [0, log(2)] so that nothing cancels."""
    if has_pieces(x, TANH_PIECES):
        return piecewise(x, TANH_PIECES)
    a = at_most(abs(x), fraction_bits(x))
    k = floor(a * (1 / LOG_2))
    r = muladd(k, -LOG_2, a)  # the error of this reduction grows with k, but its effect shrinks faster
    t = odd_series(r, TANH)
    half = power_of_two(muladd(k, 2, -1))
    return copysign(select(k > 0, 1 - (1 - t) / muladd(half - 0.5, t, half + 0.5), t), x)


def _huge(x: Value) -> float:
    """From here on 1 vanishes beside `x`, so an inverse is `log(2 x)`, and the usual formula might overflow."""
    return 2.0 ** (fraction_bits(x) + 1)


def arcsinh(x: Value) -> Value:
    a = abs(x)
    root = sqrt(muladd(a, a, 1))
    result = log1p_sum(a, a * a / (1 + root), a + root)  # the quotient is root - 1, without cancellation
    return copysign(amend(result, ~(a < _huge(x)), lambda: log(a) + LOG_2), x)


def arccosh(x: Value) -> Value:
    t = x - 1
    root = sqrt(muladd(t, t, t + t))
    # A Newton step recovers what the root lost. It is tiny, so mirroring the exponent is reciprocal enough.
    half_inverse = (as_bits(x.constant(0.5)) + as_bits(x.constant(1)) - as_bits(root)).view(x.dtype)
    result = log1p_sum(root, muladd(fma(t, t, fma(-root, root, t + t)), half_inverse, t), x + root)
    return amend(result, ~((x >= 1) & (x < _huge(x))), lambda: select(x < 1, math.nan, log(x) + LOG_2))


def arctanh(x: Value) -> Value:
    """`k log(2) / 2 + arctanh(s)`, where `p = 2**k` is the largest power of two in `(1 + a) / (1 - a)`."""
    a, fraction = abs(x), fraction_bits(x)
    # A difference of bit patterns has the exponent of the ratio. Without the limit, `1 - p` might round.
    count = ((as_bits(1 + a) - as_bits(1 - a)) >> fraction).astype("i4")
    k = at_most(count.astype(x.dtype), fraction + 1)
    p = power_of_two(k)
    g = fma(a, p, 1 - p)
    high, low = LN2[x.bits]
    s = (a + g) / (a - g + 2)
    z = s * s
    result = muladd(k, high / 2, s + muladd(s * z, polynomial(z, ARCTANH), k * (low / 2)))
    return copysign(amend(result, ~(a < 1), lambda: select(a == 1, x.constant(math.inf), math.nan)), x)
