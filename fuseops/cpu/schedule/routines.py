"""The library calls that need no library: checks and scatters. They run among the kernels, in the same native call."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from fuseops.codegen import jit
from fuseops.codegen.code import WORD, Code
from fuseops.codegen.llvm import Function
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime.records import Tables, fetch
from fuseops.cpu.schedule import exposed, tuning
from fuseops.cpu.schedule.jobs import Job, Operand, job_on, paced
from fuseops.fusion.kernel import IOTA, Access, Kernel
from fuseops.fusion.program import Call, Program
from fuseops.graph.layout import Layout, merged
from fuseops.graph.node import Check, Scatter
from fuseops.scalar.composite import Composite
from fuseops.scalar.table import OPS
from fuseops.scalar.value import DType, Value

_NO_BODY = Composite([], [], [])


def lowered(program: Program) -> Program:
    """The program, with a kernel in place of each call that can be one, and with the caller's arrays marked."""
    kernels: list[Kernel] = []
    calls, done = [], 0
    for call in program.calls:
        kernels += program.kernels[done : call.after]
        done = call.after
        if kernel := _as_kernel(call):
            kernels.append(kernel)
        else:
            calls.append(call._replace(after=len(kernels)))
    return exposed.marked(program)._replace(kernels=(*kernels, *program.kernels[done:]), calls=tuple(calls))


def _as_kernel(call: Call) -> Kernel | None:
    if type(call.kind) is Check and call.operands[0].window.size == 1:
        return Kernel((), _NO_BODY, call.operands, (), routine=call.kind)
    return _as_scatter(call, call.kind) if type(call.kind) is Scatter else None


def _as_scatter(call: Call, kind: Scatter) -> Kernel | None:
    """Its rows are the picks, in order, and its columns are what each one picks. Each must be one axis in memory."""
    value, *indices, target = call.operands
    picks, (shape, strides, start) = np.broadcast_shapes(*(x.window.shape for x in indices)), target.window
    part = Layout(shape[len(indices) :], strides[len(indices) :], start)
    values = value.window.broadcast(picks + part.shape)
    rows = merged([values.transposed(range(len(picks))), *(x.window.broadcast(picks) for x in indices)])
    columns = merged([values.transposed(range(len(picks), len(values.shape))), part])
    is_plain = value.dtype == target.dtype and all(index.dtype == WORD for index in indices)
    if not is_plain or not values.size or max(len(rows[0].shape), len(columns[0].shape)) > 1:
        return None
    extents, down, along = (rows[0].size, part.size), [sum(x.strides) for x in rows], [sum(x.strides) for x in columns]

    def swept(access: Access, row_stride: int, column_stride: int) -> Access:
        return access._replace(window=Layout(extents, (row_stride, column_stride), access.window.offset))

    loads = [swept(value, down[0], along[0])]
    for index, step, stride in zip(indices, down[1:], strides, strict=False):
        loads += [swept(index, step, 0), Access(IOTA, WORD, Layout(extents, (0, 0), stride), address=True)]
    return Kernel(extents, _NO_BODY, tuple(loads), (swept(target, 0, along[1]),), routine=kind)


class _Scatter(NamedTuple):
    """All that decides a scatter's code."""

    dtype: DType
    indices: int
    adds: bool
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
                if scatter.adds:
                    new = OPS["add"].emit([code.load(place, offset, dtype, lanes, mask), new], dtype)
                code.store(place, offset, new, mask)
        code.finish()

    return jit.compile_kernel(kernel, 5)


def write_job(kernel: Kernel, tables: Tables, exposed_slots: frozenset[int]) -> Job:
    """A scatter is one tile, since the last of the writes to an element must win."""
    accesses, steps = (*kernel.loads, *kernel.stores), tables.words([0, 0])
    if not isinstance(kernel.routine, Scatter):
        return job_on([Operand(accesses[0].slot, accesses[0].window.offset, steps, 0, 0, 0)], tables)
    (rows, columns), dtype = kernel.shape, kernel.stores[0].dtype
    is_vector = all(access.window.strides[1] == dtype.itemsize for access in (accesses[0], accesses[-1]))
    function = _compile(_Scatter(dtype, len(kernel.loads) // 2, kernel.routine.adds, columns > 1, is_vector))
    tables.object(function)
    operands = [Operand(slot, at.offset, steps, at.strides[0], at.strides[1], 0) for slot, _, at, _ in accesses]
    job = job_on(operands, tables)._replace(
        kernel=function.address,
        extents=tables.words([1, 1]),
        rows=rows,
        columns=columns,
        tile_rows=rows,
        tile_columns=columns,
        picoseconds=rows * columns * 3 * dtype.itemsize * tuning.PS_PER_BYTE,
        is_atomic=kernel.stores[0].slot in exposed_slots,
    )
    return paced(job, job.picoseconds, in_order=True)
