"""Cross-entropies. A label is compared with each position as the row goes by, and is never used as an address."""

from __future__ import annotations

import operator
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from fuseops.builder.intrinsics import positions, with_gradient
from fuseops.nn.operands import Array, axes_of, check_labels, like, operation, plain, real
from fuseops.nn.softmaxes import Row, logits, probabilities, sweep
from fuseops.scalar.half import is_float
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.special import EXPIT, LOG1P_EXP

_REDUCTIONS = ("none", "sum", "mean", "batchmean")


def _is_label(z: Array, axis: int, labels: Array, counted: Array | None = None) -> Array:
    """Where each row's label is. The labels of the rows that are `counted` must be in range."""
    rows, classes = z.shape[:axis] + z.shape[axis + 1 :], z.shape[axis]
    if labels.shape != rows and labels.dtype.kind in "iu":
        raise ValueError(f"labels must have shape {rows}, one for each row of {z.shape}, not {labels.shape}")
    check_labels(labels, classes, counted)
    index = np.int32 if z.itemsize == 4 and classes < 2**31 else np.int64  # as wide as the logits, to keep all lanes
    return positions(z, axis, index) == np.expand_dims(labels.astype(index), axis)


def _nll(row: Row, axis: int, is_label: Array) -> Array:
    """The label's logit is picked out in the first sweep, so that nothing but the total needs a second."""
    nll = np.log(row.total.squeeze(axis)) - (np.where(is_label, row.logits, 0).sum(axis) - row.top.squeeze(axis))
    return with_gradient(_nll_backward, nll, row.logits, probabilities(row), is_label, axis)


def _nll_backward(
    dnll: Array, nll: Array | None, z: Array | None, p: Array, is_label: Array, axis: int
) -> tuple[Array]:
    """A row whose loss does not count gets zeros, whatever its logits are."""
    result = p.astype(np.result_type(p, dnll))  # updated in place, it keeps the memory order of the probabilities
    result -= is_label
    result[...] = TIMES(result, np.expand_dims(dnll, axis))
    return (result,)


@operation
def softmax_nll(x: ArrayLike, labels: ArrayLike, bias: ArrayLike | None = None) -> tuple[Array, Array, Array]:
    """For each row of `x + bias`: the negative log-likelihood of its label, the probabilities, and the argmax."""
    z, (axis,) = logits(x, -1, bias)
    is_label, row = _is_label(z, axis, plain("labels", labels)), sweep(z, (axis,))
    return like(_nll(row, axis, is_label), x, bias), like(probabilities(row), x, bias), z.argmax(axis)


@operation
def softmax_nll_backward(dnll: ArrayLike, probs: ArrayLike, labels: ArrayLike) -> Array:
    """The gradient of the logits, given that of each row's loss and the probabilities from `softmax_nll`."""
    p, gradient = real("probs", probs), real("dnll", dnll)
    is_label = _is_label(p, axes_of(p, -1)[0], plain("labels", labels))
    if gradient.shape != p.shape[:-1]:
        raise ValueError(f"dnll must have shape {p.shape[:-1]}, one for each row of probs, not {gradient.shape}")
    return like(_nll_backward(gradient, None, None, p, is_label, -1)[0], dnll, probs)


@operation
def softmax_cross_entropy(
    x: ArrayLike,
    labels: ArrayLike,
    bias: ArrayLike | None = None,
    axis: int = -1,
    reduction: Literal["none", "sum", "mean", "batchmean"] = "mean",
    ignore_index: int | None = None,
) -> Array:
    """The cross-entropy of `softmax(x + bias)` with integer labels, or with probabilities in the shape of `x`.

    A row whose label is `ignore_index` has no loss. "mean" divides the sum by the number of the other rows, and
    "batchmean" by the length of the first axis that is not `axis`.
    """
    if reduction not in _REDUCTIONS:
        raise ValueError(f"reduction must be one of {', '.join(_REDUCTIONS)}, not {reduction!r}")
    z, (axis,) = logits(x, operator.index(axis), bias)
    targets, row, counted = plain("labels", labels), sweep(z, (axis,)), None
    if not is_float(targets.dtype):
        counted = None if ignore_index is None else targets != operator.index(ignore_index)
        loss = _nll(row, axis, _is_label(z, axis, targets, counted))
        loss = loss if counted is None else np.where(counted, loss, 0)[()]
    elif targets.shape != z.shape:
        given = f"{targets.dtype} of shape {targets.shape}"
        raise (ValueError if targets.ndim == z.ndim else TypeError)(
            f"labels must be integers, or else probabilities of shape {z.shape}, not {given}"
        )
    elif ignore_index is not None:
        raise ValueError("ignore_index needs integer labels, not probabilities")
    else:
        p = real("labels", labels, z)
        loss = np.log(row.total.squeeze(axis)) * p.sum(axis) - TIMES(p, row.shifted).sum(axis)

    if reduction == "mean":
        loss = loss.sum() / (loss.size if counted is None else np.count_nonzero(counted).astype(loss.dtype))
    elif reduction != "none":
        loss = loss.sum() / (len(loss) if reduction == "batchmean" and loss.ndim else 1)
    return like(loss, x, bias, labels)


@operation
def binary_cross_entropy(p: ArrayLike, target: ArrayLike) -> Array:
    """`-(target * log(p) + (1 - target) * log(1 - p))` for each element. A term whose weight is 0 is 0."""
    q = real("p", p)
    t = real("target", target, q)
    return like(0 - TIMES(t, np.log(q)) - TIMES(1 - t, np.log1p(-q)), p, target)


@operation
def binary_cross_entropy_with_logits(z: ArrayLike, target: ArrayLike) -> Array:
    """`binary_cross_entropy(sigmoid(z), target)`, accurate however large `z` is."""
    x = real("z", z)
    t = real("target", target, x)
    loss = TIMES(np.where(x > 0, 1 - t, t), abs(x)) + LOG1P_EXP(-abs(x))
    return like(with_gradient(_binary_backward, loss, x, t), z, target)


def _binary_backward(dloss: Array, loss: Array, x: Array, t: Array) -> tuple[Array, Array]:
    return TIMES(dloss, EXPIT(x) - t), TIMES(dloss, -x)
