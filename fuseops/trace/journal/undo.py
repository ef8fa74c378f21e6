"""The changes that a trace has made outside and can take back, so that the call can still start again.

Other threads may be using the same lists, arrays and generators, so only the call's own part of each is taken back.
"""

from __future__ import annotations

import copy
import functools
import operator
import pickle
import sys
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from fuseops import faults
from fuseops.graph.layout import Layout
from fuseops.proxies import classify
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.journal import snapshot

MAX_SAVED_BYTES = 4 << 20
"""The most that is kept of what the call has overwritten."""
MAX_ENTRIES = 10_000
"""The most changes that are kept."""

_ABSENT: Any = object()


class _Written:
    """An array's first contents, and the windows on it that the call has written."""

    def __init__(self, backend: ArrayBackend, array: object) -> None:
        self._backend, self._array, self._saved = backend, array, backend.snapshot(array)
        self.windows: set[Layout] = set()

    def __call__(self) -> None:
        self._backend.restore(self._array, self._saved, self.windows)


class _Drawn:
    """A copy of a generator as it first was, and the call's draws since then."""

    def __init__(self, generator: object) -> None:
        self.generator, self._first = generator, copy.deepcopy(generator)
        self.draws: list[Callable[[Any], object]] = []

    def __call__(self) -> None:
        """Rewind the generator, unless another thread has drawn from it too and would get its numbers twice."""
        source, alone = _source(self.generator), copy.deepcopy(self._first)
        for draw in self.draws:
            with faults.suppress(Exception):  # as the real one did
                draw(alone)
        if pickle.dumps(_source(alone).__getstate__()) == pickle.dumps(source.__getstate__()):
            source.__setstate__(_source(self._first).__getstate__())


def _source(generator: object) -> Any:
    return getattr(generator, "bit_generator", generator)


class UndoLog:
    """What restores each place that the call has changed.

    Each method is called before a change, and says whether `undo` will be able to take that change back.
    """

    def __init__(self) -> None:
        self._undo: dict[Hashable, Any] = {}
        """For each place, what restores it. That keeps its owner alive, so ids are safe as keys."""
        self._bytes = self._entries = 0

    def _entry(self, place: Hashable, size: int, restorer: Callable[[], Callable[[], object]]) -> Any:
        """What restores a place, or None if there is no room for another change."""
        self._entries += 1
        if place not in self._undo and self._bytes + size <= MAX_SAVED_BYTES:
            self._undo[place], self._bytes = restorer(), self._bytes + size
        return self._undo.get(place) if self._entries <= MAX_ENTRIES else None

    def write(self, backend: ArrayBackend, array: Any, windows: Iterable[Layout]) -> bool:
        if written := self._entry(id(array), array.nbytes, lambda: _Written(backend, array)):
            written.windows.update(windows)
        return bool(written)

    def draw(self, generator: object, draw: Callable[[Any], object]) -> bool:
        """For a generator of NumPy's or of Python's. `draw` repeats the draw on another."""
        drawn = self._entry(id(_source(generator)), 0, lambda: _Drawn(generator))
        if is_kept := bool(drawn) and drawn.generator is generator:
            drawn.draws.append(draw)
        return is_kept

    def forget_draw(self, generator: object) -> None:
        """Note that the generator's last draw has been taken back already."""
        if (drawn := self._undo.get(id(_source(generator)))) and drawn.draws:
            drawn.draws.pop()

    def append(self, items: list[Any], item: object) -> bool:
        return bool(self._entry(object(), 0, lambda: functools.partial(_remove_last, items, item)))

    def store(self, function: Callable[..., None], owner: Any, key: Any) -> bool:
        """For `setattr` or `operator.setitem`, where that runs no code of the owner's."""
        if function is setattr:
            old, restore = snapshot.variables(owner).get(key, _ABSENT), functools.partial(snapshot.assign, owner, key)
        elif type(owner) is dict and classify.is_inert(key):
            old, restore = owner.get(key, _ABSENT), functools.partial(_set_item, owner, key)
        elif type(owner) is list and type(key) is int and -len(owner) <= key < len(owner):
            key %= len(owner)
            old, restore = owner[key], functools.partial(_set_item, owner, key)
        else:
            return False
        if old is _ABSENT:
            return bool(self._entry((id(owner), function, key), 0, lambda: restore))
        size = _own_bytes(old)
        return size is not None and bool(
            self._entry((id(owner), function, key), size, lambda: functools.partial(restore, old))
        )

    def undo(self) -> None:
        while self._undo:
            self._undo.popitem()[1]()

    def clear(self) -> None:
        """Let go of the old contents, once the call can no longer start again."""
        self._undo.clear()


def _remove_last(items: list[Any], item: object) -> None:
    for index in reversed(range(len(items))):
        if items[index] is item:
            return operator.delitem(items, index)
    return None


def _set_item(owner: Any, key: Any, *value: Any) -> None:
    if value:
        owner[key] = value[0]
    else:
        owner.pop(key, None)


def _own_bytes(value: object) -> int | None:
    """The memory that keeping a value may cost, or None if it could hold any amount, or act when it is freed."""
    if classify.is_inert(value):
        return sys.getsizeof(value)
    return value.nbytes if type(value) is np.ndarray and value.base is None else None
