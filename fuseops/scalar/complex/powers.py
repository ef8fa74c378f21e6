"""Exponentials, logarithms, roots and powers of complex Values."""

from __future__ import annotations

import math

from fuseops.scalar import math as real
from fuseops.scalar.complex.arithmetic import (
    absolute,
    divide,
    is_accurate,
    is_finite,
    is_inf,
    is_nan,
    is_zero,
    plain_multiply,
    scaled,
    sum_of_squares,
)
from fuseops.scalar.flow import Variable, either, repeat
from fuseops.scalar.math import primitives
from fuseops.scalar.math.exponential import LOG_2
from fuseops.scalar.math.primitives import amend, copysign, decompose, exponent_bias, fma, fraction_bits, muladd
from fuseops.scalar.value import Value, larger, pair, select, smaller

MAX_WHOLE_POWER = 99
"""NumPy takes a power by multiplying, if the exponent is a whole number up to this."""


def largest_exponent(x: Value) -> int:
    """The largest whole number whose exponential is in the range of this float."""
    return int(exponent_bias(x) * LOG_2)


def cis(angle: Value) -> Value:
    """The point on the unit circle."""
    return pair(real.cos(angle), real.sin(angle))


def times_huge_exp(z: Value, x: Value) -> Value:
    """`z * exp(x)`, whose parts may be in range where the exponential is not."""
    limit = largest_exponent(x)
    for _ in range(2):
        is_huge = x > limit
        z, x = select(is_huge, scaled(z, math.exp(limit)), z), select(is_huge, x - limit, x)
    return scaled(z, real.exp(x))


def exp(z: Value) -> Value:
    x, y, turn = z.real, z.imag, cis(z.imag)
    is_phase = ~(x != 0).any()  # as in `exp(1j * angle)`, which is most uses
    size = either(is_phase, lambda: x.constant(1).splat(x.lanes), lambda: real.exp(x))

    def special() -> Value:
        found = times_huge_exp(turn, x)
        at_infinity = select(x > 0, z.constant(complex(math.inf, math.nan)), pair(x.constant(0), copysign(0, y)))
        found = select((abs(x) == math.inf) & ~(abs(y) < math.inf), at_infinity, found)
        return pair(found.real, select(y == 0, y, found.imag))

    return amend(scaled(turn, size), ~(abs(x) <= largest_exponent(x)), special)


def exp2(z: Value) -> Value:
    return exp(scaled(z, LOG_2))


def expm1(z: Value) -> Value:
    turn, half = cis(z.imag), real.sin(z.imag * 0.5)
    return pair(real.expm1(z.real) * turn.real - 2 * half * half, real.exp(z.real) * turn.imag)


def log_size(z: Value) -> Value:
    """`log(abs(z))`. The squares are summed with their rounding errors, so it is accurate near the unit circle too."""
    x, y = abs(z.real), abs(z.imag)
    large, small = larger(x, y), smaller(x, y)
    mantissa, exponent = decompose(large, 0.75)
    is_near = (large >= 0.5) & (large < 0.75)
    a, exponent = select(is_near, large, mantissa), select(is_near, 0, exponent)
    b = real.ldexp(small, -exponent)
    first, second = a * a, b * b
    excess = (first - 1 + second) + (fma(a, a, -first) + fma(b, b, -second))

    def special() -> Value:
        return select(is_inf(z), math.inf, select(is_nan(z), x.constant(math.nan), -math.inf))

    return amend(muladd(exponent, LOG_2, real.log1p(excess) * 0.5), ~is_finite(z) | (large == 0), special)


def log(z: Value) -> Value:
    return pair(log_size(z), real.arctan2(z.imag, z.real))


def log1p(z: Value) -> Value:
    """The sum is rounded first, as in NumPy."""
    return log(pair(z.real + 1, z.imag))


def sqrt(z: Value) -> Value:
    """The larger part comes from a sum in which nothing cancels, and the smaller from that."""
    x, y, square = z.real, z.imag, sum_of_squares(z)

    def from_larger(root: Value) -> Value:
        other = select(root == 0, root, abs(y) / (root + root))
        return pair(select(x < 0, other, root), copysign(select(x < 0, root, other), y))

    def special() -> Value:
        step = fraction_bits(x) + 1
        is_large = (abs(x) > 1) | (abs(y) > 1)
        inside = scaled(z, select(is_large, x.constant(0.25), 4.0**step))
        root = primitives.sqrt((abs(inside.real) + absolute(inside)) * 0.5)
        found = from_larger(root * select(is_large, x.constant(2), 2.0**-step))
        return select(abs(y) == math.inf, pair(x.constant(math.inf), y), found)

    return amend(from_larger(primitives.sqrt((abs(x) + primitives.sqrt(square)) * 0.5)), ~is_accurate(square), special)


def power(base: Value, exponent: Value) -> Value:
    """A constant whole exponent is spelled out. For any other, a vector does only the forms that its lanes need."""
    count, y = exponent.real, exponent.imag
    if y.literal == 0 and count.literal is not None and count.literal in range(-MAX_WHOLE_POWER, MAX_WHOLE_POWER + 1):
        found = _constant_power(base, int(count.literal))
    else:
        is_whole = (y == 0) & (count == primitives.floor(count)) & (abs(count) <= MAX_WHOLE_POWER)
        base = base.splat(max(base.lanes, exponent.lanes))
        found = either((~is_whole).any(), lambda: _any_power(base, exponent), lambda: base)
        found = amend(found, is_whole, lambda: _whole_power(base, select(is_whole, count, 0)))
    of_zero = select(count > 0, base.constant(0), complex(math.nan, math.nan))
    return select(is_zero(exponent), 1, select(is_zero(base), of_zero, found))


def _constant_power(z: Value, count: int) -> Value:
    """NumPy's products, in its order. Its first factor of 1 matters only to infinities and zeros."""
    if count in (1, 2, 3):
        return z if count == 1 else plain_multiply(z, _constant_power(z, count - 1))
    product = z.constant(1)
    for bit in reversed(f"{abs(count):b}"):
        product, z = plain_multiply(product, z) if bit == "1" else product, plain_multiply(z, z)
    return product if count >= 0 else divide(z.constant(1), product)


def _whole_power(z: Value, count: Value) -> Value:
    """`_constant_power`, for a count in each lane."""
    one = z.constant(1).splat(z.lanes)
    product, factor, bits = Variable(one), Variable(z), Variable(abs(count).astype("i4"))
    with repeat(z.emitter, lambda: (bits.value != 0).any()):
        product.value = select(bits.value & 1 != 0, plain_multiply(product.value, factor.value), product.value)
        factor.value = plain_multiply(factor.value, factor.value)
        bits.value >>= 1
    found = amend(product.value, count < 0, lambda: divide(one, product.value))
    for small in (1, 2, 3):
        found = select(count == small, _constant_power(z, small), found)
    return found


def _any_power(base: Value, exponent: Value) -> Value:
    logarithm = log(base)
    product = plain_multiply(exponent, logarithm)
    is_lost = (product.real != product.real) & (product.imag != product.imag)
    return exp(amend(product, is_lost, lambda: _infinite_product(exponent, logarithm)))


def _infinite_product(a: Value, b: Value) -> Value:
    """C99's product where the plain one is all NaN. If a factor or a term is infinite, only the directions count."""

    def direction(z: Value) -> Value:
        parts = (select(is_inf(z), (abs(x) == math.inf).astype(x.dtype), select(x == x, x, 0)) for x in z.parts)
        return pair(*map(copysign, parts, z.parts))

    is_infinite = is_inf(a) | is_inf(b) | is_inf(scaled(a, b.real)) | is_inf(scaled(a, b.imag))
    return scaled(plain_multiply(direction(a), direction(b)), select(is_infinite, a.real.constant(math.inf), math.nan))
