"""Calls between fused functions and the user's Numba code, in both directions.

Numba code calls ops, Composites, elementwise fused functions and their ufuncs through `calls.py`, which
`_fuseops_numba.py`, beside the package, imports when Numba first meets one of them. A fused function calls Numba's
functions through `compiled/`, which `apply` imports when a trace first meets one of those.
"""

from __future__ import annotations

from typing import Any

from fuseops.proxies.proxy import Guarded
from fuseops.trace.tracer import Tracer

_MODULES = ("numba.core.registry", "numba.np.ufunc.dufunc", "numba.np.ufunc.gufunc")
"""Those of the classes that `@njit`, `@vectorize` and `@guvectorize` make objects of."""


def apply(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do a call of a function that Numba compiles, or give NotImplemented."""
    if type(function) is not Guarded or type(function.proxy_value).__module__ not in _MODULES or tracer.on_gpu:
        return NotImplemented
    from fuseops.interop.numba.compiled import dispatch

    return dispatch.call(tracer, function, args, kwargs)
