"""Boolean indexing. `x[m]` keeps all of `x`, so elementwise work on it fuses, and `y[m] = f(x[m])` is a select.

The CPU skips the long rows that a mask hides. Where it could not, NumPy does the step.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseops.builder import elementwise, writes
from fuseops.builder.arguments import coerced
from fuseops.builder.builder import Builder, builder_of
from fuseops.builder.refusals import Allowed, Unfused
from fuseops.graph import build
from fuseops.graph.interning import is_same
from fuseops.graph.layout import merged
from fuseops.graph.node import POINT
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy, Selected
from fuseops.scalar.table import WHERE

LONG_ROW = 64
"""The fewest elements in a row, and the fewest rows, at which those that a mask hides can be nearly all of the work."""
LARGE = 1 << 16
"""The fewest elements in an array whose hidden rows are skipped. A pass over fewer takes a few microseconds."""
WORTH_A_BREAK = 1 << 21
"""The fewest elements in an array whose rows NumPy is left to pick.

Such a break often needs a new trace, which takes as long as a pass over so many.
"""


def select(builder: Builder, x: Lazy, mask: Lazy) -> Selected:
    """`x[mask]`, for a mask on the first axes."""
    if mask.proxy_layout.shape != x.proxy_layout.shape[: mask.ndim]:
        raise IndexError("the mask does not fit the array")
    refuse_scattered_rows(builder, x, broadcastable(mask, x.ndim))
    return as_selected(elementwise.copy(builder, x, x.dtype, x.proxy_layout.order()), mask.copy("K"))


def assign(builder: Builder, target: Lazy, mask: Lazy, value: object) -> None:
    """`target[mask] = value`."""
    shape = writes.claim(builder, target).proxy_layout.shape
    if mask.proxy_layout.shape != shape[: mask.ndim]:
        raise IndexError("the mask does not fit the array")
    if type(value) is Selected:
        fits = are_same(value.proxy_mask, mask.copy("K")) and len(value.proxy_layout.shape) == len(shape)
        value = whole(value)
    else:
        value = elementwise.operand(builder, value)
        fits = np.ndim(trees.specimen(value)) <= len(shape) - mask.ndim
    if not fits:
        reason = "the value has an element for each that the mask picks, and was not picked by that mask"
        raise mismatch(builder, target, mask)(reason)
    refuse_scattered_rows(builder, target, spread := broadcastable(mask, len(shape)))
    writes.assign(builder, target, value, spread)


def refuse_scattered_rows(builder: Builder, x: Lazy, mask: Lazy) -> None:
    """Leave a step to NumPy if a mask that broadcasts to `x` has long rows that a kernel could not skip.

    It skips only long runs of adjacent elements. An array with work pending stays in the kernel that does that work.
    """
    if x.proxy_storage.node is not x.proxy_storage.origin or not has_long_rows(builder, x, mask, WORTH_A_BREAK):
        return
    layout, order = x.proxy_layout, x.proxy_layout.order()
    rows, entries = merged([each.transposed(order) for each in (layout, mask.proxy_layout.broadcast(layout.shape))])
    is_run = rows.strides[-1] == x.dtype.itemsize and x.dtype.isnative and rows.shape[-1] >= LONG_ROW
    if entries.strides[-1] or not is_run:
        raise Allowed("the mask picks long rows whose elements are not adjacent, and NumPy reads only those it picks")


def has_long_rows(builder: Builder, x: Lazy, mask: Lazy, least: int = LARGE) -> bool:
    """Whether the rows that a mask hides are worth skipping. They are not on a GPU, or where there can be no break."""
    size, entries = x.proxy_layout.size, mask.proxy_layout.size
    is_long = size >= least and LONG_ROW <= entries <= size // LONG_ROW
    return is_long and not (builder.on_gpu or builder.is_differentiating or builder.step)


def mismatch(builder: Builder, x: Lazy, mask: Lazy) -> type[Unfused]:
    """The exception that refuses an array beside `x[mask]`.

    `strict` allows it if the rows are long, since an earlier break may have picked the array by the same mask.
    """
    return Allowed if has_long_rows(builder, x, mask, WORTH_A_BREAK) else Unfused


def as_selected(full: Lazy, mask: Lazy) -> Selected:
    """The proxy of `full[mask]`."""
    selected = Selected(full.proxy_owner, full.proxy_storage, full.proxy_layout, full.proxy_views)
    selected.proxy_mask = mask
    if has_long_rows(builder_of(full), full, mask):
        _make_holes(full, mask)
    return selected


def _make_holes(full: Lazy, mask: Lazy) -> None:
    """Make the hidden rows `empty`, so that a kernel which has to store the array skips them."""
    storage, node = full.proxy_storage, full.proxy_storage.node
    if storage.origin is None and full.proxy_layout == node.layout:
        args = broadcastable(mask, full.ndim).proxy_node, node, build.empty(node.dtype, POINT)
        builder_of(full).change(storage, build.apply(WHERE, args, node.dtype, node.layout))


def whole(selected: Selected) -> Any:
    """All of `x`, given `x[mask]`."""
    return Lazy(selected.proxy_owner, selected.proxy_storage, selected.proxy_layout, selected.proxy_views)


def unmasked(builder: Builder, *arrays: Any) -> tuple[list[Any], Any]:
    """Arrays of one shape, or None, and True. If each is an `x[mask]` with one mask: all of each `x`, and the mask."""
    given = [each for each in arrays if each is not None]
    if Selected not in map(type, given):
        found: list[Any] = [None if each is None else coerced(builder, each) for each in arrays]
        if any(each is not None and each.shape != found[0].shape for each in found):
            raise ValueError("the arrays differ in shape")
        return found, True
    if any(type(each) is not Selected or each.ndim != 1 for each in given):
        raise Unfused
    if not all(are_same(each.proxy_mask, given[0].proxy_mask) for each in given):
        raise Unfused
    return [None if each is None else whole(each) for each in arrays], given[0].proxy_mask


def broadcastable(mask: Any, rank: int) -> Any:
    """A mask on the first axes, with axes of length 1 added so that it broadcasts to an array of this rank."""
    return mask[(..., *[None] * (rank - mask.ndim))] if rank > mask.ndim else mask


def are_same(a: Lazy, b: Lazy) -> bool:
    """Whether two masks are computed alike, as the two `~m` of `y[~m] = x[~m]` are."""
    return is_same(a.proxy_node, b.proxy_node)
