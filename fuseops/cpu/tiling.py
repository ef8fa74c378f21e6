"""Chooses how a kernel runs: its nest, the two axes of a tile, the tile's size, and what passes through scratch."""

from __future__ import annotations

import math
from functools import cached_property

from fuseops.cpu import jit, movers, tuning
from fuseops.cpu.nest import MAX_LANES, Level, Load, Nest
from fuseops.fusion.kernel import IOTA, Kernel
from fuseops.fusion.split import NewBuffer, split
from fuseops.fusion.sweeps import RowPlan


class Tiling:
    """A kernel with one axis as a tile's rows and another as its columns. An axis of length 1 stands in for none."""

    def __init__(self, kernel: Kernel, row_axis: int, column_axis: int, across: bool = False, packed: bool = False):
        self.kernel, self.accesses = kernel, (*kernel.loads, *kernel.stores)
        self.shape = (*kernel.shape, 1, 1)
        self.strides = [(*access.window.strides, 0, 0) for access in self.accesses]
        self.sizes = [access.dtype.itemsize for access in self.accesses]
        self.row_axis, self.column_axis, self.across, self.packed = row_axis, column_axis, across, packed
        self.rows, self.columns = self.tile_rows, self.tile_columns = self.shape[row_axis], self.shape[column_axis]
        self.keeps = True

        reductions = kernel.reductions
        self.partials = [
            len(kernel.loads) + i for i, p in enumerate(kernel.body.outputs) if kernel.block and p in reductions
        ]
        """The stores whose stride along the inner axis is from tile to tile."""
        self.steps = [self._steps(index) for index in range(len(self.accesses))]
        self.levels = [self._level(index) for index in range(len(self.accesses))]
        self.staged = [index for index in range(len(self.accesses)) if self._needs_staging(index)]

    def _steps(self, index: int) -> tuple[int, int]:
        """An operand's strides from row to row and from column to column inside a tile."""
        strides = list(self.strides[index])
        if index in self.partials:
            strides[len(self.kernel.shape) - 1] = 0
        return strides[self.row_axis], strides[self.column_axis]

    def _level(self, index: int) -> Level:
        by_row, by_column = map(bool, self.steps[index])
        if index >= len(self.kernel.loads) and not self.kernel.inner:
            return Level.ELEMENT
        if not self.across and (by_column or (by_row and self.packed)):
            return Level.ELEMENT
        return next(level for level in Level if level.value == (by_row, by_column))

    def _needs_staging(self, index: int) -> bool:
        size = self.sizes[index]
        if not self.levels[index].by_column or self.accesses[index].slot == IOTA:
            return False
        if self.packed:
            return self.steps[index] != (size * self.columns, size)
        return self.steps[index][1] != size and self.columns > 1

    @property
    def nest(self) -> Nest:
        loads = tuple(Load(self.levels[i], load.dtype, load.slot == IOTA) for i, load in enumerate(self.kernel.loads))
        return Nest(self.kernel.body, loads, tuple(self.levels[len(loads) :]), self.across, self.keeps)

    @cached_property
    def plan(self) -> RowPlan:
        return self.nest.plan()

    @cached_property
    def lanes(self) -> int:
        return jit.host().vector_bytes // self.nest.width(self.plan)

    @property
    def swept_bytes(self) -> int:
        """What one element reads and writes."""
        return sum(size for size, level in zip(self.sizes, self.levels, strict=True) if level is Level.ELEMENT) or 1

    @property
    def staged_bytes(self) -> int:
        return sum(self.sizes[index] for index in self.staged)

    @property
    def kept_bytes(self) -> int:
        return sum(self.kernel.body.dtypes[position].itemsize for position in self.plan.kept)

    @cached_property
    def element_ps(self) -> int:
        work = self.kernel.body.cost * tuning.PS_PER_VECTOR_OP // self.lanes
        return work + (self.swept_bytes + 2 * self.staged_bytes) * tuning.PS_PER_BYTE

    @property
    def tile_elements(self) -> int:
        elements = max(tuning.MIN_TILE, tuning.PS_PER_TILE // self.element_ps)
        return min(elements, tuning.SCRATCH_BYTES // self.staged_bytes) if self.staged else elements

    def sized(self, rows: int, columns: int) -> Tiling:
        self.tile_rows, self.tile_columns = min(self.rows, max(1, rows)), columns
        return self


def tilings(kernel: Kernel, new_buffer: NewBuffer) -> list[Tiling]:
    """The steps in which a kernel runs. There are several if its rows have to be split."""
    if not kernel.inner:
        return [_for_map(kernel)]
    tiling = _for_reduction(kernel)
    if kernel.block or (kernel.inner == 1 and _keeps_rows_whole(tiling)):
        return [_size_reduction(tiling)]
    axis = tiling.row_axis if tiling.across else tiling.column_axis
    phases = split(kernel, axis, _piece(tiling), not tiling.across, new_buffer)
    return [each for phase in phases for each in tilings(phase, new_buffer)]


def _whole_vectors(elements: int) -> int:
    return max(MAX_LANES, elements // MAX_LANES * MAX_LANES)


def _adjacent_bytes(kernel: Kernel, axis: int) -> int:
    """How much of what the sweeps touch lies element after element along an axis."""
    arrays = [access for access in (*kernel.loads, *kernel.stores) if access.slot != IOTA and kernel.varies(access)]
    return sum(
        math.prod(extent for extent, stride in zip(kernel.shape, window.strides, strict=True) if stride)
        * dtype.itemsize
        for _, dtype, window in arrays
        if window.strides[axis] == dtype.itemsize
    )


def _row_axis(kernel: Kernel, axes: range, column_axis: int) -> tuple[int, bool]:
    """The best of `axes` for a tile's rows, and whether that is because some load is transposed."""
    for slot, dtype, window in kernel.loads if axes else ():
        if slot != IOTA and abs(window.strides[column_axis]) > dtype.itemsize * max(movers.SHUFFLED_STEPS):
            for axis in axes:
                if window.strides[axis] == dtype.itemsize:
                    return axis, True
    if not axes:
        return len(kernel.shape) + 1, False
    if kernel.shape[axes[-1]] * kernel.shape[column_axis] >= tuning.SMALL_TILE:
        return axes[-1], False
    return max(reversed(axes), key=lambda axis: kernel.shape[axis]), False


def _for_map(kernel: Kernel) -> Tiling:
    column_axis = max(0, len(kernel.shape) - 1)
    row_axis, transposes = _row_axis(kernel, range(column_axis), column_axis)
    plain = Tiling(kernel, row_axis, column_axis)
    if plain.rows > 1 and plain.columns <= 4 * plain.lanes and all(load.slot != IOTA for load in kernel.loads):
        # Short rows may waste more in idle lanes than it costs to join them. These count vector operations for a row.
        packed = Tiling(kernel, row_axis, column_axis, packed=True)
        vectors, step = plain.columns / plain.lanes, kernel.body.cost + 2 * len(plain.accesses)
        moves = len(packed.staged) - len(plain.staged)
        if vectors * step + 4 * moves * math.ceil(vectors) < math.ceil(vectors) * (step + 6) + 20:
            return packed.sized(packed.tile_elements // packed.columns, packed.columns)
    if transposes:
        rows = min(plain.rows, tuning.TRANSPOSE_RUN_BYTES // min(plain.sizes[index] for index in plain.staged))
        columns = _whole_vectors(tuning.TRANSPOSE_SCRATCH_BYTES // plain.staged_bytes // rows)
        return plain.sized(rows, min(plain.columns, columns))
    if plain.rows > 1 and plain.columns <= plain.tile_elements:
        return plain.sized(plain.tile_elements // plain.columns, plain.columns)
    return plain.sized(1, _whole_vectors(plain.tile_elements))


def _for_reduction(kernel: Kernel) -> Tiling:
    """The nest and the axes. Of several inner axes, one is picked, and a split makes the others outer ones."""
    shape, rank = kernel.shape, len(kernel.shape) - kernel.inner
    inner = range(rank, len(shape))
    axis = max(inner, key=lambda a: (shape[a] >= MAX_LANES and _adjacent_bytes(kernel, a), shape[a]))
    along = Tiling(kernel, _row_axis(kernel, range(rank), axis)[0], axis)
    wide = [outer for outer in range(rank) if 2 * shape[outer] > along.lanes]
    if wide:
        adjacent = max(wide, key=lambda outer: _adjacent_bytes(kernel, outer))
        if _adjacent_bytes(kernel, adjacent) > _adjacent_bytes(kernel, axis):
            return Tiling(kernel, axis, adjacent, across=True)
        turned = Tiling(kernel, axis, max(wide, key=lambda outer: shape[outer]), across=True)
        if shape[axis] <= tuning.SHORT_ROW_VECTORS * along.lanes or _transposes_once(turned):
            return turned
    return along


def _transposes_once(tiling: Tiling) -> bool:
    """Whether each transposed tile would be used many times over, as it is for distances between all pairs."""
    others = set(range(len(tiling.kernel.shape) - tiling.kernel.inner)) - {tiling.column_axis}
    loads = [tiling.strides[index] for index in tiling.staged if index < len(tiling.kernel.loads)]
    reuse = [math.prod(tiling.shape[axis] for axis in others if not strides[axis]) for strides in loads]
    fits = tiling.rows * MAX_LANES * tiling.staged_bytes <= tuning.TRANSPOSE_SCRATCH_BYTES * 2
    return fits and min(reuse, default=0) >= tuning.GROUP_ROWS


def _keeps_rows_whole(tiling: Tiling) -> bool:
    size = math.prod(tiling.shape)
    length = tiling.rows if tiling.across else tiling.columns
    side_by_side = min(tiling.columns, _min_strip(tiling)) if tiling.across else 1
    if length <= _piece(tiling):
        return True
    if length * side_by_side * tiling.staged_bytes > tuning.TRANSPOSE_SCRATCH_BYTES * 2:
        return False
    sweeps_again = len(tiling.plan.sweeps) > 1
    if sweeps_again and length * side_by_side * tiling.swept_bytes > tuning.ROW_CACHE_BYTES:
        return False
    if sweeps_again and tiling.across and _thrashes(tiling):
        return False
    strip = min(tiling.columns, _max_strip(tiling)) if tiling.across and not sweeps_again else side_by_side
    enough = tuning.FEW_TILES if sweeps_again or length <= 4 * _piece(tiling) else tuning.ENOUGH_TILES
    return size // (length * strip) >= enough or size * tiling.element_ps < 4 * tuning.PS_PER_THREAD


def _thrashes(tiling: Tiling) -> bool:
    """Whether a strip's rows fall into too few cache sets, in an array that is cheap to read again as a whole."""
    aliased = any(row and row % tuning.ALIASED_STRIDE == 0 for row, _ in tiling.steps)
    return aliased and math.prod(tiling.shape) * tiling.swept_bytes < tuning.STREAM_BYTES


def _min_strip(tiling: Tiling) -> int:
    return max(MAX_LANES, tuning.MIN_STRIP_BYTES * tiling.lanes // jit.host().vector_bytes)


def _max_strip(tiling: Tiling) -> int:
    return tuning.STRIP_BYTES * tiling.lanes // jit.host().vector_bytes


def _piece(tiling: Tiling) -> int:
    """The length of the pieces into which a row would be split."""
    if tiling.across:
        width = MAX_LANES if tiling.staged else min(tiling.columns, _max_strip(tiling))
        budget = tuning.SCRATCH_BYTES if tiling.staged else tuning.PIECE_BYTES
        blocks = max(4, budget // (width * tiling.swept_bytes * tuning.BLOCK_STEPS))
        if not tiling.staged:  # a wide strip's partial results do matter, so there are no more than threads can use
            blocks = max(blocks, math.prod(tiling.shape) // (width * tuning.BLOCK_STEPS * 4 * tuning.ENOUGH_TILES))
        return blocks * tuning.BLOCK_STEPS
    if tiling.staged:
        return _whole_vectors(tuning.SCRATCH_BYTES // (tiling.staged_bytes * min(tiling.rows, movers.MAX_BLOCK)))
    return _whole_vectors(min(tuning.PIECE_BYTES // tiling.swept_bytes, tiling.tile_elements))


def _size_reduction(tiling: Tiling) -> Tiling:
    length = min(tiling.kernel.shape[-1], tiling.kernel.block or tiling.kernel.shape[-1])
    side_by_side = _min_strip(tiling) if tiling.across else 1
    if length * side_by_side * (tiling.kept_bytes + tiling.staged_bytes) > tuning.ROW_SCRATCH_BYTES:
        tiling.keeps = False
        del tiling.plan
    if not tiling.across:
        return tiling.sized(tiling.tile_elements // length, length)
    revisits = tiling.staged or len(tiling.plan.sweeps) > 1
    strip = tiling.tile_elements // length if revisits else _max_strip(tiling)
    return tiling.sized(length, min(tiling.columns, _max_strip(tiling), _whole_vectors(max(strip, side_by_side))))
