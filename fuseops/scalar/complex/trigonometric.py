"""The hyperbolic and trigonometric functions of complex Values, and their inverses. Each is the other, turned."""

from __future__ import annotations

import math

from fuseops.scalar import math as real
from fuseops.scalar.complex.arithmetic import absolute, is_inf
from fuseops.scalar.complex.powers import cis, largest_exponent, log_size, sqrt, times_huge_exp
from fuseops.scalar.math.exponential import LOG_2
from fuseops.scalar.math.primitives import amend, copysign, fraction_bits, muladd
from fuseops.scalar.value import Value, pair, select


def _swapped(z: Value) -> Value:
    """The mirror image in the diagonal. An odd function of `iz`, over `i`, is that function between two of these."""
    return pair(z.imag, z.real)


def _hyperbolic(z: Value, is_odd: bool) -> Value:
    """`sinh` or `cosh`. Far from the imaginary axis each is half an exponential."""
    x, y, turn, limit = z.real, z.imag, cis(z.imag), largest_exponent(z.real)

    def combined(odd: Value, even: Value) -> Value:
        first, second = (odd, even) if is_odd else (even, odd)
        return pair(first * turn.real, second * turn.imag)

    def special() -> Value:
        half = x.constant(math.exp(limit) / 2)
        found = select(abs(x) > limit, times_huge_exp(combined(copysign(half, x), half), abs(x) - limit), plain)
        first = select((abs(x) == math.inf) & ~(abs(y) < math.inf), math.inf, found.real)
        if is_odd:
            return pair(select((x == 0) & (first != first), x, first), select(y == 0, y, found.imag))
        second = select(y == 0, copysign(0, x) * y, found.imag)
        return pair(first, select((x == 0) & (first != first), 0, second))

    plain = combined(real.sinh(x), real.cosh(x))
    return amend(plain, ~((abs(x) <= limit) & (abs(y) < math.inf)), special)


def sinh(z: Value) -> Value:
    return _hyperbolic(z, is_odd=True)


def cosh(z: Value) -> Value:
    return _hyperbolic(z, is_odd=False)


def tanh(z: Value) -> Value:
    """The denominator is a sum of squares, so nothing cancels near a pole."""
    x, y, turn = z.real, z.imag, cis(z.imag)
    odd, sine_cosine = real.sinh(x), turn.real * turn.imag
    bottom, is_far = muladd(odd, odd, turn.real * turn.real), abs(x) > largest_exponent(x) // 2

    def special() -> Value:
        decay = real.exp(-abs(x))
        found = select(is_far, pair(copysign(1, x), 4 * sine_cosine * decay * decay), plain)
        has_no_angle = ~(abs(y) < math.inf)
        first = select(has_no_angle & (abs(x) < math.inf), select(x == 0, x, math.nan), found.real)
        return pair(first, select((y == 0) | (has_no_angle & (abs(x) == math.inf)), copysign(0, y), found.imag))

    plain = pair(odd * real.cosh(x) / bottom, sine_cosine / bottom)
    return amend(plain, is_far | (bottom != bottom), special)


def sin(z: Value) -> Value:
    return _swapped(sinh(_swapped(z)))


def cos(z: Value) -> Value:
    return cosh(pair(-z.imag, z.real))


def tan(z: Value) -> Value:
    return _swapped(tanh(_swapped(z)))


def _is_huge(z: Value) -> Value:
    """Whether 1 vanishes beside `z`, or a part is NaN."""
    limit = 2.0 ** (fraction_bits(z.real) + 1)
    return ~((abs(z.real) < limit) & (abs(z.imag) < limit))


def _inverse(z: Value, is_sine: bool) -> Value:
    """The real part of `arcsin` or `arccos`, and the imaginary part of `arcsin`.

    They come from the roots of `1 - z` and `1 + z`, which put the signed zeros on the right side of each cut.
    """
    x, y = z.real, z.imag
    left, right = sqrt(pair(1 - x, -y)), sqrt(pair(1 + x, y))
    if is_sine:
        angle = real.arctan2(x, left.real * right.real - left.imag * right.imag)
    else:
        angle = 2 * real.arctan2(left.real, right.real)

    def special() -> Value:
        height = select((x == 0) & (y != y), 1, abs(y))
        return pair(real.arctan2(*(x, height)[:: 1 if is_sine else -1]), copysign(log_size(z) + LOG_2, y))

    size = real.arcsinh(left.real * right.imag - left.imag * right.real)
    return amend(pair(angle, copysign(size, y)), _is_huge(z), special)


def arcsin(z: Value) -> Value:
    return _inverse(z, is_sine=True)


def arccos(z: Value) -> Value:
    angle, size = _inverse(z, is_sine=False).parts
    return pair(angle, -size)


def arcsinh(z: Value) -> Value:
    return _swapped(arcsin(_swapped(z)))


def arccosh(z: Value) -> Value:
    angle, size = _inverse(z, is_sine=False).parts
    return pair(abs(size), copysign(angle, z.imag))


def arctanh(z: Value) -> Value:
    x, y = abs(z.real), z.imag
    gap = 1 - x
    size = real.log1p(4 * x / muladd(gap, gap, y * y)) * 0.25
    angle = real.arctan2(y + y, muladd(gap, 1 + x, -(y * y))) * 0.5
    is_at_pole = (gap == 0) & (abs(y) < 2.0 ** -fraction_bits(x))

    def special() -> Value:
        radius = absolute(pair(x * 0.5, y * 0.5))
        far = select(is_inf(z) | (x == 0), 0, x / radius / radius * 0.25)
        quarter = select((y != y) | ((x != x) & (abs(y) < math.inf)), math.nan, copysign(math.pi / 2, y))
        return select(is_at_pole, pair((LOG_2 - real.log(abs(y))) * 0.5, angle), pair(far, quarter))

    found = amend(pair(size, angle), _is_huge(z) | is_at_pole, special)
    return pair(copysign(found.real, z.real), found.imag)


def arctan(z: Value) -> Value:
    return _swapped(arctanh(_swapped(z)))
