"""Ops that have to do with memory. An address is an int64, and the graph sees to it that each is valid."""

from __future__ import annotations

import numpy as np
from llvmlite import ir

from fuseops.scalar.flow import Variable, repeat
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import BOOL, DType, Value, llvm_type, select, type_suffix


def _unit(dtype: DType) -> DType:
    return np.dtype(f"u{dtype.itemsize}")


def _adjacent(address: Value, dtype: DType, lanes: int) -> ir.Value:
    builder = address.emitter.builder
    pointer = builder.inttoptr(address.ir, llvm_type(_unit(dtype), lanes).as_pointer())
    return builder.load(pointer, align=1 if lanes > 1 else dtype.itemsize)


def _scattered(address: Value, dtype: DType) -> ir.Value:
    emitter, lanes, unit = address.emitter, address.lanes, _unit(dtype)
    pointers = emitter.builder.inttoptr(address.ir, ir.VectorType(llvm_type(unit).as_pointer(), lanes))
    every, zero = emitter.constant(1, BOOL).splat(lanes), emitter.constant(0, unit).splat(lanes)
    name = f"llvm.masked.gather.{type_suffix(unit, lanes)}.v{lanes}p0"
    return emitter.call(name, zero.ir.type, pointers, ir.IntType(32)(1), every.ir, zero.ir)


def load(start: Value, offset: Value, dtype: DType) -> Value:
    """The value at `start + offset` in each lane. The lanes of `start` are evenly spaced, or repeat the first."""
    address, emitter = start + offset, start.emitter
    if address.lanes == 1:
        bits = Value(emitter, _adjacent(address, dtype, 1), _unit(dtype))
    elif offset.lanes > 1:
        bits = Value(emitter, _scattered(address, dtype), _unit(dtype))
    else:  # a whole row is picked, and its elements are probably adjacent
        first, last = address.shuffle([0]), address.shuffle([address.lanes - 1])
        found = Variable(emitter.constant(0, _unit(dtype)).splat(address.lanes))
        with emitter.builder.if_else((last - first == (address.lanes - 1) * dtype.itemsize).ir) as (adjacent, apart):
            with adjacent:
                found.value = found.value.like(_adjacent(first, dtype, address.lanes))
            with apart:
                found.value = found.value.like(_scattered(address, dtype))
        bits = found.value
    return bits != 0 if dtype == BOOL else bits.view(dtype)


class _Gather(ScalarOp):
    """Loads the dtype of the step that holds it."""

    def emit(self, args: list[Value], dtype: DType) -> Value:
        return load(args[0], args[1], dtype)


def _search(right: bool, start: Value, count: Value, x: Value) -> Value:
    """`searchsorted` in `count` adjacent values, of which there is at least one. All lanes take the same steps."""
    size = x.dtype.itemsize

    def passes(offset: Value) -> Value:
        entry = load(start, offset, x.dtype)
        return (entry <= x) | (x != x) if right else (entry < x) | ((x != x) & (entry == entry))

    low, rest = Variable(count.constant(0).splat(x.lanes)), Variable(count)
    with repeat(x.emitter, lambda: (rest.value > 1).any()):
        half = rest.value >> 1
        middle = low.value + half * size
        low.value = select(passes(middle), middle, low.value)
        rest.value -= half
    return (low.value >> size.bit_length() - 1) + passes(low.value).astype(count.dtype)


def _in_kernels_only(*args: object) -> None:
    raise TypeError("this op takes addresses, which only a kernel has")


GATHER = _Gather("gather", _in_kernels_only, load, 12)
SEARCH = {
    "left": ScalarOp("search_left", _in_kernels_only, lambda *args: _search(False, *args), 150),
    "right": ScalarOp("search_right", _in_kernels_only, lambda *args: _search(True, *args), 150),
}
EMPTY = ScalarOp("empty", np.copy, lambda x: x, 0)
"""Stands for memory that nothing has been written to. It need not be computed, but gives its operand if it is."""
