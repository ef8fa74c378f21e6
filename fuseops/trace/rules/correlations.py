"""Rules for `convolve` and `correlate`, which are sums over a sliding window."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fuseops.scalar.slopes import TIMES
from fuseops.trace.arrays import elementwise
from fuseops.trace.arrays.elementwise import Allowed, Unfused
from fuseops.trace.arrays.tape import with_gradient
from fuseops.trace.rules.creation import counting
from fuseops.trace.rules.registry import coerced, require, rule_for, settled

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer


MAX_WIDTH, MAX_WIDTH_AT_ENDS = 256, 64
"""The most weights of a float correlation that is fused. NumPy calls BLAS for each result, which pays for more.

The second holds if many windows reach past the ends, where a kernel multiplies what NumPy skips.
"""


def _correlation(reverses: bool, tracer: Tracer, a: Any, v: Any, mode: Any) -> Any:
    """A sum over a sliding window. NumPy skips what lies past the ends, so a zero there must not meet an infinity."""
    elementwise.refuse_checked(tracer)
    a, v, mode = coerced(tracer, a), coerced(tracer, v), settled(tracer, mode)
    dtype = elementwise.supported(np.result_type(a.dtype, v.dtype))
    require("mode", mode, tuple(_MARGINS))
    if dtype.char in "?e":
        raise Unfused(f"it is not fused for {dtype}")
    if (a.ndim, v.ndim) != (1, 1) or not 0 < len(v) <= len(a):
        raise Unfused("it is fused only for two vectors, of which the second is not the longer")
    width, weights = len(v), v[::-1] if reverses else v
    before, after = margins = _MARGINS[mode](width)
    is_wide = width > (MAX_WIDTH if len(a) >= 8 * sum(margins) else MAX_WIDTH_AT_ENDS)
    if is_wide and dtype.kind == "f" and not (tracer.tape or tracer.step or tracer.backend.on_gpu):
        raise Allowed(f"NumPy's BLAS is faster for {width} weights")
    total = np.add.reduce(sliding_window_view(a, width) * weights, 1, dtype)
    if before or after:  # the end of `a`, a gap and its start hold all the windows that reach outside
        gap = width - 1
        ends = np.concatenate([a[-gap:], np.zeros_like(a[:gap]), a[:gap]])
        place = counting(tracer, 3 * gap, np.dtype(np.intp))
        size = elementwise.parameter(tracer, "extent", gap)
        inside = sliding_window_view((place < size) | (place >= size + size), width)
        edges = np.add.reduce(sliding_window_view(ends, width) * weights, 1, dtype, where=inside)
        total = np.concatenate([edges[2 * gap - before :], total, edges[:after]])
    return with_gradient(tracer, _correlation_gradient, total, a, weights, margins)


def _correlation_gradient(gradient: Any, total: Any, a: Any, weights: Any, margins: tuple[int, int]) -> tuple[Any, Any]:
    """Two more correlations. The rule for overlapping windows would record a step for each weight."""
    width, (before, after) = len(weights), margins
    reached = _windows(gradient, width, (width - 1 - before, width - 1 - after))
    return TIMES(reached, weights[::-1]).sum(1), TIMES(_windows(a, len(gradient), margins), gradient).sum(1)


def _windows(x: Any, width: int, margins: tuple[int, int]) -> Any:
    return sliding_window_view(np.pad(x, margins) if any(margins) else x, width)


_MARGINS: dict[str, Callable[[int], tuple[int, int]]] = {
    "valid": lambda width: (0, 0),
    "same": lambda width: (width // 2, (width - 1) // 2),
    "full": lambda width: (width - 1, width - 1),
}
"""For each mode, how far a window of some width reaches past each end."""
rule_for(np.convolve)(lambda tracer, a, v, mode="full": _correlation(True, tracer, a, v, mode))
rule_for(np.correlate)(lambda tracer, a, v, mode="valid": _correlation(False, tracer, a, v, mode))
