"""The arithmetic and the order of complex Values. Each formula is NumPy's own, so it has NumPy's special cases."""

from __future__ import annotations

import math

from fuseops.scalar.math.algebraic import hypot
from fuseops.scalar.math.primitives import amend, copysign, exponent_bias, fraction_bits, muladd, sqrt
from fuseops.scalar.value import Value, intrinsic, pair, select


def add(a: Value, b: Value) -> Value:
    return pair(a.real + b.real, a.imag + b.imag)


def subtract(a: Value, b: Value) -> Value:
    return pair(a.real - b.real, a.imag - b.imag)


def negative(z: Value) -> Value:
    return pair(-z.real, -z.imag)


def conjugate(z: Value) -> Value:
    return pair(z.real, -z.imag)


def scaled(z: Value, factor: Value | float) -> Value:
    """Each part times a real number."""
    return pair(z.real * factor, z.imag * factor)


def multiply(a: Value, b: Value) -> Value:
    """The product of NumPy's arrays, which fuses one term of each part if the processor can."""
    return pair(muladd(a.real, b.real, -(a.imag * b.imag)), muladd(a.real, b.imag, a.imag * b.real))


def plain_multiply(a: Value, b: Value) -> Value:
    """The product of Python's numbers, of NumPy's scalars and of its powers, which rounds every term."""
    return pair(a.real * b.real - a.imag * b.imag, a.real * b.imag + a.imag * b.real)


def _smith(z: Value) -> tuple[Value, Value, Value]:
    """Whether the real part is the larger, the smaller over the larger, and `|z|**2` over the larger."""
    if z.imag.unsplat().literal == 0:  # a real divisor, whose ratio takes no division
        return z.emitter.constant(True, bool), z.imag * copysign(1, z.real), z.real
    is_flat = abs(z.real) >= abs(z.imag)
    large, small = select(is_flat, z.real, z.imag), select(is_flat, z.imag, z.real)
    ratio = small / large
    return is_flat, ratio, large + small * ratio


def _as_fraction(a: Value, b: Value) -> tuple[Value, Value]:
    """`a / b` over a real denominator, by Smith's method, which squares nothing, and so keeps to the range."""
    is_flat, ratio, size = _smith(b)
    along, across = select(is_flat, 1, ratio), select(is_flat, ratio, 1)
    return pair(a.real * along + a.imag * across, a.imag * along - a.real * across), size


def divide(a: Value, b: Value) -> Value:
    numerator, size = _as_fraction(a, b)
    return amend(scaled(numerator, 1 / size), is_zero(b), lambda: scaled(a, math.inf))


def python_divide(a: Value, b: Value) -> Value:
    """Python divides each part where NumPy multiplies by a reciprocal. It has no special cases."""
    return _over(*_as_fraction(a, b))


def reciprocal(z: Value) -> Value:
    is_flat, ratio, size = _smith(z)
    return pair(select(is_flat, 1, ratio) / size, -select(is_flat, ratio, 1) / size)


def absolute(z: Value) -> Value:
    """`hypot`, which has to scale the parts only if their squares leave the range."""
    square = sum_of_squares(z)
    return amend(sqrt(square), ~(is_accurate(square) | is_zero(z)), lambda: hypot(z.real, z.imag))


def sum_of_squares(z: Value) -> Value:
    return muladd(z.real, z.real, z.imag * z.imag)


def is_accurate(square: Value) -> Value:
    """Whether a sum of squares is finite, and has lost nothing to underflow."""
    return (square > 2.0 ** (fraction_bits(square) - exponent_bias(square))) & (square < math.inf)


def squared_size(z: Value) -> Value:
    """`abs(z) ** 2`, in which an infinite part outweighs NaN."""
    square = sum_of_squares(z)
    return amend(square, square != square, lambda: select(is_inf(z), math.inf, square))


def size_beside(z: Value, bound: Value) -> Value:
    """A number that is on the same side of `bound` as `abs(z)` is. Nearly always the squares tell which."""
    margin, square = 2.0 ** (4 - fraction_bits(bound)), sum_of_squares(z)
    limit = select((bound > 0) & is_accurate(bound * bound * 2), bound * bound, math.nan)
    is_inside, is_outside = square < limit * (1 - margin), square > limit * (1 + margin)
    return amend(select(is_inside, bound.constant(0), math.inf), ~(is_inside | is_outside), lambda: absolute(z))


def sign(z: Value) -> Value:
    """`z / |z|`, or 0. An infinity along one axis gives that axis."""
    size, x, y = absolute(z), z.real, z.imag

    def special() -> Value:
        wide, tall = abs(x) == math.inf, abs(y) == math.inf
        unit = pair(select(wide, copysign(1, x), 0), select(tall, copysign(1, y), 0))
        unit = select(wide & tall, z.constant(complex(math.nan, math.nan)), unit)
        half = scaled(z, 0.5)
        return select(is_inf(z) | (size == 0), unit, _over(half, absolute(half)))

    return amend(_over(z, size), (size == 0) | (size == math.inf), special)


def _over(z: Value, size: Value) -> Value:
    return pair(z.real / size, z.imag / size)


def rint(z: Value) -> Value:
    return pair(intrinsic("rint", z.real), intrinsic("rint", z.imag))


def is_zero(z: Value) -> Value:
    return (z.real == 0) & (z.imag == 0)


def is_nan(z: Value) -> Value:
    return (z.real != z.real) | (z.imag != z.imag)


def is_inf(z: Value) -> Value:
    return (abs(z.real) == math.inf) | (abs(z.imag) == math.inf)


def is_finite(z: Value) -> Value:
    return (abs(z.real) < math.inf) & (abs(z.imag) < math.inf)


def equal(a: Value, b: Value) -> Value:
    return (a.real == b.real) & (a.imag == b.imag)


def less(a: Value, b: Value) -> Value:
    """By the real parts, and then by the imaginary ones. It is false if any is NaN."""
    return (a.real < b.real) & (a.imag == a.imag) & (b.imag == b.imag) | (a.real == b.real) & (a.imag < b.imag)


def less_equal(a: Value, b: Value) -> Value:
    return less(a, b) | equal(a, b)
