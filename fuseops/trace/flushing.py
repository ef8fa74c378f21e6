"""Runs the pending work: freezes it as a graph, has that planned and launched, and has a replay do the same."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from fuseops import faults
from fuseops.errors import FusionError
from fuseops.fusion.planner import Request
from fuseops.fusion.program import Launch, Program
from fuseops.graph.freezing import freeze
from fuseops.graph.layout import Layout
from fuseops.graph.node import Annotation, Node, Parameter
from fuseops.graph.primitives.primitive import Array
from fuseops.proxies.storage import Known, Source, Storage
from fuseops.trace import stability, taping
from fuseops.trace.breaks import here
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer

MAX_HELD_BYTES = 16 << 20
"""Pending work keeps its operands alive. It is computed once it alone holds this much, which NumPy would have freed."""

SAVED_PER_ELEMENT, SAVED_ANYWAY = 4, 4096
"""A replay copies an array that it writes before a check. That pays unless the array dwarfs the work."""


def flush(tracer: Tracer, last: bool = False) -> None:
    """Compute every pending array that is still in use, and make the pending writes. `last` ends the trace."""
    pending = tracer.pending
    tracer.journal.stores.forget_dead()
    if not (tracer.has_pending_work or (last and pending.inputs and (tracer.has_symbols or not pending.are_checked))):
        if last:
            tracer.guard_sizes()
        return
    tracer.need_values("it needs an array's values")
    new = [storage for storage in dict.fromkeys(pending.changed.values()) if storage.origin is None]
    written = list(pending.written)
    outside = [storage for storage in written if not storage.fresh]
    if not last and any(_dwarfs_work(tracer, storage) for storage in outside):
        tracer.prefer_plain("it writes to a small part of an array before a break")

    origins = [storage.origin for storage in written if storage.origin]
    graph, inputs = freeze([*(storage.node for storage in new + written), *tracer.checks], [*origins, *pending.inputs])
    program, launch = _compile(tracer, Request(graph, len(new), len(written), tracer.any_size and last), inputs)
    pending.programs.append(program)

    windows = {} if last else {storage: tuple(dict.fromkeys(_windows(storage))) for storage in outside}
    is_saved = tracer.phase.is_restartable and all(tracer.can_take_back(*each) for each in windows.items())
    before = taping.preserve(tracer, written)
    arrays = _launch(tracer, program, launch, inputs, outside)
    results = _record_launch(tracer, launch, inputs, origins, windows, is_saved)
    if outside and (last or not is_saved):
        tracer.mark_committed()

    for index, (storage, array) in enumerate(zip(new, arrays, strict=True)):
        _renew(tracer, storage, Known(array, results and f"{results}[{index}]"))
    for storage in written:
        if storage in before:
            _renew(tracer, storage, storage.real, before[storage])
        storage.node = storage.origin or storage.node
    pending.finish()
    tracer.checks.clear()
    tracer.lengths.clear()
    if not last:
        tracer.identities.forget_dead()


def compute_early(tracer: Tracer, storage: Storage, nodes: Sequence[Node]) -> list[Node]:
    """Compute one new array, some nodes and the checks, and leave all else pending. Gives each node's Input."""
    pending, storages = tracer.pending, [storage, *map(Storage, nodes)]
    graph, inputs = freeze([*(each.node for each in storages), *tracer.checks], pending.inputs)
    program, launch = _compile(tracer, Request(graph, len(storages)), inputs)
    pending.programs.append(program)
    arrays = _launch(tracer, program, launch, inputs, [])
    results = _record_launch(tracer, launch, inputs, [], {}, is_saved=True)
    for index, (each, array) in enumerate(zip(storages, arrays, strict=True)):
        _renew(tracer, each, Known(array, results and f"{results}[{index}]"))
    for time in [time for time, each in pending.changed.items() if each is storage]:
        del pending.changed[time]
    tracer.checks.clear()
    return [each.node for each in storages[1:]]


def _dwarfs_work(tracer: Tracer, storage: Storage) -> bool:
    return tracer.budget.is_all_below(-((SAVED_ANYWAY - storage.node.layout.size) // SAVED_PER_ELEMENT))


def shed(tracer: Tracer) -> None:
    """Call this before a new array is made. It computes what is pending, if that frees enough memory."""
    if tracer.pending.held_bytes() > MAX_HELD_BYTES and not (tracer.tape or tracer.step):
        flush(tracer)
        tracer.pending.forget_held()


def settle_gaps(tracer: Tracer) -> None:
    """Call this before the addresses of arrays with pending writes may be taken."""
    if tracer.pending.has_gaps:
        tracer.disable_replay("it needs the addresses of an array with gaps, after writing to it")
        flush(tracer)


def guard_inputs(tracer: Tracer, written: Sequence[Node] = (), numbers: Sequence[Node] = ()) -> None:
    """Have a replay check the arrays so far, and that these numbers fit their dtypes, by a launch of no kernels."""
    recorder, pending = tracer.recorder, tracer.pending
    if not recorder.no_replay_reason and (pending.inputs or written or numbers):
        graph, inputs = freeze(written, [*written, *pending.inputs, *numbers])
        _, check = _compile(tracer, Request(graph, 0, len(written)), inputs)
        results = recorder.call(check, *(pending.bindings[node].source for node in inputs))
        recorder.guard(f"{results} is not None", Role.INPUTS)


def _renew(tracer: Tracer, storage: Storage, real: Known, former: Array | None = None) -> None:
    """Note that an array now holds a storage's value, and tell the tape what that was computed from."""
    past = storage.node
    tracer.tape.link(tracer.pending.renew(tracer.backend, storage, real, former), past)


def _compile(tracer: Tracer, request: Request, inputs: list[Node]) -> tuple[Program, Launch]:
    """The program for a graph, and its launch.

    A fault of the compiler is not the function's to catch. On a GPU it ends the call, which must stay there.
    """
    try:
        return tracer.compile(request, inputs)
    except Exception as error:
        if tracer.on_gpu:
            tracer.abort(error)
        if type(error) is not FusionError and not faults.is_interruption(error):
            tracer.abandon(error)
        raise


def _launch(
    tracer: Tracer, program: Program, launch: Launch, inputs: list[Node], outside: list[Storage]
) -> tuple[Array, ...]:
    """Run a program, and give its new arrays.

    If a launch that writes is interrupted, the call ends, since going on would write again.
    """
    values = [tracer.pending.bindings[node].value for node in inputs]
    try:
        arrays = tracer.journal.launch(tracer.backend, launch, values, [storage.array for storage in outside])
    except BaseException as error:
        # Kernels get all their buffers before the first runs. A library may run out of memory later.
        has_begun = len(program.kernel_steps) < len(program.steps) or not isinstance(error, MemoryError)
        if tracer.on_gpu or (program.written and has_begun and faults.is_interruption(error)):
            tracer.abort(error)
        raise
    if arrays is None and tracer.checks:
        reason = "a check on values fails, such as that of an index, and the function goes on"
        if not _guard_failure(tracer):
            tracer.disable_replay(reason)
        tracer.restart(here(reason), allowed=True)
    return _launched(arrays)


def _guard_failure(tracer: Tracer) -> bool:
    """Have a replay find that a check fails, by a launch of the checks alone, if the function may catch that."""
    recorder, pending = tracer.recorder, tracer.pending
    if recorder.no_replay_reason or not tracer.code.may_catch or tracer.has_steps or tracer.journal.draws.are_awaited:
        return False
    if stability.find(tracer):  # whose replay leaves out all work on arrays
        return False
    guard_inputs(tracer)
    graph, inputs = freeze(tracer.checks, pending.inputs)
    _, launch = _compile(tracer, Request(graph, 0), inputs)
    recorder.before_launch()
    results = recorder.fresh(launch, *(pending.bindings[node].source for node in inputs))
    recorder.guard(f"{results} is None", Role.CHECK)
    return True


def _record_launch(
    tracer: Tracer,
    launch: Launch,
    inputs: list[Node],
    written: list[Node],
    windows: dict[Storage, tuple[Layout, ...]],
    is_saved: bool,
) -> Source:
    """Have a replay make the launch. `windows` are those that it writes outside, if a check may follow.

    Around an effect, the inputs get a check of their own, which can precede that effect.
    """
    recorder, pending, draws = tracer.recorder, tracer.pending, tracer.journal.draws
    sources = [pending.bindings[node].source for node in inputs]
    recorder.before_launch()
    if is_checked := bool(recorder.has_effects or windows or draws.are_awaited):
        keys = {draw.name for draw in draws}
        numbers = [x for x, name in zip(inputs, sources, strict=True) if type(x.kind) is Parameter and name not in keys]
        whole = [node for node in numbers if node.dtype.kind in "iu" or type(pending.bindings[node].value) is int]
        guard_inputs(tracer, [node for node in written if node in pending.inputs], whole)
        draws.record(tracer.phase.is_restartable)
    named = {storage: tracer.layouts_source(each) for storage, each in windows.items()}
    with tracer.journal.changing(tracer.backend, named, (), is_saved, True) if windows else contextlib.nullcontext():
        if is_checked and not tracer.checks:
            results = recorder.fresh(launch, *sources, role=Role.STEP)
            recorder.do(f"if {results} is None: {recorder.constant(_launched)}(None)")
        else:
            results = recorder.fresh(launch, *sources)
            recorder.guard(f"{results} is not None", Role.CHECK)
    return results


def _launched(results: tuple[Array, ...] | None) -> tuple[Array, ...]:
    if results is None:
        raise RuntimeError("an array's shape or dtype changed while a fused function was using it")
    return results


def _windows(storage: Storage) -> Iterator[Layout]:
    """The parts of an array that pending work writes."""
    node = storage.node
    while node is not storage.origin:
        if not (node.changes or isinstance(node.kind, Annotation)):
            yield storage.origin.layout if storage.origin else node.layout
            return
        yield from node.changes
        node = node.args[0]
