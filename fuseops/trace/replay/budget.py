"""Limits on a trace, which keep its time in proportion to the work on the arrays."""

from __future__ import annotations

import bisect
from typing import Any

from fuseops.graph.sizes.extent import Extent
from fuseops.graph.sizes.polynomials import Frozen, frozen

SMALL, LARGE = 1_000, 100_000
"""Elements. NumPy does an operation on a small array 30 times as fast as it is traced, and one on a large no faster."""
PLAIN_ELEMENTS = 200_000
"""Tracing an arithmetic operation takes about as long as fusing it saves on this many elements."""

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
MESSAGE_DELAY = 100_000_000
"""The elements that may be worked on while a message waits, which take well under a second."""


class Budget:
    """Counts operations by their size. Each large one repays tracing, so it raises the limits on the others by one.

    Unless it `is_tight`, only the total of operations and of breaks is limited.
    """

    def __init__(self, is_tight: bool = False) -> None:
        self._is_tight = is_tight
        limits = SINGLE_OPERATIONS, SMALL_OPERATIONS, UNREPLAYED_OPERATIONS, MAX_OPERATIONS, MAX_STEPS, MAX_PENDING
        self._lowest_limit = min(limits)
        self._steps = self._single = self._small = self._modest = self._large = self._flushed = 0
        self.elements = 0
        """In all the operations so far."""
        self.largest = self.largest_operation = 0
        """The most elements of any array so far, and of any that has been worked on."""
        self._largest_plain = 0
        self._symbolic: dict[tuple[Frozen, bool], int] = {}
        """The sizes that are symbols, and whether each is that of an operation. The rest has their present values."""

    def _present(self, elements: Any, is_operation: bool) -> int:
        self._symbolic[frozen(elements.polynomial), is_operation] = elements
        return elements.value

    def compare_symbols(self, *limits: int) -> None:
        """Call this before it matters which of some limits the sizes so far reach, so that guards keep that."""
        for elements in self._symbolic.values():
            bisect.bisect(limits, elements)

    def is_all_below(self, limit: int) -> bool:
        """Whether every operation so far has had fewer elements."""
        symbolic = (elements for (_, is_operation), elements in self._symbolic.items() if is_operation)
        return all(elements < limit for elements in (*symbolic, self._largest_plain))

    def spend(self, elements: Any) -> None:
        """Count an operation on arrays."""
        if type(elements) is Extent:
            elements = self._present(elements, is_operation=True)
        elif elements > self._largest_plain:
            self._largest_plain = elements
        self.elements += elements
        self._single += elements == 1
        self._small += elements < SMALL
        self._modest += elements < LARGE
        self._large += elements >= LARGE
        if elements >= self.largest_operation:
            self.largest_operation = elements or 1
            self.meet(elements)

    def meet(self, elements: Any) -> None:
        self.largest = max(self.largest, self._present(elements, False) if type(elements) is Extent else elements, 1)

    def fits_any_size(self) -> bool:
        """Whether the trace would have kept within the limits on arrays of any size, down to one element."""
        return not self._is_tight or (self._modest + self._large <= SINGLE_OPERATIONS and self._steps <= MAX_STEPS)

    def count_step(self) -> bool:
        """Count a call or a read. It says whether the steps or the operations may have reached a limit."""
        self._steps += 1
        return self._steps + self._modest + self._large > self._lowest_limit

    def is_too_small_for_checks(self) -> bool:
        """Whether the arrays are too small to repay a trace that makes more reads than a replay may hold."""
        return self._is_tight and self.largest < PLAIN_ELEMENTS

    def reason_to_flush(self, on_gpu: bool) -> str:
        """Why pending work must be computed now, if it must. That is once in every MAX_PENDING operations."""
        held = self._large + (self._modest if on_gpu else 0)
        if held <= self._flushed + MAX_PENDING:
            return ""
        self._flushed = held
        return f"there are more than {MAX_PENDING} operations"

    def excess(self, is_replayed: bool, breaks: int) -> str:
        """The limit that the trace has passed, if any."""
        if self._is_tight:
            most = SMALL_OPERATIONS if is_replayed else UNREPLAYED_OPERATIONS
            if self._single > SINGLE_OPERATIONS + self._modest - self._small + self._large:
                return f"there are more than {SINGLE_OPERATIONS} operations on single elements"
            if self._small > most + self._modest - self._small + self._large:
                return f"there are more than {most} operations on small arrays"
            if self._steps > MAX_STEPS + STEPS_PER_OPERATION * (self._modest - self._single + self._large):
                return f"there are more than {MAX_STEPS} steps of Python between operations on arrays"
        if self._modest > MAX_OPERATIONS + self._large:
            return f"there are more than {MAX_OPERATIONS} operations"
        return f"there are {MAX_BREAKS} breaks" if breaks >= MAX_BREAKS + self._large else ""
