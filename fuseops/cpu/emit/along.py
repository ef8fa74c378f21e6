"""The nest whose vectors run along a row. It computes every map, and reductions over rows that are not short."""

from __future__ import annotations

import functools
import operator

from fuseops.codegen.folds import Total, Values
from fuseops.cpu.emit import absorbing, predicates
from fuseops.cpu.emit.between import RowValues
from fuseops.cpu.emit.nest import MAX_LANES, Accumulator, Lanes, Level, Skip, Tile
from fuseops.cpu.schedule import tuning
from fuseops.fusion.sweeps import Sweep, short_circuits
from fuseops.scalar.exchange import LOWER
from fuseops.scalar.flow import Variable
from fuseops.scalar.reduction import SUM, Position, Reduction, State
from fuseops.scalar.table import CAST
from fuseops.scalar.value import BOOL, Value, select, smaller


def emit(tile: Tile) -> Value:
    """Emit the nest. Gives 1 if some row decided a sweep that short-circuits, and else 0.

    A sweep ends in a long chain, which the next one waits for. So each takes a group of rows, and they overlap.
    """
    code, plan = tile.code, tile.plan
    rows, decided = RowValues(tile, tile.hoist({}, Level.TILE, 0, tile.point)), code.variable(0)
    between = [rows.steps_after(sweep) for sweep in plan.sweeps]
    is_grouped = len(plan.sweeps) > 1 or bool(between[0])
    with code.count(0, tile.rows, tile.group if is_grouped else tile.rows) as tile.top:
        bottom = smaller(tile.top + tile.group, tile.rows) if is_grouped else tile.rows
        for sweep, steps in zip(plan.sweeps, between, strict=True):
            with code.count(tile.top, bottom) as row:
                known = rows.known(row)
                known |= _unless_idle(tile, sweep, known, row, decided)
                if sweep is plan.sweeps[-1] and not steps:
                    tile.store(plan.row_stores, tile.body.emit_known(code, known, plan.per_row), row, tile.point)
                else:
                    rows.keep(sweep, steps, known, row)
            rows.advance(sweep, steps, bottom)
        if between[-1]:
            with code.count(tile.top, bottom) as row:
                tile.store(plan.row_stores, rows.known(row), row, tile.point)
    return decided.value


def _unless_idle(tile: Tile, sweep: Sweep, known: Values, row: Value, decided: Variable) -> Values:
    """The results of a sweep along a row, which is skipped if a mask hides all of it."""

    def run() -> Values:
        if short_circuits(tile.body, tile.plan, sweep):
            return _search(tile, sweep, known, row, decided)
        return (_fold if sweep.reductions else _map)(tile, sweep, known, row)

    loads = enumerate(tile.nest.loads)
    swept = [index for index, load in loads if load.level is Level.ELEMENT and not load.is_address]
    swept += [len(tile.nest.loads) + index for index in sweep.stores]
    if tile.plan.keeps_in(sweep) or not predicates.selects_rows(tile.body, sweep, known):
        return run()
    is_idle = predicates.is_idle_row(tile.code, tile.body, sweep, known, {i: tile.address(i, row) for i in swept})
    if is_idle is None:
        return run()
    results = [Accumulator(tile, position, 1) for position in sweep.reductions]
    with tile.code.when(~is_idle | (tile.columns < tuning.SKIPPED_ROW)):
        found = run()
        for each in results:
            each.parts.state = (found[each.position],)
    return {each.position: each.op.result(each.parts.state) for each in results}


def _skip(tile: Tile, sweep: Sweep, known: Values, row: Value) -> Skip | None:
    """How a sweep skips the side of a select that is most of its work, if it has one."""
    if (arm := predicates.dominant_arm(tile.body, sweep, tile.plan.kept)) is None:
        return None
    beneath = tile.body.beneath([arm.condition], {*known, *sweep.recalled})
    test = sweep._replace(values=[position for position in sweep.values if position in beneath])

    def is_taken(lanes: Lanes) -> Value:
        condition = tile.elements(test, known, row, lanes)[arm.condition]
        return (condition if arm.taken_if else ~condition).any()

    return Skip(arm, is_taken, tile.code.variable(1))


def _map(tile: Tile, sweep: Sweep, known: Values, row: Value) -> Values:
    """A sweep that only stores. A long one aligns its stores, which a sum must not: that would change its rounding."""
    code, wide = tile.code, tile.main_lanes(sweep)
    targets = [tile.address(len(tile.nest.loads) + index, row) for index in sweep.stores]
    sizes = [tile.body.dtypes[tile.body.outputs[index]].itemsize for index in sweep.stores]
    slack = [min(code.machine.vector_bytes, wide * size) - 1 for size in sizes]
    head = select(tile.columns < tuning.ALIGNED_ROW, 0, (-targets[0] & slack[0]) // sizes[0])
    askew = ((target + head * size) & bits for target, size, bits in zip(targets, sizes, slack, strict=True))
    streaming = (tile.stream != 0) & (functools.reduce(operator.or_, askew) == 0)

    with code.when(streaming):  # the last, partial line is stored in the usual way, and would hold up the next row
        for target, size in zip(targets, sizes, strict=True):
            code.prefetch(target + (tile.columns - 1) * size, 1, write=True)

    def step(lanes: Lanes) -> None:
        values = absorbing.elements(tile, sweep, known, row, lanes)
        if lanes.mask is not None:
            return tile.store(sweep.stores, values, row, lanes)
        with code.branch(streaming) as (past_cache, cached):
            with past_cache:
                if len(tile.plan.sweeps) == 1:
                    tile.prefetch_loads(row, lanes, tuning.PREFETCH_BYTES)
                for target in tile.targets(sweep.stores, values, row, lanes):
                    code.stream(*target)
            with cached:
                tile.store(sweep.stores, values, row, lanes)

    if sum(each.op is LOWER for each in tile.body.steps) >= tuning.WIDE_NETWORK:
        tile.masked(code.variable(0), tile.columns, step)
    else:
        tile.span(step, wide, head, _skip(tile, sweep, known, row))
    return {}


def _prefetch(tile: Tile, sweep: Sweep, row: Value, lanes: Lanes) -> None:
    if sweep is tile.longest and len(tile.plan.sweeps) > 1:  # memory works for the other sweeps during this one
        tile.prefetch_loads(row + tile.group, lanes)
        tile.prefetch_stores(row, lanes)
    elif len(tile.plan.sweeps) == 1:
        tile.prefetch_loads(row, lanes, tuning.PREFETCH_BYTES)
        tile.prefetch_stores(row, lanes, tuning.PREFETCH_BYTES)


def _search(tile: Tile, sweep: Sweep, known: Values, row: Value, decided: Variable) -> Values:
    """A sweep that ends at the step that decides the last of its reductions. It then sets `decided`."""
    code, column, wide = tile.code, tile.code.variable(0), min(MAX_LANES, 2 * tile.wide)
    searches = [_Search(tile, position) for position in sweep.reductions]

    def step(lanes: Lanes) -> None:
        values = tile.elements(sweep, known, row, lanes)
        for each in searches:
            each.add(values, lanes.mask)

    def is_over() -> Value:
        return functools.reduce(operator.and_, (each.is_decided() for each in searches))

    def is_idle() -> Value:
        """Whether this step decides nothing, and another whole one follows."""
        _prefetch(tile, sweep, row, lanes := Lanes(column.value, wide))
        values = tile.elements(sweep, known, row, lanes)
        news = functools.reduce(operator.or_, (each.is_decided_by(values) for each in searches))
        return ~news & (column.value <= tile.columns - 2 * wide)

    is_long = tile.columns >= tuning.SEARCHED_STEPS * wide
    with code.repeat(lambda: column.value <= tile.columns - wide):
        with code.when(is_long), code.repeat(is_idle):
            column.value += wide
        step(Lanes(column.value, wide))
        column.value += wide
        with code.when(is_long & is_over()):
            column.value = tile.columns
    tile.masked(column, tile.columns, step)
    decided.value |= is_over().astype("i8")
    return {each.position: each.op.result(each.parts.state) for each in searches}


class _Search(Accumulator):
    """The state of a reduction that short-circuits. It has one lane, since only one step changes it."""

    def __init__(self, tile: Tile, position: int) -> None:
        super().__init__(tile, position, 1)

    def is_decided(self) -> Value:
        return self.parts.state[0] != self.identity[0]

    def is_decided_by(self, values: Values) -> Value:
        """Whether it is still open, and this step would decide it."""
        return self._hits(values).any() & ~self.is_decided()

    def _hits(self, values: Values) -> Value:
        return values[self.tile.body.operands(self.position)[0]] != self.identity[0]

    def add(self, values: Values, mask: Value | None = None) -> None:
        hits = self._hits(values) if mask is None else self._hits(values) & mask
        code, found = self.tile.code, ~self.identity[0]
        if not isinstance(self.op, Position):
            self.parts.state = (select(hits.any(), found, self.parts.state[0]),)
            return
        with code.when(~self.is_decided()), code.when(hits.any(), likely=False):
            positions = self.tile.body.arguments(code, self.position, values)[1]
            self.parts.state = found, code.first_where(hits, positions)


class _Count(Accumulator):
    """The state of a sum of bools. It has one lane, since one instruction counts all those of a step."""

    def __init__(self, tile: Tile, position: int, lanes: int, counted: int) -> None:
        super().__init__(tile, position, 1)
        self._lanes, self._counted = lanes, counted

    def add(self, values: Values, mask: Value | None = None) -> None:
        (total,), hits = self.parts.state, values[self._counted].splat(self._lanes)
        count = self.tile.code.true_lanes(hits if mask is None else hits & mask)
        self.parts.state = (total + count.astype(total.dtype),)


def _accumulator(tile: Tile, sweep: Sweep, position: int, lanes: int) -> Accumulator:
    body, op = tile.body, tile.body.step(position).op
    if op is SUM and body.dtypes[position].kind in "iu":
        for term in body.operands(position):
            for source in body.operands(term):
                if body.step(term).op is CAST and body.dtypes[source] == BOOL and source in sweep.values:
                    return _Count(tile, position, lanes, source)
    return Accumulator(tile, position, lanes)


def _fold(tile: Tile, sweep: Sweep, known: Values, row: Value) -> Values:
    code, column, wide = tile.code, tile.code.variable(0), tile.main_lanes(sweep)
    block, last = tuning.BLOCK_STEPS * wide, tile.columns - wide

    def step(accumulators: list[Accumulator], lanes: Lanes) -> None:
        _prefetch(tile, sweep, row, lanes)
        values = tile.elements(sweep, known, row, lanes)
        tile.store(sweep.stores, values, row, lanes)
        for accumulator in accumulators:
            accumulator.add(values, lanes.mask)

    main = [_accumulator(tile, sweep, position, wide) for position in sweep.reductions]
    totals = [Total(each) for each in main]
    skip = _skip(tile, sweep, known, row)
    with code.repeat(lambda: column.value <= last):
        stop = smaller(column.value + block, last + 1)
        tile.whole(column, stop, wide, functools.partial(step, main), skip)
        with code.when(tile.columns > block):
            for each, total in zip(main, totals, strict=True):
                total.add(each.parts.state)
                each.parts.state = each.identity
    with code.when(tile.columns > block):
        for each, total in zip(main, totals, strict=True):
            each.parts.state = total.settled()

    tail = [_accumulator(tile, sweep, position, tile.lanes) for position in sweep.reductions]
    for each, whole in zip(tail, main, strict=True):
        each.parts.state = narrowed(each.op, whole.parts.state, tile.lanes)
    tile.masked(column, tile.columns, functools.partial(step, tail))
    return {each.position: each.op.result(narrowed(each.op, each.parts.state, 1)) for each in tail}


def narrowed(op: Reduction, state: State, lanes: int) -> State:
    """Merge the two halves of the lanes until `lanes` are left."""
    while (half := state[0].lanes // 2) >= lanes:
        state = op.merge(*(tuple(part.shuffle(range(start, start + half)) for part in state) for start in (0, half)))
    return state
