"""The gradient of a scan is another, which runs backwards over the carries that each round began with."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node, unmarked
from fuseops.scalar.table import OPS
from fuseops.trace.arrays import scans
from fuseops.trace.tracer import Tracer

Backward = Callable[[list[Node], list[tuple[Node, Node | None]]], list[Node | None]]
"""From some leaves, and the cotangents of some nodes, to those of the leaves."""


def cotangents(
    tracer: Tracer, call: Node, gradients: Mapping[int, Node], requires_grad: Mapping[Node, bool], backward: Backward
) -> list[tuple[Node, Node]]:
    """Each operand of the call with its cotangent, given those of the outputs. The rounds are their first axis."""
    scan = call.detail.scan
    count = len(scan.carries)
    operands = dict(zip([*scan.carries, *scan.elements, *scan.captured], call.args, strict=True))

    # The backward step reads the forward one's stand-ins as sequences, from the last round to the first.
    step = scans.Step(tracer, scan.rounds)
    for index, carry in enumerate(scan.carries):
        if unmarked(scan.outputs[index]) is carry and 1 not in carry.shape:  # it never changes, so it is not stored
            step.sequences[carry] = build.spread(operands[carry], (scan.rounds, *carry.shape))
        else:
            step.sequences[carry] = _backwards(scans.collected(call, len(scan.outputs) - count + index))
    step.sequences |= {node: _backwards(operands[node]) for node in scan.elements}

    # It carries the cotangents of the float carries, and sums those of what is captured. The elements' are collected.
    states = [index for index, carry in enumerate(scan.carries) if carry.dtype.kind == "f"]
    sums = [node for node in scan.captured if requires_grad.get(operands[node])]
    elements = [node for node in scan.elements if requires_grad.get(operands[node])]
    carries = {scans.carry_like(scan.carries[i]): gradients.get(i) or _zero(scan.carries[i]) for i in states}
    seeds: list[tuple[Node, Node | None]] = [(scan.outputs[i], carry) for i, carry in zip(states, carries, strict=True)]
    seeds += [(scan.outputs[i], step.element(_backwards(g))) for i, g in gradients.items() if i >= count]
    totals = {scans.carry_like(node): _zero(node) for node in sums}
    leaves = [*(scan.carries[i] for i in states), *sums, *elements]
    with step.running():
        outputs = [found or _zero(leaf) for leaf, found in zip(leaves, backward(leaves, seeds), strict=True)]
    for index, total in enumerate(totals, len(states)):
        outputs[index] = build.apply(OPS["add"], [total, outputs[index]], total.dtype, total.layout)

    back = scans.repeated(step, carries | totals, outputs)
    found = [scans.last(back, i) for i in range(len(states) + len(sums))]
    found += [scans.collected(back, i, reverse=True) for i in range(len(found), len(leaves))]
    return [(operands[leaf], cotangent) for leaf, cotangent in zip(leaves, found, strict=True)]


def _backwards(sequence: Node) -> Node:
    return build.view(sequence, sequence.layout.flipped([0]))


def _zero(like: Node) -> Node:
    dtype = like.dtype.newbyteorder("=")
    return build.copy(build.constant(0, dtype), Layout.dense(like.shape, dtype.itemsize))
