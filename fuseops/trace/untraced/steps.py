"""Takes a step of compiled code between kernels, and has a replay take it: a planned call, a loop or a draw."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import Guarded, Lazy, Number
from fuseops.proxies.storage import Known
from fuseops.trace import flushing
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer


def prepare(tracer: Tracer, given: object, changed: Sequence[Lazy | Guarded], is_atomic: bool = False) -> None:
    """Bring up to date all that a step is `given`, and have a replay check those arrays first.

    The step may write to the arrays and draw from the generators that are `changed`, and touches nothing else. If it
    `is_atomic`, it changes nothing when it raises.
    """
    parts, pending = list(trees.walk(given)), tracer.pending
    if tracer.journal.is_deferred_among(parts):
        tracer.expose_state("a compiled step reads what the call has stored")
    has_arrays, outside = any(type(part) is Lazy for part in parts), _outside(changed)
    is_ordered = (outside and not is_atomic) or (pending.has_outside_writes and not tracer.phase.is_restartable)
    if tracer.has_pending_work and (has_arrays or is_ordered):
        tracer.flush()
    elif has_arrays:
        flushing.guard_inputs(tracer)
    for storage in {each.proxy_storage for each in outside if type(each) is Lazy}:
        tracer.journal.ask(tracer.backend.is_writeable, storage.real)
    tracer.recorder.before_launch()


def take(
    tracer: Tracer, line: str, call: Callable[[], Any], changed: Sequence[Lazy | Guarded], is_atomic: bool = False
) -> Known:
    """Make the `call` of a step that has been prepared. A replay evaluates the `line`."""
    journal, recorder, outside = tracer.journal, tracer.recorder, _outside(changed)
    # An exception would skip what waits, or a handler of the function's. A replay then leaves the call to a trace.
    is_tentative = tracer.has_pending_effects or tracer.code.may_catch
    role = Role.WORK if is_tentative else Role.STEP
    # An atomic step is a shuffle, which keeps to its view. Any other may write anywhere.
    windows = {x.proxy_storage: (x.proxy_layout,) if is_atomic else None for x in outside if type(x) is Lazy}
    arrays = {storage: tracer.layouts_source(each) if each else "None" for storage, each in windows.items()}
    generators = [each.proxy_known for each in outside if type(each) is Guarded]
    if not outside:
        return Known(tracer.untraced(call), recorder.evaluate(line, role))
    if generators:
        journal.draws.record(tracer.phase.is_restartable)
    is_saved = all(tracer.can_take_back(*each) for each in windows.items()) and tracer.phase.is_restartable
    if not is_saved:
        tracer.mark_committed()
    with journal.changing(tracer.backend, arrays, generators, is_saved, is_atomic):
        source = recorder.evaluate(line, role)
        return Known(tracer.untraced(call), source)


def _outside(changed: Sequence[Lazy | Guarded]) -> list[Lazy | Guarded]:
    return [each for each in changed if type(each) is not Lazy or not each.proxy_storage.fresh]


def held(tracer: Tracer, result: Known, is_fresh: bool) -> Any:
    """What the function holds for a result whose type follows from the step's arguments, and so needs no guard."""
    if type(result.value) in classify.NUMBERS and result.source:
        return tracer.measured(Number(tracer, *result))
    return None if result.value is None else tracer.wrap(*result, is_fresh)
