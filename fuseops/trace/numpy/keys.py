"""The rule for drawing the key of `fuseops.random` from a generator."""

from __future__ import annotations

import numpy as np

from fuseops.builder import intrinsics
from fuseops.builder.refusals import Unfused
from fuseops.graph import build
from fuseops.graph.node import PARAMETER, POINT, Node
from fuseops.proxies.proxy import Guarded, Lazy
from fuseops.rules.registry import rule_for
from fuseops.trace.tracer import Tracer


@rule_for(intrinsics.draw_key, creates=True, needs_tracer=True)
def _draw_key(tracer: Tracer, rng: object) -> Lazy:
    if type(rng) is not Guarded or type(rng.proxy_value) is not np.random.Generator:
        raise Unfused
    key = Node(PARAMETER, (), np.dtype(np.uint64), POINT)
    tracer.pending.bindings[key] = tracer.journal.draw_key(tracer.backend, rng.proxy_known, tracer.phase.is_restartable)
    return tracer.lazy(build.copy(key, POINT), scalar=True)
