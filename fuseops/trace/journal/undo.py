"""The writes and draws that a trace or a replay has made and can take back, so that the call can still start again.

Other threads may be using the same arrays and generators, so only the call's own part of each is taken back.
"""

from __future__ import annotations

import _thread
import threading
from collections.abc import Iterable
from typing import Any

from fuseops.graph.layout import Layout
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.journal.generators import state_of

MAX_SAVED_BYTES = 4 << 20
"""The most that is kept of what the call has overwritten. Copying more takes about as long as a trace."""


class _Written:
    """An array's first contents, and the windows on it that the call has written, or None for all of it."""

    def __init__(self, backend: ArrayBackend, array: object) -> None:
        self._backend, self._array, self._saved = backend, array, backend.snapshot(array)
        self.windows: list[Layout] | None = []

    def undo(self) -> None:
        self._backend.restore(self._array, self._saved, None if self.windows is None else set(self.windows))


class _Item:
    """What a basic index of an array held."""

    __slots__ = ("array", "key", "saved")

    def __init__(self, array: Any, key: object) -> None:
        self.array, self.key, self.saved = array, key, array[key].copy()

    def undo(self) -> None:
        self.array[self.key] = self.saved


class _Drawn:
    """A generator's state before the call's draws, and after the latest unless that is under way."""

    __slots__ = ("first", "generator", "last", "state")

    def __init__(self, generator: object) -> None:
        self.generator, self.state = generator, state_of(generator)
        self.first = self.state.raw
        self.last: bytes | None = None

    def undo(self) -> None:
        """Rewind the generator, unless another thread has drawn from it too and would get its numbers twice."""
        if self.last in (None, self.state.raw):
            self.state.raw = self.first


class UndoLog:
    """What restores each array and generator that the call has changed.

    The methods that come before a change say whether `undo` will be able to take that change back.
    """

    __slots__ = ("_bytes", "_entries")

    def __init__(self) -> None:
        self._entries: dict[int, Any] = {}
        """By the id of an object, which its entry keeps alive."""
        self._bytes = 0

    def before_write(self, backend: ArrayBackend, array: Any, windows: Iterable[Layout] | None) -> bool:
        """With no `windows`, any element may be written, and so no other thread may be writing to the array."""
        if windows is None and _has_other_threads():
            return False
        if (written := self._entries.get(id(array))) is None:
            if self._bytes + array.nbytes > MAX_SAVED_BYTES:
                return False
            self._bytes += array.nbytes
            written = self._entries[id(array)] = _Written(backend, array)
        if windows is None:
            written.windows = None
        elif written.windows is not None:
            written.windows.extend(windows)
        return True

    def before_item(self, array: Any, key: object) -> bool:
        if not array.flags.writeable or self._bytes + (item := _Item(array, key)).saved.nbytes > MAX_SAVED_BYTES:
            return False
        self._bytes += item.saved.nbytes
        self._entries[id(item)] = item
        return True

    def before_draw(self, generator: Any) -> bool:
        drawn = self._entries.get(key := id(getattr(generator, "_bit_generator", generator)))
        if drawn and drawn.generator is not generator:  # they share a bit generator, so each is rewound in turn
            self._entries[id(drawn)], drawn = self._entries.pop(key), None
        if drawn is None or (drawn.last and drawn.last != drawn.state.raw):
            self._entries[key] = _Drawn(generator)  # what comes before another thread's draw stays drawn
        else:
            drawn.last = None
        return True

    def after_draw(self, generator: Any) -> bool:
        if drawn := self._entries.get(id(getattr(generator, "_bit_generator", generator))):
            drawn.last = drawn.state.raw
        return True

    def undo(self) -> None:
        while self._entries:
            self._entries.popitem()[1].undo()

    def clear(self) -> None:
        """Let go of the old contents, once the call can no longer start again."""
        self._entries.clear()


def _has_other_threads() -> bool:
    """Daemons do not count: notebooks and libraries have some, and none of those works on the caller's arrays."""
    if not _thread._count():
        return False
    own = threading.current_thread()
    return any(thread is not own and not thread.daemon for thread in threading.enumerate())
