"""Turns the variables that native code has handed over into Python's objects."""

from __future__ import annotations

import ctypes
import functools
import struct
from collections.abc import Callable, Collection
from typing import Any, assert_never

import numpy as np

from fuseops.graph.primitives.primitive import Array
from fuseops.loops.emit.entries import Stack
from fuseops.loops.emit.lessons import Form
from fuseops.loops.emit.outside import ROOT
from fuseops.loops.emit.sequences import ONE_SHOT
from fuseops.loops.emit.site import SLOTS, start_of
from fuseops.loops.emit.terms import Vector
from fuseops.loops.emit.values import (
    Capture,
    Compound,
    Item,
    Leaf,
    Number,
    Path,
    SmallList,
    Static,
    StoredList,
    View,
    iterator,
    parts_of,
)
from fuseops.loops.front.iterators import Recipe
from fuseops.loops.heap import Table, slot_of

HEADER = 2
"""The words before the variables in the buffer: the number of the exit, and the work."""


class Reader:
    """Goes through the buffer once, in the order in which it was stored."""

    def __init__(self, positions: dict[Path, int], inputs: tuple[Any, ...], buffer: Any, heap: Any) -> None:
        self._positions, self._inputs, self._buffer, self._heap = positions, inputs, buffer, heap
        self._position = HEADER - 1
        self.errors: list[BaseException] = []
        """What Python would have raised by now, as for text that cannot be formatted."""
        self._made: dict[object, Any] = {}
        """The array or the list in each slot of the heap, and each small list."""

    @functools.cached_property
    def _twins(self) -> dict[int, Array]:
        return {-1 - index: each for index, each in enumerate(self._inputs)}

    def update_lists(self, forms: dict[Path, Form], stack: Stack, as_arrays: Collection[str]) -> dict[str, Array]:
        """Give the captured lists their items, but for those variables that get an array instead."""
        arrays = {}
        for number, (path, form) in enumerate(forms.items(), SLOTS):
            if not form.is_changed:
                continue
            table, items = Table(form, number, slot_of(self._heap, number)), self._inputs[self._positions[path]]
            is_alone = path[:2] == (ROOT, "free") and [*parts_of(stack, Capture)].count(Capture(path)) == 1
            is_wanted = is_alone and path[2] in as_arrays and (path[2], Capture(path)) in stack[0].registers
            if is_wanted and (array := table.array([] if form.is_whole else items, self._twins)) is not None:
                arrays[str(path[2])] = array
            else:
                items[0 if form.is_whole else len(items) :] = table.items(self._twins)
        return arrays

    def read(self, kind: Item) -> Any:
        match kind:
            case Number():
                value = self._leaf(kind.value)
                return value if self._leaf(kind.is_python) else kind.value.dtype.type(value)
            case Compound(StoredList(form), (View() as block,)):
                _, number = self._leaf(block.data), self._leaf(block.owner)
                if number not in self._made:
                    self._made[number] = Table(form, number, slot_of(self._heap, number)).items({})
                return self._made[number]
            case Compound(SmallList(), (serial, items)):
                return self._made.setdefault((SmallList, self.read(serial)), list(self.read(items)))
            case Compound(Vector(identity) as maker, parts) if identity is not None:
                return self._made.setdefault(maker, maker(*map(self.read, parts)))
            case Compound(maker, (source, *parts)) if maker is iterator:
                return iterator(self._source(source), *map(self.read, parts))
            case Compound(maker, parts):
                return self._make(maker, [self.read(part) for part in parts])
            case Static(value):
                return value
            case Capture(path):
                return self._inputs[self._positions[path]]
            case View():
                return self._view(kind)
            case _:
                assert_never(kind)

    def _make(self, maker: Callable[..., object], parts: list[Any]) -> Any:
        try:
            with np.errstate(all="ignore"):
                return maker(*parts)
        except Exception as error:
            self.errors.append(error)
            return ""

    def _source(self, kind: Item) -> Any:
        if type(kind) is Compound and kind.maker in ONE_SHOT:
            return Recipe(kind.maker, tuple(map(self._source, kind.parts)))
        return self.read(kind)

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
            whole = self.read(kind.owner)
            return whole if kind.is_whole else _window(whole, data - whole.ctypes.data, shape, strides)
        slot = slot_of(self._heap, number := self._leaf(kind.owner))
        if (whole := self._made.get(number)) is None:
            whole = np.empty(slot.used // kind.dtype.itemsize, kind.dtype)
            ctypes.memmove(whole.ctypes.data, start_of(slot.address), slot.used)
            whole = self._made[number] = self._twins.setdefault(slot.extra, whole) if slot.extra else whole
        if not kind.is_whole:
            return _window(whole, data - start_of(slot.address), shape, strides)
        whole.resize(shape, refcheck=False)  # its size stays, and so does its memory
        return whole


def _window(array: Array, offset: int, shape: tuple[int, ...], strides: tuple[int, ...]) -> Array:
    """A view that begins some bytes into an array. Its `.base` is NumPy's, if what owns the memory is contiguous."""
    base = array.base if type(array.base) is np.ndarray else array
    if not base.flags.forc or 0 in shape or base.dtype.hasobject:
        first = np.lib.stride_tricks.as_strided(array, (2,), (offset,))[1:] if 0 not in shape else array
        return np.lib.stride_tricks.as_strided(first, shape, strides)
    view: Array = np.ndarray(shape, array.dtype, base, offset + array.ctypes.data - base.ctypes.data, strides)
    view.flags.writeable &= array.flags.writeable
    return view
