"""Code for the floating-point operations that NumPy defines exactly, down to the sign of a zero."""

from __future__ import annotations

import numpy as np

from fuseops.scalar import math
from fuseops.scalar.half import FLOAT16, is_half
from fuseops.scalar.math.primitives import copysign, decompose
from fuseops.scalar.value import DType, Value, intrinsic, larger, select, smaller


def bits(x: Value) -> Value:
    return x.view(f"i{x.dtype.itemsize}")


def signbit(x: Value) -> Value:
    return bits(x) < 0


def sign(x: Value) -> Value:
    return select(abs(x) > 0, copysign(1.0, x), x + 0.0)  # that of -0.0 is 0.0


def at_least(a: Value, b: Value) -> Value:
    """The maximum, in which NaN wins. Of two zeros the second does, but in float16 the first."""
    return select(b != b, b, larger(b, a)) if a.dtype == FLOAT16 else select(a != a, a, larger(a, b))


def at_most(a: Value, b: Value) -> Value:
    return select(b != b, b, smaller(b, a)) if a.dtype == FLOAT16 else select(a != a, a, smaller(a, b))


def _orders_zeros(x: Value) -> bool:
    """Whether NumPy's extremes are Arm's instructions, for which -0.0 is less than 0.0."""
    return x.emitter.machine.arm and x.dtype.kind == "f" and not is_half(x.dtype)


def maximum(a: Value, b: Value) -> Value:
    return intrinsic("maximum", a, b) if _orders_zeros(a) else at_least(a, b)


def minimum(a: Value, b: Value) -> Value:
    return intrinsic("minimum", a, b) if _orders_zeros(a) else at_most(a, b)


def fmax(a: Value, b: Value) -> Value:
    """The maximum, in which NaN loses."""
    return intrinsic("maxnum", a, b) if _orders_zeros(a) else select(b != b, a, larger(a, b))


def fmin(a: Value, b: Value) -> Value:
    return intrinsic("minnum", a, b) if _orders_zeros(a) else select(b != b, a, smaller(a, b))


def remainder(a: Value, b: Value) -> Value:
    rest = math.fmod(a, b)
    return select(rest == 0, copysign(0.0, b), select((rest < 0) ^ (b < 0), rest + b, rest))


def floor_divide(a: Value, b: Value) -> Value:
    """The quotient that goes with `remainder`, which floor(a / b) is not: 2.0 // 0.2 is 9."""
    rest = math.fmod(a, b)
    near = (a - rest) / b
    near = select((rest != 0) & ((rest < 0) ^ (b < 0)), near - 1, near)
    whole = intrinsic("floor", near)
    whole = select(near - whole > 0.5, whole + 1, whole)
    return select(b == 0, a / b, select(near == 0, copysign(0.0, a / b), whole))


def power(x: Value, y: Value) -> Value:
    if y.literal == 0:
        return x.constant(1)
    if y.literal is not None and math.has_constant_power(y.literal):
        return math.constant_power(x, y.literal)
    return math.power(x, y)


def nextafter(a: Value, toward: Value) -> Value:
    neighbour = select((a < toward) == (a > 0), bits(a) + 1, bits(a) - 1).view(a.dtype)
    moved = select(a == 0, copysign(float(np.finfo(a.dtype).smallest_subnormal), toward), neighbour)
    zero = a.dtype.type(0)  # between two zeros, NumPy before 2.5 keeps a float16's own sign
    unmoved = toward if np.signbit(np.nextafter(zero, -zero)) else a
    return select((a != a) | (toward != toward), a + toward, select(a == toward, unmoved, moved))


def spacing(x: Value) -> Value:
    if x.dtype == FLOAT16:  # for which NumPy steps up, not away from zero
        return select(abs(x) < np.inf, nextafter(x, x.constant(np.inf)) - x, np.nan)
    x = x + 0.0  # either zero steps up
    return select(abs(x) < np.inf, (bits(x) + 1).view(x.dtype) - x, np.nan)


def heaviside(x: Value, at_zero: Value) -> Value:
    return select(x != x, x, select(x == 0, at_zero, (x > 0).astype(x.dtype)))


def fraction(x: Value) -> Value:
    return copysign(select(abs(x) == np.inf, 0.0, x - intrinsic("trunc", x)), x)


def frexp(x: Value) -> tuple[Value, Value]:
    """The exponent of infinity and NaN is the C library's choice: 0, or -1 on Windows."""
    m, e = decompose(x, 1)
    ordinary = abs(e) < np.inf
    exponent = select(ordinary, e + 1, 0)
    if special := int(np.frexp(np.inf)[1]):
        exponent = select(abs(x) < np.inf, exponent, special)
    return select(ordinary, copysign(m * 0.5, x), x), exponent


def cast(x: Value, dtype: DType) -> Value:
    """A float that is negative or too large for a narrow integer wraps, as it does in NumPy on common machines."""
    x = x.widened() if dtype.kind in "iu" else x
    if x.dtype.kind != "f" or dtype.kind not in "iu":
        return x.astype(dtype)
    if dtype == np.uint64:
        return select(x < 0, x.astype("i8").view(dtype), x.astype(dtype))
    return x.astype("i8" if dtype.itemsize == 8 or dtype == np.uint32 else "i4").astype(dtype)
