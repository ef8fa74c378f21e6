"""The op that multiplies a row of a CSR matrix by a vector, so that a sparse product is a map over its rows."""

from __future__ import annotations

import functools

import numpy as np

from fuseops.scalar.flow import Variable, repeat
from fuseops.scalar.memory import in_kernels_only, load
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import DType, Value, smaller

ENTRY_COST = 24
"""Each stored entry of a row takes two loads that depend on each other, in one lane at a time."""


def _row_product(
    dtype: DType, start: Value, stop: Value, x: Value, stride: Value, last: Value, data: Value, indices: Value
) -> Value:
    """Sums in SciPy's order. A column beyond `last`, which only a corrupt matrix has, is moved inside."""
    position, stop = Variable(start.astype(np.int64)), stop.astype(np.int64)
    total = Variable(x.emitter.constant(0, dtype).splat(x.lanes))
    with repeat(x.emitter, lambda: position.value < stop):
        column = load(indices, position.value * start.dtype.itemsize, start.dtype).astype(np.int64)
        offset = smaller(column.view(np.uint64), last.view(np.uint64)).view(np.int64) * stride
        total.value += load(data, position.value * dtype.itemsize, dtype) * load(x, offset, dtype)
        position.value += 1
    return total.value


class RowProduct(ScalarOp):
    """Its operands are the row's ends, the vector's address, stride and last index, and the matrix's two addresses.

    The ends have the dtype of the matrix's indices, and must be within its entries.
    """

    def emit(self, args: list[Value], dtype: DType) -> Value:
        start, stop, x, *rest = (arg.unsplat() for arg in args)
        rest = [each.shuffle([0]) if each.lanes > 1 else each for each in rest]
        if (lanes := max(start.lanes, stop.lanes)) == 1:
            return _row_product(dtype, start, stop, x, *rest)
        builder, lane = x.emitter.builder, Variable(x.emitter.constant(0, np.int32))
        totals = Variable(x.emitter.constant(0, dtype).splat(lanes))
        with repeat(x.emitter, lambda: lane.value < lanes):
            own = [y.like(builder.extract_element(y.ir, lane.value.ir)) if y.lanes > 1 else y for y in (start, stop, x)]
            total = _row_product(dtype, *own, *rest)
            totals.value = total.like(builder.insert_element(totals.value.ir, total.ir, lane.value.ir))
            lane.value += 1
        return totals.value


@functools.cache
def row_product(length: int) -> RowProduct:
    """The op for rows of about this many entries. That sets only its cost, by which work is shared among threads."""
    return RowProduct("sparse_row", in_kernels_only, _row_product, ENTRY_COST * (1 + length))
