"""SciPy's distributions, solvers, filters and sparse matrices. `apply` imports each part only once a trace meets it."""

from __future__ import annotations

import sys
import types
from typing import Any

from fuseops.proxies import classify
from fuseops.proxies.proxy import Guarded
from fuseops.trace.tracer import Tracer


def _module(value: object) -> str:
    """The module that defines what a proxy stands for."""
    if type(value) is not Guarded:
        return ""
    return classify.module_of(value.proxy_value if value.proxy_parts is None else value.proxy_parts.kind)


def apply(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do a call of one of SciPy's functions or methods, or an operation on its objects, or give NotImplemented."""
    if "scipy" not in sys.modules:
        return NotImplemented
    module = _module(args[0] if function is getattr else function)
    if module.startswith("scipy.stats."):
        from fuseops.interop.scipy import calls

        return calls.attribute(tracer, *args[:2]) if function is getattr else calls.call(tracer, function, args, kwargs)
    if module.startswith("scipy.linalg.") and type(function) is Guarded:
        from fuseops.interop.scipy import linalg

        is_function = type(function.proxy_value) is types.FunctionType
        return linalg.call(tracer, function, args, kwargs) if is_function else NotImplemented
    if module.startswith("scipy.ndimage.") and type(function) is Guarded:
        from fuseops.interop.scipy import filters

        is_function = type(function.proxy_value) is types.FunctionType
        return filters.call(tracer, function, args, kwargs) if is_function else NotImplemented
    if module == "scipy.spatial.distance" and type(function) is Guarded:
        from fuseops.interop.scipy import distances

        return distances.call(tracer, function, args, kwargs)
    if type(function) is not Guarded and any(_module(x).startswith("scipy.sparse.") for x in args[:2]):
        from fuseops.interop.scipy import sparse

        return sparse.apply(tracer, function, args)
    return NotImplemented
