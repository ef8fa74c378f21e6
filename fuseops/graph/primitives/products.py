"""The matrix products. `passes/lower.py` turns those that are better fused into sums."""

from __future__ import annotations

import math

import numpy as np

from fuseops.errors import FusionError
from fuseops.graph.layout import Shape, broadcast_shapes
from fuseops.graph.primitives import absorbing
from fuseops.graph.primitives.primitive import Array, ArrayType, DeviceLibrary, Primitive, Routine, copying
from fuseops.scalar.slopes import TIMES


def _require_contracted(a: Shape, b: Shape) -> None:
    if not (a and b and a[-1] == b[-2:][0]):
        raise ValueError("the contracted axes must have one extent")


def matmul_shapes(a: Shape, b: Shape) -> tuple[Shape]:
    """The `shapes` of a primitive whose result has the shape of `a @ b`."""
    _require_contracted(a, b)
    return (broadcast_shapes(a[:-2], b[:-2]) + a[-2:-1] + b[1:][-1:],)


def _dot_shapes(a: Shape, b: Shape) -> tuple[Shape]:
    _require_contracted(a, b)
    return (a[:-1] + b[:-2] + b[1:][-1:],)


def chain_product(a: Array, b: Array) -> Array:
    """The chain rule's `a @ b`, for matrices or stacks of them. An outer product is a map, which fuses."""
    if a.shape[-1] == 1:
        return TIMES(a, b)
    dtype = np.result_type(a.dtype, b.dtype)
    return (MATMUL if dtype.kind == "c" else ABSORBING_MATMUL)(a.astype(dtype, copy=False), b.astype(dtype, copy=False))


def _as_matrices(g: Array, a: Array, b: Array) -> tuple[Array, Array, Array]:
    """The cotangent and the operands of `a @ b`, with the axes of length 1 that `matmul` gives to vectors."""
    g, b = (g[..., None], b[:, None]) if b.ndim == 1 else (g, b)
    g, a = (g[..., None, :], a[None]) if a.ndim == 1 else (g, a)
    return g, a, b


def _as_rows(x: Array) -> Array:
    """A matrix with a row for each vector along the last axis. An extent of -1 would fail on an empty array."""
    return x.reshape(math.prod(x.shape[:-1]), x.shape[-1])


def _matmul_left(g: Array, result: Array, a: Array, b: Array) -> Array:
    if (a.ndim, b.ndim) == (1, 2):  # as a sum, it shares its sweep of the matrix with the rest of the gradient
        return TIMES(g, b).sum(1)
    if b.ndim == 1:
        return TIMES(g[..., None], b)
    g, _, b = _as_matrices(g, a, b)
    return chain_product(g, b.mT)


def _matmul_right(g: Array, result: Array, a: Array, b: Array) -> Array:
    if (a.ndim, b.ndim) == (2, 1):
        return TIMES(g[:, None], a).sum(0)
    if a.ndim == b.ndim == 1:
        return TIMES(g, a)
    g, a, matrix = _as_matrices(g, a, b)
    if matrix.ndim == 2 and a.ndim > 2:  # one product sums over the whole stack
        g, a = _as_rows(g), _as_rows(a)
    cotangent = chain_product(a.mT, g)
    return cotangent[..., 0] if b.ndim == 1 else cotangent


def _dot_left(g: Array, result: Array, a: Array, b: Array) -> Array:
    if b.ndim <= 2:
        return _matmul_left(g, result, a, b)
    columns = _as_rows(np.moveaxis(b, -2, -1))
    return chain_product(g.reshape(math.prod(a.shape[:-1]), columns.shape[0]), columns).reshape(a.shape)


def _dot_right(g: Array, result: Array, a: Array, b: Array) -> Array:
    if b.ndim <= 2:
        return _matmul_right(g, result, a, b)
    rows = _as_rows(a)
    cotangent = chain_product(rows.mT, g.reshape(rows.shape[0], math.prod(b.shape[:-2]) * b.shape[-1]))
    return np.moveaxis(cotangent.reshape(b.shape[-2], *b.shape[:-2], b.shape[-1]), 0, -2)


def over_stacks(primitive: Primitive, a: Array, b: Array) -> Array:
    """A batch of calls of a primitive that takes vectors and stacks of matrices as `matmul` does."""
    (shape,) = primitive.shapes(a.shape[1:], b.shape[1:])
    a, b = a[:, None] if a.ndim == 2 else a, b[..., None] if b.ndim == 2 else b
    a, b = (x[(slice(None), *[None] * (max(a.ndim, b.ndim) - x.ndim))] for x in (a, b))
    return primitive(a, b).reshape(len(a), *shape)


def _batched_dot(a: Array, b: Array) -> Array:
    (shape,), terms = _dot_shapes(a.shape[1:], b.shape[1:]), a.shape[-1]
    columns = np.moveaxis(b, -2, 1) if b.ndim > 2 else b
    rows = a.reshape(len(a), math.prod(a.shape[1:-1]), terms)
    return MATMUL(rows, columns.reshape(len(b), terms, math.prod(columns.shape[2:]))).reshape(len(a), *shape)


def _blas(*types: ArrayType) -> Routine:
    """The NumPy function that fills a product of these types.

    `dot` takes a third of the time to call, so it is used where it hands BLAS just what `matmul` would.
    """
    dtypes = {dtype for dtype, _ in types}
    are_matrices = all(
        len(layout.shape) == 2
        and min(layout.shape) > 1
        and layout == layout.compacted(dtype.itemsize)._replace(offset=layout.offset)
        for dtype, layout in types
    )
    return np.ndarray.dot if are_matrices and dtypes in ({np.dtype("f4")}, {np.dtype("f8")}) else np.matmul


def _matmul_on_gpu(library: DeviceLibrary, a: Array, b: Array, out: Array) -> None:
    library.matmul(a, b, out)


def _dot_on_gpu(library: DeviceLibrary, a: Array, b: Array, out: Array) -> None:
    if b.ndim > 2:
        raise FusionError("np.dot of device arrays takes a second operand of at most two axes: use np.matmul")
    library.matmul(a, b, out)


MATMUL: Primitive = Primitive(
    name="matmul",
    numpy=np.matmul,
    shapes=matmul_shapes,
    fails_with=None,
    cotangents=(_matmul_left, _matmul_right),
    batched=lambda a, b: over_stacks(MATMUL, a, b),
    on_cpu=_blas,
    on_gpu=_matmul_on_gpu,
)

DOT = Primitive(
    name="dot",
    numpy=np.dot,
    shapes=_dot_shapes,
    fails_with=None,
    cotangents=(_dot_left, _dot_right),
    batched=_batched_dot,
    on_cpu=lambda *types: np.ndarray.dot,
    on_gpu=_dot_on_gpu,
)


def _lowered_on_gpu(*arguments: object) -> None:
    raise AssertionError("for a GPU, the lowering pass replaces this product by the usual one and a kernel")


ABSORBING_MATMUL: Primitive = Primitive(
    name="absorbing_matmul",
    numpy=absorbing.matmul,
    shapes=matmul_shapes,
    fails_with=None,
    cotangents=(_matmul_left, _matmul_right),
    batched=lambda a, b: over_stacks(ABSORBING_MATMUL, a, b),
    on_cpu=copying(absorbing.matmul),
    on_gpu=_lowered_on_gpu,
)
"""The product of matrices or stacks of them, in which 0 times anything is 0."""
