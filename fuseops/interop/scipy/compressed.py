"""Products of a compressed sparse matrix and a dense vector or matrix. Each is the other's gradient.

By rows, the product is a map, which fuses. By columns it is a scatter, which SciPy's own loop does.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.sparse import _sparsetools

from fuseops.builder.builder import Builder, builder_of
from fuseops.builder.elementwise import counting
from fuseops.builder.gradients import with_gradient
from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node
from fuseops.graph.primitives.primitive import Array, Primitive, in_library, no_cotangent, one_by_one
from fuseops.rules.numerics.searches import size_node, start_and_stride
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.sparse import row_product

_GROWTH = 4
"""Matrices whose rows are within this factor in length share a plan."""


def _start(builder: Builder, x: Any) -> Node:
    """The address of a vector whose elements must be adjacent."""
    return start_and_stride(builder, x.astype(x.dtype, "C", copy=False))[0]


def by_rows(x: Any, data: Any, indices: Any, indptr: Any) -> Any:
    """A CSR matrix times `x`. The values have one float dtype, the indices one integer dtype, and none is empty."""
    builder, rows, length = builder_of(x), indptr.size - 1, 1
    while data.size > 2 * length * rows:
        length *= _GROWTH
    ends = np.minimum(np.maximum(indptr, False), builder.size("extent", min(data.size, indices.size)))
    starts, stops = (each[(..., *[None] * (x.ndim - 1))].proxy_node for each in (ends[:-1], ends[1:]))
    vector = *start_and_stride(builder, x), size_node(builder, "last", x.shape[0] - 1)
    args = [starts, stops, *vector, _start(builder, data), _start(builder, indices)]
    layout = Layout.dense((rows, *x.shape[1:]), x.dtype.itemsize)
    product = builder.lazy(build.apply(row_product(length), args, x.dtype, layout))
    return with_gradient(builder, _by_rows_gradient, product, x, data, indices, indptr)


def _by_rows_gradient(g: Any, product: object, x: Any, data: Any, indices: Any, indptr: Any) -> tuple[Any, Any]:
    return by_columns(g, data, indices, indptr, x.shape[0]), _of_entries(g, x, indices, indptr)


def _owners(indices: Any, indptr: Any) -> Any:
    """The place of each stored entry along the compressed axis. That of an unused one is past the end."""
    return np.searchsorted(indptr[1:], counting(builder_of(indices), indices.size, indptr.dtype), "right")


def add_diagonal(total: Any, data: Any, indices: Any, indptr: Any) -> Any:
    """Add the main diagonal of a CSR or a CSC matrix to a vector of its length."""
    owners = _owners(indices, indptr)
    places = np.minimum(owners, total.size - 1)
    np.add.at(total, places, np.where((indices == owners) & (owners == places), data, 0))
    return total


def _of_entries(outer: Any, inner: Any, indices: Any, indptr: Any) -> Any:
    """For each stored entry, the product of its places in the vector along the compressed axis and in the other."""
    owners = _owners(indices, indptr)
    terms = TIMES(np.take(outer, owners, 0, mode="clip"), np.take(inner, indices, 0, mode="clip"))
    return np.where(owners < outer.shape[0], terms.sum(1) if terms.ndim > 1 else terms, 0)


def by_columns(x: Any, data: Any, indices: Any, indptr: Any, rows: int) -> Any:
    """The same for a CSC matrix."""
    return CSC_PRODUCT(x, data, indices, indptr, np.broadcast_to(indices[:1], (rows,)))


def _scatter(x: Array, data: Array, indices: Array, indptr: Array, column: Array, out: Array) -> Array:
    out.fill(0)
    if (vectors := math.prod(x.shape[1:])) == 1:
        _sparsetools.csc_matvec(len(out), len(indptr) - 1, indptr, indices, data, x, out)
    else:
        _sparsetools.csc_matvecs(len(out), len(indptr) - 1, vectors, indptr, indices, data, x, out)
    return out


def _csc_product(x: Array, data: Array, indices: Array, indptr: Array, column: Array) -> Array:
    return _scatter(x, data, indices, indptr, column, np.empty(column.shape + x.shape[1:], x.dtype))


CSC_PRODUCT: Primitive = Primitive(
    name="csc_matmul",
    numpy=_csc_product,
    shapes=lambda x, data, indices, indptr, column: (column + x[1:],),
    fails_with=None,
    cotangents=(
        lambda g, product, x, data, indices, indptr, column: by_rows(g, data, indices, indptr),
        lambda g, product, x, data, indices, indptr, column: _of_entries(x, g, indices, indptr),
        *[no_cotangent] * 3,
    ),
    batched=lambda *stacks: one_by_one(CSC_PRODUCT, *stacks),
    on_cpu=lambda *types: _scatter,
    on_gpu=in_library("scipy.sparse.csc_array.dot"),
)
"""Its last operand only gives the number of rows."""
