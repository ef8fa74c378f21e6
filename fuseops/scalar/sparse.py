"""The op that multiplies a row of a CSR matrix by a vector, so that a sparse product is a map over its rows."""

from __future__ import annotations

import functools

import numpy as np
from llvmlite import ir

from fuseops.scalar.flow import Variable, repeat
from fuseops.scalar.memory import in_kernels_only, load
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import DType, Value

ENTRY_COST = 16
"""Each stored entry of a row takes two loads that depend on each other, in one lane at a time."""
UNROLLED = 4
"""Entries in each round of a row's loop, whose counting would otherwise be a third of its instructions."""


def _row_product(
    dtype: DType, start: Value, stop: Value, x: Value, stride: Value, last: Value, data: Value, indices: Value
) -> Value:
    """Sums in SciPy's order. A column beyond `last`, which only a corrupt matrix has, is passed over."""
    position, stop = Variable(start.astype(np.int64)), stop.astype(np.int64)
    total = Variable(x.emitter.constant(0, dtype).splat(x.lanes))

    def add_entries(count: int) -> None:
        with repeat(x.emitter, lambda: position.value < stop - (count - 1)):
            for place in (position.value + step for step in range(count)):
                column = load(indices, place * start.dtype.itemsize, start.dtype).astype(np.int64)
                with x.emitter.builder.if_then((column.view(np.uint64) <= last.view(np.uint64)).ir, likely=True):
                    total.value += load(data, place * dtype.itemsize, dtype) * load(x, column * stride, dtype)
            position.value += count

    add_entries(UNROLLED)
    add_entries(1)
    return total.value


class _Spilled(Variable):
    """A vector on the stack, whose lanes are read and written one at a time. In a register, each access would stall."""

    def _address(self, lane: Value) -> ir.Value:
        first = self._builder.bitcast(self._slot, self._first.ir.type.element.as_pointer())
        return self._builder.gep(first, [lane.ir])

    def __getitem__(self, lane: Value) -> Value:
        return self._first.like(self._builder.load(self._address(lane)))

    def __setitem__(self, lane: Value, new: Value) -> None:
        self._builder.store(new.ir, self._address(lane))


class RowProduct(ScalarOp):
    """Its operands are the row's ends, the vector's address, stride and last index, and the matrix's two addresses.

    The ends have the dtype of the matrix's indices, and must be within its entries.
    """

    is_kept = True

    def emit(self, args: list[Value], dtype: DType) -> Value:
        start, stop, x, *rest = (arg.unsplat() for arg in args)
        rest = [each.shuffle([0]) if each.lanes > 1 else each for each in rest]
        if (lanes := max(start.lanes, stop.lanes)) == 1:
            return _row_product(dtype, start, stop, x, *rest)
        lane, spills = Variable(x.emitter.constant(0, np.int32)), [_Spilled(y.splat(lanes)) for y in (start, stop, x)]
        totals = _Spilled(x.emitter.constant(0, dtype).splat(lanes))
        with repeat(x.emitter, lambda: lane.value < lanes):
            own = [spill[lane.value] if y.lanes > 1 else y for y, spill in zip((start, stop, x), spills, strict=True)]
            totals[lane.value] = _row_product(dtype, *own, *rest)
            lane.value += 1
        return totals.value


@functools.cache
def row_product(length: int) -> RowProduct:
    """The op for rows of about this many entries. That sets only its cost, by which work is shared among threads."""
    return RowProduct("sparse_row", in_kernels_only, _row_product, ENTRY_COST * (1 + length))
