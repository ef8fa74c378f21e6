"""The table of twins, and what they all ask of their arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.trace import elementwise, host, trees, writes
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import Function, Lazy

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

TWINS: dict[Function, Function] = {}
CREATORS: set[Function] = set()
"""The functions whose twins are used even with no array among the arguments."""
ELEMENTWISE: set[Function] = set()
"""The functions, besides ufuncs, that may be applied to the elements that a mask did not pick as well."""
ON_HOST = (None, "cpu")
"""The values that NumPy takes for `device`."""
ARGUMENT_ERRORS = (TypeError, ValueError, IndexError, OverflowError)


def twin(*functions: Any, also: set[Function] | None = None) -> Callable[[Function], Function]:
    def register(traced: Function) -> Function:
        TWINS.update(dict.fromkeys(functions, traced))
        if also is not None:
            also.update(functions)
        return traced

    return register


def run_twin(tracer: Tracer, traced: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if not tracer.twins:
        tracer.loops.pass_place()
    tracer.twins += 1
    try:
        return traced(tracer, *args, **kwargs)
    finally:
        tracer.twins -= 1


def with_out(traced: Function) -> Function:
    """A twin that also takes `out=`, if that has the result's own shape and dtype."""

    def call(tracer: Tracer, /, *args: Any, out: Any = None, **kwargs: Any) -> Any:
        result = traced(tracer, *args, **kwargs)
        if out is None:
            return result
        (out,) = out if type(out) is tuple else (out,)
        if (writes.claim(tracer, out).proxy_layout.shape, out.dtype) != (result.proxy_layout.shape, result.dtype):
            raise Unfused("its out= has another shape or dtype than the result")
        return writes.assign(tracer, out, result)

    return call


def array(x: Any) -> Any:
    """The argument as an array. That of a scalar is a copy, as in NumPy."""
    if type(x) is not Lazy:
        raise Unfused
    return elementwise.copy(x.proxy_tracer, x, x.dtype, None) if x.proxy_is_scalar else x


def coerced(tracer: Tracer, x: Any) -> Any:
    """`np.asarray(x)`, for a number or a sequence too."""
    x = elementwise.operand(tracer, x)
    return array(x if type(x) is Lazy else host.evaluate(tracer, np.array, (x,), {}))


def memory_order(x: Lazy, order: Any) -> list[int]:
    """The order of a copy's axes in memory."""
    layout, size = x.proxy_layout, x.dtype.itemsize
    in_c = list(range(len(layout.shape)))
    if order not in ("C", "F", "A", "K"):
        raise Unfused
    x.proxy_tracer.any_size &= order != "F"
    if order == "C" or (order != "F" and layout.is_contiguous(size)):
        return in_c
    if order == "F" or layout.transposed(in_c[::-1]).is_contiguous(size):
        return in_c[::-1]
    return layout.order() if order == "K" else in_c


def settled(tracer: Tracer, arguments: Any) -> Any:
    """Axes, shapes or indices as plain values."""
    if not host.is_data(arguments):
        raise Unfused("only numbers are fused as indices, axes and shapes")
    tracer.any_size = False
    return trees.substitute(arguments, host.pin)
