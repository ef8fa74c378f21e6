"""Sums the cotangents of the slices of one array."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from fuseops.graph import build, regions
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node, Update
from fuseops.scalar.table import OPS

MAX_PADDED = 4
"""The most slices whose cotangents are each padded with zeros. Each may take an array of its own."""
MIN_ELEMENTS = 4096
"""In a smaller array, the kernels that pad cost more than the passes that they save."""


def summed(whole: Node | None, parts: Sequence[tuple[Layout, Node]], layout: Layout, may_pad: bool) -> Node:
    """An array in a dense layout, which starts as `whole` or as zeros, and gets each part added in its window.

    Adding in place is fastest, unless the sum is differentiated again, which makes a copy of each write. `may_pad` is
    for that case.
    """
    if may_pad and (padded := _padded(parts, layout)):
        return functools.reduce(_add, [whole, *padded] if whole else padded)
    total = build.copy(whole or build.constant(0, parts[0][1].dtype), layout)
    for window, part in parts:
        total = build.update(total, [(window, _add(build.view(total, window), part))])
    return total


def _add(a: Node, b: Node) -> Node:
    return build.apply(OPS["add"], [a, b], b.dtype, build.result_layout((a.layout, b.layout), b.dtype.itemsize))


def _padded(parts: Sequence[tuple[Layout, Node]], layout: Layout) -> list[Node] | None:
    """The parts as whole arrays, if they are a few shifted slices, as in a stencil. Their sum then takes one pass."""
    if layout.size < MIN_ELEMENTS:
        return None
    sums: dict[Layout, Node] = {}
    for window, part in parts:
        sums[window] = _add(sums[window], part) if window in sums else part
        if len(sums) > MAX_PADDED or 2 * window.size < layout.size:
            return None
    padded = []
    for window, part in sums.items():
        if (rest := regions.uncovered(layout, [window])) is None:
            return None
        zeros = [(each, build.constant(0, part.dtype)) for each in rest]
        whole = build.update(build.empty(part.dtype, layout), [(window, part), *zeros])
        padded.append(Node(Update(whole.changes, is_padded=True), whole.args, whole.dtype, layout))
    return padded
