"""The `out` keyword that every fused function takes."""

from __future__ import annotations

import contextlib
import inspect
import operator
from typing import Any

import numpy as np

from fuseops import faults
from fuseops.builder import writes
from fuseops.builder.refusals import Unfused
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy
from fuseops.trace.inlining import call_any
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary


def is_free(function: Function) -> bool:
    """Whether a function leaves the keyword to us, by having neither a parameter of that name nor `**kwargs`."""
    with contextlib.suppress(ValueError):  # some builtins have no signature
        parameters = {} if isinstance(function, np.ufunc) else inspect.signature(function).parameters
        return not any(name == "out" or each.kind is each.VAR_KEYWORD for name, each in parameters.items())
    return True


def call(tracer: Tracer, callee: Any, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
    """Trace a call, and have its kernels store the result in `out` if they can."""
    result = call_any(tracer, callee, args, kwargs)
    if out is None:
        return result
    pairs = _pairs(result, out)
    if not tracer.phase.is_eager:
        with faults.suppress(Unfused, TypeError, ValueError):
            results, outs = zip(*pairs, strict=True)
            writes.fill_out(tracer, outs, results, "same_kind")
            return out
    results = tuple(value for value, _ in pairs)
    if not tracer.backend.is_device:
        boundary.outside(tracer, copy, (results, out), {}, "NumPy copies the result to out=", allowed=True)
        return out
    _check(trees.sample(pairs))
    for value, target in [(v.copy("K") if type(v) is Lazy else v, t) for v, t in pairs]:
        tracer.call(operator.setitem, (target, ..., value))
    return out


def _pairs(result: Any, out: Any) -> list[tuple[Any, Any]]:
    results = result if type(result) in (tuple, list) else (result,)
    outs = out if type(out) is tuple else (out,)
    if len(outs) != len(results):
        raise ValueError(f"the function has {len(results)} results, so out= needs as many arrays, not {len(outs)}")
    return list(zip(results, outs, strict=True))


def copy(result: Any, out: Any) -> Any:
    """Fill `out` as a ufunc would. Everything is checked first, and results may overlap it."""
    _check(pairs := _pairs(result, out))
    for value, target in [(np.array(v, subok=True) if len(pairs) > 1 else v, t) for v, t in pairs]:
        target[...] = value
    return out


def _check(pairs: list[tuple[Any, Any]]) -> None:
    for value, target in pairs:
        if not isinstance(target, np.ndarray):
            raise TypeError(f"out= must be a NumPy array or a tuple of them, not {type(target).__name__}")
        if not target.flags.writeable:
            raise ValueError("out= is read-only")
        if np.broadcast_shapes(np.shape(value), target.shape) != target.shape:
            raise ValueError(f"a result of shape {np.shape(value)} does not fit out= of shape {target.shape}")
        if not np.can_cast(np.result_type(value, target), target.dtype, "same_kind"):
            dtype = np.result_type(value)
            raise TypeError(f"a result of dtype {dtype} cannot be stored in out= of dtype {target.dtype}")
