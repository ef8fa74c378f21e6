"""Rules for sorting and partitioning. A short row goes through a network, and any other to NumPy's own routine."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fuseops.builder import elementwise, library, networks, writes
from fuseops.builder.arguments import axis_argument, coerced, require, settled
from fuseops.builder.builder import Builder
from fuseops.builder.models import model
from fuseops.builder.refusals import Unfused, leave_to_numpy, storable, supported
from fuseops.graph.layout import Layout
from fuseops.graph.primitives.rows import PARTITIONS, SORTS, as_table
from fuseops.proxies.operators import Function
from fuseops.rules.registry import rule_for
from fuseops.scalar.op import DTYPES
from fuseops.scalar.value import DType

LONGEST_NETWORK = 16
"""The longest row that a network sorts whole. The kernel has a load and a store for each element."""


def is_ordered(dtype: DType) -> bool:
    """Whether NumPy has a sort of its own for a dtype that kernels compute in. It has none for bfloat16."""
    return dtype.newbyteorder("=") in DTYPES if dtype.kind in "biuf" else False


def without_gaps(a: Any) -> Any:
    """The array, or a copy, with evenly spaced rows of adjacent elements."""
    is_ready = a.dtype.isnative and as_table(a.proxy_node.layout, a.dtype.itemsize)
    return a if is_ready else a.astype(supported(a.dtype), order="C")


def in_order_of(builder: Builder, x: Any, order: list[int]) -> Any:
    """A new array with the values of a result that nothing else holds, and with its axes in an order."""
    is_ready = not x.proxy_views and x.proxy_layout == Layout.dense(x.shape, x.dtype.itemsize, order)
    return x if is_ready else elementwise.copy(builder, x, x.dtype, order)


def _along(builder: Builder, a: Any, axis: object, on_rows: Function, on_miniature: Function) -> Any:
    """Apply a function of the last axis along any. `on_miniature` is NumPy's, and takes an array and its axis."""
    builder.refuse_checked()
    axis = settled(builder, axis)
    if not a.ndim or not a.size:
        raise Unfused("the array has no axes, or no elements")
    shaped = model(lambda small: on_miniature(small, axis), a)
    storable(shaped.dtype)
    a, axis = (a.reshape(-1), 0) if axis is None else (a, axis_argument(builder, axis, a.ndim))
    is_last = axis == a.ndim - 1
    found = on_rows(a) if is_last else np.moveaxis(on_rows(np.moveaxis(a, axis, -1)), -1, axis)
    return in_order_of(builder, found, shaped.order)


def sorted_rows(builder: Builder, a: Any, is_indirect: bool = False, is_stable: bool = False) -> Any:
    """`np.sort` or `np.argsort` along the last axis."""
    if not is_indirect and a.dtype.kind != "f":  # equal integers are alike, and the stable sort of bytes is a count
        is_stable = a.dtype.itemsize == 1
    is_fixed = is_indirect or (is_stable and a.dtype.kind == "f")
    if not is_fixed and networks.suits(builder, a, a.shape[-1], LONGEST_NETWORK):
        return _through_network(builder, a)
    return library.call(builder, SORTS[is_indirect, is_stable], [without_gaps(a)])


def _through_network(builder: Builder, a: Any) -> Any:
    network, length = networks.Network(builder, a, 1, skips_nan=True), int(a.shape[-1])
    missing = network.nan_count() if a.dtype.kind == "f" else None
    ordered = np.empty_like(a, supported(a.dtype))
    for rank in range(length):
        value = network.at(rank)
        ordered[..., rank] = value if missing is None else np.where(missing < length - rank, value, np.nan)
    return ordered


def _sort(
    function: Function, builder: Builder, a: object, axis: object = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    require("kind", kind, (None, "quicksort", "stable", "mergesort"))
    require("stable", stable, (None, False, True))
    is_stable = bool(stable) or kind in ("stable", "mergesort")
    return _along(
        builder,
        coerced(builder, a),
        axis,
        lambda rows: sorted_rows(builder, rows, function is np.argsort, is_stable),
        lambda small, axis: function(small, axis, kind, stable=stable),
    )


def _partition(function: Function, builder: Builder, a: object, kth: object, axis: object = -1) -> Any:
    """NumPy's own routine does every row, since the order on each side of a rank is its own."""
    ranks = coerced(builder, kth)
    if ranks.dtype.kind != "i" or ranks.ndim > 1 or not ranks.size:
        raise Unfused("its kth is fused only as one or more signed integers")

    def on_rows(rows: Any) -> Any:
        length, flat = builder.size("extent", rows.shape[-1]), ranks.astype(np.intp).reshape(-1)
        flat = np.where(flat < False, flat + length, flat)
        is_outside = flat.astype(np.uintp) >= length
        builder.defer_check(is_outside.any(), leave_to_numpy)
        operands = [rows.astype(supported(rows.dtype), copy=False), np.where(is_outside, False, flat)]
        return library.call(builder, PARTITIONS[function is np.argpartition], operands)

    return _along(builder, coerced(builder, a), axis, on_rows, lambda small, axis: function(small, 0, axis))


@rule_for(np.ndarray.sort, dtypes=is_ordered)
def _sort_in_place(builder: Builder, a: object, /, axis: object = -1, kind: Any = None, *, stable: Any = None) -> None:
    target = writes.claim(builder, a)
    axis = axis_argument(builder, axis, target.ndim)
    writes.assign(builder, target, _sort(np.sort, builder, a, axis, kind, stable=stable))


@rule_for(np.ndarray.partition, dtypes=is_ordered)
def _partition_in_place(builder: Builder, a: object, /, kth: object, axis: object = -1) -> None:
    target = writes.claim(builder, a)
    writes.assign(builder, target, _partition(np.partition, builder, a, kth, axis_argument(builder, axis, target.ndim)))


rule_for(np.sort, dtypes=is_ordered)(functools.partial(_sort, np.sort))
rule_for(np.argsort, np.ndarray.argsort, dtypes=is_ordered)(functools.partial(_sort, np.argsort))
rule_for(np.partition, dtypes=is_ordered)(functools.partial(_partition, np.partition))
rule_for(np.argpartition, np.ndarray.argpartition, dtypes=is_ordered)(functools.partial(_partition, np.argpartition))
