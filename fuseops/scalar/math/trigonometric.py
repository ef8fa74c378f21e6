"""Sine, cosine and tangent. Each subtracts a multiple of pi / 2, which leaves a small argument for a polynomial."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass

from fuseops.scalar.math.coefficients import COS, REDUCING_HALF_PI, SIN, TURN_BITS, TURNS
from fuseops.scalar.math.primitives import (
    amend,
    flip_sign,
    floor,
    fma,
    fraction_bits,
    muladd,
    odd_series,
    polynomial,
    round_product,
    sign_bit,
    slow_path,
)
from fuseops.scalar.value import Value, select

_REDUCTION_LIMIT = {32: 2.0**18, 64: 2.0**42}
"""Beyond this, three pieces of pi are too few. float64 would need dozens, so it turns to the C library."""


@dataclass(frozen=True)
class _Quadrant:
    """The sine and cosine of `r = a - k pi / 2`. The low bits of `count` are `k`."""

    count: Value
    sin: Value
    cos: Value
    parts: tuple[Value, Value, Value] | None = None
    """In float64, `r` and the tails that give `sin = r + sin_tail` and `cos = 1 + cos_tail` before rounding."""


def _plain_quadrant(count: Value, r: Value) -> _Quadrant:
    z = r * r
    return _Quadrant(count, odd_series(r, SIN), muladd(z, muladd(z, polynomial(z, COS), -0.5), 1))


def _quadrant(a: Value) -> _Quadrant:
    k, count = round_product(a, 2 / math.pi)
    first, second, third = REDUCING_HALF_PI[a.bits]
    head = fma(k, -first, a)
    if a.bits == 32:
        return _plain_quadrant(count, muladd(k, -third, fma(k, -second, head)))
    # A bound of 1 ULP leaves no room for the rounding error of r, so that is carried along in `low`.
    r = head - k * second  # not fused, so that `head - r` is exact
    low = muladd(k, -third, fma(k, -second, head - r))
    z, slope = r * r, r * -0.5
    sin_tail = muladd(r, muladd(z, polynomial(z, SIN), slope * low), low)
    cos_tail = fma(slope, r, muladd(z * z, polynomial(z, COS), -r * low))
    return _Quadrant(count, r + sin_tail, 1 + cos_tail, (r, sin_tail, cos_tail))


def _huge_quadrant(a: Value) -> _Quadrant:
    """For any float32, by counting turns in float64. Leading pieces of 1 / (2 pi) give whole turns, and are skipped."""
    wide, pieces = a.astype("f8"), TURNS[a.bits]
    windows = [(*pieces[i : i + 2], math.fsum(pieces[i + 2 :])) for i in range(len(pieces) - 3)]
    first, second, rest = (wide.constant(piece) for piece in windows[0])
    for skipped, window in enumerate(windows[1:], 1):
        beyond = wide >= 2.0 ** (fraction_bits(a) + skipped * TURN_BITS)
        first, second, rest = (select(beyond, new, old) for new, old in zip(window, (first, second, rest), strict=True))
    head, middle, tail = wide * first, wide * second, wide * rest
    head -= floor(head)
    k, count = round_product(head + middle + tail, steps=4)
    r = (head - k + middle + tail) * math.tau
    return _plain_quadrant(count.astype("u4"), r.astype(a.dtype))


def _periodic(x: Value, name: str, finish: Callable[[_Quadrant], Value]) -> Value:
    a = abs(x)
    result, huge = finish(_quadrant(a)), a > _REDUCTION_LIMIT[x.bits]
    if x.bits in TURNS:
        return amend(result, huge, lambda: finish(_huge_quadrant(a)))
    return slow_path(result, huge, name, a)


def _is_odd(count: Value) -> Value:
    return (count & 1) != 0


def _sine(q: _Quadrant, count: Value) -> Value:
    return flip_sign(select(_is_odd(count), q.cos, q.sin), count >> 1 << count.bits - 1)


def sin(x: Value) -> Value:
    return flip_sign(_periodic(x, "sin", lambda q: _sine(q, q.count)), sign_bit(x))


def cos(x: Value) -> Value:
    return _periodic(x, "cos", lambda q: _sine(q, q.count + 1))


def tan(x: Value) -> Value:
    return flip_sign(_periodic(x, "tan", _tangent), sign_bit(x))


def _tangent(q: _Quadrant) -> Value:
    odd = _is_odd(q.count)
    top, bottom = select(odd, -q.cos, q.sin), select(odd, q.sin, q.cos)
    if q.parts is None:
        return top / bottom
    # The bound in float64 is tighter, so correct the ratio for the rounding of both its terms.
    r, sin_tail, cos_tail = q.parts
    inverse = 1 / bottom
    ratio = top * inverse
    excess = fma(-ratio, select(odd, r, 1), select(odd, -1, r)) + select(odd, -cos_tail, sin_tail)
    return muladd(muladd(-ratio, select(odd, sin_tail, cos_tail), excess), inverse, ratio)
