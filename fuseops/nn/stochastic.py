"""Dropout and the initialisation of weights."""

from __future__ import annotations

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fuseops import random
from fuseops.nn.operands import Array, like, operation, real


@operation
def dropout(x: ArrayLike, rate: float, rng: np.random.Generator) -> Array:
    """Zero each element with probability `rate`, and divide the rest by `1 - rate`. No mask is ever stored."""
    z = real("x", x)
    if np.ndim(rate) or not 0 <= rate <= 1:
        raise ValueError(f"rate must be one number from 0 to 1, not {rate}")
    keep = 1 - float(rate)
    return like(np.where(random.bernoulli(rng, z.shape, keep), z * (1 / keep if keep else 0.0), 0)[()], x)


@operation
def glorot_uniform(
    rng: np.random.Generator,
    shape: tuple[int, ...],
    mode: Literal["fan_in", "fan_out", "average"] = "average",
    dtype: DTypeLike = np.float64,
) -> Array:
    """Uniform weights with variance `1 / fan`, for a shape of (inputs, outputs) and then any axes of a filter."""
    shape = np.empty(shape, bool).shape  # checked, and as a tuple
    if len(shape) < 2:
        raise ValueError(f"shape must have at least the axes (inputs, outputs), not {shape}")
    fans = {"fan_in": shape[0], "fan_out": shape[1], "average": (shape[0] + shape[1]) / 2}
    if mode not in fans:
        raise ValueError(f"mode must be one of {', '.join(fans)}, not {mode!r}")
    limit = math.sqrt(3 / (fans[mode] * math.prod(shape[2:]) or 1))
    return random.uniform(rng, shape, -limit, limit, dtype)
