"""What a function does with the lists that a loop has built, such as `return np.array(times), np.mean(values)`."""

from __future__ import annotations

import ast
import copy
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops.loops.counting import path_of
from fuseops.loops.emit.outside import ROOT, UNBOUND, Missing
from fuseops.loops.emit.values import Path
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.scopes import Block, Scope
from fuseops.loops.front.variables import assigned, loaded
from fuseops.loops.guarded import GuardedCaptures
from fuseops.loops.runner import CompiledLoop
from fuseops.proxies.proxy import Guarded
from fuseops.trace.tracer import Tracer

_SUMMARIES = "mean std var sum min max argmin argmax cumsum"
_CONVERTING = (len, np.array, *(getattr(np, name) for name in f"{_SUMMARIES} median diff".split()))
"""These give the same for a list and for the array that is made of it."""
_JOINING = (np.stack, np.vstack)
"""So do these, but tracing them on an array takes a step for each row."""
_HARMLESS = (
    *_CONVERTING,
    *_JOINING,
    np.asarray,
    np.column_stack,
    np.concatenate,
    float,
    int,
    sum,
    min,
    max,
    list,
    tuple,
    dict,
)
_METHODS = f"{_SUMMARIES} reshape astype copy".split()


class Tail(NamedTuple):
    """The rest of a function, which Python runs on real values."""

    loop: Loop
    paths: tuple[Path, ...]
    """Of the variables that it reads from before the loop, or of their cells if the loop may assign those."""

    def run(self, scope: dict[str, Any], given: dict[str, Any], values: Sequence[Any]) -> Any:
        cells: dict[str, Any] = {}
        for (_, way, name), value in zip(self.paths, values, strict=True):
            (cells if way == "holder" else given)[str(name)] = value
        block = Block(self, self.loop.routine, lambda: copy.deepcopy(self.loop.tail or []))
        return Scope(scope, cells).run(block, given, {})


def _callees(
    tracer: Tracer, loop: Loop, captures: GuardedCaptures, nodes: Iterable[ast.stmt]
) -> dict[ast.Call, Any] | None:
    """The function of each call in some statements, under guards, or None if one of them may change something."""
    found = {}
    for call in (part for node in nodes for part in ast.walk(node) if isinstance(part, ast.Call)):
        path = path_of(call.func, loop.own_names)
        held = captures.at(path) if path else None
        found[call] = held.proxy_value if type(held) is Guarded else held
        if any(found[call] is each for each in _HARMLESS):
            if type(held) is Guarded:
                tracer.recorder.guard_callee(held.proxy_source, held.proxy_value)
        elif path or getattr(call.func, "attr", "") not in _METHODS or not isinstance(call.func.value, ast.Call):  # type: ignore[attr-defined]
            return None
    return found


def tail_of(tracer: Tracer, compiled: CompiledLoop, captures: GuardedCaptures) -> Tail | None:
    """The rest of the function, if Python may as well do that. Then no guard follows the loop, whatever it gives."""
    loop = compiled.loop
    if not loop.tail or not tracer.code.is_in_root(loop.definition.code):
        return None
    if not assigned(*loop.tail) <= loop.definition.own_names - loop.enclosed:
        return None
    if any(captures.at((ROOT, "free", name)) is not UNBOUND for name in compiled.unread.intersection(loop.outputs)):
        return None
    if _callees(tracer, loop, captures, loop.tail) is None:
        return None
    names = sorted(loaded(*loop.tail) & loop.own_names & loop.after.live - {*loop.outputs})
    cells = {place.key for place in compiled.lessons.places if place.way == "free"}.intersection(loop.cells)
    paths = tuple((ROOT, "holder" if name in cells else "free", name) for name in names)
    return None if any(isinstance(captures.type_at(path), Missing) for path in paths) else Tail(loop, paths)


def as_arrays(tracer: Tracer, loop: Loop, captures: GuardedCaptures, has_tail: bool) -> frozenset[str]:
    """The variables whose lists are only made into arrays, straight after the loop."""
    following = loop.following
    while following and _callees(tracer, loop, captures, following) is None:
        following = following[:-1]
    callees, found = _callees(tracer, loop, captures, following) or {}, set()
    for name in {*loop.outputs} - loop.assigned:
        end = next((i + 1 for i, node in enumerate(following) if name in assigned(node)), len(following))
        is_needed_later = name not in assigned(*following[:end]) and name in loaded(*(loop.rest or [])[end:])
        uses = [
            x
            for node in following[:end]
            for x in ast.walk(node)
            if isinstance(x, ast.Name) and x.id == name and isinstance(x.ctx, ast.Load)
        ]
        allowed = (*_CONVERTING, *_JOINING * has_tail, *[np.asarray] * (len(uses) == 1))
        firsts = [
            call.args[0]
            for call, callee in callees.items()
            if len(call.args) == 1
            and any(callee is x for x in allowed)
            and all(each.arg == "axis" for each in call.keywords)
        ]
        if (
            uses
            and not is_needed_later
            and all(each in firsts for each in uses)
            and name not in loop.definition.code.co_cellvars
        ):
            found.add(name)
    return frozenset(found)
