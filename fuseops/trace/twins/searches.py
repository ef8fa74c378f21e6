"""Twins of the functions that search a sorted table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.scalar.half import is_half
from fuseops.scalar.memory import SEARCH
from fuseops.trace import elementwise
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import Lazy
from fuseops.trace.twins.indexing import gather
from fuseops.trace.twins.registry import coerced, twin

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_INTP = np.dtype(np.intp)


def _table(tracer: Tracer, values: Any, dtype: Any) -> Any:
    table = coerced(tracer, values)
    if table.ndim != 1 or not table.size or not np.can_cast(table.dtype, dtype):
        raise Unfused
    is_moving = table.proxy_storage.origin not in (None, table.proxy_storage.node)
    return table.astype(dtype, "C", copy=is_moving)


@twin(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(tracer: Tracer, a: Any, v: Any, side: str = "left") -> Lazy:
    v = coerced(tracer, v)
    dtype = elementwise.supported(np.result_type(coerced(tracer, a), v))
    if side not in SEARCH or is_half(dtype):
        raise Unfused
    table = _table(tracer, a, dtype)
    start = build.addresses(build.view(table.proxy_node, Layout((), (), table.proxy_layout.offset)))
    count = elementwise.node_of(tracer, elementwise.parameter(tracer, "extent", table.size), _INTP)
    args = [start, count, elementwise.node_of(tracer, v, dtype)]
    return tracer.lazy(build.apply(SEARCH[side], args, _INTP, Layout.dense(v.shape, _INTP.itemsize)), not v.ndim)


@twin(np.interp)
def _interp(tracer: Tracer, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    """NumPy's formula, and its answers where that gives NaN."""
    x, xp, fp = coerced(tracer, x), _table(tracer, xp, float), _table(tracer, fp, float)
    if xp.size != fp.size or xp.size < 2 or not np.can_cast(x.dtype, float) or np.ndim(left) or np.ndim(right):
        raise Unfused
    x, layout = x.astype(float, copy=False), Layout.dense(x.shape, 8)
    index = (
        np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), elementwise.parameter(tracer, "last", xp.size - 1))
        - 1
    )

    def entries(table: Any) -> Any:
        return gather(tracer, table, Layout((), (), table.proxy_layout.offset), [(index, 0, 8)], layout, mode=None)

    slopes = (fp[1:] - fp[:-1]) / (xp[1:] - xp[:-1])
    slope, x0, x1, y0, y1 = map(entries, (slopes, xp, xp[1:], fp, fp[1:]))
    y = slope * (x - x0) + y0
    y = np.where(y == y, y, slope * (x - x1) + y1)
    y = np.where((x == x0) | ((y != y) & (y0 == y1)), y0, y)
    y = np.where(x < xp[-1], y, fp[-1] if right is None else np.where(x == xp[-1], fp[-1], right))
    y = np.where(x != x, x, np.where(x < xp[0], fp[0] if left is None else left, y))
    return elementwise.copy(tracer, y, np.dtype(float), None, scalar=not x.ndim)
