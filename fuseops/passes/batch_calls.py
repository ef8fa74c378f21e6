"""Batches the call of a primitive. A matrix that all the cases share goes to the library once."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from fuseops.builder.builder import Builder
from fuseops.graph import build
from fuseops.graph.node import Const, Node, folded_axes
from fuseops.graph.primitives.linalg import SOLVE
from fuseops.graph.primitives.primitive import Array, Primitive
from fuseops.graph.primitives.products import ABSORBING_MATMUL, DOT, MATMUL
from fuseops.scalar.reduction import SUM
from fuseops.scalar.slopes import TIMES

MIN_SIDE = 8
"""With fewer cases, rows or columns than this, a sum in a kernel is as fast as BLAS, and it fuses."""


def batched_call(
    builder: Builder, primitive: Primitive, operands: Sequence[Node], varies: Sequence[bool], size: int
) -> list[Node]:
    """The results for all the cases. The operands that vary have an axis for those, and the others have none."""
    nodes = [build.copy(x, x.layout) if type(x.kind) is Const else x for x in operands]
    arrays = list(map(builder.holding, nodes))
    found: Any = None
    if primitive in (MATMUL, ABSORBING_MATMUL, DOT):
        found = _product(MATMUL if primitive is DOT else primitive, arrays[0], arrays[1], *varies)
    elif primitive is SOLVE and not varies[0] and arrays[0].ndim == 2 and arrays[1].ndim <= 3:
        found = _solutions(*arrays)
    if found is None:
        wholes = (x if flag else build.spread(x, (size, *x.shape)) for x, flag in zip(nodes, varies, strict=True))
        found = primitive.batched(*map(builder.holding, wholes))
    return [each.proxy_node for each in (found if isinstance(found, tuple) else [found])]


def _product(matmul: Primitive, a: Array, b: Array, a_varies: bool, b_varies: bool) -> Array | None:
    """A batch of products as one, or as a sum that fuses, or None if it is neither."""
    if not b_varies:
        return _rows_times(matmul, a, b) if b.ndim <= 2 else None
    if not a_varies and a.ndim <= 2 and b.ndim <= 3:
        return _rows_times(matmul, b, a.T) if b.ndim == 2 else np.moveaxis(_rows_times(matmul, b.mT, a.T), 1, -1)
    if a_varies and a.ndim == b.ndim == 2 and a.dtype.kind in "fc" and a.dtype.itemsize >= 4:
        return (a * b).sum(1)
    return None


def _rows_times(matmul: Primitive, a: Array, b: Array) -> Array:
    return matmul(a.reshape(math.prod(a.shape[:-1]), a.shape[-1]), b).reshape(*a.shape[:-1], *b.shape[1:])


def _solutions(a: Array, b: Array) -> Array:
    """With one factorisation, for which each case is some of the columns."""
    columns = np.moveaxis(b, 0, -1)
    found = SOLVE(a, columns.reshape(columns.shape[0], math.prod(columns.shape[1:])))
    return np.moveaxis(found.reshape(columns.shape), -1, 0)


def as_product(builder: Builder, total: Node, batched: Mapping[Node, Node]) -> Node | None:
    """A batch of reductions as one matrix product, if each is the chain rule's sum for a shared matrix and a vector."""
    terms, axes = total.args[0], folded_axes(total)
    if total.op is not SUM or terms.op is not TIMES or (len(terms.shape), len(axes)) != (2, 1):
        return None
    (axis,), (matrix, vector) = axes, sorted(terms.args, key=batched.__contains__)
    if matrix in batched or not (matrix.shape and vector.shape) or total.dtype not in (np.float32, np.float64):
        return None
    whole = batched[vector]
    if vector.layout.strides[1 - axis] or not all(matrix.layout.strides) or min(whole.shape) < MIN_SIDE:
        return None
    rows = build.view(whole, whole.layout.transposed([0, axis + 1]))
    columns = build.view(matrix, matrix.layout.transposed([axis, 1 - axis]))
    product = ABSORBING_MATMUL(*(builder.holding(build.cast(x, total.dtype)) for x in (rows, columns)))
    return product.reshape(whole.shape[0], *total.shape).proxy_node
