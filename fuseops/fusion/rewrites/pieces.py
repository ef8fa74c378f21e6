"""Splits a map where an operand that was put together from pieces has its seams, so that the operand is never stored.

`roll(x, 1) + x` becomes two pieces that each read `x` directly. They are launches of one kernel.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterable

from fuseops.fusion.rewrites import writes
from fuseops.graph import build, regions
from fuseops.graph.layout import Layout
from fuseops.graph.node import Map, Node, Update
from fuseops.graph.regions import Box, Interval
from fuseops.graph.traversal import in_order, rewrite, through_maps
from fuseops.scalar.exchange import LOWER, UPPER
from fuseops.scalar.memory import EMPTY

MAX_PARTS = 27
"""A volume with a seam at each face has this many."""
MIN_ELEMENTS_PER_PART = 512
"""With fewer, on average, the launches cost more than storing the operand does."""
MIN_ROW = 32
"""A seam across shorter rows would have each part read every cache line."""

Seams = tuple[list[int], ...]
"""For each axis, the indices at which a piece begins or ends, in order."""


def split_at_seams(outputs: list[Node]) -> list[Node]:
    """The outputs, with a map for each piece wherever splitting one is worthwhile.

    A sorting network is not split: it dwarfs storing its operand, and each piece would be long to compile.
    """
    nodes = in_order(outputs)
    seams: dict[Node, Seams] = {}
    roots = set(outputs)
    compared = through_maps(nodes, lambda node: node.args if node.op in (LOWER, UPPER) else ())
    for node in nodes:
        found = [seams.get(arg) or _seams_of(arg) for arg in node.args if arg.shape] if type(node.kind) is Map else []
        joined = tuple(_distinct(itertools.chain(*cuts)) for cuts in zip(*filter(None, found), strict=True))
        if joined and _is_worthwhile(node, joined) and compared.isdisjoint(node.args):
            seams[node] = joined
        else:
            roots.update(node.args)
    if not seams:
        return outputs
    inner: dict[Node, int] = {}
    """The maps with seams, numbered with operands first."""

    def rule(node: Node, args: list[Node]) -> Node:
        new = node.with_args(args)
        if node not in seams:
            return new
        inner[new] = len(inner)
        if node not in roots:
            return new
        boxes = itertools.product(*(itertools.starmap(Interval, itertools.pairwise(cuts)) for cuts in seams[node]))
        maps = _beneath(new, inner)
        pieces = [(regions.part(new.layout, box), _restricted(maps, box)) for box in boxes]
        return build.update(build.empty(new.dtype, new.layout), pieces, is_split=True)

    return rewrite(outputs, rule)


def _seams_of(operand: Node) -> Seams | None:
    """Where a box of an array changes from piece to piece, if each piece is a window on memory or a constant."""
    base, window = operand.base, operand.layout
    if type(base.kind) is not Update or base.args[0].op is not EMPTY:
        return None
    if not (base.kind.is_padded or all(map(_is_at_hand, base.args[1:]))):
        return None
    own = regions.box_of(window, base.layout) if window.size and window.strides == base.layout.strides else None
    boxes = [regions.box_of(piece, base.layout) for piece in base.changes]
    if own is None or None in boxes:
        return None
    return tuple(
        _distinct([0, at.length, *(x - at.start for box in boxes if box for x in box[axis] if at.start <= x < at.stop)])
        for axis, at in enumerate(own)
    )


def _distinct(indices: Iterable[int]) -> list[int]:
    return [index for index, _ in itertools.groupby(sorted(indices))]


def _is_at_hand(value: Node) -> bool:
    """A piece that is computed is better stored where it belongs, unless that is for the array's other users."""
    return type(value.kind) is not Map or not any(arg.shape for arg in value.args)


def _is_worthwhile(node: Node, seams: Seams) -> bool:
    parts, last = math.prod(len(cuts) - 1 for cuts in seams), node.layout.order()[-1]
    in_long_rows = len(seams[last]) == 2 or node.shape[last] >= MIN_ROW
    return in_long_rows and parts <= min(MAX_PARTS, node.layout.size // MIN_ELEMENTS_PER_PART)


def _beneath(root: Node, among: dict[Node, int]) -> list[Node]:
    """The maps with seams that `root` is computed from, and then `root`."""
    needed, stack = {root}, [root]
    while stack:
        new = {arg for arg in stack.pop().args if arg in among} - needed
        needed |= new
        stack += new
    return sorted(needed, key=among.__getitem__)


def _restricted(maps: list[Node], box: Box) -> Node:
    """The last of the maps, for one box only."""
    new: dict[Node, Node] = {}
    for node in maps:
        args = [
            new.get(arg) or (writes.read(arg.base, regions.part(arg.layout, box)) if arg.shape else arg)
            for arg in node.args
        ]
        layout = Layout.dense(tuple([indices.length for indices in box]), node.dtype.itemsize, node.layout.order())
        new[node] = Node(node.kind, tuple(args), node.dtype, layout, node.time)
    return new[maps[-1]]
