"""Spells out a short reduction as maps, where it would otherwise be stored as an array larger than any input.

A kernel folds one set of axes. In a nearest-neighbour search over 3-D points, unrolling the sum over the coordinates
lets the distances fuse into the search.
"""

from __future__ import annotations

import functools
import math

import numpy as np

from fuseops.fusion.domain import row_homes
from fuseops.fusion.partition import CHEAP, work_beneath
from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import Form, Node
from fuseops.scalar.reduction import SUM, Position

MAX_UNROLLED = 8
"""Each length is a kernel of its own, so there are few."""


def unroll_nested(nodes: list[Node], outputs: list[Node]) -> list[Node]:
    """The outputs, rebuilt."""
    chosen = _worth_unrolling(nodes) - set(outputs)
    if not chosen:
        return outputs
    new: dict[Node, Node] = {}
    for node in nodes:
        rebuilt = Node(node.form, node.detail, tuple(new[arg] for arg in node.args), node.dtype, node.layout)
        new[node] = _unrolled(rebuilt) if node in chosen else rebuilt if node.args else node
    return [new[output] for output in outputs]


def _worth_unrolling(nodes: list[Node]) -> set[Node]:
    largest = max((node.layout.size for node in nodes if node.form is Form.ARRAY), default=0)
    short = [node for node in nodes if node.form is Form.REDUCE and node.layout.size > largest]
    short = [node for node in short if _length(node) <= MAX_UNROLLED and not isinstance(node.op, Position)]
    if not short:
        return set()
    homes, work = row_homes(nodes), work_beneath(nodes)
    operands = [homes[arg.base] for node in nodes if node.form is Form.REDUCE for arg in node.args if arg.base in homes]
    folded_again = {domain for domain, window in operands if domain.is_per_row(window)}
    return {node for node in short if homes[node][0] in folded_again and work[node.args[0]] <= CHEAP}


def _length(node: Node) -> int:
    return math.prod(node.args[0].shape[axis] for axis in node.detail.axes)


def _unrolled(node: Node) -> Node:
    (operand,), (op, axes) = node.args, node.detail
    folded = operand.layout.transposed(axes)
    first = build.rows_of(operand.layout, axes, node.shape)
    offsets = (first.offset + int(np.dot(index, folded.strides)) for index in np.ndindex(folded.shape))
    terms = [build.view(operand, Layout(first.shape, first.strides, offset)) for offset in offsets]
    terms += [build.constant(0, node.dtype)] * (op is SUM)  # which makes -0.0 positive
    return functools.reduce(lambda a, b: build.apply(op.pairwise, [a, b], node.dtype, node.layout), terms)
