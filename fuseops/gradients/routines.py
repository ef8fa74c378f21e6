"""The gradients of the library calls."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import Form, Node
from fuseops.graph.routines import Library, Routine
from fuseops.scalar.memory import REDO_PRODUCT
from fuseops.scalar.slopes import TIMES
from fuseops.scalar.value import DType
from fuseops.trace.arrays.tape import with_gradient
from fuseops.trace.rules.creation import counting
from fuseops.trace.rules.searches import size_node
from fuseops.trace.tracer import Tracer


def _as_matrices(g: Any, a: Any, b: Any) -> tuple[Any, Any, Any]:
    g, b = (g[..., None], b[:, None]) if b.ndim == 1 else (g, b)
    g, a = (g[..., None, :], a[None]) if a.ndim == 1 else (g, a)
    return g, a, b


def _product(a: Any, b: Any) -> Any:
    """The chain rule's `a @ b`, for matrices or stacks of them: 0 absorbs even an infinity or NaN.

    An outer product is a map, which fuses, and so is any product that `@` would spell out as a sum.
    """
    if a.shape[-1] == 1:
        return TIMES(a, b)
    a, b = (_for_blas(x, np.result_type(a.dtype, b.dtype)) for x in (a, b))
    tracer, plain = a.proxy_tracer, (a @ b).proxy_node
    if plain.form is not Form.CALL or not (a.size and b.size):
        return TIMES(a[..., None, :], b.mT[..., None, :, :]).sum(-1)
    layout = Layout.dense(plain.shape, plain.dtype.itemsize)
    if tracer.backend.on_gpu:
        node = build.apply(REDO_PRODUCT, [plain, *_factors(tracer, a, b)], plain.dtype, layout)
    else:
        node = Node(Form.CALL, Routine(Library.ABSORBING_MATMUL), plain.args, plain.dtype, layout)
    return with_gradient(tracer, _product_gradient, tracer.lazy(node), a, b)


def _for_blas(x: Any, dtype: DType) -> Any:
    """An operand in the product's dtype. It is copied if it is broadcast, which BLAS does not take."""
    return x.astype(dtype, "C") if x.proxy_layout.reach < x.size else x.astype(dtype, copy=False)


def _factors(tracer: Tracer, a: Any, b: Any) -> list[Node]:
    """Where a kernel finds the factors of each element of a product. So no one waits for a GPU to report a NaN."""
    rows, columns = (build.addresses(firsts.proxy_node) for firsts in (a[..., :1], b[..., :1, :]))
    along, down = (size_node(tracer, "stride", x.proxy_layout.strides[axis]) for x, axis in ((a, -1), (b, -2)))
    return [rows, along, columns, down, size_node(tracer, "extent", a.shape[-1])]


def _product_gradient(*operands: Any) -> tuple[Any, Any]:
    return _matmul_left(*operands), _matmul_right(*operands)


def _matmul_left(g: Any, result: Any, a: Any, b: Any) -> Any:
    g, _, b = _as_matrices(g, a, b)
    return _product(g, b.mT)


def _matmul_right(g: Any, result: Any, a: Any, b: Any) -> Any:
    g, a, matrix = _as_matrices(g, a, b)
    if matrix.ndim == 2 and a.ndim > 2:  # one product sums over the whole stack
        g, a = (x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (g, a))
    cotangent = _product(a.mT, g)
    return cotangent[..., 0] if b.ndim == 1 else cotangent


def _dot_left(g: Any, result: Any, a: Any, b: Any) -> Any:
    if b.ndim <= 2:
        return _matmul_left(g, result, a, b)
    columns = np.moveaxis(b, -2, -1).reshape(-1, b.shape[-2])
    return _product(g.reshape(-1, len(columns)), columns).reshape(a.shape)


def _dot_right(g: Any, result: Any, a: Any, b: Any) -> Any:
    if b.ndim <= 2:
        return _matmul_right(g, result, a, b)
    rows = a.reshape(-1, a.shape[-1])
    cotangent = _product(rows.mT, g.reshape(len(rows), -1))
    return np.moveaxis(cotangent.reshape(b.shape[-2], *b.shape[:-2], b.shape[-1]), 0, -2)


def _solve_right(g: Any, x: Any, a: Any, b: Any) -> Any:
    """A column whose cotangent is all zeros gets zeros, even from a matrix that is not finite."""
    columns = g[..., None] if b.ndim == 1 else g
    cotangent = np.linalg.solve(a.mT, columns)
    cotangent = np.where(np.isnan(cotangent) & (columns == 0).all(-2, keepdims=True), 0, cotangent)
    return cotangent[..., 0] if b.ndim == 1 else cotangent


def _solve_left(g: Any, x: Any, a: Any, b: Any) -> Any:
    right = _solve_right(g, x, a, b)
    return -(TIMES(right[..., None], x[..., None, :]) if b.ndim == 1 else _product(right, x.mT))


PRODUCTS: dict[Library, tuple[Callable[..., Any], ...]] = {
    Library.MATMUL: (_matmul_left, _matmul_right),
    Library.DOT: (_dot_left, _dot_right),
    Library.SOLVE: (_solve_left, _solve_right),
}
"""For each operand, its share, given the result's cotangent, the result, and the operands."""


def scattered(tracer: Tracer, function: Library, g: Any, index: tuple[Any, ...]) -> Any:
    """The share of what was scattered. Of the values assigned to one place, only the last is there."""
    cotangent = g[index]
    if function is Library.ADD_AT:
        return cotangent
    picked = np.broadcast_shapes(*(each.shape for each in index))
    turns = counting(tracer, math.prod(picked), np.dtype(np.intp)).reshape(picked)
    winners = tracer.call(np.empty, (g.shape[: len(index)], np.intp))
    winners[index] = turns
    return np.where((winners[index] == turns)[(..., *[None] * (g.ndim - len(index)))], cotangent, 0)
