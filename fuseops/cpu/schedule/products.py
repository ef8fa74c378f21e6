"""Runs a blocked product as a native job. A tile is some rows and columns of the results of some items of a stack."""

from __future__ import annotations

import functools
import math

from fuseops.codegen import jit
from fuseops.codegen.llvm import Function
from fuseops.cpu.emit import products
from fuseops.cpu.runtime.records import Tables
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand, job_on, paced
from fuseops.fusion.kernel import IOTA
from fuseops.fusion.program import CallStep
from fuseops.fusion.split import Temporaries
from fuseops.graph.layout import Layout, merged
from fuseops.graph.primitives.blocked import MAX_AXES, BlockedProduct
from fuseops.scalar.value import DType


def is_native(step: CallStep) -> bool:
    """Whether `write_jobs` takes a call. The kernel stores vectors along the rows of the result."""
    if not isinstance(step.primitive, BlockedProduct):
        return False
    (out,) = step.results
    return out.window.shape[-1] == 1 or out.window.strides[-1] == out.dtype.itemsize


@jit.once
def compile_kernel(dtype: DType, absorbs: bool) -> Function:
    return jit.compile_kernel(functools.partial(products.emit, dtype, absorbs), 5)


def _side(window: Layout, axes: range, tables: Tables) -> int:
    shape, strides, _ = window.transposed(axes[::-1])
    pairs = [*zip(shape, strides, strict=True), *[(1, 0)] * (MAX_AXES - len(axes))]
    return tables.records(pairs)


def _parts(whole: int, part: int) -> int:
    return (whole + part - 1) // part


def _tile(
    items: int, stack: int, rows: int, columns: int, terms: int, width: int, packs_runs: bool
) -> tuple[int, int, int]:
    """The items, rows and columns of a tile. `stack` counts all the items, and `width` is that of a panel."""
    panels, tile_rows = _parts(columns, width), rows
    most = tuning.PANEL_ROWS if stack * panels >= tuning.ENOUGH_PANELS else tuning.FEW_PANEL_ROWS
    if terms <= tuning.FEW_TERMS and panels >= tuning.ENOUGH_PANELS:
        most = tuning.STORED_ROWS if packs_runs else tuning.FEW_PANEL_ROWS
    if rows > most:
        tile_rows = _parts(rows, _parts(rows, most) * products.BLOCK_ROWS) * products.BLOCK_ROWS
    wanted = _parts(tuning.PRODUCTS_PER_TILE, tile_rows * terms * width)
    if wanted < panels:
        return 1, tile_rows, wanted * width
    return min(items, wanted // panels), tile_rows, columns


def write_jobs(step: CallStep, tables: Tables, temporaries: Temporaries) -> list[Job]:
    assert isinstance(step.primitive, BlockedProduct)
    (a, b), (out,), machine = step.operands, step.results, jit.host()
    (*stack, rows, columns), size = out.window.shape, out.dtype.itemsize
    axes = [sides.split(len(x.window.shape)) for x, sides in zip((a, b), step.primitive.sides, strict=True)]
    stacks = [x.window.transposed(own[0]).broadcast(tuple(stack)) for x, own in zip((a, b), axes, strict=True)]
    stacks = [x if x.shape else Layout((1,), (0,)) for x in merged([*stacks, out.window.transposed(range(len(stack)))])]
    (*bands, items), terms = stacks[0].shape, a.window.transposed(axes[0][2]).size
    lanes = machine.vector_bytes // size
    width = products.panel_vectors(machine) * lanes
    tile = _tile(items, math.prod(stack), rows, columns, terms, width, b.window.strides[-1] == size)
    extents = [*bands, *map(_parts, (items, rows, columns), tile)]

    def number(first: int, *steps: int) -> JobOperand:
        return JobOperand(IOTA, first, tables.words([0] * len(bands) + list(steps)), 0, 0, 0)

    operands = []
    for access, (_, (*outer, inner), _) in zip((a, b, out), stacks, strict=True):
        steps = tables.words([*outer, inner * tile[0], 0, 0])
        operands.append(JobOperand(access.slot, access.window.offset, steps, out.window.strides[-2], inner, 0))
    sides = [_side(x.window, side, tables) for x, own in zip((a, b), axes, strict=True) for side in own[1:]]
    is_plain = step.primitive.sides[1] == (1, 1) and b.window.strides[-1] == size
    is_uncached = (
        is_plain and rows >= tuning.PREFETCHING_ROWS and terms * columns * size >= tuning.UNCACHED_FACTOR_BYTES
    )
    geometry = products.Geometry._make([*sides, terms, items, tile[0], int(is_uncached)])
    operands.append(number(tables.words(geometry), 0, 0, 0))
    operands += [number(0, tile[0], 0, 0), number(0, 0, tile[1], 0), number(0, 0, 0, tile[2])]
    term_ps = terms * tuning.PS_PER_VECTOR_OP
    tables.object(function := compile_kernel(out.dtype, step.primitive.absorbs))
    job = job_on(operands, tables)._replace(
        kernel=function.address,
        extents=tables.words(extents),
        axis_count=len(extents),
        row_axis=len(extents) - 2,
        column_axis=len(extents) - 1,
        bands=math.prod(extents[:-1]),
        rows=rows,
        columns=columns,
        tile_rows=tile[1],
        tile_columns=tile[2],
        scratch_bytes=products.scratch_bytes(machine, terms, tile[1]) + 64,
        picoseconds=min(math.prod(stack) * rows * _parts(columns, lanes) * term_ps, tuning.MAX_PS),
    )
    return [paced(job, tile[0] * tile[1] * _parts(tile[2], lanes) * term_ps)]
