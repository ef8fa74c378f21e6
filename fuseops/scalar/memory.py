"""Ops that have to do with memory. An address is an int64, and the graph sees to it that each is valid."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np
from llvmlite import ir

from fuseops.scalar.flow import Variable, either, repeat
from fuseops.scalar.integer import wrapped
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.value import BOOL, DType, Value, intrinsic, llvm_type, pair, part_of, select


def unsigned(size: int) -> DType:
    return np.dtype(f"u{size}")


def carrier(size: int) -> DType:
    """The dtype in which elements of this size are copied. No integer is as wide as a complex128."""
    return np.dtype(np.complex128) if size == 16 else unsigned(size)


def in_memory(value: Value) -> Value:
    """The value as it is stored: a bool takes a byte, and the parts of complex lanes alternate."""
    if value.dtype.kind == "c":
        real, imag = value.splat(max(2, value.lanes)).parts
        return real.shuffle([lane // 2 + lane % 2 * real.lanes for lane in range(2 * value.lanes)], imag)
    return value.astype(np.uint8) if value.dtype == BOOL else value


def from_alternating(parts: Value) -> Value:
    """The complex lanes whose parts alternate in a vector."""
    return pair(parts.shuffle(range(0, parts.lanes, 2)), parts.shuffle(range(1, parts.lanes, 2)))


def from_memory(bits: Value, dtype: DType) -> Value:
    """The value of `dtype` that is stored as these bits, which are an unsigned integer of its size."""
    if dtype == BOOL:
        return bits != 0
    return (bits if dtype.isnative else intrinsic("bswap", bits)).view(dtype.newbyteorder("="))


def _adjacent(address: Value, unit: DType, lanes: int) -> Value:
    if unit.kind == "c":
        return (
            _scattered(address, unit) if lanes == 1 else from_alternating(_adjacent(address, part_of(unit), 2 * lanes))
        )
    builder = address.emitter.builder
    pointer = builder.inttoptr(address.ir, llvm_type(unit, lanes).as_pointer())
    return Value(address.emitter, builder.load(pointer, align=1 if lanes > 1 else unit.itemsize), unit)


def _scattered(address: Value, unit: DType) -> Value:
    """A load for each lane. A gather instruction is no faster in the cache, and overlaps fewer misses."""
    if unit.kind == "c":
        return pair(*(_scattered(address + start, part_of(unit)) for start in (0, unit.itemsize // 2)))
    if address.lanes == 1:
        return _adjacent(address, unit, 1)
    builder, found = address.emitter.builder, address.emitter.constant(0, unit).splat(address.lanes)
    for lane in range(address.lanes):
        element = _adjacent(address.shuffle([lane]), unit, 1)
        found = found.like(builder.insert_element(found.ir, element.ir, ir.IntType(32)(lane)))
    return found


def load(start: Value, offset: Value, dtype: DType) -> Value:
    """The value at `start + offset` in each lane. The lanes of `start` are evenly spaced, or repeat the first."""
    address, unit = start + offset, dtype if dtype.kind == "c" else unsigned(dtype.itemsize)
    if address.lanes == 1:
        bits = _adjacent(address, unit, 1)
    elif offset.lanes > 1:
        bits = _scattered(address, unit)
    else:  # a whole row is picked, and its elements are probably adjacent
        first, last = address.shuffle([0]), address.shuffle([address.lanes - 1])
        is_adjacent = last - first == (address.lanes - 1) * unit.itemsize
        bits = either(is_adjacent, lambda: _adjacent(first, unit, address.lanes), lambda: _scattered(address, unit))
    return bits if dtype.kind == "c" else from_memory(bits, dtype)


class _Gather(ScalarOp):
    """Loads the dtype of the step that holds it."""

    def emit(self, args: list[Value], dtype: DType) -> Value:
        return load(args[0], args[1], dtype)


def _search(right: bool, start: Value, stride: Value, count: Value, x: Value) -> Value:
    return search(right, lambda index: load(start, index * stride, x.dtype), count, x)


def search(right: bool, entry_at: Callable[[Value], Value], count: Value, x: Value) -> Value:
    """`searchsorted` in `count` values, of which there is at least one. All lanes take the same steps."""

    def passes(index: Value) -> Value:
        entry = entry_at(index)
        return (entry <= x) | (x != x) if right else (entry < x) | ((x != x) & (entry == entry))

    low, rest = Variable(count.constant(0).splat(x.lanes)), Variable(count)
    with repeat(x.emitter, lambda: (rest.value > 1).any()):
        half = rest.value >> 1
        middle = low.value + half
        low.value = select(passes(middle), middle, low.value)
        rest.value -= half
    return low.value + passes(low.value).astype(count.dtype)


def _redo_product(found: Value, row: Value, along: Value, column: Value, down: Value, terms: Value) -> Value:
    """An element of a matrix product, summed again with `TIMES` if it was `found` to be NaN.

    `row` and `column` are the addresses of its first factors, and `along` and `down` the strides to the next ones.
    """
    lanes = max(each.lanes for each in (found, row, column))
    found = found.splat(lanes)
    is_nan = found != found

    def summed() -> Value:
        total, index = Variable(found.emitter.constant(0, np.float64).splat(lanes)), Variable(terms.constant(0))
        with repeat(found.emitter, lambda: ((index.value < terms) & is_nan & (total.value == total.value)).any()):
            a, b = (load(start, index.value * step, found.dtype) for start, step in ((row, along), (column, down)))
            total.value += TIMES(a.widened(), b.widened()).astype(np.float64)
            index.value += 1
        return select(is_nan, total.value.astype(found.dtype), found)

    return either(is_nan.any(), summed, lambda: found, likely=False)


def in_kernels_only(*args: object) -> None:
    raise TypeError("this op takes addresses, which only a kernel has")


GATHER = _Gather("gather", in_kernels_only, load, 12)
WRAP = ScalarOp("wrap", np.remainder, wrapped, 8)
SEARCH = {
    "left": ScalarOp("search_left", in_kernels_only, lambda *args: _search(False, *args), 150),
    "right": ScalarOp("search_right", in_kernels_only, lambda *args: _search(True, *args), 150),
}
REDO_PRODUCT = ScalarOp("redo_product", in_kernels_only, _redo_product, 12)
"""Its cost is that of the test for NaN, but high enough that fusion stores the result rather than repeat the sum."""
REDO_PRODUCT.takes_halves = True
EMPTY = ScalarOp("empty", np.copy, lambda x: x, 0)
"""Stands for memory that nothing has been written to. It need not be computed, but gives its operand if it is."""
