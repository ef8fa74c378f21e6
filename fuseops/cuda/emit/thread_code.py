"""The code of one GPU thread: the few primitives that a kernel needs, and how NVVM spells them.

The nests are written against `ThreadCode`, so the emulator runs the very kernels that a GPU does.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np
from llvmlite import ir

from fuseops.codegen.code import WORD, Code
from fuseops.scalar.half import FLOAT16, FLOAT32
from fuseops.scalar.memory import from_memory, in_memory, unsigned
from fuseops.scalar.value import DType, Machine, Value, llvm_type, pair, part_of

GPU = Machine(vector_bytes=16, fma=True, gpu=True)
INT32, UINT32 = np.dtype(np.int32), np.dtype(np.uint32)
_GLOBAL, _SHARED = 1, 3  # NVVM's address spaces

_LIBDEVICE = {"sin": "__nv_sin", "cos": "__nv_cos", "tan": "__nv_tan", "llvm.exp.f32": "__nv_expf"}
for _name in ("fabs", "rint", "ceil", "trunc", "copysign"):  # some or all versions of NVVM lack these intrinsics
    _LIBDEVICE |= {f"llvm.{_name}.f32": f"__nv_{_name}f", f"llvm.{_name}.f64": f"__nv_{_name}"}


class ThreadCode(Code, ABC):
    """Every thread of a block must reach each `exchange` and each `barrier`."""

    @abstractmethod
    def thread(self) -> Value:
        """The thread's number in its block, as an int32."""

    @abstractmethod
    def block(self) -> Value:
        """The block's number, as an int32."""

    @abstractmethod
    def barrier(self) -> None:
        """Wait for the block's other threads, whose stores to shared memory are then visible."""

    @abstractmethod
    def exchange_word(self, word: Value, distance: int) -> Value:
        """The uint32 of the thread in this warp whose number is this one's xor `distance`."""

    @abstractmethod
    def global_pointer(self, address: Value, pointee: ir.Type, alignment: int) -> ir.Value:
        """An access through it faults unless the address has this alignment."""

    @abstractmethod
    def shared_pointer(self, offset: Value, pointee: ir.Type) -> ir.Value:
        """A place in the block's shared memory."""

    def exchange(self, value: Value, distance: int) -> Value:
        """`exchange_word`, for any dtype."""
        words = [self.exchange_word(word, distance) for word in _repacked([_bits(value)], 4)]
        return from_memory(_repacked(words, value.dtype.itemsize)[0], value.dtype)

    def read(self, address: Value, dtype: DType, count: int = 1, aligned: bool = True) -> list[Value]:
        """Adjacent elements, in one instruction. If `aligned`, the address is a multiple of their total size."""
        if dtype.kind == "c":
            parts = self.read(address, part_of(dtype), 2 * count, aligned)
            return list(map(pair, parts[::2], parts[1::2]))
        unit, lanes = _carrier(dtype, count)
        alignment = dtype.itemsize * count if aligned else 1
        pointer = self.global_pointer(address, llvm_type(unit, lanes), alignment)
        loaded = Value(self, self.builder.load(pointer, align=alignment), unit)
        words = [loaded.shuffle([lane]) for lane in range(lanes)] if lanes > 1 else [loaded]
        return [from_memory(bits, dtype) for bits in _repacked(words, dtype.itemsize)]

    def write(self, address: Value, values: Sequence[Value], aligned: bool = True) -> None:
        if values[0].dtype.kind == "c":
            values = [part for value in values for part in value.parts]
        unit, lanes = _carrier(values[0].dtype, len(values))
        words = _repacked([_bits(value) for value in values], unit.itemsize)
        stored = ir.Constant(llvm_type(unit, lanes), ir.Undefined)
        for lane, word in enumerate(words):
            stored = self.builder.insert_element(stored, word.ir, ir.IntType(32)(lane)) if lanes > 1 else word.ir
        alignment = unit.itemsize * lanes if aligned else 1
        self.builder.store(stored, self.global_pointer(address, stored.type, alignment), align=alignment)

    def read_shared(self, offset: Value, dtype: DType) -> Value:
        if dtype.kind == "c":
            return pair(*(self.read_shared(offset + start, part_of(dtype)) for start in (0, dtype.itemsize // 2)))
        unit = unsigned(dtype.itemsize)
        return from_memory(Value(self, self.builder.load(self.shared_pointer(offset, llvm_type(unit))), unit), dtype)

    def write_shared(self, offset: Value, value: Value) -> None:
        for index, part in enumerate(value.parts if value.dtype.kind == "c" else [value]):
            bits = _bits(part).ir
            self.builder.store(bits, self.shared_pointer(offset + part.dtype.itemsize if index else offset, bits.type))


def _bits(value: Value) -> Value:
    return in_memory(value).view(unsigned(value.dtype.itemsize))


def _carrier(dtype: DType, count: int) -> tuple[DType, int]:
    """The integers that carry adjacent elements to and from memory, and how many. PTX has vectors of up to four."""
    size = dtype.itemsize * count
    unit = max(dtype.itemsize, min(size, 4))
    return unsigned(unit), size // unit


def _repacked(parts: list[Value], size: int) -> list[Value]:
    """The bits of some unsigned integers, lowest first, as integers of another size."""
    old, new = parts[0].dtype.itemsize, unsigned(size)
    if old >= size:
        return [(part >> 8 * byte if byte else part).astype(new) for part in parts for byte in range(0, old, size)]
    groups = [parts[start : start + size // old] for start in range(0, len(parts), size // old)]
    joined = [group[0].astype(new) for group in groups]
    for index, group in enumerate(groups):
        for place, part in enumerate(group[1:], 1):
            joined[index] |= part.astype(new) << 8 * old * place
    return joined


class _Builder(ir.IRBuilder):  # type: ignore[misc]
    """NVVM and ptxas contract `a * b + c` unless each step names its rounding. And NVVM predates `fneg`."""

    def _rounded(self, name: str, a: ir.Value, b: ir.Value) -> ir.Value:
        symbol = f"llvm.nvvm.{name}.rn.{'f' if a.type == ir.FloatType() else 'd'}"
        return Code(self, GPU).call(symbol, a.type, a, b)

    def fadd(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self._rounded("add", a, b)

    def fsub(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self._rounded("add", a, self.fneg(b))

    def fmul(self, a: ir.Value, b: ir.Value) -> ir.Value:
        return self._rounded("mul", a, b)

    def fneg(self, a: ir.Value) -> ir.Value:
        return super().fsub(a.type(-0.0), a)


class NvvmCode(ThreadCode):
    """Code for a GPU of this compute capability, which is added to the end of `block`."""

    def __init__(self, block: ir.Block, capability: tuple[int, int], shared_bytes: int) -> None:
        super().__init__(_Builder(block), GPU)
        self._capability = capability
        if shared_bytes:
            kind = ir.ArrayType(ir.IntType(8), shared_bytes)
            self._shared = ir.GlobalVariable(block.module, kind, "fuseops_shared", _SHARED)
            self._shared.initializer, self._shared.align = kind(ir.Undefined), WORD.itemsize

    def thread(self) -> Value:
        return Value(self, self.call("llvm.nvvm.read.ptx.sreg.tid.x", llvm_type(INT32)), INT32)

    def block(self) -> Value:
        return Value(self, self.call("llvm.nvvm.read.ptx.sreg.ctaid.x", llvm_type(INT32)), INT32)

    def barrier(self) -> None:
        self.call("llvm.nvvm.barrier0", ir.VoidType())

    def exchange_word(self, word: Value, distance: int) -> Value:
        int32 = ir.IntType(32)
        everyone, butterfly, last_lane = int32(-1), int32(3), int32(31)
        result = ir.LiteralStructType([int32, ir.IntType(1)])
        pair = self.call("llvm.nvvm.shfl.sync.i32", result, everyone, butterfly, word.ir, int32(distance), last_lane)
        return word.like(self.builder.extract_value(pair, 0))

    def global_pointer(self, address: Value, pointee: ir.Type, alignment: int) -> ir.Value:
        return self.builder.inttoptr(address.ir, pointee.as_pointer(_GLOBAL))

    def shared_pointer(self, offset: Value, pointee: ir.Type) -> ir.Value:
        start = self.builder.bitcast(self._shared, ir.IntType(8).as_pointer(_SHARED))
        return self.builder.bitcast(self.builder.gep(start, [offset.ir]), pointee.as_pointer(_SHARED))

    def call(self, name: str, result: ir.Type, *args: ir.Value) -> ir.Value:
        return super().call(_LIBDEVICE.get(name, name), result, *args)

    def freeze(self, value: Value) -> Value:
        """NVVM has no `freeze`, and PTX defines every conversion."""
        return value

    def widen(self, x: Value) -> Value:
        return self._converted("cvt.f32.f16", "=f,h", x, FLOAT32) if x.dtype == FLOAT16 else super().widen(x)

    def narrow(self, x: Value, dtype: DType) -> Value:
        if dtype != FLOAT16 and self._capability < (8, 0):
            return super().narrow(x, dtype)
        return self._converted(f"cvt.rn.{'f16' if dtype == FLOAT16 else 'bf16'}.f32", "=h,f", x, dtype)

    def _converted(self, instruction: str, registers: str, x: Value, dtype: DType) -> Value:
        signature = ir.FunctionType(llvm_type(dtype), [x.ir.type])
        return Value(self, self.builder.asm(signature, f"{instruction} $0, $1;", registers, [x.ir], False), dtype)
