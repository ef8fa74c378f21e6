"""Takes a sum over several axes in two stages, where the first can share the sweep of another reduction.

A loss and the gradients of its broadcast parameters then read the data once.
"""

from __future__ import annotations

from collections import defaultdict

from fuseops.graph import build
from fuseops.graph.layout import Layout, Shape
from fuseops.graph.node import Node, Reduce, folded_axes
from fuseops.graph.traversal import in_order, rewrite
from fuseops.scalar.reduction import SUM

MIN_FOLDED = 4
"""With fewer elements in each row of the first stage, its results are too many to be worth storing."""


def stage_sums(outputs: list[Node]) -> list[Node]:
    """The outputs, with a sum in two stages wherever another reduction folds some of the same axes."""
    folds: dict[Shape, set[tuple[int, ...]]] = defaultdict(set)
    for node in in_order(outputs):
        if type(node.kind) is Reduce and node.args[0].layout.size >= MIN_FOLDED * node.layout.size > 0:
            folds[node.args[0].shape].add(folded_axes(node))

    def rule(node: Node, args: list[Node]) -> Node:
        if node.op is not SUM or not (
            fewer := [a for a in folds.get(args[0].shape, ()) if set(a) < set(folded_axes(node))]
        ):
            return node.with_args(args)
        (operand,), first = args, max(fewer)
        shape = tuple(1 if axis in first else extent for axis, extent in enumerate(operand.shape))
        layout = Layout.dense(shape, node.dtype.itemsize, operand.layout.order())
        partial = build.reduce(SUM, [operand], first, node.dtype, layout)
        return build.reduce(SUM, [partial], folded_axes(node), node.dtype, node.layout)

    return rewrite(outputs, rule) if any(len(each) > 1 for each in folds.values()) else outputs
