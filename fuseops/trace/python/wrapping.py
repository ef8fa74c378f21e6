"""What a traced function holds for each kind of value from outside, and the guards that go with it."""

from __future__ import annotations

import operator
import types
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import PROXIES, Guarded, Lazy, Number
from fuseops.proxies.storage import Known, Source, Storage
from fuseops.trace import flushing, migration, taping
from fuseops.trace.breaks import here
from fuseops.trace.replay.dependence import Role
from fuseops.trace.replay.recorder import is_fixed
from fuseops.trace.tracer import Tracer

MAX_TUPLE = 64
"""A longer tuple is guarded as it is read, and not all at once."""


def wrap(tracer: Tracer, value: Any, source: Source, fresh: bool) -> Any:
    """What the function holds for a value from outside, with the guards under which a replay may do the same."""
    kind, recorder = type(value), tracer.recorder
    if tracer.phase.is_forwarding or value in tracer.journal.shared or (kind is np.ndarray and tracer.phase.is_eager):
        return value
    if kind in PROXIES:
        tracer.disable_replay("it uses a value from another trace")
        if tracer.phase.is_restartable and not isinstance(value.proxy_owner, Tracer):  # as in `Composite.trace`
            tracer.restart(here("it is part of a graph that is being built with no values"), allowed=True)
        return tracer.wrap(value.proxy_real())
    if is_fixed(source):
        return _fixed(tracer, value)
    if classify.is_ours(value):
        recorder.guard_identity(source, value)
        known = tracer.identities.find(value, recorder.fixed(value))
        return tracer.identities.add(_fixed(tracer, value)) if known is None else known
    if kind in classify.NUMBERS:
        return _number(tracer, value, source)
    if kind is np.ndarray or migration.meet(tracer, value):
        return _array(tracer, value, source, fresh)
    if tracer.journal.rehearsal:
        value = tracer.journal.rehearsal.stand_in(value)
    if (known := tracer.identities.find(value, source)) is not None:
        return known
    if classify.is_constant(value):
        recorder.guard_identity(source, value)
        return value
    if issubclass(kind, type | types.ModuleType | np.ufunc) or classify.is_builtin(value):  # some are held as they are
        recorder.guard_identity(source, value)
    else:
        recorder.guard_type(source, value)
    if classify.is_value(value):
        recorder.guard_equal(source, value, Role.BRANCH if isinstance(value, np.dtype) else Role.KEY)
        tracer.identities.value(value, source)
        tracer.parameters.note_variation()
        return value
    if classify.must_be_real(value):
        tracer.forgo_replay(f"it reads the exception {value!r}")
        return value
    if kind is slice or ((kind is tuple or classify.is_plain_record(kind)) and len(value) <= MAX_TUPLE):
        return _items(tracer, value, source)
    if tracer.phase.is_restartable and classify.is_chunked(value):
        recorder.guard(recorder.call(classify.is_chunked, source))
        tracer.holds_dask = True
        if tracer.tape or tracer.step or tracer.on_gpu or classify.package_of(kind) != "dask":
            tracer.leave_to_dask()
    if kind is dict and "__builtins__" in value and tracer.journal.variables.has_stores():
        tracer.expose_state("it reads a module's variables after assigning one")
    is_own = kind in (types.MethodType, super) and tracer.journal.stores.is_made(value.__self__)
    return tracer.identities.add(Guarded(tracer, value, source), is_own)


def _number(tracer: Tracer, value: Any, source: Source) -> Any:
    tracer.recorder.guard_type(source, value)
    if tracer.tape and (traced := taping.number(tracer, value, source)) is not None:
        return traced
    if value != value and tracer.unify():  # a container tells one NaN from another
        tracer.identities.note_comparison()
    if not source:
        tracer.parameters.note_variation()
    return tracer.identities.number(value, Number(tracer, value, source) if source else value, source)


def _items(tracer: Tracer, value: Any, source: Source) -> Any:
    """A tuple or a slice, with each item wrapped."""
    items, recorder = trees.children(value) or [], tracer.recorder
    if type(value) is slice:
        sources = [recorder.attribute(source, name) for name in ("start", "stop", "step")]
    else:
        sources = recorder.unpack(source, len(items))
    held = list(map(tracer.wrap, items, sources))
    if not source and all(map(operator.is_, held, items)):
        return value
    return tracer.identities.add_tuple(value, trees.assemble(type(value), *held), source)


def _fixed(tracer: Tracer, value: Any) -> Any:
    if type(value) is tuple:
        return tuple(_fixed(tracer, item) for item in value)
    if type(value) is dict:
        return {key: _fixed(tracer, item) for key, item in value.items()}
    return value if classify.is_inert(value) else Guarded(tracer, value, tracer.recorder.fixed(value))


def _array(tracer: Tracer, array: NDArray[Any], source: Source, fresh: bool) -> Lazy:
    if (known := tracer.identities.arrays.get(id(array))) is not None:
        if known.proxy_storage.source != source:
            tracer.recorder.guard(f"{source} is {known.proxy_storage.source}")
        return known
    if tracer.backend.on_gpu:
        migration.admit(tracer, array, source)
    if fresh:
        flushing.shed(tracer)
    storage = tracer.pending.find(array, fresh) or _new_storage(tracer, Known(array, source), fresh)
    tracer.budget.meet(storage.node.layout.size)
    if storage.source != source:
        tracer.recorder.guard(f"{source} is {storage.source}")
    tracer.identities.arrays[id(array)] = lazy = Lazy(tracer, storage, storage.node.layout)
    if tracer.tape:
        taping.note_array(tracer, lazy)
    return lazy


def _new_storage(tracer: Tracer, real: Known, fresh: bool) -> Storage:
    if any(tracer.backend.overlap(real.value, each.array) for each in tracer.pending.written):
        tracer.disable_replay("it writes to an array that overlaps another")
        tracer.flush()
    is_replayed = bool(real.source) and not tracer.recorder.no_replay_reason
    return tracer.pending.add(tracer.backend, real, tracer.layout_of(real), fresh, is_replayed)
