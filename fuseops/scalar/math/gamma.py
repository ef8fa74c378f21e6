"""The logarithm of the gamma function, and its derivative.

Each is a ratio of polynomials times its zeros up to `STIRLING_START`, and Stirling's series from there on. The two
share one division. Negative arguments are reflected, which a vector with none of them skips.
"""

from __future__ import annotations

import math

from fuseops.scalar.math.logarithm import log
from fuseops.scalar.math.primitives import amend, at_most, fraction_bits, muladd, odd_series, polynomial
from fuseops.scalar.math.special_coefficients import (
    COTPI,
    DIGAMMA_P,
    DIGAMMA_Q,
    DIGAMMA_ROOT,
    DIGAMMA_SERIES,
    GAMMALN_P,
    GAMMALN_Q,
    GAMMALN_START,
    SINPI,
    STIRLING,
    STIRLING_CONSTANT,
    STIRLING_START,
)
from fuseops.scalar.value import Value, select


def _past_integer(a: Value) -> Value:
    """A positive `a` less the nearest integer, exactly. Infinity counts as an integer."""
    whole = 2.0 ** fraction_bits(a)
    a = at_most(a, whole)
    return a - (a + whole - whole)


def gammaln(x: Value) -> Value:
    """`log|gamma(x)|`. Below -2, where it has zeros, the ULP are those of `max(|result|, gammaln(-x), 1)`."""
    a = abs(x)
    small, large, logarithm = a < GAMMALN_START, a > STIRLING_START, log(a)
    t = select(small, a, a - 1)  # gammaln(a) = gammaln(a + 1) - log(a)
    u = select(large, 1, polynomial(t, GAMMALN_P)) / select(large, a, polynomial(t, GAMMALN_Q))
    series = muladd(a - 0.5, logarithm - 1, muladd(u, polynomial(u * u, STIRLING), STIRLING_CONSTANT))
    # Adding zero also clears the sign of the product at 1.
    right = select(large, series, muladd(t * (t - 1), u, select(small, -logarithm, 0)))

    def reflected() -> Value:
        r = abs(_past_integer(a))
        return select(r == 0, select(a < math.inf, math.inf, x), -log(a * odd_series(r, SINPI)) - right)

    # Nearer to zero the function is even to within rounding, and the product in the reflection could underflow.
    return amend(right, x < -(2.0 ** -fraction_bits(x)), reflected)


def digamma(x: Value) -> Value:
    """Below 0, where it has a zero between each two poles, the ULP are those of `max(|result|, digamma(1 - x), 1)`."""
    a = select(x < 0, 1 - x, x)
    large, (high, low) = a > STIRLING_START, DIGAMMA_ROOT[x.bits]
    top, bottom = (a - high - low) * polynomial(a, DIGAMMA_P), a * polynomial(a, DIGAMMA_Q)
    u = select(large, 1, top) / select(large, a, bottom)
    right = select(large, muladd(u, muladd(u, polynomial(u * u, DIGAMMA_SERIES), -0.5), log(a)), u)

    def reflected() -> Value:
        r = _past_integer(-x)
        z = r * r
        return select(r == 0, math.nan, right + muladd(z, polynomial(z, COTPI), 1) / r)

    return amend(right, x < 0, reflected)
