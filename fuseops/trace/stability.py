"""Tells whether a call with effects would need a new trace each time, because it changes what its own guards check.

Such a call is left to plain NumPy if it is small, under guards that leave those out.
"""

from __future__ import annotations

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from fuseops.proxies import bytecode, classify, trees
from fuseops.proxies.proxy import Guarded, Lazy, Number
from fuseops.proxies.storage import Known, Source
from fuseops.trace.replay.dependence import PINS, Role
from fuseops.trace.tracer import Tracer

MAX_BRANCHES = 5
"""Each branch on a computed value may double the traces that a function needs, and one replay joins 32."""
MAX_COUNTS = 8
"""More counts of masks are likely to come from a loop, and some would often be 0 or 1, which needs a new trace."""
SMALL_POPULATION = 400
"""Masks on fewer elements often pick none, one or all. Each such case has a replay of its own, which repeats the work
of those before it, so NumPy is faster."""
_DEPTH = 3
_SIZES = frozenset({"len", "shape", "size"})


class Instability(NamedTuple):
    """Why later calls are unlikely to replay, the guards that they would fail, and the arrays whose shapes change."""

    reason: str
    guards: set[int]
    arrays: set[Source]
    is_by_indices: bool = False
    """Whether those guards are all on numbers in subscripts."""


def find(tracer: Tracer) -> Instability | None:
    recorder = tracer.recorder
    if recorder.no_replay_reason or not (recorder.has_effects or tracer.journal.has_begun):
        return of_lengths(tracer)
    changing = [each for old, new in tracer.journal.replacements() for each in _changing(tracer, old, new, _DEPTH)]
    arrays = {source for value, source in changing if type(value) is np.ndarray}
    guards = recorder.dependents(source for _, source in changing).with_role(*PINS)
    guards |= recorder.dependents(tracer.code.numbers).with_role(Role.KEY, Role.INDEX, Role.OFFSET)
    are_symbols, worked = _can_have_symbols(tracer), recorder.dependents()
    roles = {recorder.role(each) for each in guards} - ({Role.SIZE, Role.OFFSET} if are_symbols else set())
    if worked.with_role(Role.OFFSET) and not tracer.options.moves_indices:  # drawn, so they often happen to be equal
        roles.add(Role.OFFSET)
    if roles:
        reason = "Python needs the value of a number that differs from call to call"
        return Instability(reason, guards, arrays, roles <= {Role.INDEX, Role.OFFSET})
    if (arrays and not are_symbols) or tracer.has_varying_shapes:
        return Instability("the shape of an array differs from call to call", guards, arrays)
    if tracer.found_lengths and arrays and tracer.options.may_be_plain and _are_few(tracer, changing):
        return Instability("the length of an array that it stores may depend on values", guards, arrays)
    if len(worked.with_role(Role.BRANCH)) > MAX_BRANCHES:
        return Instability(f"it has effects, and more than {MAX_BRANCHES} branches on values", guards, arrays)
    return of_lengths(tracer)


def of_lengths(tracer: Tracer) -> Instability | None:
    """Even a call with no effects needs new traces if the counts of its masks are many, or if Python needs them."""
    if tracer.recorder.no_replay_reason or not tracer.counted_masks:
        return None
    if tracer.counted_masks <= MAX_COUNTS and _can_have_symbols(tracer):
        return None
    return Instability("the length of what a mask picks differs from call to call", set(), set())


def _are_few(tracer: Tracer, changing: list[Known]) -> bool:
    """Whether the arrays among these are all below SMALL_POPULATION. If so, a replay checks that."""
    arrays = [each for each in changing if type(each.value) is np.ndarray]
    if not all(math.prod(_shape(tracer, array)) < SMALL_POPULATION for array, _ in arrays):
        return False
    for _, source in arrays:
        tracer.recorder.guard(f"{source}.size < {SMALL_POPULATION}", Role.CHECK)
    return True


def _can_have_symbols(tracer: Tracer) -> bool:
    """Whether the sizes that change are likely to stay symbols in a later trace. A loop over a size would pin it."""
    facts = [bytecode.scan(function.__code__) for function in tracer.code.entered]
    may_count = any(each.has_loop for each in facts) and any(each.names & _SIZES for each in facts)
    return tracer.backend.takes_symbols and not (may_count or tracer.has_iterated)


def _changing(tracer: Tracer, old: Known, new: Any, depth: int) -> Iterator[Known]:
    """The parts of a value that has been read which will have another value, length or shape on the next call."""
    recorder, (value, source) = tracer.recorder, old
    if not source or depth < 0:
        return
    if type(new) is Lazy:
        if type(value) in classify.NUMBERS or (
            type(value) is np.ndarray and (tracer.found_lengths or _shape(tracer, value) != new.proxy_layout.shape)
        ):
            yield old
    elif type(value) in classify.NUMBERS:
        if type(new) is not Number or new.proxy_scalar is not None or new.proxy_source != source:
            yield old
    elif classify.is_value(value):
        if type(new) is type(value) and id(new) not in tracer.parameters.literals and not tracer.identities.has(new):
            yield old
    elif type(new) is Guarded:
        for name, each in tracer.journal.stores.attributes_of(new).items():
            if read := recorder.known(recorder.member(source, name)):
                yield from _changing(tracer, Known(getattr(value, name), read), each, depth - 1)
    elif type(value) in (list, dict) and type(new) is type(value) and _keys(new) == _keys(value):
        for key in _keys(value):
            yield from _changing(
                tracer, Known(value[key], recorder.known(recorder.item(source, key))), new[key], depth - 1
            )
    elif isinstance(value, tuple) and type(new) is type(value) and len(new) == len(value):
        held = tracer.identities.find(value, source) or ()
        for each, was, now in zip(value, held, new, strict=False):
            yield from _changing(tracer, Known(each, _source(was)), now, depth - 1)
    elif trees.children(value) is not None:
        yield old


def _shape(tracer: Tracer, array: Any) -> tuple[int, ...]:
    """As the graph has it, where its extents may be symbols."""
    storage = tracer.pending.find(array)
    return storage.node.shape if storage else array.shape


def _keys(container: Any) -> list[Any]:
    keys = container if type(container) is dict else range(len(container))
    return [key for key in keys if type(key) in (int, str)]


def _source(held: Any) -> Source:
    if type(held) is Lazy:
        return held.proxy_storage.source
    return held.proxy_source if type(held) in (Number, Guarded) else ""
