"""The gamma function, its logarithm, that logarithm's derivative, and the logarithm of the beta function.

`gammaln` and `digamma` are each a ratio of polynomials times its zeros up to `STIRLING_START`, and Stirling's series
from there on. The two share one division. Negative arguments are reflected, which a vector with none of them skips.
"""

from __future__ import annotations

import math

from fuseops.scalar.math.exponential import exp
from fuseops.scalar.math.gamma_coefficients import GAMMA_FAR, GAMMA_SERIES, RECIPROCAL_GAMMA
from fuseops.scalar.math.logarithm import log, log1p
from fuseops.scalar.math.powers import power
from fuseops.scalar.math.primitives import (
    amend,
    at_most,
    flip_sign,
    floor,
    fraction_bits,
    lookup,
    muladd,
    odd_series,
    polynomial,
    regions,
    round_product,
)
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
from fuseops.scalar.value import Value, align, select

_GAMMA_LIMIT = 200
"""From here on `gamma(x)` overflows, and `gamma(-x)` underflows."""
_FACTORIALS = [float(math.factorial(n - 1)) for n in sorted(range(GAMMA_FAR, GAMMA_FAR + 16), key=lambda n: n % 16)]
"""At `n % 16`, `gamma(n)`. Those of larger integers are no floats."""


def _past_integer(a: Value) -> Value:
    """A positive `a` less the nearest integer, exactly. Infinity counts as an integer."""
    whole = 2.0 ** fraction_bits(a)
    a = at_most(a, whole)
    return a - (a + whole - whole)


def _is_pole(x: Value) -> Value:
    return (x <= 0) & (floor(x) == x)


def _by_recurrence(x: Value) -> Value:
    """`gamma(x)` is `gamma(1 + t)` times or over the numbers between. So a factorial is exact."""
    k, _ = round_product(x)
    is_up, t = k > 0, x - k
    factor, step, count = select(is_up, x - 1, x), select(is_up, x.constant(-1), 1), abs(k - 1)
    products = [x.constant(1)] * 2  # two chains, which overlap
    for index in range(GAMMA_FAR + 1):
        own = products[index % 2]
        products[index % 2] = select(count > index, own * (muladd(step, index, factor) if index else factor), own)
    product, reciprocal = products[0] * products[1], muladd(t, polynomial(t, RECIPROCAL_GAMMA), 1)
    return select(is_up, product, 1) / select(is_up, reciprocal, product * reciprocal)


def _by_stirling(x: Value) -> Value:
    """The power is taken in two halves, since the whole overflows before the result does."""
    wide = x.astype("f8")
    a = select(abs(wide) < GAMMA_FAR, GAMMA_FAR, at_most(abs(wide), _GAMMA_LIMIT))
    half = power(a, muladd(a, 0.5, -0.25))
    rest, (k, index) = half * exp(-a) * polynomial(1 / a, GAMMA_SERIES), round_product(a)
    right = select((k == a) & (a < GAMMA_FAR + len(_FACTORIALS)), lookup(_FACTORIALS, index), rest * half)

    def reflected() -> Value:
        r = _past_integer(-wide)
        _, turns = round_product(-wide - r)
        return flip_sign(-1 / (a * odd_series(r, SINPI) * rest) / half, turns << wide.bits - 1)

    return amend(right, x < 0, reflected).astype(x.dtype)


def gamma(x: Value) -> Value:
    found = regions(x, abs(x) > GAMMA_FAR, lambda: _by_stirling(x), lambda: _by_recurrence(x))
    return select(_is_pole(x) & (x != 0), math.nan, found)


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


def _stirling_rest(x: Value) -> Value:
    u = 1 / x
    return u * polynomial(u * u, STIRLING)


def betaln(a: Value, b: Value) -> Value:
    """The ULP are those of the largest of `|result|`, 8, and `|gammaln(min(a, b))|` if that minimum is under 6.

    If it is negative, they are those of all three terms, and `a + b` is rounded to float64, as it is in SciPy.
    """
    a, b = align(a, b)
    if a.bits == 64:
        return _betaln(a, b)
    return amend(_betaln(a, b), (a < 0) | (b < 0), lambda: _betaln(a.astype("f8"), b.astype("f8")).astype(a.dtype))


def _betaln(a: Value, b: Value) -> Value:
    """For a large argument, the terms of Stirling's series that would cancel are subtracted on paper."""
    p, q = select(a < b, a, b), select(a < b, b, a)
    has_pole = _is_pole(p) | _is_pole(q)
    is_mirrored = has_pole & (q > 0) & (floor(q) == q) & (p + q < 1) & (p > -(2.0**31))  # then two poles cancel
    mirror = select(is_mirrored, 1 - p - q, p)
    p, q = select(mirror > q, q, mirror), select(mirror > q, mirror, q)
    total, first = p + q, gammaln(p)

    def by_series() -> Value:
        ratio = p / q
        gain = log1p(ratio)
        level = log(q) + gain - 1
        grown = select(abs(ratio) < 2.0 ** -(2 * fraction_bits(p)), p, (q - 0.5) * gain)
        both = muladd(p - 0.5, log(ratio) - gain, muladd(level, -0.5, _stirling_rest(p) + STIRLING_CONSTANT))
        lead = select(p > STIRLING_START, both, muladd(-p, level, first))
        return lead - grown + (_stirling_rest(q) - _stirling_rest(total))

    is_large = (q > STIRLING_START) & (total > STIRLING_START)
    found = regions(p, is_large, by_series, lambda: first + (gammaln(q) - gammaln(total)))
    return select(has_pole & ~is_mirrored, math.inf, found)
