"""Where a sweep has got to, and the loads and stores there."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass

from fuseops.codegen.code import Code
from fuseops.loops.emit.arrays.views import is_one
from fuseops.loops.emit.values import View
from fuseops.scalar.value import Value


@dataclass
class Place:
    """The lanes lie along a row. `mask` has the lanes that are inside the row, unless all are."""

    indices: list[Value]
    lanes: int
    mask: Value | None
    segment: Value | None = None
    """An index along the row from which no rolled view wraps around before this place ends."""

    def address(self, view: View) -> Value:
        axes = zip(view.shape[::-1], view.strides[::-1], self.indices[::-1], strict=False)
        return sum((index * stride for extent, stride, index in reversed(list(axes)) if not is_one(extent)), view.data)

    def load(self, code: Code, view: View) -> Value:
        if is_one(view.shape[-1]):
            return code.load(self.address(view), 0, view.dtype)
        offset, in_memory_order = self._layout(view)
        mask = None if self.mask is None else in_memory_order(self.mask)
        return in_memory_order(code.load(self.address(view), offset, view.dtype, self.lanes, mask))

    def store(self, code: Code, view: View, value: Value) -> None:
        offset, in_memory_order = self._layout(view)
        mask = None if self.mask is None else in_memory_order(self.mask)
        code.store(self.address(view), offset, in_memory_order(value.splat(self.lanes)), mask)

    def _layout(self, view: View) -> tuple[int, Callable[[Value], Value]]:
        """Where a vector begins from its first lane, and what puts its lanes in the order of memory, or back."""
        if self.lanes > 1 and type(stride := view.strides[-1]) is int and stride < 0:
            return (self.lanes - 1) * stride, lambda vector: vector.shuffle(range(self.lanes)[::-1])
        return 0, lambda vector: vector
