"""The table of twins, and what they all ask of their arguments."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from fuseops.trace import elementwise, host, trees
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import Function, Lazy

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

TWINS: dict[Function, Function] = {}


def twin(*functions: Any) -> Callable[[Function], Function]:
    def register(traced: Function) -> Function:
        TWINS.update(dict.fromkeys(functions, traced))
        return traced

    return register


def array(x: Any) -> Lazy:
    """The argument as an array. That of a scalar is a copy, as in NumPy."""
    if type(x) is not Lazy:
        raise Unfused
    return elementwise.copy(x.proxy_tracer, x, x.dtype, None) if x.proxy_is_scalar else x


def settled(tracer: Tracer, arguments: Any) -> Any:
    """Axes, shapes or indices as plain values."""
    if not host.is_data(arguments):
        raise Unfused("only numbers are fused as indices, axes and shapes")
    tracer.any_size = False
    return trees.substitute(arguments, host.pin)
