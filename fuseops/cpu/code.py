"""Control flow and memory access, for writing whole native functions out of Values. An address is an int64."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from fuseops.scalar.value import BOOL, Emitter, Operand, Value, llvm_type, type_suffix

WORD = np.dtype(np.int64)
_INT32 = ir.IntType(32)


class Variable:
    """A mutable local, which LLVM keeps in a register."""

    def __init__(self, first: Value) -> None:
        self._first, self._builder = first, first.emitter.builder
        with self._builder.goto_entry_block():
            self._slot = self._builder.alloca(first.ir.type)
        self.value = first

    @property
    def value(self) -> Value:
        return self._first.like(self._builder.load(self._slot))

    @value.setter
    def value(self, new: Value) -> None:
        self._builder.store(new.ir, self._slot)


class Code(Emitter):
    """The body of a native function that takes words and returns a word."""

    def word(self, number: Operand) -> Value:
        return number if isinstance(number, Value) else self.constant(number, WORD)

    def variable(self, first: Operand) -> Variable:
        return Variable(self.word(first))

    def stack(self, size: Value | int) -> Value:
        """The address of `size` bytes on the stack, aligned to a cache line."""
        if isinstance(size, Value):
            slot = self.builder.alloca(ir.IntType(8), size.ir)
        else:
            with self.builder.goto_entry_block():
                slot = self.builder.alloca(ir.IntType(8), size)
        slot.align = 64
        return Value(self, self.builder.ptrtoint(slot, llvm_type(WORD)), WORD)

    def when(self, condition: Value, likely: bool | None = None) -> AbstractContextManager[None]:
        return self.builder.if_then(condition.ir, likely)

    def branch(self, condition: Value) -> AbstractContextManager[Any]:
        """Gives two context managers: the block for a true condition, and the block for a false one."""
        return self.builder.if_else(condition.ir)

    @contextmanager
    def repeat(self, condition: Callable[[], Value]) -> Iterator[None]:
        """A while loop. LLVM is told to leave its shape alone, which saves compile time."""
        builder, module = self.builder, self.builder.module
        test, body, done = (builder.append_basic_block(name) for name in ("while", "do", "done"))
        builder.branch(test)
        builder.position_at_end(test)
        builder.cbranch(condition().ir, body, done)
        builder.position_at_end(body)
        yield
        hints = map(module.add_metadata, (["llvm.loop.unroll.disable"], ["llvm.loop.isvectorized", _INT32(1)]))
        loop = ir.MDValue(module, [], str(len(module.metadata)))
        loop.operands = (loop, *hints)
        builder.branch(test).set_metadata("llvm.loop", loop)
        builder.position_at_end(done)

    @contextmanager
    def count(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """A loop over `range(start, stop, step)`, for a positive step."""
        index = self.variable(start)
        with self.repeat(lambda: index.value < stop):
            yield index.value
            index.value += step

    def finish(self, result: Operand = 0) -> None:
        self.builder.ret(self.word(result).ir)

    def invoke(self, function: str | Value, *args: Operand) -> Value:
        """Call a C function, by symbol or address. Narrow the result if the function returns less than a word."""
        word, values = llvm_type(WORD), [self.word(arg).ir for arg in args]
        if isinstance(function, str):
            return Value(self, self.call(function, word, *values), WORD)
        signature = ir.FunctionType(word, [value.type for value in values])
        return Value(self, self.builder.call(self.pointer(function, signature), values), WORD)

    def pointer(self, address: Value, pointee: ir.Type, offset: Operand = 0) -> ir.Value:
        start = self.builder.inttoptr(address.ir, ir.IntType(8).as_pointer())
        return self.builder.bitcast(self.builder.gep(start, [self.word(offset).ir]), pointee.as_pointer())

    def load(
        self, address: Value, offset: Operand = 0, dtype: DTypeLike = WORD, lanes: int = 1, mask: Value | None = None
    ) -> Value:
        """Adjacent values at any alignment. Lanes outside `mask` are not read, and are zero."""
        dtype = np.dtype(dtype)
        if dtype == BOOL:
            return self.load(address, offset, np.uint8, lanes, mask) != 0
        kind = llvm_type(dtype, lanes)
        pointer = self.pointer(address, kind, offset)
        if mask is None:
            return Value(self, self.builder.load(pointer, align=1), dtype)
        name, zero = f"llvm.masked.load.{type_suffix(dtype, lanes)}.p0", self.constant(0, dtype).splat(lanes)
        return zero.like(self.call(name, kind, pointer, _INT32(1), mask.ir, zero.ir))

    def store(self, address: Value, offset: Operand, value: Operand, mask: Value | None = None) -> None:
        value = in_memory(self.word(value))
        pointer = self.pointer(address, value.ir.type, offset)
        if mask is None:
            self.builder.store(value.ir, pointer, align=1)
        else:
            name = f"llvm.masked.store.{type_suffix(value.dtype, value.lanes)}.p0"
            self.call(name, ir.VoidType(), value.ir, pointer, _INT32(1), mask.ir)


def in_memory(value: Value) -> Value:
    """The value as it is stored: a bool takes a byte."""
    return value.astype(np.uint8) if value.dtype == BOOL else value
