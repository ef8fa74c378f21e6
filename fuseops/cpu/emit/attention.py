"""Attention, block by block, out of the panels of `products.py`.

A tile's lanes are its *own* queries, and it goes through blocks of the *others*, which are the keys. The scores of a
block, a row for each key, are then a panel for the next product as they lie, and the softmax needs no work across
lanes. The backward pass does that for the queries' cotangent, and again with the roles exchanged for the other two.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from enum import Enum, auto

import numpy as np

from fuseops.codegen.code import Code
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.emit.products import Panel, panel_pitch
from fuseops.cpu.runtime.records import fetch, on_stack
from fuseops.scalar.flow import Variable
from fuseops.scalar.math import exp, log
from fuseops.scalar.value import DType, Machine, Operand, Value, larger, select, smaller

BLOCK = 96
"""The others in a block, whose scores then stay in the first-level cache."""


class Role(Enum):
    """What a kernel computes: the forward pass, or the cotangents of the queries, or those of the keys and values."""

    FORWARD = auto()
    QUERIES = auto()
    KEYS = auto()


def scratch_bytes(machine: Machine, depth: int, value_depth: int) -> int:
    """Each row of the panels that `_Tile` takes, with room for its entries in two tables of offsets."""
    return (3 * BLOCK + 2 * (depth + value_depth) + 2) * (panel_pitch(machine) + 16)


def _tables(code: Code, address: Value, *sides: tuple[Value, Value]) -> list[Value]:
    """Tables of offsets, one after another, for some counts and strides."""
    tables = []
    for count, stride in sides:
        tables.append(address)
        with code.count(0, count) as index:
            code.store(address, 8 * index, index * stride)
        address += 8 * count
    return tables


def _pack(dtype: DType, code: Code, address: Value, terms: Value, width: Value, tables: Value, *words: Value) -> None:
    source, down, along = words
    term_offsets, column_offsets = _tables(code, tables, (terms, down), (width, along))
    side = on_stack(code, (width, along))
    Panel(code, dtype, address, terms, width).pack(source, term_offsets, column_offsets, side, code.word(0))
    code.finish()


def _multiply(dtype: DType, absorbs: bool, code: Code, *words: Value) -> None:
    address, terms, width, tables, left, down, along, rows, out, adds = words
    factor = Cursor(left, *_tables(code, tables, (rows, down), (terms, along)))
    target = Cursor(out, panel_pitch(code.machine), 0)
    Panel(code, dtype, address, terms, width).multiply(factor, rows, target, adds != 0, absorbs)
    code.finish()


def _turned(x: Cursor) -> Cursor:
    return Cursor(x.address, x.column_stride, x.row_stride)


def _from_row(x: Cursor, row: Value) -> Cursor:
    return x._replace(address=x.address + row * x.row_stride)


def _exponential(score: Value, top: Value) -> Value:
    return select(score == -np.inf, 0, exp(score - top))


class _Tile:
    """The panels of one tile, and the steps that the roles share.

    Its first cursor has the number of the first of its own, that of all the others, and whether it is causal. The next
    has the lengths of a key and of a value, and the third is the bias, with a row for each of its own.
    """

    def __init__(
        self, code: Code, dtype: DType, role: Role, cursors: list[Cursor], width: Value, scratch: Value
    ) -> None:
        self.code, self.dtype, self.role, self.width, self.bias = code, dtype, role, width, cursors[2]
        (self.first, self.others, self.is_causal), (self.depth, self.value_depth, _) = cursors[:2]
        self.pitch, self.lanes = panel_pitch(code.machine), code.machine.vector_bytes // dtype.itemsize
        self.padded = (width + self.lanes - 1) // self.lanes * self.lanes
        places = [scratch]
        for rows in (BLOCK, BLOCK, BLOCK, *[self.depth, self.value_depth] * 2, 1, 1):
            places.append(places[-1] + rows * self.pitch)
        self.scores, self.slopes, self.biases, self.own, self.own_values, self.sums, self.value_sums = places[:7]
        self.top, self.total, self.tables = places[7:]
        """`top` and `total` have a number for each query. Backward, they are its logsumexp and its mean."""

    def spread(self, number: float) -> Value:
        return self.code.constant(number, self.dtype).splat(self.lanes)

    def load(self, panel: Value, place: Value) -> Value:
        return self.code.load(panel, place, self.dtype, self.lanes)

    @contextmanager
    def vectors(self) -> Iterator[Value]:
        """A loop over the offset of each vector in a panel's row."""
        with self.code.count(0, self.padded * self.dtype.itemsize, self.code.machine.vector_bytes) as offset:
            yield offset

    def fill(self, panel: Value, rows: Operand, number: float) -> None:
        with self.code.count(0, rows) as row, self.vectors() as offset:
            self.code.store(panel, row * self.pitch + offset, self.spread(number))

    def pack(self, panel: Value, x: Cursor, rows: Operand) -> None:
        """Transpose the first columns of a matrix that has a row for each of the tile's own."""
        self.code.invoke("pack", panel, rows, self.width, self.tables, *_turned(x))

    def unpack(self, panel: Value, x: Cursor, rows: Operand) -> None:
        with self.code.count(0, self.width) as lane, self.code.count(0, rows) as row:
            value = self.code.load(panel + lane * self.dtype.itemsize, row * self.pitch, self.dtype)
            self.code.store(x.address + lane * x.row_stride, row * x.column_stride, value)

    def multiply(
        self, name: str, left: Cursor, rows: Value, terms: Value, panel: Value, out: Value, adds: bool
    ) -> None:
        self.code.invoke(name, panel, terms, self.padded, self.tables, *left, rows, out, int(adds))

    def accumulate(self, others: Cursor, depth: Value, count: Value, panel: Value, sums: Value) -> None:
        """Add a block's rows of a matrix, weighted by a panel."""
        self.multiply("absorbing", _turned(others), depth, count, panel, sums, adds=True)

    @contextmanager
    def blocks(self, others: Cursor) -> Iterator[tuple[Value, Value]]:
        """A loop over the start and the length of each block that may be seen, once its scores are in their panel."""
        code, bias, is_causal, for_keys = self.code, self.bias, self.is_causal != 0, self.role is Role.KEYS
        begin = select(is_causal, self.first, 0) if for_keys else 0
        end = self.others if for_keys else select(is_causal, smaller(self.others, self.first + self.width), self.others)
        has_bias = (bias.row_stride | bias.column_stride != 0) | (code.load(bias.address, 0, self.dtype) != 0)
        with code.count(begin, end, BLOCK) as start:
            count = smaller(end - start, BLOCK)
            self.multiply("multiply", _from_row(others, start), count, self.depth, self.own, self.scores, adds=False)
            with code.when(has_bias):
                self.pack(self.biases, _turned(_from_row(_turned(bias), start)), count)
                with code.count(0, count * self.pitch, self.pitch) as row, self.vectors() as offset:
                    score, more = (self.load(panel, row + offset) for panel in (self.scores, self.biases))
                    code.store(self.scores, row + offset, select(more == -np.inf, more, score + more))
            crosses = (start < self.first + self.width) & (start + count > self.first)
            with code.when(is_causal & crosses), code.count(0, count) as row, self.vectors() as offset:
                integer, place = f"i{self.dtype.itemsize}", row * self.pitch + offset
                diagonal = (start + row - self.first - offset // self.dtype.itemsize).astype(integer)
                lane = code.vector(range(self.lanes), integer)
                is_hidden = lane > diagonal if for_keys else lane < diagonal
                code.store(self.scores, place, select(is_hidden, -np.inf, self.load(self.scores, place)))
            yield start, count


def _forward(tile: _Tile, q: Cursor, k: Cursor, v: Cursor, out: Cursor, logsumexp: Cursor) -> None:
    """The sums are kept relative to the largest score so far, and are scaled down when that grows."""
    code, pitch = tile.code, tile.pitch

    def scale_sums(offset: Value, factor: Value) -> None:
        with code.count(offset, tile.value_depth * pitch, pitch) as place:
            code.store(tile.value_sums, place, select(factor == 0, 0, tile.load(tile.value_sums, place) * factor))

    tile.pack(tile.own, q, tile.depth)
    tile.fill(tile.value_sums, tile.value_depth, 0)
    tile.fill(tile.top, 1, -np.inf)
    tile.fill(tile.total, 1, 0)
    with tile.blocks(k) as (start, count):
        with tile.vectors() as offset:
            top, total = Variable(old := tile.load(tile.top, offset)), Variable(tile.spread(0))
            with code.count(offset, count * pitch, pitch) as place:
                top.value = larger(tile.load(tile.scores, place), top.value)
            with code.count(offset, count * pitch, pitch) as place:
                code.store(tile.scores, place, weight := _exponential(tile.load(tile.scores, place), top.value))
                total.value += weight
            scale_sums(offset, factor := _exponential(old, top.value))
            code.store(tile.top, offset, top.value)
            code.store(tile.total, offset, tile.load(tile.total, offset) * factor + total.value)
        tile.accumulate(_from_row(v, start), tile.value_depth, count, tile.scores, tile.value_sums)
    with tile.vectors() as offset:
        whole = tile.load(tile.total, offset)
        scale_sums(offset, select(whole == 0, 0, 1 / whole))
        code.store(tile.top, offset, tile.load(tile.top, offset) + log(whole))
    tile.unpack(tile.value_sums, out, tile.value_depth)
    tile.unpack(tile.top, logsumexp, 1)


def _backward(tile: _Tile, own: Cursor, own_values: Cursor, others: Cursor, values: Cursor, *rest: Cursor) -> None:
    """The cotangent of the result is to the queries what the values are to the keys."""
    (logsumexp, mean, *outs), code, for_keys = rest, tile.code, tile.role is Role.KEYS
    tile.pack(tile.own, own, tile.depth)
    tile.pack(tile.own_values, own_values, tile.value_depth)
    tile.fill(tile.sums, tile.depth + tile.value_depth, 0)
    if not for_keys:
        tile.pack(tile.top, logsumexp, 1)
        tile.pack(tile.total, mean, 1)
    with tile.blocks(others) as (start, count):
        block = _from_row(values, start)
        tile.multiply("absorbing", block, count, tile.value_depth, tile.own_values, tile.slopes, adds=False)
        with code.count(0, count) as row, tile.vectors() as offset:
            if for_keys:
                top, middle = (
                    code.load(x.address, (start + row) * x.row_stride, tile.dtype) for x in (logsumexp, mean)
                )
            else:
                top, middle = tile.load(tile.top, offset), tile.load(tile.total, offset)
            place = row * tile.pitch + offset
            weight, slope = _exponential(tile.load(tile.scores, place), top), tile.load(tile.slopes, place) - middle
            code.store(tile.scores, place, weight)
            code.store(tile.slopes, place, select((weight == 0) | (slope == 0), 0, weight * slope))
        tile.accumulate(_from_row(others, start), tile.depth, count, tile.slopes, tile.sums)
        if for_keys:
            tile.accumulate(block, tile.value_depth, count, tile.scores, tile.value_sums)
    tile.unpack(tile.sums, outs[0], tile.depth)
    if for_keys:
        tile.unpack(tile.value_sums, outs[1], tile.value_depth)


def emit(dtype: DType, role: Role, code: Code, table: Value, rows: Value, width: Value, *rest: Value) -> None:
    """One tile. After the three cursors of `_Tile` come those of `_forward` or `_backward`."""
    code.define("pack", functools.partial(_pack, dtype), 7)
    code.define("multiply", functools.partial(_multiply, dtype, False), 10)
    code.define("absorbing", functools.partial(_multiply, dtype, True), 10)
    count = {Role.FORWARD: 8, Role.QUERIES: 10, Role.KEYS: 11}[role]
    cursors = [fetch(code, Cursor, table, index) for index in range(count)]
    (_forward if role is Role.FORWARD else _backward)(_Tile(code, dtype, role, cursors, width, rest[-1]), *cursors[3:])
    code.finish()
