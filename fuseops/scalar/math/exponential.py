"""Exponentials. Each splits off a power of two, `2**k`, which leaves a small argument for a polynomial."""

from __future__ import annotations

import math
from collections.abc import Callable

from fuseops.scalar.math.coefficients import EXP, EXP2, EXPM1, LN2, ROOTS_OF_TWO, ROOTS_OF_TWO_LOW, STEP_EXP
from fuseops.scalar.math.primitives import (
    Table,
    at_least,
    clamp,
    copysign,
    exponent_bias,
    fma,
    fraction_bits,
    lookup,
    muladd,
    polynomial,
    power_of_two,
    round_product,
    scale,
    scale_by_floor,
)
from fuseops.scalar.value import Value, intrinsic

LOG_2 = math.log(2)
STEPS = len(ROOTS_OF_TWO[64])
"""With a table of roots, `k` is a multiple of `1 / STEPS`. That halves the polynomial, which pays in float64."""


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


def times_root(r: Value, series: Table, index: Value) -> Value:
    """`(1 + r P(r)) 2**(index % STEPS / STEPS)`, with little more error than its last rounding."""
    root = lookup(ROOTS_OF_TWO[r.bits], index)
    return muladd(root, muladd(r, polynomial(r, series), lookup(ROOTS_OF_TWO_LOW[r.bits], index)), root)


def scaled_exp(x: Value, factor: Value | None = None, times: Callable[[Value], Value] = lambda m: m) -> Value:
    """`times(exp(x * factor))` for a linear `times`, where that exponential alone may be just out of range.

    The product is never rounded, because the exponential would magnify that error.
    """
    (high, low), is_stepped = LN2[x.bits], x.bits in STEP_EXP
    k, index = round_product(x if factor is None else x * factor, 1 / LOG_2, STEPS if is_stepped else 1)
    r = muladd(k, -low, muladd(k, -high, x) if factor is None else fma(x, factor, k * -high))
    if is_stepped:
        return scale_by_floor(times(times_root(r, STEP_EXP, index)), k)
    return scale(times(muladd(r, polynomial(r, EXP), 1)), k)


def _curvature(k: Value, r: Value) -> Value:
    """`expm1(x - k log(2)) - head`, for the results of `reduce`."""
    return muladd(r * r, polynomial(r, EXPM1), reduction_tail(k))


def exp(x: Value, precise: bool = False) -> Value:
    """If `precise`, float32 is within 1 ULP rather than 2."""
    if x.emitter.machine.gpu and x.bits == 32 and not precise:
        return intrinsic("exp", x)  # built on the GPU's own instruction, and documented to be within 2 ULP
    return _exp_in_range(clamp(x, -saturation(x) * LOG_2, saturation(x) * LOG_2), precise)


def exp_without_overflow(x: Value) -> Value:
    """`exp`, with the same bits, for an `x` that is too small to overflow."""
    return _exp_in_range(at_least(x, -saturation(x) * LOG_2), precise=False)


def _exp_in_range(x: Value, precise: bool) -> Value:
    if x.bits == 32 and (precise or not x.emitter.machine.fma):
        k, head, r = reduce(x)
        return scale(1 + (head + _curvature(k, r)), k)
    return scaled_exp(x)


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
