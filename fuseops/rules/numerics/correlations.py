"""Rules for `convolve` and `correlate`, which are sums over a sliding window."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from fuseops.builder.arguments import coerced, require, settled
from fuseops.builder.builder import Builder
from fuseops.builder.elementwise import counting
from fuseops.builder.gradients import with_gradient
from fuseops.builder.refusals import Allowed, Unfused, real_or_complex, supported
from fuseops.rules.registry import rule_for
from fuseops.scalar.slopes import TIMES

MAX_WIDTH, MAX_WIDTH_AT_ENDS = 256, 64
"""The most weights of a float correlation that is fused. NumPy calls BLAS for each result, which pays for more.

The second holds if many windows reach past the ends, where a kernel multiplies what NumPy skips.
"""


def _correlation(reverses: bool, builder: Builder, a: object, v: object, mode: object) -> Any:
    """A sum over a sliding window. NumPy skips what lies past the ends, so a zero there must not meet an infinity."""
    builder.refuse_checked()
    a, v, mode = coerced(builder, a), coerced(builder, v), settled(builder, mode)
    dtype = supported(np.result_type(a.dtype, v.dtype))
    require("mode", mode, tuple(_MARGINS))
    if dtype.char in "?e":
        raise Unfused(f"it is not fused for {dtype}")
    if (a.ndim, v.ndim) != (1, 1) or not 0 < v.size <= a.size:
        raise Unfused("it is fused only for two vectors, of which the second is not the longer")
    width, weights = v.size, v[::-1] if reverses else v.conj()
    before, after = margins = _MARGINS[mode](width)
    is_wide = width > (MAX_WIDTH if a.size >= 8 * sum(margins) else MAX_WIDTH_AT_ENDS)
    if is_wide and dtype.kind in "fc" and not (builder.is_differentiating or builder.step or builder.on_gpu):
        raise Allowed(f"NumPy's BLAS is faster for {width} weights")
    total = np.add.reduce(sliding_window_view(a, width) * weights, 1, dtype)
    if before or after:  # the end of `a`, a gap and its start hold all the windows that reach outside
        gap = width - 1
        ends = np.concatenate([a[-gap:], np.zeros_like(a[:gap]), a[:gap]])
        place = counting(builder, 3 * gap, np.dtype(np.intp))
        size = builder.size("extent", gap)
        inside = sliding_window_view((place < size) | (place >= size + size), width)
        edges = np.add.reduce(sliding_window_view(ends, width) * weights, 1, dtype, where=inside)
        total = np.concatenate([edges[2 * gap - before :], total, edges[:after]])
    return with_gradient(builder, _correlation_gradient, total, a, weights, margins)


def _correlation_gradient(
    gradient: Any, total: object, a: Any, weights: Any, margins: tuple[int, int]
) -> tuple[Any, Any]:
    """Two more correlations. The rule for overlapping windows would record a step for each weight."""
    width, (before, after) = weights.size, margins
    reached = _windows(gradient, width, (width - 1 - before, width - 1 - after))
    return TIMES(reached, weights[::-1]).sum(1), TIMES(_windows(a, gradient.size, margins), gradient).sum(1)


def _windows(x: Any, width: int, margins: tuple[int, int]) -> Any:
    return sliding_window_view(np.pad(x, margins) if any(margins) else x, width)


_MARGINS: dict[str, Callable[[int], tuple[int, int]]] = {
    "valid": lambda width: (0, 0),
    "same": lambda width: (width // 2, (width - 1) // 2),
    "full": lambda width: (width - 1, width - 1),
}
"""For each mode, how far a window of some width reaches past each end."""
rule_for(np.convolve, dtypes=real_or_complex)(
    lambda builder, a, v, mode="full": _correlation(True, builder, a, v, mode)
)
rule_for(np.correlate, dtypes=real_or_complex)(
    lambda builder, a, v, mode="valid": _correlation(False, builder, a, v, mode)
)
