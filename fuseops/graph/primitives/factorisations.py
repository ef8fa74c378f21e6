"""The primitives that factor a matrix: Cholesky's, QR, and the eigenvalue and singular value decompositions.

An option that changes what LAPACK does makes another primitive, so most are made by a cached function of it.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.graph.layout import Shape
from fuseops.graph.primitives.linalg import INVERSE, SOLVE, square
from fuseops.graph.primitives.primitive import Array, DeviceLibrary, Primitive, Stacked, copying, in_library
from fuseops.graph.primitives.products import chain_product
from fuseops.scalar.slopes import TIMES


def _of_one_matrix(
    name: str,
    numpy: Callable[..., Any],
    shapes: Callable[[Shape], tuple[Shape, ...]],
    cotangent: Callable[..., Array],
    on_gpu: Callable[..., None],
) -> Primitive:
    """A primitive whose NumPy function takes a stack of matrices."""
    results = len(shapes((1, 1)))
    primitive: Primitive = Stacked(
        name=name,
        numpy=numpy,
        shapes=shapes,
        fails_with=np.linalg.LinAlgError,
        cotangents=(cotangent,),
        batched=lambda a: primitive(a),
        on_cpu=copying(numpy, results),
        on_gpu=on_gpu,
        results=results,
        core=2,
    )
    return primitive


def onto_triangle(slope: Array, lower: bool) -> Array:
    """The cotangent of the triangle from which a symmetric matrix was read, given that matrix's."""
    return np.tril(slope) + np.tril(slope.mT, -1) if lower else np.triu(slope) + np.triu(slope.mT, 1)


def _over_gaps(x: Array, gaps: Array) -> Array:
    """`x / gaps` off the diagonal, and 0 on it."""
    is_diagonal = np.tril(np.triu(np.ones_like(gaps, bool)))
    return TIMES(x, 1 / np.where(is_diagonal, np.inf, gaps))


# Cholesky


def cholesky_cotangent(lower: bool, invert: Callable[[Array], Array], g: Array, factor: Array, a: Array) -> Array:
    """`invert` gives the inverse of a lower triangular matrix."""
    g, factor = (g, factor) if lower else (g.mT, factor.mT)
    inner, inverse = chain_product(factor.mT, np.tril(g)), invert(factor)
    halved = 0.5 * (np.tril(inner) + np.tril(inner, -1))
    return onto_triangle(chain_product(chain_product(inverse.mT, halved), inverse), lower)


def cholesky_on_gpu(lower: bool, library: DeviceLibrary, a: Array, out: Array) -> None:
    """The device libraries share only the lower form."""
    a, out = (a, out) if lower else (a.swapaxes(-1, -2), out.swapaxes(-1, -2))
    library.apply("numpy.linalg.cholesky", [a], [out])


@functools.cache
def cholesky(lower: bool) -> Primitive:
    return _of_one_matrix(
        "cholesky",
        functools.partial(np.linalg.cholesky, upper=not lower),
        lambda a: (square(a),),
        functools.partial(cholesky_cotangent, lower, INVERSE),
        functools.partial(cholesky_on_gpu, lower),
    )


# Eigenvalues of symmetric matrices


@functools.cache
def eigh(triangle: str) -> Primitive:
    """`triangle` is "L" or "U"."""

    def cotangent(g: tuple[Array, Array], results: tuple[Array, Array], a: Array) -> Array:
        values, vectors = results
        turns = _over_gaps(chain_product(vectors.mT, g[1]), values[..., None, :] - values[..., None])
        left = TIMES(vectors, g[0][..., None, :]) + chain_product(vectors, turns)
        return onto_triangle(chain_product(left, vectors.mT), triangle == "L")

    numpy, on_gpu = functools.partial(np.linalg.eigh, UPLO=triangle), in_library("numpy.linalg.eigh", 2, triangle)
    return _of_one_matrix("eigh", numpy, lambda a: (square(a)[:-1], a), cotangent, on_gpu)


@functools.cache
def eigvalsh(triangle: str) -> Primitive:
    def cotangent(g: Array, values: Array, a: Array) -> Array:
        _, vectors = eigh(triangle)(a)
        return onto_triangle(chain_product(TIMES(vectors, g[..., None, :]), vectors.mT), triangle == "L")

    numpy = functools.partial(np.linalg.eigvalsh, UPLO=triangle)
    on_gpu = in_library("numpy.linalg.eigvalsh", 1, triangle)
    return _of_one_matrix("eigvalsh", numpy, lambda a: (square(a)[:-1],), cotangent, on_gpu)


# Singular values


def _sides(a: Shape) -> tuple[Shape, int, int, int]:
    """The shape of the stack, the numbers of rows and columns, and the lesser of those."""
    if len(a) < 2:
        raise np.linalg.LinAlgError("the operand must be a matrix")
    return a[:-2], a[-2], a[-1], min(a[-2:])


def _leading(g: Array, basis: Array, count: int) -> tuple[Array, Array]:
    """The cotangent of the first columns of an orthogonal matrix, and those columns.

    Any basis of their complement would do for the other columns, so those turn only as much as they must.
    """
    if basis.shape[-1] == count:
        return g, basis
    first = basis[..., :count]
    return g[..., :count] - chain_product(basis[..., count:], chain_product(g[..., count:].mT, first)), first


def _svd_cotangent(g: tuple[Array, ...], results: tuple[Array, ...], a: Array) -> Array:
    s, count = results[1], results[1].shape[-1]
    (gu, u), (gv, v) = _leading(g[0], results[0], count), _leading(g[2].mT, results[2].mT, count)
    along, down = s[..., None, :], s[..., None]
    j, k = chain_product(u.mT, gu), chain_product(v.mT, gv)
    turns = 0.5 * (_over_gaps(j - j.mT + k - k.mT, along - down) + _over_gaps(j - j.mT - k + k.mT, along + down))
    left = TIMES(u, g[1][..., None, :]) + chain_product(u, turns)
    if u.shape[-2] > count:
        left = left + TIMES(gu - chain_product(u, j), 1 / along)
    cotangent = chain_product(left, v.mT)
    if v.shape[-2] > count:
        cotangent = cotangent + chain_product(u, TIMES(gv - chain_product(v, k), 1 / along).mT)
    return cotangent


@functools.cache
def svd(is_full: bool) -> Primitive:
    def shapes(a: Shape) -> tuple[Shape, ...]:
        stack, rows, columns, count = _sides(a)
        inner = (rows, columns) if is_full else (count, count)
        return (*stack, rows, inner[0]), (*stack, count), (*stack, inner[1], columns)

    numpy = functools.partial(np.linalg.svd, full_matrices=is_full)
    return _of_one_matrix("svd", numpy, shapes, _svd_cotangent, in_library("numpy.linalg.svd", 3, is_full))


def _singular_values_cotangent(g: Array, values: Array, a: Array) -> Array:
    u, _, vh = svd(False)(a)
    return chain_product(TIMES(u, g[..., None, :]), vh)


SINGULAR_VALUES = _of_one_matrix(
    "svdvals",
    np.linalg.svdvals,
    lambda a: ((*a[:-2], _sides(a)[3]),),
    _singular_values_cotangent,
    in_library("numpy.linalg.svd", 1, False, False),
)


# QR


def _qr_cotangent(g: tuple[Array, ...], results: tuple[Array, ...], a: Array) -> Array:
    """The columns of a wide matrix that follow its first square have no say in Q."""
    count = min(a.shape[-2:])
    (gq, q), gr, r = _leading(g[0], results[0], count), g[1][..., :count, :], results[1][..., :count, :count]
    if is_wide := a.shape[-1] > count:
        gq = gq + chain_product(a[..., count:], gr[..., count:].mT)
    inner = chain_product(r, np.triu(gr[..., :count]).mT) - chain_product(gq.mT, q)
    first = SOLVE(r, (gq + chain_product(q, np.tril(inner) + np.tril(inner, -1).mT)).mT).mT
    return np.concatenate([first, chain_product(q, gr[..., count:])], -1) if is_wide else first


@functools.cache
def qr(mode: str) -> Primitive:
    """`mode` is "reduced", "complete" or "r"."""

    def shapes(a: Shape) -> tuple[Shape, ...]:
        stack, rows, columns, count = _sides(a)
        inner = rows if mode == "complete" else count
        return ((*stack, rows, inner), (*stack, inner, columns))[mode == "r" :]

    def of_triangle(g: Array, r: Array, a: Array) -> Array:
        q, r = qr("reduced")(a)
        return _qr_cotangent((np.zeros_like(q), g), (q, r), a)

    cotangent, results = (of_triangle, 1) if mode == "r" else (_qr_cotangent, 2)
    numpy = functools.partial(np.linalg.qr, mode=mode)
    return _of_one_matrix("qr", numpy, shapes, cotangent, in_library("numpy.linalg.qr", results, mode))
