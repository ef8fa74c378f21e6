"""A fused function that a traced one calls, or makes, joins its trace. Of its options, only `stabilize` counts."""

from __future__ import annotations

import functools
from typing import Any

from fuseops.proxies import trees
from fuseops.trace import out
from fuseops.trace.inlining import Decorated, call_any, inlined_as
from fuseops.trace.journal import effects
from fuseops.trace.tracer import Tracer


def call(tracer: Tracer, function: Any, takes_out: bool, stabilize: bool, /, *args: Any, **kwargs: Any) -> Any:
    with tracer.stabilizing(stabilize):
        return out.call(tracer, function, *args, **kwargs) if takes_out else call_any(tracer, function, args, kwargs)


def traceable(fuse: Decorated) -> Decorated:
    """Lets traced code apply `fuse` to a function of its own, which holds proxies and so cannot be fused apart."""

    def traced(tracer: Tracer, function: Any = None, /, **options: Any) -> Any:
        fuse(**trees.real(options))  # which checks them
        if function is None:
            return functools.partial(traced, tracer, **options)
        if not (effects.is_local(function) and callable(function)):
            return tracer.call(fuse, (function,), options)
        return functools.partial(call, tracer, function, out.is_free(function), options.get("stabilize", True))

    return inlined_as(traced)(fuse)
