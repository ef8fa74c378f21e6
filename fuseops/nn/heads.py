"""Attention, for any number of heads."""

from __future__ import annotations

import numpy as np
from numpy.typing import ArrayLike

from fuseops.builder.intrinsics import is_for_gpu, positions
from fuseops.graph.primitives.attention import FORWARD, attend
from fuseops.nn.operands import Array, like, operation, plain, real
from fuseops.scalar.half import is_float

MIN_QUERIES = 4
"""The kernel gives each query a lane, so fewer are quicker as a formula. Their scores take little memory."""


def _bias(mask: ArrayLike | None, q: Array, shape: tuple[int, ...]) -> Array:
    """What is added to the scores, which have this shape."""
    if mask is None:
        return np.broadcast_to(np.zeros((1, 1), q.dtype), shape)
    mask = np.asarray(plain("mask", mask))
    if mask.dtype != bool and not is_float(mask.dtype):
        raise TypeError(f"mask must hold booleans, which keep scores, or floats, which add to them, not {mask.dtype}")
    if mask.ndim > len(shape) or any(n != 1 and n != m for n, m in zip(mask.shape[::-1], shape[::-1], strict=False)):
        raise ValueError(f"mask of shape {mask.shape} must broadcast to that of the scores, {shape}")
    bias = np.where(mask, 0, -np.inf) if mask.dtype == bool else mask
    return np.broadcast_to(bias.astype(q.dtype, copy=False), shape)


def _leading(*arrays: Array) -> tuple[int, ...]:
    """The shape that the axes before the last two broadcast to."""
    shape = [1] * (max(x.ndim for x in arrays) - 2)
    for x in arrays:
        for axis, extent in enumerate(x.shape[:-2], len(shape) + 2 - x.ndim):
            if extent != 1 and shape[axis] != 1 and extent != shape[axis]:
                raise ValueError(f"the leading axes of q, k and v must broadcast, not {[x.shape for x in arrays]}")
            shape[axis] = shape[axis] if extent == 1 else extent
    return tuple(shape)


@operation
def attention(
    q: ArrayLike,
    k: ArrayLike,
    v: ArrayLike,
    mask: ArrayLike | None = None,
    causal: bool = False,
    scale: float | None = None,
) -> Array:
    """`softmax(scale * q @ k.mT + mask) @ v`, as PyTorch's `scaled_dot_product_attention`.

    A boolean mask keeps the scores where it is true. With `causal`, query `i` sees only the keys up to `i`.
    """
    arrays = [np.asarray(real(name, x)) for name, x in (("q", q), ("k", k), ("v", v))]
    shapes = [x.shape for x in arrays]
    if any(x.ndim < 2 for x in arrays) or shapes[0][-1] != shapes[1][-1] or shapes[1][-2] != shapes[2][-2]:
        raise ValueError(f"q, k and v must end in (queries, depth), (keys, depth) and (keys, outputs), not {shapes}")
    if scale is not None and np.ndim(scale):
        raise ValueError(f"scale must be a single number, not an array of shape {np.shape(scale)}")
    dtype, leading = np.result_type(*[x.dtype for x in arrays]), _leading(*arrays)
    arrays[0] = arrays[0].astype(dtype, copy=False) * (max(shapes[0][-1], 1) ** -0.5 if scale is None else scale)
    queries, keys, values = (np.broadcast_to(x.astype(dtype, copy=False), (*leading, *x.shape[-2:])) for x in arrays)
    bias = _bias(mask, queries, (*queries.shape[:-1], keys.shape[-2]))
    if not is_for_gpu(queries) and queries.shape[-2] >= MIN_QUERIES and queries.size and values.size:
        return like(FORWARD[bool(causal)](queries, keys, values, bias)[0], q, k, v)
    if causal:
        bias = np.where(positions(bias, -1, np.int64) <= positions(bias, -2, np.int64), bias, -np.inf)
    return like(attend(False, queries, keys, values, bias)[0], q, k, v)
