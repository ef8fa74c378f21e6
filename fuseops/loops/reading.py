"""Turns the variables that native code has handed over into Python's objects."""

from __future__ import annotations

import ctypes
import struct
from typing import Any, assert_never

import numpy as np

from fuseops.graph.primitives.primitive import Array
from fuseops.loops.emit.site import Slot, start_of
from fuseops.loops.emit.values import Capture, Compound, Item, Leaf, Number, Path, Static, View


class Reader:
    """Goes through the buffer once, in the order in which it was stored."""

    def __init__(self, positions: dict[Path, int], inputs: tuple[Any, ...], buffer: Any, heap: Any) -> None:
        self._positions, self._inputs, self._buffer, self._heap = positions, inputs, buffer, heap
        self._position = -1
        self._arrays: dict[int, tuple[Array, bool]] = {}
        """The copy of each slot of the heap, and whether it has the shape that the loop gave it."""

    def read(self, kind: Item) -> Any:
        match kind:
            case Number():
                value = self._leaf(kind.value)
                return value if self._leaf(kind.is_python) else kind.value.dtype.type(value)
            case Compound(maker, parts):
                with np.errstate(all="ignore"):
                    return maker(*[self.read(part) for part in parts])
            case Static(value):
                return value
            case Capture(path):
                return self._inputs[self._positions[path]]
            case View():
                return self._view(kind)
            case _:
                assert_never(kind)

    def _leaf(self, leaf: Any) -> Any:
        """A Python number, which holds any of NumPy's exactly."""
        if type(leaf) is not Leaf:
            return leaf
        self._position += 1
        return struct.unpack_from(leaf.dtype.char, self._buffer, 8 * self._position)[0]

    def _view(self, kind: View) -> Array:
        data = self._leaf(kind.data)
        shape, strides = (tuple(map(self._leaf, part)) for part in (kind.shape, kind.strides))
        if isinstance(kind.owner, Capture):
            base, is_whole = self.read(kind.owner), True
            start = base.ctypes.data
        else:
            number = self._leaf(kind.owner)
            slot = Slot(*self._heap[len(Slot._fields) * number :][: len(Slot._fields)])
            start = start_of(slot.address)
            if number not in self._arrays:
                copy = np.empty(shape if kind.is_whole else slot.used // kind.dtype.itemsize, kind.dtype)
                ctypes.memmove(copy.ctypes.data, start, slot.used)
                self._arrays[number] = copy, kind.is_whole
            base, is_whole = self._arrays[number]
        if kind.is_whole and is_whole:
            return base
        first = np.lib.stride_tricks.as_strided(base, (2,), (data - start,))[1:]
        return np.lib.stride_tricks.as_strided(first, shape, strides)
