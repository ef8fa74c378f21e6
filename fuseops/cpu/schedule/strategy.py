"""Chooses the tiles of each kind of kernel. A reduction runs along its rows or across them, whole or split."""

from __future__ import annotations

import math

from fuseops.codegen import jit
from fuseops.cpu.emit import movers
from fuseops.cpu.emit.nest import MAX_LANES
from fuseops.cpu.schedule import handwritten, searches, tuning
from fuseops.cpu.schedule.tiling import RecurrenceTiling, Tiling, best_row_axis, for_map, whole_vectors
from fuseops.fusion.kernel import Kernel
from fuseops.fusion.program import KernelStep, MapStep, RecurrenceStep, ReduceStep
from fuseops.fusion.protocol import schedule
from fuseops.fusion.split import Split, Temporaries


class CpuScheduler:
    """The CPU's Scheduler."""

    def map(self, step: MapStep) -> Tiling:
        return for_map(MapStep(step.kernel.unrolled()) if _interleaves(step.kernel) else step)

    def recurrence(self, step: RecurrenceStep) -> Tiling:
        return RecurrenceTiling(step)

    def reduce(self, step: ReduceStep) -> Tiling | Split:
        kernel, tiling = step.kernel, _for_reduction(step)
        if kernel.inner == 1 and _keeps_rows_whole(tiling):
            return _size_reduction(tiling, kernel.shape[-1])
        axis = tiling.row_axis if tiling.across else tiling.column_axis
        count, piece = _rows_to_join(tiling), _piece(tiling)
        if count > 1:
            kernel, piece = kernel.regrouped(count), max(piece // count, tuning.JOINED_PIECE)
        return Split(kernel, axis, piece, rows_first=not tiling.across, hoists=tiling.across)

    def reduce_pieces(self, step: ReduceStep, whole: Kernel) -> list[Tiling]:
        tiling = _size_reduction(_for_reduction(step), min(step.kernel.shape[-1], step.piece))
        return searches.skipping(whole, tiling, step.piece)


def tilings(step: KernelStep, temporaries: Temporaries) -> list[Tiling]:
    """The tiled kernels in which a step runs."""
    return handwritten.tilings(step, temporaries) or schedule(step, CpuScheduler(), temporaries)


def _interleaves(kernel: Kernel) -> bool:
    """Whether a light map weaves a few short rows into one, as upsampling does. That would make its tiles tiny."""
    if len(kernel.shape) < 3 or kernel.shape[-1] > tuning.UNROLLED_FIELDS or len(kernel.stores) != 1:
        return False
    (rows, fields), (store,) = kernel.shape[-2:], kernel.stores
    size, is_light = store.dtype.itemsize, kernel.body.cost * fields <= tuning.UNROLLED_COST
    if not is_light or store.window.strides[-2:] != (fields * size, size) or rows * fields >= tuning.MIN_TILE:
        return False
    along = [load.window.strides[-2] // load.dtype.itemsize for load in kernel.loads if not load.address]
    return rows > tuning.UNROLLED_FIELDS and 1 in along and all(step in (0, 1) for step in along)


def _rows_to_join(tiling: Tiling) -> int:
    """Some rows of a tall, narrow table can pass for one wide row, which fills its vectors. They must divide it."""
    dense = all(
        strides in ((0, 0), (size * tiling.columns, size))
        for strides, size in zip(tiling.tile_strides, tiling.sizes[: len(tiling.kernel.loads)], strict=False)
    )
    is_table = (
        tiling.across and (len(tiling.kernel.shape), tiling.kernel.inner) == (2, 1) and len(tiling.plan.sweeps) == 1
    )
    if not (is_table and dense and tiling.columns < MAX_LANES):
        return 1
    columns = int(tiling.columns)
    counts = sorted(range(tuning.JOINED_ROWS, 0, -1), key=lambda count: -(-count * columns // tiling.lanes) / count)
    return next(count for count in counts if tiling.rows % count == 0)


def _adjacent_bytes(kernel: Kernel, axis: int) -> int:
    """How much of what the sweeps touch lies element after element along an axis."""
    arrays = [access for access in (*kernel.loads, *kernel.stores) if not access.address and kernel.varies(access)]
    return sum(
        window.reach * dtype.itemsize for _, dtype, window, _ in arrays if window.strides[axis] == dtype.itemsize
    )


def _for_reduction(step: ReduceStep) -> Tiling:
    """The nest and the axes. Of several inner axes, one is picked, and a split makes the others outer ones."""
    kernel = step.kernel
    shape, rank = kernel.shape, len(kernel.shape) - kernel.inner
    inner = range(rank, len(shape))
    axis = max(inner, key=lambda a: (shape[a] >= MAX_LANES and _adjacent_bytes(kernel, a), shape[a]))
    along = Tiling(step, best_row_axis(kernel, range(rank), axis)[0], axis)
    others = [other for other in range(len(shape)) if other != axis and 2 * shape[other] > along.lanes]
    adjacent = max(others, key=lambda other: _adjacent_bytes(kernel, other), default=axis)
    if _adjacent_bytes(kernel, adjacent) > _adjacent_bytes(kernel, axis):
        return Tiling(step, axis, adjacent, across=True)
    if wide := [other for other in others if other < rank]:
        turned = Tiling(step, axis, max(wide, key=lambda outer: _fitness(kernel, outer)), across=True)
        if shape[axis] <= tuning.SHORT_ROW_VECTORS * along.lanes or _transposes_once(turned):
            return turned
    return along


def _fitness(kernel: Kernel, axis: int) -> tuple[bool, int]:
    """How well vectors would run along an outer axis. Of the long ones, that along which the results lie is best."""
    is_stored = any(store.window.strides[axis] == store.dtype.itemsize for store in kernel.stores)
    return is_stored and kernel.shape[axis] >= MAX_LANES, kernel.shape[axis]


def _transposes_once(tiling: Tiling) -> bool:
    """Whether each transposed tile would be used many times over, as it is for distances between all pairs."""
    others = set(range(len(tiling.kernel.shape) - tiling.kernel.inner)) - {tiling.column_axis}
    reuse = [math.prod(tiling.shape[axis] for axis in others if not strides[axis]) for strides in tiling.gathered]
    fits = tiling.rows * MAX_LANES * tiling.staged_bytes <= tuning.STAGED_ROW_BYTES
    return fits and min(reuse, default=0) >= tuning.MIN_REUSE


def _keeps_rows_whole(tiling: Tiling) -> bool:
    size = math.prod(tiling.shape)
    length = tiling.rows if tiling.across else tiling.columns
    side_by_side = min(tiling.columns, _min_strip(tiling)) if tiling.across else 1
    if length <= _piece(tiling):
        return True
    if length > _longest_row(tiling) or length * side_by_side * tiling.staged_bytes > tuning.STAGED_ROW_BYTES:
        return False
    sweeps_again = len(tiling.plan.sweeps) > 1
    if sweeps_again and length * side_by_side * tiling.swept_bytes > tuning.ROW_CACHE_BYTES:
        return False
    if sweeps_again and tiling.across and _thrashes(tiling):
        return False
    strip = min(tiling.columns, tiling.max_strip) if tiling.across and not sweeps_again else side_by_side
    enough = tuning.FEW_TILES if sweeps_again or length <= tuning.MIN_PIECES * _piece(tiling) else tuning.ENOUGH_TILES
    return size // (length * strip) >= enough or size * tiling.element_ps < tuning.MIN_PIECES * tuning.PS_PER_THREAD


def _longest_row(tiling: Tiling) -> int:
    """The most of a row that the narrowest tile may fold, since a launch can stop only between tiles."""
    side_by_side = _min_strip(tiling) if tiling.across else 1
    return whole_vectors(tuning.MAX_TILE_PS // (side_by_side * tiling.element_ps))


def _thrashes(tiling: Tiling) -> bool:
    """Whether a strip's rows fall into too few cache sets, in an array that is cheap to read again as a whole."""
    aliased = any(row and row % tuning.ALIASED_STRIDE == 0 for row, _ in tiling.tile_strides)
    return aliased and math.prod(tiling.shape) * tiling.swept_bytes < tuning.STREAM_BYTES


def _min_strip(tiling: Tiling) -> int:
    return max(MAX_LANES, tuning.MIN_STRIP_BYTES * tiling.lanes // jit.host().vector_bytes)


def _piece(tiling: Tiling) -> int:
    """The length of the pieces into which a row would be split."""
    if tiling.across:
        width = MAX_LANES if tiling.staged else min(tiling.columns, tiling.max_strip)
        budget = tuning.SCRATCH_BYTES if tiling.staged else tuning.PIECE_BYTES
        blocks = max(tuning.MIN_PIECES, budget // (width * tiling.swept_bytes * tuning.BLOCK_STEPS))
        if not tiling.staged:  # a wide strip's partial results do matter, so there are no more than threads can use
            blocks = max(
                blocks,
                math.prod(tiling.shape) // (width * tuning.BLOCK_STEPS * tuning.MIN_PIECES * tuning.ENOUGH_TILES),
            )
        return min(blocks * tuning.BLOCK_STEPS, _longest_row(tiling))
    if tiling.staged:
        return whole_vectors(tuning.SCRATCH_BYTES // (tiling.staged_bytes * min(tiling.rows, movers.MAX_BLOCK)))
    return whole_vectors(min(tuning.PIECE_BYTES // tiling.swept_bytes, tiling.tile_elements))


def _size_reduction(tiling: Tiling, length: int) -> Tiling:
    """Choose the size of a tile that folds `length` elements of each row."""
    side_by_side = _min_strip(tiling) if tiling.across else 1
    if length * side_by_side * (tiling.kept_bytes + tiling.staged_bytes) > tuning.ROW_SCRATCH_BYTES:
        tiling.keeps = False
        del tiling.plan
    if not tiling.across:
        return tiling.sized(tiling.tile_elements // length, length)
    revisits = tiling.staged or len(tiling.plan.sweeps) > 1
    strip = (tiling.tile_elements if revisits else tuning.MAX_TILE_PS // tiling.element_ps) // length
    return tiling.sized(length, min(tiling.columns, tiling.max_strip, whole_vectors(max(strip, side_by_side))))
