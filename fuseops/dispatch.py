"""Picks how each call of a fused function runs: by a replay, by a new trace, or as plain NumPy."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuseops.trace.recorder import Entry
from fuseops.trace.session import Outcome

KEYS = 256
REPLAYS = 16
"""What a function keeps: kinds of arguments, and replays for each. The oldest go first."""

TRACE_NS = 60_000
TRACE_NS_PER_OPERATION = 15_000
SAVED_NS_PER_ELEMENT = 0.3
"""What tracing costs, and what a fused operation saves. A trace that cannot repay itself is not repeated each call."""
MAX_PLAIN_CALLS = 255
"""Plain calls between traces. What made a trace pointless may have been a flag or an array inside an argument."""

_MISS = object()


class _Replay(NamedTuple):
    entry: Entry  # finds another way if its guards fail
    probe: Entry  # gives _MISS if they do


@dataclass
class _Known:
    """What is known of calls with one kind of arguments."""

    replays: tuple[_Replay, ...] = ()
    wait: int = 0
    plain_calls_left: int = 0


class Dispatcher:
    """`install` is given the entry point for the next call, which is the replay that last worked."""

    def __init__(
        self,
        trace: Callable[[tuple[Any, ...], dict[str, Any]], Outcome],
        plain: Callable[[tuple[Any, ...], dict[str, Any]], Any] | None,
        install: Callable[[Entry], None],
    ) -> None:
        self._trace, self._plain, self._install = trace, plain, install
        self._known: dict[tuple[Any, ...], _Known] = {}
        self._any_size = _Known()
        install(lambda *args, **kwargs: self.call(args, kwargs))

    def call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        given = (*args, *kwargs.values()) if kwargs else args
        key = tuple([(x.dtype, x.shape, x.strides) if type(x) is np.ndarray else type(x) for x in given])
        known = self._known.get(key)
        for replay in self._any_size.replays + (known.replays if known else ()):
            result = replay.probe(*args, **kwargs)
            if result is not _MISS:
                self._install(replay.entry)
                return result
        if known and known.plain_calls_left > 0 and self._plain:
            known.plain_calls_left -= 1
            return self._plain(args, kwargs)
        outcome = self._trace(args, kwargs)
        self._learn(key, outcome)
        return outcome.result

    def _learn(self, key: tuple[Any, ...], outcome: Outcome) -> None:
        scales = bool(outcome.replay) and any(program.scale for program in outcome.programs)
        known = self._known.setdefault(key, _Known())
        for stale in list(self._known)[:-KEYS]:
            self._known.pop(stale, None)
        shelf = self._any_size if scales else known
        futile = not outcome.replay or len(shelf.replays) == REPLAYS
        known.wait = min(MAX_PLAIN_CALLS, 4 * known.wait + 3) if futile and not _repays(outcome) else 0
        known.plain_calls_left = known.wait
        if outcome.replay:
            replay = _Replay(outcome.replay(self.call), outcome.replay(lambda args, kwargs: _MISS))
            shelf.replays = (replay, *shelf.replays[: REPLAYS - 1])
            self._install(replay.entry)


def _repays(outcome: Outcome) -> bool:
    kernels = [kernel for program in outcome.programs for kernel in program.kernels]
    saved = sum(math.prod(kernel.shape) * max(len(kernel.body.steps), kernel.body.cost / 4) for kernel in kernels)
    steps = outcome.operations + 4 * len(outcome.breaks)
    return saved * SAVED_NS_PER_ELEMENT > TRACE_NS + steps * TRACE_NS_PER_OPERATION
