"""The distributions of `scipy.stats`. `apply` imports the rest, and so SciPy, only once a trace meets one of them."""

from __future__ import annotations

import sys
from typing import Any

from fuseops.proxies import classify
from fuseops.proxies.proxy import Guarded
from fuseops.trace.tracer import Tracer


def apply(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do a call of a distribution or of its method, or a read from a frozen one, or give NotImplemented."""
    subject = args[0] if function is getattr else function
    if type(subject) is not Guarded or "scipy.stats" not in sys.modules:
        return NotImplemented
    owner = subject.proxy_value if subject.proxy_parts is None else subject.proxy_parts.kind
    if not classify.module_of(owner).startswith("scipy.stats."):
        return NotImplemented
    from fuseops.interop.scipy import calls

    return calls.attribute(tracer, *args[:2]) if function is getattr else calls.call(tracer, function, args, kwargs)
