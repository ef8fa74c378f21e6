"""Twins of the primitives: the operations that the graph has and NumPy lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.trace import moves, primitives, tape, trees
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import Function, Lazy
from fuseops.trace.twins.creation import counting
from fuseops.trace.twins.registry import TWINS, array, settled, twin

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer


@twin(primitives.positions)
def _positions(tracer: Tracer, like: Lazy, axis: int, dtype: Any) -> Lazy:
    shape, axis = array(like).shape, settled(tracer, axis)
    return counting(tracer, shape[axis], np.dtype(dtype))[(..., *[None] * (len(shape) - 1 - axis % len(shape)))]


@twin(primitives.forbid)
def _forbid(tracer: Tracer, faults: Any, complain: Function, *args: Any) -> None:
    if type(faults) is not Lazy:
        raise Unfused
    tracer.forbid(faults, lambda: trees.real(complain)(*moves.fetched(tracer, args)))


TWINS[primitives.held_constant] = tape.held_constant
TWINS[primitives.with_gradient] = lambda tracer, rule, *args: tape.with_gradient(tracer, trees.real(rule), *args)
