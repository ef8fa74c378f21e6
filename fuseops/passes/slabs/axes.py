"""Follows an axis through the nodes of a graph. This is legality, not cost.

An axis is cut into `count` equal *units*, such as the images of a batch, and a slab is some of them. So it may have
been joined to axes inside it.
"""

from __future__ import annotations

from typing import NamedTuple

from fuseops.graph.layout import Layout, through
from fuseops.graph.node import Address, Map, Node, Reduce, Update
from fuseops.passes.blocking import is_too_long
from fuseops.passes.lower import suits_a_slab
from fuseops.scalar.reduction import MAX, MIN, SUM

Axis = int | None


class Split(NamedTuple):
    """How one operation is done slab by slab."""

    result: Axis
    """None if it folds the axis, so that each slab gives a partial result."""
    operands: tuple[Axis, ...]
    """None for one that all slabs share."""


def splits(node: Node) -> list[Split]:
    """The ways to split an operation, by each of its loops."""
    kind, rank = node.kind, len(node.shape)
    if not node.layout.size or any(type(arg.base.kind) is Address for arg in node.args):
        return []
    if type(kind) is Map:
        return [Split(axis, tuple(axis if arg.shape else None for arg in node.args)) for axis in range(rank)]
    if type(kind) is Reduce:
        kept = [axis for axis, extent in enumerate(node.args[0].shape) if axis not in kind.axes and extent != 1]
        own = [axis for axis, extent in enumerate(node.shape) if extent != 1]
        folds = [Split(None, (axis,)) for axis in kind.axes if kind.op in (SUM, MAX, MIN)]
        return [Split(axis, (theirs,) * len(node.args)) for axis, theirs in zip(own, kept, strict=True)] + folds
    if type(kind) is Update:
        ways = [(axis, [_matching(node.layout, axis, window) for window in kind.windows]) for axis in range(rank)]
        return [Split(axis, (axis, *theirs)) for axis, theirs in ways if None not in theirs and _begins_as_map(node)]
    if not suits_a_slab(node):
        return []
    found = _of_product(node.args[0], node.args[1], rank)
    return found[-1:] if is_too_long(node.args[0].shape[-1], node.layout.size) else found


def _begins_as_map(version: Node) -> bool:
    """Whether an array is the graph's own. One that is an input is better changed in place."""
    while type(version.kind) is Update:
        version = version.args[0]
    return type(version.kind) is Map


def _of_product(a: Node, b: Node, rank: int) -> list[Split]:
    """The last one cuts the terms."""
    left, right = len(a.shape), len(b.shape)
    stack = max(left, right, 2) - 2

    def in_stack(x: Node, axis: int) -> Axis:
        own = axis - stack + len(x.shape) - 2
        return own if own >= 0 and x.shape[own] != 1 else None

    found = [Split(axis, (in_stack(a, axis), in_stack(b, axis))) for axis in range(stack)]
    if left > 1:
        found.append(Split(stack, (left - 2, None)))
    if right > 1:
        found.append(Split(rank - 1, (None, right - 1)))
    return [*found, Split(None, (left - 1, max(right - 2, 0)))]


def _matching(layout: Layout, axis: int, other: Layout) -> Axis:
    """The axis of another layout on the same memory that goes as far."""
    length = layout.shape[axis] * layout.strides[axis]
    if layout.shape[axis] == 1 or not length:
        return None
    pairs = enumerate(zip(other.shape, other.strides, strict=True))
    return next((each for each, (extent, stride) in pairs if extent != 1 and extent * stride == length), None)


def resized(layout: Layout, axis: Axis, count: int, units: int, first: int = 0) -> Layout:
    """The window on some units of an axis."""
    if axis is None:
        return layout
    shape = list(layout.shape)
    unit = 1 if shape[axis] == count else shape[axis] // count
    shape[axis] = unit * units
    return Layout(tuple(shape), layout.strides, layout.offset + first * unit * layout.strides[axis])


def divides(count: int, layout: Layout, axis: Axis) -> bool:
    return axis is None or layout.shape[axis] == count or not layout.shape[axis] % count


def keeps_apart(window: Layout, axis: Axis, base: Layout, base_axis: Axis, count: int) -> bool:
    """Whether each unit of a window lies in the same unit of its base."""
    if axis is None or base_axis is None or _matching(window, axis, base) != base_axis:
        return False
    if not (divides(count, window, axis) and divides(count, base, base_axis)):
        return False
    unit = resized(base, base_axis, count, 1)
    return window == base or through(resized(window, axis, count, 1), unit, unit) is not None


def axis_of_base(view: Node, axis: Axis, count: int) -> Axis:
    """The axis along which the view's base has the same units, if there is one."""
    found = None if axis is None else _matching(view.layout, axis, view.base.layout)
    return found if keeps_apart(view.layout, axis, view.base.layout, found, count) else None


def counts(product: Node, split: Split) -> list[int]:
    """The numbers of units to try: the axis's extent, and that of the outermost of any axes that were joined in it."""
    found = []
    for arg, axis in zip(product.args, split.operands, strict=True):
        own = None if axis is None else _matching(arg.layout, axis, arg.base.layout)
        found += [x.shape[each] for x, each in ((arg, axis), (arg.base, own)) if each is not None]
    return [count for index, count in enumerate(found) if count not in found[:index]]


def fits(node: Node, split: Split, count: int) -> bool:
    """Whether an operation can be split into so many units."""
    if not all(
        divides(count, x.layout, axis)
        for x, axis in zip((node, *node.args), (split.result, *split.operands), strict=True)
    ):
        return False
    windows = zip(node.changes, split.operands[1:], strict=False)
    return all(keeps_apart(window, axis, node.layout, split.result, count) for window, axis in windows)
