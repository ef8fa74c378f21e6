"""The SIMD loop nest around a Composite. It computes one tile: some rows, in each of which elements are adjacent."""

from __future__ import annotations

import functools
import operator
from enum import Enum
from typing import NamedTuple

from fuseops.cpu import jit, tuning
from fuseops.cpu.code import Code, smaller
from fuseops.cpu.records import Word, fetch
from fuseops.scalar.composite import Composite
from fuseops.scalar.value import DType, Machine, Value, select

MAX_LANES = 64


class Level(Enum):
    """How often an operand changes."""

    TILE = "tile"
    ROW = "row"
    ELEMENT = "element"


class Cursor(NamedTuple):
    """Where a kernel finds an operand."""

    address: Word
    row_stride: Word


class Nest(NamedTuple):
    """All that decides a kernel's code: the body, and the level and stored dtype of each load."""

    body: Composite
    loads: tuple[tuple[Level, DType], ...]


def widest(body: Composite, varying: list[bool]) -> int:
    """The size of the widest value that changes from element to element, given which inputs do."""
    varies = list(varying)
    for step in body.steps:
        varies.append(any(isinstance(arg, int) and varies[arg] for arg in step.args))
    sizes = [dtype.itemsize for ref, dtype in enumerate(body.dtypes) if varies[ref] or ref in body.outputs]
    return max(sizes)


@jit.once
def compile_nest(nest: Nest) -> jit.Native:
    """`kernel(cursors, rows, columns, stream)`, where the cursors are those of the loads and then of the stores."""
    native = jit.compile_function(functools.partial(_emit, nest), 4)
    jit.counts.compiled += 1
    return native


def lane_counts(machine: Machine, itemsize: int) -> tuple[int, int]:
    """The lanes of a masked step, and those of a step of the main loop."""
    lanes = machine.vector_bytes // itemsize
    return lanes, min(MAX_LANES, lanes * tuning.INTERLEAVE)


def _emit(nest: Nest, code: Code, table: Value, rows: Value, columns: Value, stream: Value) -> None:
    body, loads = nest
    cursors = [fetch(code, Cursor, table, index) for index in range(len(loads) + len(body.outputs))]
    sizes = [body.dtypes[ref].itemsize for ref in body.outputs]
    width = widest(body, [level is Level.ELEMENT for level, _ in loads])
    lanes, wide = lane_counts(code.machine, width)
    alignments = [min(code.machine.vector_bytes, wide * size) for size in sizes]

    def compute(
        level: Level, known: dict[int, Value], at: list[Value], column: Value, count: int, mask: Value | None = None
    ) -> dict[int, Value]:
        fresh = {
            index: code.load(at[index], column * dtype.itemsize, dtype, count, mask)
            for index, (own, dtype) in enumerate(loads)
            if own is level
        }
        return body.emit_known(code, known | fresh)

    zero = code.word(0)
    per_tile = compute(Level.TILE, {}, [cursor.address for cursor in cursors], zero, 1)
    with code.count(0, rows) as row:
        at = [cursor.address + row * cursor.row_stride for cursor in cursors]
        per_row = compute(Level.ROW, per_tile, at, zero, 1)
        targets = at[len(loads) :]

        def results(column: Value, count: int, mask: Value | None = None) -> list[tuple[Value, Value, Value]]:
            values = compute(Level.ELEMENT, per_row, at, column, count, mask)
            stores = zip(targets, sizes, body.outputs, strict=True)
            return [(target, column * size, values[ref].splat(count)) for target, size, ref in stores]

        head = select(columns < tuning.ALIGNED_ROW, 0, (-targets[0] & (alignments[0] - 1)) // sizes[0])
        askew = ((t + head * size) & (a - 1) for t, size, a in zip(targets, sizes, alignments, strict=True))
        streaming = (stream != 0) & (functools.reduce(operator.or_, askew) == 0)

        # Two rounds share one copy of the masked step: the head and the main loop, and then the tail.
        column, stop = code.variable(0), code.variable(head)
        with code.repeat(lambda: column.value < columns):
            with code.repeat(lambda: column.value < stop.value):
                mask = code.first_lanes(stop.value - column.value, lanes, width)
                for store in results(column.value, lanes, mask):
                    code.store(*store, mask)
                column.value = smaller(column.value + lanes, stop.value)
            with code.repeat(lambda: column.value <= columns - wide):
                stores = results(column.value, wide)
                with code.branch(streaming) as (past_cache, cached):
                    with past_cache:
                        for store in stores:
                            code.stream(*store)
                    with cached:
                        for store in stores:
                            code.store(*store)
                column.value += wide
            stop.value = columns
    code.finish()
