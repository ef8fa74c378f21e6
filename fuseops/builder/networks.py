"""Sorting networks: a short row is sorted by maps, one lane to a row, so that it fuses as any formula does."""

from __future__ import annotations

import functools
from collections.abc import Iterator
from typing import Any

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import supported
from fuseops.graph import build
from fuseops.graph.node import Node
from fuseops.proxies.proxy import Lazy
from fuseops.scalar.exchange import LOWER, UPPER
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.table import OPS, WHERE
from fuseops.scalar.value import BOOL

MIN_ROWS = 64
"""Fewer rows fill too few vectors to repay a kernel for their length."""


def suits(builder: Builder, a: Lazy, length: int, longest: int) -> bool:
    """Whether the rows of `a`, which have this length, are for a network. That has no gradient, and takes no halves."""
    is_plain = a.dtype.kind in "iu" or (a.dtype.kind == "f" and a.dtype.itemsize > 2 and not builder.is_differentiating)
    return is_plain and length <= longest and a.size >= MIN_ROWS * length


def comparators(count: int) -> Iterator[tuple[int, int]]:
    """The pairs of places of Batcher's odd-even merge sort, in order."""
    run = 1
    while run < count:
        gap = run
        while gap:
            for start in range(gap % run, count - gap, 2 * gap):
                for low in range(start, min(start + gap, count - gap)):
                    if low // (2 * run) == (low + gap) // (2 * run):
                        yield low, low + gap
            gap //= 2
        run *= 2


class Network:
    """The elements along the last `axes` of an array, in order. Only the comparators that a result needs are computed.

    NaN counts as infinity if the network `skips_nan`. Otherwise a row that has one is in no order.
    """

    def __init__(self, builder: Builder, a: Any, axes: int, skips_nan: bool) -> None:
        self._builder, self._dtype = builder, supported(a.dtype)
        terms = [a[(..., *index)] for index in np.ndindex(tuple(map(int, a.shape[-axes:])))]
        self._missing = [np.isnan(term) for term in terms] if a.dtype.kind == "f" else []
        if skips_nan and self._missing:
            terms = [np.where(missing, np.inf, term) for missing, term in zip(self._missing, terms, strict=True)]
        self._layout = build.result_layout((terms[0].proxy_node.layout,), self._dtype.itemsize)
        self._wires = wires = [build.cast(term.proxy_node, self._dtype) for term in terms]
        for low, high in comparators(len(wires)):
            wires[low], wires[high] = (self._apply(op, wires[low], wires[high]) for op in [LOWER, UPPER])

    def _apply(self, op: ScalarOp, *args: Node) -> Node:
        return build.apply(op, args, self._dtype, self._layout)

    def has_nan(self) -> Any:
        return functools.reduce(np.logical_or, self._missing)

    def nan_count(self) -> Any:
        """It is as wide as the elements, and so keeps their number of lanes."""
        return functools.reduce(np.add, (each.astype(f"i{self._dtype.itemsize}") for each in self._missing))

    def at(self, rank: Any) -> Any:
        """The element of a rank in each row. The rank is a plain number, or an array that broadcasts to the rows."""
        if type(rank) is int:
            return self._builder.lazy(build.copy(self._wires[rank], self._layout))
        dtype, found = np.dtype(f"i{self._dtype.itemsize}" if self._missing else np.intp), self._wires[0]
        ranks = elementwise.node_of(self._builder, rank, dtype)
        for place, wire in enumerate(self._wires[1:], 1):
            is_here = build.apply(OPS["equal"], [ranks, build.constant(place, dtype)], BOOL, ranks.layout.compacted(1))
            found = self._apply(WHERE, is_here, wire, found)
        return self._builder.lazy(build.copy(found, self._layout))
