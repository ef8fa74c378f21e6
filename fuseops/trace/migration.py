"""A trace starts among NumPy's arrays, and moves to the back end of the first device array that it meets."""

from __future__ import annotations

import itertools
from typing import Any

from fuseops.errors import FusionError
from fuseops.proxies import trees
from fuseops.proxies.storage import Source
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.tracer import Tracer

MAX_SEARCHED = 32
"""How many arguments and items are searched for a device array before the plain function runs."""
_MIXED = "a NumPy array is used with {}: move it to the GPU first"


def meet(tracer: Tracer, value: Any) -> bool:
    """Whether this is a device array. If so, the trace is now in its back end."""
    try:
        backend = tracer.backend.of(value)
    except FusionError as error:
        tracer.fail(str(error))
    if backend is not None:
        move(tracer, backend)
    return backend is not None


def move(tracer: Tracer, backend: ArrayBackend) -> None:
    """If the trace has NumPy arrays already, it starts again, so that those that the function makes move too."""
    former = tracer.backend
    if backend is former or not (backend.is_device or former.is_device):
        return
    if not backend.is_device:
        tracer.fail(_MIXED.format(former.name))
    if former.is_device:
        tracer.fail(f"{former.name} and {backend.name} are used together: move them to one library and one GPU")
    has_arrays = tracer.pending.has_arrays or tracer.phase.is_eager
    if has_arrays and not tracer.phase.is_restartable:
        tracer.fail(_MIXED.format(backend.name))
    tracer.move_to(backend)
    if has_arrays:
        tracer.retrace()


def admit(tracer: Tracer, array: Any, source: Source) -> None:
    """A GPU's launch takes every kind of array, so a replay has to check that it is given the same kind."""
    if not tracer.backend.holds(array):
        tracer.fail(_MIXED.format(tracer.backend.name))
    tracer.recorder.guard(f"{tracer.recorder.constant(tracer.backend.holds)}({source})")


def backend_among(backend: ArrayBackend, tree: Any) -> ArrayBackend:
    """The back end of the first device array among the tree's first parts, or else `backend`."""
    return next(filter(None, map(backend.of, itertools.islice(trees.walk(tree), MAX_SEARCHED))), backend)
