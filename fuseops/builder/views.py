"""Records a view, which is a function that reads no element and that is applied to the real array once there is one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fuseops.builder.builder import Builder
from fuseops.graph.sizes import views
from fuseops.graph.sizes.extent import is_symbolic, present
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy


@dataclass
class SizedView:
    """A view with an Extent among its arguments. A call takes it at the present sizes, and a replay at its own."""

    function: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def __call__(self, real: Any) -> Any:
        return self.function(real, *present(self.args), **present(self.kwargs))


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
