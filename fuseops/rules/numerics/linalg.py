"""Rules for the functions of `np.linalg` that are primitives."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseops.builder import elementwise, library
from fuseops.builder.arguments import UNSET, coerced, require
from fuseops.builder.builder import Builder
from fuseops.builder.models import model
from fuseops.builder.refusals import Allowed, Unfused, real_or_complex, unsupported
from fuseops.builder.smooth import with_slopes_of
from fuseops.graph.primitives import factorisations
from fuseops.graph.primitives.least_squares import LEAST_SQUARES, PSEUDOINVERSE
from fuseops.graph.primitives.linalg import DETERMINANT, INVERSE, LOG_DETERMINANT, SOLVE
from fuseops.graph.primitives.primitive import Array, Primitive
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy
from fuseops.rules.registry import rule_for
from fuseops.scalar.table import OPS

_EPSILON = float(np.finfo(float).eps)
_PINV_CUTOFF = 1e-15
"""NumPy's default."""


def regular(zeros: Array) -> Array:
    """A model's matrices, made invertible."""
    return zeros + np.eye(*zeros.shape[-2:], dtype=zeros.dtype)


@rule_for(np.linalg.solve, dtypes=real_or_complex)
def _solve(builder: Builder, a: object, b: object) -> Lazy:
    operands = coerced(builder, a), coerced(builder, b)
    return library.call(builder, SOLVE, operands, model(lambda a, b: np.linalg.solve(regular(a), b), *operands))


@rule_for(np.linalg.inv, dtypes=real_or_complex)
def _inv(builder: Builder, a: object) -> Lazy:
    shaped = model(lambda a: np.linalg.inv(regular(a)), a := coerced(builder, a))
    return library.call(builder, INVERSE, [a.astype(shaped.dtype, copy=False)], shaped)


def _matrices(builder: Builder, a: object) -> Any:
    """A stack of real matrices, in the dtype of the results."""
    a = coerced(builder, a)
    if a.ndim < 2:
        raise ValueError("the operand is no matrix")
    if (dtype := np.linalg.det(np.ones((1, 1), a.dtype)).dtype).kind != "f":
        raise unsupported(dtype)
    if not a.size:
        raise Allowed("the matrix is empty")
    return a.astype(dtype, copy=False)


def _factored(builder: Builder, primitive: Primitive, a: object, *numbers: Lazy) -> Any:
    """The results of a primitive, in the named tuple and the memory order that NumPy gives them."""
    a = _matrices(builder, a)
    found = library.call(builder, primitive, [a, *numbers])

    def laid_out(index: int, x: Any) -> Any:
        def one(zeros: Array) -> Array:
            (small := zeros.copy("K"))[...] = regular(zeros)
            results = primitive.numpy(small, *trees.specimen(numbers))
            return results[index] if primitive.results > 1 else np.asarray(results)

        if (shaped := model(one, a)).layout(x.shape).squeezed() == x.proxy_layout.squeezed():
            return x
        return elementwise.copy(builder, x, x.dtype, shaped.order)

    if primitive.results == 1:
        return laid_out(0, found)
    kind = type(primitive.numpy(np.ones((1, 1))))
    return kind(*(laid_out(index, x) for index, x in enumerate(found)))


@rule_for(np.linalg.det)
def _det(builder: Builder, a: object) -> Any:
    return _factored(builder, DETERMINANT, a)


@rule_for(np.linalg.slogdet)
def _slogdet(builder: Builder, a: object) -> Any:
    return _factored(builder, LOG_DETERMINANT, a)


@rule_for(np.linalg.cholesky)
def _cholesky(builder: Builder, a: object, /, *, upper: object = False) -> Any:
    return _factored(builder, factorisations.cholesky(not upper), a)


def _triangle(name: Any) -> str:
    require("UPLO", name, ("L", "U", "l", "u"))
    return name.upper()


@rule_for(np.linalg.eigh)
def _eigh(builder: Builder, a: object, UPLO: object = "L") -> Any:
    return _factored(builder, factorisations.eigh(_triangle(UPLO)), a)


@rule_for(np.linalg.eigvalsh)
def _eigvalsh(builder: Builder, a: object, UPLO: object = "L") -> Any:
    return _factored(builder, factorisations.eigvalsh(_triangle(UPLO)), a)


@rule_for(np.linalg.svd)
def _svd(
    builder: Builder, a: object, full_matrices: object = True, compute_uv: object = True, hermitian: object = False
) -> Any:
    require("hermitian", hermitian, (False,))
    primitive = factorisations.svd(bool(full_matrices)) if compute_uv else factorisations.SINGULAR_VALUES
    return _factored(builder, primitive, a)


@rule_for(np.linalg.svdvals)
def _svdvals(builder: Builder, x: object, /) -> Any:
    return _svd(builder, x, compute_uv=False)


@rule_for(np.linalg.qr)
def _qr(builder: Builder, a: object, mode: Any = "reduced") -> Any:
    require("mode", mode, ("reduced", "complete", "r"))
    return _factored(builder, factorisations.qr(mode), a)


def _cutoff(builder: Builder, number: object) -> Any:
    """A share of the largest singular value, as an operand."""
    if np.ndim(trees.specimen(number)):
        raise Unfused("its cutoff is fused only as one number")
    return elementwise.apply(builder, OPS["positive"], (number,))


@rule_for(np.linalg.pinv)
def _pinv(builder: Builder, a: Any, rcond: Any = None, hermitian: object = False, *, rtol: Any = UNSET) -> Any:
    require("hermitian", hermitian, (False,))
    if rcond is not None and rtol is not UNSET:
        raise ValueError("the cutoff is given twice")
    if rtol is None:
        rtol = builder.size("extent", max((a := coerced(builder, a)).shape[-2:])) * np.finfo(a.dtype).eps
    cutoff = rcond if rcond is not None else _PINV_CUTOFF if rtol is UNSET else rtol
    return _factored(builder, PSEUDOINVERSE, a, _cutoff(builder, cutoff))


def _least_squares(builder: Builder, a: Any, b: Any, cutoff: Any) -> tuple[Any, Any, Any]:
    """The solution, the rank and the singular values."""
    if builder.on_gpu:
        values = factorisations.SINGULAR_VALUES(a)
        return PSEUDOINVERSE(a, cutoff) @ b, (values > cutoff * values[0]).sum(dtype=np.int32), values
    x, rank, values = LEAST_SQUARES(a, b, cutoff)
    if builder.is_differentiating:
        with builder.own_work():  # so that it is computed only if it is used
            values = with_slopes_of(builder, values, factorisations.SINGULAR_VALUES(a))
    return x, rank, values


@rule_for(np.linalg.lstsq)
def _lstsq(builder: Builder, a: Any, b: Any, rcond: Any = None) -> tuple[Any, ...]:
    """NumPy gives residuals only at full rank, so they are what a mask picks. Unused, they cost nothing."""
    is_vector = (b := coerced(builder, b)).ndim == 1
    a, b = _matrices(builder, a), _matrices(builder, b[:, None] if is_vector else b)
    if (a.ndim, b.ndim) != (2, 2):
        raise ValueError("an operand is a stack of matrices")
    dtype, (rows, columns) = np.result_type(a.dtype, b.dtype), a.shape
    a, b = a.astype(float, copy=False), b.astype(float, copy=False)
    if rcond is None:
        cutoff = _cutoff(builder, builder.size("extent", max(rows, columns)) * _EPSILON)
    else:  # LAPACK has its own for any other share
        cutoff = _cutoff(builder, rcond).astype(float)
        cutoff = np.where((cutoff <= 0) | (cutoff >= 1), _EPSILON / 2, cutoff)
    x, rank, values = _least_squares(builder, a, b, cutoff)
    if rows > columns:
        squares = np.square(b - a @ x).sum(0).astype(dtype)
        residuals = squares[np.broadcast_to(rank == columns, squares.shape)]
    else:
        residuals = builder.call(np.empty, (0, dtype))
    return (x[:, 0] if is_vector else x).astype(dtype), residuals, rank, values.astype(dtype, copy=False)
