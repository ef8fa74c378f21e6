"""Gives a product to the CPU's register-blocked kernel, where that is faster than BLAS."""

from __future__ import annotations

import math
from typing import NamedTuple

from fuseops.graph import build
from fuseops.graph.layout import Layout, merged
from fuseops.graph.node import Node
from fuseops.graph.primitives.blocked import MAX_AXES, Sides, blocked_product
from fuseops.scalar.reduction import SUM
from fuseops.scalar.table import OPS

VECTOR_BYTES = 64
"""The costs below are for the widest vectors, so that the choice is the same on every processor."""
PACKED_RUN, MOVED_ELEMENT = 4, 3
"""In multiplications of vectors: packing a run of adjacent elements, and moving one element alone."""
NARROW, MIN_SIDE, MIN_WORK = 32, 4, 64**3
"""The kernel takes a product of more multiplications than this whose shortest side is in this range.

BLAS packs both operands, which a short side does not repay. With a shorter one it has the speed of memory.
"""
MEDIUM, MAX_MEDIUM_WORK = 256, 1 << 29
"""It also takes one with a side up to this, while the operands stay in the caches of the threads that made them."""
MANY_COLUMNS, FEW_ROWS, UNCACHED = 64, 8, 1 << 22
"""BLAS is quicker to read more adjacent columns, beside fewer rows or in a matrix of so many elements."""
THIN, MAX_THIN_TERMS = 16, 256
"""A tall matrix times so few columns of so few terms stays with BLAS, whose routine for small blocks packs nothing."""
SMALL, MIN_ITEMS = 12, 64
"""In a stack of so many matrices with sides up to this, calling BLAS for each takes longer than the arithmetic."""
MAX_TURNED_RESULTS = 1 << 19
"""The most results that are computed transposed and then copied, unless that spares a copy of windows."""
MAX_TERMS = 8192
"""In one piece. The kernel's chunks are shorter than BLAS's, so a longer sum of them would be less accurate."""
PIECES, MIN_PIECE_TERMS, MAX_PIECE_RESULTS = 16, 512, 1 << 15
"""A product with few results and many terms is summed in pieces, which threads can share."""


class _Matrices(NamedTuple):
    """A stack of matrices in the memory of `base`. Each side has any number of axes."""

    base: Node
    stack: Layout
    """Where each matrix begins."""
    rows: Layout
    columns: Layout

    @property
    def transposed(self) -> _Matrices:
        return self._replace(rows=self.columns, columns=self.rows)

    @property
    def window(self) -> Layout:
        stack, rows, columns = self[1:]
        return Layout(
            stack.shape + rows.shape + columns.shape, stack.strides + rows.strides + columns.strides, stack.offset
        )

    @property
    def sides(self) -> Sides:
        return Sides(len(self.rows.shape), len(self.columns.shape))


def _axis(extent: int, stride: int) -> Layout:
    return Layout((extent,), (stride,))


def _as_it_lies(operand: Node) -> _Matrices:
    (*stack, rows, columns), (*steps, down, along), offset = operand.layout
    return _Matrices(operand.base, Layout(tuple(stack), tuple(steps), offset), _axis(rows, down), _axis(columns, along))


def is_copy_of_windows(node: Node) -> bool:
    """Whether a node is a copy of elements that overlap, which the kernel can do without."""
    if not node.is_cast:
        return False
    (source,) = node.args
    return (source.dtype, source.shape) == (node.dtype, node.shape) and _overlaps(source.layout)


def _before_copy(operand: Node) -> _Matrices | None:
    """Where the elements came from, if the operand is a copy of overlapping windows with some axes joined."""
    copy = operand.base
    if not is_copy_of_windows(copy) or operand.layout.offset:
        return None
    (source,) = copy.args
    inward = [axis for axis in copy.layout.order() if copy.shape[axis] != 1]
    parts = []
    for extent, stride in zip(operand.shape, operand.layout.strides, strict=True):
        if extent == 1 or not stride:
            parts.append(_axis(extent, 0))
            continue
        axes = [axis for axis in inward if stride <= copy.layout.strides[axis] < stride * extent]
        if not axes or copy.layout.strides[axes[-1]] != stride or copy.layout.transposed(axes).size != extent:
            return None
        parts += merged([source.layout.transposed(axes)._replace(offset=0)])
    *stack, rows, columns = parts
    if any(len(x.shape) > 1 for x in stack) or max(len(rows.shape), len(columns.shape)) > MAX_AXES:
        return None
    starts = Layout(operand.shape[:-2], tuple(x.strides[0] for x in stack), source.layout.offset)
    return _Matrices(source.base, starts, rows, columns)


def _overlaps(window: Layout) -> bool:
    """Whether elements share memory, other than by being broadcast."""
    return not window.transposed([axis for axis, stride in enumerate(window.strides) if stride]).is_nested(1)


def _cost(left: _Matrices, right: _Matrices, size: int) -> int:
    """For each term of one item, in multiplications of vectors."""
    lanes, columns = VECTOR_BYTES // size, right.columns
    run, stride = columns.shape[-1], columns.strides[-1]
    packing = columns.size * MOVED_ELEMENT
    if stride in (size, 2 * size):
        packing = columns.size // run * ((run + lanes - 1) // lanes) * PACKED_RUN
    return left.rows.size * ((columns.size + lanes - 1) // lanes) + packing


def is_too_long(terms: int, results: int) -> bool:
    """Whether the kernel would add so many terms in one piece that BLAS is more accurate."""
    return terms > MAX_TERMS and results > MAX_PIECE_RESULTS


def _beats_blas(a: _Matrices, b: _Matrices, items: int, size: int) -> bool:
    rows, terms, columns = sides = a.rows.size, a.columns.size, b.columns.size
    if items >= MIN_ITEMS and all(1 < side <= SMALL for side in sides):
        return True
    if rows * terms * columns <= MIN_WORK or any(side < MIN_SIDE for side in sides):
        return False
    if is_too_long(terms, items * rows * columns):
        return False
    is_thin = items == 1 and columns <= THIN and terms <= MAX_THIN_TERMS and a.columns.strides == (size,)
    is_wide = columns > MANY_COLUMNS and b.columns.strides == (size,)
    if is_thin or (is_wide and (rows < FEW_ROWS or terms * columns >= UNCACHED)):
        return False
    limit = MEDIUM if rows * terms * columns <= MAX_MEDIUM_WORK else NARROW
    return any(side <= limit for side in sides)


def keeps_up(product: Node) -> bool:
    """Whether the kernel is about as quick as BLAS on a product of matrices."""
    a, b = product.args
    return any(side <= MEDIUM for side in (*a.shape[-2:], b.shape[-1])) or any(
        is_copy_of_windows(x.base) for x in (a, b)
    )


def blocked(node: Node, args: list[Node], absorbs: bool, always: bool = False) -> Node | None:
    """A node that computes a product with the kernel, or None if BLAS is to. `always` takes all that the kernel can."""
    size, rank = node.dtype.itemsize, len(node.shape)
    if node.dtype.char not in "fd" or not all(x.dtype == node.dtype and x.shape[1:] and x.layout.size for x in args):
        return None
    a, b = (_before_copy(x) or _as_it_lies(x) for x in args)
    has_windows = _overlaps(a.window) or _overlaps(b.window)
    if not (always or has_windows or _beats_blas(a, b, math.prod(node.shape[:-2]), size)):
        return None
    saved = a.columns.size * (_cost(a, b, size) - _cost(b.transposed, a.transposed, size))
    if saved > a.rows.size * b.columns.size * MOVED_ELEMENT and (has_windows or node.layout.size <= MAX_TURNED_RESULTS):
        turned = _in_pieces(b.transposed, a.transposed, node, absorbs)
        product = build.view(turned, turned.layout.transposed([*range(rank - 2), rank - 1, rank - 2]))
    else:
        product = _in_pieces(a, b, node, absorbs)
    return product if product.layout == node.layout and product is product.base else build.copy(product, node.layout)


def _call(a: _Matrices, b: _Matrices, absorbs: bool) -> Node:
    return build.call(blocked_product(a.sides, b.sides, absorbs), [build.view(x.base, x.window) for x in (a, b)])[0]


def _in_pieces(a: _Matrices, b: _Matrices, node: Node, absorbs: bool) -> Node:
    """The product, in C order. Any pieces are cut along the outermost axis of its terms."""
    terms = a.columns.size
    if node.layout.size > MAX_PIECE_RESULTS or terms < 4 * MIN_PIECE_TERMS:
        return _call(a, b, absorbs)
    outer, *others = [side.shape[0] for side in (a.columns, b.rows) if side.shape[1:]] or [terms]
    if any(other != outer for other in others):
        return _call(a, b, absorbs)
    inner = terms // outer
    length = min(outer, max((outer + PIECES - 1) // PIECES, (MIN_PIECE_TERMS + inner - 1) // inner))

    def summed(first: int, count: int, length: int) -> Node:
        def cut(x: _Matrices) -> _Matrices:
            (_, *extents), (step, *_), _ = x.columns
            scale, stack = 1 if extents else inner, x.stack.broadcast(node.shape[:-2])
            steps, start = (length * scale * step, *stack.strides), stack.offset + first * scale * step
            columns = x.columns._replace(shape=(length * scale, *extents))
            return x._replace(stack=Layout((count, *stack.shape), steps, start), columns=columns)

        parts = _call(cut(a), cut(b.transposed).transposed, absorbs)
        return build.reduce(SUM, [parts], (0,), parts.dtype, Layout.dense(parts.shape[1:], parts.dtype.itemsize))

    count, rest = divmod(outer, length)
    most = summed(0, count, length)
    return build.apply(OPS["add"], [most, summed(outer - rest, 1, rest)], most.dtype, most.layout) if rest else most
