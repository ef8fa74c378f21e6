"""Rules for the functions that search a sorted table."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.arguments import coerced
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused, supported
from fuseops.builder.smooth import with_slopes_of
from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node
from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import Lazy
from fuseops.rules.arrays.indexing import gather
from fuseops.rules.registry import rule_for
from fuseops.scalar.half import is_half
from fuseops.scalar.interpolation import INTERPOLATE
from fuseops.scalar.memory import SEARCH

_INTP = np.dtype(np.intp)


def size_node(builder: Builder, role: str, number: int) -> Node:
    """An extent or a stride, as an operand that a kernel gets at run time."""
    return elementwise.node_of(builder, builder.size(role, number), _INTP)


def start_and_stride(builder: Builder, x: Lazy) -> tuple[Node, Node]:
    """The operands by which a kernel walks along the first axis of `x`. The addresses have its other axes."""
    builder.settle(x.proxy_storage)
    x = elementwise.copy(builder, x, x.dtype, None) if x.proxy_part else x
    (_, *shape), (stride, *strides), offset = x.proxy_layout
    start = build.addresses(build.view(x.proxy_node, Layout(tuple(shape), tuple(strides), offset)))
    return start, build.constant(stride, _INTP) if stride == x.dtype.itemsize else size_node(builder, "stride", stride)


def _table(builder: Builder, values: object, dtype: Any) -> Any:
    """A table in the dtype that it is searched in. One that has that dtype is read where it lies, at any stride."""
    table = coerced(builder, values)
    if table.ndim != 1 or not table.size or not np.can_cast(table.dtype, dtype):
        raise Unfused
    builder.settle(table.proxy_storage)
    return table.astype(dtype, copy=bool(table.proxy_part))


@rule_for(np.searchsorted, np.ndarray.searchsorted)
def _searchsorted(builder: Builder, a: object, v: object, side: str = "left") -> Lazy:
    v = coerced(builder, v)
    dtype = supported(np.result_type(coerced(builder, a), v))
    if side not in SEARCH or is_half(dtype):
        raise Unfused
    table = _table(builder, a, dtype)
    args = [
        *start_and_stride(builder, table),
        size_node(builder, "extent", table.size),
        elementwise.node_of(builder, v, dtype),
    ]
    return builder.lazy(build.apply(SEARCH[side], args, _INTP, Layout.dense(v.shape, _INTP.itemsize)), not v.ndim)


def _periodic(builder: Builder, x: Any, xp: Any, fp: Any, period: Any) -> tuple[Any, Any, Any]:
    """The queries and the table within one period. The table is sorted, and gets one more entry at each end."""
    x, xp, fp = coerced(builder, x).astype(float, copy=False), _table(builder, xp, float), _table(builder, fp, float)
    if xp.size != fp.size or type(trees.specimen(period)) not in classify.NUMBERS:
        raise Unfused
    if type(period) is Lazy:
        builder.defer_check(builder.call(np.equal, (period, 0)), lambda: np.interp(0, [0], [0], period=0))
    elif period == 0:
        raise ValueError("the period is 0")
    order = np.argsort(xp := xp % (period := abs(period)))
    xp, fp = xp[order], fp[order]
    return x % period, np.concatenate([xp[-1:] - period, xp, xp[:1] + period]), np.concatenate([fp[-1:], fp, fp[:1]])


def _on_segments(builder: Builder, x: Any, xp: Any, fp: Any) -> Any:
    """The formula that has the slopes. On a knot the value is the table's own, but the slope is that of a segment."""
    index = np.minimum(np.maximum(np.searchsorted(xp, x, "right"), 1), builder.size("last", xp.size - 1)) - 1

    def entries(table: Any) -> Any:
        _, (stride,), offset = table.proxy_layout
        return gather(builder, table, Layout((), (), offset), [(index, 0, stride)], Layout.dense(x.shape, 8), mode=None)

    x0, x1, y0, y1 = map(entries, (xp, xp[1:], fp, fp[1:]))
    line = (y1 - y0) / (x1 - x0) * (x - x0) + y0
    return np.where(np.isfinite(line) & (x <= x1), line, np.where(x < x1, y0, y1))


@rule_for(np.interp)
def _interp(builder: Builder, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None, period: Any = None) -> Any:
    """It reads only the entries that the queries need."""
    if period is not None:
        return _interp(builder, *_periodic(builder, x, xp, fp, period))
    x, xp, fp = coerced(builder, x), _table(builder, xp, float), _table(builder, fp, float)
    if xp.size != fp.size or xp.size < 2 or not np.can_cast(x.dtype, float) or np.ndim(left) or np.ndim(right):
        raise Unfused
    x, layout = x.astype(float, copy=False), Layout.dense(x.shape, 8)
    table = *start_and_stride(builder, xp), *start_and_stride(builder, fp), size_node(builder, "extent", xp.size)
    y: Any = builder.lazy(build.apply(INTERPOLATE, [x.proxy_node, *table], x.dtype, layout))
    if builder.is_differentiating:
        y = with_slopes_of(builder, y, _on_segments(builder, x, xp, fp))
    y = y if right is None else np.where(x <= xp[-1], y, right)
    y = np.where(x != x, x, np.where(x < xp[0], fp[0] if left is None else left, y))
    return elementwise.copy(builder, y, np.dtype(float), None, scalar=not x.ndim)
