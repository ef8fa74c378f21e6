"""Compiles a tiling, and writes the tables from which the driver runs it."""

from __future__ import annotations

import math
from typing import NamedTuple

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.codegen.llvm import Effort, Function
from fuseops.cpu.emit import across, along, movers, recurrent
from fuseops.cpu.emit.nest import Nest, Tile
from fuseops.cpu.emit.outlining import outlined
from fuseops.cpu.emit.shuffles import Order
from fuseops.cpu.runtime.records import Tables, Word
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.handwritten import RowTiling
from fuseops.cpu.schedule.tiling import Skips, Tiling
from fuseops.fusion.program import CheckStep, RecurrenceStep
from fuseops.scalar.value import Value


class Job(NamedTuple):
    """A native function and its tiles. `columns`, `picoseconds` and `stored_bytes` are multiplied by the call's scale.

    The driver calls `kernel(cursors, rows, columns, stream, scratch)` for each tile, with a Cursor for each operand.
    """

    operands: Word
    kernel: Word = 0  # or 0 for a check, which ends the call if its one operand is true
    operand_count: Word = 0
    first_scattered: Word = 0
    extents: Word = 0  # tiles along each axis, outermost first; the first is not read, because it may scale
    axis_count: Word = 2
    row_axis: Word = 0
    column_axis: Word = 1
    bands: Word = 1  # the product of the extents but that of the columns
    rows: Word = 1
    columns: Word = 1
    tile_rows: Word = 1
    tile_columns: Word = 1
    layers: Word = 1  # the length of the last axis; if a tile has several layers, the kernel is called for each
    tile_layers: Word = 1
    packed: Word = 0  # whether the kernel takes a tile as one long row
    staged_bytes: Word = 0  # the scratch memory of the movers, which that of the kernel follows
    scratch_bytes: Word = 0  # with room to align it
    picoseconds: Word = 0
    stored_bytes: Word = 0  # 0 if the stores go to lines that the loads have brought into the cache
    most_operands: Word = 0
    links: Word = 0  # the jobs of a chain, which share this one's tiles
    link_count: Word = 0
    search_tiles: Word = 0  # if not 0, the tiles are in runs of so many, and a kernel that gives 1 ends its run
    tiles_per_poll: Word = tuning.MAX_CLAIM  # what a thread runs before it looks whether the job is to pause
    slice_rows: Word = 0  # if not 0, the rows run in order, and in time slices of so many
    is_atomic: Word = 0  # whether it writes to the caller's array, so that a sweep must finish once it has begun


class JobOperand(NamedTuple):
    """Where an access lies in each tile of a job, and how it is copied to or from scratch memory if it has to be."""

    slot: Word
    offset: Word
    steps: Word  # bytes from one tile to the next along each of the job's axes
    row_stride: Word
    column_stride: Word
    layer_stride: Word
    gather: Word = 0  # movers
    scatter: Word = 0
    scratch: Word = 0
    pitch: Word = 0  # 0 if one row of scratch serves for all
    plane: Word = 0


def job_on(operands: list[JobOperand], tables: Tables) -> Job:
    """A job with the fields that follow from its operands."""
    count = len(operands)
    scattered = next((index for index, operand in enumerate(operands) if operand.scatter), count)
    return Job(tables.records(operands), operand_count=count, first_scattered=scattered, most_operands=count)


def write_check(step: CheckStep, tables: Tables) -> Job:
    """The job for a check of one element. It has no kernel: the launcher reads the element itself."""
    slot, _, window, _ = step.faults
    return job_on([JobOperand(slot, window.offset, tables.words([0, 0]), 0, 0, 0)], tables)


def paced(job: Job, tile_ps: int, in_order: bool = False) -> Job:
    """The job, with the intervals at which it can pause. `in_order` says that a tile has all the rows, run in turn."""
    slice_rows = max(1, tuning.PS_PER_SLICE * job.rows // max(tile_ps, 1))
    return job._replace(
        tiles_per_poll=max(1, tuning.PS_PER_POLL // max(tile_ps, 1)),
        slice_rows=slice_rows if in_order and slice_rows < job.rows else 0,
    )


EFFORT = Effort.FULL
"""How much a nest is optimised, which changes none of its bits. The tests of the earlier stages lower it."""


@jit.recent
def compile_nest(nest: Nest, effort: Effort) -> Function:
    nest = nest._replace(body=outlined(nest.body))

    def kernel(code: Code, *words: Value) -> None:
        if nest.carries is not None:
            recurrent.emit(nest, code, *words)
        elif nest.across:
            across.emit(Tile(nest, code, *words))
        else:
            return code.finish(along.emit(Tile(nest, code, *words)))
        code.finish()

    return jit.compile_kernel(kernel, 5, effort=effort)


def write_job(tiling: Tiling, tables: Tables, scale: int) -> Job:
    """`scale` is the one that the kernel's shape was planned for."""
    kernel, rows, columns = tiling.kernel, tiling.tile_rows, tiling.tile_columns
    axes = _tile_order(tiling)
    lengths = {axis: 1 for axis in axes} | {tiling.row_axis: rows, tiling.column_axis: columns}
    layers = 1
    if axes[-1] not in (tiling.row_axis, tiling.column_axis):
        layers = lengths[axes[-1]] = max(1, tuning.PS_PER_TILE // (rows * columns * tiling.element_ps))
    extents = {axis: -(-tiling.shape[axis] // lengths[axis]) for axis in axes}
    operands = []
    for index, (access, strides) in enumerate(zip(tiling.accesses, tiling.strides, strict=True)):
        jumps = lengths | ({len(kernel.shape) - 1: 1} if index in tiling.partials else {})
        steps = tables.words(strides[axis] * jumps[axis] for axis in axes)
        operands.append(
            JobOperand(access.slot, access.window.offset, steps, *tiling.tile_strides[index], strides[axes[-1]])
        )
    scratch = _stage(tiling, operands)
    size = math.prod(kernel.shape) // scale
    function = tiling.match.kernel.compile() if isinstance(tiling, RowTiling) else compile_nest(tiling.nest, EFFORT)
    tables.object(function)
    job = job_on(operands, tables)._replace(
        kernel=function.address,
        extents=tables.words(extents.values()),
        axis_count=len(axes),
        row_axis=axes.index(tiling.row_axis),
        column_axis=axes.index(tiling.column_axis),
        bands=math.prod(extents.values()) // extents[tiling.column_axis],
        rows=tiling.rows,
        columns=tiling.columns // scale,
        tile_rows=rows,
        tile_columns=columns,
        layers=tiling.shape[axes[-1]],
        tile_layers=min(layers, tiling.shape[axes[-1]]),
        packed=tiling.packed,
        search_tiles=_search_tiles(tiling, extents),
        staged_bytes=scratch,
        scratch_bytes=scratch + tiling.scratch_bytes + 64,
        picoseconds=min(size * tiling.element_ps, tuning.MAX_PS),
        stored_bytes=tiling.stored_bytes // scale,
    )
    tile_ps = rows * max(columns, tiling.lanes) * job.tile_layers * tiling.element_ps
    return paced(job, tile_ps, in_order=isinstance(tiling.step, RecurrenceStep))


def _search_tiles(tiling: Tiling, extents: dict[int, int]) -> int:
    """How many tiles in a row fold into the same results, if one of them can decide those, or else 0."""
    if tiling.skips is Skips.ALL:
        return math.prod(extents.values())
    is_innermost = tiling.column_axis == next((axis for axis in reversed(extents) if extents[axis] > 1), None)
    return extents[tiling.column_axis] if tiling.skips is Skips.ROW and is_innermost else 0


def _stage(tiling: Tiling, operands: list[JobOperand]) -> int:
    """Give each staged operand its mover and its place in scratch memory, and say how much of that they take."""
    start, columns = 0, tiling.tile_columns
    for members, records in tiling.moved_together():
        first = members[0]
        size, strides, outward = tiling.sizes[first], tiling.tile_strides[first], first >= len(tiling.kernel.loads)
        rows = tiling.tile_rows if strides[0] or tiling.packed else 1
        pitch, plane = columns * size if rows > 1 else 0, -(-columns * size * rows // 64) * 64 + 64
        if tiling.is_stream(first):
            mover = movers.idle()
        elif records:
            mover = movers.shuffler(size, records, rows if records.order is Order.PACKED else columns, outward)
        else:
            mover = (movers.scatter if outward else movers.gather)(size, *strides, rows, columns)
        for index in members:
            own = mover if index == first else movers.idle()
            operand = operands[index]._replace(scratch=start, pitch=pitch, plane=plane)
            operands[index] = operand._replace(scatter=own) if outward else operand._replace(gather=own)
            start += plane
    return start


def _tile_order(tiling: Tiling) -> list[int]:
    """The axes along which tiles follow each other, outermost first: as memory does, in the largest operand."""
    axes = sorted({*range(len(tiling.kernel.shape)), tiling.row_axis, tiling.column_axis})
    if len(tiling.kernel.shape) < 2:
        return axes  # the columns first, since they may scale

    if tiling.kernel.inner:
        largest = max(range(len(tiling.kernel.loads)), key=lambda i: tiling.accesses[i].window.reach, default=0)
        axes.sort(key=lambda axis: -abs(tiling.strides[largest][axis]))
    whole = {
        tiling.row_axis: tiling.tile_rows >= tiling.rows,
        tiling.column_axis: tiling.tile_columns >= tiling.columns,
    }
    # Innermost goes an axis along which the gathered operands stay the same, and never one that has a single tile.
    return sorted(axes, key=lambda axis: (not whole.get(axis), not any(strides[axis] for strides in tiling.gathered)))
