"""Reads a distribution's points and parameters, as the arrays that SciPy makes of them."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.refusals import Unfused
from fuseops.interop import labelled
from fuseops.proxies.proxy import Lazy
from fuseops.scalar.table import OPS
from fuseops.trace.tracer import Tracer


def as_array(tracer: Tracer, value: Any) -> Any:
    """Like `np.asarray`, so a Python number takes 64 bits. A number stays a parameter of the kernel."""
    value = elementwise.operand(tracer, labelled.by_position(tracer, value))
    if type(value) is not Lazy:
        if isinstance(value, int) and not -(2**63) <= value < 2**63:
            raise Unfused("an integer is too large")
        value = elementwise.apply(tracer, OPS["positive"], (value,))
    if value.dtype.kind not in "biuf" or value.dtype.type is np.float16:
        raise Unfused(f"it is not fused for {value.dtype}")
    return value


def as_result(tracer: Tracer, values: Any) -> Any:
    """A float64 array in C order, or a scalar if it has no axes."""
    return elementwise.copy(tracer, values, np.dtype(np.float64), None, scalar=not values.ndim)
