"""Spells out the short axes of a Jacobian or a batch, so that each entry is a formula of its own.

An entry of a unit vector is then a constant, and all the work on its zeros drops out. What a case writes to a small
array and reads back never goes through memory, and the kernels run along the long axes alone.
"""

from __future__ import annotations

import itertools
import math
import operator
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from fuseops.graph import build, regions
from fuseops.graph.layout import Layout, through
from fuseops.graph.node import Annotation, Const, Iota, Map, Node, Reduce, RoundEnd, Update, View
from fuseops.graph.traversal import in_order
from fuseops.passes import lower, simplify
from fuseops.scalar.reduction import SUM, Position
from fuseops.scalar.slopes import UNIT

MAX_EXTENT, MAX_ENTRIES = 16, 40
"""The longest axis that is spelled out, and the most entries of one result, each of which is a kernel's store."""
MAX_TERMS = 8
"""A matrix product of no more is spelled out too."""
MAX_WINDOWS, MAX_OPERATIONS = 8000, 800
"""These bound the time that the pass takes, and the time to compile its result."""
MAX_IOTA = 256
"""A longer one holds a size, which must not be compiled in."""

_Use: TypeAlias = tuple[Node, Layout]
"""A node that is no view, and a window on it."""


class _Misfit(Exception):
    """The graph is better as it is."""


@dataclass(frozen=True)
class _Before:
    """The nodes that are older than some time, other than views."""

    time: int

    def __contains__(self, node: object) -> bool:
        return isinstance(node, Node) and node.time < self.time and type(node.kind) is not View


def spelled_out(outputs: Sequence[Node], since: int, long_axes: Sequence[int | None]) -> list[Node] | None:
    """The outputs in their dense layouts, or None if that gains nothing. No gradient may be taken of them.

    Only the nodes `since` some time are looked into. Each output may have one of the `long_axes`, whatever its length.
    """
    nodes = in_order(outputs, old := _Before(since))
    if len(nodes) > MAX_WINDOWS or not any(x.op is UNIT or type(x.kind) is Update for x in nodes if x not in old):
        return None
    try:
        entries = [[(node, x) for x in _entries(node.layout, a)] for node, a in zip(outputs, long_axes, strict=True)]
        speller = _Speller(outputs, old, [use for each in entries for use in each])
    except _Misfit:
        return None
    return [
        build.update(build.empty(node.dtype, node.layout), [(use[1], speller.value(use)) for use in each])
        for node, each in zip(outputs, entries, strict=True)
    ]


def _entries(layout: Layout, long_axis: int | None) -> list[Layout]:
    """The window on the long axes, at each index along the shortest."""
    short = [axis for axis, extent in enumerate(layout.shape) if axis != long_axis and extent <= MAX_EXTENT]
    short.sort(key=layout.shape.__getitem__)
    while math.prod(layout.shape[axis] for axis in short) > MAX_ENTRIES:
        short.pop()
    if not layout.size:
        raise _Misfit
    rest = layout.transposed([axis for axis in range(len(layout.shape)) if axis not in short])
    return [rest._replace(offset=offset) for offset in offsets(layout.transposed(sorted(short)))]


def offsets(layout: Layout) -> Iterator[int]:
    """That of each element, in C order."""
    for index in itertools.product(*map(range, layout.shape)):
        yield layout.offset + sum(map(operator.mul, index, layout.strides))


def _moving(window: Layout) -> Layout:
    """A window without the axes along which it stays at one element."""
    return window.transposed([axis for axis, stride in enumerate(window.strides) if stride and window.shape[axis] != 1])


def _on(operand: Node, window: Layout | None) -> _Use:
    if window is None:
        raise _Misfit
    return operand.base, window


class _Speller:
    """A node for each of some windows. They are handed down to the operands, and the values are then built upwards."""

    def __init__(self, outputs: Sequence[Node], old: _Before, uses: Sequence[_Use]) -> None:
        self._old, self._values = old, dict[_Use, Node]()
        self._interned: dict[Hashable, Node] = {}
        self._sums: dict[Node, Node] = {}
        """What takes the place of each small matrix product."""
        nodes = self._with_sums(outputs)
        self._derivatives = simplify.derivatives_among(nodes)
        wanted: dict[Node, dict[Layout, list[_Use] | None]] = defaultdict(dict)
        for node, window in uses:
            wanted[node][_moving(window)] = None
        count = 0
        for node in reversed(nodes):
            for window in wanted.get(node, ()):
                wanted[node][window] = reads = self._reads(node, window)
                for operand, part in reads or ():
                    wanted[operand][_moving(part)] = None
                if (count := count + 1) > MAX_WINDOWS:
                    raise _Misfit
        if not any(any(wanted[x].values()) for x in wanted if x.op is UNIT or type(x.kind) is Update):
            raise _Misfit
        for node in nodes:
            for window, reads in wanted.get(node, {}).items():
                self._values[node, window] = self._intern(self._computed(node, window, reads))
        made = in_order(list(map(self.value, uses)), set(nodes))
        if sum(node.is_operation for node in {*made} - {*nodes}) > MAX_OPERATIONS:
            raise _Misfit

    def _with_sums(self, outputs: Sequence[Node]) -> list[Node]:
        """The nodes beneath the outputs, operands first, with those of a sum before each small product."""
        found: dict[Node, None] = {}
        for node in in_order(outputs, self._old):
            if node not in self._old and (total := lower.as_sum(node, MAX_TERMS)):
                self._sums[node] = total
                found |= dict.fromkeys(in_order([total], found))
            found[node] = None
        return list(found)

    def value(self, use: _Use) -> Node:
        """It has the window's shape, or no axes."""
        node, window = use
        found = self._values[node, moving := _moving(window)]
        if not found.shape or moving.shape == window.shape:
            return found
        own = iter(found.layout.strides)
        strides = tuple(next(own) if stride and n != 1 else 0 for n, stride in zip(*window[:2], strict=True))
        return self._intern(build.view(found, Layout(window.shape, strides, found.layout.offset)))

    def _intern(self, node: Node) -> Node:
        if node.is_input:
            return node
        return self._interned.setdefault((node.kind, node.args, node.dtype, node.layout), node)

    def _reads(self, node: Node, window: Layout) -> list[_Use] | None:
        """What a window on a node is computed from, or None if it is read from the node as it is."""
        kind = node.kind
        if node in self._old or not node.args:
            return None
        if node in self._sums:
            return [(self._sums[node], window)]
        if isinstance(kind, Annotation) and not (type(kind) is RoundEnd and kind.is_long()):
            return [_on(node.args[0], through(window, node.layout, node.args[0].layout))]
        if type(kind) is Map:
            still = Layout(window.shape, (0,) * len(window.shape))
            return [
                _on(x, through(window, node.layout, x.layout) if x.shape else still._replace(offset=x.layout.offset))
                for x in node.args
            ]
        if type(kind) is Update:
            return [_written(node, window)]
        if type(kind) is Reduce and len(node.args) == 1 and not isinstance(kind.op, Position):
            return _terms(node, kind, window)
        assert type(kind) is not View
        if node in self._derivatives:
            raise _Misfit
        return None

    def _computed(self, node: Node, window: Layout, reads: list[_Use] | None) -> Node:
        kind = node.kind
        if reads is None:
            if type(kind) is Iota and not window.shape and node.layout.size <= MAX_IOTA:
                return build.constant(int(window.offset), node.dtype)
            return node if type(kind) is Const else build.view(node, window)
        args = list(map(self.value, reads))
        if type(kind) is Reduce:
            return self._total(node, kind, window, reads[0][1], args)
        if type(kind) is not Map:
            return args[0]
        if node.op is UNIT and window.shape:
            raise _Misfit
        return self._map(node, kind, args, window)

    def _map(self, node: Node, kind: Map, args: list[Node], window: Layout) -> Node:
        layout = Layout.dense(window.shape if any(arg.shape for arg in args) else (), node.dtype.itemsize)
        plain = Node(kind, tuple(args), node.dtype, layout)
        if not simplify.is_folded(plain):
            return plain
        return simplify.folded(kind.op, args, node.dtype, layout, node in self._derivatives)

    def _total(self, node: Node, kind: Reduce, window: Layout, read: Layout, terms: list[Node]) -> Node:
        """The short axes are folded first, and then any long ones."""
        total, *others = terms
        axes = tuple(range(len(window.shape), len(read.shape)))
        if kind.op is SUM and not axes:  # which makes -0.0 positive
            others.append(self._intern(build.constant(0, node.dtype)))
        for term in others:
            total = self._intern(self._map(node, Map(kind.op.pairwise), [total, term], read))
        if not axes or (build.number_of(total) == 0 and node in self._derivatives):
            return total
        if type(total.kind) is Const:
            total = build.copy(total, total.layout)
        layout = Layout.dense(window.shape, node.dtype.itemsize)
        return Node(Reduce(kind.op, axes), (build.spread(total, read.shape),), node.dtype, layout)


def _written(update: Node, window: Layout) -> _Use:
    """Where a window on a new version of an array gets its values, which must be one place."""
    for place, value in zip(update.changes, update.args[1:], strict=True):
        if inner := through(window, place, value.layout):
            return value.base, inner
    if any(regions.overlaps(place, window) for place in update.changes):
        raise _Misfit
    return update.args[0], window


def _terms(node: Node, kind: Reduce, window: Layout) -> list[_Use]:
    """A window on the operand for each index along the short folded axes. The long ones follow the window's own."""
    (operand,) = node.args
    layout = operand.layout
    _, first = _on(operand, through(window, node.layout, build.rows_of(layout, kind.axes, node.shape)))
    short = [axis for axis in kind.axes if layout.shape[axis] <= MAX_EXTENT]
    if math.prod(layout.shape[axis] for axis in short) > MAX_EXTENT:
        short = []
    rest = layout.transposed([axis for axis in kind.axes if axis not in short])
    starts = offsets(layout.transposed(short)._replace(offset=first.offset))
    return [(operand.base, Layout(first.shape + rest.shape, first.strides + rest.strides, start)) for start in starts]
