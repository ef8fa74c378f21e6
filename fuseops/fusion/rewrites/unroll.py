"""Spells out a short reduction as maps, in the cases where a loop over it is the slower way.

A kernel folds one set of axes, so in a search for the nearest of some 3-D points all the distances would be stored,
unless the sum over the coordinates is unrolled. And a window such as that of 2 x 2 pooling has no axis worth a loop.
A stream has no fold at all, so the distances of which a histogram is taken would be stored too.
"""

from __future__ import annotations

import functools
import math
import operator

import numpy as np

from fuseops.fusion.domain import row_placements
from fuseops.fusion.partition import CHEAP, work_beneath
from fuseops.graph import build
from fuseops.graph.layout import Layout, merged
from fuseops.graph.node import Input, Node, Reduce, folded_axes, streams_of
from fuseops.graph.traversal import in_order, rewrite, through_maps
from fuseops.scalar.reduction import SUM, Position

MAX_NESTED, MAX_WINDOW = 8, 16
"""The most elements that are unrolled. Each count is a kernel of its own, so there are few."""


def unroll_short(outputs: list[Node]) -> list[Node]:
    """The outputs, rebuilt if anything is unrolled."""
    nodes = in_order(outputs)
    short = [node for node in nodes if type(node.kind) is Reduce and node.layout.size and _length(node) <= MAX_WINDOW]
    if not short:
        return outputs
    work = work_beneath(nodes)
    short = [node for node in short if not isinstance(node.op, Position)]
    cheap = [node for node in short if work[node.args[0]] <= CHEAP]
    large = _large(nodes, set(short) - set(outputs))
    streamed = through_maps(nodes, streams_of) if large else set()
    chosen = {*filter(_is_window, cheap), *_nested(nodes, large.intersection(cheap)), *large & streamed}
    return rewrite(outputs, lambda node, args: _unrolled(node, *args) if node in chosen else node.with_args(args))


def _is_window(node: Node) -> bool:
    folded = node.args[0].layout.transposed(folded_axes(node))
    return node.layout.size > MAX_WINDOW and len(merged([folded.transposed(folded.order())])[0].shape) > 1


def _large(nodes: list[Node], short: set[Node]) -> set[Node]:
    """The reductions of a few elements that are larger than any input."""
    largest = max((node.layout.size for node in nodes if type(node.kind) is Input), default=0)
    return {node for node in short if node.layout.size > largest and _length(node) <= MAX_NESTED}


def _nested(nodes: list[Node], large: set[Node]) -> list[Node]:
    """The reductions that feed another."""
    placements = row_placements(nodes)
    operands = [
        placements[arg.base]
        for node in nodes
        if type(node.kind) is Reduce
        for arg in node.args
        if arg.base in placements
    ]
    folded_again = {domain for domain, window in operands if domain.is_per_row(window)}
    return [node for node in large if placements[node][0] in folded_again]


def _length(node: Node) -> int:
    return math.prod(node.args[0].shape[axis] for axis in folded_axes(node))


def _unrolled(node: Node, operand: Node) -> Node:
    assert isinstance(node.kind, Reduce)
    op, axes = node.kind.op, node.kind.axes
    folded = operand.layout.transposed(axes)
    first = build.rows_of(operand.layout, axes, node.shape)
    offsets = (first.offset + sum(map(operator.mul, index, folded.strides)) for index in np.ndindex(folded.shape))
    terms = [build.view(operand, Layout(first.shape, first.strides, offset)) for offset in offsets]
    terms += [build.constant(0, node.dtype)] * (op is SUM)  # which makes -0.0 positive
    return functools.reduce(lambda a, b: build.apply(op.pairwise, [a, b], node.dtype, node.layout), terms)
