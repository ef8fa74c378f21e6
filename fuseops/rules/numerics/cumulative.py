"""Rules for the running totals. Each is a scan, so on the CPU it adds in NumPy's order."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.builder.arguments import coerced, settled
from fuseops.builder.builder import Builder
from fuseops.builder.models import model
from fuseops.builder.refusals import check_cast, real_or_complex, storable, unsupported
from fuseops.graph import build, scans
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node
from fuseops.proxies.operators import method_of
from fuseops.proxies.proxy import Lazy
from fuseops.rules.registry import rule_for
from fuseops.scalar.reduction import REDUCTIONS
from fuseops.scalar.table import OPS, WHERE
from fuseops.scalar.value import BOOL, DType


def _accumulate(ufunc: np.ufunc, builder: Builder, a: Any, axis: Any = 0, dtype: Any = None) -> Any:
    builder.refuse_checked()
    a, (axis, dtype) = coerced(builder, a), settled(builder, (axis, dtype))
    shaped = model(lambda small: ufunc.accumulate(small, axis, dtype), a)
    axis, dtype = normalize_axis_index(axis, a.ndim), storable(shaped.dtype)
    check_fold(ufunc, a.dtype, dtype)
    if not a.size:
        return a.astype(dtype)
    if ufunc is np.multiply and dtype.kind == "c":
        return _complex_products(builder, a.astype(dtype, copy=False), axis, shaped.order)
    call = running_total(builder, ufunc, a, axis, dtype, shaped.order)
    return builder.lazy(scans.collected(call, 1, axis, order=shaped.order))


def check_fold(ufunc: np.ufunc, given: DType, dtype: DType) -> None:
    """Raises Unfused unless a ufunc folds such elements in a dtype. Of complex numbers, that is sums and products."""
    check_cast(given, dtype)
    if dtype.kind == "c" and ufunc not in (np.add, np.multiply):
        raise unsupported(dtype)


def _complex_products(builder: Builder, a: Any, axis: int, order: list[int]) -> Lazy:
    """The first element is taken as it is, since a complex 1 is no identity: times an infinity it gives NaN."""
    builder.settle(a.proxy_storage)
    element = scans.element_of(sequence := build.view(a.proxy_node, scans.by_rounds(a.proxy_layout, axis, False)))
    carry, has_begun = _carry(element, a.dtype, axis, order), _carry(element, BOOL, axis, order)
    product = build.apply(OPS["multiply"], [carry, element], a.dtype, carry.layout)
    total = build.apply(WHERE, [has_begun, product, element], a.dtype, carry.layout)
    firsts = {carry: build.constant(1, a.dtype), has_begun: build.constant(False, BOOL)}
    nexts = [total, build.copy(build.constant(True, BOOL), has_begun.layout)]
    call = scans.scan(a.shape[axis], firsts, {element: sequence}, [*nexts, total])
    return builder.lazy(scans.collected(call, len(nexts), axis, order=order))


def _carry(element: Node, dtype: DType, axis: int, order: list[int]) -> Node:
    """The stand-in for a total along an axis, with the other axes in memory as in `order`."""
    rest = [each - (each > axis) for each in order if each != axis]
    return scans.stand_in(dtype, Layout.dense(element.shape, dtype.itemsize, rest))


def running_total(builder: Builder, ufunc: np.ufunc, a: Any, axis: int, dtype: DType, order: list[int]) -> Node:
    """The scan that folds `a` along an axis. Its carry is the total, with the other axes in memory as in `order`."""
    builder.settle(a.proxy_storage)
    node, start = a.proxy_node, build.constant(REDUCTIONS[ufunc].neutral(dtype), dtype)
    element = scans.element_of(sequence := build.view(node, scans.by_rounds(node.layout, axis, False)))
    carry = _carry(element, dtype, axis, order)
    total = build.apply(REDUCTIONS[ufunc].pairwise, [carry, build.cast(element, dtype)], dtype, carry.layout)
    return scans.scan(a.shape[axis], {carry: start}, {element: sequence}, [total, total], may_reorder=True)


def _cumulative(ufunc: np.ufunc, builder: Builder, a: object, axis: object = None, dtype: object = None) -> Any:
    a = coerced(builder, a)
    return _accumulate(
        ufunc, builder, a.ravel() if axis is None or not a.ndim else a, 0 if axis is None else axis, dtype
    )


for _ufunc in REDUCTIONS:
    rule_for(method_of(_ufunc, "accumulate"), dtypes=real_or_complex, takes_out=True)(
        functools.partial(_accumulate, _ufunc)
    )
rule_for(np.cumsum, np.ndarray.cumsum, np.generic.cumsum, dtypes=real_or_complex, takes_out=True)(
    functools.partial(_cumulative, np.add)
)
rule_for(np.cumprod, np.ndarray.cumprod, np.generic.cumprod, dtypes=real_or_complex, takes_out=True)(
    functools.partial(_cumulative, np.multiply)
)
