"""Runs a StreamStep as a job whose tiles are its pieces. A piece has the driver run some tiles of the map."""

from __future__ import annotations

import functools
import math

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.codegen.llvm import Function
from fuseops.cpu.emit import sinks
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.emit.sinks import Piece, State, Stream
from fuseops.cpu.runtime import exported
from fuseops.cpu.runtime.driver import Frame, Share, tile_count
from fuseops.cpu.runtime.records import Tables, fetch, on_stack, put, size_of
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand, job_on, paced, write_job
from fuseops.cpu.schedule.strategy import tilings
from fuseops.cpu.schedule.tiling import for_map
from fuseops.fusion.kernel import IOTA, Access, Kernel
from fuseops.fusion.program import MapStep, StreamStep, steps_for
from fuseops.fusion.split import Temporaries
from fuseops.graph.layout import Layout
from fuseops.graph.primitives.streamed import BLOCK, COUNT, Streamed, Tally, identity
from fuseops.scalar.composite import Composite, Step
from fuseops.scalar.reduction import SUM, Reduction
from fuseops.scalar.value import DType, Value

_TABLE_GAP = 128
"""Bytes between the bins of two pieces, so that their threads share no cache line."""
_SIGNED_SUM = Reduction("sum", SUM.pairwise.numpy, functools.partial(identity, SUM))  # type: ignore[arg-type]
"""The sum that leaves -0.0 as it is."""


def write_jobs(step: StreamStep, tables: Tables, temporaries: Temporaries) -> list[Job]:
    """The job of the pieces, and then any that merge their bins."""
    (kernel, (primitive, operands, (result,))), still = step, tables.words([0, 0])
    assert isinstance(primitive, Streamed)
    slots = sorted({load.slot for load in kernel.loads} - {IOTA})
    loads = [load if load.slot == IOTA else load.moved(slots.index(load.slot), 0) for load in kernel.loads]
    tiling = for_map(MapStep(kernel._replace(loads=tuple(loads))))
    size, elements, target, pitch = result.window.size, math.prod(kernel.shape), result, 0
    sink_ps = tuning.PS_PER_TALLY if isinstance(primitive, Tally) else tuning.PS_PER_COMPACTION
    picoseconds = min(elements * (tiling.element_ps + sink_ps), tuning.MAX_PS)
    if not isinstance(primitive, Tally):
        pieces = (result if primitive is COUNT else operands[0]).window.size
        tiling.sized(1, BLOCK)
    elif (pieces := _table_count(size, result.dtype, elements, picoseconds)) > 1:
        layout = Layout.dense((pieces, size + _TABLE_GAP // result.dtype.itemsize), result.dtype.itemsize)
        target, pitch = Access(temporaries.take(result.dtype, layout), result.dtype, layout), layout.strides[0]
    of_map = write_job(tiling, tables, 1)._replace(stored_bytes=0)
    stream = tables.records([Stream(tables.records([of_map]), pieces, len(slots), size)])
    cursors = [
        JobOperand(IOTA, 0, tables.words([1, 0]), 0, 0, 0),
        JobOperand(IOTA, stream, still, 0, 0, 0),
        JobOperand(target.slot, target.window.offset, tables.words([pitch, 0]), 0, 0, 0),
        *(JobOperand(each.slot, each.window.offset, still, 0, 0, 0) for each in (*operands, result)[:1]),
        *(JobOperand(slot, 0, still, 0, 0, 0) for slot in slots),
    ]
    tables.object(function := _compile(primitive, result.dtype))
    job = job_on(cursors, tables)._replace(
        kernel=function.address,
        extents=tables.words([pieces, 1]),
        bands=pieces,
        rows=pieces,
        scratch_bytes=of_map.scratch_bytes + size_of(State) + 64,
        picoseconds=picoseconds,
    )
    merges = _merges(primitive, target, result, tables, temporaries) if target is not result else []
    return [paced(job, picoseconds // pieces), *merges]


def _table_count(bins: int, dtype: DType, elements: int, picoseconds: int) -> int:
    """How many pieces a tally has. Each clears and merges bins of its own, so more need more than their share."""
    count = 1
    while (
        (more := 2 * count) <= tuning.MAX_TABLES
        and more * more * bins <= elements
        and more * bins * dtype.itemsize <= tuning.TABLES_BYTES
        and more * tuning.PS_PER_THREAD <= picoseconds
    ):
        count = more
    return count


def _merges(primitive: Streamed, bins: Access, result: Access, tables: Tables, temporaries: Temporaries) -> list[Job]:
    """The jobs that fold the pieces' bins."""
    assert isinstance(primitive, Tally)
    dtype, shape = result.dtype, (result.window.size, bins.window.shape[0])
    body = Composite([dtype], [Step(_SIGNED_SUM if primitive.fold is SUM else primitive.fold, (0,), dtype)], [1])
    load = bins._replace(window=Layout(shape, bins.window.strides[::-1]))
    store = result._replace(window=Layout(shape, (dtype.itemsize, 0), result.window.offset))
    steps = steps_for(Kernel(shape, body, (load,), (store,), inner=1))
    return [write_job(tiling, tables, 1) for step in steps for tiling in tilings(step, temporaries)]


@jit.recent
def _compile(primitive: Streamed, dtype: DType) -> Function:
    def piece(code: Code, cursors: Value, rows: Value, columns: Value, unused: Value, scratch: Value) -> None:
        code.define("consume", functools.partial(sinks.consume, sinks.sink_of(primitive, dtype), primitive.streams), 5)
        own = Piece._make(fetch(code, Cursor, cursors, index).address for index in range(len(Piece._fields)))
        stream = fetch(code, Stream, own.stream)
        job, slots = fetch(code, Job, stream.job), code.stack(8 * stream.slot_count + 8) + 8
        code.store(slots, 8 * IOTA, 0)
        with code.count(0, stream.slot_count) as slot:
            code.store(slots, 8 * slot, fetch(code, Cursor, cursors, slot + len(Piece._fields)).address)
        first = sinks.first_state(primitive, dtype, code, own, stream)
        state = scratch + job.staged_bytes
        put(code, state, first._replace(nest=job.kernel, first_stream=job.operand_count - primitive.streams))
        frame = Frame(1, slots, scratch, 0)
        share = Share(*(tile_count(job, frame) * (own.number + end) // stream.pieces for end in (0, 1)))
        records = job._replace(kernel=code.address("consume")), frame, share
        exported.call(code, "work", *(on_stack(code, record) for record in records), 1, 0, scratch)
        if primitive is COUNT:
            code.store(own.result, 8 * own.number, fetch(code, State, state).position)
        code.finish()

    return jit.compile_kernel(piece, 5)
