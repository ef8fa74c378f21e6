"""Picks how each call of a fused function runs: by a replay, by a new trace, or as plain NumPy."""

from __future__ import annotations

import functools
import math
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuseops import devices
from fuseops.trace.entry import Outcome
from fuseops.trace.recorder import Entry

KEYS = 256
REPLAYS = 16
"""What a function keeps: kinds of arguments, and replays for each. The oldest go first."""

TRACE_NS = 60_000
TRACE_NS_PER_OPERATION = 15_000
SAVED_NS_PER_ELEMENT = 0.3
"""What tracing costs, and what a fused operation saves. A trace that cannot repay itself is not repeated each call."""
PLANNING_FACTOR = 4
"""A trace for a new shape, which is planned too, costs this many times as much."""
TRIAL_CALLS = 3
MAX_PLAIN_CALLS = 4095
"""Plain calls between traces. What made a trace pointless may have been a flag or an array inside an argument."""
MAX_GAMBLES = 2
"""A replay with breaks works before it knows that its guards hold. If more are needed, the values keep changing."""

_MISS = object()
_SIMPLE = frozenset({np.ndarray, int, float, bool})


class _Replay(NamedTuple):
    entry: Entry  # finds another way if its guards fail
    probe: Entry  # gives _MISS if they do
    gambles: bool


@dataclass
class _Known:
    """What is known of calls with one kind of arguments."""

    replays: tuple[_Replay, ...] = ()
    size: int = 0
    wait: int = 0
    plain_calls_left: int = 0
    gambles: int = 0


class Dispatcher:
    """`install` is given the entry point for the next call, which is the replay that last worked."""

    def __init__(
        self,
        function: Entry,
        trace: Callable[[tuple[Any, ...], dict[str, Any], float], Outcome],
        plain: Callable[[tuple[Any, ...], dict[str, Any]], Any] | None,
        install: Callable[[Entry], None],
    ) -> None:
        self._function, self._trace, self._plain, self._install = function, trace, plain, install
        self._known: OrderedDict[tuple[Any, ...], _Known] = OrderedDict()
        self._any_size = _Known()
        self._small = 0
        """The most elements that arguments have had without repaying a new plan."""
        install(self._look_up)

    def _look_up(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(None, args, kwargs)

    def call(self, missed: Entry | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`missed` is the probe of a replay that has just been tried."""
        if self._any_size.replays and (result := self._replay(self._any_size, missed, args, kwargs)) is not _MISS:
            return result
        given = (*args, *kwargs.values()) if kwargs else args
        key = tuple([(x.dtype, x.shape, x.strides) if type(x) is np.ndarray else devices.kind_of(x) for x in given])
        known = self._known.get(key) or self._admit(key, given)
        if known.replays and (result := self._replay(known, missed, args, kwargs)) is not _MISS:
            return result
        if known.plain_calls_left > 0 and self._plain and not devices.are_among(given):
            known.plain_calls_left -= 1
            if (
                args
                and type(args[0]) is np.ndarray
                and not (kwargs or known.replays)
                and _SIMPLE.issuperset(map(type, args))
            ):
                self._install(self._shortcut(known, tuple(map(type, args)), args[0].shape))
            return self._plain(args, kwargs)
        outcome = self._trace(args, kwargs, 1 + known.wait)
        self._learn(known, outcome)
        return outcome.result

    def _shortcut(self, known: _Known, types: tuple[type, ...], shape: tuple[int, ...]) -> Entry:
        """The next plain calls of this kind skip the look-up, which takes as long as a NumPy operation."""

        def entry(*args: Any, **kwargs: Any) -> Any:
            is_alike = not kwargs and tuple(map(type, args)) == types and args[0].shape == shape
            if not (is_alike and known.plain_calls_left > 0 and self._plain):
                return self.call(None, args, kwargs)
            known.plain_calls_left -= 1
            return self._function(*args)

        return entry

    def _replay(self, known: _Known, missed: Entry | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        for replay in known.replays:
            if replay.probe is not missed and (result := replay.probe(*args, **kwargs)) is not _MISS:
                self._install(replay.entry)
                return result
        return _MISS

    def _admit(self, key: tuple[Any, ...], given: tuple[Any, ...]) -> _Known:
        """Once the table is full, shapes evidently keep changing. A small one is traced only if it comes back."""
        known = _Known(size=sum(x.size for x in given if type(x) is np.ndarray))
        self._known[key] = known
        if len(self._known) > KEYS:
            self._known.popitem(last=False)
            known.plain_calls_left = TRIAL_CALLS if 0 < known.size <= self._small else 0
        return known

    def _learn(self, known: _Known, outcome: Outcome) -> None:
        if outcome.rewrites:  # plain NumPy would give another result
            self._plain = None
        make, gambles, repaid = outcome.replay, bool(outcome.breaks), _repaid(outcome)
        known.gambles += bool(make) and gambles
        if gambles and known.gambles > MAX_GAMBLES:
            make, known.replays = None, tuple(replay for replay in known.replays if not replay.gambles)
            self._install(self._look_up)
        scales = bool(make) and not gambles and any(program.scale for program in outcome.programs)
        shelf = self._any_size if scales else known
        futile = (not make or len(shelf.replays) == REPLAYS) and not outcome.home.on_gpu
        known.wait = min(MAX_PLAIN_CALLS, 4 * known.wait + 3) if futile and repaid < 1 else 0
        known.plain_calls_left = known.wait
        if make:
            self._small = max(self._small, known.size if repaid < PLANNING_FACTOR else 0)
            probe = make(lambda args, kwargs: _MISS)
            replay = _Replay(make(functools.partial(self.call, probe)), probe, gambles)
            shelf.replays = (replay, *shelf.replays[: REPLAYS - 1])
            self._install(replay.entry)


def _repaid(outcome: Outcome) -> float:
    """How many times over the kernels made up for tracing them."""
    kernels = [kernel for program in outcome.programs for kernel in program.kernels]
    saved = sum(math.prod(kernel.shape) * max(len(kernel.body.steps), kernel.body.cost / 4) for kernel in kernels)
    steps = outcome.operations + 4 * len(outcome.breaks)
    return saved * SAVED_NS_PER_ELEMENT / (TRACE_NS + steps * TRACE_NS_PER_OPERATION)
