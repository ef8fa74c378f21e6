"""Where each element of an array lies, and the layout that NumPy gives to a view or a result.

A value that is not computed yet has a layout too: the one that NumPy would have allocated. So a view of it is a
window on that memory, exactly as it is in NumPy, and `through` turns the window into one on each of its operands.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Iterable, Sequence
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Shape: TypeAlias = tuple[int, ...]

_NOWHERE = 1 << 62


class Layout(NamedTuple):
    """Element `i` is at byte `offset + sum(i * strides)` from the first element of the array that is viewed."""

    shape: Shape
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, shape: Shape, itemsize: int, order: Sequence[int] | None = None) -> Layout:
        """A fresh array's layout, with its axes in `order` from the outermost. The default is C order."""
        strides, step = [0] * len(shape), itemsize
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis], step = step, step * (shape[axis] or 1)
        return cls(shape, tuple(strides))

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def reach(self) -> int:
        """The size without the axes that are broadcast."""
        return math.prod(extent for extent, stride in zip(self.shape, self.strides, strict=True) if stride)

    def order(self) -> list[int]:
        """The axes from the outermost in memory to the innermost."""
        return sorted(range(len(self.shape)), key=lambda axis: -abs(self.strides[axis]))

    def squeezed(self) -> Layout:
        if 1 not in self.shape:
            return self
        return self.transposed([axis for axis, extent in enumerate(self.shape) if extent != 1])

    def is_contiguous(self, itemsize: int) -> bool:
        """Whether the elements are in C order with no gaps."""
        shape, strides, _ = self.squeezed()
        return 0 in shape or strides == Layout.dense(shape, itemsize).strides

    def is_nested(self, itemsize: int) -> bool:
        """Whether each axis steps over all of those inside it, so that no two elements share memory."""
        shape, strides, _ = self.transposed(self.order()[::-1]).squeezed()
        for extent, stride in zip(shape, strides, strict=True):
            if abs(stride) < itemsize:
                return 0 in shape
            itemsize += (extent - 1) * abs(stride)
        return True

    def compacted(self, itemsize: int) -> Layout:
        """The dense layout that has its axes in the same order."""
        return Layout.dense(self.shape, itemsize, self.order())

    def span(self, itemsize: int) -> tuple[int, int]:
        """The first byte that is touched, and the one after the last."""
        moves = [(extent - 1) * stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        low = self.offset + sum(step for step in moves if step < 0)
        return (low, self.offset + sum(step for step in moves if step > 0) + itemsize) if self.size else (0, 0)

    def transposed(self, axes: Sequence[int]) -> Layout:
        return Layout(tuple([self.shape[a] for a in axes]), tuple([self.strides[a] for a in axes]), self.offset)

    def flipped(self, axes: Iterable[int]) -> Layout:
        strides, offset = list(self.strides), self.offset
        for axis in axes:
            strides[axis], offset = -strides[axis], offset + strides[axis] * (self.shape[axis] - 1)
        return Layout(self.shape, tuple(strides), offset)

    def broadcast(self, shape: Shape) -> Layout:
        kept = [0 if extent == 1 else stride for extent, stride in zip(self.shape, self.strides, strict=True)]
        return Layout(shape, (0,) * (len(shape) - len(kept)) + tuple(kept), self.offset)

    def viewed(self, make_view: Callable[[Any], Any]) -> Layout:
        """The layout that a NumPy view function gives. It runs on elements of no bytes, so it reads no memory."""
        view = make_view(self.phantom())
        return Layout(view.shape, view.strides, view.__array_interface__["data"][0] - _NOWHERE)

    def phantom(self, itemsize: int = 0) -> NDArray[Any]:
        """An array with this layout and no memory, whose elements must not be read."""
        return self.at(_NOWHERE, np.dtype(f"V{itemsize}"))

    def at(self, address: int, dtype: np.dtype[Any]) -> NDArray[Any]:
        """An array with this layout on memory that the caller keeps alive."""
        interface = {"shape": self.shape, "strides": self.strides, "typestr": dtype.str, "version": 3}
        array = np.asarray(
            SimpleNamespace(__array_interface__=interface | {"data": (address + int(self.offset), False)})
        )
        return array.view(dtype) if dtype.isbuiltin == 2 else array  # bfloat16 has no type string of its own


def broadcast_shapes(*shapes: Shape) -> Shape:
    """`np.broadcast_shapes`, which only compares the extents, so that they may be symbols."""
    result = [1] * max(map(len, shapes), default=0)
    for shape in shapes:
        for axis, extent in enumerate(shape, len(result) - len(shape)):
            if result[axis] == 1:
                result[axis] = extent
            elif extent != 1 and extent != result[axis]:
                raise ValueError("the shapes do not broadcast")
    return tuple(result)


def merged(layouts: Sequence[Layout]) -> list[Layout]:
    """Layouts of one shape, without axes of length 1, and with neighbouring axes joined where all of them allow it."""
    shape: list[int] = []
    columns: list[list[int]] = []
    for axis, extent in enumerate(layouts[0].shape):
        column = [layout.strides[axis] for layout in layouts]
        if extent == 1:
            continue
        if columns and columns[-1] == [stride * extent for stride in column]:
            shape[-1] *= extent
            columns[-1] = column
        else:
            shape.append(extent)
            columns.append(column)
    return [Layout(tuple(shape), tuple([c[i] for c in columns]), layout.offset) for i, layout in enumerate(layouts)]


def result_order(operands: Iterable[Layout], rank: int) -> list[int]:
    """The order of a ufunc's result, given its broadcast operands. Where they disagree, C order wins."""
    strides = [[abs(s) if n != 1 else 0 for n, s in zip(x.shape, x.strides, strict=True)] for x in operands]
    order: list[int] = []
    for axis in reversed(range(rank)):
        place = 0
        for position, other in enumerate(order):
            votes = [each[axis] < each[other] for each in strides if each[axis] and each[other]]
            if not all(votes):
                break
            if votes:
                place = position + 1
        order.insert(place, axis)
    return order


@functools.lru_cache(maxsize=1024)
def through(window: Layout, result: Layout, operand: Layout) -> Layout | None:
    """The window on `operand` from which an elementwise op computes `window` on its `result`, which is nested.

    None if there is no such window, as when a reshape joins axes that are apart in the operand, or when `window` has
    elements that `result` lacks.
    """
    order, backwards = result.order(), [axis for axis, stride in enumerate(result.strides) if stride < 0]
    result, operand = merged([layout.flipped(backwards).transposed(order) for layout in (result, operand)])

    def index(offset: int) -> list[int] | None:
        at, rest = [], offset - result.offset
        for stride in result.strides:
            at.append(rest // stride)
            rest %= stride
        return None if rest else at

    def address(at: list[int]) -> int:
        return sum(i * stride for i, stride in zip(at, operand.strides, strict=True))

    if (first := index(window.offset)) is None:
        return None
    low, high, strides = list(first), list(first), []
    for extent, stride in zip(window.shape, window.strides, strict=True):
        if (second := index(window.offset + stride * (extent > 1))) is None:
            return None
        move = [b - a for a, b in zip(first, second, strict=True)]
        strides.append(address(move))
        for axis, step in enumerate(move):
            (high if step > 0 else low)[axis] += step * (extent - 1)
    if any(a < 0 or b >= extent for a, b, extent in zip(low, high, result.shape, strict=True)):
        return None
    return Layout(window.shape, tuple(strides), operand.offset + address(first))


def relaid(window: Layout, layout: Layout, new: Layout) -> Layout:
    """A window on `layout`, once the elements lie as in `new`."""
    if layout == new or not window.size:
        return window
    moved = through(window, layout, new)
    assert moved
    return moved
