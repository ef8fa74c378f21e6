"""Rules for the primitives: the operations that the graph has and NumPy lacks."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.node import POINT
from fuseops.trace import migration
from fuseops.trace.arrays import primitives, tape
from fuseops.trace.arrays.elementwise import Unfused
from fuseops.trace.python import trees
from fuseops.trace.python.proxies import Function, Guarded, Lazy
from fuseops.trace.rules.creation import counting
from fuseops.trace.rules.registry import any_dtype, array, dtype_argument, rule_for, settled

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer


@rule_for(primitives.positions, dtypes=any_dtype)
def _positions(tracer: Tracer, like: Lazy, axis: int, dtype: Any) -> Lazy:
    shape, axis = array(like).shape, settled(tracer, axis)
    return counting(tracer, shape[axis], dtype_argument(dtype))[(..., *[None] * (len(shape) - 1 - axis % len(shape)))]


@rule_for(primitives.defer_check)
def _defer_check(tracer: Tracer, faults: Any, raise_error: Function, *args: Any) -> None:
    if type(faults) is not Lazy:
        raise Unfused
    tracer.defer_check(faults, lambda: trees.real(raise_error)(*migration.fetched(tracer, args)))


@rule_for(primitives.draw_key, creates=True)
def _draw_key(tracer: Tracer, rng: Any) -> Lazy:
    if type(rng) is not Guarded or type(rng.proxy_value) is not np.random.Generator:
        raise Unfused
    tracer.before_change(rng.proxy_value.bit_generator)
    if tracer.phase.is_restartable and not tracer.journal.draw(rng.proxy_value, primitives.next_key):
        tracer.forgo_replay("it draws too many keys to take back")
        tracer.commit()
    return tracer.lazy(
        build.copy(tracer.pending.draws.key(tracer.recorder, rng.proxy_value, rng.proxy_source), POINT), scalar=True
    )


@rule_for(primitives.round_number, creates=True)
def _round_number(tracer: Tracer) -> Any:
    return tracer.step.number() if tracer.step else np.uint32(0)


@rule_for(primitives.with_gradient)
def _with_gradient(tracer: Tracer, rule: Function, *args: Any) -> Lazy:
    return tape.with_gradient(tracer, trees.real(rule), *args)


rule_for(primitives.held_constant)(tape.held_constant)
