"""Questions about arrays that a rule cannot answer from the graph alone."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuseops.builder import writes
from fuseops.builder.arguments import coerced
from fuseops.builder.refusals import Unfused
from fuseops.graph.layout import broadcast_shapes
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy
from fuseops.rules.arrays import attributes
from fuseops.rules.registry import any_dtype, rule_for
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary


def attribute(tracer: Tracer, x: Lazy, name: str) -> Any:
    """`getattr` on an array."""
    if name == "__array_namespace__":
        return lambda **version: tracer.wrap(
            module := trees.specimen(x).__array_namespace__(**version), tracer.recorder.constant(module)
        )
    if (found := attributes.attribute(tracer, x, name)) is not NotImplemented:
        return found
    if name == "flags" and not x.proxy_is_scalar and tracer.phase.is_restartable:
        return _Flags(tracer, x)
    return _from_real(tracer, x, name)


def _from_real(tracer: Tracer, x: Lazy, name: str) -> Any:
    return boundary.outside(tracer, getattr, (x, name), {}, f"the attribute .{name} needs the real array")


class _Flags:
    """Answers from the layout where it can."""

    def __init__(self, tracer: Tracer, x: Lazy) -> None:
        vars(self).update(_tracer=tracer, _array=x)

    def _real(self) -> Any:
        return _from_real(self._tracer, self._array, "flags")

    def __getattr__(self, name: str) -> Any:
        x, tracer = self._array, self._tracer
        if name in ("c_contiguous", "f_contiguous", "contiguous"):
            tracer.note_size()
            return getattr(x.proxy_layout.phantom(x.itemsize).flags, name)
        if name != "writeable":
            return getattr(self._real(), name)
        storage = x.proxy_storage
        is_writeable = storage.origin is None or tracer.journal.ask(tracer.backend.is_writeable, storage.real)
        return is_writeable and writes.is_writeable_view(x)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._real(), name, value)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name.lower()) if len(name) > 2 else self._real()[name]

    def __setitem__(self, name: str, value: object) -> None:
        self._real()[name] = value


class _Broadcast:
    """Stands for `np.broadcast`, which is mostly asked for the shape alone."""

    def __init__(self, tracer: Tracer, *args: object) -> None:
        if not tracer.phase.is_restartable:
            raise Unfused
        self.shape = tracer.as_held(broadcast_shapes(*(coerced(tracer, arg).shape for arg in args)))
        self.ndim, self.size, self._tracer = len(self.shape), math.prod(self.shape), tracer

    def __getattr__(self, name: str) -> Any:
        self._tracer.give_up("np.broadcast is used for more than its shape")

    def __iter__(self) -> Any:
        return self.iters


rule_for(np.broadcast, dtypes=any_dtype, needs_tracer=True)(_Broadcast)
