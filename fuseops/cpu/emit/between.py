"""The work on each row's totals that comes between two sweeps. If it is costly, a group of rows shares a vector."""

from __future__ import annotations

from fuseops.codegen.folds import Values
from fuseops.cpu.emit.nest import SLOT_BYTES, Level, Tile
from fuseops.cpu.schedule import tuning
from fuseops.fusion.sweeps import Sweep
from fuseops.scalar.value import Value


class RowValues:
    """The values of a group of rows that wait in scratch memory: the totals, and what vectors make of them."""

    def __init__(self, tile: Tile, per_tile: Values) -> None:
        self._tile, self._per_tile = tile, per_tile
        self._slots: dict[int, int] = {}
        self._saved: list[int] = []

    def steps_after(self, sweep: Sweep) -> list[int]:
        """Those that a sweep's totals decide, if they are better done in a vector."""
        body, plan = self._tile.body, self._tile.plan
        new, later = set(sweep.reductions), set(plan.reductions).difference(sweep.folded, sweep.reductions)
        for position in plan.per_row:
            for found in (later, new):
                if not found.isdisjoint(body.operands(position)):
                    found.add(position)
                    break
        steps = sorted(new.difference(sweep.reductions))
        used = {*steps, *(operand for position in steps for operand in body.operands(position))}
        loads = self._tile.nest.loads
        if any(body.dtypes[each].kind == "c" or (each < len(loads) and loads[each].is_address) for each in used):
            return []
        ops = [body.step(position).op for position in steps]
        is_costly = any(op.cost >= tuning.COSTLY_ROW_OP for op in ops)
        return steps if is_costly and not any(op.is_linked for op in ops) else []

    def known(self, row: Value) -> Values:
        """All that is known of a row so far."""
        tile = self._tile
        saved = {each: tile.code.load(*self._place(each, row), tile.body.dtypes[each]) for each in self._saved}
        return tile.hoist(self._per_tile | saved, Level.ROW, row, tile.point)

    def keep(self, sweep: Sweep, steps: list[int], values: Values, row: Value) -> None:
        """Keep a row's totals, and whatever else the steps after its sweep need."""
        for position in sorted({*sweep.reductions, *self._operands(steps)}.difference(self._saved)):
            self._tile.code.store(*self._place(position, row), values[position])

    def advance(self, sweep: Sweep, steps: list[int], bottom: Value) -> None:
        """Call this once a sweep has taken all the rows of a group. It does the steps for them."""
        tile, lanes = self._tile, tuning.GROUP_ROWS
        code, dtypes = tile.code, tile.body.dtypes
        self._saved += sweep.reductions
        if not steps:
            return
        mask = code.first_lanes(bottom - tile.top, lanes, SLOT_BYTES)
        given = {x: code.load(*self._place(x, tile.top), dtypes[x], lanes, mask) for x in self._operands(steps)}
        with code.masked(mask):
            values = tile.body.emit_known(code, self._per_tile | given, steps)
        others = set(range(len(dtypes))).difference(steps)
        wanted = {*tile.body.outputs, *(operand for other in others for operand in tile.body.operands(other))}
        for position in filter(wanted.__contains__, steps):
            code.store(*self._place(position, tile.top), values[position].splat(lanes))
            self._saved.append(position)

    def _operands(self, steps: list[int]) -> list[int]:
        """What some steps need that differs from row to row."""
        operands = {operand for position in steps for operand in self._tile.body.operands(position)}
        return sorted(operands.difference(steps, self._per_tile))

    def _place(self, position: int, row: Value) -> tuple[Value, Value]:
        tile, slot = self._tile, self._slots.setdefault(position, len(self._slots))
        start = tile.scratch + slot * SLOT_BYTES * tuning.GROUP_ROWS
        return start, (row - tile.top) * tile.body.dtypes[position].itemsize
