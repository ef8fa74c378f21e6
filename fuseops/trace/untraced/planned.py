"""Planned calls: compiled code that touches nothing but its arguments, and so runs between kernels with no break."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Lazy
from fuseops.proxies.storage import Known, Source
from fuseops.trace import host
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary, steps


class PlannedCall(NamedTuple):
    """What is known of a call. The types of its results must follow from those of its arguments."""

    name: str
    function: Function
    """What the trace calls. A replay calls the callee, which the caller has guarded."""
    written: Sequence[Lazy] = ()
    """The arguments that it may write to, or return a view of."""
    outputs: Sequence[Lazy] = ()
    """Those among them that it always returns."""
    has_varying_shapes: bool = False
    """Whether the shapes of its results are likely to depend on values, so that most calls would need a trace."""


def call(tracer: Tracer, callee: Guarded, plan: PlannedCall, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Make a call on arrays and data, and have a replay make it too."""
    lazies = [part for part in trees.walk((args, kwargs)) if type(part) is Lazy]
    has_effects = not all(lazy.proxy_storage.fresh for lazy in plan.written)
    _consider(tracer, plan, lazies, has_effects)
    steps.prepare(tracer, (args, kwargs), plan.written)
    given = host.emit_source(tracer, args), host.emit_source(tracer, kwargs) if kwargs else "{}"
    from_line = boundary.from_user_line()
    line = f"{tracer.recorder.constant(host.as_here(tracer, from_line))}({callee.proxy_source}, {', '.join(given)})"
    run = functools.partial(from_line, plan.function, *boundary.real_arguments(tracer, (args, kwargs)))
    tracer.recorder.before_call()
    result, source = steps.take(tracer, line, run, plan.written)
    with tracer.pending.making():
        return _wrapped(tracer, plan, result, source, may_be_fresh=len(plan.written) == len(plan.outputs))


def _consider(tracer: Tracer, plan: PlannedCall, lazies: list[Lazy], has_effects: bool) -> None:
    """Note the call, and leave a small one to plain NumPy if a replay would gain nothing."""
    if lazies:
        tracer.need_values(f"it calls {plan.name}")
        tracer.fix_size()
    if plan.has_varying_shapes:
        tracer.prefer_plain(f"{plan.name} may return an array whose shape depends on values", lazies)
    tracer.note_planned_call(plan.name, lazies)
    if has_effects:
        reason = f"{plan.name} may write to an array from outside"
        tracer.prefer_plain(reason, lazies)
        tracer.refuse_visit(reason)


def _wrapped(tracer: Tracer, plan: PlannedCall, result: Any, source: Source, may_be_fresh: bool) -> Any:
    """What the function holds for a result. Its type needs no guard, which could not follow an effect."""
    if type(result) is tuple:
        return tuple(_wrapped(tracer, plan, x, source and f"{source}[{i}]", False) for i, x in enumerate(result))
    if outputs := [lazy for lazy in plan.outputs if lazy.proxy_array is result]:
        return outputs[0]
    if plan.has_varying_shapes and type(result) is np.ndarray:  # which is a branch on values
        tracer.recorder.guard(f"{source}.shape == {tracer.recorder.constant(result.shape)}")
    is_fresh = may_be_fresh and type(result) is np.ndarray and result.flags.writeable and result.flags.forc
    return steps.held(tracer, Known(result, source), is_fresh)
