"""The nest that gives each lane a row of its own: for reductions down columns, and for short rows, once transposed.

A tile's rows are then the steps of the reduction. They are taken a block at a time over the whole width of the tile,
so that memory is read in long runs, and the totals wait in scratch memory. Several sweeps over a single block
are all made on a few columns before the next ones, with the totals in registers.
"""

from __future__ import annotations

import functools

from fuseops.codegen.folds import Values
from fuseops.cpu.emit.nest import SLOT_BYTES, Accumulator, Lanes, Level, Tile, padded
from fuseops.cpu.schedule import tuning
from fuseops.fusion.sweeps import Sweep
from fuseops.scalar.reduction import State
from fuseops.scalar.value import Value, select, smaller


def emit(tile: Tile) -> None:
    (_by_columns if tile.nest.is_short else _by_blocks)(tile)


def _fold_row(
    tile: Tile, sweep: Sweep, known: Values, row: Value, lanes: Lanes, accumulators: list[Accumulator]
) -> None:
    values = tile.elements(sweep, known, row, lanes)
    tile.store(sweep.stores, values, row, lanes)
    for each in accumulators:
        each.add(values)


def _by_columns(tile: Tile) -> None:
    """The next columns arrive during the longest sweep, so memory and arithmetic overlap."""
    code, per_tile = tile.code, tile.hoist({}, Level.TILE, 0, tile.point)

    def step(lanes: Lanes) -> None:
        known = tile.hoist(per_tile, Level.COLUMN, 0, lanes)
        for sweep in tile.plan.sweeps:
            accumulators = [Accumulator(tile, position, lanes.width) for position in sweep.reductions]
            with code.count(0, tile.rows) as row:
                if sweep is tile.longest:
                    tile.prefetch_loads(row, lanes, tuning.ROW_PREFETCH_BYTES)
                _fold_row(tile, sweep, known, row, lanes, accumulators)
            results = {each.position: each.op.result(each.parts.state) for each in accumulators}
            with code.masked(lanes.mask):
                known = tile.body.emit_known(code, known | results, tile.plan.per_row)
        tile.store(tile.plan.row_stores, known, 0, lanes)

    tile.span(step, max(map(tile.main_lanes, tile.plan.sweeps)))


def _prefetch_distance(row_stride: Value) -> Value:
    """Two blocks down, unless the rows share their cache sets: those lines would be evicted before their use."""
    is_aliased = row_stride & tuning.ALIASED_STRIDE - 1 == 0
    return select(is_aliased, tuning.ROW_PREFETCH_BYTES, 2 * tuning.BLOCK_STEPS * row_stride)


def _by_blocks(tile: Tile) -> None:
    code, per_tile = tile.code, tile.hoist({}, Level.TILE, 0, tile.point)
    places = {p: [tile.reserve(SLOT_BYTES * padded(tile.columns)) for _ in range(2)] for p in tile.plan.reductions}

    def recall(each: Accumulator, lanes: Lanes) -> State:
        parts = zip(places[each.position], each.op.begin(each.identity), strict=False)
        return tuple(code.load(at, lanes.column * part.dtype.itemsize, part.dtype, lanes.width) for at, part in parts)

    def keep(each: Accumulator, lanes: Lanes, total: State) -> None:
        for at, part in zip(places[each.position], total, strict=False):
            code.store(at, lanes.column * part.dtype.itemsize, part)

    def per_column(folded: list[int], lanes: Lanes) -> Values:
        done = [Accumulator(tile, position, lanes.width) for position in folded]
        results = {each.position: each.op.result(each.op.settle(recall(each, lanes))) for each in done}
        return tile.hoist(per_tile | results, Level.COLUMN, 0, lanes)

    def step(sweep: Sweep, top: Value, lanes: Lanes) -> None:
        known = per_column(sweep.folded, lanes)
        accumulators = [Accumulator(tile, position, lanes.width) for position in sweep.reductions]
        with code.count(top, smaller(top + tuning.BLOCK_STEPS, tile.rows)) as row:
            if sweep is tile.plan.sweeps[0]:
                tile.prefetch_loads(row, lanes, _prefetch_distance)
            _fold_row(tile, sweep, known, row, lanes, accumulators)
        with code.branch(top == 0) as (first, later):
            with first:
                for each in accumulators:
                    keep(each, lanes, each.op.begin(each.parts.state))
            with later:
                for each in accumulators:
                    keep(each, lanes, each.op.carry(recall(each, lanes), each.parts.state))

    for sweep in tile.plan.sweeps:
        with code.count(0, tile.rows, tuning.BLOCK_STEPS) as top:
            tile.span(functools.partial(step, sweep, top), tile.main_lanes(sweep))

    def store_results(lanes: Lanes) -> None:
        tile.store(tile.plan.row_stores, per_column(tile.plan.reductions, lanes), 0, lanes)

    if tile.plan.row_stores:
        tile.masked(code.variable(0), tile.columns, store_results)
