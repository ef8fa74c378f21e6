"""The Bessel functions of orders 0 and 1, ordinary and modified.

Each is a power series near 0, and an asymptotic form beyond. A vector skips the one that none of its lanes needs.
"""

from __future__ import annotations

import math

from fuseops.scalar.math import bessel_coefficients as tables
from fuseops.scalar.math.bessel_coefficients import BESSEL_FAR, I0, I0_FAR, I1, I1_FAR, J0, J1, MODIFIED_FAR
from fuseops.scalar.math.exponential import LOG_2, exp, saturation, scaled_exp
from fuseops.scalar.math.primitives import Table, at_most, flip_sign, muladd, polynomial, regions, sign_bit, sqrt
from fuseops.scalar.math.trigonometric import cos, sin
from fuseops.scalar.value import Value, select

_HANKEL = (
    (tables.J0_EVEN_P, tables.J0_EVEN_Q, tables.J0_ODD_P, tables.J0_ODD_Q),
    (tables.J1_EVEN_P, tables.J1_EVEN_Q, tables.J1_ODD_P, tables.J1_ODD_Q),
)


def _series(order: int, a: Value, table: Table) -> Value:
    z = a * a
    return a * muladd(z, polynomial(z, table), 0.5) if order else muladd(z, polynomial(z, table), 1)


def _wave(order: int, a: Value) -> Value:
    """Hankel's expansion. Its phase is `a` less an odd multiple of pi / 4, a difference that is never rounded."""
    u = 1 / a
    z = u * u
    even_top, even_bottom, odd_top, odd_bottom = (polynomial(z, table) for table in _HANKEL[order])
    w = u / (even_bottom * odd_bottom)
    even, odd = u * w * even_top * odd_bottom, w * odd_top * even_bottom
    s, c = sin(a), cos(a)
    along, across = (s - c, s + c) if order else (s + c, c - s)
    return (along + muladd(even, along, odd * across)) * (math.pi**-0.5 / sqrt(a))


def _ordinary(order: int, a: Value, table: Table) -> Value:
    return regions(a, a > BESSEL_FAR, lambda: _wave(order, a), lambda: _series(order, a, table))


def j0(x: Value) -> Value:
    """Near its zeros, the ULP are those of its envelope, `1 / sqrt(|x|)`."""
    return _ordinary(0, abs(x), J0)


def j1(x: Value) -> Value:
    """Beyond 1, the ULP are those of `j0`."""
    return flip_sign(_ordinary(1, abs(x), J1), sign_bit(x))


def _modified(order: int, x: Value, is_scaled: bool) -> Value:
    a, (near, far) = abs(x), ((I0, I0_FAR), (I1, I1_FAR))[order]

    def small() -> Value:
        series = _series(order, a, near)
        return series * exp(-a, precise=True) if is_scaled else series

    def large() -> Value:
        scaled = polynomial(1 / a, far) / sqrt(a)
        if is_scaled:
            return scaled
        size = at_most(a, saturation(x) * LOG_2)
        beyond = math.inf + (a - a)  # SciPy's i0(inf) is NaN
        return select(a > size, beyond, scaled_exp(size, times=lambda m: m * scaled))

    result = regions(a, a > MODIFIED_FAR, large, small)
    return select(x < 0, -result, result) if order else result


def i0(x: Value) -> Value:
    return _modified(0, x, False)


def i1(x: Value) -> Value:
    return _modified(1, x, False)


def i0e(x: Value) -> Value:
    """`exp(-|x|) i0(x)`."""
    return _modified(0, x, True)


def i1e(x: Value) -> Value:
    """`exp(-|x|) i1(x)`."""
    return _modified(1, x, True)
