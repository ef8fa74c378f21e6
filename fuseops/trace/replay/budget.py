"""Limits on a trace, which keep its time in proportion to the work on the arrays."""

from __future__ import annotations

from typing import TYPE_CHECKING

from fuseops.trace.replay import small
from fuseops.trace.replay.recorder import MAX_LINES

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

SMALL, LARGE = 1_000, 100_000
"""Elements. NumPy does an operation on a small array 30 times as fast as it is traced, and one on a large no faster."""
SINGLE_OPERATIONS = 2_000
"""The most on single elements, which is a tenth of a second of tracing. NumPy does those faster than a replay would."""
SMALL_OPERATIONS, UNREPLAYED_OPERATIONS = 10_000, 1_000
"""The most on small arrays, and the most if no replay will repay them."""
MAX_OPERATIONS = 50_000
"""The most on arrays that are not large. Tracing more would take seconds."""
MAX_STEPS, STEPS_PER_OPERATION = 10_000, 20
"""The most calls and reads of any kind, and how many more each operation on arrays brings."""
MAX_PENDING = 20_000
"""Operations on large arrays, after which what is pending is computed."""
MAX_BREAKS = 200
"""The most, unless the operations between them are large."""


class Budget:
    """Counts operations by their size. Each large one repays tracing, so it raises the limits on the others by one.

    Unless it `is_tight`, only the total of operations and of breaks is limited.
    """

    def __init__(self, is_tight: bool = False) -> None:
        self._is_tight = is_tight
        self._steps = self._single = self._small = self._modest = self._large = self._flushed = 0
        self.largest = self.largest_operation = 0
        """The most elements of any array so far, and of any that has been worked on."""

    def spend(self, elements: int) -> None:
        """Count an operation on arrays."""
        self._single += elements == 1
        self._small += elements < SMALL
        self._modest += elements < LARGE
        self._large += elements >= LARGE
        self.largest_operation = max(self.largest_operation, elements, 1)
        self.meet(elements)

    def meet(self, elements: int) -> None:
        self.largest = max(self.largest, elements, 1)

    def fits_any_size(self) -> bool:
        """Whether the trace would have kept within the limits on arrays of any size, down to one element."""
        return not self._is_tight or (self._modest + self._large <= SINGLE_OPERATIONS and self._steps <= MAX_STEPS)

    def review(self, tracer: Tracer) -> None:
        """Count a call or a read. Then give up, or compute what is pending, if it is time to."""
        self._steps += 1
        may_give_up = not (tracer.tape or tracer.backend.on_gpu)
        if tracer.recorder.is_full:
            reason = f"it makes more than {MAX_LINES} reads and checks"
            if may_give_up and self._is_tight and self.largest < small.ELEMENTS:
                tracer.give_up(reason)
            tracer.disable_replay(reason)
        if may_give_up and (reason := self._excess(tracer)):
            tracer.give_up(reason)
        held = self._large + (self._modest if tracer.backend.on_gpu else 0)
        if held > self._flushed + MAX_PENDING and not tracer.tape:
            self._flushed = held
            tracer.disable_replay(f"there are more than {MAX_PENDING} operations")
            tracer.pending.flush()

    def _excess(self, tracer: Tracer) -> str:
        """The limit that the trace has passed, if any."""
        if self._is_tight:
            most = UNREPLAYED_OPERATIONS if tracer.recorder.no_replay_reason else SMALL_OPERATIONS
            if self._single > SINGLE_OPERATIONS + self._modest - self._small + self._large:
                return f"there are more than {SINGLE_OPERATIONS} operations on single elements"
            if self._small > most + self._modest - self._small + self._large:
                return f"there are more than {most} operations on small arrays"
            if self._steps > MAX_STEPS + STEPS_PER_OPERATION * (self._modest - self._single + self._large):
                return f"there are more than {MAX_STEPS} steps of Python between operations on arrays"
        if self._modest > MAX_OPERATIONS + self._large:
            return f"there are more than {MAX_OPERATIONS} operations"
        return f"there are {MAX_BREAKS} breaks" if len(tracer.breaks) >= MAX_BREAKS + self._large else ""
