"""Records a view, which is a function that reads no element and that is applied to the real array once there is one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fuseops.builder.builder import Builder
from fuseops.graph.sizes import views
from fuseops.graph.sizes.extent import is_symbolic, present
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy
from fuseops.proxies.storage import PartView
from fuseops.scalar.op import ScalarOp


@dataclass
class SizedView:
    """A view with an Extent among its arguments. A call takes it at the present sizes, and a replay at its own."""

    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self, real: Any) -> Any:
        return self.function(real, *present(self.args), **present(self.kwargs))


def part(builder: Builder, x: Lazy, op: ScalarOp) -> Lazy:
    """`x.real` or `x.imag` of a complex array, for the op `REAL` or `IMAG`."""
    return Lazy(builder, x.proxy_storage, x.proxy_layout, (*x.proxy_views, PartView(op)))


def whole(x: Lazy) -> Lazy:
    """The complex elements that a `part` is a view of."""
    steps = tuple(step for step in x.proxy_views if type(step) is not PartView)
    return Lazy(x.proxy_owner, x.proxy_storage, x.proxy_layout, steps)


def view(builder: Builder, x: Lazy, function: Function, /, *args: Any, **kwargs: Any) -> Lazy:
    """`function(x, *args, **kwargs)`."""
    step: Function = lambda real: function(real, *args, **kwargs)  # noqa: E731
    if builder.has_symbols and is_symbolic((x.proxy_layout, args, kwargs)):
        layout = views.viewed(x.proxy_layout, function, args, kwargs)
        if is_symbolic((args, kwargs)):
            step = SizedView(function, args, kwargs)
    else:
        layout = x.proxy_layout.viewed(step)
    return Lazy(builder, x.proxy_storage, layout, (*x.proxy_views, step))
