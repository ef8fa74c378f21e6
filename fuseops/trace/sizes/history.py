"""What the earlier traces of a function have shown about its sizes. It decides which become symbols, and no result."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

MAX_FAILURES = 3
"""Traces with symbols that may do worse than one without, before a function gets no more of them."""
MAX_PINS = 2
"""Traces that may need a size as a plain number. It then gets no symbol until it has halved or doubled."""
KINDS = 64
"""The most kinds of call, by dtypes and ranks, that a function keeps a history for."""

Place: TypeAlias = tuple[str, int, int]
"""What a size is ("shape", "strides" or "number"), which array or integer of a trace has it, and its axis."""


class History:
    """The sizes of the calls whose arguments have the same dtypes and ranks."""

    def __init__(self) -> None:
        self.reasons: set[str] = set()
        """Those for which traces with no symbols have taken a break, or left the call to NumPy."""
        self.is_replayed = False
        """Whether the latest trace with no symbols left a replay."""
        self.failures = 0
        self._first: dict[Place, int] = {}
        self._varying: set[Place] = set()
        self._pins: dict[Place, tuple[int, int]] = {}
        """How often each has been pinned, and at what size last."""

    @property
    def allows_symbols(self) -> bool:
        return self.is_replayed and self.failures < MAX_FAILURES

    def varies(self, place: Place, size: int) -> bool:
        """Note a size, and say whether it is worth a symbol."""
        if self._first.setdefault(place, size) != size:
            self._varying.add(place)
        if place not in self._varying:
            return False
        count, last = self._pins.get(place, (0, 0))
        return count < MAX_PINS or not abs(last) < 2 * abs(size) < 4 * abs(last)

    def note_pinned(self, place: Place, size: int) -> None:
        self._pins[place] = self._pins.get(place, (0, 0))[0] + 1, size


class Histories:
    """Those of one function."""

    def __init__(self) -> None:
        self._by_kind: dict[tuple[object, ...], History] = {}

    def of(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> History:
        kind = tuple([(x.dtype, x.ndim) if type(x) is np.ndarray else type(x) for x in (*args, *kwargs.values())])
        if (history := self._by_kind.get(kind)) is None:
            if len(self._by_kind) >= KINDS:
                self._by_kind.clear()
            history = self._by_kind[kind] = History()
        return history
