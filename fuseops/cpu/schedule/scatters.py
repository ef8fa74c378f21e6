"""Runs a scatter as native code, among the kernels, so that it needs no return to Python."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from fuseops.codegen import jit
from fuseops.codegen.code import WORD, Code
from fuseops.codegen.llvm import Function
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime.records import Tables, fetch
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand, job_on, paced
from fuseops.fusion.kernel import IOTA
from fuseops.fusion.program import ScatterStep
from fuseops.graph.layout import Layout, broadcast_shapes, merged
from fuseops.scalar.complex.table import for_operands
from fuseops.scalar.table import UFUNCS
from fuseops.scalar.value import DType, Value


class _Tile(NamedTuple):
    """A scatter as one tile. Its rows are the picks, in order, and its columns are the elements that each one picks."""

    rows: int
    columns: int
    value_strides: tuple[int, int]
    index_strides: tuple[int, ...]
    """From row to row."""
    target_stride: int
    """From column to column."""


@functools.lru_cache(maxsize=64)
def _as_tile(value: Layout, target: Layout, *indices: Layout) -> _Tile | None:
    """None unless the rows and the columns are each one axis in memory."""
    picks, count = broadcast_shapes(*(index.shape for index in indices)), len(indices)
    part = Layout(target.shape[count:], target.strides[count:], target.offset)
    values = value.broadcast(picks + part.shape)
    rows = merged([values.transposed(range(len(picks))), *(index.broadcast(picks) for index in indices)])
    columns = merged([values.transposed(range(len(picks), len(values.shape))), part])
    if not values.size or max(len(rows[0].shape), len(columns[0].shape)) > 1:
        return None
    down, along = [sum(each.strides) for each in rows], [sum(each.strides) for each in columns]
    return _Tile(rows[0].size, part.size, (down[0], along[0]), tuple(down[1:]), along[1])


def _tile_of(step: ScatterStep) -> _Tile | None:
    return _as_tile(step.value.window, step.target.window, *(index.window for index in step.indices))


def is_native(step: ScatterStep) -> bool:
    """Whether `write_job` takes a scatter. NumPy does any other."""
    is_plain = step.value.dtype == step.target.dtype and all(index.dtype == WORD for index in step.indices)
    return is_plain and _tile_of(step) is not None


class _Scatter(NamedTuple):
    """All that decides a scatter's code."""

    dtype: DType
    indices: int
    ufunc: np.ufunc | None
    picks_rows: bool
    is_vector: bool


@jit.recent
def _compile(scatter: _Scatter) -> Function:
    dtype, size = scatter.dtype, scatter.dtype.itemsize

    def kernel(code: Code, table: Value, rows: Value, columns: Value, *unused: Value) -> None:
        value, *axes, target = (fetch(code, Cursor, table, index) for index in range(2 * scatter.indices + 2))
        lanes = code.machine.vector_bytes // size if scatter.is_vector else 1
        with code.count(0, rows) as row:
            place = target.address
            for index, stride in zip(axes[::2], axes[1::2], strict=True):
                place += code.load(index.address, row * index.row_stride) * stride.address
            with code.count(0, columns if scatter.picks_rows else 1, lanes) as column:
                mask = code.first_lanes(columns - column, lanes, size) if lanes > 1 else None
                source, offset = value.address + row * value.row_stride, column * target.column_stride
                new = code.load(source, column * value.column_stride, dtype, lanes, mask)
                if scatter.ufunc:
                    op = for_operands(UFUNCS[scatter.ufunc][0], [dtype])
                    new = op.emit([code.load(place, offset, dtype, lanes, mask), new], dtype)
                code.store(place, offset, new, mask)
        code.finish()

    return jit.compile_kernel(kernel, 5)


def write_job(step: ScatterStep, tables: Tables, exposed: frozenset[int]) -> Job:
    """A scatter is one tile, since the last of the writes to an element must win."""
    (value, indices, target, ufunc), tile, still = step, _tile_of(step), tables.words([0, 0])
    assert tile
    rows, columns, dtype = tile.rows, tile.columns, target.dtype
    is_vector = tile.value_strides[1] == tile.target_stride == dtype.itemsize
    function = _compile(_Scatter(dtype, len(indices), ufunc, columns > 1, is_vector))
    tables.object(function)
    operands = [JobOperand(value.slot, value.window.offset, still, *tile.value_strides, 0)]
    for index, row_stride, stride in zip(indices, tile.index_strides, target.window.strides, strict=False):
        operands.append(JobOperand(index.slot, index.window.offset, still, row_stride, 0, 0))
        operands.append(JobOperand(IOTA, stride, still, 0, 0, 0))  # whose address is the stride of the indexed axis
    operands.append(JobOperand(target.slot, target.window.offset, still, 0, tile.target_stride, 0))
    job = job_on(operands, tables)._replace(
        kernel=function.address,
        extents=tables.words([1, 1]),
        rows=rows,
        columns=columns,
        tile_rows=rows,
        tile_columns=columns,
        picoseconds=rows * columns * 3 * dtype.itemsize * tuning.PS_PER_BYTE,
        is_atomic=target.slot in exposed,
    )
    return paced(job, job.picoseconds, in_order=True)
