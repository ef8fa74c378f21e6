"""The few operations whose best form depends on the processor. The math is written once, in terms of these.

Each AVX-512 form has a portable twin that gives the same bits, so a result does not depend on the lane count.
Approximate instructions, such as `vrcp14`, have no such twin and are not used. Only `has_pieces` lets the processor
choose between formulas, and it answers alike for every lane count.
"""

from __future__ import annotations

import hashlib
import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

import numpy as np
from llvmlite import ir

from fuseops.scalar.flow import Variable, either, repeat
from fuseops.scalar.value import DType, Emitter, Operand, Value, align, intrinsic, llvm_type, select, type_suffix

Table: TypeAlias = Mapping[int, Sequence[float]]
"""Constants for each float width, in bits."""
Pieces: TypeAlias = Mapping[int, tuple[float, float, int, Sequence[Sequence[float]]]]
"""For each float width, what `piecewise` needs."""

_INT32 = ir.IntType(32)
_CURRENT_ROUNDING = _INT32(4)
_MANTISSA_MODES = {1.0: 0b0100, 0.75: 0b1111}  # for vgetmant: what a negative number gives, and the least result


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


def odd_series(x: Value, table: Table) -> Value:
    """`x + x**3 P(x**2)`."""
    z = x * x
    return muladd(x * z, polynomial(z, table), x)


def _evaluate(x: Value, terms: Sequence[Operand]) -> Value:
    """Horner's rule is one chain, which stalls the processor if long. So the high terms, which err little, pair up."""
    chained = 3
    high = terms[chained:]
    if len(high) > 4:
        pairs = [muladd(x, high[i + 1], high[i]) if i + 1 < len(high) else high[i] for i in range(0, len(high), 2)]
        terms = [*terms[:chained], _evaluate(x * x, pairs)]
    total = align(terms[-1], x)[0]
    for term in reversed(terms[:-1]):
        total = muladd(total, x, term)
    return total


def has_pieces(x: Value, pieces: Pieces) -> bool:
    """Whether `piecewise` is the fast way, as it is where a table fits one register."""
    return x.emitter.machine.avx512 and x.bits in pieces


def piecewise(x: Value, pieces: Pieces) -> Value:
    """An odd function that levels off, by one of several polynomials. The top bits of `|x| + offset` choose which."""
    limit, offset, octave_bits, (centres, *rows) = pieces[x.bits]
    a = at_most(abs(x), limit)
    index = as_bits(a + offset) >> fraction_bits(x) - octave_bits
    r, total = a - lookup(centres, index), lookup(rows[-1], index)
    for row in reversed(rows[:-1]):
        total = muladd(total, r, lookup(row, index))
    return copysign(total, x)


def sqrt(x: Value) -> Value:
    return intrinsic("sqrt", x)


def floor(x: Value) -> Value:
    return intrinsic("floor", x)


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


def _shifted(count: Value, like: Value) -> Value:
    """The float `count + _shifter`, for a small count. AVX2 cannot convert 64-bit integers in any other way."""
    return (count | as_bits(like.constant(_shifter(like)))).view(like.dtype)


def round_product(x: Value, factor: Operand = 1.0, steps: int = 1) -> tuple[Value, Value]:
    """The multiple of `1 / steps` nearest `x * factor`, and an integer whose low bits count those steps.

    `steps` is a power of two. The count must be under 2**22 in float32, and 2**51 in float64.
    """
    shifter = _shifter(x) / steps
    shifted = muladd(x, factor, shifter)
    return shifted - shifter, as_bits(shifted)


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


def scale_by_floor(x: Value, k: Value) -> Value:
    """`scale(x, floor(k))`."""
    return scale(x, k if _has_avx512(align(x, k)[0]) else floor(k))


def scale_normal(x: Value, k: Value) -> Value:
    """A cheaper `scale`, for when `2**k` is a normal number."""
    return scale(x, k) if _has_avx512(align(x, k)[0]) else x * power_of_two(k)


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


def decompose(x: Value, least: float) -> tuple[Value, Value]:
    """`m` in [least, 2 least) and a whole float `e`, with `x = m * 2**e`. `least` is 0.75 or 1.

    Where `log(x)` is not finite, `e` equals it, and `m` is finite unless that is NaN. If `least` is 1, the sign of `x`
    is ignored.
    """
    if _has_avx512(x):
        m, e = _avx512("getmant", x, mode=_MANTISSA_MODES[least]), _avx512("getexp", x)
        return m, e if least == 1 else e - _avx512("getexp", m)
    x, fraction, bias = abs(x) if least == 1 else x, fraction_bits(x), exponent_bias(x)
    subnormal, start = x < 2.0 ** (1 - bias), as_bits(x.constant(least))
    # The addition carries into the exponent field exactly if the mantissa is 2 least or more.
    carried = as_bits(select(subnormal, x * 2.0**fraction, x)) + (as_bits(x.constant(1)) - start)
    m = ((carried & (1 << fraction) - 1) + start).view(x.dtype)
    shifted = _shifted(carried >> fraction, x)
    e = shifted - select(subnormal, x.constant(_shifter(x) + bias + fraction), _shifter(x) + bias)
    return m, select(x > 0, select(x < math.inf, e, x), select(x == 0, x.constant(-math.inf), math.nan))


def normal_exponent(x: Value) -> tuple[Value, Value]:
    """The `e` of `decompose(x, 0.75)`, and `2**-e`, at less cost, if `x` is positive and both are normal numbers."""
    fraction, bias = fraction_bits(x), exponent_bias(x)
    biased = (as_bits(x) + (1 << fraction - 1)) >> fraction
    return _shifted(biased, x) - (_shifter(x) + bias), ((2 * bias - biased) << fraction).view(x.dtype)


def lookup(table: Sequence[float], index: Value) -> Value:
    """`table[index % len(table)]`, as floats of the index's width. The table fills one or two AVX-512 registers."""
    permutes = _has_avx512(index) or (index.emitter.machine.avx2 and index.bits == 32 and index.lanes >= 8)
    return (_permute if permutes else _load_each)(table, index, np.dtype(f"f{index.dtype.itemsize}"))


def _permute(table: Sequence[float], index: Value, dtype: DType) -> Value:
    """A pick from one register costs about as much as 1.5 additions, and one from two registers as 3."""
    emitter, full, half = index.emitter, index.emitter.machine.vector_bytes // dtype.itemsize, len(table) // 2
    if len(table) > full and not emitter.machine.avx512:
        is_upper = (index << index.bits - half.bit_length()).view("i4") < 0
        return select(is_upper, _permute(table[half:], index, dtype), _permute(table[:half], index, dtype))
    first, *second = (emitter.vector(table[start : start + full], dtype) for start in range(0, len(table), full))
    name = f"vpermi2var.{_packed(index)}" if second else "permvar.sf" if index.bits == 32 else "permvar.df"
    symbol = f"llvm.x86.avx512.{name}.512" if emitter.machine.avx512 else "llvm.x86.avx2.permps"

    def pick(part: Value) -> Value:
        if part.lanes > full:
            return _by_halves(pick, part)
        operands = [first, part.shuffle([i % part.lanes for i in range(full)]), *second]
        return first.like(emitter.call(symbol, first.ir.type, *(x.ir for x in operands))).shuffle(range(part.lanes))

    return pick(index)


def _load_each(table: Sequence[float], index: Value, dtype: DType) -> Value:
    emitter, builder = index.emitter, index.emitter.builder
    element = llvm_type(dtype)
    kind = ir.ArrayType(element, len(table))
    name = f"fuseops_table_{hashlib.sha256(np.array(table, dtype).tobytes()).hexdigest()[:16]}"  # so uses share it
    array = builder.module.globals.get(name) or ir.GlobalVariable(builder.module, kind, name)
    array.initializer, array.global_constant, array.unnamed_addr = kind(list(table)), True, True
    array.linkage = "private"
    positions = (index & len(table) - 1).ir
    if index.lanes == 1:
        return Value(emitter, builder.load(builder.gep(array, [_INT32(0), positions], inbounds=True)), dtype)
    found = ir.Constant(llvm_type(dtype, index.lanes), ir.Undefined)
    for lane in map(_INT32, range(index.lanes)):
        entry = builder.gep(array, [_INT32(0), builder.extract_element(positions, lane)], inbounds=True)
        found = builder.insert_element(found, builder.load(entry), lane)
    return Value(emitter, found, dtype)


def _has_avx512(x: Value) -> bool:
    return x.emitter.machine.avx512 and x.lanes * x.bits >= 128


def _packed(x: Value) -> str:
    return "ps" if x.bits == 32 else "pd"


def _by_halves(function: Callable[..., Value], *operands: Value) -> Value:
    lanes = range(operands[0].lanes)
    halves = lanes[: len(lanes) // 2], lanes[len(lanes) // 2 :]
    low, high = (function(*(x.shuffle(half) for x in operands)) for half in halves)
    return low.shuffle(lanes, high)


def _avx512(name: str, *operands: Value, mode: int | None = None) -> Value:
    """An unmasked AVX-512 instruction, once for each register that the operands fill."""
    x = operands[0]
    width = x.lanes * x.bits
    if width > 512:
        return _by_halves(lambda *halves: _avx512(name, *halves, mode=mode), *operands)
    args = [y.ir for y in operands] + ([] if mode is None else [_INT32(mode)])
    args += [x.ir, ir.IntType(max(8, x.lanes))(-1)] + ([_CURRENT_ROUNDING] if width == 512 else [])
    return x.like(x.emitter.call(f"llvm.x86.avx512.mask.{name}.{_packed(x)}.{width}", x.ir.type, *args))


def amend(result: Value, rare: Value, special: Callable[[], Value]) -> Value:
    """`select(rare, special(), result)`, where a vector with no rare lane skips the work."""
    return either(rare.any(), lambda: select(rare, special(), result), lambda: result, likely=False)


def regions(x: Value, condition: Value, inside: Callable[[], Value], outside: Callable[[], Value]) -> Value:
    """`select(condition, inside(), outside())`, where a vector skips a side with no lanes. Each is like `x`."""
    first = either(condition.any(), inside, lambda: x)
    return either((~condition).any(), lambda: select(condition, first, outside()), lambda: first)


def slow_path(result: Value, rare: Value, name: str, x: Value) -> Value:
    """`result`, but the C library's function `name` of the float64 `x` in the lanes that are `rare`.

    This is the math's only use of a library.
    """
    symbol = name if x.lanes == 1 else _lane_loop(name, x).name
    return amend(result, rare, lambda: x.like(x.emitter.call(symbol, x.ir.type, x.ir)))


def _lane_loop(name: str, like: Value) -> ir.Function:
    """A function, kept out of line, that calls the C library for each lane."""
    module, kind = like.emitter.builder.module, like.ir.type
    symbol = f"fuseops.{name}.{type_suffix(like.dtype, like.lanes)}"
    if symbol in module.globals:
        return module.globals[symbol]
    function = ir.Function(module, ir.FunctionType(kind, [kind]), symbol)
    function.linkage = "internal"
    for attribute in ("noinline", "cold", "nounwind", "optsize"):
        function.attributes.add(attribute)
    inside = Emitter(ir.IRBuilder(function.append_basic_block()), like.emitter.machine)
    lanes, lane = Variable(Value(inside, function.args[0], like.dtype)), Variable(inside.constant(0, "i4"))
    with repeat(inside, lambda: lane.value < like.lanes):
        found = inside.call(name, kind.element, inside.builder.extract_element(lanes.value.ir, lane.value.ir))
        lanes.value = like.like(inside.builder.insert_element(lanes.value.ir, found, lane.value.ir))
        lane.value += 1
    inside.builder.ret(lanes.value.ir)
    return function
