"""Decides what becomes of an operation on one of SciPy's sparse matrices. Its products with arrays fuse."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from scipy import sparse

from fuseops.builder.arguments import extents
from fuseops.builder.refusals import Unfused, unsupported
from fuseops.interop.scipy import compressed
from fuseops.interop.scipy.attempts import attempt
from fuseops.proxies.proxy import Guarded, Lazy, Selected
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced.postponed import Postponed

MAX_DIAGONALS = 32
"""Each diagonal of a DIA matrix is a term of one formula."""

_FORMATS = {getattr(sparse, f"{x}_{kind}"): x for x in ("csr", "csc", "coo", "dia") for kind in ("array", "matrix")}
_TRANSPOSED = {sparse.csr_array: sparse.csc_array, sparse.csr_matrix: sparse.csc_matrix}
_TRANSPOSED |= {other: kind for kind, other in _TRANSPOSED.items()}


def _kind(value: Any) -> Any:
    if type(value) is not Guarded:
        return None
    return type(value.proxy_value) if value.proxy_parts is None else value.proxy_parts.kind


def apply(tracer: Tracer, function: Any, args: tuple[Any, ...]) -> Any:
    """Do a product with an array, a transpose or a diagonal. Anything else gives NotImplemented."""
    if function is getattr:
        return _attribute(tracer, *args[:2]) if _kind(args[0]) in _TRANSPOSED else NotImplemented
    if len(args) != 2:
        return NotImplemented
    matrix, x = args[:: 1 if type(args[0]) is Guarded else -1]
    if (kind := _kind(matrix)) not in _FORMATS or type(x) not in (Lazy, Selected) or not x.ndim:
        return NotImplemented
    if function is not operator.matmul and not (function is operator.mul and issubclass(kind, sparse.spmatrix)):
        return NotImplemented
    return attempt(tracer, _product, function, "a sparse product", args, {})


def _attribute(tracer: Tracer, matrix: Any, name: str) -> Any:
    if name == "dot" and matrix.proxy_parts is not None:
        return lambda other: matrix * other if np.isscalar(other) else matrix @ other
    if name == "diagonal" and matrix.proxy_parts is None:
        method = tracer.wrap(*tracer.journal.attribute(tracer.journal.constant(_kind(matrix)), name))
        return lambda *args, **kwargs: attempt(tracer, _diagonal, method, "a sparse diagonal", (matrix, *args), kwargs)
    if name != "T" or len(shape := _shape(tracer, matrix)) != 2:
        return NotImplemented
    kind = _TRANSPOSED[_kind(matrix)]
    return Guarded.to_come(tracer, Postponed(kind, kind, (_arrays(matrix), shape[::-1]), {}))


def _shape(tracer: Tracer, matrix: Any) -> tuple[Any, ...]:
    if matrix.proxy_parts is not None:
        return matrix.proxy_parts.args[1]
    return tracer.wrap(*tracer.journal.attribute(matrix.proxy_known, "shape"))


def _arrays(matrix: Any) -> tuple[Any, ...]:
    """Those of a CSR or a CSC matrix."""
    return (matrix.data, matrix.indices, matrix.indptr) if matrix.proxy_parts is None else matrix.proxy_parts.args[0]


def _diagonal(tracer: Tracer, matrix: Any, k: Any = 0) -> Any:
    shape, (data, indices, indptr) = extents(tracer, _shape(tracer, matrix)), _arrays(matrix)
    if len(shape) != 2 or type(data) is not Lazy or not (data.size and data.size == indices.size) or k != 0:
        raise Unfused("only the main one of a matrix with entries is fused")
    if data.dtype.char not in "fd":
        raise unsupported(data.dtype)
    return compressed.add_diagonal(tracer.call(np.zeros, (min(shape), data.dtype)), data, indices, indptr)


def _product(tracer: Tracer, left: Any, right: Any) -> Any:
    """SciPy computes `x @ a` as `(a.T @ x.T).T`."""
    is_flipped = type(left) is Lazy
    matrix, x = (right, left.T) if is_flipped else (left, right)
    shape = extents(tracer, _shape(tracer, matrix))[:: -1 if is_flipped else 1]
    if len(shape) != 2 or x.ndim > 2 or x.shape[0] != shape[1]:
        raise Unfused("it is fused only for a matrix, and a vector or a matrix that fits it")
    layout = _FORMATS[_kind(matrix)]
    data, *structure = _arrays(matrix) if layout in ("csr", "csc") else (matrix.data,)
    if type(data) is not Lazy or not (x.size and shape[0]):
        raise Unfused("an operand is empty")
    if (dtype := np.result_type(data.dtype, x.dtype)).char not in "fd":
        raise unsupported(dtype)
    data, x = data.astype(dtype, copy=False), x.astype(dtype, copy=False)
    zeros = functools.partial(tracer.call, np.zeros, ((shape[0], *x.shape[1:]), dtype))
    each = (..., *[None] * (x.ndim - 1))
    if not data.size:
        product = zeros()
    elif layout == "coo":
        rows, columns = matrix.coords[:: -1 if is_flipped else 1]
        np.add.at(product := zeros(), rows, data[each] * x[columns])
    elif layout == "dia":
        product = _by_diagonals(x, data[each], _offsets(tracer, matrix), is_flipped, zeros())
    else:
        is_by_rows = (layout == "csr") != is_flipped
        indices, indptr = structure
        if indices.dtype != indptr.dtype or indices.dtype not in (np.int32, np.int64) or indices.size != data.size:
            raise Unfused("its arrays have unusual dtypes or sizes")
        if indptr.size != shape[not is_by_rows] + 1:
            raise Unfused("its indptr does not fit its shape")
        parts = x, data, indices, indptr
        product = compressed.by_rows(*parts) if is_by_rows else compressed.by_columns(*parts, shape[0])
    if layout == "coo" and x.ndim == 1 and shape[0] == 1:  # SciPy may give a scalar
        product = product if (_kind(matrix)((1, 1)) @ np.ones(1)).ndim else product[0]
    return product.T if is_flipped else product


def _offsets(tracer: Tracer, matrix: Any) -> list[int]:
    """Those of a DIA matrix's diagonals, which a replay checks."""
    offsets = matrix.offsets
    if offsets.size > MAX_DIAGONALS or offsets.proxy_views or offsets.proxy_node is not offsets.proxy_storage.origin:
        raise Unfused(f"it is fused for up to {MAX_DIAGONALS} diagonals: convert the matrix with tocsr()")
    found, source = tracer.journal.derive(np.ndarray.tolist, offsets.proxy_storage.real)
    tracer.recorder.guard(f"{source} == {tracer.recorder.constant(found)}")
    return found


def _by_diagonals(x: Any, data: Any, offsets: list[int], is_flipped: bool, total: Any) -> Any:
    """Add each diagonal's terms to `total`. An entry is stored at the index of its column."""
    rows, columns = (x.shape[0], total.shape[0]) if is_flipped else (total.shape[0], x.shape[0])
    for index, offset in enumerate(offsets):
        if (start := max(offset, 0)) < (stop := min(rows + offset, columns, data.shape[1])):
            along, down = slice(start, stop), slice(start - offset, stop - offset)
            total[along if is_flipped else down] += data[index, along] * x[down if is_flipped else along]
    return total
