"""Records a tally: the fold of many values into few bins, by their indices."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuseops.builder import elementwise, library, writes
from fuseops.builder.builder import Builder
from fuseops.graph.layout import broadcast_shapes
from fuseops.graph.primitives.streamed import TALLIES
from fuseops.scalar.half import is_half

MIN_VALUES, VALUES_PER_BIN = 1 << 13, 4
"""A tally goes over all its bins a few times. With fewer values, in all or for each bin, a scatter is faster."""


def tally(builder: Builder, ufunc: np.ufunc, indices: Any, values: Any, bins: int, where: Any = True) -> Any:
    """`ufunc.at` on so many bins that start at the identity. The indices must be in bounds `where` they count."""
    has_spare = builder.on_gpu and where is not True  # a library passes over no index
    indices = indices.astype(np.intp, copy=False)
    if where is not True:
        indices = np.where(where, indices, builder.size("extent", bins))
    shape = broadcast_shapes(indices.shape, values.shape)
    like = np.broadcast_to(builder.call(np.zeros, ((), bool)), (bins + has_spare,))
    streams = [np.broadcast_to(each, shape) for each in (indices, values)]
    found = library.call(builder, TALLIES[ufunc], [*streams, like])
    return found[:-1] if has_spare else found


def counts(builder: Builder, indices: Any, weights: Any, bins: int, where: Any = True) -> Any:
    """As in `np.bincount`: how many indices name each bin, or the sum of their weights in float64."""
    if not (indices.size and bins):
        return builder.call(np.zeros, (bins, np.intp if weights is None else float))
    if weights is None:
        return tally(builder, np.add, indices, builder.call(np.ones, ((), np.intp)), bins, where)
    return tally(builder, np.add, indices, weights.astype(float, copy=False), bins, where) + False  # so none is -0.0


def is_better(builder: Builder, ufunc: np.ufunc, target: Any, value: Any, axes: int) -> bool:
    """Whether `ufunc.at` with indices along so many axes should be a tally, and not a scatter on one thread.

    A scatter is as good for whole rows, which it takes in vectors. Only a tally has the gradient of an extreme.
    """
    if ufunc not in TALLIES or builder.on_gpu or not value.size or target.dtype.kind not in "iuf":
        return False
    if ufunc is not np.add and builder.is_differentiating:
        return True
    is_dense = value.size >= MIN_VALUES and value.size >= VALUES_PER_BIN * target.size
    return axes == target.ndim and not is_half(target.dtype) and is_dense


def fold_into(builder: Builder, ufunc: np.ufunc, target: Any, value: Any, indices: list[Any]) -> None:
    """`ufunc.at`, with indices in bounds along the target's first axes."""
    row, flat = target.shape[len(indices) :], indices[0]
    for index, extent in zip(indices[1:], target.shape[1:], strict=False):
        flat = flat * builder.size("extent", extent) + index
    if row:
        columns = elementwise.counting(builder, math.prod(row), np.dtype(np.intp)).reshape(row)
        flat = flat[(..., *[None] * len(row))] * builder.size("extent", columns.size) + columns
    writes.assign(builder, target, ufunc(target, tally(builder, ufunc, flat, value, target.size).reshape(target.shape)))
