"""Decides what becomes of a call of a Numba function: an op in the kernel, a planned call, or a break."""

from __future__ import annotations

import inspect
from typing import Any

import numpy as np
from numba import types
from numba.core.registry import CPUDispatcher
from numba.np.ufunc.dufunc import DUFunc
from numpy.lib.stride_tricks import as_strided

from fuseops import faults
from fuseops.builder.refusals import ARGUMENT_ERRORS, Unfused
from fuseops.errors import FusionError
from fuseops.interop.numba.compiled import effects, joining, overloads
from fuseops.interop.numba.compiled.overloads import Args, Kwargs, Overloads
from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import Guarded, Lazy, Number, Selected
from fuseops.trace import deferred
from fuseops.trace.breaks import here
from fuseops.trace.journal.rehearsal import Unrehearsable
from fuseops.trace.naming import callee_name
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary, planned

_RESULTS = (types.Number, types.Boolean, types.Array, types.NoneType)
_UFUNC_OPERANDS = (Lazy, Selected, Number, bool, np.bool_, *classify.NUMBERS)


def call(tracer: Tracer, callee: Guarded, args: Args, kwargs: Kwargs) -> Any:
    """Do the call, or give NotImplemented for a break that needs no more care than any other."""
    function = callee.proxy_value
    if type(function) not in overloads.CLASSES or not _is_known(function, args, kwargs):
        return NotImplemented
    name = callee_name(function)
    if type(function) is not DUFunc:
        _pick(tracer, (args, kwargs))
    samples = trees.substitute((args, kwargs), lambda proxy: _sample(tracer, proxy))
    try:
        found = overloads.find(tracer, callee, *samples)
    except Exception as error:
        if faults.is_interruption(error) or type(error) is FusionError or tracer.phase.failure:
            raise
        return boundary.outside(tracer, callee, args, kwargs, f"Numba does not compile {name} for these types", True)
    if not all(effects.of(each).is_contained for each in found.candidates):
        return _as_break(tracer, callee, args, kwargs, f"{name} may print, draw, or reach memory that it is not given")
    if not all(map(_is_data, (each.signature.return_type for each in found.candidates))):
        return _as_break(tracer, callee, args, kwargs, f"{name} returns something other than arrays and numbers")
    with faults.suppress(Unfused, *ARGUMENT_ERRORS):
        return joining.join(tracer, found, args, kwargs)
    if tracer.tape:  # a break keeps the tape true
        return NotImplemented
    _pick(tracer, (args, kwargs))
    deferred.operands(tracer, callee, args, kwargs)
    for part in trees.walk((args, kwargs)):
        if type(part) is Lazy and not part.proxy_storage.fresh:  # the flags are part of an array's type in Numba
            storage = part.proxy_storage
            tracer.recorder.guard(f"{storage.source}.flags.num == {storage.array.flags.num}", Role.CHECK)
    return planned.call(tracer, callee, _plan(name, found, args, kwargs), args, kwargs)


def _is_known(function: Any, args: Args, kwargs: Kwargs) -> bool:
    """Whether the arguments are arrays and plain values, which a call can change only through the arrays' elements."""
    parts = list(trees.walk((args, tuple(kwargs.values()))))
    if any(type(part) in (Lazy, Selected) and part.dtype.kind not in "biufc" for part in parts):
        return False
    if type(function) is CPUDispatcher:
        if function.py_func.__code__.co_kwonlyargcount:  # Numba does not bind those as Python does
            return False
        return all(type(x) in (tuple, Lazy, Selected, Number) or classify.is_inert(x) for x in parts)
    is_elementwise = type(function) is DUFunc
    if is_elementwise and len(args) + len(kwargs) not in (function.nin, function.nin + 1):
        return False
    operands = (*args, *_outputs((), kwargs))
    has_known_keywords = kwargs.keys() <= ({"out"} if is_elementwise else {"out", "axis"})
    has_known_axis = type(kwargs.get("axis", 0)) is int
    return has_known_keywords and has_known_axis and all(type(each) in _UFUNC_OPERANDS for each in operands)


def _outputs(extra: Args, kwargs: Kwargs) -> Args:
    """The outputs that a ufunc is given, after its inputs or by keyword."""
    out = kwargs.get("out", ())
    return (*extra, *(out if type(out) is tuple else (out,)))


def _pick(tracer: Tracer, tree: Any) -> None:
    for part in trees.walk(tree):
        if type(part) is Selected:
            tracer.pick(part)


def _sample(tracer: Tracer, proxy: Any) -> Any:
    """A value of the same type to Numba, which tells arrays apart by their flags. Its elements must not be read."""
    if (scalar := deferred.scalar_of(proxy)) is not None:
        return scalar.proxy_sample().item()
    if type(proxy) is not Lazy or proxy.proxy_is_scalar:
        return proxy.proxy_sample()
    storage = proxy.proxy_storage
    array, node = storage.array if storage.window is None else storage.window, storage.node
    if array is None:
        array = as_strided(np.empty(1, node.dtype), node.shape, node.layout.strides)
    for step in proxy.proxy_views:
        array = step(array)
    return array


def _is_data(kind: Any) -> bool:
    """Whether a result of this Numba type always has one Python type, and has no life of its own as a generator has."""
    is_tuple = isinstance(kind, types.Tuple | types.UniTuple)
    return all(map(_is_data, kind)) if is_tuple else isinstance(kind, _RESULTS)


def _has_array(kind: Any) -> bool:
    return any(map(_has_array, kind)) if isinstance(kind, types.BaseTuple) else isinstance(kind, types.Array)


def _as_break(tracer: Tracer, callee: Guarded, args: Args, kwargs: Kwargs, reason: str) -> Any:
    if tracer.journal.rehearsal:
        tracer.need_values(reason)
        tracer.prefer_plain(reason, (args, kwargs))
        tracer.interrupt(reason)
        tracer.abort(Unrehearsable(here(f"{reason}, and explain stops here, since it could not take that back")))
    return boundary.outside(tracer, callee, args, kwargs, reason)


def _plan(name: str, found: Overloads, args: Args, kwargs: Kwargs) -> planned.PlannedCall:
    function, candidates = found
    if type(function) is CPUDispatcher:
        given = inspect.signature(function.py_func).bind(*args, **kwargs).arguments.values()
        arrays = [part for part in trees.walk(tuple(given)) if type(part) is Lazy and not part.proxy_is_scalar]
        writes = effects.may_write(candidates, len(arrays))
        written = [array for array, may in zip(arrays, writes, strict=True) if may]
        varies = any(_has_array(each.signature.return_type) and effects.of(each).counts for each in candidates)
        return planned.PlannedCall(name, function, written, has_varying_shapes=varies)
    outputs = [each for each in _outputs(args[function.nin :], kwargs) if type(each) is Lazy]
    writes_inputs = any(not all(effects.of(each).reads_only[: _input_arrays(each, function)]) for each in candidates)
    inputs = [each for each in args[: function.nin] if type(each) is Lazy and writes_inputs]
    return planned.PlannedCall(name, function, [*inputs, *outputs], outputs)


def _input_arrays(compiled: Any, ufunc: Any) -> int:
    """How many of a generalised ufunc's inputs its kernel gets as arrays. Nothing stops it from writing to those."""
    return sum(isinstance(kind, types.Array) for kind in compiled.signature.args[: ufunc.nin])
