"""The keys that a trace draws from generators. A replay draws them just before its launch."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

from fuseops.builder.intrinsics import next_key
from fuseops.proxies.storage import Known, Source
from fuseops.trace.journal.undo import UndoLog
from fuseops.trace.replay.recorder import Recorder


class _Draw(NamedTuple):
    rng: np.random.Generator
    state: Any
    source: Source
    name: Source


class Draws(list[_Draw]):
    """The draws so far, each with the generator's state before it, so that a scan can take back its step's."""

    def __init__(self, undo_log: UndoLog) -> None:
        self._undo_log, self._recorded = undo_log, 0

    @property
    def are_awaited(self) -> bool:
        """Whether some have yet to be written into the replay."""
        return len(self) > self._recorded

    def key(self, recorder: Recorder, rng: np.random.Generator, source: Source) -> Known:
        self.append(_Draw(rng, _state(rng), source, recorder.reserve()))
        return Known(next_key(rng), self[-1].name)

    def undo(self, kept: int) -> None:
        while len(self) > kept:
            rng, state, *_ = self.pop()
            _restore(rng, state)
            self._undo_log.forget_draw(rng)

    def record(self, recorder: Recorder, may_fail: bool) -> str:
        """Have the replay draw too. Gives the end of the launch's guard, which undoes that if the launch fails."""
        draws, self._recorded = self[self._recorded :], len(self)
        if recorder.no_replay_reason:
            return ""
        states = {draw.source: recorder.fresh(_state, draw.source) for draw in draws if may_fail}
        for draw in draws:
            recorder.assign(draw.name, next_key, draw.source)
        return "".join(f" or {recorder.constant(_restore)}({rng}, {state})" for rng, state in states.items())


def _state(rng: np.random.Generator) -> Any:
    return rng.bit_generator.state


def _restore(rng: np.random.Generator, state: Any) -> None:
    rng.bit_generator.state = state
