"""The softmax formulas, written sweep by sweep. Each is one kernel, which reads a row from memory once.

They are NumPy, so they fuse as any reduction does. `cpu/kernels/primitives.py` knows each formula here and in
`losses.py` step for step, and gives it a hand-written kernel: change the two together.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from fuseops.builder.intrinsics import held_constant, with_gradient
from fuseops.nn.operands import Array, Axes, along, axes_of, like, operation, real
from fuseops.scalar.slopes import TIMES
from fuseops.trace.numpy.borrowed import STAND_INS


class Row(NamedTuple):
    """What the first two sweeps find. `top` and `total` keep the axis, at length 1."""

    logits: Array
    axes: tuple[int, ...]
    top: Array
    shifted: Array
    exps: Array
    total: Array


def logits(x: ArrayLike, axis: Axes, bias: ArrayLike | None) -> tuple[Array, tuple[int, ...]]:
    """`x + bias` in the dtype that it is computed in, and the axes of a row."""
    z = real("x", x)
    axes = axes_of(z, axis)
    return z if bias is None else z + along("bias", bias, z, axes), axes


def sweep(z: Array, axes: tuple[int, ...]) -> Row:
    """The first sweep finds the maximum. The second sums the exponentials, and keeps them if a third needs them."""
    top = held_constant(z.max(axes, keepdims=True) if z.size else z.sum(axes, keepdims=True))
    shifted = z - top
    exps = np.exp(shifted)
    return Row(z, axes, top, shifted, exps, exps.sum(axes, keepdims=True))


def probabilities(row: Row) -> Array:
    """The third sweep. One division serves the whole row."""
    return with_gradient(_backward, row.exps * (1 / row.total), row.logits, row.axes)


def _backward(dy: Array, p: Array, z: Array | None, axes: tuple[int, ...]) -> tuple[Array]:
    """One sweep for the weighted sum, and one to store."""
    return (TIMES(p, dy - TIMES(dy, p).sum(axes, keepdims=True)),)


@operation
def softmax(x: ArrayLike, axis: Axes = -1, bias: ArrayLike | None = None) -> Array:
    """`exp(z) / sum(exp(z))` along `axis`, for `z = x + bias`. A logit of `-inf` gives 0, and a row of them NaN."""
    return like(probabilities(sweep(*logits(x, axis, bias))), x, bias)


@operation
def log_softmax(x: ArrayLike, axis: Axes = -1, bias: ArrayLike | None = None) -> Array:
    """The logarithm of `softmax`, finite even where that underflows."""
    row = sweep(*logits(x, axis, bias))
    return like(row.shifted - np.log(row.total), x, bias)


@operation
def _scipy_log_softmax(x: ArrayLike, axis: Axes) -> Array:
    """`log_softmax`, but `-inf` and not NaN for the finite logits of a row that holds `+inf`."""
    row = sweep(*logits(x, axis, None))
    return like(row.shifted - np.where(np.isinf(row.top), 0, np.log(row.total)), x)


@operation
def logsumexp(x: ArrayLike, axis: Axes | None = None, keepdims: bool = False) -> Array:
    """`log(sum(exp(x)))` without overflow. It is `-inf` for a row that is empty or all `-inf`."""
    z = real("x", x)
    top = z.max(axis, keepdims=True) if z.size else z.sum(axis, keepdims=True)
    top = held_constant(np.where(np.isfinite(top), top, 0))
    total = np.exp(z - top).sum(axis, keepdims=keepdims)
    return like(np.log(total) + top.reshape(total.shape), x)


@operation
def softmax_backward(dy: ArrayLike, probs: ArrayLike, axis: Axes = -1) -> Array:
    """The gradient of the logits, given that of `probs = softmax(x, axis)`."""
    p, gradient = real("probs", probs), real("dy", dy)
    if gradient.shape != p.shape:
        raise ValueError(f"dy must have the shape of probs, {p.shape}, not {gradient.shape}")
    return like(_backward(gradient, p, None, axes_of(p, axis))[0], dy, probs)


STAND_INS.update(softmax=softmax, log_softmax=_scipy_log_softmax, logsumexp=logsumexp)
