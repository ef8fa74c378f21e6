"""The register-blocked matrix product, for vectors of any width.

A *panel* is some terms of a few vectors' worth of the right operand's columns, packed in scratch memory. A *block* is
a few rows of the result beside a panel, which stay in registers while each term is added. The left operand is read
where it lies, an element at a time. Tables of offsets find the elements of both, so a side may have several axes.

Each element adds its terms in order, in *chunks* that follow from their number. So no tiling changes a result.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable
from typing import NamedTuple

from fuseops.codegen.code import Code
from fuseops.cpu.emit.nest import Cursor
from fuseops.cpu.runtime.records import Word, fetch
from fuseops.graph.primitives.blocked import MAX_AXES
from fuseops.scalar.flow import Variable
from fuseops.scalar.math.primitives import muladd
from fuseops.scalar.value import BOOL, DType, Machine, Value, larger, select, smaller

BLOCK_ROWS, LAST_ROWS = 6, 2
"""The rows of a block, which with a panel's vectors nearly fill the registers; and of the blocks that take the rest."""
CHUNK = 128
"""The most terms in a panel, which then stays in the first-level cache."""


class Geometry(NamedTuple):
    """What all tiles of a product share. A side is the address of `MAX_AXES` extents and strides, innermost first."""

    rows: Word  # sides of the left operand
    left_terms: Word
    right_terms: Word  # sides of the right operand
    columns: Word
    terms: Word
    items: Word  # the length of the stack's last axis
    tile_items: Word
    is_uncached: Word  # whether the right operand has adjacent columns, and is too large to be in a core's caches


def panel_vectors(machine: Machine) -> int:
    """AVX-512 and NEON have 32 vector registers, and the others 16."""
    return 4 if machine.avx512 or (machine.vector_bytes == 16 and machine.fma) else 2


def panel_pitch(machine: Machine) -> int:
    """The bytes from term to term in a panel. A spare vector takes what packing stores past the last column."""
    return (panel_vectors(machine) + 1) * machine.vector_bytes


def scratch_bytes(machine: Machine, terms: int, rows: int) -> int:
    """For a panel, and the offsets of its terms in both operands, of its columns and of a tile's rows."""
    return min(terms, CHUNK) * (panel_pitch(machine) + 16) + 2 * panel_pitch(machine) + 8 * rows


def _offsets(code: Code, side: Value, first: Value, count: Value, table: Value) -> None:
    """Fill a table with the offsets of `count` places along a side, from `first` on."""
    words, rest, offset, indices = code.load_words(side, 2 * MAX_AXES), first, code.variable(0), []
    extents, strides = words[::2], words[1::2]
    for extent, stride in zip(extents, strides, strict=True):
        indices.append(code.variable(rest % extent))
        offset.value += rest % extent * stride
        rest //= extent

    def advance(axis: int) -> None:
        indices[axis].value += 1
        offset.value += strides[axis]
        if axis + 1 < MAX_AXES:
            with code.when(indices[axis].value == extents[axis], likely=False):
                indices[axis].value = code.word(0)
                offset.value -= extents[axis] * strides[axis]
                advance(axis + 1)

    with code.count(0, 8 * count, 8) as place:
        code.store(table, place, offset.value)
        advance(0)
    code.finish()


class Panel:
    """Emits the work on one panel. `terms` and `width` are how much of it is in use."""

    def __init__(self, code: Code, dtype: DType, address: Value, terms: Value, width: Value) -> None:
        self.code, self.dtype, self.address, self.terms, self.width = code, dtype, address, terms, width
        self.bytes, self.pitch = code.machine.vector_bytes, panel_pitch(code.machine)
        self.lanes = self.bytes // dtype.itemsize
        self.vectors = (width + self.lanes - 1) // self.lanes
        self.zeros = code.constant(0, dtype).splat(self.lanes)

    def pack(self, source: Value, term_offsets: Value, column_offsets: Value, side: Value, phase: Value) -> None:
        """Copy the columns in runs along their innermost axis, where the first is at `phase`. Zeros follow the last."""
        code, size, lanes = self.code, self.dtype.itemsize, self.lanes
        extent, stride = code.load_words(side, 2)

        def copy(column: Value, count: int, step: int = 1, mask: Value | None = None) -> None:
            start, place = source + code.load(column_offsets, 8 * column), self.address + column * size
            with code.count(0, self.terms) as term:
                values = code.load(start, code.load(term_offsets, 8 * term), self.dtype, count * step, mask)
                code.store(
                    place, term * self.pitch, values.shuffle(range(0, count * step, step)) if step > 1 else values
                )

        with code.branch((stride == size) | (stride == 2 * size)) as (in_runs, one_by_one):
            with in_runs:
                column, left = code.variable(0), code.variable(extent - phase)
                with code.repeat(lambda: column.value < self.width):
                    run = smaller(smaller(left.value, self.width - column.value), lanes)
                    with code.when((stride == size) & (run == lanes)):
                        copy(column.value, lanes)
                    with code.when((stride == size) & (run < lanes)):
                        copy(column.value, lanes, 1, code.first_lanes(run, lanes, size))
                    with code.when(stride != size):
                        copy(column.value, lanes, 2, code.first_lanes(2 * run - 1, 2 * lanes, size))
                    column.value += run
                    left.value = select(left.value == run, extent, left.value - run)
            with one_by_one:
                with code.count(0, self.terms) as term:
                    code.store(self.address + (self.vectors - 1) * self.bytes, term * self.pitch, self.zeros)
                with code.count(0, self.width) as each:
                    copy(each, 1)

    def _sums(self, rows: list[Value], offsets: Value, start: Value, vectors: int, absorbs: bool) -> list[list[Value]]:
        """The vectors of a block, for some rows of the left operand and the panel's columns from `start` on."""
        code, sums = self.code, [[Variable(self.zeros) for _ in range(vectors)] for _ in rows]
        with code.count(0, self.terms) as term:
            offset, place = code.load(offsets, 8 * term), start + term * self.pitch
            rights = [code.load(place, index * self.bytes, self.dtype, self.lanes) for index in range(vectors)]
            for row, totals in zip(rows, sums, strict=True):
                left = code.load(row, offset, self.dtype).splat(self.lanes)
                for right, total in zip(rights, totals, strict=True):
                    new = muladd(left, right, total.value)
                    total.value = select((left == 0) | (right == 0), total.value, new) if absorbs else new
        return [[total.value for total in totals] for totals in sums]

    def _store(self, sums: list[list[Value]], places: list[Value], width: Value, adds: Value) -> None:
        """Store a block's first `width` columns, or add them. Two of its rows may be one and the same."""
        code, last = self.code, len(sums[0]) - 1
        rest = width - last * self.lanes

        def store(last_mask: Value | None) -> None:
            cells = [
                (place, index * self.bytes, Variable(total), last_mask if index == last else None)
                for place, totals in zip(places, sums, strict=True)
                for index, total in enumerate(totals)
            ]
            with code.when(adds):
                for place, offset, total, mask in cells:
                    total.value += code.load(place, offset, self.dtype, self.lanes, mask)
            for place, offset, total, mask in cells:
                code.store(place, offset, total.value, mask)

        if code.machine.avx512:  # where a mask is free
            return store(code.first_lanes(rest, self.lanes, self.dtype.itemsize))
        with code.branch(rest >= self.lanes) as (whole, partial):
            with whole:
                store(None)
            with partial:
                store(code.first_lanes(rest, self.lanes, self.dtype.itemsize))
        return None

    def multiply(
        self,
        left: Cursor,
        rows: Value,
        out: Cursor,
        adds: Value,
        absorbs: bool,
        between: Callable[[], None] | None = None,
    ) -> None:
        """Multiply some rows by the panel. In place of strides, `left` has the offsets of its rows and of its terms.

        `between` emits what comes before each block.
        """
        code, has_nan = self.code, Variable(self.code.constant(False, BOOL))

        def ends(numbers: list[Value]) -> tuple[list[Value], list[Value]]:
            starts = [left.address + code.load(left.row_stride, 8 * number) for number in numbers]
            return starts, [out.address + number * out.row_stride for number in numbers]

        def blocks(height: int, vectors: int, stop: Value) -> None:
            with code.repeat(lambda: (row.value < stop) & ~has_nan.value):
                numbers = [row.value + index for index in range(height)]
                if between and height == BLOCK_ROWS:
                    between()
                starts, places = ends([smaller(n, rows - 1) for n in numbers] if height == LAST_ROWS else numbers)
                sums = self._sums(starts, left.column_stride, self.address, vectors, absorbs=False)
                if absorbs:
                    total = functools.reduce(operator.add, (functools.reduce(operator.add, each) for each in sums))
                    has_nan.value = (total != total).any()
                with code.when(~has_nan.value, likely=True):
                    self._store(sums, places, self.width, adds)
                    row.value += height

        row = code.variable(0)
        for vectors in range(1, panel_vectors(code.machine) + 1):
            with code.when(self.vectors == vectors):
                blocks(BLOCK_ROWS, vectors, rows - (BLOCK_ROWS - 1))
                blocks(LAST_ROWS, vectors, rows)
        if absorbs:  # the rows from the first NaN on
            with code.count(row.value, rows) as number, code.count(0, self.vectors) as index:
                starts, (place,) = ends([number])
                sums = self._sums(starts, left.column_stride, self.address + index * self.bytes, 1, absorbs=True)
                self._store(sums, [place + index * self.bytes], self.width - index * self.lanes, adds)


def _prefetcher(code: Code, source: Value, term_offsets: Value, terms: Value, rows: Value) -> Callable[[], None]:
    """Emits each block's share of asking for the next panel, whose short runs the hardware does not foresee."""
    done, share = code.variable(0), terms * BLOCK_ROWS // larger(rows, 1) + 1

    def prefetch() -> None:
        stop = smaller(done.value + share, terms)
        with code.count(done.value, stop) as term:
            start = source + code.load(term_offsets, 8 * term)
            code.prefetch(start, panel_pitch(code.machine), write=False)
        done.value = stop

    return prefetch


def emit(dtype: DType, absorbs: bool, code: Code, table: Value, rows: Value, columns: Value, *rest: Value) -> None:
    """One tile. Its cursors are the three stacks, the `Geometry`, and its first item, row and column.

    A stack's cursor has the stride from item to item last. That of the result has the stride of its rows too.
    """
    code.define("offsets", _offsets, 4)
    left, right, out, shared, *corner = (fetch(code, Cursor, table, index) for index in range(7))
    shape, (first_item, top, first_column) = fetch(code, Geometry, shared.address), (x.address for x in corner)
    pitch, widest = panel_pitch(code.machine), panel_vectors(code.machine) * code.machine.vector_bytes // dtype.itemsize
    chunks = (shape.terms + CHUNK - 1) // CHUNK
    chunk, scratch = (shape.terms + chunks - 1) // chunks, rest[-1]
    left_terms = scratch + chunk * pitch
    right_terms, column_offsets = left_terms + 8 * chunk, left_terms + 16 * chunk
    row_offsets = column_offsets + 2 * pitch
    down = code.load(shape.right_terms, 8)
    code.invoke("offsets", shape.rows, top, rows, row_offsets)
    with code.count(0, shape.terms, chunk) as first_term:
        terms = smaller(chunk, shape.terms - first_term)
        code.invoke("offsets", shape.left_terms, first_term, terms, left_terms)
        code.invoke("offsets", shape.right_terms, first_term, terms, right_terms)
        with code.count(first_column, first_column + columns, widest) as column:
            panel = Panel(code, dtype, scratch, terms, smaller(first_column + columns - column, widest))
            code.invoke("offsets", shape.columns, column, panel.width, column_offsets)
            phase, results = column % code.load(shape.columns), out.address + column * dtype.itemsize
            with code.count(0, smaller(shape.tile_items, shape.items - first_item)) as item:
                with code.when((item == 0) | (right.column_stride != 0)):
                    source = right.address + item * right.column_stride
                    panel.pack(source, right_terms, column_offsets, shape.columns, phase)
                factor = Cursor(left.address + item * left.column_stride, row_offsets, left_terms)
                target = out._replace(address=results + top * out.row_stride + item * out.column_stride)
                is_last = column + widest >= first_column + columns
                ahead = select(
                    is_last, first_column * dtype.itemsize + chunk * down, (column + widest) * dtype.itemsize
                )
                source, asked = right.address + item * right.column_stride, terms * shape.is_uncached
                between = _prefetcher(code, source + ahead, right_terms, asked, rows)
                panel.multiply(factor, rows, target, first_term > 0, absorbs, between)
    code.finish()
