"""How a kernel is cut into tiles: their two axes, their size, and what goes through scratch. Chooses that for maps."""

from __future__ import annotations

import math
from enum import Enum, auto
from functools import cached_property

from fuseops.codegen import jit
from fuseops.cpu.emit import movers
from fuseops.cpu.emit.nest import MAX_LANES, Level, Load, Nest
from fuseops.cpu.emit.shuffles import Order, Records
from fuseops.cpu.schedule import tuning
from fuseops.fusion.kernel import IOTA, Kernel
from fuseops.fusion.program import KernelStep, MapStep, RecurrenceStep, ReduceStep
from fuseops.fusion.sweeps import RowPlan


class Skips(Enum):
    """The later tiles that need not run, once a tile has decided a short-circuiting reduction."""

    NONE = auto()
    ROW = auto()
    ALL = auto()


class Tiling:
    """A kernel with one axis as a tile's rows and another as its columns. An axis of length 1 stands in for none."""

    def __init__(self, step: KernelStep, row_axis: int, column_axis: int, across: bool = False, packed: bool = False):
        self.step, self.kernel, self.accesses = step, step.kernel, step.kernel.accesses
        self.shape = (*step.kernel.shape, 1, 1)
        self.strides = [(*access.window.strides, 0, 0) for access in self.accesses]
        self.sizes = [access.dtype.itemsize for access in self.accesses]
        self.row_axis, self.column_axis, self.across, self.packed = row_axis, column_axis, across, packed
        self.rows, self.columns = self.tile_rows, self.tile_columns = self.shape[row_axis], self.shape[column_axis]
        self.keeps, self.skips = True, Skips.NONE
        self.partials = step.partials if isinstance(step, ReduceStep) else []
        self.tile_strides = [self._tile_strides(index) for index in range(len(self.accesses))]
        self.levels = [self._level(index) for index in range(len(self.accesses))]
        self.staged = [index for index in range(len(self.accesses)) if self._needs_staging(index)]

    def _tile_strides(self, index: int) -> tuple[int, int]:
        """An operand's strides from row to row and from column to column inside a tile."""
        strides = list(self.strides[index])
        if index in self.partials:
            strides[len(self.kernel.shape) - 1] = 0
        return strides[self.row_axis], strides[self.column_axis]

    def _level(self, index: int) -> Level:
        by_row, by_column = map(bool, self.tile_strides[index])
        if index >= len(self.kernel.loads) and not self.kernel.inner:
            return Level.ELEMENT
        if not self.across and (by_column or (by_row and self.packed)):
            return Level.ELEMENT
        return next(level for level in Level if level.value == (by_row, by_column))

    def is_stream(self, index: int) -> bool:
        """Whether an operand is a store that stays in scratch memory, for a primitive to read there."""
        return index >= len(self.kernel.loads) and self.accesses[index].slot == IOTA

    def _needs_staging(self, index: int) -> bool:
        size = self.sizes[index]
        if self.is_stream(index):
            return True
        if not self.levels[index].by_column or self.accesses[index].address:
            return False
        if self.packed:
            return self.tile_strides[index] != (size * self.columns, size)
        return self.tile_strides[index][1] != size and self.columns > 1

    def records(self, index: int) -> Records | None:
        """How shuffles can move a staged operand, if they can. An axis that is cut into tiles holds no record."""
        rows = self.rows * (self.tile_rows >= self.rows)
        columns = self.columns * (self.tile_columns == self.columns)
        if self.is_stream(index):
            return None
        size, (down, along) = self.sizes[index], self.tile_strides[index]
        found = Records.of(size, down, along, rows, columns)
        if found or not (0 < along <= tuning.MAX_FIELDS * size and along % size == 0 and size >= 4):
            return found
        fields = [other for other in self.staged if self._family(other) == self._family(index)]
        return Records(along // size, (0,), Order.PLANES) if 2 * len(fields) * size >= along else None

    def _family(self, index: int) -> object:
        """What the fields of the same records have in common."""
        slot, dtype, window, _ = self.accesses[index]
        return slot, dtype.itemsize, window.strides, index < len(self.kernel.loads)

    def moved_together(self) -> list[tuple[list[int], Records | None]]:
        """The staged operands, in groups that one mover takes. Those that are fields of the same records are one."""
        groups: list[tuple[list[int], Records | None]] = []
        latest: dict[object, int] = {}
        for index in sorted(self.staged, key=lambda index: self.accesses[index].window.offset):
            (_, dtype, window, _), records, kind = self.accesses[index], self.records(index), self._family(index)
            if records and records.order is Order.PLANES and kind in latest:
                members, before = groups[latest[kind]]
                field, odd = divmod(window.offset - self.accesses[members[0]].window.offset, dtype.itemsize)
                if before and not odd and before.fields[-1] < field < abs(records.step):
                    groups[latest[kind]] = [*members, index], before._replace(fields=(*before.fields, field))
                    continue
            latest[kind] = len(groups)
            groups.append(([index], records))
        return groups

    @property
    def nest(self) -> Nest:
        loads = tuple(Load(self.levels[i], load.dtype, load.address) for i, load in enumerate(self.kernel.loads))
        nest = Nest(self.kernel.body, loads, tuple(self.levels[len(loads) :]), self.across, self.keeps)
        is_block = self.across and isinstance(self.step, ReduceStep) and self.rows <= tuning.BLOCK_STEPS
        return nest._replace(is_short=is_block and len(nest.plan().sweeps) > 1)

    @cached_property
    def plan(self) -> RowPlan:
        return self.nest.plan()

    @cached_property
    def lanes(self) -> int:
        return jit.host().vector_bytes // self.nest.width(self.plan)

    @property
    def max_strip(self) -> int:
        """The most columns that are taken side by side."""
        return tuning.STRIP_BYTES * self.lanes // jit.host().vector_bytes

    @property
    def swept_bytes(self) -> int:
        """What one element reads and writes."""
        return sum(size for size, level in zip(self.sizes, self.levels, strict=True) if level is Level.ELEMENT) or 1

    @property
    def stored_bytes(self) -> int:
        """What all the tiles store into lines that their loads have not brought into the cache."""
        kernel = self.kernel
        written = [] if kernel.in_place else zip(kernel.stores, self.levels[len(kernel.loads) :], strict=True)
        return math.prod(kernel.shape) * sum(store.dtype.itemsize for store, level in written if level is Level.ELEMENT)

    @property
    def scratch_bytes(self) -> int:
        """What the kernel itself needs for a tile."""
        return self.nest.scratch_bytes(self.plan, self.tile_rows, self.tile_columns)

    @property
    def gathered(self) -> list[tuple[int, ...]]:
        """The strides of the loads that pass through scratch."""
        return [self.strides[index] for index in self.staged if index < len(self.kernel.loads)]

    @property
    def staged_bytes(self) -> int:
        return sum(self.sizes[index] for index in self.staged)

    @property
    def kept_bytes(self) -> int:
        return sum(self.kernel.body.dtypes[position].itemsize for position in self.plan.kept)

    @cached_property
    def element_ps(self) -> int:
        return element_ps(self.kernel.body.cost, self.lanes, self.swept_bytes + 2 * self.staged_bytes)

    @property
    def tile_elements(self) -> int:
        elements = max(tuning.MIN_TILE, tuning.PS_PER_TILE // self.element_ps)
        return min(elements, tuning.SCRATCH_BYTES // self.staged_bytes) if self.staged else elements

    def sized(self, rows: int, columns: int) -> Tiling:
        self.tile_rows, self.tile_columns = min(self.rows, max(1, rows)), columns
        return self


class RecurrenceTiling(Tiling):
    """A tile has all the rounds as its rows, and some series as its columns."""

    def __init__(self, step: RecurrenceStep) -> None:
        kernel, self._carries = step.kernel, step.carries
        rounds = len(kernel.shape) - 1
        super().__init__(step, rounds, rounds - 1 if rounds else 1, across=True)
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
        return super().nest._replace(carries=self._carries, is_vector=self.is_vector)

    @cached_property
    def lanes(self) -> int:
        return jit.host().vector_bytes // self.nest.widest if self.is_vector else 1


def element_ps(cost: int, lanes: int, moved_bytes: int) -> int:
    return cost * tuning.PS_PER_VECTOR_OP // lanes + moved_bytes * tuning.PS_PER_BYTE


def whole_vectors(elements: int) -> int:
    return max(MAX_LANES, elements // MAX_LANES * MAX_LANES)


def best_row_axis(kernel: Kernel, axes: range, column_axis: int) -> tuple[int, bool]:
    """The best of `axes` for a tile's rows, and whether that is because some load is transposed."""
    for _, dtype, window, address in kernel.loads if axes else ():
        if not address and abs(window.strides[column_axis]) > dtype.itemsize * tuning.PICKED_STEP:
            for axis in axes:
                if window.strides[axis] == dtype.itemsize:
                    return axis, True
    if not axes:
        return len(kernel.shape) + 1, False
    if kernel.shape[axes[-1]] * kernel.shape[column_axis] >= tuning.SMALL_TILE:
        return axes[-1], False
    return max(reversed(axes), key=lambda axis: kernel.shape[axis]), False


def _move_cost(tiling: Tiling, index: int, length: int) -> int:
    """What takes a short row of `length` elements through scratch, in the unit of `_row_cost`."""
    size, records, width = tiling.sizes[index], tiling.records(index), jit.host().vector_bytes
    if records and (records.order is Order.PACKED or abs(records.step) <= tuning.MAX_PLANES):
        return length * size * (tuning.MOVE_COST + abs(records.step) * (records.order is not Order.PACKED))
    if not tiling.tile_strides[index][0] and tiling.packed:  # it is the same in every tile
        return 0
    whole = -(-length * size // width) * width
    if tiling.tile_strides[index][1] in (0, size):
        return tuning.MOVE_COST * whole
    return tuning.MOVE_COST * (2 * whole if tiling.tile_strides[index][0] == size else length * width // 2)


def _row_cost(tiling: Tiling, length: int) -> int:
    """The cost of a short row, which may waste more in idle lanes than it takes to rearrange it.

    A vector operation counts once for each byte of a vector, so that costs are whole numbers.
    """
    width, step = jit.host().vector_bytes, tiling.kernel.body.cost + 2 * len(tiling.accesses)
    moves = sum(_move_cost(tiling, index, length) for index in tiling.staged)
    if tiling.packed or tiling.columns != length:
        return moves + length * (width // tiling.lanes) * step
    return moves + width * (-(-length // tiling.lanes) * (step + tuning.MASK_COST) + tuning.ROW_COST)


def _for_short_rows(plain: Tiling) -> Tiling:
    """As they are, joined end to end, or turned so that vectors run across them."""
    kernel, options = plain.kernel, [plain]
    if not any(load.address for load in kernel.loads):  # addresses are evenly spaced only along one axis
        packed = Tiling(plain.step, plain.row_axis, plain.column_axis, packed=True)
        options.append(packed.sized(packed.tile_elements // packed.columns, packed.columns))
    if plain.columns <= movers.MAX_BLOCK and plain.rows >= MAX_LANES:
        turned = Tiling(plain.step, plain.column_axis, plain.row_axis)
        columns = min(turned.columns, whole_vectors(turned.tile_elements // turned.rows))
        options.append(turned.sized(turned.rows, columns))
    return min(options, key=lambda option: _row_cost(option, plain.columns))


def for_map(step: MapStep) -> Tiling:
    kernel = step.kernel
    column_axis = max(0, len(kernel.shape) - 1)
    row_axis, transposes = best_row_axis(kernel, range(column_axis), column_axis)
    plain = Tiling(step, row_axis, column_axis)
    is_short = plain.rows > 1 and plain.columns <= tuning.PACKED_ROW_VECTORS * plain.lanes
    if is_short and (best := _for_short_rows(plain)) is not plain:
        return best
    if transposes:
        rows = min(plain.rows, tuning.TRANSPOSE_RUN_BYTES // min(plain.sizes[index] for index in plain.staged))
        columns = whole_vectors(tuning.TRANSPOSE_SCRATCH_BYTES // plain.staged_bytes // rows)
        return plain.sized(rows, min(plain.columns, columns))
    if plain.rows > 1 and plain.columns <= plain.tile_elements:
        return plain.sized(plain.tile_elements // plain.columns, plain.columns)
    return plain.sized(1, whole_vectors(plain.tile_elements))
