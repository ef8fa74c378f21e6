"""Keeps a gradient's tape true across breaks, and as values come in from outside."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops.passes.dependence import Untraced
from fuseops.proxies import classify, trees
from fuseops.proxies.proxy import Lazy, Number
from fuseops.proxies.storage import Source, Storage
from fuseops.trace.breaks import Break, here
from fuseops.trace.journal.effects import Effects
from fuseops.trace.tracer import Tracer


def preserve(tracer: Tracer, storages: Sequence[Storage]) -> dict[Storage, NDArray[Any]]:
    """Copies of arrays that are about to be written."""
    if tracer.tape and storages:
        tracer.disable_replay("it writes to an array across a break, under a gradient")
        tracer.tape.kept += [Lazy(tracer, each, each.node.layout) for each in storages if not each.fresh]
    return {storage: tracer.backend.copy(storage.array) for storage in storages if tracer.tape}


def note_array(tracer: Tracer, lazy: Lazy) -> None:
    """An array that has come from outside is opaque if it may hold what is being differentiated."""
    tape = tracer.tape
    if tape.leak and not tape.has_met(lazy.proxy_node):
        tape.history.setdefault(lazy.proxy_node, tape.leak)
    elif lazy.proxy_node not in tape.history:
        array, backend = lazy.proxy_storage.array, tracer.backend
        if others := [each.node for each in tape.outside() if backend.overlap(each.array, array)]:
            tape.history[lazy.proxy_node] = Untraced(str(here("an array overlaps one that was written")), tuple(others))


def number(tracer: Tracer, value: Any, source: Source) -> Lazy | None:
    """An array with no axes in place of a number from outside, if that may depend on what is differentiated."""
    if (known := tracer.identities.arrays.get(id(value))) is not None:
        tracer.disable_replay("it reads back a value that it stored")
        return known
    if not tracer.tape.leak or not isinstance(value, float | complex | np.inexact):
        return None
    array: Any = tracer.evaluate(np.array, (Number(tracer, value, source),), {})
    return array[()]


def hand_over(tracer: Tracer, values: object, kind: type) -> None:
    """Call this before arrays go into a real object of some kind, through which the tape cannot follow them."""
    tape, lazies = tracer.tape, [part for part in trees.walk(values) if type(part) is Lazy]
    if tape and any(map(tape.depends, nodes := [lazy.proxy_node for lazy in lazies])):
        tape.keep(lazies)
        where = here(f"code that is not traced needs a real {kind.__name__}")
        tape.leak = Untraced(str(where), (*nodes, *(tape.leak.inputs if tape.leak else ())))


def cross(tracer: Tracer, effects: Effects, where: Break) -> Callable[[Any, Callable[[], Any]], Any]:
    """Call this before untraced code runs. It gives a function of the result, and of what wraps the result."""
    tape, backend = tracer.tape, tracer.backend
    nodes = [lazy.proxy_node for lazy in effects.lazies]
    is_contained = effects.is_pure or effects.is_quiet
    if not is_contained:
        nodes += [storage.node for storage in tape.outside()]
    opaque = Untraced(str(where), tuple(nodes)) if any(map(tape.depends, nodes)) else None
    at_risk = tracer.pending.storages()
    if is_contained:
        given = [lazy.proxy_storage.array for lazy in effects.lazies]
        at_risk = [each for each in at_risk if any(backend.overlap(each.array, array) for array in given)]
    before = {storage: backend.copy(storage.array) for storage in at_risk}
    if effects.may_keep and not effects.is_pure:
        tape.kept += effects.lazies

    def crossed(result: Any, wrap: Callable[[], Any]) -> Any:
        written = {lazy.proxy_storage for lazy in effects.written(result)}
        for storage, former in before.items():
            if storage in written or backend.fetch(former).tobytes() != backend.fetch(storage.array).tobytes():
                tracer.disable_replay(where.reason)
                old = storage.node
                tracer.pending.renew(backend, storage, storage.real, former)
                tape.history[storage.node] = Untraced(str(where), (old, *nodes))
        if opaque is None:
            return wrap()
        parts = list(trees.walk(result))
        for part in parts:
            if type(part) in (float, complex) or (isinstance(part, np.inexact) and type(part) not in classify.NUMBERS):
                tracer.fail(f"{where.reason}, and a {type(part).__name__} has no gradient: keep it in an array")
        is_open = not all(type(part) is tuple or backend.holds(part) or classify.is_inert(part) for part in parts)
        outer = opaque if is_open or not is_contained else tape.leak
        tape.leak = Untraced(str(where), (*nodes, *tape.leak.inputs)) if tape.leak else opaque
        try:
            return wrap()
        finally:
            tape.leak = outer and tape.leak

    return crossed
