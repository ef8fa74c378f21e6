"""Rules for the functions that search a sorted table."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node
from fuseops.scalar.half import is_half
from fuseops.scalar.memory import SEARCH
from fuseops.trace.arrays import elementwise
from fuseops.trace.arrays.elementwise import Unfused
from fuseops.trace.arrays.smooth import with_slopes_of
from fuseops.trace.python.proxies import Lazy
from fuseops.trace.rules.indexing import gather
from fuseops.trace.rules.registry import coerced, rule_for

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_INTP = np.dtype(np.intp)


def size_node(tracer: Tracer, role: str, number: int) -> Node:
    """An extent or a stride, as an operand that a kernel gets at run time."""
    return elementwise.node_of(tracer, elementwise.parameter(tracer, role, number), _INTP)


def _table(tracer: Tracer, values: Any, dtype: Any) -> Any:
    """A table in the dtype that it is searched in. One that has that dtype is read where it lies, at any stride."""
    table = coerced(tracer, values)
    if table.ndim != 1 or not table.size or not np.can_cast(table.dtype, dtype):
        raise Unfused
    if table.proxy_storage.origin not in (None, table.proxy_storage.node):
        tracer.pending.settle_gaps()
    return table.astype(dtype, copy=False)


@rule_for(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(tracer: Tracer, a: Any, v: Any, side: str = "left") -> Lazy:
    v = coerced(tracer, v)
    dtype = elementwise.supported(np.result_type(coerced(tracer, a), v))
    if side not in SEARCH or is_half(dtype):
        raise Unfused
    table = _table(tracer, a, dtype)
    (count,), (stride,), offset = table.proxy_layout
    start = build.addresses(build.view(table.proxy_node, Layout((), (), offset)))
    step = build.constant(stride, _INTP) if stride == dtype.itemsize else size_node(tracer, "stride", stride)
    args = [start, step, size_node(tracer, "extent", count), elementwise.node_of(tracer, v, dtype)]
    return tracer.lazy(build.apply(SEARCH[side], args, _INTP, Layout.dense(v.shape, _INTP.itemsize)), not v.ndim)


@rule_for(np.interp)
def _interp(tracer: Tracer, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    """NumPy's formula, and its answers where that gives NaN. It reads only the entries that the queries need."""
    x, xp, fp = coerced(tracer, x), _table(tracer, xp, float), _table(tracer, fp, float)
    if xp.size != fp.size or xp.size < 2 or not np.can_cast(x.dtype, float) or np.ndim(left) or np.ndim(right):
        raise Unfused
    x, layout = x.astype(float, copy=False), Layout.dense(x.shape, 8)
    last = elementwise.parameter(tracer, "last", xp.size - 1)
    index = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), last) - 1

    def entries(table: Any) -> Any:
        _, (stride,), offset = table.proxy_layout
        return gather(tracer, table, Layout((), (), offset), [(index, 0, stride)], layout, mode=None)

    x0, x1, y0, y1 = map(entries, (xp, xp[1:], fp, fp[1:]))
    slope = (y1 - y0) / (x1 - x0)
    line = slope * (x - x0) + y0
    y = np.where(line == line, line, slope * (x - x1) + y1)
    y = np.where((x == x0) | ((y != y) & (y0 == y1)), y0, y)
    y = np.where(x < xp[-1], y, fp[-1])
    if tracer.tape:  # on a knot the value is the table's own, but the slope is still that of the segment
        y = with_slopes_of(tracer, y, np.where(np.isfinite(line) & (x <= xp[-1]), line, y))
    y = y if right is None else np.where(x <= xp[-1], y, right)
    y = np.where(x != x, x, np.where(x < xp[0], fp[0] if left is None else left, y))
    return elementwise.copy(tracer, y, np.dtype(float), None, scalar=not x.ndim)
