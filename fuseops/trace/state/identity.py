"""Keeps `is` true to the real objects: each gets one proxy, and a replay checks which of them are the same."""

from __future__ import annotations

import sys
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from fuseops.graph.primitives.primitive import Array
from fuseops.proxies import trees
from fuseops.proxies.proxy import Guarded, Lazy, Number
from fuseops.proxies.storage import Known, Source
from fuseops.trace.replay.recorder import Recorder
from fuseops.weak import WeakValues


class Met(NamedTuple):
    """An object from outside, what the function holds for it, and where it was first read."""

    real: Any
    held: Any
    source: Source


class Identities:
    """The objects that a trace has met, and their proxies.

    One number that is read from two places gets two proxies, since it is mostly chance that they agree. That stops
    once code is met that could tell.
    """

    def __init__(self, recorder: Recorder, are_compared: bool = False) -> None:
        self._recorder = recorder
        self.are_compared = are_compared
        """Whether the traced code can tell equal objects apart."""
        self.has_split = False
        """Whether some number has two proxies."""
        self.guarded: WeakValues[int, Guarded] = WeakValues()
        self.arrays: WeakValues[int, Lazy] = WeakValues()
        """The proxy of each real array, by its id."""
        self.unwrapped: weakref.WeakValueDictionary[Hashable, Array] = weakref.WeakValueDictionary()
        """The arrays inside labelled objects from outside."""
        self.to_come: WeakValues[int, Guarded] = WeakValues()
        """The proxies that began as the parts of an object."""
        self.axes: dict[int, tuple[object, str, Callable[[], Guarded | None]]] = {}
        """By its id, each index that stands for an attribute of such an object, with its name and that object."""
        self._values: dict[int, Met] = {}
        self._tuples: dict[int, Met] = {}
        self._originals: dict[int, Met] = {}
        self._guarded: dict[Source, Guarded] = {}
        """Those that a replay reads. Others die with their proxies, as they would in the plain function."""
        self._aliases: list[str] = []

    def note_comparison(self) -> None:
        """Call this before code that can tell equal objects apart."""
        self.are_compared = True

    def find(self, value: object, source: Source) -> Any:
        """What the function holds already for an object or a tuple, or None."""
        if (guarded := self.guarded.get(id(value))) is not None:
            return self._again(Met(value, guarded, guarded.proxy_source), source)
        met = self._tuples.get(id(value))
        return met and self._again(met, source)

    def _again(self, met: Met, source: Source) -> Any:
        if met.source != source:
            self._recorder.guard(f"{source} is {met.source}")
        return met.held

    def add(self, guarded: Guarded, is_own: bool = False) -> Guarded:
        """An object that the call has made `is_own`. No other can be the same, and it may die before the call ends."""
        self.guarded[id(guarded.proxy_value)] = guarded
        if guarded.proxy_source and not is_own:
            self._guarded[guarded.proxy_source] = guarded
        return guarded

    def add_tuple(self, real: object, held: object, source: Source) -> Any:
        """Note a tuple or a slice that has been rebuilt from the proxies of its items."""
        self._tuples[id(real)] = self._originals[id(held)] = Met(real, held, source)
        return held

    def original(self, held: object) -> Met | None:
        """The tuple from outside that this one stands for."""
        return self._originals.get(id(held))

    def originals_in(self, tree: object) -> dict[int, Any]:
        """The real tuples, by the ids of those in a tree that stand for them."""
        found = map(self.original, trees.walk(tree)) if self._originals else ()
        return {id(met.held): met.real for met in found if met}

    def number(self, value: object, held: object, source: Source) -> Any:
        """What the function is to hold for a number. That is `held`, unless it must be an earlier proxy."""
        met = self._values.setdefault(id(value), Met(value, held, source))
        if met.held is held or met.source == source or not source:
            return met.held
        if self.are_compared:
            return self._again(met, source)
        self.has_split = True
        return held

    def numbers(self) -> list[Known]:
        """The integers that have been read, and from where."""
        return [Known(met.real, met.source) for met in self._values.values() if type(met.real) is int]

    def value(self, value: object, source: Source) -> None:
        """Note a string, a dtype or the like, which the function holds as it is."""
        if source and (first := self._values.setdefault(id(value), Met(value, value, source)).source) != source:
            self._aliases.append(f"{source} is {first}")

    def has(self, value: object) -> bool:
        """Whether such a value has been read."""
        return id(value) in self._values

    def forget_guarded(self) -> None:
        """Call this once there will be no replay. pandas copies data on a write while another object refers to it."""
        self._guarded.clear()

    def forget_dead(self) -> None:
        """Let go of the tuples that nothing else refers to, and so of the arrays in them."""
        for key, met in list(self._tuples.items()):
            if sys.getrefcount(met.real) <= 2:  # the record's own reference, and the argument
                del self._tuples[key], self._originals[id(met.held)]

    def guard(self, arrays: list[Source]) -> None:
        """For code that uses `is`: objects that were distinct must be so again, and those that were one, too."""
        if not self.are_compared:
            return
        for condition in self._aliases:
            self._recorder.guard(condition)
        met = (each.source for each in (*self._values.values(), *self._tuples.values()))
        self._recorder.guard_distinct(list(dict.fromkeys([*arrays, *self._guarded, *met])))

    def guard_nan(self, first: object, second: object) -> None:
        """Call this as `==` compares two numbers. A container skips that for one object, which matters if it is NaN."""
        sources = [x.proxy_source if type(x) is Number else self._recorder.constant(x) for x in (first, second)]
        a, b = (x.proxy_value if type(x) is Number else x for x in (first, second))
        may_be_one = type(a) is type(b) and all(type(x) is Number or x != x for x in (first, second))
        if may_be_one and sources[0] != sources[1] and (a is not b or a == a):
            self._recorder.guard("{0} is not {1} or {0} == {0}".format(*sources))
