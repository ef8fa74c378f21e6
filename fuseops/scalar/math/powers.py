"""Powers. These magnify rounding errors, so numbers are carried as pairs: a float and what its rounding lost."""

from __future__ import annotations

import math
from typing import NamedTuple

from fuseops.scalar.math.coefficients import (
    POWER_EXP2,
    POWER_LOG2,
    POWER_LOG2_0,
    POWER_LOG2_1,
    RECIPROCAL_LOGS,
    RECIPROCAL_LOGS_LOW,
    RECIPROCALS,
)
from fuseops.scalar.math.exponential import STEPS, saturation, times_root
from fuseops.scalar.math.primitives import (
    amend,
    decompose,
    flip_sign,
    floor,
    fma,
    lookup,
    muladd,
    polynomial,
    round_product,
    scale_by_floor,
    sign_bit,
    sqrt,
)
from fuseops.scalar.value import Operand, Value, select

_LARGEST_CONSTANT = 16
"""Up to this exponent, repeated squaring is several times faster than `power`."""


class _Pair(NamedTuple):
    """The sum `high + low`, where `low` is much the smaller. None is an exact zero."""

    high: Value
    low: Value | None = None

    def times(self, other: _Pair) -> _Pair:
        high = self.high * other.high
        low = fma(self.high, other.high, -high)
        if other is self:
            return _Pair(high, low if self.low is None else muladd(self.high + self.high, self.low, low))
        for a, b in ((self, other), (other, self)):
            low = low if b.low is None else muladd(a.high, b.low, low)
        return _Pair(high, low)

    def rounded(self) -> Value:
        """The sum. Where `high` is zero or infinite, `low` means nothing and is left out."""
        if self.low is None:
            return self.high
        return select(abs(self.low) < abs(self.high), self.high + self.low, self.high)


def _reciprocal(x: Value) -> _Pair:
    high = 1 / x
    return _Pair(high, fma(-high, x, 1) * high)


def _exact_muladd(a: Value, b: Value, c: Operand) -> tuple[Value, Value]:
    """`a * b + c` and its rounding error, if the product is no larger than the result."""
    high = fma(a, b, c)
    return high, fma(a, b, c - high)


def _log2(x: Value) -> tuple[Value, Value]:
    """`log2|x|` as a sum, with enough extra bits for an exponent that takes `x` to the edge of overflow."""
    m, e = decompose(x, 1)
    _, index = round_product(m, len(RECIPROCALS[x.bits]) - 1)
    r = fma(m, lookup(RECIPROCALS[x.bits], index), -1)
    # log2(1 + r) = r (c0 + r (c1 + r P(r))), where each bracket is a pair, but float32 can do without the inner one.
    (c0, c0_low), (c1, c1_low) = POWER_LOG2_0[x.bits], POWER_LOG2_1[x.bits]
    inner, inner_low = _exact_muladd(r, polynomial(r, POWER_LOG2), c1)
    outer, outer_low = _exact_muladd(r, inner, c0)
    outer_low += muladd(r, inner_low + c1_low if x.bits == 64 else c1_low, c0_low)
    high, low = _exact_muladd(r, outer, e + lookup(RECIPROCAL_LOGS[x.bits], index))
    return high, low + muladd(r, outer_low, lookup(RECIPROCAL_LOGS_LOW[x.bits], index))


def _is_integer(x: Value) -> Value:
    return floor(x) == x


def power(x: Value, y: Value) -> Value:
    """`2**(y log2(x))`. The error before the last rounding is so small that a representable result is exact."""
    high, low = _log2(x)
    k, index = round_product(y, high + low, steps=STEPS)
    r = muladd(y, low, fma(y, high, -k))
    result = scale_by_floor(times_root(r, POWER_EXP2, index), k)
    in_range = abs(k) < saturation(x)

    def special() -> Value:
        exponent = y * high
        saturated = select(exponent > 0, math.inf, select(exponent < 0, 0, exponent))
        magnitude = select((abs(x) == 1) | (y == 0), 1, select(in_range, result, saturated))
        whole = _is_integer(y)
        signed = flip_sign(magnitude, select(whole & ~_is_integer(y * 0.5), sign_bit(x), 0))
        return select(~whole & (x < 0) & (x > -math.inf), math.nan, signed)

    return amend(result, ~(in_range & (x > 0)), special)


def has_constant_power(n: float) -> bool:
    """Whether `constant_power` has a form for this exponent that is much faster than `power`."""
    if not 0 < abs(n) <= _LARGEST_CONSTANT:
        return False
    return n % 1 == 0 or (n % 1 == 0.5 and n > -2)  # lower halves lose too much near underflow


def constant_power(x: Value, n: float) -> Value:
    """`power(x, n)` for an exponent that is known now."""
    if not has_constant_power(n):
        return power(x, x.constant(n))
    whole, half = divmod(int(2 * abs(n)), 2)
    if half:
        x = select(x == -math.inf, math.inf, x + 0.0)  # unlike sqrt, pow ignores the sign of zero and infinity
    # These few round so seldom that they need no pairs.
    if n in (-2, -1, -0.5):
        root = 1 / (sqrt(x) if half else x)
        return root * root if n == -2 else root
    if n in (1.5, 3):
        return x * (sqrt(x) if half else x * x)
    if n == 4:
        square = x * x
        return square * square
    # Inverting first keeps every partial product in range when the result is.
    factor = _Pair if n > 0 else _reciprocal
    factors = [_integer_power(factor(x), whole)] if whole else []
    factors += [factor(sqrt(x))] if half else []
    return (factors[0].times(factors[1]) if len(factors) == 2 else factors[0]).rounded()


def _integer_power(x: _Pair, n: int) -> _Pair:
    if n == 1:
        return x
    root = _integer_power(x, n // 2)
    square = root.times(root)
    return square.times(x) if n % 2 else square
