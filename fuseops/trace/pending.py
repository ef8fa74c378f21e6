"""The work that a trace has recorded but not done, and the real arrays that it reads and writes."""

from __future__ import annotations

import weakref
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from fuseops.fusion.planner import Request
from fuseops.fusion.program import Program
from fuseops.graph.node import Node, freeze
from fuseops.trace.breaks import here
from fuseops.trace.draws import Draws
from fuseops.trace.proxies import Function, Storage, origin_of
from fuseops.trace.recorder import Source

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

MAX_SAVED_BYTES = 4 << 20
"""Arrays up to this size are copied before they are first written, so that the call can still start again."""


class Pending:
    """It is true while there is work to do. `flush` turns that into a graph, and has the graph planned and run."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.programs: list[Program] = []
        self.operations = 0
        self.changed: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
        """The storages that are in use and not up to date, by the operation that changed them."""
        self.checks: list[Node] = []
        """Calls that can fail. They are made even if nothing uses their results."""
        self.inputs: list[Node] = []
        """The arrays that a replay reads from outside. A launch checks their layouts, whether it uses them or not."""
        self.made: set[Node] = set()
        """The inputs that came from a replayed call. One check is enough for those."""
        self.draws = Draws()
        self._written: dict[Storage, None] = {}
        self._storages: weakref.WeakValueDictionary[int, Storage] = weakref.WeakValueDictionary()
        self._origins: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()
        self._saved: dict[int, tuple[NDArray[Any], NDArray[Any]]] = {}

    def __bool__(self) -> bool:
        return bool(self.changed or self.checks or self.draws.are_awaited)

    @property
    def has_writes(self) -> bool:
        return bool(self._written)

    @property
    def has_arrays(self) -> bool:
        return bool(self._origins or self.programs)

    def storage_of(self, array: NDArray[Any], source: Source, fresh: bool) -> Storage:
        """The one storage of an array that exists."""
        if (storage := self._storages.get(id(array))) is not None:
            return storage
        if (origin := self._origins.get(id(array))) is None:
            if any(self._tracer.home.overlap(array, each.array) for each in self._written):
                self._tracer.rule_out("it writes to an array that overlaps another")
                self.flush()
            origin = origin_of(self._tracer.home, array, source)
            if source and not self._tracer.recorder.obstacle:
                self.inputs.append(origin)
        return self._register(Storage(origin, fresh), origin)

    def _register(self, storage: Storage, origin: Node) -> Storage:
        storage.node = storage.origin = self._origins[id(origin.detail[0])] = origin
        self._storages[id(storage.array)] = storage
        return storage

    def renew(self, storage: Storage, array: NDArray[Any], source: Source, former: NDArray[Any] | None = None) -> None:
        """Note that an array now holds the storage's value. `former` has what the storage's own array held."""
        old, origin = storage.origin, origin_of(self._tracer.home, array, source)
        if old is not None:
            old.detail = former, ""
        self._tracer.tape.link(origin, storage.node)
        self._register(storage, origin)

    def storages(self) -> list[Storage]:
        """One for each array that exists and that the trace may read."""
        return [self.storage_of(origin.detail[0], origin.detail[1], False) for origin in list(self._origins.values())]

    def is_aliased(self, storage: Storage) -> bool:
        """Whether the trace knows some of this memory by another name too."""
        if storage.origin is None or storage in self._written:
            return False
        others = (origin.detail[0] for origin in self._origins.values() if origin is not storage.origin)
        return any(self._tracer.home.overlap(storage.array, other) for other in others)

    def change(self, storage: Storage, node: Node) -> Storage:
        """Note that a storage is to hold a node's value."""
        self.operations += 1
        storage.node, self.changed[self.operations] = node, storage
        if storage.origin is not None:
            self._written[storage] = None
        return storage

    def flush(self, last: bool = False) -> None:
        """Compute every pending array that is still in use, and make the pending writes. `last` ends the trace."""
        tracer, recorder = self._tracer, self._tracer.recorder
        if not (self or (last and self.inputs)):
            return
        tracer.need_values("it needs an array's values")
        new = [storage for storage in dict.fromkeys(self.changed.values()) if storage.origin is None]
        written = list(self._written)
        outputs = [*(storage.node for storage in new + written), *self.checks]
        graph, inputs = freeze(outputs, [*(storage.origin for storage in written if storage.origin), *self.inputs])
        request = Request(graph, len(new), len(written), tracer.any_size)
        program, launch = self._fatal_on_gpu(tracer.home.compiler, request)
        self.programs.append(program)

        outside = [storage for storage in written if not storage.fresh]
        is_final = bool(outside) and (last or not all(map(self.save, outside)))
        before = tracer.tape.preserve(written)
        arrays = self._fatal_on_gpu(launch, *(node.detail[0] for node in inputs))
        if arrays is None and self.checks:
            reason = "a check on values fails, such as that of an index, and the function goes on"
            tracer.restart(here(reason), allowed=True)
        if arrays is None:
            raise RuntimeError("an array's shape or dtype changed while a fused function was using it")
        tracer.pure &= not is_final
        if outside and not last:
            tracer.rule_out("it writes to an array before a break")

        or_else = self._record_draws(written, last) if self.draws.are_awaited else ""
        results = recorder.fresh(launch, *(node.detail[1] for node in inputs))
        recorder.guard(f"{results} is not None{or_else}")
        for index, (storage, array) in enumerate(zip(new, arrays, strict=True)):
            self.renew(storage, array, results and f"{results}[{index}]")
        for storage in written:
            if storage in before:
                self.renew(storage, storage.array, storage.source, before[storage])
            storage.node = storage.origin or storage.node
        tracer.budget.let_go()
        self.inputs[:] = [node for node in self.inputs if node not in self.made]
        for done in (self.changed, self.checks, self._written, self.made):
            done.clear()

    def _record_draws(self, written: list[Storage], last: bool) -> str:
        """A launch of no kernels checks the inputs first. Gives what a replay does if the real one then fails."""
        tracer, recorder = self._tracer, self._tracer.recorder
        if not last:
            tracer.rule_out("it draws random numbers before a break")
        if not recorder.obstacle:
            origins = [storage.origin for storage in written if storage.origin]
            graph, inputs = freeze(origins, [*origins, *self.inputs])
            _, check = tracer.home.compiler(Request(graph, 0, len(origins)))
            recorder.guard(f"{recorder.fresh(check, *(node.detail[1] for node in inputs))} is not None")
        return self.draws.record(recorder, may_fail=bool(self.checks))

    def settle_gaps(self) -> None:
        """An array with gaps that has been written may be anywhere in memory, until it is flushed."""
        if any(each.node.layout != each.node.layout.compacted(each.node.dtype.itemsize) for each in self._written):
            self._tracer.rule_out("it needs the addresses of an array with gaps, after writing to it")
            self.flush()

    def _fatal_on_gpu(self, step: Function, *args: Any) -> Any:
        """A fault of a GPU or of its compiler ends the call, since any way around it would be on the CPU."""
        try:
            return step(*args)
        except Exception as error:
            if self._tracer.home.on_gpu:
                self._tracer.failure = error
            raise

    def save(self, storage: Storage) -> bool:
        """Try to keep what an array holds, so that `undo` can put it back."""
        array, used = storage.array, sum(copy.nbytes for _, copy in self._saved.values())
        if id(array) not in self._saved and self._tracer.pure and used + array.nbytes <= MAX_SAVED_BYTES:
            self._saved[id(array)] = array, self._tracer.home.snapshot(array)
        return id(array) in self._saved

    def undo(self) -> None:
        """Put the saved arrays and the random generators back as they were before the call."""
        for array, copy in reversed(self._saved.values()):
            self._tracer.home.restore(array, copy)
        self.draws.undo()

    def close(self) -> None:
        for held in (self.inputs, self.made, self._saved, self._written, self.checks, self.draws):
            held.clear()
