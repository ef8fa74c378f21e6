"""Functions that need no series beyond a first guess: hypot, cbrt and fmod."""

from __future__ import annotations

import math

from fuseops.scalar.flow import Variable, repeat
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
    scale,
    scale_normal,
    sqrt,
)
from fuseops.scalar.value import Value, align, select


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


def _short_fmod(a: Value, b: Value) -> Value:
    """While every integer up to the quotient is a float, the rounded quotient is at most one too large."""
    rest = fma(-floor(a / b), b, a)
    return select(a < b, a, select(rest < 0, rest + b, rest))


def fmod(x: Value, y: Value) -> Value:
    """Long division. While the quotient is too large, a round takes off multiples of `|y|` times a power of two."""
    a, b = align(abs(x), abs(y))
    rest, fraction = Variable(a), fraction_bits(x)
    limit = select((b > 0) & (a < math.inf), b * 2.0**fraction, math.inf)
    with repeat(x.emitter, lambda: (rest.value > limit).any()):
        divisor = scale(decompose(b, 1)[0], decompose(rest.value, 1)[1] - (fraction - 1))
        rest.value = select(rest.value > limit, _short_fmod(rest.value, divisor), rest.value)
    return copysign(_short_fmod(rest.value, b), x)
