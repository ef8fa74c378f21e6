"""The gradients of the library calls."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.graph.routines import Library
from fuseops.trace.tracer import Tracer
from fuseops.trace.twins.creation import counting


def _as_matrices(g: Any, a: Any, b: Any) -> tuple[Any, Any, Any]:
    g, b = (g[..., None], b[:, None]) if b.ndim == 1 else (g, b)
    g, a = (g[..., None, :], a[None]) if a.ndim == 1 else (g, a)
    return g, a, b


def _product(a: Any, b: Any) -> Any:
    """`a @ b`. An outer product is a map, which fuses. A broadcast operand is copied, or BLAS would not take it."""
    if a.shape[-1] == 1:
        return a * b
    a, b = (x.copy() if x.proxy_layout.reach < x.size else x for x in (a, b))
    return a @ b


def _matmul_left(g: Any, result: Any, a: Any, b: Any) -> Any:
    g, _, b = _as_matrices(g, a, b)
    return _product(g, b.mT)


def _matmul_right(g: Any, result: Any, a: Any, b: Any) -> Any:
    g, a, matrix = _as_matrices(g, a, b)
    if matrix.ndim == 2 and a.ndim > 2:  # one product sums over the whole stack
        g, a = (x.reshape(math.prod(x.shape[:-1]), x.shape[-1]) for x in (g, a))
    share = _product(a.mT, g)
    return share[..., 0] if b.ndim == 1 else share


def _dot_left(g: Any, result: Any, a: Any, b: Any) -> Any:
    if b.ndim <= 2:
        return _matmul_left(g, result, a, b)
    columns = np.moveaxis(b, -2, -1).reshape(-1, b.shape[-2])
    return _product(g.reshape(-1, len(columns)), columns).reshape(a.shape)


def _dot_right(g: Any, result: Any, a: Any, b: Any) -> Any:
    if b.ndim <= 2:
        return _matmul_right(g, result, a, b)
    rows = a.reshape(-1, a.shape[-1])
    share = _product(rows.mT, g.reshape(len(rows), -1))
    return np.moveaxis(share.reshape(b.shape[-2], *b.shape[:-2], b.shape[-1]), 0, -2)


def _solve_right(g: Any, x: Any, a: Any, b: Any) -> Any:
    return np.linalg.solve(a.mT, g[..., None])[..., 0] if b.ndim == 1 else np.linalg.solve(a.mT, g)


def _solve_left(g: Any, x: Any, a: Any, b: Any) -> Any:
    right = _solve_right(g, x, a, b)
    return -(right[..., None] * x[..., None, :] if b.ndim == 1 else _product(right, x.mT))


PRODUCTS: dict[Library, tuple[Callable[..., Any], ...]] = {
    Library.MATMUL: (_matmul_left, _matmul_right),
    Library.DOT: (_dot_left, _dot_right),
    Library.SOLVE: (_solve_left, _solve_right),
}
"""For each operand, its share, given the result's cotangent, the result, and the operands."""


def scattered(tracer: Tracer, function: Library, g: Any, index: tuple[Any, ...]) -> Any:
    """The share of what was scattered. Of the values assigned to one place, only the last is there."""
    share = g[index]
    if function is Library.ADD_AT:
        return share
    picked = np.broadcast_shapes(*(each.shape for each in index))
    turns = counting(tracer, math.prod(picked), np.dtype(np.intp)).reshape(picked)
    winners = tracer.call(np.empty, (g.shape[: len(index)], np.intp))
    winners[index] = turns
    return np.where((winners[index] == turns)[(..., *[None] * (g.ndim - len(index)))], share, 0)
