"""Activations, in forms that neither overflow nor cancel, so that their tails keep their relative accuracy."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import ArrayLike

from fuseops.nn.operands import Array, is_dask_array, like, operation, real
from fuseops.scalar.special import EXPIT, LOG_EXPIT, NDTR


def _gated(z: Array, gate: Array) -> Array:
    """`z * gate`, which at `-inf` is its limit."""
    return np.maximum(z, np.finfo(z.dtype).min) * gate


@operation
def sigmoid(x: ArrayLike) -> Array:
    """`1 / (1 + exp(-x))`."""
    return like(EXPIT(real("x", x)), x)


@operation
def softplus(x: ArrayLike) -> Array:
    """`log(1 + exp(x))`."""
    return like(-LOG_EXPIT(-real("x", x)), x)


@operation
def log_sigmoid(x: ArrayLike) -> Array:
    """`log(sigmoid(x))`."""
    return like(LOG_EXPIT(real("x", x)), x)


@operation
def relu(x: ArrayLike) -> Array:
    """`maximum(x, 0)`. NaN stays NaN."""
    return like(np.maximum(real("x", x), 0), x)


@operation
def leaky_relu(x: ArrayLike, slope: float = 0.01) -> Array:
    """`x` where it is positive, and `slope * x` elsewhere."""
    z = real("x", x)
    return like(z * np.where(z > 0, 1, real("slope", slope).astype(z.dtype)), x)


@operation
def silu(x: ArrayLike) -> Array:
    """`x * sigmoid(x)`."""
    z = real("x", x)
    return like(_gated(z, EXPIT(z)), x)


@operation
def gelu(x: ArrayLike, approximate: bool = False) -> Array:
    """`x` times the normal distribution function of `x`, or with `approximate` the usual tanh form of it."""
    if approximate not in (False, True):
        raise TypeError(f"approximate must be True or False, not {approximate!r}")
    z = real("x", x)
    if approximate:  # (1 + tanh(u)) / 2 is sigmoid(2 u), which does not cancel
        return like(_gated(z, EXPIT(math.sqrt(8 / math.pi) * z * (1 + 0.044715 * z * z))), x)
    gate = z.map_blocks(NDTR, dtype=z.dtype) if is_dask_array(z) else NDTR(z)  # type: ignore[attr-defined]
    return like(_gated(z, gate), x)
