"""A library's object that the function has made, and that is built only if something needs the real one."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from fuseops.proxies.operators import Function
from fuseops.proxies.storage import Source
from fuseops.trace import host
from fuseops.trace.naming import callee_name
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary


@dataclass(frozen=True, eq=False)
class Postponed:
    """The parts of a Guarded that stands for `make(*args, **kwargs)`, which is an instance of `kind`."""

    kind: type
    make: Function
    args: tuple[Any, ...]
    kwargs: dict[str, Any]

    def assemble(self, tracer: Tracer) -> tuple[Any, Source]:
        if tracer.tape:  # which must know that untraced code has the arrays
            made = boundary.outside(tracer, self.make, self.args, self.kwargs, f"{callee_name(self.kind)} is not fused")
            return made.proxy_value, made.proxy_source
        args, kwargs = boundary.real_arguments(tracer, (self.args, self.kwargs))
        sources = f"*{host.emit_source(tracer, self.args)}", f"**{host.emit_source(tracer, self.kwargs)}"
        return self.make(*args, **kwargs), tracer.recorder.fresh(self.make, *sources)
