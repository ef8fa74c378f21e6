"""`cdist`, as a sum over the differences of all pairs. A kernel stores none of those."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy.spatial import distance

from fuseops.builder.arguments import coerced, require
from fuseops.builder.refusals import Unfused
from fuseops.interop.scipy.attempts import attempt
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded
from fuseops.trace.tracer import Tracer

_METRICS: dict[str, Function] = {
    "euclidean": lambda differences: np.linalg.norm(differences, axis=2),
    "sqeuclidean": lambda differences: np.square(differences).sum(2),
    "cityblock": lambda differences: abs(differences).sum(2),
}
_CDIST = distance.cdist


def _cdist(tracer: Tracer, /, XA: object, XB: object, metric: Any = "euclidean") -> Any:
    require("metric", metric, tuple(_METRICS))
    a, b = coerced(tracer, XA), coerced(tracer, XB)
    if (a.ndim, b.ndim) != (2, 2) or a.shape[1] != b.shape[1]:
        raise ValueError("the points are not the rows of two matrices of one width")
    if not {a.dtype.kind, b.dtype.kind} <= {*"biuf"}:
        raise Unfused("it is fused for real points")
    return _METRICS[metric](a.astype(float)[:, None] - b.astype(float)).astype(float, order="C")


def call(tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do a call of `cdist`, or give NotImplemented for any other."""
    if callee.proxy_value is not _CDIST:
        return NotImplemented
    tracer.recorder.guard_identity(callee.proxy_source, _CDIST)
    return attempt(tracer, _cdist, callee, "scipy.spatial.distance.cdist()", args, kwargs)
