"""The native routine that each thread of a job runs: claim a tile, find its operands, and call the kernel."""

from __future__ import annotations

from collections.abc import Callable
from typing import NamedTuple

from fuseops.codegen.code import Code
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime.records import Word, fetch, fields, size_of
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.jobs import Job, JobOperand
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import Operand, Value, select, smaller

SHARE_BYTES = 128
"""A share has two cache lines to itself, because processors fetch lines in pairs."""
PAUSED, DECIDED = 1, 2


class Share(NamedTuple):
    """The tiles that a thread starts on. It gets the same ones in every call, so they stay in its cache."""

    next: Word
    end: Word


class _Staged(NamedTuple):
    """The part of an operand that its scratch memory holds."""

    address: Word
    extent: Word  # the rows and the columns, in one word


class Frame(NamedTuple):
    """What one call adds to the tables."""

    scale: Word  # the number of elements, in a program that runs at any size, or else 1
    slots: Word  # a table of each slot's address, with 0 before it for IOTA
    memory: Word  # the calling thread's scratch
    wakes: Word  # whether sleeping workers are worth waking
    timer: Word = 0  # the address of a `signals.Timer`, or 0 if the job must not stop
    attend: Word = 0  # if not 0, a function of the first slot, which the caller runs while it waits long for a worker


def tile_count(job: Job, frame: Frame) -> Value:
    return job.bands * ((job.columns * frame.scale + job.tile_columns - 1) // job.tile_columns)


def deal(code: Code, first: Value, end: Value, shares: Value, threads: Operand) -> None:
    """Divide a range of tiles evenly."""
    with code.count(0, threads) as thread:
        share = fields(Share, shares + thread * SHARE_BYTES)
        code.store(share.next, 0, first + (end - first) * thread // threads)
        code.store(share.end, 0, first + (end - first) * (thread + 1) // threads)


def probe(code: Code, job: Job, frame: Frame, shares: Value, work_alone: Callable[[], Value]) -> Value:
    """Try the first tile of each of a search's runs, while that decides it. Gives the first tile that is left.

    A search that ends at once then never involves the workers.
    """
    tile, goes_on = code.variable(0), Variable(job.search_tiles != 0)
    end = smaller(tile_count(job, frame), job.search_tiles * tuning.ENOUGH_TILES)
    with code.repeat(lambda: goes_on.value & (tile.value < end)):
        deal(code, tile.value, tile.value + 1, shares, 1)
        goes_on.value = work_alone() & DECIDED != 0
        tile.value += select(goes_on.value, job.search_tiles, 1)
    return tile.value


def _run_in_place(code: Code, job: Job, frame: Frame, left: Operand, shape: tuple[Operand, Operand], at: Value) -> None:
    """Call a kernel whose operands need no scratch, from column `left`. `at` has room for the cursors."""
    with code.count(0, job.operand_count) as index:
        operand, cursor = fetch(code, JobOperand, job.operands, index), fields(Cursor, at + index * size_of(Cursor))
        start = code.load(frame.slots, operand.slot * 8) + operand.offset
        code.store(cursor.address, 0, start + operand.column_stride * left)
        code.store(cursor.row_stride, 0, operand.row_stride)
        code.store(cursor.column_stride, 0, operand.column_stride)
    code.invoke(job.kernel, at, *shape, 0, frame.memory + 63 & -64)


def _run_chain(code: Code, job: Job, frame: Frame, tile: Value, cursors: Value) -> None:
    left = tile * job.tile_columns
    shape = 1, smaller(job.tile_columns, job.columns * frame.scale - left)
    with code.count(0, job.link_count) as number:
        _run_in_place(code, fetch(code, Job, job.links, number), frame, left, shape, cursors)


def run_if_simple(code: Code, job: Job, frame: Frame) -> None:
    """Finish a job that is one tile and stages nothing. The rounds of a scan are mostly such jobs."""
    columns = job.columns * frame.scale
    is_one_tile = (job.bands == 1) & (columns <= job.tile_columns) & (job.tile_layers == 1) & (columns > 0)
    with code.when(is_one_tile & (job.staged_bytes | job.packed | job.link_count == 0)):
        cursors = code.stack(job.operand_count * size_of(Cursor))
        _run_in_place(code, job, frame, 0, (job.rows, columns), cursors)
        code.finish()


def work(
    code: Code, job_address: Value, frame_address: Value, shares: Value, threads: Value, me: Value, memory: Value
) -> None:
    """Run this thread's share of the tiles, and then what is left of the others'. `memory` is for scratch.

    Gives flags. With PAUSED it left before that, but finished every tile that it claimed, so a later call can go on.
    With DECIDED, a tile ended its run of a search.
    """
    job, frame = fetch(code, Job, job_address), fetch(code, Frame, frame_address)
    scratch = memory + 63 & -64
    position = code.stack(job.axis_count * 8)
    cursors = code.stack(job.most_operands * size_of(Cursor))
    staged = code.stack(job.operand_count * size_of(_Staged))
    addresses = code.stack(job.operand_count * 8)
    with code.count(0, job.operand_count) as index:
        operand, cursor = (
            fetch(code, JobOperand, job.operands, index),
            fields(Cursor, cursors + index * size_of(Cursor)),
        )
        code.store(cursor.address, 0, scratch + operand.scratch)
        is_direct = operand.gather | operand.scatter == 0
        code.store(cursor.row_stride, 0, select(is_direct, operand.row_stride, operand.pitch))
        code.store(cursor.column_stride, 0, operand.column_stride)
        code.store(staged, index * size_of(_Staged), 0)
    stream = (job.stored_bytes * frame.scale >= tuning.STREAM_BYTES).astype("i8")

    def run(tile: Value) -> Value:
        """Gives what the kernel does."""
        rest, result = code.variable(tile), code.variable(0)
        with code.count(1, job.axis_count) as inward:
            axis = job.axis_count - inward
            extent = code.load(job.extents, axis * 8)
            code.store(position, axis * 8, rest.value % extent)
            rest.value //= extent
        code.store(position, 0, rest.value)
        top, left = (code.load(position, axis * 8) for axis in (job.row_axis, job.column_axis))
        rows = smaller(job.tile_rows, job.rows - top * job.tile_rows)
        columns = smaller(job.tile_columns, job.columns * frame.scale - left * job.tile_columns)

        def move(mover: Value, operand: JobOperand, address: Value) -> None:
            geometry = operand.row_stride, operand.column_stride, select(operand.pitch == 0, 1, rows), columns
            code.invoke(mover, scratch + operand.scratch, operand.pitch, address, *geometry, operand.plane)

        with code.count(0, job.operand_count) as index:
            operand = fetch(code, JobOperand, job.operands, index)
            address = code.variable(code.load(frame.slots, operand.slot * 8) + operand.offset)
            with code.count(0, job.axis_count) as axis:
                address.value += code.load(position, axis * 8) * code.load(operand.steps, axis * 8)
            code.store(addresses, index * 8, address.value)

        packed, extent = job.packed != 0, (rows << 32) + columns
        shape = select(packed, 1, rows), select(packed, rows * columns, columns)
        layers = smaller(job.tile_layers, job.layers - code.load(position, job.axis_count * 8 - 8) * job.tile_layers)
        with code.count(0, select(job.tile_layers > 1, layers, 1)) as layer:
            with code.count(0, job.operand_count) as index:
                operand = fetch(code, JobOperand, job.operands, index)
                here = code.load(addresses, index * 8) + layer * operand.layer_stride
                held = fields(_Staged, staged + index * size_of(_Staged))
                with code.branch(operand.gather | operand.scatter == 0) as (direct, through_scratch):
                    with direct:
                        code.store(cursors, index * size_of(Cursor), here)
                    with through_scratch:
                        # An operand that is broadcast from tile to tile is gathered once.
                        stale = (code.load(held.address) != here) | (code.load(held.extent) != extent)
                        with code.when(stale & (operand.gather != 0)):
                            move(operand.gather, operand, here)
                        code.store(held.address, 0, here)
                        code.store(held.extent, 0, extent)
            result.value |= code.invoke(job.kernel, cursors, *shape, stream, scratch + job.staged_bytes)
            with code.count(job.first_scattered, job.operand_count) as index:
                operand = fetch(code, JobOperand, job.operands, index)
                with code.when(operand.scatter != 0):
                    move(operand.scatter, operand, fetch(code, _Staged, staged, index).address)
        return result.value

    claim = smaller(1 + tile_count(job, frame) // (threads * tuning.CLAIMS_PER_THREAD), tuning.MAX_CLAIM)
    claim, until_poll, flags = smaller(claim, job.tiles_per_poll), code.variable(job.tiles_per_poll), code.variable(0)
    with code.count(me, me + threads) as turn:
        owner = select(turn < threads, turn, turn - threads)
        share = fields(Share, shares + owner * SHARE_BYTES)
        tile, end = code.variable(code.atomic("add", share.next, claim)), code.load(share.end)
        with code.repeat(lambda: tile.value < end):
            stop = smaller(tile.value + claim, end)
            with code.repeat(lambda: tile.value < stop), code.branch(job.link_count == 0) as (alone, chain):
                with alone:
                    decided = (run(tile.value) != 0) & (job.search_tiles != 0)
                    tile.value += 1
                    with code.when(decided, likely=False):
                        flags.value = code.word(DECIDED)
                        tile.value = _end_run(code, job, tile.value, shares + owner * SHARE_BYTES, threads - owner)
                with chain:
                    _run_chain(code, job, frame, tile.value, cursors)
                    tile.value += 1
            until_poll.value -= claim
            with code.when(until_poll.value <= 0, likely=False):
                until_poll.value = job.tiles_per_poll
                with code.when(code.invoke("must_pause", frame.timer, me) != 0):
                    code.finish(flags.value | PAUSED)
            tile.value = code.atomic("add", share.next, claim)
    code.finish(flags.value)


def _end_run(code: Code, job: Job, tile: Value, shares: Value, count: Value) -> Value:
    """Skip from `tile` to the end of a run, in the share that it is in and those after it. Gives that end.

    Earlier tiles still run, since they may hold an earlier position.
    """
    end = (tile + job.search_tiles - 1) // job.search_tiles * job.search_tiles
    with code.count(0, count) as index:
        code.atomic("max", fields(Share, shares + index * SHARE_BYTES).next, end)
    return end
