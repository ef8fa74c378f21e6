"""The backward pass's matrix product, in which 0 absorbs even an infinity or NaN. BLAS has no such rule."""

from __future__ import annotations

import numpy as np

from fuseops.graph.primitives.primitive import Array


def matmul(a: Array, b: Array) -> Array:
    """The product of operands that may not be finite: BLAS sums the finite terms, and counts the others."""
    a_finite, b_finite = np.isfinite(a), np.isfinite(b)
    out = np.matmul(np.where(a_finite, a, 0), np.where(b_finite, b, 0))
    live = (_in_column(~a_finite) | _in_column(~b_finite.mT)) & _in_column(a != 0) & _in_column(b.mT != 0)
    if not live.any():
        return out
    a, b, a_wild, b_wild = a[..., live], b[..., live, :], ~a_finite[..., live], ~b_finite[..., live, :]

    def meet(left: Array, right: Array) -> Array:
        """Where some term that is not finite has a factor in each mask."""
        masks = np.concatenate([left & a_wild, left], -1), np.concatenate([right, right & b_wild], -2)
        return np.matmul(*masks, dtype=np.float32) > 0

    # NaN counts as both signs, so it adds both infinities.
    a_up, a_down, b_up, b_down = ~(a <= 0), ~(a >= 0), ~(b <= 0), ~(b >= 0)
    out[meet(a_up, b_up) | meet(a_down, b_down)] += np.inf
    out[meet(a_up, b_down) | meet(a_down, b_up)] -= np.inf
    return out


def _in_column(mask: Array) -> Array:
    """For each column, whether it is true anywhere in the stack."""
    return np.asarray(mask.any(tuple(range(mask.ndim - 1))))
