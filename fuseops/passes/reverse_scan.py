"""The gradient of a scan is another, which runs backwards over the carries that each round began with."""

from __future__ import annotations

from collections.abc import Callable, Mapping

from fuseops.builder.builder import Builder, ScanStep
from fuseops.graph import build, scans
from fuseops.graph.interning import unannotated
from fuseops.graph.node import Node
from fuseops.scalar.table import OPS

Backward = Callable[[list[Node], list[tuple[Node, Node | None]]], list[Node | None]]
"""From some leaves, and the cotangents of some nodes, to those of the leaves."""


def reverse_scan(
    builder: Builder, call: Node, gradients: Mapping[int, Node], requires_grad: Mapping[Node, bool], backward: Backward
) -> list[tuple[Node, Node]]:
    """Each operand of the call with its cotangent, given those of the outputs. The rounds are their first axis."""
    scan, (inputs, results) = scans.body_of(call)
    count, operands = scan.carries, dict(zip(inputs, call.args, strict=True))
    firsts, rows, captured = inputs[:count], inputs[count : count + scan.sequences], inputs[count + scan.sequences :]

    # The backward step reads the forward one's stand-ins as sequences, from the last round to the first.
    step = ScanStep(scan.rounds, builder.step)
    for index, carry in enumerate(firsts):
        if unannotated(results[index]) is carry and 1 not in carry.shape:  # it never changes, so it is not stored
            step.sequences[carry] = build.spread(operands[carry], (scan.rounds, *carry.shape))
        else:
            order = [0, *(axis + 1 for axis in carry.layout.order())]
            step.sequences[carry] = _backwards(scans.collected(call, len(results) - count + index, order=order))
    step.sequences |= {node: _backwards(operands[node]) for node in rows}

    # It carries the cotangents of the float carries, and sums those of what is captured. The elements' are collected.
    states = [index for index, carry in enumerate(firsts) if carry.dtype.kind in "fc"]
    sums = [node for node in captured if requires_grad.get(operands[node])]
    elements = [node for node in rows if requires_grad.get(operands[node])]
    carries = {scans.carry_like(firsts[i]): gradients.get(i) or build.zeros_like(firsts[i]) for i in states}
    seeds: list[tuple[Node, Node | None]] = [(results[i], carry) for i, carry in zip(states, carries, strict=True)]
    seeds += [(results[i], step.element(_backwards(g))) for i, g in gradients.items() if i >= count]
    totals = {scans.carry_like(node): build.zeros_like(node) for node in sums}
    leaves = [*(firsts[i] for i in states), *sums, *elements]
    with builder.running(step):
        outputs = [found or build.zeros_like(leaf) for leaf, found in zip(leaves, backward(leaves, seeds), strict=True)]
    for index, total in enumerate(totals, len(states)):
        outputs[index] = build.apply(OPS["add"], [total, outputs[index]], total.dtype, total.layout)

    back = scans.scan(scan.rounds, carries | totals, step.sequences, outputs, step.checks, scan.may_reorder)
    found = [scans.last(back, i) for i in range(len(states) + len(sums))]
    found += [scans.collected(back, i, reverse=True) for i in range(len(found), len(leaves))]
    return [(operands[leaf], cotangent) for leaf, cotangent in zip(leaves, found, strict=True)]


def _backwards(sequence: Node) -> Node:
    return build.view(sequence, sequence.layout.flipped([0]))
