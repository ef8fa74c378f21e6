"""Makes the nodes of a scan: the loop that repeats a body, and its results."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

import numpy as np

from fuseops.graph import build
from fuseops.graph.freezing import freeze
from fuseops.graph.layout import Layout
from fuseops.graph.node import INPUT, POINT, Address, BodyNodes, Const, Iota, Item, Node, Parameter, Scan, View
from fuseops.graph.traversal import in_order, with_rule_operands
from fuseops.scalar.value import DType


def stand_in(dtype: DType, layout: Layout) -> Node:
    """An input of a body."""
    return Node(INPUT, (), dtype, layout)


def carry_like(node: Node) -> Node:
    """The stand-in for a carry that has a node's shape and dtype."""
    dtype = node.dtype.newbyteorder("=")
    return stand_in(dtype, Layout.dense(node.shape, dtype.itemsize))


def element_of(sequence: Node) -> Node:
    """The stand-in for what each round gets of a sequence, whose first axis is the rounds."""
    shape, strides, _ = sequence.layout
    return stand_in(sequence.dtype, Layout(shape[1:], strides[1:]))


def scan(
    rounds: int,
    carries: Mapping[Node, Node],
    sequences: Mapping[Node, Node],
    outputs: Sequence[Node],
    checks: Sequence[Node] = (),
    may_reorder: bool = False,
) -> Node:
    """The loop that computes `outputs` in each round. Those begin with the next carries.

    `carries` has the first value for each stand-in, and `sequences` the sequence for each element's. After the outputs,
    the carries that each round began with can be collected too.
    """
    results = [*outputs, *carries]
    captured, used = _captured([*results, *checks], {*carries, *sequences})
    elements = [node for node in sequences if node in used]
    inputs = [*carries, *elements, *captured]
    body = freeze([*results, *checks], inputs, cut=captured)[0]
    operands = (
        *(build.copy(first, carry.layout) for carry, first in carries.items()),
        *(sequences[node] for node in elements),
        *(build.copy(node, POINT) if type(node.kind) is Parameter else node for node in captured),
    )
    kind = Scan(body, rounds, len(carries), len(elements), len(checks), may_reorder, BodyNodes(inputs, results))
    return Node(kind, operands, np.dtype(float), POINT)


def _captured(outputs: list[Node], varying: set[Node]) -> tuple[dict[Node, None], set[Node]]:
    """The nodes that a body reads and that are the same in every round, and the set of all that it uses.

    The first are computed once, outside the loop.
    """
    for node in in_order(outputs, with_rules=True):
        if not varying.isdisjoint(with_rule_operands(node)) or node.is_fill:
            varying.add(node)
    captured: dict[Node, None] = {}
    stack, used = list(outputs), set()
    while stack:
        if (node := stack.pop()) not in used:
            used.add(node)
            if node in varying or isinstance(node.kind, View | Address | Const | Iota):
                stack += with_rule_operands(node)
            else:
                captured[node] = None
    return captured, used


def body_of(loop: Node) -> tuple[Scan, BodyNodes]:
    """The attributes and the body of a scan that has not been frozen."""
    assert isinstance(loop.kind, Scan) and loop.kind.nodes
    return loop.kind, loop.kind.nodes


def last(loop: Node, index: int) -> Node:
    """A carry after the last round."""
    carry = body_of(loop)[1].inputs[index]
    return Node(Item(index), (loop,), carry.dtype, carry.layout)


def collected(loop: Node, index: int, axis: int = 0, reverse: bool = False, order: list[int] | None = None) -> Node:
    """An output of every round, stacked along `axis`."""
    kind, body = body_of(loop)
    shape, dtype = body.outputs[index].shape, body.outputs[index].dtype.newbyteorder("=")
    layout = Layout.dense((*shape[:axis], kind.rounds, *shape[axis:]), dtype.itemsize, order)
    return Node(Item(index, by_rounds(layout, axis, reverse)), (loop,), dtype, layout)


def by_rounds(layout: Layout, axis: int, reverse: bool) -> Layout:
    """The window whose first axis is `axis`, in the order in which the rounds run."""
    others = (each for each in range(len(layout.shape)) if each != axis)
    return layout.flipped([axis] if reverse else []).transposed([axis, *others])
