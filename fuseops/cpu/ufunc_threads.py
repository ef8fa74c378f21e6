"""Shares a long run of a ufunc's inner loop among the thread pool."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence

from fuseops.codegen import jit
from fuseops.codegen.code import Address, Code
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime import exported, launcher
from fuseops.cpu.runtime.driver import Frame
from fuseops.cpu.runtime.records import Tables, fetch, on_stack
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import JobOperand, job_on
from fuseops.cpu.schedule.tiling import element_ps, whole_vectors
from fuseops.fusion.kernel import IOTA
from fuseops.scalar.value import DType, Value, larger, smaller

_tables = Tables()
"""A ufunc's loops hold addresses in it, and are never unloaded."""


def shared(loop: int, dtypes: Sequence[DType], cost: int) -> int:
    """A loop that calls `loop` on tiles. Both take NumPy's four arguments. `cost` is that of the formula."""
    launcher.runtime()
    sizes = [dtype.itemsize for dtype in dtypes]
    each = element_ps(cost, jit.host().vector_bytes // max(sizes), sum(sizes))
    tile, still = whole_vectors(tuning.PS_PER_UFUNC_TILE // each), _tables.words([0, 0])
    # The operands give the index of a tile's first element, and NumPy's tables of addresses and of steps.
    operands = [
        JobOperand(IOTA, 0, _tables.words([tile, 0]), 0, 0, 0),
        *(JobOperand(i, 0, still, 0, 0, 0) for i in (0, 1)),
    ]
    job = job_on(operands, _tables)._replace(
        kernel=jit.compile_function(functools.partial(_tile, loop, len(sizes)), 5),
        extents=_tables.words([1, 1]),
        row_axis=1,
        column_axis=0,
        tile_columns=tile,
        scratch_bytes=64,
        picoseconds=each,
    )
    return jit.compile_function(functools.partial(_share, loop, Address(_tables.records([job])), sizes, each), 4)


def _tile(loop: int, operands: int, code: Code, cursors: Value, rows: Value, columns: Value, *unused: Value) -> None:
    first, pointers, steps = (fetch(code, Cursor, cursors, index).address for index in range(3))
    own, count = code.stack(8 * operands), code.stack(8)
    for at in range(0, 8 * operands, 8):
        code.store(own, at, code.load(pointers, at) + first * code.load(steps, at))
    code.store(count, 0, columns)
    code.finish(code.invoke(loop, own, count, steps, 0))


def _share(
    loop: int, job: int, sizes: list[int], each: int, code: Code, pointers: Value, counts: Value, steps: Value, _: Value
) -> None:
    """Tiles may run in any order only if no element of the result is another element of an input."""
    count = code.load(counts)
    with code.when(count * each < 2 * tuning.PS_PER_THREAD):
        code.finish(code.invoke(loop, pointers, counts, steps, 0))
    arrays = [(code.load(pointers, 8 * index), code.load(steps, 8 * index), size) for index, size in enumerate(sizes)]
    *inputs, (start, step, size) = arrays

    def span(first: Value, stride: Value, itemsize: int) -> tuple[Value, Value]:
        last = first + (count - 1) * stride
        return smaller(first, last), larger(first, last) + itemsize

    low, high = span(start, step, size)
    is_safe = [abs(step) >= size]
    for first, stride, itemsize in inputs:
        begin, end = span(first, stride, itemsize)
        is_safe.append((end <= low) | (high <= begin) | ((first == start) & (stride == step) & (abs(step) >= itemsize)))
    with code.when(~functools.reduce(operator.and_, is_safe)):
        code.finish(code.invoke(loop, pointers, counts, steps, 0))
    slots = code.stack(24) + 8
    for slot, address in ((IOTA, code.word(0)), (0, pointers), (1, steps)):
        code.store(slots, 8 * slot, address)
    wakes = (count * each >= tuning.UFUNC_WAKE_PS).astype("i8")
    frame = on_stack(code, Frame(count, slots, slots, wakes))
    code.finish(exported.call(code, "run_unattended", job, frame))
