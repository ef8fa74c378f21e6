"""The loops that a kernel sweeps, and whether a value can be computed inside them. This is legality, not cost."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import NamedTuple, TypeAlias

from fuseops.graph.layout import Layout, Shape, through
from fuseops.graph.node import Map, Node, Reduce, Store, folded_axes

Use: TypeAlias = tuple[Node, Layout]
"""A node that is no view, and the window on it that a domain's loops sweep."""


class Domain(NamedTuple):
    """Outer axes, which number the rows, and inner axes, over which reductions fold. A map has only outer axes."""

    outer: Shape
    inner: Shape = ()
    rows_adjacent: bool = True
    """Whether the inner axes are innermost in memory. Reductions that disagree on this should not share loops."""
    piece: int = 0
    """The number of a piece of a split map, from 1. Pieces of one shape do not share loops either."""

    @property
    def shape(self) -> Shape:
        return self.outer + self.inner

    def is_per_row(self, window: Layout) -> bool:
        """Whether the window has another element for each row, and the same one all along a row."""
        return all(window.strides[: len(self.outer)]) and not any(window.strides[len(self.outer) :])

    def covers(self, node: Node, window: Layout) -> bool:
        """Whether a kernel that stored `node` through the window would store each element once."""
        rank = len(self.outer) if self.is_per_row(window) else len(window.shape)
        swept = Layout(window.shape[:rank], window.strides[:rank], window.offset)
        return _in_memory_order(swept) == _in_memory_order(node.layout)


Placement: TypeAlias = tuple[Domain, Layout]
"""A domain, and the window in it through which a node is stored."""


def _in_memory_order(layout: Layout) -> Layout:
    return layout.transposed(layout.order()).squeezed()


def plain_placement(node: Node) -> Placement:
    """The placement of a node that is stored by one loop nest over its own memory, with nothing folded."""
    window = _in_memory_order(node.layout)
    return Domain(window.shape), window


def row_placements(nodes: list[Node]) -> dict[Node, Placement]:
    """The placement of each reduction, and of each map that takes a reduction's result in the same rows."""
    placements: dict[Node, Placement] = {}
    for node in nodes:
        if type(node.kind) is Reduce and node.layout.size:
            kept, folded = _split(node)
            result = node.layout.squeezed()
            outer = result.transposed(result.order())
            adjacent = abs(folded.strides[-1]) <= min(
                (abs(stride) for stride in kept.strides if stride), default=math.inf
            )
            domain = Domain(outer.shape, folded.shape, adjacent)
            placements[node] = domain, Layout(domain.shape, outer.strides + (0,) * len(folded.shape))
        elif type(node.kind) is Map or type(node.kind) is Store:
            _adopt(node, placements)
    return placements


def sibling_placements(
    nodes: list[Node], placements: dict[Node, Placement], is_costly: Callable[[Node], bool]
) -> dict[Node, Placement]:
    """Placements for the other maps that use a costly value which a reduction sweeps, as a loss's gradient does."""
    swept: dict[Node, Placement] = {}
    for node in reversed(nodes):
        if placement := placements.get(node) if type(node.kind) is Reduce else swept.get(node):
            for operand, window in operands(node, *placement) or ():
                if (
                    type(operand.kind) is Map
                    and not placement[0].is_per_row(window)
                    and placement[0].covers(operand, window)
                ):
                    swept.setdefault(operand, (placement[0], window))
    found = {node: placement for node, placement in swept.items() if is_costly(node)}
    for node in nodes if found else ():
        if type(node.kind) in (Map, Store) and node not in swept:
            _adopt(node, found)
    return found


def _adopt(node: Node, placements: dict[Node, Placement]) -> None:
    for arg in node.args:
        if arg.base in placements and (placement := _inherit(node, arg, placements[arg.base])):
            placements[node] = placement
            return


def _inherit(node: Node, arg: Node, placement: Placement) -> Placement | None:
    """The window on `node` that reads its operand just as the operand's own placement sweeps it."""
    domain, window = placement
    seen = arg.layout.broadcast(node.shape)
    axes = [axis for axis in node.layout.order() if node.shape[axis] > 1]
    per_row = len(axes) == len(domain.outer)
    strides = []
    swept = domain.outer if per_row else domain.shape
    for extent, stride in zip(swept, window.strides, strict=False):
        match = next((axis for axis in axes if (seen.shape[axis], seen.strides[axis]) == (extent, stride)), None)
        if match is None:
            return None
        axes.remove(match)
        strides.append(node.layout.strides[match])
    if axes or seen.offset or (per_row and not domain.is_per_row(window)):
        return None
    return domain, Layout(domain.shape, (*strides, *[0] * (len(domain.shape) - len(strides))))


def _split(node: Node, index: int = 0) -> tuple[Layout, Layout]:
    """An operand of a reduction: its kept axes, and its folded ones in the first operand's memory order."""
    axes, layout = folded_axes(node), node.args[index].layout
    kept = layout.transposed([axis for axis in range(len(layout.shape)) if axis not in axes]).squeezed()
    return kept, layout.transposed([axis for axis in node.args[0].layout.order() if axis in axes])


def operands(node: Node, domain: Domain, window: Layout) -> list[Use] | None:
    """What the domain's loops read to compute `window` on `node`, or None if they cannot compute it."""
    found = []
    for index, arg in enumerate(node.args):
        if type(node.kind) is Reduce:
            kept, folded = _split(node, index)
            if folded.shape != domain.inner or not domain.is_per_row(window):
                return None
            part = through(window, node.layout.squeezed(), kept)
            part = part and part._replace(strides=part.strides[: len(domain.outer)] + folded.strides)
        elif arg.shape:
            part = through(window, node.layout, arg.layout)
        else:
            part = Layout(window.shape, (0,) * len(window.shape), arg.layout.offset)
        if part is None:
            return None
        found.append((arg.base, part))
    return found
