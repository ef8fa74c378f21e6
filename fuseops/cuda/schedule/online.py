"""Finds the sum of `exp(z - max(z))` in the same sweep as the maximum, so that a long row is read once less."""

from __future__ import annotations

from collections.abc import Container, Sequence

import numpy as np

from fuseops.scalar import math
from fuseops.scalar.composite import Composite, CompositeBuilder, Ref
from fuseops.scalar.math.primitives import muladd
from fuseops.scalar.op import Constant, ScalarOp
from fuseops.scalar.reduction import MAX, SUM, Reduction, State
from fuseops.scalar.table import OPS
from fuseops.scalar.value import DType, select

_EXP, _SUBTRACT, _MULTIPLY = OPS["exp"], OPS["subtract"], OPS["multiply"]


class _ScaledSum(Reduction):
    """A state is the greatest `z` so far, and the sum of `exp(z - greatest)`. An element's sum is 1."""

    def identity(self, dtypes: Sequence[DType]) -> tuple[float, ...]:
        return -np.inf, 0

    def merge(self, a: State, b: State) -> State:
        (held, total), (new, more) = a, b
        rises, shrink = new > held, math.exp(select(new == held, 0, -abs(new - held)))  # equal infinities have no gap
        return select(rises, new, held), muladd(select(rises, total, more), shrink, select(rises, more, total))


SCALED_SUM = _ScaledSum("scaled_sum", np.add, lambda dtype: 0)


def online(body: Composite, steady: Container[int]) -> Composite:
    """The body with each `sum(exp(z - t))` as `scaled_sum(z) * exp(max(z) - t)`, where `t` follows from that maximum.

    `steady` holds the positions that do not change along a row.
    """
    builder = CompositeBuilder()
    refs = [builder.input(dtype) for dtype in body.inputs]
    for position, (op, args, dtype) in enumerate(body.steps, len(refs)):
        if found := _match(body, position, steady):
            z, top, shift = (refs[each] for each in found)
            scale = builder.step(_EXP, [builder.step(_SUBTRACT, [top, shift], dtype)], dtype)
            total = builder.step(SCALED_SUM, [z, Constant.of(1, dtype)], dtype)
            refs.append(builder.step(_MULTIPLY, [total, scale], dtype))
        else:
            renamed: list[Ref] = [refs[arg] if isinstance(arg, int) else arg for arg in args]
            refs.append(builder.step(op, renamed, dtype))
    return builder.finish([refs[output] for output in body.outputs])


def _match(body: Composite, position: int, steady: Container[int]) -> tuple[int, int, int] | None:
    """The positions of `z`, `max(z)` and `t`."""

    def operands(at: int, op: ScalarOp) -> list[int]:
        return body.operands(at) if at >= len(body.inputs) and body.step(at).op is op else []

    pair = [arg for term in operands(position, SUM) for gap in operands(term, _EXP) for arg in operands(gap, _SUBTRACT)]
    if len(pair) != 2 or pair[1] not in steady:
        return None
    z, shift = pair
    return next(((z, top, shift) for top in body.beneath([shift]) if operands(top, MAX) == [z]), None)
