"""The primitives of `np.linalg`."""

from __future__ import annotations

import numpy as np

from fuseops.graph.layout import Shape
from fuseops.graph.primitives.primitive import Array, Primitive, copying, in_library
from fuseops.graph.primitives.products import chain_product, matmul_shapes, over_stacks
from fuseops.scalar.slopes import TIMES


def _square(a: Shape) -> Shape:
    if len(a) < 2 or a[-2] != a[-1]:
        raise np.linalg.LinAlgError("the matrix must be square")
    return a


def _solve_right(g: Array, x: Array, a: Array, b: Array) -> Array:
    """The cotangent of `b`. A column of zeros in `g` gives zeros, even with a matrix that is not finite."""
    columns = g[..., None] if b.ndim == 1 else g
    cotangent = SOLVE(a.mT, columns)
    cotangent = np.where(np.isnan(cotangent) & (columns == 0).all(-2, keepdims=True), 0, cotangent)
    return cotangent[..., 0] if b.ndim == 1 else cotangent


def _solve_left(g: Array, x: Array, a: Array, b: Array) -> Array:
    right = _solve_right(g, x, a, b)
    return -(TIMES(right[..., None], x[..., None, :]) if b.ndim == 1 else chain_product(right, x.mT))


SOLVE: Primitive = Primitive(
    name="solve",
    numpy=np.linalg.solve,
    shapes=lambda a, b: matmul_shapes(_square(a), b),
    fails_with=np.linalg.LinAlgError,
    cotangents=(_solve_left, _solve_right),
    batched=lambda a, b: over_stacks(SOLVE, a, b),
    on_cpu=copying(np.linalg.solve),
    on_gpu=lambda library, a, b, out: library.solve(a, b, out),
)

INVERSE: Primitive = Primitive(
    name="inv",
    numpy=np.linalg.inv,
    shapes=lambda a: (_square(a),),
    fails_with=np.linalg.LinAlgError,
    cotangents=(lambda g, inverse, a: -chain_product(chain_product(inverse.mT, g), inverse.mT),),
    batched=lambda a: INVERSE(a),
    on_cpu=copying(np.linalg.inv),
    on_gpu=in_library("numpy.linalg.inv"),
)
