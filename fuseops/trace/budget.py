"""Limits on a trace, which keep its time and memory in proportion to the work on the arrays."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

SMALL, LARGE = 1_000, 100_000
"""Elements. NumPy does an operation on a small array 30 times as fast as it is traced, and one on a large no faster."""
SMALL_OPERATIONS = 2_000
"""A tenth of a second of tracing. Past this the function is a loop over small steps, which NumPy does faster."""
MAX_OPERATIONS = 50_000
"""The most on arrays that are not large. Tracing more would take seconds."""
MAX_PENDING = 20_000
"""Operations on large arrays, after which what is pending is computed."""
MAX_BREAKS = 200
"""The most, unless the operations between them are large."""
MAX_NEW_ARRAYS, MAX_NEW_BYTES = 4, 4 << 20
"""Pending work keeps its operands alive. Past both limits on arrays that the call itself made, it is computed."""


class Budget:
    """Counts operations by their size. Each large one repays tracing, so it raises the limits on the others by one."""

    def __init__(self, patience: float = math.inf) -> None:
        self._small_limit = SMALL_OPERATIONS * patience
        self._single_limit = math.inf if patience == math.inf else SMALL_OPERATIONS
        self._single = self._small = self._modest = self._large = self._flushed = 0
        self._new_sizes: list[int] = []

    def spend(self, elements: int) -> None:
        self._single += elements == 1
        self._small += elements < SMALL
        self._modest += elements < LARGE
        self._large += elements >= LARGE

    def review(self, tracer: Tracer) -> None:
        """Give up, or compute what is pending, if it is time to."""
        if tracer.home.on_gpu:  # NumPy cannot take over, so all operations count as large ones
            self._single, self._small, self._modest, self._large = 0, 0, 0, self._large + self._modest
        if self._single > self._single_limit + self._modest - self._small + self._large:
            tracer.give_up(f"there are more than {SMALL_OPERATIONS} operations on single elements")
        elif self._small > self._small_limit + self._large:
            tracer.give_up(f"there are more than {self._small_limit:.0f} operations on small arrays")
        elif self._modest > MAX_OPERATIONS + self._large:
            tracer.give_up(f"there are more than {MAX_OPERATIONS} operations")
        elif len(tracer.breaks) >= MAX_BREAKS + self._large and not tracer.home.on_gpu:
            tracer.give_up(f"there are {MAX_BREAKS} breaks")
        elif self._large > self._flushed + MAX_PENDING:
            self._flushed = self._large
            tracer.rule_out(f"there are more than {MAX_PENDING} operations")
            tracer.pending.flush()

    def holds_too_much(self, new: NDArray[Any]) -> bool:
        """Count an array that the call has made, and say whether it is time to compute what is pending."""
        self._new_sizes.append(new.nbytes)
        too_much = len(self._new_sizes) > MAX_NEW_ARRAYS and sum(self._new_sizes) > MAX_NEW_BYTES
        if too_much:
            self._new_sizes.clear()
        return too_much

    def let_go(self) -> None:
        """Pending work no longer holds any array."""
        self._new_sizes.clear()
