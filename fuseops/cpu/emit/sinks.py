"""The native code of the streamed primitives.

A map computes a tile of the streams into scratch memory, and a *sink* takes them from there. The tiles are dealt into
*pieces*. One thread runs all of a piece's tiles, in order, so a result does not depend on the number of threads.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from fuseops.codegen.code import WORD, Code
from fuseops.cpu.emit.compression import compress, lanes_for
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime.records import Word, fetch, fields
from fuseops.graph.primitives.streamed import COUNT, Streamed, Tally, identity
from fuseops.scalar.flow import either
from fuseops.scalar.memory import unsigned
from fuseops.scalar.value import BOOL, DType, Value, select, smaller

_UNROLLED = 4
"""Updates of bins in one round of a loop. Each is only three instructions."""


class Stream(NamedTuple):
    """What all the pieces of a step have in common."""

    job: Word  # that of the map
    pieces: Word
    slot_count: Word
    size: Word  # the elements of the result


class Piece(NamedTuple):
    """The cursors of a piece. One for each slot that the map loads from follows them."""

    number: Word
    stream: Word
    result: Word  # for a tally, the piece's own bins
    counts: Word  # for a compaction


class State(NamedTuple):
    """What a sink keeps from tile to tile. It is in the map's scratch memory, for which a map has no use."""

    nest: Word
    first_stream: Word  # the number of its cursor
    result: Word
    position: Word
    end: Word


_Row = Callable[[Code, Value, list[Value], Value], None]
"""Emits a sink's work on one row of a tile, given the addresses of its State and of each stream, and the length."""


def consume(row: _Row, streams: int, code: Code, cursors: Value, rows: Value, columns: Value, *rest: Value) -> None:
    """The kernel that the driver calls in place of the nest."""
    state = fetch(code, State, scratch := rest[-1])
    code.invoke(state.nest, cursors, rows, columns, *rest)
    planes = [fetch(code, Cursor, cursors, state.first_stream + index) for index in range(streams)]
    with code.count(0, rows) as number:
        row(code, scratch, [plane.address + number * plane.row_stride for plane in planes], columns)
    code.finish()


def sink_of(primitive: Streamed, dtype: DType) -> _Row:
    """`dtype` is that of the result."""
    if isinstance(primitive, Tally):
        return functools.partial(_tally, primitive, dtype)
    return _count if primitive is COUNT else functools.partial(_compact, unsigned(dtype.itemsize))


def first_state(primitive: Streamed, dtype: DType, code: Code, piece: Piece, stream: Stream) -> State:
    """The `position` and the `end` with which a piece begins. A tally's bins are cleared."""
    state = State(0, 0, piece.result, 0, stream.size)
    if isinstance(primitive, Tally):
        lanes = code.machine.vector_bytes // dtype.itemsize
        start = code.constant(identity(primitive.fold, dtype), dtype).splat(lanes)
        with code.count(0, stream.size, lanes) as at:
            inside = code.first_lanes(stream.size - at, lanes, dtype.itemsize)
            code.store(piece.result, at * dtype.itemsize, start, inside)
    elif primitive is not COUNT:
        before = code.variable(0)
        with code.count(0, piece.number) as earlier:
            before.value += code.load(piece.counts, earlier * 8)
        end = smaller(before.value + code.load(piece.counts, piece.number * 8), stream.size)
        return state._replace(position=smaller(before.value, end), end=end)
    return state


def _tally(primitive: Tally, dtype: DType, code: Code, address: Value, streams: list[Value], count: Value) -> None:
    """A bin waits for its last update, so the elements that are passed over must not all go to one spare bin.

    Where compressing is cheap, they are dropped first.
    """
    (indices, values), state, size = streams, fetch(code, State, address), dtype.itemsize
    if code.machine.avx512:
        has_outside = _has_outside(code, indices, count, state.end)
        count = either(
            has_outside, lambda: _drop_outside(code, indices, values, count, state.end, dtype), lambda: count
        )
    spare = code.stack(8 * 8)

    def update(at: Value) -> None:
        index = code.load(indices, at * 8)
        place = state.result + index * size
        if not code.machine.avx512:
            place = select(index.view("u8") < state.end.view("u8"), place, spare + (at & 7) * 8)
        held, new = code.load(place, 0, dtype), code.load(values, at * size, dtype)
        code.store(place, 0, primitive.fold.pairwise.emit([held, new], dtype))

    with code.count(0, whole := count & -_UNROLLED, _UNROLLED) as first:
        for step in range(_UNROLLED):
            update(first + step)
    with code.count(whole, count) as at:
        update(at)


def _has_outside(code: Code, indices: Value, count: Value, bins: Value) -> Value:
    """It looks no further than the first vector that has such an index."""
    lanes, at = lanes_for(code, WORD), code.variable(0)

    def outside(at: Value) -> Value:
        return code.load(indices, at * 8, "u8", lanes) >= bins.view("u8")

    def is_clean() -> Value:
        return either(at.value <= count - lanes, lambda: ~outside(at.value).any(), lambda: code.constant(False, bool))

    with code.repeat(is_clean):
        at.value += lanes
    return (outside(at.value) & code.first_lanes(count - at.value, lanes, 8)).any()


def _drop_outside(code: Code, indices: Value, values: Value, count: Value, bins: Value, dtype: DType) -> Value:
    """Compress both streams in place. Gives how many elements are left."""
    lanes, kept = lanes_for(code, WORD), code.variable(0)
    with code.count(0, count, lanes) as at:
        exists = code.first_lanes(count - at, lanes, 8)
        is_inside = exists & (code.load(indices, at * 8, "u8", lanes) < bins.view("u8"))
        for stream, unit in ((indices, WORD), (values, unsigned(dtype.itemsize))):
            picked = compress(code, is_inside, code.load(stream, at * unit.itemsize, unit, lanes))
            code.store(stream, kept.value * unit.itemsize, picked, exists)
        kept.value += code.true_lanes(is_inside)
    return kept.value


def _count(code: Code, address: Value, streams: list[Value], count: Value) -> None:
    lanes, total = code.machine.vector_bytes, code.variable(code.load(position := fields(State, address).position))
    with code.count(0, count, lanes) as at:
        total.value += code.true_lanes(code.load(streams[0], at, BOOL, lanes) & code.first_lanes(count - at, lanes, 1))
    code.store(position, 0, total.value)


def _compact(unit: DType, code: Code, address: Value, streams: list[Value], count: Value) -> None:
    """A whole vector is stored while the piece has room for it, and the next store overwrites its idle lanes."""
    (mask, values), state, size = streams, fetch(code, State, address), unit.itemsize
    lanes, position, at = lanes_for(code, unit), code.variable(state.position), code.variable(0)

    def step(is_last: bool) -> None:
        picks = code.load(mask, at.value, BOOL, lanes)
        picks = picks & code.first_lanes(count - at.value, lanes, size) if is_last else picks
        picked, found = compress(code, picks, code.load(values, at.value * size, unit, lanes)), code.true_lanes(picks)
        found = smaller(found, state.end - position.value) if is_last else found
        code.store(
            state.result, position.value * size, picked, code.first_lanes(found, lanes, size) if is_last else None
        )
        position.value += found
        at.value += lanes

    with code.repeat(lambda: (at.value <= count - lanes) & (position.value <= state.end - lanes)):
        step(is_last=False)
    with code.repeat(lambda: (at.value < count) & (position.value < state.end)):
        step(is_last=True)
    code.store(fields(State, address).position, 0, position.value)
