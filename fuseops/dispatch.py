"""Finds the replay for each call of a fused function, or else has the call traced.

A replay does just what a new trace would, so what is kept here changes how long a call takes, and never its result.
"""

from __future__ import annotations

import functools
import types
import weakref
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuseops import devices
from fuseops.trace.entry import Outcome
from fuseops.trace.replay.routes import Entry, Replay

SIGNATURES = 256
REPLAYS = 16
"""What a function keeps: signatures of its arguments, and replays for each. The oldest go first."""
MAX_SPECULATIVE = 2
"""The most replays with breaks that one signature gets. Needing more means that its branches depend on the data."""

_MISS = object()


class Stats(NamedTuple):
    """How a function's calls have run: by a replay of its kernels, by a trace, or as plain NumPy."""

    replayed: int
    """Calls that went straight to the machine code. This is the fast way."""
    traced: int
    """Calls that ran the function's Python to record what it does, as a first call must."""
    plain: int
    """Calls that were left to NumPy."""


class _Replay(NamedTuple):
    entry: Entry  # finds another way if its guards fail
    probe: Entry  # gives _MISS if they do
    is_speculative: bool  # it works on large arrays before it knows that all its guards hold
    routes: Replay


@dataclass
class _Shelf:
    """The replays of one signature, the latest first."""

    replays: tuple[_Replay, ...] = ()
    speculative: int = 0
    """How many speculative ones have been made."""


class Dispatcher:
    """Keeps the replay that last worked in its owner's `__call__`."""

    def __init__(self, owner: object, trace: Callable[[tuple[Any, ...], dict[str, Any]], Outcome]) -> None:
        self._trace = trace
        self._shelves: OrderedDict[tuple[Any, ...], _Shelf] = OrderedDict()
        self._any_size: list[_Replay] = []
        self._speculative_for_any_size = 0
        self._replayed, self._traced, self._plain = types.CellType(0), 0, types.CellType(0)
        # Replays refer back to the dispatcher, so without this the function's data would wait for the cycle collector.
        self._owner = weakref.ref(owner, functools.partial(_clear, self._shelves, self._any_size))
        self._install(self._look_up)

    def bypass(self, plain: Callable[[tuple[Any, ...], dict[str, Any]], Any]) -> None:
        """Have every call go to the plain function."""

        def call(*args: Any, **kwargs: Any) -> Any:
            self._plain.cell_contents += 1
            return plain(args, kwargs)

        self._install(call)

    def stats(self) -> Stats:
        return Stats(self._replayed.cell_contents, self._traced, self._plain.cell_contents)

    def has_stopped_speculating(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
        """Whether calls with this signature are traced if they take a break."""
        return self._shelves.get(_signature(args, kwargs), _Shelf()).speculative > MAX_SPECULATIVE

    def _install(self, entry: Entry) -> None:
        if (owner := self._owner()) is not None:
            owner.__call__ = entry  # type: ignore[operator]

    def _look_up(self, /, *args: Any, **kwargs: Any) -> Any:
        return self.call(None, args, kwargs)

    def call(self, missed: Entry | None, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """`missed` is the probe of a replay that has just been tried."""
        if self._any_size and (result := self._replay(tuple(self._any_size), missed, args, kwargs)) is not _MISS:
            return result
        signature = _signature(args, kwargs)
        shelf = self._shelves.get(signature) or self._admit(signature)
        if (result := self._replay(shelf.replays, missed, args, kwargs)) is not _MISS:
            return result
        self._traced += 1
        outcome = self._trace(args, kwargs)
        self._traced -= outcome.is_plain
        self._plain.cell_contents += outcome.is_plain
        self._learn(shelf, outcome)
        return outcome.result

    def _replay(
        self, replays: tuple[_Replay, ...], missed: Entry | None, args: tuple[Any, ...], kwargs: dict[str, Any]
    ) -> Any:
        for replay in replays:
            if replay.probe is not missed and (result := replay.probe(*args, **kwargs)) is not _MISS:
                self._install(replay.entry)
                return result
        return _MISS

    def _admit(self, signature: tuple[Any, ...]) -> _Shelf:
        shelf = self._shelves[signature] = _Shelf()
        if len(self._shelves) > SIGNATURES:
            self._shelves.popitem(last=False)
        return shelf

    def _learn(self, shelf: _Shelf, outcome: Outcome) -> None:
        if outcome.replay is None:
            return
        is_any_size = outcome.is_general or (not outcome.breaks and any(each.scale for each in outcome.programs))
        replays = tuple(self._any_size) if is_any_size else shelf.replays
        for old in replays:
            if joined := old.routes.joined(outcome.replay):
                others = [each for each in replays if each is not old]
                return self._keep(shelf, is_any_size, joined, old.is_speculative or outcome.is_speculative, others)
        shelf.speculative += outcome.is_speculative
        if outcome.is_general and outcome.is_speculative and self._stops_speculating(shelf):
            is_any_size, replays = False, shelf.replays
        if outcome.is_speculative and shelf.speculative > MAX_SPECULATIVE:
            shelf.replays = tuple(replay for replay in shelf.replays if not replay.is_speculative)
            self._install(self._look_up)
            return
        self._keep(shelf, is_any_size, outcome.replay, outcome.is_speculative, replays)

    def _keep(
        self, shelf: _Shelf, is_any_size: bool, new: Replay, is_speculative: bool, others: Sequence[_Replay]
    ) -> None:
        probe = new.bind(lambda args, kwargs: _MISS, self._plain, self._replayed)
        entry = new.bind(functools.partial(self.call, probe), self._plain, self._replayed)
        replays = (_Replay(entry, probe, is_speculative, new), *others[: REPLAYS - 1])
        if is_any_size:
            self._any_size[:] = replays
        else:
            shelf.replays = replays
        self._install(entry)

    def _stops_speculating(self, shelf: _Shelf) -> bool:
        """Count a speculative replay for any size. Every call tries those, so once there are many they all go."""
        self._speculative_for_any_size += 1
        if self._speculative_for_any_size <= 2 * MAX_SPECULATIVE and shelf.speculative <= MAX_SPECULATIVE:
            return False
        self._any_size[:] = [replay for replay in self._any_size if not replay.is_speculative]
        return True


def _signature(args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    given = (*args, *kwargs.values()) if kwargs else args
    return tuple([(x.dtype, x.shape, x.strides) if type(x) is np.ndarray else devices.kind_of(x) for x in given])


def _clear(shelves: dict[Any, _Shelf], any_size: list[_Replay], owner: object) -> None:
    shelves.clear()
    any_size.clear()
