"""The keys that a trace draws from generators. A replay draws them just before its launch."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fuseops.builder.intrinsics import next_key
from fuseops.proxies.storage import Known, Source
from fuseops.trace.journal.generators import state_of
from fuseops.trace.journal.undo import UndoLog
from fuseops.trace.replay.recorder import Recorder


class _Draw(NamedTuple):
    rng: np.random.Generator
    state: bytes
    source: Source
    name: Source


class Draws(list[_Draw]):
    """The draws so far, each with the generator's state before it, so that a scan can take back its step's."""

    def __init__(self, recorder: Recorder, undo_log: UndoLog) -> None:
        self._recorder, self._undo_log, self._recorded = recorder, undo_log, 0

    @property
    def are_awaited(self) -> bool:
        """Whether some have yet to be written into the replay."""
        return len(self) > self._recorded

    def key(self, rng: Known, is_saved: bool) -> Known:
        self.append(_Draw(rng.value, state_of(rng.value).raw, rng.source, self._recorder.reserve()))
        with self.noting([rng] if is_saved else []):
            return Known(next_key(rng.value), self[-1].name)

    def undo(self, kept: int) -> None:
        while len(self) > kept:
            rng, state, *_ = self.pop()
            state_of(rng).raw = state
            self._undo_log.after_draw(rng)

    @contextlib.contextmanager
    def noting(self, generators: Sequence[Known]) -> Iterator[None]:
        """Around draws of the trace's own that it may have to take back."""
        for each in generators:
            self._undo_log.before_draw(each.value)
        try:
            yield
        finally:
            for each in generators:
                self._undo_log.after_draw(each.value)

    def record(self, is_saved: bool) -> None:
        """Have the replay draw the keys that are awaited."""
        recorder, draws, self._recorded = self._recorder, self[self._recorded :], len(self)
        for draw in draws:
            with recorder.effect(is_saved, is_atomic=True):
                recorder.save(UndoLog, "before_draw", draw.source)
                recorder.assign(draw.name, next_key, draw.source)
            recorder.save(UndoLog, "after_draw", draw.source)
