"""Has NumPy do the indexing whose place moves from call to call, as `history[self.step]` does, between kernels.

The trace then depends on no index's value. It does this only once `stability.py` has found that it otherwise would.
"""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy, Number
from fuseops.proxies.storage import Known
from fuseops.trace import flushing, host
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary, steps


def applies(tracer: Tracer, function: Function, args: tuple[Any, ...]) -> bool:
    """Whether a call is basic indexing by numbers that may differ, and takes a part whose shape is likely not to."""
    if function is not operator.getitem and function is not operator.setitem:
        return False
    if type(args[0]) is not Lazy or args[0].proxy_is_scalar or args[0].dtype.kind not in "biuf":
        return False
    if tracer.rule_depth or tracer.tape or tracer.step or tracer.on_gpu or not tracer.phase.is_restartable:
        return False
    is_assignable = type(args[-1]) in (Lazy, Number, int, float, bool) and args[0].proxy_storage.origin is not None
    if function is operator.setitem and not is_assignable:
        return False
    items = args[1] if type(args[1]) is tuple else (args[1],)
    moving = [item for item in items if any(_may_differ(tracer, part) for part in trees.walk(item))]
    if function is operator.getitem and Lazy in map(type, moving) and len(items) == args[0].ndim:
        return False  # a kernel gathers the element
    return bool(moving) and all(map(_is_basic, items)) and all(map(_keeps_its_shape, moving))


def _may_differ(tracer: Tracer, value: object) -> bool:
    return type(value) is Lazy or (type(value) is Number and not tracer.is_size(value))


def _is_basic(item: Any) -> bool:
    parts = (item.start, item.stop, item.step) if type(item) is slice else (item,)
    return all(x is None or x is ... or _is_integer(trees.sample(x)) for x in parts)


def _is_integer(value: object) -> bool:
    return type(value) is int or isinstance(value, np.integer)


def _keeps_its_shape(item: Any) -> bool:
    return type(item) is not slice or (type(item.start) is type(item.stop) is Number and type(item.step) is not Number)


def call(tracer: Tracer, function: Function, args: tuple[Any, ...]) -> Any:
    """Take such a step, and have a replay take it too."""
    recorder, array, is_store = tracer.recorder, args[0], function is operator.setitem
    storage = array.proxy_storage
    tracer.fix_size()
    tracer.note_step("item assignment" if is_store else "indexing")
    if is_store or storage.node is not storage.origin or Lazy in map(type, trees.walk(args[1])):
        steps.prepare(tracer, args, ())
    else:
        flushing.guard_inputs(tracer)
    sources = [host.emit_source(tracer, arg) for arg in args]
    values = boundary.real_arguments(tracer, args)
    if not is_store:
        part = Known(values[0][values[1]], recorder.evaluate("{}[{}]".format(*sources)))
        with tracer.pending.making():
            return steps.held(tracer, part, is_fresh=False)
    line = f"{recorder.constant(host.as_here(tracer, function))}({', '.join(sources)})"
    view, key, _ = map(Known, values, sources)
    if not (is_saved := tracer.journal.note_item(tracer.backend, storage, view, key)):
        tracer.mark_committed()
    with tracer.journal.changing_item(view, key, is_saved):
        recorder.evaluate(line, Role.WORK if tracer.has_pending_effects or tracer.code.may_catch else Role.STEP)
        tracer.untraced(functools.partial(function, *values))
    return None
