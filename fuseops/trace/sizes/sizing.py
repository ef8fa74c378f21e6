"""Decides for each attempt to trace a call whether it has symbols, and adds what came of it to the history."""

from __future__ import annotations

from typing import Any

from fuseops import faults
from fuseops.trace.function_tracer import FunctionTracer
from fuseops.trace.replay.routes import Replay
from fuseops.trace.sizes.history import Histories
from fuseops.trace.sizes.measuring import MeasuringTracer
from fuseops.trace.sizes.tracer import SizedTracer
from fuseops.trace.tracer import Tracer

MAX_REASONS = 256
"""Some have a value in them, so there is no end to them."""


class Sizing:
    """A trace with symbols may take only the breaks that one with none has taken, so symbols never cause a break.

    At any other it starts again, with plain numbers.
    """

    def __init__(self, histories: Histories | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        self._history = histories.of(args, kwargs) if histories else None
        self._tracer: MeasuringTracer | None = None
        self._has_doubted = False

    @property
    def kind(self) -> type[FunctionTracer]:
        """The class of the next tracer."""
        if not self._history:
            return FunctionTracer
        return SizedTracer if self._history.allows_symbols and not self._has_doubted else MeasuringTracer

    def begin(self, tracer: Tracer) -> Tracer:
        """Call this with each new tracer, which is of `kind`."""
        if self._history and isinstance(tracer, MeasuringTracer):
            tracer.begin(self._history)
            self._tracer = tracer
        return tracer

    def is_in_doubt(self, reason: str | None, is_fault: bool) -> bool:
        """Whether an attempt that gave no result must be made again. `reason` is why NumPy would take over."""
        if not (tracer := self._tracer) or (is_fault and faults.is_debugging()):
            return False
        if tracer.has_symbols and (tracer.is_refused or (reason and reason not in tracer.history.reasons)):
            self._has_doubted = True
            return True
        tracer.reasons += [reason] if reason else []
        return False

    def end(self, replay: Replay | None) -> tuple[Replay | None, bool]:
        """The replay, if it checks all that was assumed of the sizes, and whether it takes more than one."""
        if not (tracer := self._tracer):
            return replay, False
        history = tracer.history
        if tracer.has_symbols:
            replay = replay if tracer.has_all_guards else None
            history.failures += replay is None
        else:
            history.failures += self._has_doubted and history.reasons.issuperset(tracer.reasons)
            history.is_replayed = replay is not None
            history.reasons = history.reasons.union(tracer.reasons) if len(history.reasons) < MAX_REASONS else set()
        return replay, tracer.is_general
