"""Control flow, memory access, masks and atomics, for writing whole native functions out of Values.

A *word* is an int64, and an address is a word.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import NamedTuple

import numpy as np
from llvmlite import ir
from numpy.typing import DTypeLike

from fuseops.scalar.flow import Variable, repeat
from fuseops.scalar.memory import from_alternating, from_memory, in_memory
from fuseops.scalar.value import BOOL, Emitter, Machine, Operand, Value, llvm_type, part_of, smaller, type_suffix

WORD = np.dtype(np.int64)
Block = AbstractContextManager[None]
"""The code that is emitted inside it runs only in some cases."""
_INT32 = ir.IntType(32)


class Address(int):
    """A place in this process. Code names it by a symbol, and so stays valid in a process where it has moved."""

    base: int
    """The start of the object that it is in. LLVM takes different bases for objects that do not overlap."""

    def __new__(cls, base: int, offset: int = 0) -> Address:
        address = super().__new__(cls, base + offset)
        address.base = base
        return address

    def __add__(self, offset: int) -> Address:
        return Address(self.base, self - self.base + offset) if isinstance(offset, int) else NotImplemented


class Linked(NamedTuple):
    """A function of numbers in an LLVM module of its own. It takes and gives a bool as a byte."""

    name: str
    text: str
    symbols: dict[str, int]
    """Where the functions that it calls are in this process."""
    cost: int
    is_total: bool
    """Whether it is harmless on any numbers: it has no loop that might not end, and reads no table."""


class Module(ir.Module):  # type: ignore[misc]
    """Functions, and the symbols that stand for their Addresses."""

    def __init__(self) -> None:
        super().__init__(context=ir.Context())
        self.symbols: dict[int, ir.GlobalVariable] = {}
        self.linked: dict[str, Linked] = {}
        """The functions of other modules that it calls."""

    def symbol(self, base: int) -> ir.GlobalVariable:
        if base not in self.symbols:
            self.symbols[base] = ir.GlobalVariable(self, ir.ArrayType(ir.IntType(8), 0), f"place{len(self.symbols)}")
            self.symbols[base].storage_class = "dso_local"  # on Arm, a table of addresses may be out of reach
        return self.symbols[base]


def _for_parts(mask: Value | None) -> Value | None:
    """The mask of complex lanes, for their parts in memory."""
    return None if mask is None else mask.shuffle([lane // 2 for lane in range(2 * mask.lanes)])


class Code(Emitter):
    """The body of a native function that takes words and returns a word."""

    active: Value | None = None
    """The lanes that hold elements, or None if all do. The others are padding."""

    @contextmanager
    def masked(self, active: Value | None) -> Iterator[None]:
        """Around the ops of a step in which only some lanes may hold elements."""
        outer, self.active = self.active, active
        try:
            yield
        finally:
            self.active = outer

    def constant(self, number: complex, dtype: DTypeLike) -> Value:
        if not isinstance(number, Address):
            return super().constant(number, dtype)
        base = self.builder.ptrtoint(self.builder.module.symbol(number.base), llvm_type(WORD))
        return Value(self, base, WORD) + (number - number.base)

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

    def when(self, condition: Value, likely: bool | None = None) -> Block:
        return self.builder.if_then(condition.ir, likely)

    def branch(self, condition: Value) -> AbstractContextManager[tuple[Block, Block]]:
        """Gives two context managers: the block for a true condition, and the block for a false one."""
        return self.builder.if_else(condition.ir)

    def repeat(self, condition: Callable[[], Value]) -> Block:
        return repeat(self, condition)

    @contextmanager
    def count(self, start: Operand, stop: Operand, step: Operand = 1) -> Iterator[Value]:
        """A loop over `range(start, stop, step)`, for a positive step."""
        index = self.variable(start)
        with self.repeat(lambda: index.value < stop):
            yield index.value
            index.value += step

    def finish(self, result: Operand = 0) -> None:
        self.builder.ret(self.word(result).ir)

    def define(self, name: str, body: Callable[..., None], parameters: int) -> None:
        """Add a function to the module. `body` gets a Code and the parameters, and ends each path with `finish`."""
        function = self.add_to(self.builder.module, self.machine, name, body, parameters)
        function.linkage = "internal"
        function.attributes.add("noinline")  # or each caller gets a copy to optimise

    @classmethod
    def add_to(
        cls, module: Module, machine: Machine, name: str, body: Callable[..., None], parameters: int
    ) -> ir.Function:
        word = llvm_type(WORD)
        function = ir.Function(module, ir.FunctionType(word, [word] * parameters), name)
        code = cls(ir.IRBuilder(function.append_basic_block("entry")), machine)
        body(code, *(Value(code, arg, WORD) for arg in function.args))
        return function

    def address(self, name: str) -> Value:
        """The address of a function that `define` added."""
        return Value(self, self.builder.ptrtoint(self.builder.module.globals[name], llvm_type(WORD)), WORD)

    def invoke(self, function: str | Operand, *args: Operand) -> Value:
        """Call a function by name or by address. Narrow the result if the function returns less than a word."""
        word, values = llvm_type(WORD), [self.word(arg).ir for arg in args]
        if isinstance(function, str):
            return Value(self, self.call(function, word, *values), WORD)
        signature = ir.FunctionType(word, [value.type for value in values])
        return Value(self, self.builder.call(self.pointer(self.word(function), signature), values), WORD)

    def pointer(self, address: Operand, pointee: ir.Type, offset: Operand = 0) -> ir.Value:
        start = self.builder.inttoptr(self.word(address).ir, ir.IntType(8).as_pointer())
        return self.builder.bitcast(self.builder.gep(start, [self.word(offset).ir]), pointee.as_pointer())

    def load(
        self, address: Operand, offset: Operand = 0, dtype: DTypeLike = WORD, lanes: int = 1, mask: Value | None = None
    ) -> Value:
        """Adjacent values at any alignment. Lanes outside `mask` are not read, and are zero."""
        dtype = np.dtype(dtype)
        if dtype.kind == "c":
            return from_alternating(self.load(address, offset, part_of(dtype), 2 * lanes, _for_parts(mask)))
        if dtype == BOOL or not dtype.isnative:
            return from_memory(self.load(address, offset, f"u{dtype.itemsize}", lanes, mask), dtype)
        kind = llvm_type(dtype, lanes)
        pointer = self.pointer(address, kind, offset)
        if mask is None:
            return Value(self, self.builder.load(pointer, align=1), dtype)
        name, zero = f"llvm.masked.load.{type_suffix(dtype, lanes)}.p0", self.constant(0, dtype).splat(lanes)
        return zero.like(self.call(name, kind, pointer, _INT32(1), mask.ir, zero.ir))

    def load_words(self, address: Value, count: int) -> list[Value]:
        """Adjacent words. It emits half as much as a `load` for each, which shortens a first call."""
        builder, word = self.builder, llvm_type(WORD)
        start = builder.inttoptr(address.ir, word.as_pointer())
        return [Value(self, builder.load(builder.gep(start, [word(index)]), align=1), WORD) for index in range(count)]

    def store(self, address: Operand, offset: Operand, value: Operand, mask: Value | None = None) -> None:
        value = self.word(value)
        value, mask = in_memory(value), _for_parts(mask) if value.dtype.kind == "c" else mask
        pointer = self.pointer(address, value.ir.type, offset)
        if mask is None:
            self.builder.store(value.ir, pointer, align=1)
        else:
            name = f"llvm.masked.store.{type_suffix(value.dtype, value.lanes)}.p0"
            self.call(name, ir.VoidType(), value.ir, pointer, _INT32(1), mask.ir)

    def stream(self, address: Value, offset: Operand, value: Value) -> None:
        """Store an aligned vector past the caches. The next atomic operation makes it visible to other threads."""
        value = in_memory(value)
        size = min(value.lanes * value.dtype.itemsize, self.machine.vector_bytes)
        self.assembly("")  # The barriers keep LLVM from merging this store with a plain one in another branch.
        store = self.builder.store(value.ir, self.pointer(address, value.ir.type, offset), align=size)
        store.set_metadata("nontemporal", self.builder.module.add_metadata([_INT32(1)]))
        self.assembly("")

    def prefetch(self, address: Value, size: int, write: bool) -> None:
        """Ask for `size` bytes to be brought into the first-level cache. Any address is harmless."""
        for line in range(0, size, 64):
            pointer = self.pointer(address, ir.IntType(8), line)
            self.call("llvm.prefetch.p0", ir.VoidType(), pointer, _INT32(int(write)), _INT32(3), _INT32(1))

    def first_lanes(self, count: Value, lanes: int, itemsize: int) -> Value:
        """The mask of the first `count` lanes, in the form that suits elements of `itemsize` bytes."""
        dtype = f"i{min(itemsize, WORD.itemsize)}"
        return self.vector(range(lanes), dtype) < smaller(count, lanes).astype(dtype)

    def first_where(self, mask: Value, values: Value) -> Value:
        """The lane of `values` at the first true lane of `mask`, which must have one."""
        mask, values = (each.splat(max(mask.lanes, values.lanes)) for each in (mask, values))
        if mask.lanes == 1:
            return values
        lane = self.builder.cttz(self.builder.bitcast(mask.ir, ir.IntType(mask.lanes)), ir.IntType(1)(1))
        return values.like(self.builder.extract_element(values.ir, lane))

    def true_lanes(self, mask: Value) -> Value:
        """How many lanes of a vector of bools are true, as a word."""
        count = self.builder.ctpop(self.builder.bitcast(mask.ir, ir.IntType(mask.lanes)))
        return Value(self, self.builder.zext(count, llvm_type(WORD)), WORD)

    def atomic(self, operation: str, address: Operand, operand: Operand) -> Value:
        """Apply LLVM's `add`, `max` or `xchg` to the word at `address`, and give what it held before."""
        pointer = self.pointer(address, llvm_type(WORD))
        return Value(self, self.builder.atomic_rmw(operation, pointer, self.word(operand).ir, "seq_cst"), WORD)

    def atomic_load(self, address: Operand) -> Value:
        return Value(self, self.builder.load_atomic(self.pointer(address, llvm_type(WORD)), "seq_cst", 8), WORD)

    def assembly(self, text: str) -> None:
        """An instruction that LLVM neither moves nor removes."""
        self.builder.asm(ir.FunctionType(ir.VoidType(), []), text, "", [], side_effect=True)
