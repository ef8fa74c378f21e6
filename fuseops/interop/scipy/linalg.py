"""The triangular and Cholesky solvers of `scipy.linalg`, as primitives. Each has LAPACK work in its result's memory."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np
import scipy.linalg

from fuseops.builder import elementwise, library
from fuseops.builder.arguments import coerced, require, settled
from fuseops.builder.builder import builder_of
from fuseops.builder.models import Model
from fuseops.builder.refusals import Unfused, unsupported
from fuseops.graph.primitives.factorisations import cholesky_cotangent, cholesky_on_gpu
from fuseops.graph.primitives.linalg import square
from fuseops.graph.primitives.primitive import Array, ArrayType, DeviceLibrary, Primitive, Routine, one_by_one
from fuseops.graph.primitives.products import chain_product, matmul_shapes
from fuseops.interop.scipy.attempts import attempt
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded
from fuseops.trace.tracer import Tracer

_TRIANGULAR = "scipy.linalg.solve_triangular"


def _in_place(name: str, call: Callable[..., tuple[Array, int]]) -> Callable[..., Routine]:
    """The `on_cpu` of a LAPACK routine that overwrites its last operand. `call` takes the routine and the operands."""

    def for_types(*types: ArrayType) -> Routine:
        lapack = scipy.linalg.get_lapack_funcs(name, dtype=types[-1].dtype)

        def routine(*arrays: Array) -> None:
            *others, last, out = arrays
            out[...] = last
            result, fault = call(lapack, *others, out)
            if fault:
                raise np.linalg.LinAlgError(f"{name} fails at row {fault}")
            if result is not out:  # which was not in Fortran order
                out[...] = result

        return routine

    return for_types


def _columns(x: Array) -> Array:
    return x[:, None] if x.ndim == 1 else x


def _triangle(x: Array, lower: bool, strictly: bool = False) -> Array:
    return np.tril(x, -strictly) if lower else np.triu(x, +strictly)


@functools.cache
def triangular_solve(lower: bool, transposed: bool, unit_diagonal: bool) -> Primitive:
    def call(trtrs: Function, a: Array, b: Array) -> tuple[Array, int]:
        if a.flags.f_contiguous:
            return trtrs(a, b, lower, transposed, unit_diagonal, overwrite_b=True)
        return trtrs(a.T, b, not lower, not transposed, unit_diagonal, overwrite_b=True)

    def of_right_side(g: Array, x: Array, a: Array, b: Array) -> Array:
        return triangular_solve(lower, not transposed, unit_diagonal)(a, g)

    def of_matrix(g: Array, x: Array, a: Array, b: Array) -> Array:
        slope = -chain_product(_columns(of_right_side(g, x, a, b)), _columns(x).T)
        return _triangle(slope.T if transposed else slope, lower, unit_diagonal)

    options = int(transposed), lower, unit_diagonal
    return Primitive(
        name="solve_triangular",
        numpy=lambda a, b: scipy.linalg.solve_triangular(a, b, *options, check_finite=False),
        shapes=lambda a, b: matmul_shapes(square(a), b),
        fails_with=np.linalg.LinAlgError,
        cotangents=(of_matrix, of_right_side),
        batched=lambda a, b: one_by_one(triangular_solve(lower, transposed, unit_diagonal), a, b),
        on_cpu=_in_place("trtrs", call),
        on_gpu=lambda library, a, b, out: library.apply(_TRIANGULAR, (a, b, *options), [out]),
    )


@functools.cache
def cholesky_solve(lower: bool) -> Primitive:
    def of_factor(g: Array, x: Array, factor: Array, b: Array) -> Array:
        y, x, factor = _columns(cholesky_solve(lower)(factor, g)), _columns(x), np.tril(factor if lower else factor.T)
        slope = -np.tril(chain_product(y, chain_product(x.T, factor)) + chain_product(x, chain_product(y.T, factor)))
        return slope if lower else slope.T

    def on_gpu(library: DeviceLibrary, factor: Array, b: Array, out: Array) -> None:
        triangular_solve(lower, not lower, False).on_gpu(library, factor, b, out)
        triangular_solve(lower, lower, False).on_gpu(library, factor, out, out)

    return Primitive(
        name="cho_solve",
        numpy=lambda factor, b: scipy.linalg.cho_solve((factor, lower), b, check_finite=False),
        shapes=lambda factor, b: matmul_shapes(square(factor), b),
        fails_with=None,
        cotangents=(of_factor, lambda g, x, factor, b: cholesky_solve(lower)(factor, g)),
        batched=lambda factors, b: one_by_one(cholesky_solve(lower), factors, b),
        on_cpu=_in_place("potrs", lambda potrs, factor, b: potrs(factor, b, lower, overwrite_b=True)),
        on_gpu=on_gpu,
    )


def _inverted(factor: Any) -> Array:
    identity = builder_of(factor).call(np.eye, (factor.shape[0],), {"dtype": factor.dtype})
    return triangular_solve(True, False, False)(factor, identity)


@functools.cache
def cholesky(lower: bool, is_clean: bool) -> Primitive:
    """Unless it `is_clean`, the factor's other triangle is unspecified, as that of `cho_factor` is."""

    def numpy(a: Array) -> Array:
        if is_clean:
            return scipy.linalg.cholesky(a, lower, check_finite=False)
        return scipy.linalg.cho_factor(a, lower, check_finite=False)[0]

    return Primitive(
        name="cholesky" if is_clean else "cho_factor",
        numpy=numpy,
        shapes=lambda a: (square(a),),
        fails_with=np.linalg.LinAlgError,
        cotangents=(lambda g, factor, a: cholesky_cotangent(lower, _inverted, g, _triangle(factor, lower), a),),
        batched=lambda a: one_by_one(cholesky(lower, is_clean), a),
        on_cpu=_in_place("potrf", lambda potrf, a: potrf(a, lower, is_clean, overwrite_a=True)),
        on_gpu=functools.partial(cholesky_on_gpu, lower),
    )


def _call(tracer: Tracer, primitive: Primitive, check_finite: object, *given: object) -> Any:
    """The result, which has the last operand's shape, and is in Fortran order."""
    operands = [coerced(tracer, x) for x in given]
    if operands[0].ndim != 2 or operands[-1].ndim not in (1, 2) or not operands[-1].size:
        raise Unfused("it is fused for one matrix, and operands that are not empty")
    if (dtype := scipy.linalg.find_best_blas_type([np.empty(0, x.dtype) for x in operands])[1]).kind != "f":
        raise unsupported(dtype)
    for x in operands if check_finite else ():
        elementwise.defer_check_any(tracer, ~np.isfinite(x), lambda: np.asarray_chkfinite(np.nan))
    shaped = Model(operands[-1].shape, dtype, list(range(operands[-1].ndim))[::-1], False)
    return library.call(tracer, primitive, [x.astype(dtype, copy=False) for x in operands], shaped)


def _solve_triangular(
    tracer: Tracer,
    /,
    a: object,
    b: object,
    trans: object = 0,
    lower: object = False,
    unit_diagonal: object = False,
    overwrite_b: object = False,
    check_finite: object = True,
) -> Any:
    require("overwrite_b", overwrite_b, (False,))
    if (trans := settled(tracer, trans)) not in (0, 1, 2, "N", "T", "C"):
        raise ValueError("there is no such trans")
    primitive = triangular_solve(bool(lower), trans not in (0, "N"), bool(unit_diagonal))
    x = _call(tracer, primitive, check_finite, a, b)
    if tracer.on_gpu and not unit_diagonal:  # where the libraries do not look for a singular matrix
        elementwise.defer_check_any(tracer, np.diagonal(coerced(tracer, a)) == 0, lambda: np.linalg.inv([[0]]))
    return x


def _cho_solve(
    tracer: Tracer, /, c_and_lower: Any, b: object, overwrite_b: object = False, check_finite: object = True
) -> Any:
    require("overwrite_b", overwrite_b, (False,))
    factor, lower = c_and_lower
    return _call(tracer, cholesky_solve(bool(lower)), check_finite, factor, b)


def _cholesky(
    is_clean: bool,
    tracer: Tracer,
    /,
    a: object,
    lower: object = False,
    overwrite_a: object = False,
    check_finite: object = True,
) -> Any:
    require("overwrite_a", overwrite_a, (False,))
    factor = _call(tracer, cholesky(bool(lower), is_clean), check_finite, a)
    return factor if is_clean else (factor, lower)


_RULES: dict[Function, Function] = {
    scipy.linalg.solve_triangular: _solve_triangular,
    scipy.linalg.cho_solve: _cho_solve,
    scipy.linalg.cholesky: functools.partial(_cholesky, True),
    scipy.linalg.cho_factor: functools.partial(_cholesky, False),
}


def call(tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Do the call of a function of `scipy.linalg`, or give NotImplemented if it has no rule."""
    if (rule := _RULES.get(function := callee.proxy_value)) is None:
        return NotImplemented
    tracer.recorder.guard_identity(callee.proxy_source, function)
    return attempt(tracer, rule, callee, f"scipy.linalg.{function.__name__}()", args, kwargs)
