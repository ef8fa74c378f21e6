"""Normalisations. Each is one kernel."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fuseops.nn.operands import Array, Axes, along, axes_of, like, operation, real


def _normalised(z: Array, weight: ArrayLike | None, axes: tuple[int, ...], eps: float) -> Array:
    y = z * (1 / np.sqrt((z * z).mean(axes, keepdims=True) + float(eps)))
    return y if weight is None else y * along("weight", weight, z, axes)


@operation
def layer_norm(
    x: ArrayLike, weight: ArrayLike | None = None, bias: ArrayLike | None = None, axis: Axes = -1, eps: float = 1e-5
) -> Array:
    """`(x - mean) / sqrt(variance + eps) * weight + bias` along `axis`. The variance is that of the population."""
    z = real("x", x)
    axes = axes_of(z, axis)
    y = _normalised(z - z.mean(axes, keepdims=True), weight, axes, eps)
    return like(y if bias is None else y + along("bias", bias, z, axes), x, weight, bias)


@operation
def rms_norm(x: ArrayLike, weight: ArrayLike | None = None, axis: Axes = -1, eps: float = 1e-6) -> Array:
    """`x / sqrt(mean(x * x) + eps) * weight` along `axis`."""
    z = real("x", x)
    return like(_normalised(z, weight, axes_of(z, axis), eps), x, weight)
