"""Code for NumPy's integer operations: they wrap, never trap, and round quotients down."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from fuseops.scalar.flow import Variable, either, repeat
from fuseops.scalar.math.primitives import as_bits, muladd
from fuseops.scalar.value import Value, align, intrinsic, larger, select, smaller


def magnitude(x: Value) -> Value:
    """|x| as an unsigned integer, which holds that of the most negative value too."""
    return as_bits(abs(x))


def sign(x: Value) -> Value:
    return smaller(larger(x, -1) if x.dtype.kind == "i" else x, 1)


def _divide_unsigned(a: Value, b: Value) -> Value:
    """a // b for b > 0. No processor divides vectors of integers, so the quotient comes from floats."""
    if b.literal is not None and (a.bits < 64 or int(b.literal).bit_count() == 1):
        return a // b  # LLVM multiplies or shifts
    if a.emitter.machine.gpu:
        return a // b
    if b.literal is None and b.lanes < a.lanes and not (a.emitter.machine.avx512 and a.bits >= 32):
        return _divide_by_one_number(a, b)
    if a.bits < 64:
        return _divide_short(a, b)
    if not a.emitter.machine.avx512:  # which alone converts vectors of 64-bit integers
        return a // b
    return either((a >= 1 << 50).any(), lambda: _divide_long(a, b), lambda: _divide_short(a, b))


def _divide_by_one_number(a: Value, b: Value) -> Value:
    """The top half of `a` times a fixed-point `1 / b`, which LLVM hoists, is at most one too small."""
    builder, double = a.emitter.builder, ir.VectorType(ir.IntType(2 * a.bits), a.lanes)
    factors = (builder.zext(x.ir, double) for x in align(a, b.constant(-1) // b))
    estimate = a.like(builder.trunc(builder.lshr(builder.mul(*factors), double([a.bits] * a.lanes)), a.ir.type))
    return estimate + (a - estimate * b >= b).astype(a.dtype)


def _divide_short(a: Value, b: Value) -> Value:
    """For an `a` that is at least three bits shorter than a float's mantissa."""
    floats = "f4" if a.bits < 32 else "f8"
    if b.lanes >= a.lanes:
        return (a.astype(floats) / b.astype(floats)).astype(a.dtype)
    inverse = 1 / b.astype(floats)  # which LLVM hoists. No rounding takes (a + 1/2) / b as far as an integer
    return muladd(a.astype(floats), inverse, inverse * 0.5).astype(a.dtype)


def _divide_long(a: Value, b: Value) -> Value:
    """The reciprocal is low by more than all the roundings add, so each estimate is too.

    The first is good to 49 bits, and the second leaves at most one `b`.
    """
    low = (1 - 2.0**-50) / b.astype("f8")
    first = (a.astype("f8") * low).astype(a.dtype)
    rest = a - first * b
    second = (rest.astype("f8") * low).astype(a.dtype)
    return first + second + (rest - second * b >= b).astype(a.dtype)


def _unless_zero(divisor: Value, result: Value) -> Value:
    """The result, or 0. Unlike a condition, a mask of one lane is cheap to spread."""
    return result & -(divisor != 0).astype(result.dtype)


def _truncated_quotient(a: Value, b: Value) -> Value:
    quotient = _divide_unsigned(magnitude(a), magnitude(select(b == 0, 1, b))).view(a.dtype)
    return select((a < 0) ^ (b < 0), -quotient, quotient)


def floor_divide(a: Value, b: Value) -> Value:
    """With the divisor's sign moved to the dividend `n`, the floor of a negative `n / |b|` is `~(~n // |b|)`."""
    flip = -(b < 0).astype(a.dtype)
    n = (a ^ flip) - flip
    negative = -(n & (a ^ flip) < 0).astype(a.dtype)  # not where negating the least integer wraps
    size = as_bits(a).constant(abs(b.literal)) if b.literal else magnitude(select(b == 0, 1, b))
    quotient = _divide_unsigned(as_bits(n ^ negative), size).view(a.dtype) ^ negative
    return _unless_zero(b, quotient)


def remainder(a: Value, b: Value) -> Value:
    return _unless_zero(b, a - floor_divide(a, b) * b)


def wrapped(index: Value, count: Value) -> Value:
    """The remainder for a positive `count`. It divides only if some index is more than one period away."""
    near = select(index < 0, index + count, select(index < count, index, index - count))
    is_far = (as_bits(near) >= as_bits(count)).any()
    return either(is_far, lambda: remainder(index, count), lambda: near, likely=False)


def fmod(a: Value, b: Value) -> Value:
    return _unless_zero(b, a - _truncated_quotient(a, b) * b)


def reciprocal(x: Value) -> Value:
    """NumPy converts 1.0 / x, so the result for zero is what its vector loop makes of an infinity."""
    with np.errstate(all="ignore"):
        at_zero = int(np.reciprocal(np.zeros(64, x.dtype))[0])
    return select(magnitude(x) == 1, x, select(x == 0, x.constant(at_zero), 0))


def power(base: Value, exponent: Value) -> Value:
    """By squaring. The tracer checks that no exponent is negative."""
    if exponent.literal is not None:
        result = base.constant(1)
        for bit in f"{int(exponent.literal):b}":
            result = result * result * base if bit == "1" else result * result
        return result
    base = align(base, exponent)[0]
    product, square, rest = Variable(base.constant(1).splat(base.lanes)), Variable(base), Variable(as_bits(exponent))
    with repeat(base.emitter, lambda: (rest.value != 0).any()):
        product.value = select(rest.value & 1 != 0, product.value * square.value, product.value)
        square.value *= square.value
        rest.value >>= 1
    return product.value


def left_shift(x: Value, count: Value) -> Value:
    return select(as_bits(count) < x.bits, x << (count & (x.bits - 1)), 0)


def right_shift(x: Value, count: Value) -> Value:
    if x.dtype.kind == "i":
        return x >> select(as_bits(count) < x.bits, count, x.bits - 1)
    return select(count < x.bits, x >> (count & (x.bits - 1)), 0)


def _gcd(a: Value, b: Value) -> Value:
    x, y = (Variable(magnitude(value)) for value in align(a, b))
    with repeat(a.emitter, lambda: (y.value != 0).any()):
        x.value, y.value = select(y.value == 0, x.value, y.value), fmod(x.value, y.value)
    return x.value


def gcd(a: Value, b: Value) -> Value:
    return _gcd(a, b).view(a.dtype)


def lcm(a: Value, b: Value) -> Value:
    return (floor_divide(magnitude(a), _gcd(a, b)) * magnitude(b)).view(a.dtype)


def bit_count(x: Value) -> Value:
    return intrinsic("ctpop", magnitude(x))
