"""Routines that copy a tile between an awkward layout and scratch memory, so that kernels see adjacent elements only.

A mover is `move(scratch, pitch, data, row_stride, column_stride, rows, columns, plane)`, where `plane` is the size of a
tile in scratch. It depends on the element size and the kind of layout, never on the formula. One that fills scratch
may write a vector past the end of a row.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

from fuseops.codegen import jit
from fuseops.codegen.code import Code
from fuseops.cpu.emit import shuffles
from fuseops.cpu.emit.shuffles import Order, Records
from fuseops.cpu.schedule import tuning
from fuseops.graph.sizes.extent import pinned
from fuseops.scalar.memory import carrier
from fuseops.scalar.value import Value, smaller

MAX_BLOCK = 16
"""A larger square of vectors does not fit in the registers."""
_UNROLLED = 4
_COLUMNS_AHEAD, _PREFETCHED = 96, range(32, 257)
"""How far ahead a transpose asks for its data, and the strides at which the hardware alone falls behind."""


class _Tile(NamedTuple):
    code: Code
    itemsize: int
    scratch: Value
    pitch: Value
    data: Value
    row_stride: Value
    column_stride: Value
    rows: Value
    columns: Value
    plane: Value

    def load(self, row: Value, column: Value, lanes: int = 1, mask: Value | None = None) -> Value:
        offset = row * self.row_stride + column * self.column_stride
        return self.code.load(self.data, offset, carrier(self.itemsize), lanes, mask)

    def store(self, row: Value, column: Value, value: Value, mask: Value | None = None) -> None:
        self.code.store(self.data, row * self.row_stride + column * self.column_stride, value, mask)

    def recall(self, row: Value, column: Value, lanes: int = 1) -> Value:
        return self.code.load(self.scratch, row * self.pitch + column * self.itemsize, carrier(self.itemsize), lanes)

    def fill(self, row: Value, column: Value, value: Value) -> None:
        self.code.store(self.scratch, row * self.pitch + column * self.itemsize, value)


def gather(itemsize: int, row_stride: int, column_stride: int, rows: int, columns: int) -> int:
    """The address of the mover that fills scratch from such a layout, when it is not one of records."""
    if column_stride in (0, itemsize):
        return _compile(_copy if column_stride else _spread, itemsize, _row_lanes(itemsize, columns))
    if row_stride == itemsize and rows > 1:
        return _transposer(itemsize, rows, outward=False)
    return _compile(_singly, itemsize, False)


def scatter(itemsize: int, row_stride: int, column_stride: int, rows: int, columns: int) -> int:
    """The address of the mover that empties scratch into such a layout."""
    if column_stride == itemsize:
        return _compile(_copy_out, itemsize, _row_lanes(itemsize, columns))
    if row_stride == itemsize and rows > 1:
        return _transposer(itemsize, rows, outward=True)
    return _compile(_singly, itemsize, True)


def shuffler(itemsize: int, records: Records, length: int, outward: bool) -> int:
    """The address of the mover for tiles of `length` records."""
    lanes = _lanes(itemsize) if length >= _lanes(itemsize) else _lanes(itemsize, is_short=True)
    return _compile(_shuffle, itemsize, pinned(records), lanes, outward)


def idle() -> int:
    """The mover of an operand that is moved along with another."""
    return _compile(_stay, 1)


def _stay(tile: _Tile) -> None:
    pass


def for_any_step(itemsize: int) -> tuple[int, int, int]:
    """The movers for a row whose step is known only at run time: to spread a value, to gather, and to scatter."""
    spread = _compile(_spread, itemsize, _lanes(itemsize))
    return spread, _compile(_singly, itemsize, False), _compile(_singly, itemsize, True)


def _lanes(itemsize: int, is_short: bool = False) -> int:
    """Those of the narrowest vector or of the widest. One complex128 would fill the first, and be no vector."""
    return max(2, (16 if is_short else jit.host().vector_bytes) // itemsize)


def _row_lanes(itemsize: int, columns: int) -> int:
    """A short row gets a short vector, since a wide one would straddle cache lines."""
    return _lanes(itemsize, is_short=columns * itemsize <= 16)


def _transposer(itemsize: int, rows: int, outward: bool) -> int:
    lanes = min(MAX_BLOCK, _lanes(itemsize))
    few = min(lanes, max(4, 1 << (rows - 1).bit_length())) if rows < lanes else 0
    return _compile(_transpose, itemsize, lanes, few, outward)


@jit.once
def _compile(emit: Callable[..., None], itemsize: int, *options: object) -> int:
    def body(code: Code, *words: Value) -> None:
        emit(_Tile(code, itemsize, *words), *options)
        code.finish()

    return jit.compile_function(body, 8)


def _singly(tile: _Tile, outward: bool) -> None:
    code = tile.code

    def move(row: Value, column: Value) -> None:
        if outward:
            tile.store(row, column, tile.recall(row, column))
        else:
            tile.fill(row, column, tile.load(row, column))

    whole = tile.columns // _UNROLLED * _UNROLLED
    with code.count(0, tile.rows) as row:
        with code.count(0, whole, _UNROLLED) as column:
            for step in range(_UNROLLED):
                move(row, column + step)
        with code.count(whole, tile.columns) as column:
            move(row, column)


def _copy_out(tile: _Tile, lanes: int) -> None:
    code = tile.code
    with code.count(0, tile.rows) as row, code.count(0, tile.columns, lanes) as column:
        mask = code.first_lanes(tile.columns - column, lanes, tile.itemsize)
        tile.store(row, column, tile.recall(row, column, lanes), mask)


def _by_vector(tile: _Tile, lanes: int, load: Callable[[Value, Value], Value]) -> None:
    code, first = tile.code, tile.code.word(0)
    with code.branch(tile.columns <= lanes) as (one_vector, several):
        with one_vector, code.count(0, tile.rows) as row:
            tile.fill(row, first, load(row, first))
        with several, code.count(0, tile.rows) as row, code.count(0, tile.columns, lanes) as column:
            tile.fill(row, column, load(row, column))


def _spread(tile: _Tile, lanes: int) -> None:
    _by_vector(tile, lanes, lambda row, column: tile.load(row, column).splat(lanes))


def _copy(tile: _Tile, lanes: int) -> None:
    mask = functools.partial(tile.code.first_lanes, lanes=lanes, itemsize=tile.itemsize)
    _by_vector(tile, lanes, lambda row, column: tile.load(row, column, lanes, mask(tile.columns - column)))


def _shuffle(tile: _Tile, records: Records, lanes: int, outward: bool) -> None:
    """In blocks of `lanes` records, of which the last one overlaps."""
    code, size, order, count = tile.code, tile.itemsize, records.order, len(records.fields)
    length, lines = tile.rows if order is Order.PACKED else tile.columns, tile.rows if order is Order.PLANES else 1
    with code.when(length < lanes):
        for number, field in enumerate(records.fields if order is Order.PLANES else [0]):
            _singly(tile._replace(scratch=tile.scratch + number * tile.plane, data=tile.data + field * size), outward)
        code.finish()
    with code.count(0, lines) as line, code.count(0, length, lanes) as first:
        first = smaller(first, length - lanes)
        address = tile.data + line * tile.row_stride + first * (records.step * size)
        code.prefetch(address + tuning.PREFETCH_BYTES, abs(records.step) * lanes * size, outward)
        start = tile.scratch + (first * tile.pitch if order is Order.PACKED else line * tile.pitch + first * size)
        apart = {Order.PACKED: code.word(lanes * size), Order.ROWS: tile.pitch, Order.PLANES: tile.plane}[order]
        if outward:
            vectors = [code.load(start, number * apart, carrier(size), lanes) for number in range(count)]
            shuffles.write(code, address, records, vectors)
        else:
            for number, vector in enumerate(shuffles.read(code, address, size, records, lanes)):
                code.store(start, number * apart, vector)


def _transpose(tile: _Tile, lanes: int, few: int, outward: bool) -> None:
    """In square blocks, of which the last ones overlap. A tile with at most `few` rows is one masked block high."""
    code = tile.code
    with code.when((tile.rows < (1 if few else lanes)) | (tile.columns < lanes)):
        _singly(tile, outward)
        code.finish()
    mask = code.first_lanes(tile.rows, lanes, tile.itemsize) if few else None
    with code.count(0, tile.columns, lanes) as left, code.count(0, 1 if few else tile.rows, lanes) as top:
        top, left = top if few else smaller(top, tile.rows - lanes), smaller(left, tile.columns - lanes)
        rows = [smaller(top + i, tile.rows - 1) for i in range(few)] or [top + i for i in range(lanes)]
        ahead = tile.data + top * tile.row_stride + (left + _COLUMNS_AHEAD) * tile.column_stride
        with code.when((tile.column_stride >= _PREFETCHED.start) & (tile.column_stride < _PREFETCHED.stop)):
            for i in range(lanes):
                code.prefetch(ahead + i * tile.column_stride, 1, outward)
        if outward:
            block = [tile.recall(row, left, lanes) for row in rows]
            for i, vector in enumerate(_turned(block * (lanes // len(rows)))):
                tile.store(top, left + i, vector, mask)
        else:
            block = _turned([tile.load(top, left + i, lanes, mask) for i in range(lanes)])
            for row, vector in list(zip(rows, block, strict=False))[::-1]:  # spare vectors go first, to the last row
                tile.fill(row, left, vector)


def _turned(block: list[Value]) -> list[Value]:
    lanes, half = len(block), len(block) // 2
    weave = [lane // 2 + lane % 2 * lanes for lane in range(lanes)]
    for _ in range(lanes.bit_length() - 1):
        pairs = zip(block[:half], block[half:], strict=True)
        block = [a.shuffle([lane + start for lane in weave], b) for a, b in pairs for start in (0, half)]
    return block
