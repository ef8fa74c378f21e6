"""A trace starts among NumPy's arrays, and moves to the back end of the first device array that it meets."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from fuseops.errors import FusionError
from fuseops.proxies import classify, trees
from fuseops.proxies.storage import Source
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.tracer import Tracer

MAX_SEARCHED = 32
"""How many arguments and items are searched for a device array before the plain function runs."""
_ON_HOST = frozenset({np.ndarray, bool, str, type(None), *classify.NUMBERS})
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


def backend_among(backend: ArrayBackend, args: tuple[Any, ...], kwargs: dict[str, Any]) -> ArrayBackend:
    """The back end of the first device array among a call's first arguments and items, or else `backend`."""
    parts = [*args, *kwargs.values()]
    for part in itertools.islice(parts, MAX_SEARCHED):  # which grows
        if (kind := type(part)) is list or kind is tuple:
            parts += part[:MAX_SEARCHED]
        elif kind is dict:
            parts += itertools.islice(part.values(), MAX_SEARCHED)
        elif kind not in _ON_HOST:
            if found := backend.of(part):
                return found
            parts += trees.children(part) or ()
    return backend
