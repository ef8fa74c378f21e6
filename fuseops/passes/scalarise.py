"""Spells out a scan over a few numbers, with a carry for each. A batch of those is then a single kernel."""

from __future__ import annotations

import itertools

from fuseops.graph import build, scans
from fuseops.graph.layout import Layout
from fuseops.graph.node import POINT, Alias, Const, Iota, Item, Map, Node, RoundEnd, Update, View
from fuseops.graph.traversal import in_order
from fuseops.passes.spell_out import offsets

MAX_ELEMENTS = 16
"""The most that an array of the step may have. More would not fit in the registers."""
MAX_OPERATIONS = 1000
"""The most scalar operations in a step, which bounds the time to compile it."""


def _is_spelled_out(node: Node) -> bool:
    kind = node.kind
    is_known = isinstance(kind, Map | Update | View | Alias | Const | Iota)
    return (is_known or (type(kind) is RoundEnd and not kind.is_long())) and 0 < node.layout.size <= MAX_ELEMENTS


def suits(loop: Node) -> bool:
    """Whether a scan carries a small array, and its step only has maps, views and writes of such arrays."""
    scan, (inputs, results) = scans.body_of(loop)
    given, carries = set(inputs), inputs[: scan.carries]
    if not any(carry.shape for carry in carries) or not all(0 < x.layout.size <= MAX_ELEMENTS for x in results):
        return False
    nodes = [node for node in in_order(results, given) if node not in given]
    if scan.checks or not all(map(_is_spelled_out, nodes)):
        return False
    return sum(node.layout.size for node in nodes if type(node.kind) is Map and not node.is_cast) <= MAX_OPERATIONS


class Scalarised:
    """The scan, with an output for each element of each of its own."""

    def __init__(self, loop: Node) -> None:
        scan, (inputs, results) = scans.body_of(loop)
        self._elements: dict[Node, dict[int, Node]] = {}
        """For each array of the step, its elements by their offsets."""
        carries: dict[Node, Node] = {}
        for carry, first in zip(inputs[: scan.carries], loop.args, strict=False):
            self._keep(carry, stand_ins := [scans.stand_in(carry.dtype, POINT) for _ in range(carry.layout.size)])
            carries |= dict(zip(stand_ins, self._of(first), strict=True))
        for node in in_order(results, given := set(inputs)):
            if node not in given and node.is_operation:
                self._spell_out(node)
        outputs = [element for result in results[: len(results) - scan.carries] for element in self._of(result)]
        sequences = list(zip(inputs, loop.args, strict=True))[scan.carries : scan.carries + scan.sequences]
        self._loop = scans.scan(scan.rounds, carries, dict(sequences), outputs)
        self._starts = [0, *itertools.accumulate(int(result.layout.size) for result in results)]

    def item(self, node: Node, kind: Item) -> Node:
        """One of the first scan's results, put together from the elements."""
        start, timed = self._starts[kind.output], kind.timed
        if timed is None:
            places = enumerate(offsets(node.layout), start)
            pieces = [(Layout((), (), at), scans.last(self._loop, index)) for index, at in places]
        else:
            shape, strides, offset = timed
            places = enumerate(offsets(Layout(shape[1:], strides[1:], offset)), start)
            pieces = [(Layout(shape[:1], strides[:1], at), scans.collected(self._loop, index)) for index, at in places]
        return build.update(build.empty(node.dtype, node.layout), pieces)

    def _keep(self, node: Node, elements: list[Node]) -> None:
        self._elements[node] = dict(zip(map(int, offsets(node.layout)), elements, strict=True))

    def _of(self, node: Node) -> list[Node]:
        """A node's elements, in C order."""
        if (known := self._elements.get(node.base)) is not None:
            return [known[int(at)] for at in offsets(node.layout)]
        return [build.view(node, Layout((), (), at)) for at in offsets(node.layout)]

    def _spell_out(self, node: Node) -> None:
        kind, count = node.kind, int(node.layout.size)
        if type(kind) is Map:
            columns = (self._of(arg) * (1 if arg.shape else count) for arg in node.args)
            self._keep(node, [Node(kind, args, node.dtype, POINT) for args in zip(*columns, strict=True)])
            return
        self._keep(node, self._of(node.args[0]))
        for window, value in zip(node.changes, node.args[1:], strict=True):
            self._elements[node] |= dict(zip(map(int, offsets(window)), self._of(value), strict=True))
