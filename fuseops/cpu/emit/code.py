"""The instructions that only a CPU's functions use: cache control, masks and atomics."""

from __future__ import annotations

from llvmlite import ir

from fuseops.codegen import code
from fuseops.codegen.code import WORD
from fuseops.scalar.memory import in_memory
from fuseops.scalar.value import Operand, Value, llvm_type, smaller

__all__ = ["WORD", "Code"]

_INT32 = ir.IntType(32)


class Code(code.Code):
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
        dtype = f"i{itemsize}"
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
