"""Inverse trigonometric functions. Each is a multiple of pi / 2 plus an odd series in a small argument."""

from __future__ import annotations

from fuseops.scalar.math.coefficients import ARCSIN, ARCTAN, HALF_PI
from fuseops.scalar.math.primitives import (
    Table,
    at_most,
    copysign,
    flip_sign,
    muladd,
    polynomial,
    sign_bit,
    sqrt,
)
from fuseops.scalar.value import Value, select


def _angle(quarters: Value, w: Value, z: Value, series: Table) -> Value:
    """`quarters pi / 2 + w + w z P(z)`, for 0, 1 or 2 quarter turns.

    The large terms are summed first. The leading piece of pi / 2 is short and low, so that sum is exact if they cancel.
    """
    high, low = HALF_PI[w.bits]
    return muladd(quarters, high, w) + muladd(w * z, polynomial(z, series), quarters * low)


def _half_angle(x: Value) -> tuple[Value, Value, Value]:
    """Whether `|x| > 1/2`, where `arccos(|x|) = 2 arcsin(s)`; `2 s`; and the square of the series' argument."""
    a = abs(x)
    z = at_most(muladd(a, -0.5, 0.5), a * a)
    return a > 0.5, sqrt(muladd(a, -2, 2)), z


def arcsin(x: Value) -> Value:
    outer, chord, z = _half_angle(x)
    return copysign(_angle(select(outer, x.constant(1), 0), select(outer, -chord, abs(x)), z, ARCSIN), x)


def arccos(x: Value) -> Value:
    outer, chord, z = _half_angle(x)
    quarters = select(outer, 1 - copysign(1, x), 1)
    return _angle(quarters, select(outer, copysign(chord, x), -x), z, ARCSIN)


def arctan(x: Value) -> Value:
    a = abs(x)
    steep = a > 1
    w = select(steep, -1 / a, a)
    return copysign(_angle(select(steep, x.constant(1), 0), w, w * w, ARCTAN), x)


def arctan2(y: Value, x: Value) -> Value:
    rise, run = abs(y), abs(x)
    steep = rise > run
    ratio = select(steep, -run, rise) / select(steep, rise, run)
    ratio = select(rise == run, select(run == 0, run, 1), ratio)  # 0 / 0 and inf / inf
    quarters = select(steep, 1, 1 - copysign(1, x))
    return copysign(_angle(quarters, flip_sign(ratio, sign_bit(x)), ratio * ratio, ARCTAN), y)
