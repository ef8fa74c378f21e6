"""Exponentials. Each splits off a power of two, `2**k`, which leaves a small argument for a polynomial."""

from __future__ import annotations

import math

from fuseops.scalar.math.coefficients import EXP, EXP2, EXPM1, LN2
from fuseops.scalar.math.primitives import (
    at_least,
    clamp,
    copysign,
    exponent_bias,
    fraction_bits,
    muladd,
    polynomial,
    power_of_two,
    round_product,
    scale,
)
from fuseops.scalar.value import Value, intrinsic

LOG_2 = math.log(2)


def saturation(x: Value) -> int:
    """An `n` for which `2**n` overflows and `2**-n` rounds to zero."""
    return exponent_bias(x) + fraction_bits(x) + 2


def negligible(x: Value) -> int:
    """An `n` for which `2**n` is a normal number, but vanishes beside 1."""
    return -2 * fraction_bits(x)


def reduce(x: Value) -> tuple[Value, Value, Value]:
    """`k`, `head` and `r`: `x - k log(2)` rounds to `r`, and is `head + reduction_tail(k)` to twice the precision."""
    high, low = LN2[x.bits]
    k, _ = round_product(x, 1 / LOG_2)
    head = muladd(k, -high, x)
    return k, head, muladd(k, -low, head)


def reduction_tail(k: Value) -> Value:
    return k * -LN2[k.bits][1]


def small_exp(r: Value) -> Value:
    """`exp(r)` for `|r| <= log(2) / 2`."""
    return muladd(r, polynomial(r, EXP), 1)


def _curvature(k: Value, r: Value) -> Value:
    """`expm1(x - k log(2)) - head`, for the results of `reduce`."""
    return muladd(r * r, polynomial(r, EXPM1), reduction_tail(k))


def exp(x: Value, precise: bool = False) -> Value:
    """If `precise`, float32 is within 1 ULP rather than 2. Without FMA, float64 needs that form to stay within 1."""
    if x.emitter.machine.gpu and x.bits == 32 and not precise:
        return intrinsic("exp", x)  # built on the GPU's own instruction, and documented to be within 2 ULP
    limit = saturation(x) * LOG_2
    k, head, r = reduce(clamp(x, -limit, limit))
    if precise or not x.emitter.machine.fma:
        return scale(1 + (head + _curvature(k, r)), k)
    return scale(small_exp(r), k)


def exp2(x: Value) -> Value:
    x = clamp(x, -saturation(x), saturation(x))
    k, _ = round_product(x)
    r = x - k
    return scale(muladd(r, polynomial(r, EXP2), 1), k)


def expm1(x: Value) -> Value:
    """`2**k (exp(r) - 2**-k)`. The terms that cancel are summed first, which is exact when they do."""
    k, head, r = reduce(clamp(x, negligible(x) * LOG_2, saturation(x) * LOG_2))
    leading = head + (1 - power_of_two(at_least(-k, negligible(x))))
    return copysign(scale(leading + _curvature(k, r), k), x)
