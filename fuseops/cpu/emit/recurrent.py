"""The nest of an elementwise scan. A tile's rows are the rounds, each lane has a series, and carries are in registers.

Series that lie side by side take a block of rounds at a time over the whole tile, so that memory is read in long runs.
Any others run one at a time, with scalar code.
"""

from __future__ import annotations

from functools import cached_property

from fuseops.codegen import jit
from fuseops.codegen.carries import Carries
from fuseops.codegen.code import Code
from fuseops.cpu.emit.nest import MAX_LANES, Cursor, Lanes, Nest, lane_counts
from fuseops.cpu.runtime.records import fetch
from fuseops.cpu.schedule import tuning
from fuseops.cpu.schedule.tiling import Tiling, whole_vectors
from fuseops.fusion.kernel import Kernel
from fuseops.scalar.half import computed_in
from fuseops.scalar.value import Operand, Value, select, smaller


class Recurrence(Tiling):
    def __init__(self, kernel: Kernel) -> None:
        rounds = len(kernel.shape) - 1
        super().__init__(kernel, rounds, rounds - 1 if rounds else 1, across=True)
        self.is_vector, self.staged = self.columns > 1 and not self.staged, []
        tiles = tuning.FEW_TILES if self.is_vector else tuning.ENOUGH_TILES
        columns = max(-(-self.columns // tiles), tuning.PS_PER_TILE // (self.rows * self.element_ps))
        if self.is_vector:
            stores_rows = any(level.by_row for level in self.levels[len(kernel.loads) :])
            strips = max(1, self.columns * self.element_ps // tuning.PS_PER_SEAM) if stores_rows else self.columns
            columns = whole_vectors(min(max(columns, -(-self.columns // strips)) + MAX_LANES - 1, self.max_strip))
        else:  # so that only a single series is ever cut into time slices
            columns = max(1, min(columns, tuning.PS_PER_SLICE // (self.rows * self.element_ps)))
        self.sized(self.rows, min(columns, self.columns))

    @property
    def nest(self) -> Nest:
        return super().nest._replace(carries=self.kernel.carries, is_vector=self.is_vector)

    @cached_property
    def lanes(self) -> int:
        return jit.host().vector_bytes // _width(self.nest) if self.is_vector else 1


def _width(nest: Nest) -> int:
    return max(computed_in(dtype).itemsize for dtype in nest.body.dtypes)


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
        with code.count(top, bottom) as row:
            for index in moving if nest.is_vector else ():
                code.prefetch(address(index, row + tuning.BLOCK_STEPS, lanes), lanes.width * _width(nest), write=False)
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
    narrow, wide = lane_counts(code.machine, _width(nest))
    wide = min(2 * wide, MAX_LANES)  # each lane waits for its own last result
    with code.count(0, rows, tuning.BLOCK_STEPS) as top:
        bottom, column = smaller(top + tuning.BLOCK_STEPS, rows), code.variable(0)

        def steps(lanes: int, least: int) -> None:
            with code.repeat(lambda: columns - column.value >= least):
                mask = code.first_lanes(columns - column.value, lanes, _width(nest)) if least < lanes else None
                run(top, bottom, Lanes(column.value, lanes, mask))
                column.value += lanes

        steps(wide, wide)
        if body.cost < tuning.HEAVY_SWEEP.start:  # a light step mostly waits, so idle lanes cost it nothing
            steps(wide, narrow + 1)
        steps(narrow, 1)
