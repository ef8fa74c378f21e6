"""The few operations whose best form depends on the processor. The math is written once, in terms of these.

Each AVX-512 form has a portable twin that gives the same bits, so a result does not depend on the lane count.
Approximate instructions, such as `vrcp14`, have no such twin and are not used.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir

from fuseops.scalar.value import Operand, Value, align, intrinsic, llvm_type, select, type_suffix

Table: TypeAlias = Mapping[int, Sequence[float]]
"""Constants for each float width, in bits."""

_INT32 = ir.IntType(32)
_CURRENT_ROUNDING = _INT32(4)
_MANTISSA_MODE = _INT32(0b1111)  # vgetmant: a result in [0.75, 1.5), or NaN for a negative number


def fraction_bits(x: Value) -> int:
    return int(np.finfo(x.dtype).nmant)


def exponent_bias(x: Value) -> int:
    return int(np.finfo(x.dtype).maxexp) - 1


def as_bits(x: Value) -> Value:
    return x.view(f"u{x.dtype.itemsize}")


def fma(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c` with an exact product. Slow on a processor with no such instruction."""
    x, y, z = align(a, b, c)
    if x.bits == 32 and not x.emitter.machine.fma:
        return (x.astype("f8") * y.astype("f8") + z.astype("f8")).astype("f4")
    return intrinsic("fma", x, y, z)


def muladd(a: Operand, b: Operand, c: Operand) -> Value:
    """`a * b + c`, fused if the processor can. `llvm.fmuladd` would be free to fuse at one lane count only."""
    x, y, z = align(a, b, c)
    return fma(x, y, z) if x.emitter.machine.fma else x * y + z


def polynomial(x: Value, table: Table) -> Value:
    """The polynomial whose coefficients, lowest power first, the table gives for this width."""
    return _evaluate(x, table[x.bits])


def _evaluate(x: Value, terms: Sequence[Operand]) -> Value:
    """Horner's rule is one chain, which stalls the processor if long. So high terms, whose errors matter little, pair."""
    chained = 3
    high = terms[chained:]
    if len(high) > 4:
        pairs = [muladd(x, high[i + 1], high[i]) if i + 1 < len(high) else high[i] for i in range(0, len(high), 2)]
        terms = [*terms[:chained], _evaluate(x * x, pairs)]
    total = align(terms[-1], x)[0]
    for term in reversed(terms[:-1]):
        total = muladd(total, x, term)
    return total


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def copysign(magnitude: Operand, sign: Value) -> Value:
    return intrinsic("copysign", magnitude, sign)


def sign_bit(x: Value) -> Value:
    return as_bits(x) & (1 << x.bits - 1)


def flip_sign(x: Value, bit: Value) -> Value:
    """`-x` where the top bit of the integer `bit` is set. Its other bits must be clear."""
    return (as_bits(x) ^ bit).view(x.dtype)


def at_most(x: Value, limit: Operand) -> Value:
    """The minimum, or NaN if `x` is NaN. In this form it is one x86 instruction."""
    return select(x > limit, limit, x)


def at_least(x: Value, limit: Operand) -> Value:
    return select(x < limit, limit, x)


def clamp(x: Value, low: float, high: float) -> Value:
    return at_most(at_least(x, low), high)


def _shifter(x: Value) -> float:
    """A sum with this number has no bits below 1, so it is rounded to an integer, which its low bits hold."""
    return 1.5 * 2.0 ** fraction_bits(x)


def nearest_integer(x: Value, factor: float = 1.0) -> tuple[Value, Value]:
    """`x * factor`, rounded, as a float and in the low bits of an integer. It must be under 2**22 (float32) or 2**51."""
    shifted = x + _shifter(x) if factor == 1 else muladd(x, factor, _shifter(x))
    return shifted - _shifter(x), as_bits(shifted)


def power_of_two(k: Value) -> Value:
    """`2**k` for a whole float `k`, if that is a normal number. Otherwise, some value."""
    return (as_bits(k + (_shifter(k) + exponent_bias(k))) << fraction_bits(k)).view(k.dtype)


def scale(x: Value, k: Value) -> Value:
    """`x * 2**k`, rounded once, for a whole float `k`. Both `2**(k / 2)` and `x * 2**(k / 2)` must be in range."""
    x, k = align(x, k)
    if _has_avx512(x):
        return _avx512("scalef", x, k)
    both = as_bits(k + (_shifter(k) + 2 * exponent_bias(k)))
    half = both >> 1
    return x * (half << fraction_bits(k)).view(k.dtype) * ((both - half) << fraction_bits(k)).view(k.dtype)


def ldexp(x: Value, n: Value) -> Value:
    """`x * 2**n`, rounded once, for any float and any integer."""
    x, k = align(x, n.astype(x.dtype))
    if _has_avx512(x):
        return _avx512("scalef", x, k)
    steps = []
    for _ in range(3):
        steps.append(clamp(k, 1 - exponent_bias(x), exponent_bias(x)))
        k = k - steps[-1]
    for step in reversed(steps):  # largest last: if an earlier product rounds, the result is zero anyway
        x = x * power_of_two(step)
    return x


def decompose(x: Value) -> tuple[Value, Value]:
    """`m` in [0.75, 1.5) and a whole float `e`, with `x = m * 2**e`.

    Where `log(x)` is not finite, `e` equals it, and `m` is 1 if it is infinite.
    """
    if _has_avx512(x):
        m = _avx512("getmant", x, _MANTISSA_MODE)
        return m, _avx512("getexp", x) - _avx512("getexp", m)
    fraction, bias = fraction_bits(x), exponent_bias(x)
    subnormal = x < 2.0 ** (1 - bias)
    # Adding half a binade carries into the exponent field exactly if the mantissa is 1.5 or more.
    carried = as_bits(select(subnormal, x * 2.0**fraction, x)) + (1 << fraction - 1)
    m = ((carried & (1 << fraction) - 1) + as_bits(x.constant(0.75))).view(x.dtype)
    shifted = ((carried >> fraction) | as_bits(x.constant(_shifter(x)))).view(x.dtype)
    e = shifted - select(subnormal, x.constant(_shifter(x) + bias + fraction), _shifter(x) + bias)
    return m, select(x > 0, select(x < math.inf, e, x), select(x == 0, x.constant(-math.inf), math.nan))


def _has_avx512(x: Value) -> bool:
    """One lane never does, because the auto-vectoriser cannot widen an x86 intrinsic."""
    return x.emitter.machine.avx512 and x.lanes * x.bits >= 128


def _avx512(name: str, x: Value, *others: Value | ir.Constant) -> Value:
    """An unmasked AVX-512 instruction, once for each register that `x` fills."""
    width = x.lanes * x.bits
    if width > 512:
        low, high = (
            _avx512(name, x.shuffle(half), *(y.shuffle(half) if isinstance(y, Value) else y for y in others))
            for half in (range(x.lanes // 2), range(x.lanes // 2, x.lanes))
        )
        return low.shuffle(range(x.lanes), high)
    args = [x.ir, *(y.ir if isinstance(y, Value) else y for y in others), x.ir, ir.IntType(max(8, x.lanes))(-1)]
    if width == 512:
        args.append(_CURRENT_ROUNDING)
    symbol = f"llvm.x86.avx512.mask.{name}.{'ps' if x.bits == 32 else 'pd'}.{width}"
    return x.like(x.emitter.call(symbol, x.ir.type, *args))


def slow_path(result: Value, rare: Value, name: str, *operands: Value) -> Value:
    """`result`, but the C library's double-precision function `name` of the operands in the lanes that are `rare`.

    This is the only branch in the math, and its only use of a library.
    """
    result, *arguments = align(result, *operands)
    builder = result.emitter.builder
    before = builder.block
    with builder.if_then(rare.any().ir, likely=False):
        function = _lane_loop(name, result, len(arguments))
        patched = select(rare, result.like(builder.call(function, [x.ir for x in arguments])), result)
        inside = builder.block
    merged = builder.phi(result.ir.type)
    merged.add_incoming(result.ir, before)
    merged.add_incoming(patched.ir, inside)
    return result.like(merged)


def _lane_loop(name: str, like: Value, arity: int) -> ir.Function:
    """A function, kept out of line, that calls the C library for each lane."""
    module, kind, double = like.emitter.builder.module, like.ir.type, ir.DoubleType()
    symbol = f"fuseops.{name}.{type_suffix(like.dtype, like.lanes)}"
    if symbol in module.globals:
        return module.globals[symbol]
    library = module.globals.get(name) or ir.Function(module, ir.FunctionType(double, [double] * arity), name)
    function = ir.Function(module, ir.FunctionType(kind, [kind] * arity), symbol)
    function.linkage = "internal"
    for attribute in ("noinline", "cold", "nounwind", "optsize"):  # optsize keeps the loop rolled
        function.attributes.add(attribute)
    entry = function.append_basic_block()
    builder = ir.IRBuilder(entry)

    def call(scalars: Sequence[ir.Value]) -> ir.Value:
        return builder.fptrunc(builder.call(library, [builder.fpext(x, double) for x in scalars]), llvm_type(like.dtype))

    if like.lanes == 1:
        builder.ret(call(function.args))
        return function
    loop, done = function.append_basic_block(), function.append_basic_block()
    builder.branch(loop)
    builder.position_at_end(loop)
    lane, partial = builder.phi(_INT32), builder.phi(kind)
    filled = builder.insert_element(partial, call([builder.extract_element(x, lane) for x in function.args]), lane)
    following = builder.add(lane, _INT32(1))
    for phi, first, later in ((lane, _INT32(0), following), (partial, function.args[0], filled)):
        phi.add_incoming(first, entry)
        phi.add_incoming(later, loop)
    builder.cbranch(builder.icmp_unsigned("<", following, _INT32(like.lanes)), loop, done)
    builder.position_at_end(done)
    builder.ret(filled)
    return function
