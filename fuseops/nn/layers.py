"""Layers with weights, and the small operations that feed them. The compiler fuses and differentiates them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from fuseops.builder.intrinsics import positions
from fuseops.nn.convolutions import conv_transpose2d  # noqa: F401  (stored pickles name it here)
from fuseops.nn.operands import Array, check_labels, operation, plain, ranked, shaped


@operation
def linear(x: ArrayLike, w: ArrayLike, b: ArrayLike | None = None) -> Array:
    """`x @ w + b`, for `w` of shape (inputs, outputs)."""
    x, w = plain("x", x), ranked("w", w, "inputs, outputs")
    if x.shape[-1:] != w.shape[:1]:
        raise ValueError(f"w takes {len(w)} inputs, so the last axis of x must have that length, but x is {x.shape}")
    y = (x.reshape(math.prod(x.shape[:-1]), len(w)) @ w).reshape(*x.shape[:-1], w.shape[1]) if x.ndim > 2 else x @ w
    return y if b is None else y + shaped("b", b, w.shape[1:])


@operation
def flatten(x: ArrayLike, axis: int = 0, num_axes: int = -1) -> Array:
    """Join `num_axes` axes into one, beginning at `axis`. With -1, all the axes from there on are joined."""
    x = np.atleast_1d(plain("x", x))
    first, count = normalize_axis_index(operator.index(axis), x.ndim), operator.index(num_axes)
    end = x.ndim if count == -1 else first + count
    if not first < end <= x.ndim:
        raise ValueError(f"num_axes must be -1, or from 1 to {x.ndim - first} for shape {x.shape} and axis {axis}")
    return x.reshape(*x.shape[:first], math.prod(x.shape[first:end]), *x.shape[end:])


@operation
def one_hot(labels: ArrayLike, depth: int, on: Any = 1, off: Any = 0) -> Array:
    """A new last axis of length `depth`, which has `on` at each label and `off` elsewhere, in those two's dtype."""
    labels, depth = plain("labels", labels), operator.index(depth)
    if depth < 0 or np.ndim(on) or np.ndim(off):
        raise ValueError("depth must not be negative, and on and off must be single numbers")
    check_labels(labels, depth)
    result = np.empty((*labels.shape, depth), np.result_type(on, off))
    index = np.int32 if depth < 2**31 else np.int64
    result[...] = off
    result[positions(result, -1, index) == labels.astype(index)[..., None]] = on
    return result


@operation
def prepend_column(x: ArrayLike, value: ArrayLike) -> Array:
    """A matrix with one more column, the first, which is filled with the number `value`."""
    x = ranked("x", x, "rows, columns")
    if value is None or np.ndim(value):
        raise ValueError(f"value must be a single number, not {type(value).__name__} of shape {np.shape(value)}")
    result = np.empty((len(x), x.shape[1] + 1), np.result_type(x, value))
    result[:, 0], result[:, 1:] = value, x
    return result


@operation
def block_sparse_dot(o: ArrayLike, w: ArrayLike, h: ArrayLike, in_idx: ArrayLike, out_idx: ArrayLike) -> Array:
    """`o[b, q] + sum over p of h[b, p] @ w[in_idx[b, p], out_idx[b, q]]`. The blocks are read where they lie."""
    w, h = ranked("w", w, "input blocks, output blocks, inputs, outputs"), ranked("h", h, "batch, blocks, inputs")
    o = ranked("o", o, "batch, blocks, outputs")
    h, o = shaped("h", h, (*h.shape[:2], w.shape[2])), shaped("o", o, (len(h), o.shape[1], w.shape[3]))
    rows, columns = shaped("in_idx", in_idx, h.shape[:2]), shaped("out_idx", out_idx, o.shape[:2])
    if rows.dtype.kind not in "iu" or columns.dtype.kind not in "iu":
        raise TypeError(f"in_idx and out_idx must be integers, not {rows.dtype} and {columns.dtype}")
    return o + (h[:, None, :, :, None] * w[rows[:, None, :], columns[:, :, None]]).sum((2, 3))
