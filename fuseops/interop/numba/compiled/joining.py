"""Records a call of a `@vectorize` function, or of an `@njit` function on scalars, as an op of the graph."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Sequence
from typing import Any

import numpy as np
from numba import types
from numba.core.errors import NumbaError
from numba.core.registry import CPUDispatcher
from numba.np.ufunc.dufunc import DUFunc

from fuseops import faults
from fuseops.builder import elementwise
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused
from fuseops.codegen.linked import LinkedOp
from fuseops.interop.numba.compiled import ops, overloads
from fuseops.interop.numba.compiled.overloads import Args, Kwargs, Overloads
from fuseops.proxies import trees
from fuseops.proxies.proxy import Guarded, Lazy, Selected
from fuseops.rules.registry import apply_rule
from fuseops.rules.selected import on_all_elements
from fuseops.scalar.value import DType
from fuseops.trace import deferred
from fuseops.trace.tracer import Tracer


def join(tracer: Tracer, found: Overloads, args: Args, kwargs: Kwargs) -> Any:
    """The call's result. Raises Unfused if a kernel cannot compute it, or has no operand to compute it from."""
    function, (compiled, *others) = found
    if others or not any(
        type(x) in (Lazy, Selected) or deferred.scalar_of(x) is not None for x in trees.walk((args, kwargs))
    ):
        raise Unfused
    if type(function) is DUFunc and len(args) == function.nin and not kwargs:
        return _elementwise(tracer, function.ufunc, _ops(tracer, function, compiled), args)
    if type(function) is CPUDispatcher and not tracer.tape:
        return _on_scalars(tracer, function, compiled, args, kwargs)
    raise Unfused


def on_numbers(tracer: Tracer, callee: Guarded, dtypes: Sequence[DType]) -> ops.Ops | None:
    """The ops of an `@njit` function for numbers of some dtypes, under guards, or None if it has none."""
    if type(callee.proxy_value) is not CPUDispatcher:
        return None
    with faults.suppress(NumbaError, TypeError):
        function, (compiled, *others) = overloads.find(tracer, callee, tuple(x.type(1) for x in dtypes), {})
        found = None if others else ops.of(function, compiled)
        kinds = [ops.dtype_of(kind) for kind in compiled.signature.args if not isinstance(kind, types.Omitted)]
        return found if kinds == list(dtypes) else None
    return None


def _ops(tracer: Tracer, function: Any, compiled: Any) -> ops.Ops:
    """The ops, once it is sure that they will get no value that the plain function would not reach."""
    if (found := ops.of(function, compiled)) is None:
        raise Unfused
    if not all(op.linked.is_total for op in found if op):
        if tracer.step:  # whose rounds go on after one has failed a check
            raise Unfused
        if tracer.checks:
            tracer.flush()
    return found


def _elementwise(tracer: Tracer, ufunc: object, found: ops.Ops, args: Args) -> Any:
    """One that may raise is left out, since a check of each element would do all its work a second time."""
    if found.raises:
        raise Unfused
    deferred.operands(tracer, found.value, args, {})
    rule = functools.partial(_apply, found.value)
    if Selected in map(type, args):
        return apply_rule(tracer, functools.partial(on_all_elements, ufunc, rule), args, {})
    return apply_rule(tracer, rule, args, {})


def _apply(op: LinkedOp, builder: Builder, *args: Any) -> Lazy:
    return elementwise.apply(builder, op, args if op.linked.is_total else (*args, builder.selection))


def _on_scalars(tracer: Tracer, function: Any, compiled: Any, args: Args, kwargs: Kwargs) -> Any:
    """Numba gives a Python number. A bool has to be the real one, since code tests it with `is`."""
    signature, given = compiled.signature, inspect.signature(function.py_func).bind(*args, **kwargs).arguments.values()
    operands = [each if (scalar := deferred.scalar_of(each)) is None else scalar for each in given]
    dtypes = [ops.dtype_of(kind) for kind in signature.args if not isinstance(kind, types.Omitted)]
    if len(operands) != len(dtypes) or signature.return_type in (types.boolean, types.uint64):
        raise Unfused
    for sample, dtype in zip(trees.sample(operands), dtypes, strict=True):
        if dtype is None or not isinstance(sample, int | float | np.generic) or not np.can_cast(type(sample), dtype):
            raise Unfused
    value, raises = _ops(tracer, function, compiled)
    if raises and not (tracer.step or tracer.can_defer_checks):
        raise Unfused
    result = apply_rule(tracer, functools.partial(_apply, value), tuple(operands), {})
    if raises:  # if the check fails, the plain function runs, and raises
        tracer.defer_check(apply_rule(tracer, functools.partial(_apply, raises), tuple(operands), {}), lambda: None)
    return deferred.number(tracer, result)
