"""The work that a trace has recorded but not done, and the real arrays that it reads and writes."""

from __future__ import annotations

import sys
import weakref
from collections import deque
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from numpy.typing import NDArray

from fuseops import faults
from fuseops.errors import FusionError
from fuseops.fusion.planner import Request
from fuseops.fusion.program import Launch, Program
from fuseops.graph.layout import Layout
from fuseops.graph.node import Form, Node, freeze
from fuseops.graph.routines import changes
from fuseops.trace.breaks import here
from fuseops.trace.replay.recorder import Source
from fuseops.trace.state.draws import Draws
from fuseops.trace.state.storage import Storage, origin_of
from fuseops.trace.state.weak import WeakValues

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

MAX_HELD_BYTES = 16 << 20
"""Pending work keeps its operands alive. It is computed once it alone holds this much, which NumPy would have freed."""
WATCHED_ARRAYS = 32
"""How many of the latest arrays are watched for that. One that outlives so many others is no temporary."""

_WRITE_BEFORE_BREAK = "it writes to an array before a break"


class Pending:
    """It is true while there is work to do. `flush` turns that into a graph, and has the graph planned and run."""

    def __init__(self, tracer: Tracer) -> None:
        self._tracer = tracer
        self.programs: list[Program] = []
        self.operations = 0
        self.changed: WeakValues[int, Storage] = WeakValues()
        """The storages that are in use and not up to date, by the operation that changed them."""
        self.checks: list[Node] = []
        """Calls that can fail. They are made even if nothing uses their results."""
        self.inputs: list[Node] = []
        """The arrays that a replay reads from outside. A launch checks their layouts, whether it uses them or not."""
        self.made: set[Node] = set()
        """The inputs that came from a replayed call. One check is enough for those."""
        self.draws = Draws(tracer.journal)
        self._written: dict[Storage, None] = {}
        self._storages: WeakValues[int, Storage] = WeakValues()
        self._origins: WeakValues[int, Node] = WeakValues()
        self._held_bytes = 0
        self._latest: deque[weakref.ref[Node]] = deque(maxlen=WATCHED_ARRAYS)

    def __bool__(self) -> bool:
        return bool(self.changed or self.checks or self.draws.are_awaited)

    @property
    def has_writes(self) -> bool:
        return bool(self._written)

    @property
    def has_outside_writes(self) -> bool:
        return not all(storage.fresh for storage in self._written)

    @property
    def has_arrays(self) -> bool:
        return bool(self._origins or self.programs)

    def storage_of(self, array: NDArray[Any], source: Source, fresh: bool) -> Storage:
        """The one storage of an array that exists."""
        if (storage := self._storages.get(id(array))) is not None:
            return storage
        if (origin := self._origins.get(id(array))) is None:
            if any(self._tracer.backend.overlap(array, each.array) for each in self._written):
                self._tracer.disable_replay("it writes to an array that overlaps another")
                self.flush()
            origin = origin_of(self._tracer.backend, array, source)
            self._latest.append(weakref.ref(origin))
            if source and not self._tracer.recorder.no_replay_reason:
                self.inputs.append(origin)
        return self._register(Storage(origin, fresh), origin)

    def shed(self) -> None:
        """Call this before a new array is made. It computes what is pending, if that frees enough memory."""
        for reference in tuple(self._latest):
            origin = reference()
            if origin is None or sys.getrefcount(origin.detail[0]) <= 2:  # the node's own reference, and the argument
                self._latest.remove(reference)
                self._held_bytes += origin.layout.reach * origin.dtype.itemsize if origin else 0
        if self._held_bytes > MAX_HELD_BYTES and not (self._tracer.tape or self._tracer.step):
            self._tracer.disable_replay("it makes many large arrays")
            self.flush()
            self._held_bytes = 0

    def _register(self, storage: Storage, origin: Node) -> Storage:
        storage.node = storage.origin = self._origins[id(origin.detail[0])] = origin
        self._storages[id(storage.array)] = storage
        return storage

    def renew(self, storage: Storage, array: NDArray[Any], source: Source, former: NDArray[Any] | None = None) -> None:
        """Note that an array now holds the storage's value. `former` has what the storage's own array held."""
        old, origin = storage.origin, origin_of(self._tracer.backend, array, source)
        if old is not None:
            old.detail = former, ""
        self._tracer.tape.link(origin, storage.node)
        self._register(storage, origin)

    def storages(self) -> list[Storage]:
        """One for each array that exists and that the trace may read."""
        return [self.storage_of(origin.detail[0], origin.detail[1], False) for origin in self._origins.values()]

    def is_aliased(self, storage: Storage) -> bool:
        """Whether the trace knows some of this memory by another name too."""
        if storage.origin is None or storage in self._written:
            return False
        others = (origin.detail[0] for origin in self._origins.values() if origin is not storage.origin)
        return any(self._tracer.backend.overlap(storage.array, other) for other in others)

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
        outside = [storage for storage in written if not storage.fresh]
        if outside and not last:
            tracer.prefer_plain(_WRITE_BEFORE_BREAK)
        outputs = [*(storage.node for storage in new + written), *self.checks]
        graph, inputs = freeze(outputs, [*(storage.origin for storage in written if storage.origin), *self.inputs])
        program, launch = self._compile(Request(graph, len(new), len(written), tracer.any_size and last))
        self.programs.append(program)

        is_final = bool(outside) and (last or not all(tracer.can_take_back(x, _windows(x)) for x in outside))
        for storage in outside:
            tracer.before_change(storage.array)
        before = tracer.tape.preserve(written)
        arrays = self._launch(program, launch, inputs)
        if arrays is None and self.checks:
            reason = "a check on values fails, such as that of an index, and the function goes on"
            tracer.disable_replay(reason)
            tracer.restart(here(reason), allowed=True)
        if arrays is None:
            raise RuntimeError("an array's shape or dtype changed while a fused function was using it")
        if is_final:
            tracer.phase.commit()
        if outside and not last:
            tracer.disable_replay(_WRITE_BEFORE_BREAK)

        recorder.before_launch()
        or_else = self._record_draws(written, inputs, last) if self.draws.are_awaited else ""
        results = recorder.fresh(launch, *(node.detail[1] for node in inputs))
        recorder.guard(f"{results} is not None{or_else}")
        for index, (storage, array) in enumerate(zip(new, arrays, strict=True)):
            self.renew(storage, array, results and f"{results}[{index}]")
        for storage in written:
            if storage in before:
                self.renew(storage, storage.array, storage.source, before[storage])
            storage.node = storage.origin or storage.node
        self.inputs[:] = [node for node in self.inputs if node not in self.made]
        for done in (self.changed, self.checks, self._written, self.made):
            done.clear()
        self._held_bytes = 0
        if not last:
            tracer.identities.forget_dead()

    def guard_inputs(self, written: Sequence[Node] = (), numbers: Sequence[Node] = ()) -> None:
        """Have a replay check the arrays so far, and that these numbers fit their dtypes, by a launch of no kernels."""
        recorder = self._tracer.recorder
        if not recorder.no_replay_reason and (self.inputs or written or numbers):
            graph, inputs = freeze(written, [*written, *self.inputs, *numbers])
            _, check = self._compile(Request(graph, 0, len(written)))
            recorder.guard(f"{recorder.fresh(check, *(node.detail[1] for node in inputs))} is not None")

    def _record_draws(self, written: list[Storage], inputs: list[Node], last: bool) -> str:
        """The inputs are checked before a key is drawn. Gives what a replay does if the launch fails all the same."""
        if not last:
            self._tracer.disable_replay("it draws random numbers before a break")
        keys = {draw.name for draw in self.draws}
        numbers = [node for node in inputs if node.form is Form.SCALAR and node.detail[1] not in keys]
        self.guard_inputs([storage.origin for storage in written if storage.origin], numbers)
        return self.draws.record(self._tracer.recorder, may_fail=bool(self.checks))

    def settle_gaps(self) -> None:
        """An array with gaps that has been written may be anywhere in memory, until it is flushed."""
        if any(each.node.layout != each.node.layout.compacted(each.node.dtype.itemsize) for each in self._written):
            self._tracer.disable_replay("it needs the addresses of an array with gaps, after writing to it")
            self.flush()

    def _compile(self, request: Request) -> tuple[Program, Launch]:
        """A fault of the compiler is not the function's to catch. On a GPU it ends the call, which must stay there."""
        try:
            return self._tracer.backend.compiler(request)
        except Exception as error:
            if self._tracer.backend.on_gpu:
                self._tracer.phase.fail(error)
            if type(error) is not FusionError and not faults.is_interruption(error):
                self._tracer.abandon(error)
            raise

    def _launch(self, program: Program, launch: Launch, inputs: list[Node]) -> tuple[Any, ...] | None:
        """If a launch that writes is interrupted, the call ends: going on would launch it, and write, again."""
        try:
            return launch(*(node.detail[0] for node in inputs))
        except BaseException as error:
            has_begun = bool(program.calls) or not isinstance(error, MemoryError)  # buffers are allocated first
            if self._tracer.backend.on_gpu or (program.written and has_begun and faults.is_interruption(error)):
                self._tracer.phase.fail(error)
            raise

    def close(self) -> None:
        for held in (self.inputs, self.made, self._written, self.checks, self.draws):
            held.clear()


def _windows(storage: Storage) -> Iterator[Layout]:
    """The parts of an array that pending work writes."""
    node = storage.node
    while node is not storage.origin:
        if not (changes(node) or node.form is Form.STORE):
            yield storage.origin.layout if storage.origin else node.layout
            return
        yield from changes(node)
        node = node.args[0]
