"""The work that a trace has recorded but not done, and the real arrays that it reads and writes."""

from __future__ import annotations

import contextlib
import sys
import weakref
from collections import deque
from collections.abc import Container, Iterator

from fuseops.fusion.program import Program
from fuseops.graph.layout import Layout
from fuseops.graph.node import INPUT, Node
from fuseops.graph.primitives.primitive import Array
from fuseops.graph.sizes.extent import is_symbolic
from fuseops.proxies.storage import Known, Source, Storage
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.state.bindings import Bindings
from fuseops.weak import WeakValues

WATCHED_ARRAYS = 32
"""How many of the latest arrays are watched for being held in vain. One that outlives so many is no temporary."""


class Pending:
    """Which arrays are out of date. `trace/flushing.py` brings them up to date."""

    def __init__(self) -> None:
        self.bindings = Bindings()
        self.programs: list[Program] = []
        """Those that have been run."""
        self.changed: WeakValues[int, Storage] = WeakValues()
        """The storages that are in use and not up to date, by the operation that changed them."""
        self.written: dict[Storage, None] = {}
        """Those among them whose arrays exist."""
        self.inputs: list[Node] = []
        """The arrays that a replay reads from outside. A launch checks their layouts, whether it uses them or not."""
        self.are_checked = False
        """Whether a launch has checked them all."""
        self.made: set[Node] = set()
        """The inputs that came from a replayed call. One check is enough for those."""
        self._storages: WeakValues[int, Storage] = WeakValues()
        self._origins: WeakValues[int, Node] = WeakValues()
        self._held_bytes = 0
        self._latest: deque[weakref.ref[Node]] = deque(maxlen=WATCHED_ARRAYS)

    @property
    def has_writes(self) -> bool:
        return bool(self.written)

    @property
    def has_outside_writes(self) -> bool:
        return not all(storage.fresh for storage in self.written)

    @property
    def has_arrays(self) -> bool:
        return bool(self._origins or self.programs)

    @property
    def has_gaps(self) -> bool:
        """Whether an array with gaps has a write pending. Until that is made, its value may be anywhere in memory."""
        return any(each.node.layout != each.node.layout.compacted(each.node.dtype.itemsize) for each in self.written)

    def find(self, array: Array, fresh: bool = False) -> Storage | None:
        """The one storage of an array, if the graph has it as an input."""
        if (storage := self._storages.get(id(array))) is not None:
            return storage
        origin = self._origins.get(id(array))
        return None if origin is None else self._register(Storage(origin, fresh), origin)

    def add(self, backend: ArrayBackend, real: Known, layout: Layout, fresh: bool, is_replayed: bool) -> Storage:
        """The storage of an array that is new to the graph."""
        origin = self._input(backend, real, layout)
        self._latest.append(weakref.ref(origin))
        if is_replayed:
            self.inputs.append(origin)
            self.are_checked = False
        return self._register(Storage(origin, fresh), origin)

    def detached_storage(self, backend: ArrayBackend, array: Array) -> Storage:
        """A storage for an array that is met once nothing is recorded any more."""
        return Storage(origin := self._input(backend, real := Known(array, ""))).hold(origin, real)

    def renew(self, backend: ArrayBackend, storage: Storage, real: Known, former: Array | None = None) -> Node:
        """Note that an array now holds a storage's value, and give its Input. `former` has what the last one held."""
        if storage.origin is not None:
            self.bindings[storage.origin] = Known(former, "")
        layout = storage.node.layout
        self._register(storage, origin := self._input(backend, real, layout if is_symbolic(layout) else None))
        return origin

    def _input(self, backend: ArrayBackend, real: Known, layout: Layout | None = None) -> Node:
        dtype, own = backend.describe(real.value)
        self.bindings[origin := Node(INPUT, (), dtype, layout or own)] = real
        return origin

    def _register(self, storage: Storage, origin: Node) -> Storage:
        storage.hold(origin, self.bindings[origin])
        self._origins[id(storage.array)], self._storages[id(storage.array)] = origin, storage
        return storage

    def storages(self) -> list[Storage]:
        """One for each array that exists and that the trace may read."""
        reals = (self.bindings[origin].value for origin in self._origins.values())
        return [storage for storage in map(self.find, reals) if storage]

    def is_aliased(self, backend: ArrayBackend, storage: Storage) -> bool:
        """Whether the trace knows some of this memory by another name too."""
        if storage.origin is None or storage in self.written:
            return False
        others = (self.bindings[origin].value for origin in self._origins.values() if origin is not storage.origin)
        return any(backend.overlap(storage.array, other) for other in others)

    def held_bytes(self) -> int:
        """The size of the arrays that only pending work keeps alive, and that NumPy would have freed."""
        for reference in tuple(self._latest):
            origin = reference()
            if origin is None or sys.getrefcount(self.bindings[origin].value) <= 2:  # the binding's, and the argument
                self._latest.remove(reference)
                self._held_bytes += origin.layout.reach * origin.dtype.itemsize if origin else 0
        return self._held_bytes

    def forget_held(self) -> None:
        self._held_bytes = 0

    def finish(self) -> None:
        """Note that all the work has been done."""
        self.are_checked = True
        self.forget_made()
        self.changed.clear()
        self.written.clear()
        self.forget_held()

    @contextlib.contextmanager
    def making(self) -> Iterator[None]:
        """Around the wrapping of a replayed call's result, whose arrays then count as `made`."""
        known = len(self.inputs)
        yield
        self.made.update(self.inputs[known:])

    def forget_made(self) -> None:
        """Note that the arrays from replayed calls need no further check."""
        self.inputs[:] = [node for node in self.inputs if node not in self.made]
        self.made.clear()

    def forget_inputs(self, sources: Container[Source] | None = None) -> None:
        """Note that a replay is not to check the arrays that it reads by these names, or any."""
        self.inputs[:] = [] if sources is None else [x for x in self.inputs if self.bindings[x].source not in sources]
        self.made.intersection_update(self.inputs)
