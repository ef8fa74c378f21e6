"""Functions that need no series beyond a first guess: hypot, cbrt and fmod."""

from __future__ import annotations

import math

from fuseops.scalar.math.coefficients import CBRT
from fuseops.scalar.math.primitives import (
    as_bits,
    clamp,
    copysign,
    decompose,
    exponent_bias,
    floor,
    fma,
    fraction_bits,
    muladd,
    polynomial,
    round_product,
    scale_normal,
    slow_path,
    sqrt,
)
from fuseops.scalar.value import Value, select


def hypot(x: Value, y: Value) -> Value:
    """Scaled by the larger operand's power of two, the squares cannot overflow or vanish."""
    a, b = abs(x), abs(y)
    large, small = select(a > b, a, b), select(a > b, b, a)
    bias, fraction = exponent_bias(x), fraction_bits(x)
    exponent = as_bits(clamp(large, 2.0 ** (1 - bias), 2.0 ** (bias - 1))) & (2 * bias + 1 << fraction)
    shrink = ((2 * bias << fraction) - exponent).view(x.dtype)
    large, small = large * shrink, small * shrink
    result = sqrt(muladd(large, large, small * small)) * exponent.view(x.dtype)
    return select((a == math.inf) | (b == math.inf), math.inf, result)


def cbrt(x: Value) -> Value:
    """A first guess, and one step of Halley's method, which triples the correct bits."""
    m, e = decompose(x, 1)
    k, _ = round_product(e, 1 / 3)
    rest = muladd(k, -3, e)
    cube, up, down = scale_normal(m, rest), 2 ** (1 / 3), 2 ** (-1 / 3)
    parabola = muladd(rest, muladd(rest, (up + down) / 2 - 1, (up - down) / 2), 1)  # 2**(rest / 3) at -1, 0 and 1
    guess = polynomial(m, CBRT) * parabola
    square = guess * guess
    root = muladd(-guess, fma(square, guess, -cube) / muladd(square, guess + guess, cube), guess)
    return select(abs(e) < math.inf, copysign(scale_normal(root, k), x), x)


def fmod(x: Value, y: Value) -> Value:
    """While every integer up to the quotient is a float, the rounded quotient is at most one too large."""
    a, b = abs(x), abs(y)
    quotient = floor(a / b)
    rest = fma(-quotient, b, a)
    rest = select(a < b, a, select(rest < 0, rest + b, rest))
    inexact = (quotient > 2.0 ** (fraction_bits(x) + 1) - 1) & (b > 0)
    return slow_path(copysign(rest, x), inexact, "fmod", x, y)
