"""The slots of a plan, and the reuse of a buffer once its value is dead. Time is counted in groups."""

from __future__ import annotations

from collections import defaultdict
from typing import NamedTuple

from fuseops.fusion.program import Slot
from fuseops.graph.layout import Layout
from fuseops.scalar.value import DType

SIZE_CLASS_BITS = 5
"""Sizes are in one class if they agree in so many leading bits, and so differ by at most a sixteenth."""


class _SizeClass(NamedTuple):
    dtype: DType
    dropped_bits: int
    leading_bits: int

    def __hash__(self) -> int:
        """It leaves out the leading bits, which may be a symbol, so that those are always compared."""
        return self.dropped_bits


class Allocator:
    """Free lists of buffers, by dtype and size class.

    A value takes the free buffer that is nearest in size, which makes for few allocations. But a small value may then
    tie up a large buffer. If the allocator is `compact` it keeps to the size class, and leaves the rest to packing.
    """

    def __init__(self, inputs: list[Slot], compact: bool) -> None:
        self.slots = inputs
        self.last_use: dict[int, int] = {}
        self.busy: dict[int, int] = defaultdict(int)
        """For each slot, a bit for each group during which its contents matter."""
        self._compact, self._first_buffer = compact, len(inputs)
        self._free: dict[_SizeClass, dict[int, None]] = {}
        self._alike: dict[Slot, dict[int, None]] = defaultdict(dict)
        """The same free buffers, by their layouts."""
        self._ending: dict[int, list[int]] = defaultdict(list)
        """The buffers whose last use was once set to each time."""
        self._now = 0

    def take(self, wanted: Slot, now: int, exact: bool) -> int:
        """A free buffer, or a new one. Unless it must be `exact`, it may have another shape, and grows to fit."""
        self._advance(now)
        if alike := self._alike[wanted]:
            return next(iter(alike))
        if exact or (slot := self._nearest(wanted)) is None:
            self.slots.append(wanted)
            return len(self.slots) - 1
        self._unlist(slot)
        size = max(self.slots[slot].layout.size, wanted.layout.size)
        self.slots[slot] = Slot(wanted.dtype, Layout.dense((size,), wanted.dtype.itemsize))
        return slot

    def hold(self, slot: int, first: int, last: int) -> None:
        """Note that a slot's contents matter from one group to another, both included."""
        if slot >= self._first_buffer:
            self._unlist(slot)
            self.busy[slot] |= (2 << last) - (1 << first)
            self.last_use[slot] = max(self.last_use.get(slot, 0), last)
            self._ending[self.last_use[slot]].append(slot)

    def _advance(self, now: int) -> None:
        for time in range(self._now, now):
            for slot in self._ending.pop(time, ()):
                if self.last_use[slot] == time:
                    self._free.setdefault(_size_class(self.slots[slot]), {})[slot] = None
                    self._alike[self.slots[slot]][slot] = None
        self._now = now

    def _nearest(self, wanted: Slot) -> int | None:
        own = _size_class(wanted)
        classes = [each for each in self._free if each == own or (each.dtype == wanted.dtype and not self._compact)]
        firsts = (next(iter(self._free[each])) for each in classes)
        return min(firsts, key=lambda slot: abs(self.slots[slot].nbytes - wanted.nbytes), default=None)

    def _unlist(self, slot: int) -> None:
        buffer = self.slots[slot]
        if slot in self._alike[buffer]:
            size_class = _size_class(buffer)
            del self._alike[buffer][slot], self._free[size_class][slot]
            if not self._free[size_class]:
                del self._free[size_class]


def _size_class(slot: Slot) -> _SizeClass:
    dropped = max(0, slot.layout.size.bit_length() - SIZE_CLASS_BITS)
    return _SizeClass(slot.dtype, dropped, slot.layout.size >> dropped)
