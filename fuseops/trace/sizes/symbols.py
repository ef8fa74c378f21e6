"""The symbols of one trace: where a replay reads each, and the guards that it checks on them."""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any

from fuseops.graph.layout import Layout
from fuseops.graph.sizes import extent
from fuseops.graph.sizes.extent import Extent
from fuseops.graph.sizes.scope import Scope
from fuseops.proxies.storage import Source
from fuseops.trace.replay.dependence import Role
from fuseops.trace.replay.recorder import Recorder
from fuseops.trace.sizes.history import History, Place

SHORT = 16
"""An axis up to this long may be pinned because it is short, which says nothing of the longer ones to come."""


class Symbols:
    """Gives a symbol to each size that the history says has changed. Without `are_wanted`, it only adds to that."""

    def __init__(self, recorder: Recorder, history: History, are_wanted: bool) -> None:
        self.scope = Scope()
        self._recorder, self._history, self._are_wanted = recorder, history, are_wanted
        self._sources: dict[int, Source] = {}
        """By the number of the variable."""
        self._by_source: dict[Source, Extent] = {}
        self._places: dict[Place, Extent] = {}
        self._arrays = self._integers = 0
        self._written: set[str] = set()

    def layout(self, layout: Layout, itemsize: int, source: Source) -> Layout:
        """The layout of the trace's next array. A stride that follows from the extents is no symbol of its own."""
        self._arrays += 1
        varying = [
            place
            for role, sizes in (("shape", layout.shape), ("strides", layout.strides))
            for axis, size in enumerate(sizes)
            if self._history.varies(place := (role, self._arrays, axis), size)
        ]
        if not (varying and self._are_wanted and source and layout.size):
            return layout
        shape, strides = list(layout.shape), list(layout.strides)
        inner: list[Any] = []
        for axis in layout.order()[::-1]:
            if (place := ("shape", self._arrays, axis)) in varying and shape[axis] > 1:
                shape[axis] = self.at(self._recorder.read(f"{source}.shape[{axis}]"), shape[axis], place)
                extent.assume(shape[axis] > 1)
            if (place := ("strides", self._arrays, axis)) in varying:
                count, odd = divmod(stride := strides[axis], itemsize)
                if known := [x for x in inner if extent.present(x) == stride]:
                    strides[axis] = known[-1]
                elif count > 1 and not odd:
                    count = self.at(self._recorder.read(f"{source}.strides[{axis}] // {itemsize}"), count, place)
                    extent.assume(count > 1)
                    strides[axis] = count * itemsize
            inner += [strides[axis], strides[axis] * shape[axis]]
        return Layout(tuple(shape), tuple(strides))

    def is_varying(self, value: int) -> bool:
        """Whether the trace's next integer from outside is worth a symbol."""
        self._integers += 1
        return self._history.varies(("number", self._integers, 0), value) and self._are_wanted

    def latest(self, source: Source, value: int) -> Any:
        """The symbol of that integer."""
        return self.at(source, value, ("number", self._integers, 0))

    def at(self, source: Source, value: int, place: Place | None = None) -> Any:
        """The symbol for an integer that a replay holds."""
        if source not in self._by_source:
            self._sources[len(self.scope.values)] = source
            self._by_source[source] = extent.symbol(self.scope, value)
        if place:
            self._places[place] = self._by_source[source]
        return self._by_source[source]

    def expression(self, tree: object) -> str:
        """How a replay computes an extent, or some nested tuples of them."""
        return extent.source(tree, self._sources.__getitem__)

    def source(self, tree: object) -> Source:
        """The name under which it holds that."""
        expression = self.expression(tree)
        return expression if expression.isidentifier() else self._recorder.read(expression)

    def write_guards(self, are_needed: bool) -> None:
        """Have the replay check all that has been assumed so far. One of flat maps takes any size without that."""
        for condition in self._conditions():
            if are_needed:
                self._recorder.guard(condition, Role.CHECK)
            self._written.add(condition)

    def close(self) -> bool:
        """End the trace, and say whether the replay checks all that it must."""
        self.scope.is_closed = True
        del self._recorder  # which holds the caller's objects
        for place, size in self._places.items() if self.scope.has_pins else ():
            if abs(size.value) > SHORT and type(extent.simplest(size)) is int:
                self._history.note_pinned(place, size.value)
        return self._written.issuperset(self._conditions())

    def _conditions(self) -> Iterator[str]:
        for form, low, high, excluded in self.scope.guards():
            value = self.expression(Extent(self.scope, form, 0))
            if low == high:
                yield f"{value} == {low}"
            elif math.isfinite(low) or math.isfinite(high):
                yield f"{low} <= " * math.isfinite(low) + value + f" <= {high}" * math.isfinite(high)
            if excluded:
                yield f"{value} not in {set(excluded)}"
