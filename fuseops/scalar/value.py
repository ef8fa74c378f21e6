"""Typed LLVM values with Python's operators: the language in which ops, math and loop nests are written.

A value has a NumPy dtype and a lane count. Operands of one operation share a dtype, which a Python number takes on.
A one-lane operand is spread over the lanes of the others, so the same code emits scalars and vectors.
A complex value is a `pair` of real ones. It can be moved, selected and cast, and `complex/` has its arithmetic.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from fuseops.scalar.half import FLOAT16, FLOAT32, computed_in, is_half

DType: TypeAlias = np.dtype[Any]
Operand: TypeAlias = "Value | float"
BOOL = np.dtype(bool)

# The fields of a float16, and how they differ from those of a float32.
_EXTRA_BITS = 13
_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL, _INFINITY, _NAN = 0x0400, 0x7C00, 0x7E00


@dataclass(frozen=True)
class Machine:
    """What emitted code may assume of the processor."""

    vector_bytes: int
    fma: bool
    avx512: bool = False
    converts_float16: bool = False
    gpu: bool = False
    """If so, one lane is a thread: it may branch, and float64 is dear."""
    avx2: bool = False
    arm: bool = False


def part_of(dtype: DType) -> DType:
    """The dtype of the real part, in the same byte order."""
    return np.dtype(f"{dtype.byteorder}f{dtype.itemsize // 2}") if dtype.kind == "c" else dtype


def llvm_type(dtype: DType, lanes: int = 1) -> ir.Type:
    """The register type of `lanes` values of `dtype`. A bool is one bit, and a half is an integer."""
    if dtype.kind == "c":
        return ir.LiteralStructType([llvm_type(part_of(dtype), lanes)] * 2)
    if dtype.kind == "f" and not is_half(dtype):
        element = ir.FloatType() if dtype.itemsize == 4 else ir.DoubleType()
    else:
        element = ir.IntType(1 if dtype.kind == "b" else 8 * dtype.itemsize)
    return element if lanes == 1 else ir.VectorType(element, lanes)


def type_suffix(dtype: DType, lanes: int) -> str:
    """How LLVM spells a type in the name of an intrinsic, such as `v16f32`."""
    element = f"f{8 * dtype.itemsize}" if dtype.kind == "f" and not is_half(dtype) else str(llvm_type(dtype))
    return element if lanes == 1 else f"v{lanes}{element}"


@dataclass
class Emitter:
    """Where instructions go, and the processor that they are for."""

    builder: ir.IRBuilder
    machine: Machine

    def constant(self, number: complex, dtype: DTypeLike) -> Value:
        """A one-lane constant. An integer is taken modulo the width of an integer dtype."""
        dtype = np.dtype(dtype)
        if dtype.kind == "c":
            return pair(self.constant(number.real, part_of(dtype)), self.constant(number.imag, part_of(dtype)))
        if is_half(dtype):
            return self.constant(np.array(number, dtype).view("u2").item(), "u2").view(dtype)
        exact = float(np.array(number, dtype)) if dtype.kind == "f" else int(number.real)
        return Value(self, ir.Constant(llvm_type(dtype), exact), dtype)

    def vector(self, numbers: Sequence[float], dtype: DTypeLike) -> Value:
        """A constant with one lane for each number."""
        lanes = [self.constant(number, dtype).ir for number in numbers]
        return Value(self, ir.Constant(ir.VectorType(lanes[0].type, len(lanes)), lanes), np.dtype(dtype))

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        """Call an LLVM intrinsic or a C function by its symbol."""
        module = self.builder.module
        signature = ir.FunctionType(result, [arg.type for arg in args])
        return self.builder.call(module.globals.get(name) or ir.Function(module, signature, name), args)

    def freeze(self, value: Value) -> Value:
        """The value, or some fixed value if it is poison."""
        frozen = ir.Instruction(self.builder.block, value.ir.type, "freeze", [value.ir])
        self.builder._insert(frozen)  # the builder has no method for it
        return value.like(frozen)

    def widen(self, x: Value) -> Value:
        """A half as a float32."""
        if x.dtype != FLOAT16 or not self.machine.converts_float16:
            return _widen(x)
        floats = self.builder.bitcast(x.ir, _half_type(x.lanes))
        return Value(self, self.builder.fpext(floats, llvm_type(FLOAT32, x.lanes)), FLOAT32)

    def narrow(self, x: Value, dtype: DType) -> Value:
        """A float32 as a half."""
        if dtype != FLOAT16 or not self.machine.converts_float16:
            return _narrow(x, dtype)
        floats = self.builder.fptrunc(x.ir, _half_type(x.lanes))
        return Value(self, self.builder.bitcast(floats, llvm_type(dtype, x.lanes)), dtype)


def _half_type(lanes: int) -> ir.Type:
    return ir.HalfType() if lanes == 1 else ir.VectorType(ir.HalfType(), lanes)


def _arithmetic(
    floating: str, signed: str, unsigned: str = "", swap: bool = False
) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        left, right = align(other, self) if swap else align(self, other)
        if is_half(self.dtype):
            return _arithmetic(floating, signed)(left.widened(), right.widened()).astype(self.dtype)
        name = {"f": floating, "i": signed}.get(self.dtype.kind, unsigned or signed)
        return self.like(getattr(self.emitter.builder, name)(left.ir, right.ir))

    return method


def _comparison(symbol: str) -> Callable[[Value, Operand], Value]:
    def method(self: Value, other: Operand) -> Value:
        left, right = (operand.widened() for operand in align(self, other))
        floating = "fcmp_unordered" if symbol == "!=" else "fcmp_ordered"
        name = {"f": floating, "i": "icmp_signed"}.get(left.dtype.kind, "icmp_unsigned")
        return Value(self.emitter, getattr(self.emitter.builder, name)(symbol, left.ir, right.ir), BOOL)

    return method


class Value:
    """One or more lanes of one dtype. Each operator is one machine operation: `//` and `%` truncate, as in C."""

    __slots__ = ("dtype", "emitter", "ir")

    def __init__(self, emitter: Emitter, value: ir.Value, dtype: DType) -> None:
        self.emitter, self.ir, self.dtype = emitter, value, dtype

    @property
    def lanes(self) -> int:
        kind = self.ir.type.elements[0] if self.dtype.kind == "c" else self.ir.type
        return kind.count if isinstance(kind, ir.VectorType) else 1

    @property
    def parts(self) -> tuple[Value, Value]:
        """Those of a complex value."""
        known = getattr(self.ir, "parts", None) or [self.emitter.builder.extract_value(self.ir, i) for i in (0, 1)]
        return Value(self.emitter, known[0], part_of(self.dtype)), Value(self.emitter, known[1], part_of(self.dtype))

    @property
    def real(self) -> Value:
        return self.parts[0]

    @property
    def imag(self) -> Value:
        return self.parts[1]

    @property
    def bits(self) -> int:
        return 8 * self.dtype.itemsize

    @property
    def literal(self) -> float | None:
        """The number, if this is a one-lane constant."""
        number = self.ir.constant if isinstance(self.ir, ir.Constant) else None
        if isinstance(number, int) and is_half(self.dtype):
            return float(np.array(number & 0xFFFF, "u2").view(self.dtype))
        return number if isinstance(number, int | float) else None

    def like(self, value: ir.Value) -> Value:
        """Wrap an LLVM value of this dtype."""
        return Value(self.emitter, value, self.dtype)

    def constant(self, number: complex) -> Value:
        """A one-lane constant of this dtype."""
        return self.emitter.constant(number, self.dtype)

    def splat(self, lanes: int) -> Value:
        """A one-lane value repeated in `lanes` lanes."""
        if self.lanes == lanes:
            return self
        assert self.lanes == 1, "operands have different lane counts"
        if self.dtype.kind == "c":
            return pair(*(part.splat(lanes) for part in self.parts))
        vector = llvm_type(self.dtype, lanes)
        if isinstance(self.ir, ir.Constant):
            spread = ir.FormattedConstant(self.ir.type, f"splat ({self.ir})")
            spread.type = vector  # given a vector type, the constructor would spell out every lane
        else:
            builder, int32 = self.emitter.builder, ir.IntType(32)
            first = builder.insert_element(ir.Constant(vector, ir.Undefined), self.ir, int32(0))
            spread = builder.shuffle_vector(first, first, ir.Constant(ir.VectorType(int32, lanes), [0] * lanes))
        spread.each_lane = self.ir
        return self.like(spread)

    def unsplat(self) -> Value:
        """The one-lane value that `splat` made this from, or else this."""
        return self.like(getattr(self.ir, "each_lane", self.ir))

    def shuffle(self, order: Sequence[int], other: Value | None = None) -> Value:
        """The lanes that `order` picks from this vector followed by `other`."""
        if self.dtype.kind == "c":
            seconds = (self if other is None else other).parts
            return pair(*(part.shuffle(order, second) for part, second in zip(self.parts, seconds, strict=True)))
        if len(order) == 1:
            return self.like(self.emitter.builder.extract_element(self.ir, ir.IntType(32)(order[0])))
        second = self if other is None else other
        return self.like(self.emitter.builder.shuffle_vector(self.ir, second.ir, self.emitter.vector(order, "i4").ir))

    def view(self, dtype: DTypeLike) -> Value:
        """The same bits as another dtype of the same width."""
        dtype = np.dtype(dtype)
        return Value(self.emitter, self.emitter.builder.bitcast(self.ir, llvm_type(dtype, self.lanes)), dtype)

    def astype(self, dtype: DTypeLike) -> Value:
        """C's conversion. A float that the integer dtype cannot hold gives some value, never poison."""
        old, new = self.dtype, np.dtype(dtype)
        if new == old:
            return self
        if old.kind == "c" and new.kind != "c":
            return (self.real != 0) | (self.imag != 0) if new.kind == "b" else self.real.astype(new)
        if new.kind == "c":
            parts = self.parts if old.kind == "c" else (self, self.emitter.constant(0, part_of(new)))
            return pair(*(part.astype(part_of(new)) for part in parts))
        if new.kind == "b":
            return self != 0
        if is_half(old):
            wide = self.emitter.widen(self) if self.literal is None else self.emitter.constant(self.literal, FLOAT32)
            return wide.astype(new)
        if is_half(new):
            return self.emitter.narrow(_round_to_odd(self) if old == np.float64 else self.astype(FLOAT32), new)
        builder, target = self.emitter.builder, llvm_type(new, self.lanes)
        if old.kind == "f" and new.kind != "f":
            raw = (builder.fptosi if new.kind == "i" else builder.fptoui)(self.ir, target)
            return self.emitter.freeze(Value(self.emitter, raw, new))
        if old.kind == "f":
            convert = builder.fpext if new.itemsize > old.itemsize else builder.fptrunc
        elif new.kind == "f":
            convert = builder.sitofp if old.kind == "i" else builder.uitofp
        elif new.itemsize < old.itemsize:
            convert = builder.trunc
        else:
            convert = builder.sext if old.kind == "i" else builder.zext
        return Value(self.emitter, convert(self.ir, target), new)

    def widened(self) -> Value:
        """A half as a float32, and any other value as it is."""
        return self.astype(computed_in(self.dtype))

    def choose(self, if_true: Value | complex, if_false: Value | complex) -> Value:
        """`if_true` in the lanes where this bool holds, else `if_false`. One of the two must be a Value."""
        yes, no = align(if_true, if_false)
        if yes.dtype.kind == "c":
            return pair(*map(self.choose, yes.parts, no.parts))
        lanes = max(self.lanes, yes.lanes)
        return yes.like(yes.emitter.builder.select(self.splat(lanes).ir, yes.splat(lanes).ir, no.splat(lanes).ir))

    def any(self) -> Value:
        """Whether any lane of this bool is true, as one lane."""
        if self.lanes == 1:
            return self
        return self.like(self.emitter.call(f"llvm.vector.reduce.or.v{self.lanes}i1", llvm_type(BOOL), self.ir))

    def __neg__(self) -> Value:
        if is_half(self.dtype):
            return (self.view("u2") ^ 0x8000).view(self.dtype)
        return self.like(self.emitter.builder.fneg(self.ir)) if self.dtype.kind == "f" else 0 - self

    def __abs__(self) -> Value:
        if is_half(self.dtype):
            return (self.view("u2") & 0x7FFF).view(self.dtype)
        return intrinsic("fabs", self) if self.dtype.kind == "f" else select(self < 0, -self, self)

    def __invert__(self) -> Value:
        return self ^ (1 if self.dtype.kind == "b" else -1)

    def __bool__(self) -> bool:
        raise TypeError("a kernel value is not known until the kernel runs: use select(condition, a, b), not `if`")

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __floordiv__, __mod__ = _arithmetic("", "sdiv", "udiv"), _arithmetic("", "srem", "urem")
    __and__ = __rand__ = _arithmetic("", "and_")
    __or__ = __ror__ = _arithmetic("", "or_")
    __xor__ = __rxor__ = _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr", "lshr")
    __lt__, __le__, __gt__, __ge__ = _comparison("<"), _comparison("<="), _comparison(">"), _comparison(">=")
    __eq__, __ne__ = _comparison("=="), _comparison("!=")  # type: ignore[assignment]


def pair(real: Value, imag: Value) -> Value:
    """The complex value with these parts, which are float32 or float64."""
    real, imag = align(real, imag)
    dtype = np.dtype(f"c{2 * real.dtype.itemsize}")
    whole = ir.Constant(llvm_type(dtype, real.lanes), ir.Undefined)
    for index, part in enumerate((real, imag)):
        whole = real.emitter.builder.insert_value(whole, part.ir, index)
    whole.parts = real.ir, imag.ir  # so that a constant part is still known to be one
    return Value(real.emitter, whole, dtype)


def align(*operands: Value | complex) -> list[Value]:
    """The operands as values of one dtype and one lane count."""
    values = [operand for operand in operands if isinstance(operand, Value)]
    first, lanes = values[0], max(value.lanes for value in values)
    if any(value.dtype != first.dtype for value in values):
        raise TypeError(f"operands of dtypes {', '.join(str(v.dtype) for v in values)} need astype() to one dtype")
    return [(x if isinstance(x, Value) else first.constant(x)).splat(lanes) for x in operands]


def intrinsic(name: str, *operands: Operand) -> Value:
    """The LLVM intrinsic `llvm.<name>`, whose operands and result have one type."""
    values = align(*operands)
    first = values[0]
    if is_half(first.dtype):
        return intrinsic(name, *(value.widened() for value in values)).astype(first.dtype)
    symbol = f"llvm.{name}.{type_suffix(first.dtype, first.lanes)}"
    return first.like(first.emitter.call(symbol, first.ir.type, *(value.ir for value in values)))


select = Value.choose


def smaller(a: Value, b: Operand) -> Value:
    """`b` on a tie, and if either is NaN."""
    return select(a < b, a, b)


def larger(a: Value, b: Operand) -> Value:
    return select(a > b, a, b)


def _widen(x: Value) -> Value:
    """A half as a float32, for a processor with no such instruction. It is branch-free, so it vectorises."""
    word = x.view("u2").astype("u4")
    if x.dtype != FLOAT16:
        return (word << 16).view(FLOAT32)
    size = word & 0x7FFF
    subnormal = (size.view("i4").astype(FLOAT32) * 2.0**-24).view("u4")
    normal = (size << _EXTRA_BITS) + _REBIAS
    wide = (size < _SMALLEST_NORMAL).choose(subnormal, (size < _INFINITY).choose(normal, normal + _REBIAS))
    return (wide | (word ^ size) << 16).view(FLOAT32)


def _narrow(x: Value, dtype: DType) -> Value:
    """The same for a float32 as a half, rounded to the nearest and on a tie to the even."""
    word = x.view("u4")
    if dtype != FLOAT16:
        return (x != x).choose(word >> 16 | 0x40, _rounded_shift(word, 16)).astype("u2").view(dtype)
    size = abs(x)
    subnormal = (size + 0.5).view("u4") & 0xFFFF  # the last place of 0.5 is the smallest subnormal
    finite = (size < 2.0**-14).choose(subnormal, _rounded_shift(size.view("u4") - _REBIAS, _EXTRA_BITS))
    short = (size < 2.0**16).choose(finite, (x != x).choose(word.constant(_NAN), _INFINITY))
    return (short | word >> 16 & 0x8000).astype("u2").view(dtype)


def _rounded_shift(word: Value, count: int) -> Value:
    return (word + ((1 << count - 1) - 1) + (word >> count & 1)) >> count


def _round_to_odd(x: Value) -> Value:
    """A float32 that rounds to the same half as this float64 does: its last bit is set if any bit was lost."""
    near = x.astype(FLOAT32)
    back = near.astype(x.dtype)
    return (near.view("u4") - (abs(back) > abs(x)).astype("u4") | (back != x).astype("u4")).view(FLOAT32)
