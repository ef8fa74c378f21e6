"""The pseudoinverse and least squares. Their derivatives take the rank to be constant.

The last operand of each is the cutoff: singular values up to that share of the largest count as 0.
"""

from __future__ import annotations

import numpy as np

from fuseops.graph.primitives.primitive import Array, Primitive, copying, in_library, one_by_one
from fuseops.graph.primitives.products import chain_product, matmul_shapes


def _of_cutoff(g: object, results: object, *operands: Array) -> Array:
    return np.zeros_like(operands[-1])


def _pseudoinverse_cotangent(g: Array, p: Array, a: Array, cutoff: Array) -> Array:
    """The products are ordered so that none is square in the longer side."""
    if a.shape[-2] < a.shape[-1]:
        return _pseudoinverse_cotangent(g.mT, p.mT, a.mT, cutoff).mT
    gp, gram = chain_product(g, p.mT), chain_product(p, p.mT)
    across = chain_product(g.mT - chain_product(a, gp.mT), gram)
    return across + chain_product(p.mT, gp.mT - gp - chain_product(gp.mT, chain_product(p, a)))


PSEUDOINVERSE: Primitive = Primitive(
    name="pinv",
    numpy=np.linalg.pinv,
    shapes=lambda a, cutoff: ((*a[:-2], a[-1], a[-2]),),
    fails_with=np.linalg.LinAlgError,
    cotangents=(_pseudoinverse_cotangent, _of_cutoff),
    batched=lambda a, cutoff: PSEUDOINVERSE(a, cutoff[(..., *[None] * (a.ndim - 2 - cutoff.ndim))]),
    on_cpu=copying(np.linalg.pinv),
    on_gpu=in_library("numpy.linalg.pinv"),
)


def _least_squares(a: Array, b: Array, cutoff: Array) -> tuple[Array, Array, Array]:
    x, _, rank, values = np.linalg.lstsq(a, b, float(cutoff))
    return x, np.asarray(rank), values


def _of_right_side(g: tuple[Array, ...], results: object, a: Array, b: Array, cutoff: Array) -> Array:
    return chain_product(PSEUDOINVERSE(a, cutoff).mT, g[0])


def _of_matrix(g: tuple[Array, ...], results: tuple[Array, ...], a: Array, b: Array, cutoff: Array) -> Array:
    x, p = results[0], PSEUDOINVERSE(a, cutoff)
    right = chain_product(p.mT, g[0])
    across = chain_product(b - chain_product(a, x), chain_product(p, right).mT)
    within = chain_product(chain_product(p.mT, x), (g[0] - chain_product(a.mT, right)).mT)
    return across + within - chain_product(right, x.mT)


def _not_on_gpu(*arguments: object) -> None:
    raise AssertionError("for a GPU, whose libraries differ on least squares, the rule takes the pseudoinverse")


LEAST_SQUARES: Primitive = Primitive(
    name="lstsq",
    numpy=_least_squares,
    shapes=lambda a, b, cutoff: (*matmul_shapes(a[::-1], b), (), (min(a),)),
    fails_with=np.linalg.LinAlgError,
    cotangents=(_of_matrix, _of_right_side, _of_cutoff),
    batched=lambda *stacks: one_by_one(LEAST_SQUARES, *stacks),
    on_cpu=copying(_least_squares, 3),
    on_gpu=_not_on_gpu,
    results=3,
)
"""From two matrices, the solution, the rank and the singular values. Only the solution has a gradient."""
