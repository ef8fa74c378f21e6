"""The nest of an elementwise scan. A tile's rows are the rounds, each lane has a series, and carries are in registers.

Series that lie side by side take a block of rounds at a time over the whole tile, so that memory is read in long runs.
Any others run one at a time, with scalar code.
"""

from __future__ import annotations

from fuseops.codegen.carries import Carries
from fuseops.codegen.code import Code
from fuseops.cpu.emit.nest import MAX_LANES, Cursor, Lanes, Nest, lane_counts
from fuseops.cpu.runtime.records import fetch
from fuseops.cpu.schedule import tuning
from fuseops.scalar.value import Operand, Value, select, smaller


def emit(nest: Nest, code: Code, table: Value, rows: Value, columns: Value, *unused: Value) -> None:
    assert nest.carries is not None
    body, count, pairs = nest.body, len(nest.loads), nest.carries
    cursors = [fetch(code, Cursor, table, index) for index in range(count + len(nest.stores))]

    def address(index: int, row: Operand, lanes: Lanes) -> Value:
        start, row_stride, column_stride = cursors[index]
        return start + row * row_stride + lanes.column * column_stride

    def load(index: int, row: Operand, lanes: Lanes) -> Value:
        level, dtype, is_address = nest.loads[index]
        (_, width, mask, _), at = lanes if level.by_column else Lanes(lanes.column, 1), address(index, row, lanes)
        if not is_address:
            return code.load(at, 0, dtype, width, mask)
        found = at + code.vector(range(width), at.dtype) * cursors[index].column_stride if width > 1 else at
        return (found if mask is None else select(mask, found, at)).astype(dtype)

    def store(index: int, row: Operand, lanes: Lanes, value: Value) -> None:
        code.store(address(count + index, row, lanes), 0, value.splat(lanes.width), lanes.mask)

    def run(top: Operand, bottom: Value, lanes: Lanes) -> None:
        moving = [index for index, each in enumerate(nest.loads) if each.level.by_row]
        steady = {index: load(index, 0, lanes) for index in range(count) if index not in moving}
        carries = Carries(code, body, pairs, steady, lanes.width)
        with code.masked(lanes.mask), code.count(top, bottom) as row:
            for index in moving if nest.is_vector else ():
                code.prefetch(address(index, row + tuning.BLOCK_STEPS, lanes), lanes.width * nest.widest, write=False)
            values = carries.advance({index: load(index, row, lanes) for index in moving})
            for index in carries.collected:
                store(index, row, lanes, values[body.outputs[index]])
        last = carries.last()
        for index in carries.carried:
            store(index, 0, lanes, last[body.outputs[index]])

    if not nest.is_vector:
        with code.count(0, columns) as series:
            run(0, rows, Lanes(series, 1))
        return
    narrow, wide = lane_counts(code.machine, nest.widest)
    wide = min(2 * wide, MAX_LANES)  # each lane waits for its own last result
    with code.count(0, rows, tuning.BLOCK_STEPS) as top:
        bottom, column = smaller(top + tuning.BLOCK_STEPS, rows), code.variable(0)

        def steps(lanes: int, least: int) -> None:
            with code.repeat(lambda: columns - column.value >= least):
                mask = code.first_lanes(columns - column.value, lanes, nest.widest) if least < lanes else None
                run(top, bottom, Lanes(column.value, lanes, mask))
                column.value += lanes

        steps(wide, wide)
        if body.cost < tuning.HEAVY_SWEEP.start:  # a light step mostly waits, so idle lanes cost it nothing
            steps(wide, narrow + 1)
        steps(narrow, 1)
