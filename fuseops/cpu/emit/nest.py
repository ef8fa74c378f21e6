"""What the CPU's loop nests share.

A nest is a native function that computes one *tile*: a rectangle of rows and columns, whose elements are adjacent from
column to column. It takes the columns a vector at a time, and masks the lanes that fall past the end.
"""

from __future__ import annotations

from collections.abc import Callable
from enum import Enum
from typing import NamedTuple

from fuseops.codegen.code import Code
from fuseops.codegen.folds import Fold, Values
from fuseops.cpu.emit.predicates import Arm
from fuseops.cpu.runtime.records import Word, fetch
from fuseops.cpu.schedule import tuning
from fuseops.fusion.sweeps import RowPlan, Sweep, plan_row
from fuseops.scalar.composite import Composite
from fuseops.scalar.flow import Variable, Variables, either
from fuseops.scalar.half import computed_in
from fuseops.scalar.value import BOOL, DType, Machine, Operand, Value, part_of, select, smaller

MAX_LANES = 64
SLOT_BYTES = 8
"""Room in row scratch for one part of a total."""


class Level(Enum):
    """Which of a tile's indices an operand changes with."""

    TILE = (False, False)
    ROW = (True, False)
    COLUMN = (False, True)
    ELEMENT = (True, True)

    def __init__(self, by_row: bool, by_column: bool) -> None:
        self.by_row, self.by_column = by_row, by_column


class Load(NamedTuple):
    """How a nest reads one of its body's inputs. With `is_address`, it gets where each element is."""

    level: Level
    dtype: DType
    is_address: bool


class Cursor(NamedTuple):
    """Where a kernel finds an operand. Only a load of addresses uses the column stride."""

    address: Word
    row_stride: Word
    column_stride: Word


class Nest(NamedTuple):
    """All that decides a kernel's code. Reductions fold along a tile's rows, or with `across` down its columns."""

    body: Composite
    loads: tuple[Load, ...]
    stores: tuple[Level, ...]
    across: bool = False
    keeps: bool = False
    carries: tuple[tuple[int, int], ...] | None = None
    """As in a RecurrenceStep, or None for any other kernel."""
    is_vector: bool = True
    is_short: bool = False
    """Whether it folds `across`, in several sweeps of at most `BLOCK_STEPS` rows."""

    @property
    def widest(self) -> int:
        """The size of the widest value in the body."""
        return max(lane_bytes(dtype) for dtype in self.body.dtypes)

    def swept(self, level: Level) -> bool:
        return level.by_row if self.across else level.by_column

    def plan(self) -> RowPlan:
        loads, stores = [self.swept(load.level) for load in self.loads], list(map(self.swept, self.stores))
        return plan_row(self.body, loads, stores, self.keeps)

    def width(self, plan: RowPlan) -> int:
        """The size of the widest value in the sweeps."""
        outputs = self.body.outputs
        swept = [
            p for sweep in plan.sweeps for p in (*sweep.values, *sweep.reductions, *(outputs[i] for i in sweep.stores))
        ]
        return max(lane_bytes(self.body.dtypes[position]) for position in swept)

    def scratch_bytes(self, plan: RowPlan, rows: int, columns: int) -> int:
        """Room for the kept values, and for the results of the reductions."""
        kept = sum(self.body.dtypes[position].itemsize for position in plan.kept)
        totals = 2 * SLOT_BYTES * len(plan.reductions)
        if self.is_short:
            return MAX_LANES * kept * rows
        if self.across:
            return padded(columns) * (kept * rows + totals)
        per_row = SLOT_BYTES * tuning.GROUP_ROWS * (len(plan.per_row) + len(plan.reductions)) if plan.reductions else 0
        return padded(columns) * kept * max(1, min(tuning.GROUP_ROWS, tuning.GROUP_ELEMENTS // columns)) + per_row


def lane_bytes(dtype: DType) -> int:
    """What an element takes of a register. Each part of a complex one has a register of its own."""
    return part_of(computed_in(dtype)).itemsize


def padded(columns: Operand) -> Word:
    """Columns of scratch, so that a masked step can store whole vectors there."""
    return (columns + MAX_LANES - 1) // MAX_LANES * MAX_LANES


def lane_counts(machine: Machine, itemsize: int) -> tuple[int, int]:
    """The lanes of a masked step, and those of a step of the main loop."""
    lanes = machine.vector_bytes // itemsize
    return lanes, min(MAX_LANES, lanes * tuning.INTERLEAVE)


class Lanes(NamedTuple):
    """The columns of one step."""

    column: Value
    width: int
    mask: Value | None = None
    skipped: tuple[int, ...] = ()
    """The values of an arm that no lane takes."""


class Skip(NamedTuple):
    """How the steps along one row may skip an arm."""

    arm: Arm
    is_taken: Callable[[Lanes], Value]
    run: Variable
    """The full steps that follow a test."""


class Tile:
    """The state and the steps that both nests use as they emit `kernel(cursors, rows, columns, stream, scratch)`."""

    def __init__(
        self, nest: Nest, code: Code, table: Value, rows: Value, columns: Value, stream: Value, scratch: Value
    ):
        self.nest, self.body, self.plan, self.code = nest, nest.body, nest.plan(), code
        self.rows, self.columns, self.stream, self.scratch = rows, columns, stream, scratch
        self.cursors = [fetch(code, Cursor, table, index) for index in range(len(nest.loads) + len(nest.stores))]
        self.width = nest.width(self.plan)
        self.lanes, self.wide = lane_counts(code.machine, self.width)
        self.longest = max(self.plan.sweeps, key=lambda sweep: (bool(sweep.reductions), self.cost(sweep)))
        self.point = Lanes(code.word(0), 1)
        fitting = smaller(code.word(tuning.GROUP_ELEMENTS) // columns, tuning.GROUP_ROWS)
        self.group = rows if nest.across else select(fitting > 0, fitting, 1)
        """The rows that each sweep takes before the next sweep begins."""
        self.top = code.word(0)
        """The first row of the current group."""
        pitch = MAX_LANES if nest.is_short else padded(columns)
        self._kept = {p: self.reserve(self.body.dtypes[p].itemsize * self.group * pitch) for p in self.plan.kept}

    def cost(self, sweep: Sweep) -> int:
        steps = (p for p in sweep.values if p >= len(self.nest.loads) and p not in sweep.recalled)
        return sum(self.body.step(position).op.cost for position in steps)

    def main_lanes(self, sweep: Sweep) -> int:
        """A light reduction waits on its accumulators, and a long formula on its own chains. Both get more lanes."""
        cost = self.cost(sweep)
        waits = (sweep.reductions and cost <= tuning.LIGHT_SWEEP) or cost in tuning.HEAVY_SWEEP
        lanes = min(MAX_LANES, 2 * self.wide) if waits else self.wide
        folded = (self.body.dtypes[arg] for position in sweep.reductions for arg in self.body.operands(position))
        # LLVM carries more bools than fit in one register from step to step a lane at a time.
        return min(lanes, self.code.machine.vector_bytes) if BOOL in folded else lanes

    def reserve(self, size: Operand) -> Value:
        start, self.scratch = self.scratch, self.scratch + size
        return start

    def prefetch_loads(self, row: Value, lanes: Lanes, ahead: int | Callable[[Value], Value] = 0) -> None:
        """Ask for the inputs at these columns of a row, or `ahead` bytes on, which may depend on the row stride."""
        for index, (level, dtype, is_address) in enumerate(self.nest.loads):
            if level is Level.ELEMENT and not is_address and index not in lanes.skipped:
                distance = ahead if isinstance(ahead, int) else ahead(self.cursors[index].row_stride)
                at = self.address(index, row) + lanes.column * dtype.itemsize + distance
                self.code.prefetch(at, lanes.width * dtype.itemsize, write=False)

    def prefetch_stores(self, row: Value, lanes: Lanes, ahead: int = 0) -> None:
        """Ask for the outputs' cache lines. Those of this step are left alone if they will bypass the caches."""
        for index, output in enumerate(self.body.outputs):
            if self.nest.stores[index] is Level.ELEMENT:
                size = self.body.dtypes[output].itemsize
                at = self.address(len(self.nest.loads) + index, row) + lanes.column * size
                at = at + ahead if ahead else select(self.stream != 0, self.scratch, at)
                self.code.prefetch(at, lanes.width * size, write=True)

    def address(self, index: int, row: Operand) -> Value:
        cursor = self.cursors[index]
        return cursor.address + row * cursor.row_stride

    def load(self, index: int, row: Operand, lanes: Lanes) -> Value:
        level, dtype, is_address = self.nest.loads[index]
        column, count, mask, _ = lanes if level.by_column else self.point
        if not is_address:
            return self.code.load(self.address(index, row), column * dtype.itemsize, dtype, count, mask)
        step = self.cursors[index].column_stride
        first = (self.address(index, row) + column * step).astype(dtype)
        if count == 1:
            return first
        found = first + self.code.vector(range(count), dtype) * step.astype(dtype)
        return found if mask is None else select(mask, found, first)  # a gather reads in every lane

    def hoist(self, known: Values, level: Level, row: Operand, lanes: Lanes) -> Values:
        """Add the loads of one level, and what follows from them without a sweep."""
        loads = {i: self.load(i, row, lanes) for i, load in enumerate(self.nest.loads) if load.level is level}
        with self.code.masked(lanes.mask):
            return self.body.emit_known(self.code, known | loads, self.plan.per_row)

    def elements(self, sweep: Sweep, known: Values, row: Value, lanes: Lanes, body: Composite | None = None) -> Values:
        """A sweep's values at one step, by its own `body` or a like one. Those that a later sweep recalls are kept."""
        code, dtypes = self.code, self.body.dtypes
        at = row * lanes.width if self.nest.is_short else lanes.column + (row - self.top) * padded(self.columns)
        needed = [position for position in sweep.values if position not in lanes.skipped]
        fresh = {p: self.load(p, row, lanes) for p in needed if p < len(self.nest.loads)}
        fresh |= {p: code.constant(0, dtypes[p]) for p in lanes.skipped[-1:]}
        fresh |= {p: code.load(self._kept[p], at * dtypes[p].itemsize, dtypes[p], lanes.width) for p in sweep.recalled}
        with code.masked(lanes.mask):
            values = (body or self.body).emit_known(code, known | fresh, needed)
        for position in sweep.values:
            if position in self._kept and position not in sweep.recalled:
                code.store(self._kept[position], at * dtypes[position].itemsize, values[position].splat(lanes.width))
        return values

    def targets(
        self, outputs: list[int], values: Values, row: Operand, lanes: Lanes
    ) -> list[tuple[Value, Value, Value]]:
        """The address, offset and value of each of these stores."""
        found = [(self.address(len(self.nest.loads) + i, row), values[self.body.outputs[i]]) for i in outputs]
        return [(address, lanes.column * value.dtype.itemsize, value.splat(lanes.width)) for address, value in found]

    def store(self, outputs: list[int], values: Values, row: Operand, lanes: Lanes) -> None:
        for target in self.targets(outputs, values, row, lanes):
            self.code.store(*target, lanes.mask)

    def masked(self, column: Variable, stop: Value, step: Callable[[Lanes], None]) -> None:
        with self.code.repeat(lambda: column.value < stop):
            step(Lanes(column.value, self.lanes, self.code.first_lanes(stop - column.value, self.lanes, self.width)))
            column.value = smaller(column.value + self.lanes, stop)

    def span(self, step: Callable[[Lanes], None], wide: int, head: Operand = 0, skip: Skip | None = None) -> None:
        """Take all the columns in steps. The main loop, of `wide` lanes, starts at column `head`."""
        code = self.code
        column, stop = code.variable(0), code.variable(head)
        # Two rounds share one copy of the masked step: the head and the main loop, and then the tail.
        with code.repeat(lambda: column.value < self.columns):
            self.masked(column, stop.value, step)
            self.whole(column, self.columns - (wide - 1), wide, step, skip)
            stop.value = self.columns

    def whole(
        self, column: Variable, stop: Value, wide: int, step: Callable[[Lanes], None], skip: Skip | None = None
    ) -> None:
        """Take the steps of `wide` lanes that begin before `stop`.

        Steps that skip an arm have a loop of their own, so the full loop has no branch. Its runs grow while no step
        can skip, and a dense mask is hardly tested.
        """

        def loop(condition: Callable[[], Value], skipped: tuple[int, ...] = ()) -> None:
            with self.code.repeat(condition):
                step(Lanes(column.value, wide, None, skipped))
                column.value += wide

        if skip is None:
            return loop(lambda: column.value < stop)

        def can_skip() -> Value:
            is_inside = column.value < stop
            return either(is_inside, lambda: ~skip.is_taken(Lanes(column.value, wide)), lambda: is_inside, likely=False)

        with self.code.repeat(lambda: column.value < stop):
            start = column.value
            loop(can_skip, skip.arm.values)
            longer = smaller(skip.run.value * tuning.RUN_GROWTH, tuning.MAX_RUN)
            skip.run.value = select(column.value == start, longer, 1)
            end = smaller(column.value + skip.run.value * wide, stop)
            loop(lambda: column.value < end)
        return None


class Accumulator(Fold):
    """A fold whose state is in registers."""

    def __init__(self, tile: Tile, position: int, lanes: int) -> None:
        super().__init__(tile.code, tile.body, position, lanes)
        self.tile, self.parts = tile, Variables(self.identity)

    def add(self, values: Values, mask: Value | None = None) -> None:
        self.parts.state = self.added(self.parts.state, values, mask)
