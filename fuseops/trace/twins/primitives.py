"""Twins of the primitives: the operations that the graph has and NumPy lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.node import POINT
from fuseops.trace import migration, primitives, tape, trees
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import Function, Lazy, Watched
from fuseops.trace.twins.creation import counting
from fuseops.trace.twins.registry import any_dtype, array, dtype_argument, settled, twin

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer


@twin(primitives.positions, dtypes=any_dtype)
def _positions(tracer: Tracer, like: Lazy, axis: int, dtype: Any) -> Lazy:
    shape, axis = array(like).shape, settled(tracer, axis)
    return counting(tracer, shape[axis], dtype_argument(dtype))[(..., *[None] * (len(shape) - 1 - axis % len(shape)))]


@twin(primitives.forbid)
def _forbid(tracer: Tracer, faults: Any, complain: Function, *args: Any) -> None:
    if type(faults) is not Lazy:
        raise Unfused
    tracer.forbid(faults, lambda: trees.real(complain)(*migration.fetched(tracer, args)))


@twin(primitives.draw_key, creates=True)
def _draw_key(tracer: Tracer, rng: Any) -> Lazy:
    if type(rng) is not Watched or type(rng.proxy_value) is not np.random.Generator:
        raise Unfused
    tracer.before_change(rng.proxy_value.bit_generator)
    if tracer.pure and not tracer.journal.draw(rng.proxy_value, primitives.next_key):
        tracer.forgo_replay("it draws too many keys to take back")
        tracer.commit()
    return tracer.lazy(
        build.copy(tracer.pending.draws.key(tracer.recorder, rng.proxy_value, rng.proxy_source), POINT), scalar=True
    )


@twin(primitives.round_number, creates=True)
def _round_number(tracer: Tracer) -> Any:
    return tracer.step.number() if tracer.step else np.uint32(0)


@twin(primitives.with_gradient)
def _with_gradient(tracer: Tracer, rule: Function, *args: Any) -> Lazy:
    return tape.with_gradient(tracer, trees.real(rule), *args)


twin(primitives.held_constant)(tape.held_constant)
