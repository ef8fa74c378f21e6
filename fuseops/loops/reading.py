"""Turns the variables that native code has handed over into Python's objects."""

from __future__ import annotations

import collections
import ctypes
import functools
import struct
from collections.abc import Callable, Collection, Iterable
from typing import Any, TypeAlias, assert_never

import numpy as np

from fuseops.graph.primitives.primitive import Array
from fuseops.loops.emit.arrays.terms import Vector, is_formula
from fuseops.loops.emit.entries import Stack
from fuseops.loops.emit.lessons import Form
from fuseops.loops.emit.outside import ROOT
from fuseops.loops.emit.python.records import NUMBER_BYTES, slots_of
from fuseops.loops.emit.python.sequences import ONE_SHOT
from fuseops.loops.emit.site import SLOTS, start_of
from fuseops.loops.emit.values import (
    Capture,
    Compound,
    Item,
    Leaf,
    Number,
    Path,
    SmallList,
    Static,
    StoredDeque,
    StoredList,
    View,
    iterator,
    parts_of,
)
from fuseops.loops.front.instructions import Struct, pack
from fuseops.loops.front.iterators import Recipe
from fuseops.loops.heap import Table, free, slot_of
from fuseops.scalar.value import part_of

HEADER = 2
"""The words before the variables in the buffer: the number of the exit, and the work."""


class Handed:
    """What native code has handed over at one exit, and the objects that have been made of it so far."""

    __slots__ = ("errors", "heap", "inputs", "is_last", "made", "twins", "words")

    def __init__(self, words: tuple[Any, ...], inputs: tuple[Any, ...], heap: Any, errors: list[BaseException]) -> None:
        self.words, self.inputs, self.heap = words, inputs, heap
        self.errors = errors
        """What Python would have raised by now, as for text that cannot be formatted."""
        self.made: dict[object, Any] = {}
        """The array or the list in each slot of the heap, and each small list."""
        self.twins: dict[int, Array] = {}
        self.is_last = False
        """Whether native code is done with the heap, so that each block can go once it is copied."""


_Read: TypeAlias = Callable[[Handed], Any]


class Reader:
    """Reads the variables of one exit. Their types are gone through once, since a short loop takes no longer."""

    def __init__(self, positions: dict[Path, int], forms: dict[Path, Form], stack: Stack) -> None:
        slots = slots_of(forms).items()
        self._changed = [(x, forms[x], slot) for x, slot in slots if forms[x].is_changed and x[1] != "column"]
        self._positions, self._stack, self._formats = positions, stack, list[str]()
        self.owners: list[_Read] = []
        """They give the slots that the variables use."""
        self.frames = [[(name, self._item(kind)) for name, kind in frame.registers] for frame in stack]
        self.unpack = struct.Struct(f"{8 * HEADER}x{''.join(self._formats)}").unpack_from
        """Gives Python's numbers, which hold any of NumPy's exactly."""

    def free_unused(self, handed: Handed) -> None:
        """Call this when the loop has been left, so that the copies take no more memory than its arrays did."""
        handed.is_last = True
        free(handed.heap, range(SLOTS), kept={owner(handed) for owner in self.owners})

    def update_lists(self, handed: Handed, as_arrays: Collection[str]) -> dict[str, Array]:
        """Give the captured lists their items, but for those variables that get an array instead."""
        arrays = {}
        for path, form, number in self._changed:
            table, items = Table(form, number, slot_of(handed.heap, number)), handed.inputs[self._positions[path]]
            if form.replaces and (copy := slot_of(handed.heap, number + 1)).extra:
                items[: copy.extra] = Table(form, number + 1, copy).items({})
            handed.twins |= {-1 - index: each for index, each in enumerate(handed.inputs)}
            is_wanted = path[2] in as_arrays and path in self._unshared
            if is_wanted and (array := table.array([] if form.is_whole else items, handed.twins)) is not None:
                arrays[str(path[2])] = array
            else:
                items[0 if form.is_whole else len(items) :] = table.items(handed.twins)
        return arrays

    @functools.cached_property
    def _unshared(self) -> set[Path]:
        """Those of the captured variables that are handed back under their own names, and under no other."""
        counts, own = collections.Counter(parts_of(self._stack, Capture)), self._stack[0].registers
        return {x.path for name, x in own if x == Capture((ROOT, "free", name)) and counts[x] == 1}

    def _item(self, kind: Item) -> _Read:
        match kind:
            case Number(value, is_python):
                return self._number(value, is_python)
            case Compound(StoredList(form) | StoredDeque(form) as maker, (View() as block,)):
                _, owner = self._leaf(block.data), self._leaf(block.owner)
                self.owners.append(owner)
                return functools.partial(_stored_list if type(maker) is StoredList else _stored_deque, form, owner)
            case Compound(SmallList(), parts):
                serial, items = map(self._item, parts)
                return lambda handed: handed.made.setdefault((SmallList, serial(handed)), list(items(handed)))
            case Compound(Vector(identity) | Struct(identity=identity) as maker, parts) if identity is not None:
                make = _applying(maker, map(self._item, parts))
                return lambda handed: handed.made.setdefault(maker, make(handed))
            case Compound(maker, (source, *parts)) if maker is iterator:
                return _applying(iterator, [self._source(source), *map(self._item, parts)])
            case Compound(maker, parts) if maker in (pack, range, slice):
                return _applying(maker, map(self._item, parts))
            case Compound(maker, parts):
                make = _applying(maker, map(self._item, parts))
                return functools.partial(_attempt, np.errstate(all="ignore")(make) if is_formula(kind) else make)
            case Static(value):
                return lambda _: value
            case Capture(path):
                position = self._positions[path]
                return lambda handed: handed.inputs[position]
            case View():
                return self._view(kind)
            case _:
                assert_never(kind)

    def _number(self, leaf: Any, flag: Any) -> _Read:
        value, is_python, scalar = self._leaf(leaf), self._leaf(flag), leaf.dtype.type
        return value if flag is True else lambda handed: value(handed) if is_python(handed) else scalar(value(handed))

    def _source(self, kind: Item) -> _Read:
        if type(kind) is Compound and kind.maker in ONE_SHOT:
            return _applying(lambda *parts: Recipe.of(kind.maker, *parts), map(self._source, kind.parts))
        return self._item(kind)

    def _leaf(self, leaf: Any) -> _Read:
        """Call this in the order in which the leaves were stored."""
        if type(leaf) is not Leaf:
            return lambda _: leaf
        if leaf.dtype.kind == "c":
            return _applying(complex, [self._leaf(Leaf(part_of(leaf.dtype))) for _ in range(2)])
        position = len(self._formats)
        self._formats.append(f"{leaf.dtype.char}{8 - leaf.dtype.itemsize}x")
        return lambda handed: handed.words[position]

    def _view(self, kind: View) -> _Read:
        data = self._leaf(kind.data)
        shape, strides = (_applying(pack, map(self._leaf, part)) for part in (kind.shape, kind.strides))
        if not isinstance(kind.owner, Capture):
            self.owners.append(owner := self._leaf(kind.owner))
            return lambda x: _flagged(kind, _heap_array(x, kind, owner(x), data(x), shape(x), strides(x)))
        whole = self._item(kind.owner)
        if kind.is_whole:
            return whole
        return lambda x: _flagged(kind, _window(whole(x), data(x) - whole(x).ctypes.data, shape(x), strides(x)))


def _flagged(kind: View, view: Array) -> Array:
    if kind.is_writeable is None:
        view.flags.writeable = False
    return view


def _applying(maker: Callable[..., object], parts: Iterable[_Read]) -> _Read:
    reads = list(parts)
    return lambda handed: maker(*[read(handed) for read in reads])


def _attempt(make: _Read, handed: Handed) -> Any:
    try:
        return make(handed)
    except Exception as error:
        handed.errors.append(error)
        return ""


def _stored_list(form: Form, owner: _Read, handed: Handed) -> list[Any]:
    if (number := owner(handed)) not in handed.made:
        handed.made[number] = Table(form, number, slot_of(handed.heap, number)).items({})
    return handed.made[number]


def _stored_deque(form: Form, owner: _Read, handed: Handed) -> collections.deque[Any]:
    if (number := owner(handed)) not in handed.made:
        slot = slot_of(handed.heap, number)
        size = slot.extra * NUMBER_BYTES * len(form.fields)
        last = slot._replace(address=slot.address + slot.used - size, used=size)
        handed.made[number] = collections.deque(Table(form, number, last).items({}))
    return handed.made[number]


def _heap_array(
    handed: Handed, kind: View, number: int, data: int, shape: tuple[int, ...], strides: tuple[int, ...]
) -> Array:
    if number not in handed.made:
        slot = slot_of(handed.heap, number)
        whole, start = np.empty(slot.used // kind.dtype.itemsize, kind.dtype), start_of(slot.address)
        ctypes.memmove(whole.ctypes.data, start, slot.used)
        handed.made[number] = handed.twins.setdefault(slot.extra, whole) if slot.extra else whole, start
        if handed.is_last:
            free(handed.heap, range(number, number + 1))
    whole, start = handed.made[number]
    if not kind.is_whole:
        return _window(whole, data - start, shape, strides)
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
