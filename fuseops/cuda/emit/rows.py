"""The nests for kernels with reductions. A group of threads shares a row, and merges its states in a fixed order.

Along a row, the group's threads are neighbours, and merge by warp shuffles. Across the rows, neighbours take
neighbouring rows, as many to a thread as a chunk has elements. No atomics are used, so a result is repeatable.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fuseops.codegen.folds import Fold, Total, Values, state_dtypes
from fuseops.cuda.emit.nest import Chunk, Index, Nest, Stride, Thread, Walk
from fuseops.cuda.schedule.tuning import WARP
from fuseops.fusion.sweeps import RowPlan, Sweep, plan_row
from fuseops.scalar.reduction import Reduction, State
from fuseops.scalar.value import Value, select, smaller

States = dict[int, State]
"""For the position of each reduction in a sweep."""

_SLOT_BYTES = 8
"""Room in shared memory for one part of a state."""


def plan_of(nest: Nest) -> RowPlan:
    varies = [operand.strides[-1] is not Stride.ZERO for operand in nest.operands]
    return plan_row(nest.body, varies[: len(nest.body.inputs)], varies[len(nest.body.inputs) :], keep=False)


def shared_bytes(nest: Nest) -> int:
    """Room for the states of one reduction: those of each warp, or across the rows those of each thread."""
    parts = max(len(state_dtypes(nest.body, position)) for position in plan_of(nest).reductions)
    return parts * _SLOT_BYTES * (nest.threads * nest.width if nest.walk is Walk.ACROSS else WARP)


class _Rows:
    """One thread's share of its rows."""

    def __init__(self, thread: Thread) -> None:
        nest = thread.nest
        self.thread, self.nest, self.body, self.code, self.plan = thread, nest, nest.body, thread.code, plan_of(nest)
        self.folds = {position: Fold(self.code, self.body, position) for position in self.plan.reductions}
        self.across, self.teams = nest.walk is Walk.ACROSS, nest.threads // nest.group
        divisor = self.teams if self.across else nest.group
        high, low = thread.number >> divisor.bit_length() - 1, thread.number & divisor - 1
        self.lane, team = (high, low) if self.across else (low, high)
        outer = thread.unravel(thread.block * self.teams + team)
        self.outer, self.live = thread.inside(outer, {0: thread.limits[0]})
        piece, whole = thread.limits[-2:]
        self.length = smaller(whole - self.outer[0] * piece, piece)
        self.rows: list[tuple[Index, Value]] = [([*self.outer, thread.zero], self.live)]
        """Where each of the thread's rows starts, and whether it exists."""
        if self.across:
            line = self.chunk(thread.zero)
            columns = [select(valid, line.start[-2] + step, 0) for step, valid in enumerate(line.valid)]
            self.rows = [(thread.moved(line.start, at), valid) for at, valid in zip(columns, line.valid, strict=True)]
        steady = thread.steady([nest.rank - 1])
        self.known = [self.settled({load: thread.load(load, index) for load in steady}) for index, _ in self.rows]

    def settled(self, values: Values) -> Values:
        return self.body.emit_known(self.code, values, self.plan.per_row)

    def chunk(self, number: Value) -> Chunk:
        """A chunk of the row, by its number. Across the rows, it has one element of each."""
        if not self.across:
            return self.thread.chunk([*self.outer, number], self.length, self.live)
        index, within = self.thread.inside([*self.outer, number], {self.nest.rank - 1: self.length})
        return self.thread.chunk(index, self.thread.limits[self.nest.axis], self.live & within)

    def batch(self, sweep: Sweep, first: Value, held: Sequence[list[Values]]) -> list[States]:
        """Take a batch through a sweep, adding to what is `held` of their elements. Gives each row's states."""
        chunks = [self.chunk(first + step * self.nest.group) for step in range(len(held))]
        loads = [p for p in sweep.values if p < len(self.body.inputs) and p not in held[0][0]]
        states = [{position: self.folds[position].identity for position in sweep.reductions} for _ in self.rows]
        for chunk, elements, fetched in zip(chunks, held, self.thread.fetch(loads, chunks), strict=True):
            for step, (values, valid) in enumerate(zip(elements, chunk.valid, strict=True)):
                row = step if self.across else 0
                values |= self.body.emit_known(self.code, self.known[row] | values | fetched[step], sweep.values)
                for position, old in states[row].items():
                    states[row][position] = self.folds[position].added(old, values, valid)
            self.thread.put(sweep.stores, chunk, elements)
        return states

    def blank(self, chunks: int) -> list[list[Values]]:
        return [[{} for _ in range(self.nest.width)] for _ in range(chunks)]

    def sweep_held(self, sweep: Sweep, held: list[list[Values]]) -> list[States]:
        starts, size = range(0, len(held), self.nest.batch), self.nest.batch
        batches = [self.batch(sweep, self.lane + at * self.nest.group, held[at : at + size]) for at in starts]
        return [
            {
                p: functools.reduce(self.folds[p].op.merge, (batch[row][p] for batch in batches))
                for p in sweep.reductions
            }
            for row in range(len(self.rows))
        ]

    def sweep_looped(self, sweep: Sweep) -> list[States]:
        totals = [{p: Total(self.folds[p]) for p in sweep.reductions} for _ in self.rows]
        width = 1 if self.across else self.nest.width
        count = (self.length + self.thread.skew(self.rows[0][0]) + (width - 1)) >> width.bit_length() - 1
        with self.code.count(self.lane, count, self.nest.group * self.nest.batch) as first:
            for row, states in zip(totals, self.batch(sweep, first, self.blank(self.nest.batch)), strict=True):
                for position, total in row.items():
                    total.add(states[position])
        return [{p: total.settled() for p, total in row.items()} for row in totals]

    def shuffled(self, op: Reduction, state: State, start: int, stop: int) -> State:
        """Merge the states of the threads in a warp whose numbers differ by the powers of two in this range."""
        while start < stop:
            state = op.merge(state, tuple(self.code.exchange(part, start) for part in state))
            start *= 2
        return state

    def merged(self, op: Reduction, states: list[State]) -> list[State]:
        """For each of the thread's rows, the state of the whole group."""
        nest, code, number = self.nest, self.code, self.thread.number
        nearest = self.teams if self.across else 1
        states = [self.shuffled(op, state, nearest, min(WARP, nearest * nest.group)) for state in states]
        apart = max(WARP, nearest)
        warps = nearest * nest.group // apart
        if warps <= 1:
            return states

        def place(row: int, part: int, slot: Value) -> Value:
            return (slot + (part * len(states) + row) * (nest.threads if self.across else WARP)) * _SLOT_BYTES

        def read(row: int, slot: Value) -> State:
            return tuple(code.read_shared(place(row, part, slot), x.dtype) for part, x in enumerate(states[row]))

        own = number if self.across else number >> WARP.bit_length() - 1
        code.barrier()  # the last reduction's states may still be being read
        with code.when(self.thread.true if self.across else number & WARP - 1 == 0):
            for row, state in enumerate(states):
                for part, value in enumerate(state):
                    code.write_shared(place(row, part, own), value)
        code.barrier()
        if not self.across:
            return [self.shuffled(op, read(0, own & -warps | number & warps - 1), 1, warps)]
        slots = [(number & apart - 1) + warp * apart for warp in range(warps)]
        return [functools.reduce(op.merge, (read(row, slot) for slot in slots)) for row in range(len(states))]


def emit(thread: Thread) -> None:
    rows, nest = _Rows(thread), thread.nest
    held = rows.blank(nest.held)
    for sweep in rows.plan.sweeps:
        states = rows.sweep_held(sweep, held) if held else rows.sweep_looped(sweep)
        for position in sweep.reductions:
            op = rows.folds[position].op
            for known, state in zip(rows.known, rows.merged(op, [row[position] for row in states]), strict=True):
                known[position] = op.result(state)
        rows.known = list(map(rows.settled, rows.known))
    for (index, live), known in zip(rows.rows, rows.known, strict=True):
        thread.store(rows.plan.row_stores, index, known, live & (rows.lane == 0))
