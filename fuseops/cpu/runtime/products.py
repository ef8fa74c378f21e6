"""The blocked product as a native function, for compiled loops, whose shapes are known only as they run."""

from __future__ import annotations

import functools
from typing import NamedTuple

from fuseops.codegen import jit
from fuseops.codegen.code import Address, Code
from fuseops.cpu.emit import products
from fuseops.cpu.runtime import exported
from fuseops.cpu.runtime.driver import Frame
from fuseops.cpu.runtime.records import Word, fetch, on_stack
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand
from fuseops.cpu.schedule.products import compile_kernel
from fuseops.fusion.kernel import IOTA
from fuseops.graph.primitives.blocked import MAX_AXES
from fuseops.scalar.value import DType, Operand, Value, select


class Matrix(NamedTuple):
    """An operand, which has at least one element."""

    data: Word
    rows: Word
    columns: Word
    row_stride: Word
    column_stride: Word


def multiply(code: Code, dtype: DType, a: Matrix, b: Matrix, out: Value) -> Value:
    """Emit the call that stores `a @ b` in C order. It gives false if there is no memory for the scratch."""
    return code.invoke(Address(_compile(dtype)), on_stack(code, (*a, *b)), out) != 0


@jit.once
def _compile(dtype: DType) -> int:
    return jit.compile_function(functools.partial(_multiply, dtype, Address(compile_kernel(dtype, False).address)), 2)


def _multiply(dtype: DType, kernel: Address, code: Code, matrices: Value, out: Value) -> None:
    (a, b), machine = (fetch(code, Matrix, matrices, index) for index in (0, 1)), code.machine
    lanes, most_rows = machine.vector_bytes // dtype.itemsize, tuning.FEW_PANEL_ROWS
    width = products.panel_vectors(machine) * lanes
    panels = (b.columns + width - 1) // width
    tile_rows = select(a.rows >= 2 * most_rows, code.word(most_rows), most_rows // 2)
    bands = (a.rows + tile_rows - 1) // tile_rows

    def side(extent: Value, stride: Value) -> Value:
        return on_stack(code, [extent, stride, *[1, 0] * (MAX_AXES - 1)])

    def operand(first: Operand, *steps: Operand) -> JobOperand:
        return JobOperand(IOTA, first, on_stack(code, steps or (0, 0)), b.columns * dtype.itemsize, 0, 0)

    sides = [side(*pair) for x in (a, b) for pair in ((x.rows, x.row_stride), (x.columns, x.column_stride))]
    geometry = on_stack(code, products.Geometry._make([*sides, a.columns, 1, 1, 0]))
    operands = [*map(operand, (a.data, b.data, out, geometry, 0)), operand(0, tile_rows, 0), operand(0, 0, width)]
    job = Job(
        on_stack(code, [word for each in operands for word in each]),
        kernel,
        operand_count=len(operands),
        first_scattered=len(operands),
        most_operands=len(operands),
        extents=on_stack(code, (bands, panels)),
        bands=bands,
        rows=a.rows,
        columns=b.columns,
        tile_rows=tile_rows,
        tile_columns=width,
        scratch_bytes=products.scratch_bytes(machine, products.CHUNK, most_rows) + 64,
        picoseconds=a.rows * a.columns * ((b.columns + lanes - 1) // lanes) * tuning.PS_PER_VECTOR_OP,
    )
    with code.when((scratch := code.invoke("malloc", job.scratch_bytes)) == 0, likely=False):
        code.finish(0)
    frame = Frame(1, on_stack(code, [0]) - 8 * IOTA, scratch, 1)
    exported.call(code, "run_unattended", on_stack(code, job), on_stack(code, frame))
    code.invoke("free", scratch)
    code.finish(1)
