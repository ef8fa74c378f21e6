"""Ends a trace: runs its kernels, and writes the lines by which a replay makes its deferred effects and its result."""

from __future__ import annotations

import operator
from collections import Counter
from typing import Any

from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Selected
from fuseops.proxies.storage import Source
from fuseops.trace import breaks, flushing, host, stability
from fuseops.trace.journal import effects
from fuseops.trace.journal.stores import Change
from fuseops.trace.replay.dependence import Role
from fuseops.trace.replay.routes import Replay
from fuseops.trace.tracer import Tracer


def admit(tracer: Tracer, function: Function, result: Any) -> None:
    """See to it that the result and the stored values can be made real, or else leave the call to NumPy."""
    returned = list(trees.walk(result))
    if tracer.phase.is_restartable and any(map(effects.is_opaque, returned)):
        reason = "it returns a function or an iterator, so NumPy does the whole call"
        tracer.restart(breaks.at_start_of(function, reason))
    stored = list(trees.walk(tracer.journal.deferred_values()))
    if opaque := next(filter(effects.is_opaque, stored), None):
        tracer.give_up(f"it stores a {type(opaque).__name__} that it made")
    for selected in [part for part in (*returned, *stored) if type(part) is Selected]:
        if type(selected) is Selected:  # it may be there twice
            tracer.pick(selected)
    del stored, returned
    tracer.recorder.before_launch()
    if unstable := stability.find(tracer):
        if unstable.is_by_indices and tracer.phase.is_restartable and not tracer.options.moves_indices:
            tracer.options = tracer.options._replace(moves_indices=True)
            tracer.retrace()
        tracer.prefer_plain(unstable.reason, where=breaks.at_start_of(function, ""))


def guard_identities(tracer: Tracer) -> None:
    """Have a replay check which of the objects that the trace met are the same, where that matters."""
    tracer.identities.guard([tracer.pending.bindings[node].source for node in tracer.pending.inputs])
    tracer.journal.guard_apart()


def finish(tracer: Tracer, result: Any) -> Replay | None:
    """Run the kernels, and write the replay if there can be one."""
    recorder, journal = tracer.recorder, tracer.journal
    guard_identities(tracer)
    if not tracer.budget.fits_any_size():
        tracer.fix_size()
    flushing.flush(tracer, last=True)
    recorder.seal()
    journal.stores.forget_dead()
    named = _name_shared(tracer, [result, *journal.deferred_values()])
    source = host.emit_source(tracer, result, named)
    lines = [f"{place} = {host.emit_source(tracer, value, named)}" for place, value in journal.variable_stores()]
    lines += [_line(tracer, change, named) for change in journal.stores]
    for line in lines:  # only now, since building a value may read what these replace
        recorder.do(line)
    return None if recorder.no_replay_reason else recorder.finish(source, is_consistent=not journal.changes_outside)


def _line(tracer: Tracer, change: Change, named: dict[int, Source]) -> str:
    recorder, (function, (_, owner), args, _) = tracer.recorder, change
    if function is setattr or function is operator.setitem:
        place = (recorder.member if function is setattr else recorder.item)(owner, args[0])
        return f"{place} = {host.emit_source(tracer, args[1], named)}"
    sources = [owner, *(host.emit_source(tracer, each, named) for each in args)]
    return f"{recorder.constant(function)}({', '.join(sources)})"


def _name_shared(tracer: Tracer, values: list[Any]) -> dict[int, Source]:
    """Have a replay build once each container of the function's that is in several places, and give their names."""
    recorder = tracer.recorder
    containers = [part for part in trees.walk(values) if issubclass(type(part), (*trees.MUTABLE, tuple))]
    counts = Counter(map(id, containers))
    shared = {id(each): each for each in containers if counts[id(each)] > 1}
    parts = {key: list(trees.walk(each)) for key, each in shared.items()}
    shared = {key: shared[key] for key in shared if any(type(part) in trees.MUTABLE for part in parts[key])}
    named: dict[int, Source] = {}
    if any(part is each[0] for each in parts.values() for part in each[1:]):
        recorder.disable_replay("it makes a container that holds itself")
    for key in sorted(shared, key=lambda key: len(parts[key])):  # so each comes after those inside it
        named[key] = recorder.evaluate(host.emit_source(tracer, shared[key], named), Role.READ)
    return named
