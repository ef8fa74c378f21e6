"""Copies the numbers in the attributes of a list's instances to a loop's heap, and back."""

from __future__ import annotations

import ctypes
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseops.loops import heap as heaps
from fuseops.loops.emit.lessons import TAGS, Form, Tag
from fuseops.loops.emit.python import structs
from fuseops.loops.emit.python.sequences import MAX_KINDS


def has_members(items: list[Any]) -> bool:
    """Whether a list has instances of one ordinary class, too many for each to get code of its own."""
    kind = type(items[0]) if len(items) > MAX_KINDS else None
    return bool(structs.empty_of(kind)) and not hasattr(kind, "__getattr__") and len({*map(type, items)}) == 1


def class_of(items: list[Any]) -> type:
    return type(items[0])


def tags_of(name: str, items: list[Any]) -> frozenset[Tag] | None:
    """Those of an attribute, or None unless it is a real number in each instance."""
    if not has_members(items) or structs.role_of(name, class_of(items)) not in ("field", "constant"):
        return None
    kinds = {*map(type, map(getattr, items, itertools.repeat(name), itertools.repeat(None)))}
    return frozenset(map(TAGS.__getitem__, kinds)) if kinds <= TAGS.keys() else None


def is_own(name: str, items: list[Any]) -> bool:
    """Whether no instance takes an attribute from its class. Assigning it the same number would leave no trace."""
    return structs.role_of(name, class_of(items)) != "constant" or all(name in vars(each) for each in items)


def are_apart(lists: Sequence[list[Any]], inputs: Sequence[Any]) -> bool:
    """Whether a loop can reach each instance and its attributes in only one way, and none hides a method."""
    found: list[Any] = []
    for items in lists:
        kind = class_of(items)
        spaces = list(map(vars, items)) if kind.__dictoffset__ else []
        if any(structs.role_of(name, kind) == "method" for name in set().union(*spaces) if type(name) is str):
            return False
        found += items + spaces
    return len(identities := {*map(id, found)}) == len(found) and identities.isdisjoint(map(id, inputs))


class Column:
    """One attribute, in a slot of the heap. It raises OverflowError for too large an integer."""

    def __init__(self, heap: Any, number: int, form: Form, items: list[Any], name: str) -> None:
        self._heap, self._number, self._form, self._items, self._name = heap, number, form, items, name
        heaps.put(heap, number, form, list(map(operator.attrgetter(name), items)), ())
        self._before = self._words().copy() if form.is_changed else None

    def _words(self) -> Any:
        slot = heaps.slot_of(self._heap, self._number)
        return np.frombuffer((ctypes.c_char * slot.used).from_address(slot.address), np.int64).reshape(-1, 2)

    def write_back(self) -> None:
        if self._before is not None:
            numbers = heaps.Table(self._form, self._number, heaps.slot_of(self._heap, self._number)).items({})
            has_changed = (self._words() != self._before).any(axis=1).tolist()
            for item, number in itertools.compress(zip(self._items, numbers, strict=True), has_changed):
                setattr(item, self._name, number)
