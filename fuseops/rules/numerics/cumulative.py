"""Rules for the running totals. Each is a scan, so it adds in NumPy's order."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.builder.arguments import coerced, settled
from fuseops.builder.builder import Builder
from fuseops.builder.models import model
from fuseops.builder.refusals import storable
from fuseops.graph import build, scans
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node
from fuseops.proxies.operators import method_of
from fuseops.rules.registry import rule_for
from fuseops.scalar.reduction import REDUCTIONS
from fuseops.scalar.value import DType


def _accumulate(ufunc: np.ufunc, builder: Builder, a: Any, axis: Any = 0, dtype: Any = None) -> Any:
    builder.refuse_checked()
    a, (axis, dtype) = coerced(builder, a), settled(builder, (axis, dtype))
    shaped = model(lambda small: ufunc.accumulate(small, axis, dtype), a)
    axis, dtype = normalize_axis_index(axis, a.ndim), storable(shaped.dtype)
    if not a.size:
        return a.astype(dtype)
    call = running_total(builder, ufunc, a, axis, dtype, shaped.order)
    return builder.lazy(scans.collected(call, 1, axis, order=shaped.order))


def running_total(builder: Builder, ufunc: np.ufunc, a: Any, axis: int, dtype: DType, order: list[int]) -> Node:
    """The scan that folds `a` along an axis. Its carry is the total, with the other axes in memory as in `order`."""
    builder.settle(a.proxy_storage)
    start = -0.0 if ufunc is np.add and dtype.kind == "f" else REDUCTIONS[ufunc].identity([dtype])[0]
    element = scans.element_of(sequence := build.view(a.proxy_node, scans.by_rounds(a.proxy_layout, axis, False)))
    order = [each - (each > axis) for each in order if each != axis]
    carry = scans.stand_in(dtype, Layout.dense(element.shape, dtype.itemsize, order))
    total = build.apply(REDUCTIONS[ufunc].pairwise, [carry, build.cast(element, dtype)], dtype, carry.layout)
    return scans.scan(a.shape[axis], {carry: build.constant(start, dtype)}, {element: sequence}, [total, total])


def _cumulative(ufunc: np.ufunc, builder: Builder, a: object, axis: object = None, dtype: object = None) -> Any:
    a = coerced(builder, a)
    return _accumulate(
        ufunc, builder, a.ravel() if axis is None or not a.ndim else a, 0 if axis is None else axis, dtype
    )


for _ufunc in REDUCTIONS:
    rule_for(method_of(_ufunc, "accumulate"), takes_out=True)(functools.partial(_accumulate, _ufunc))
rule_for(np.cumsum, np.ndarray.cumsum, np.generic.cumsum, takes_out=True)(functools.partial(_cumulative, np.add))
rule_for(np.cumprod, np.ndarray.cumprod, np.generic.cumprod, takes_out=True)(
    functools.partial(_cumulative, np.multiply)
)
