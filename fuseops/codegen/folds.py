"""The code of one reduction in a kernel's body, for the loop nests of every target.

A nest chooses which elements go into which state, and in what order the states merge.
"""

from __future__ import annotations

from typing import TypeAlias

from fuseops.scalar.composite import Composite
from fuseops.scalar.flow import Variables
from fuseops.scalar.reduction import Reduction, State
from fuseops.scalar.value import DType, Emitter, Value, select

Values: TypeAlias = dict[int, Value]
"""The values of a body that have been emitted, by their positions in it."""


def state_dtypes(body: Composite, position: int) -> list[DType]:
    """The dtype of each part of a reduction's state."""
    return [body.dtypes[arg] if isinstance(arg, int) else arg.dtype for arg in body.step(position).args]


class Fold:
    """The reduction at `position` in a body, on states of so many lanes."""

    def __init__(self, code: Emitter, body: Composite, position: int, lanes: int = 1) -> None:
        op, dtypes = body.step(position).op, state_dtypes(body, position)
        assert isinstance(op, Reduction)
        self.code, self.body, self.position, self.op = code, body, position, op
        pairs = zip(op.identity(dtypes), dtypes, strict=True)
        self.identity: State = tuple(code.constant(number, dtype).splat(lanes) for number, dtype in pairs)

    def added(self, state: State, values: Values, mask: Value | None = None) -> State:
        """The state with one more element in each lane, or in each lane of `mask`."""
        new = self.op.add(state, tuple(self.body.arguments(self.code, self.position, values)))
        return new if mask is None else tuple(select(mask, a, b) for a, b in zip(new, state, strict=True))


class Total:
    """The running total of a fold's blocks, in registers. A float sum keeps the rounding errors of adding them."""

    def __init__(self, fold: Fold) -> None:
        self._op, self._parts = fold.op, Variables(fold.op.begin(fold.identity))

    def add(self, block: State) -> None:
        self._parts.state = self._op.carry(self._parts.state, block)

    def settled(self) -> State:
        """The state of all the blocks so far."""
        return self._op.settle(self._parts.state)
