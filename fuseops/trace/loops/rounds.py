"""Finds the rounds of Python loops, so that a long loop runs one kernel many times instead of a new, long one.

A round begins when the function comes back to a place in its code. What the round before left is then marked, and
the marks become stores if the loop turns out to be long. A short loop is fused as a whole.
"""

from __future__ import annotations

import sys
import types

import numpy as np

from fuseops.graph import build
from fuseops.graph.node import Check, Node, RoundEnd
from fuseops.proxies.storage import Storage
from fuseops.weak import WeakValues

MAX_UNROLLED_OPERATIONS = 200
"""About what one kernel holds."""
MAX_UNROLLED_ROUNDS = 8
"""The limit where the count may come from a run-time number, since each count is then a kernel of its own."""


_OWN_FRAMES = 5
"""So many frames at least lie between `_call_stack` and traced code. Looking at a frame is not cheap."""


class _Place:
    """A place in the code, and the loop whose rounds begin there if there is one."""

    def __init__(self, now: int) -> None:
        self.first = self.latest = now
        self.rounds, self.is_long = 1, False


class Loops:
    """Follows the function from place to place."""

    def __init__(self) -> None:
        self._places: dict[tuple[int, ...], _Place] = {}
        """Those that the current rounds of all the open loops have passed, in order."""
        self._counts_rounds = False
        """Python has been given a run-time integer that would make a long loop."""
        self.is_repeating = False
        """Some loop has begun its second round."""
        self._checks = 0
        """How many of the pending checks have been marked."""
        self.refusal = ""
        """Why the latest long loop was not compiled."""

    def with_refusal(self, reason: str) -> str:
        """The reason for a break, after what is likely to be its cause."""
        return f"{self.refusal}. Then {reason}" if self.refusal not in reason else reason

    def note_count(self, value: object) -> None:
        """Call this when Python is given the value of a run-time number."""
        self._counts_rounds |= isinstance(value, int | np.integer) and int(value) > MAX_UNROLLED_ROUNDS

    def pass_place(
        self, now: int, changed: WeakValues[int, Storage], checks: list[Node], outermost: types.FrameType | None
    ) -> None:
        """Call this before each step of the function that involves arrays. `now` counts the operations so far.

        No traced code runs outside the `outermost` frame.
        """
        key = _call_stack(outermost)
        if (place := self._places.get(key)) is None:
            self._places[key] = _Place(now)
            return
        while next(reversed(self._places)) != key:
            self._places.popitem()
        if now == place.latest:
            return
        place.rounds += 1
        many_rounds = self._counts_rounds and place.rounds > MAX_UNROLLED_ROUNDS
        place.is_long = many_rounds or now - place.first > MAX_UNROLLED_OPERATIONS
        self.is_repeating, end = True, RoundEnd(now, lambda: place.is_long)
        for storage in {changed.get(operation) for operation in range(place.latest + 1, now + 1)}:
            if storage is not None:
                node = storage.node
                storage.node = Node(end, (node,), node.dtype, node.layout, node.time)
        for index in range(min(self._checks, len(checks)), len(checks)):
            if type(checks[index].kind) is Check:
                checks[index] = checks[index].with_args([build.annotated(checks[index].args[0], end)])
        self._checks = len(checks)
        place.latest = now


def _call_stack(outermost: types.FrameType | None) -> tuple[int, ...]:
    """The code and the instruction that each traced frame is at. Only those frames have globals that are no dict."""
    frame: types.FrameType | None = sys._getframe(_OWN_FRAMES)
    found: list[int] = []
    while frame and frame is not outermost:
        if type(frame.f_globals) is not dict:
            found += (id(frame.f_code), frame.f_lasti)
        frame = frame.f_back
    return tuple(found)
