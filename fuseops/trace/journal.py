"""The changes that a trace has made outside and can take back, so that the call can still start again."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Hashable
from typing import Any

import numpy as np

from fuseops.trace import kinds, snapshot
from fuseops.trace.home import Home

MAX_SAVED_BYTES = 4 << 20
"""The most that is kept of what the call has overwritten."""
MAX_ENTRIES = 10_000
"""The most places whose old contents are kept."""

_ABSENT: Any = object()


class Journal:
    """Each method is called before a change, and says whether `undo` will be able to take that change back."""

    def __init__(self) -> None:
        self._undo: dict[Hashable, Callable[[], object]] = {}
        """For each place, what restores its first contents. That keeps its owner alive, so ids are safe as keys."""
        self._bytes = 0

    def _add(self, place: Hashable, size: int, restorer: Callable[[], Callable[[], object]]) -> bool:
        if place not in self._undo and self._bytes + size <= MAX_SAVED_BYTES and len(self._undo) < MAX_ENTRIES:
            self._undo[place], self._bytes = restorer(), self._bytes + size
        return place in self._undo

    def write(self, home: Home, array: Any) -> bool:
        return self._add(id(array), array.nbytes, lambda: functools.partial(home.restore, array, home.snapshot(array)))

    def draw(self, generator: Any) -> bool:
        """For a generator of NumPy's or of Python's."""
        source = getattr(generator, "bit_generator", generator)
        if id(source) not in self._undo:
            self._undo[id(source)] = functools.partial(source.__setstate__, source.__getstate__())
        return True

    def append(self, items: list[Any]) -> bool:
        return self._add(id(items), 0, lambda: functools.partial(operator.delitem, items, slice(len(items), None)))

    def store(self, function: Callable[..., None], owner: Any, key: Any) -> bool:
        """For `setattr` or `operator.setitem`, where that runs no code of the owner's."""
        if function is setattr:
            old, restore = snapshot.variables(owner).get(key, _ABSENT), functools.partial(snapshot.assign, owner, key)
        elif type(owner) is dict and kinds.is_inert(key):
            old, restore = owner.get(key, _ABSENT), functools.partial(_set_item, owner, key)
        elif type(owner) is list and type(key) is int and -len(owner) <= key < len(owner):
            key %= len(owner)
            old, restore = owner[key], functools.partial(_set_item, owner, key)
        else:
            return False
        if old is _ABSENT:
            return self._add((id(owner), function, key), 0, lambda: restore)
        size = _own_bytes(old)
        return size is not None and self._add((id(owner), function, key), size, lambda: functools.partial(restore, old))

    def undo(self) -> None:
        while self._undo:
            self._undo.popitem()[1]()

    def clear(self) -> None:
        """Let go of the old contents, once the call can no longer start again."""
        self._undo.clear()


def _set_item(owner: Any, key: Any, *value: Any) -> None:
    if value:
        owner[key] = value[0]
    else:
        owner.pop(key, None)


def _own_bytes(value: Any) -> int | None:
    """The memory that keeping a value may cost, or None if it could hold any amount, or act when it is freed."""
    if kinds.is_inert(value):
        return sys.getsizeof(value)
    return value.nbytes if type(value) is np.ndarray and value.base is None else None
