"""Runs the independent rounds of a compiled loop, a stretch at a time, on as many threads as that repays.

What a stretch may write is saved first, if a round can fail. It is then put back, and only the rounds before the first
that failed are run again. So the rounds that are done are always the first ones, whatever the number of threads.
"""

from __future__ import annotations

from typing import NamedTuple

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi, threads, trials
from fuseops.cpu.runtime.records import Word, fetch, fields, on_stack, size_of, update
from fuseops.cpu.schedule import tuning
from fuseops.scalar.flow import Variable
from fuseops.scalar.value import Operand, Value, larger, select, smaller

INTERRUPTED = -1
"""What `run_nest` leaves in `failed` if a signal handler raises."""

_MEASURE, _SAVE, _RESTORE = range(3)


class Nest(NamedTuple):
    """`function(table, nest, first, last)` does some rounds, and gives the first that it has not done."""

    function: Word
    table: Word
    state: Word  # what the rounds add up
    length: Word
    lanes: Word  # the rounds are divided only at multiples of this
    is_threaded: Word
    picoseconds: Word  # an estimate for one round
    boxes: Word
    box_count: Word
    timer: Word
    trial: Word
    work: Word = 0  # the rounds add their picoseconds to it
    lock: Word = 0  # for the state
    first: Word = 0  # the stretch
    last: Word = 0
    tiles: Word = 0
    failed: Word = 0  # the least that a call of the function has given short of its last round
    caller: Word = 0  # the thread, if there are others
    polls: Word = 0


class Box(NamedTuple):
    """Elements that the rounds may write."""

    address: Word
    itemsize: Word
    axes: Word
    rank: Word


class Axis(NamedTuple):
    """A round's indices lie from `low + low_step * round` to `high + high_step * round`."""

    low: Word
    low_step: Word
    high: Word
    high_step: Word
    extent: Word
    stride: Word


def define(code: Code) -> None:
    code.define("copy_box", _copy_box, 7)
    code.define("copy_boxes", _copy_boxes, 5)
    code.define("must_stop", _must_stop, 2)
    code.define("attend_nest", lambda code, nest: code.finish(code.invoke("must_stop", nest, INTERRUPTED)), 1)
    code.define("nest_tile", _tile, 2)
    code.define("run_stretch", _run_stretch, 3)
    code.define("run_nest", _run, 1)


def _run(code: Code, address: Value) -> None:
    """Gives how many rounds are done."""
    nest = fetch(code, Nest, address)
    count = code.variable(nest.lanes * threads.limit(code) * tuning.TILES_PER_THREAD)
    most = code.variable(larger(code.word(tuning.PS_PER_STRETCH) // nest.picoseconds & -nest.lanes, count.value))

    def copy(first: Operand, last: Value, buffer: Operand, mode: int) -> Value:
        return code.invoke("copy_boxes", address, first, smaller(last, nest.length), buffer, mode)

    with code.when(nest.box_count != 0), code.when(copy(0, most.value, 0, _MEASURE) > tuning.SAVED_BYTES):
        allowed = larger(2 * copy(0, count.value, 0, _MEASURE), tuning.SAVED_BYTES)
        with code.repeat(lambda: (count.value < most.value) & (copy(0, 2 * count.value, 0, _MEASURE) <= allowed)):
            count.value *= 2
        most.value = count.value
    with code.count(0, nest.length, most.value) as first:
        with code.when(first != 0), code.when(code.invoke("pause", nest.timer) != 0):
            update(code, Nest, address, failed=INTERRUPTED)
            code.finish(first)
        last, buffer = smaller(first + most.value, nest.length), code.variable(0)
        with code.when(nest.box_count != 0):
            buffer.value = code.invoke(capi.python("PyMem_RawMalloc"), copy(first, last, 0, _MEASURE))
            with code.when(buffer.value == 0):
                code.finish(first)
            copy(first, last, buffer.value, _SAVE)
        tried, done = code.variable(last), code.variable(code.invoke("run_stretch", address, first, last))
        with code.repeat(lambda: done.value < tried.value):
            copy(first, last, buffer.value, _RESTORE)
            tried.value = done.value
            with code.when(done.value > first):
                done.value = code.invoke("run_stretch", address, first, done.value)
        with code.when(buffer.value != 0):
            code.invoke(capi.python("PyMem_RawFree"), buffer.value)
        with code.when(done.value < last):
            code.finish(larger(done.value, first))
    code.finish(nest.length)


def _run_stretch(code: Code, address: Value, first: Value, last: Value) -> None:
    nest, count = fetch(code, Nest, address), last - first
    update(code, Nest, address, first=first, last=last, failed=last, caller=0, polls=0)
    work, limit = count * nest.picoseconds, threads.limit(code)
    batches = (count + nest.lanes - 1) // nest.lanes
    tiles = smaller(smaller(work // tuning.PS_PER_THREAD, batches), limit * tuning.TILES_PER_THREAD)
    is_divisible, done = (tiles > 1) & (nest.is_threaded != 0) & (limit > 1), code.variable(last)
    with trials.job(code, nest.trial, work, is_divisible) as is_shared, code.branch(is_shared) as (shared, alone):
        with shared:
            update(code, Nest, address, tiles=tiles, caller=code.invoke(capi.python("PyThread_get_thread_ident")))
            code.invoke("for_each", code.address("nest_tile"), address, tiles, code.address("attend_nest"))
        with alone:
            done.value = code.invoke(nest.function, nest.table, address, first, last)
    code.finish(smaller(done.value, code.load(fields(Nest, address).failed)))


def _tile(code: Code, address: Value, number: Value) -> None:
    nest = fetch(code, Nest, address)
    batches = (nest.last - nest.first + nest.lanes - 1) // nest.lanes
    first, last = (
        smaller(nest.first + batches * x // nest.tiles * nest.lanes, nest.last) for x in (number, number + 1)
    )
    with code.when(first < nest.failed):
        done = code.invoke(nest.function, nest.table, address, first, last)
        with code.when(done < last):
            code.atomic("min", fields(Nest, address).failed, done)
    code.finish()


def _must_stop(code: Code, address: Value, current: Value) -> None:
    """Gives 1 if a round is no longer wanted. Signal handlers run here only in a stretch that is far too long."""
    nest, at = fetch(code, Nest, address), fields(Nest, address)
    with code.when((nest.caller == 0) | (nest.caller == code.invoke(capi.python("PyThread_get_thread_ident")))):
        code.store(at.polls, 0, nest.polls + 1)
        is_long = (nest.polls > tuning.POLLS_PER_STRETCH) & (nest.failed != INTERRUPTED)
        with code.when(is_long), code.when(code.invoke("pause", nest.timer) != 0):
            code.atomic("min", at.failed, INTERRUPTED)
    code.finish((code.atomic_load(at.failed) < current).astype("i8"))


def _copy_boxes(code: Code, address: Value, first: Value, last: Value, buffer: Value, mode: Value) -> None:
    """Gives the end of the buffer."""
    nest, end, rounds = fetch(code, Nest, address), code.variable(buffer), on_stack(code, (first, last - 1))
    with code.count(0, nest.box_count) as index:
        box = fetch(code, Box, nest.boxes, index)
        end.value = code.invoke("copy_box", box.address, box.itemsize, box.axes, box.rank, rounds, end.value, mode)
    code.finish(end.value)


def _copy_box(
    code: Code, address: Value, size: Value, axes: Value, rank: Value, rounds: Value, buffer: Value, mode: Value
) -> None:
    """Runs of `size` bytes. It joins the last axes to those where it can, and recurses on the first."""
    ends = code.load_words(rounds, 2)

    def span(axis: Axis) -> tuple[Value, Value]:
        low = larger(smaller(*(axis.low + axis.low_step * each for each in ends)), 0)
        high = smaller(larger(*(axis.high + axis.high_step * each for each in ends)) + 1, axis.extent)
        return low * axis.stride, larger(high - low, 0)

    with code.when(rank == 0):
        with code.when(mode != _MEASURE):
            code.invoke("memcpy", select(mode == _SAVE, buffer, address), select(mode == _SAVE, address, buffer), size)
        code.finish(buffer + size)
    offset, count = span(last := fetch(code, Axis, axes, rank - 1))
    with code.when((count == 1) | (last.stride == size) | (mode == _MEASURE)):
        code.finish(code.invoke("copy_box", address + offset, size * count, axes, rank - 1, rounds, buffer, mode))
    offset, count = span(first := fetch(code, Axis, axes))
    end = Variable(buffer)
    with code.count(0, count) as index:
        row = address + offset + index * first.stride
        end.value = code.invoke("copy_box", row, size, axes + size_of(Axis), rank - 1, rounds, end.value, mode)
    code.finish(end.value)
