"""Sine, cosine and tangent. Each subtracts a multiple of pi / 2, which leaves a small argument for a polynomial."""

from __future__ import annotations

import math
from typing import NamedTuple

from fuseops.scalar.math.coefficients import COS, REDUCING_HALF_PI, SIN
from fuseops.scalar.math.primitives import (
    flip_sign,
    fma,
    muladd,
    odd_series,
    polynomial,
    round_product,
    sign_bit,
    slow_path,
)
from fuseops.scalar.value import Value, select

_REDUCTION_LIMIT = {32: 2.0**18, 64: 2.0**22}
"""Beyond this, three pieces of pi are too few."""


class _Quadrant(NamedTuple):
    """The sine and cosine of `r = a - k pi / 2`. The low bits of `index` are `k`."""

    index: Value
    sin: Value
    cos: Value
    parts: tuple[Value, Value, Value] | None = None
    """In float64, `r` and the tails that give `sin = r + sin_tail` and `cos = 1 + cos_tail` before rounding."""


def _quadrant(a: Value) -> _Quadrant:
    k, index = round_product(a, 2 / math.pi)
    first, second, third = REDUCING_HALF_PI[a.bits]
    head = fma(k, -first, a)
    r = fma(k, -second, head)
    if a.bits == 32:
        r = muladd(k, -third, r)
        z = r * r
        return _Quadrant(index, odd_series(r, SIN), muladd(z, muladd(z, polynomial(z, COS), -0.5), 1))
    # A bound of 1 ULP leaves no room for the rounding error of r, so that is carried along in `low`.
    low = muladd(k, -third, muladd(k, -second, head - r))
    z, slope = r * r, r * -0.5
    sin_tail = muladd(r, muladd(z, polynomial(z, SIN), slope * low), low)
    cos_tail = fma(slope, r, muladd(z * z, polynomial(z, COS), -r * low))
    return _Quadrant(index, r + sin_tail, 1 + cos_tail, (r, sin_tail, cos_tail))


def _is_odd(index: Value) -> Value:
    return (index & 1) != 0


def _shifted_sine(a: Value, quarters: int) -> Value:
    """`sin(a + quarters pi / 2)`."""
    q = _quadrant(a)
    index = q.index + quarters
    return flip_sign(select(_is_odd(index), q.cos, q.sin), index >> 1 << a.bits - 1)


def _unless_huge(result: Value, name: str, x: Value) -> Value:
    return slow_path(result, abs(x) > _REDUCTION_LIMIT[x.bits], name, x)


def sin(x: Value) -> Value:
    return _unless_huge(flip_sign(_shifted_sine(abs(x), 0), sign_bit(x)), "sin", x)


def cos(x: Value) -> Value:
    return _unless_huge(_shifted_sine(abs(x), 1), "cos", x)


def tan(x: Value) -> Value:
    q = _quadrant(abs(x))
    odd = _is_odd(q.index)
    top, bottom = select(odd, -q.cos, q.sin), select(odd, q.sin, q.cos)
    if q.parts is None:
        ratio = top / bottom
    else:  # the bound in float64 is tighter, so correct the ratio for the rounding of both its terms
        r, sin_tail, cos_tail = q.parts
        inverse = 1 / bottom
        ratio = top * inverse
        excess = fma(-ratio, select(odd, r, 1), select(odd, -1, r)) + select(odd, -cos_tail, sin_tail)
        ratio = muladd(muladd(-ratio, select(odd, sin_tail, cos_tail), excess), inverse, ratio)
    return _unless_huge(flip_sign(ratio, sign_bit(x)), "tan", x)
