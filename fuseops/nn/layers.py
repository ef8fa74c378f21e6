"""Layers with weights, and the small operations that feed them. The compiler fuses and differentiates them."""

from __future__ import annotations

import math
import operator
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.typing import ArrayLike

from fuseops.builder.intrinsics import positions
from fuseops.nn.operands import Array, check_labels, operation, plain


def _ranked(name: str, x: ArrayLike, axes: str) -> Array:
    array = np.asarray(plain(name, x))
    if array.ndim != axes.count(",") + 1:
        raise ValueError(f"{name} must have the axes ({axes}), not shape {array.shape}")
    return array


def _shaped(name: str, x: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = np.asarray(plain(name, x))
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    return array


@operation
def linear(x: ArrayLike, w: ArrayLike, b: ArrayLike | None = None) -> Array:
    """`x @ w + b`, for `w` of shape (inputs, outputs)."""
    x, w = plain("x", x), _ranked("w", w, "inputs, outputs")
    if x.shape[-1:] != w.shape[:1]:
        raise ValueError(f"w takes {len(w)} inputs, so the last axis of x must have that length, but x is {x.shape}")
    y = (x.reshape(math.prod(x.shape[:-1]), len(w)) @ w).reshape(*x.shape[:-1], w.shape[1]) if x.ndim > 2 else x @ w
    return y if b is None else y + _shaped("b", b, w.shape[1:])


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
    x = _ranked("x", x, "rows, columns")
    if value is None or np.ndim(value):
        raise ValueError(f"value must be a single number, not {type(value).__name__} of shape {np.shape(value)}")
    result = np.empty((len(x), x.shape[1] + 1), np.result_type(x, value))
    result[:, 0], result[:, 1:] = value, x
    return result


def _pair(name: str, value: Any, least: int) -> tuple[int, ...]:
    pair = tuple(operator.index(each) for each in (value if isinstance(value, tuple | list) else (value, value)))
    if len(pair) != 2 or min(pair) < least:
        raise ValueError(f"{name} must be an integer of at least {least}, or a pair of them, not {value}")
    return pair


@operation
def conv_transpose2d(
    x: ArrayLike,
    w: ArrayLike,
    bias: ArrayLike | None = None,
    stride: int | tuple[int, int] = 1,
    padding: int | tuple[int, int] = 0,
    dilation: int | tuple[int, int] = 1,
    groups: int = 1,
) -> Array:
    """As in PyTorch. `x` is (batch, inputs, height, width), and `w` is (inputs, outputs / groups, rows, columns)."""
    x = _ranked("x", x, "batch, inputs, height, width")
    w, groups = _ranked("w", w, "inputs, outputs per group, rows, columns"), operator.index(groups)
    down, across = _pair("stride", stride, 1)
    pads = _pair("padding", padding, 0)
    gaps = _pair("dilation", dilation, 1)
    (batch, inputs, height, width), (_, outputs, rows, columns) = x.shape, w.shape
    if groups < 1 or inputs % groups or len(w) != inputs:
        raise ValueError(f"x has {inputs} channels, which w of shape {w.shape} must have first, and groups must divide")
    tall, wide = (height - 1) * down + (rows - 1) * gaps[0] + 1, (width - 1) * across + (columns - 1) * gaps[1] + 1
    if min(height, width, rows, columns, tall - 2 * pads[0], wide - 2 * pads[1]) < 1:
        raise ValueError(f"x of shape {x.shape}, w of shape {w.shape} and padding {pads} leave no output")

    # One product gives what each pixel adds at each tap. Taps that agree modulo the stride add to one dense plane.
    weights = w.reshape(groups, inputs // groups, outputs * rows * columns).mT
    taps = weights @ x.reshape(batch, groups, inputs // groups, height * width)
    taps = taps.reshape(batch, groups * outputs, rows, columns, height, width)
    shape = batch, groups * outputs, -(-tall // down), -(-wide // across)
    planes = np.zeros((*shape[:2], down, across, *shape[2:]), taps.dtype)
    for row in range(rows):
        for column in range(columns):
            (top, y), (left, z) = divmod(row * gaps[0], down), divmod(column * gaps[1], across)
            planes[:, :, y, z, top : top + height, left : left + width] += taps[:, :, row, column]
    whole = planes.transpose(0, 1, 4, 2, 5, 3).reshape(*shape[:2], shape[2] * down, shape[3] * across)
    result = whole[:, :, pads[0] : tall - pads[0], pads[1] : wide - pads[1]]
    return result.copy() if bias is None else result + _shaped("bias", bias, shape[1:2])[:, None, None]


@operation
def block_sparse_dot(o: ArrayLike, w: ArrayLike, h: ArrayLike, in_idx: ArrayLike, out_idx: ArrayLike) -> Array:
    """`o[b, q] + sum over p of h[b, p] @ w[in_idx[b, p], out_idx[b, q]]`. The blocks are read where they lie."""
    w, h = _ranked("w", w, "input blocks, output blocks, inputs, outputs"), _ranked("h", h, "batch, blocks, inputs")
    o = _ranked("o", o, "batch, blocks, outputs")
    h, o = _shaped("h", h, (*h.shape[:2], w.shape[2])), _shaped("o", o, (len(h), o.shape[1], w.shape[3]))
    rows, columns = _shaped("in_idx", in_idx, h.shape[:2]), _shaped("out_idx", out_idx, o.shape[:2])
    if rows.dtype.kind not in "iu" or columns.dtype.kind not in "iu":
        raise TypeError(f"in_idx and out_idx must be integers, not {rows.dtype} and {columns.dtype}")
    return o + (h[:, None, :, :, None] * w[rows[:, None, :], columns[:, :, None]]).sum((2, 3))
