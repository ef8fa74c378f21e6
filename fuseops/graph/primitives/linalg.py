"""The primitives of `np.linalg` that rest on an LU factorisation: solutions, inverses and determinants."""

from __future__ import annotations

import numpy as np

from fuseops.graph.layout import Shape
from fuseops.graph.primitives.primitive import Array, Primitive, Stacked, copying, in_library
from fuseops.graph.primitives.products import chain_product, matmul_shapes, over_stacks
from fuseops.scalar.slopes import TIMES


def square(a: Shape) -> Shape:
    """The shape itself. Raises unless it is that of square matrices."""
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
    shapes=lambda a, b: matmul_shapes(square(a), b),
    fails_with=np.linalg.LinAlgError,
    cotangents=(_solve_left, _solve_right),
    batched=lambda a, b: over_stacks(SOLVE, a, b),
    on_cpu=copying(np.linalg.solve),
    on_gpu=lambda library, a, b, out: library.solve(a, b, out),
)


def _inverse_cotangent(g: Array, inverse: Array, a: Array) -> Array:
    return -chain_product(chain_product(inverse.mT, g), inverse.mT)


INVERSE: Primitive = Stacked(
    name="inv",
    numpy=np.linalg.inv,
    shapes=lambda a: (square(a),),
    fails_with=np.linalg.LinAlgError,
    cotangents=(_inverse_cotangent,),
    batched=lambda a: INVERSE(a),
    on_cpu=copying(np.linalg.inv),
    on_gpu=in_library("numpy.linalg.inv"),
    core=2,
)


def _inverse_or_adjugate(a: Array, determinant: Array) -> Array:
    if not (is_singular := determinant == 0).any():
        return np.linalg.inv(a)
    found = np.linalg.inv(np.where(is_singular[..., None, None], identity := np.eye(a.shape[-1], dtype=a.dtype), a))
    is_finite = np.isfinite(singular := a[is_singular]).all((1, 2), keepdims=True)
    u, s, vh = np.linalg.svd(np.where(is_finite, singular, 0))
    others = np.where(identity, 1, s[:, None]).prod(-1) * np.linalg.det(u @ vh)[:, None]
    found[is_singular] = np.where(is_finite, (vh.mT * others[:, None]) @ u.mT, np.nan)
    return found


def _unless_singular(g: Array, found: Array, a: Array, determinant: Array) -> Array:
    return np.where(determinant[..., None, None] == 0, np.nan, _inverse_cotangent(g, found, a))


INVERSE_OR_ADJUGATE: Primitive = Primitive(
    name="inv_or_adjugate",
    numpy=_inverse_or_adjugate,
    shapes=lambda a, determinant: (square(a),),
    fails_with=np.linalg.LinAlgError,
    cotangents=(_unless_singular, lambda g, found, a, determinant: np.zeros_like(determinant)),
    batched=lambda a, determinant: INVERSE_OR_ADJUGATE(a, determinant),
    on_cpu=copying(_inverse_or_adjugate),
    on_gpu=lambda library, a, determinant, out: INVERSE.on_gpu(library, a, out),
)
"""The adjugate of each matrix whose determinant, the second operand, is 0, and the inverse of the others."""


def _times_inverse(g: Array, factor: Array, a: Array, determinant: Array) -> Array:
    return TIMES(TIMES(g, factor)[..., None, None], INVERSE_OR_ADJUGATE(a, determinant).mT)


DETERMINANT: Primitive = Stacked(
    name="det",
    numpy=np.linalg.det,
    shapes=lambda a: (square(a)[:-2],),
    fails_with=None,
    cotangents=(lambda g, det, a: _times_inverse(g, np.where(det == 0, 1, det), a, det),),
    batched=lambda a: DETERMINANT(a),
    on_cpu=copying(np.linalg.det),
    on_gpu=in_library("numpy.linalg.det"),
    core=2,
)

LOG_DETERMINANT: Primitive = Stacked(
    name="slogdet",
    numpy=np.linalg.slogdet,
    shapes=lambda a: (square(a)[:-2],) * 2,
    fails_with=None,
    cotangents=(lambda g, results, a: _times_inverse(g[1], 1 / abs(results[0]), a, results[0]),),
    batched=lambda a: LOG_DETERMINANT(a),
    on_cpu=copying(np.linalg.slogdet, 2),
    on_gpu=in_library("numpy.linalg.slogdet", 2),
    results=2,
    core=2,
)
