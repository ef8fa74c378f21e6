"""Finds the work that a select throws away, so that a nest can skip it: whole rows, and the steps of one side."""

from __future__ import annotations

import functools
import operator
from collections import defaultdict
from collections.abc import Mapping
from typing import NamedTuple

from fuseops.cpu.schedule import tuning
from fuseops.fusion.sweeps import Sweep
from fuseops.scalar.composite import Composite, Ref
from fuseops.scalar.memory import EMPTY
from fuseops.scalar.op import Constant
from fuseops.scalar.reduction import Position, Reduction
from fuseops.scalar.table import CAST, WHERE
from fuseops.scalar.value import Emitter, Value, select

_NOWHERE, _ANYWHERE = 0, -1
"""In place of an address: a value that is no copy, and one that is `empty`, for which any memory will do."""


class Arm(NamedTuple):
    """The loads and steps that only one side of a select needs. A vector in which no lane takes it skips them."""

    condition: int
    taken_if: bool
    values: tuple[int, ...]
    """In order. The last is the select's operand."""


def dominant_arm(body: Composite, sweep: Sweep, kept: list[int]) -> Arm | None:
    """The innermost arm that is costly, and is most of the sweep's work, if there is one."""
    steps = [p for p in sweep.values if p >= len(body.inputs) and p not in sweep.recalled]
    costs = {position: _cost(body, position) for position in steps}
    least = max(tuning.SKIPPED_ARM, tuning.ARM_SHARE * sum(costs.values()))
    users: dict[int, set[int]] = defaultdict(set)
    for position in (*steps, *sweep.reductions):
        for operand in body.operands(position):
            users[operand].add(position)
    movable = set(sweep.values).difference(kept, (body.outputs[index] for index in sweep.stores))
    for position in steps:
        op, args, _ = body.step(position)
        if op is not WHERE or not isinstance(args[0], int):
            continue
        for taken_if, root in ((True, args[1]), (False, args[2])):
            if isinstance(root, int) and root in movable and users[root] == {position} and args.count(root) == 1:
                inside = {root}
                for earlier in reversed(sweep.values):
                    if earlier in movable and users[earlier] <= inside:
                        inside.add(earlier)
                if sum(costs.get(each, 0) for each in inside) >= least:
                    return Arm(args[0], taken_if, tuple(sorted(inside)))
    return None


def _cost(body: Composite, position: int) -> int:
    """An integer op with a constant operand is a shift or a few products, whatever the general op costs."""
    op, args, dtype = body.step(position)
    return 1 if dtype.kind in "iu" and isinstance(args[-1], Constant) else op.cost


def selects_rows(body: Composite, sweep: Sweep, known: Mapping[int, Value]) -> bool:
    """Whether a sweep has a select whose condition is `known`, and so the same all along a row."""
    steps = (body.step(position) for position in sweep.values if position >= len(body.inputs))
    return any(op is WHERE and args[0] in known for op, args, _ in steps)


def is_idle_row(
    code: Emitter, body: Composite, sweep: Sweep, known: Mapping[int, Value], places: Mapping[int, Value]
) -> Value | None:
    """Whether a row's selects make a sweep fold only identities, and store only what is there. None if they cannot.

    `known` has the values that are the same all along the row. `places` has the address of the row in each load that
    changes along it and in each store, by their numbers among the loads and then the stores.
    """
    row = _Row(code, body, known, places)
    for position in sweep.values:
        if position >= len(body.inputs) and position not in sweep.recalled:
            row.follow(position)
    tests = [row.folds_identities(position) for position in sweep.reductions]
    tests += [row.is_at(body.outputs[index], places[len(body.inputs) + index]) for index in sweep.stores]
    possible = [test for test in tests if test is not None]
    return functools.reduce(operator.and_, possible) if len(possible) == len(tests) else None


class _Row:
    """What is known of each value along one row, through the selects whose condition holds for all of it."""

    def __init__(self, code: Emitter, body: Composite, known: Mapping[int, Value], places: Mapping[int, Value]) -> None:
        self._code, self._body, self._known = code, body, known
        self._copies: dict[Ref, Value] = {load: at for load, at in places.items() if load < len(body.inputs)}
        """The address of the row of which a value is a copy."""
        empty = (position for position, step in enumerate(body.steps, len(body.inputs)) if step.op is EMPTY)
        self._copies |= dict.fromkeys(empty, code.constant(_ANYWHERE, "i8"))
        self._uniform: dict[Ref, tuple[Value, Value]] = {}
        """Whether a value is one number all along the row, and which."""

    def _number(self, ref: Ref) -> tuple[Value, Value] | None:
        if isinstance(ref, Constant):
            return self._code.constant(True, bool), self._code.constant(ref.number, ref.dtype)
        return (self._code.constant(True, bool), self._known[ref]) if ref in self._known else self._uniform.get(ref)

    def follow(self, position: int) -> None:
        op, (first, *sides), dtype = self._body.step(position)
        if op is CAST and isinstance(first, int):
            if first in self._copies and self._body.dtypes[first] == dtype:
                self._copies[position] = self._copies[first]
            if number := self._number(first):
                self._uniform[position] = number[0], op.emit([number[1]], dtype)
        elif op is WHERE and isinstance(first, int) and first in self._known:
            choose = functools.partial(select, self._known[first])
            if any(side in self._copies for side in sides):
                nowhere = self._code.constant(_NOWHERE, "i8")
                self._copies[position] = choose(*(self._copies.get(side, nowhere) for side in sides))
            if any(numbers := [self._number(side) for side in sides]):
                varying = self._code.constant(False, bool), self._code.constant(0, dtype)
                yes, no = (number or varying for number in numbers)
                self._uniform[position] = choose(yes[0], no[0]), choose(yes[1], no[1])

    def folds_identities(self, position: int) -> Value | None:
        op, args, _ = self._body.step(position)
        assert isinstance(op, Reduction)
        if isinstance(op, Position) or not (number := self._number(args[0])):
            return None
        is_uniform, value = number
        return is_uniform & (value == op.identity([value.dtype])[0])

    def is_at(self, position: int, address: Value) -> Value | None:
        source = self._copies.get(position)
        return None if source is None else (source == address) | (source == _ANYWHERE)
