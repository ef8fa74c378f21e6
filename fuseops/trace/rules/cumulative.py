"""Rules for the running totals. Each is a scan, so it adds in NumPy's order."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node
from fuseops.scalar.reduction import REDUCTIONS
from fuseops.scalar.value import DType
from fuseops.trace.arrays import elementwise, scans
from fuseops.trace.python.proxies import method_of
from fuseops.trace.rules.models import model
from fuseops.trace.rules.registry import coerced, rule_for, settled

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer


def _accumulate(ufunc: np.ufunc, tracer: Tracer, a: Any, axis: Any = 0, dtype: Any = None) -> Any:
    elementwise.refuse_checked(tracer)
    a, (axis, dtype) = coerced(tracer, a), settled(tracer, (axis, dtype))
    shaped = model(lambda small: ufunc.accumulate(small, axis, dtype), a)
    axis, dtype = normalize_axis_index(axis, a.ndim), elementwise.storable(shaped.dtype)
    if not a.size:
        return a.astype(dtype)
    call = in_order(tracer, ufunc, a, axis, dtype, shaped.order)
    return tracer.lazy(scans.collected(call, 1, axis, order=shaped.order))


def in_order(tracer: Tracer, ufunc: np.ufunc, a: Any, axis: int, dtype: DType, order: list[int]) -> Node:
    """The scan that folds `a` along an axis. Its carry is the total, with the other axes in memory as in `order`."""
    if a.proxy_storage.origin not in (None, a.proxy_storage.node):
        tracer.pending.settle_gaps()
    start = -0.0 if ufunc is np.add and dtype.kind == "f" else REDUCTIONS[ufunc].identity([dtype])[0]
    step = scans.Step(tracer, a.shape[axis])
    element = step.element(build.view(a.proxy_node, scans.by_rounds(a.proxy_layout, axis, False)))
    order = [each - (each > axis) for each in order if each != axis]
    carry = scans.stand_in(dtype, Layout.dense(element.shape, dtype.itemsize, order))
    total = build.apply(REDUCTIONS[ufunc].pairwise, [carry, build.cast(element, dtype)], dtype, carry.layout)
    return scans.repeated(step, {carry: build.constant(start, dtype)}, [total, total])


def _cumulative(ufunc: np.ufunc, tracer: Tracer, a: Any, axis: Any = None, dtype: Any = None) -> Any:
    a = coerced(tracer, a)
    return _accumulate(
        ufunc, tracer, a.ravel() if axis is None or not a.ndim else a, 0 if axis is None else axis, dtype
    )


for _ufunc in REDUCTIONS:
    rule_for(method_of(_ufunc, "accumulate"), takes_out=True)(functools.partial(_accumulate, _ufunc))
rule_for(np.cumsum, np.ndarray.cumsum, np.generic.cumsum, takes_out=True)(functools.partial(_cumulative, np.add))
rule_for(np.cumprod, np.ndarray.cumprod, np.generic.cumprod, takes_out=True)(
    functools.partial(_cumulative, np.multiply)
)
