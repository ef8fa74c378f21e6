"""What a function does with the lists that a loop has built, such as `return np.array(times), np.mean(values)`."""

from __future__ import annotations

import ast
import copy
import types
from collections.abc import Collection, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops.loops import guarded, lending
from fuseops.loops.counting import path_of
from fuseops.loops.emit.outside import ROOT, UNBOUND, Missing
from fuseops.loops.emit.values import Path
from fuseops.loops.front.loop import Loop
from fuseops.loops.front.scopes import Block, Scope
from fuseops.loops.front.variables import assigned, loaded
from fuseops.loops.guarded import GuardedCaptures
from fuseops.loops.runner import CompiledLoop
from fuseops.proxies import bytecode
from fuseops.proxies.proxy import Guarded, Lazy
from fuseops.trace.replay import budget
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import small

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


def tail_of(
    tracer: Tracer, compiled: CompiledLoop, captures: GuardedCaptures, sole: Collection[str], is_lasting: bool
) -> Tail | None:
    """The rest of the function, if Python may as well do that. Then no guard follows the loop, whatever it gives.

    One that does more than put results together is taken only if the call cannot be replayed without. That is so
    if the step `is_lasting`, and then the call's deferred effects are made before it.
    """
    loop = compiled.loop
    if not loop.tail or not tracer.code.is_in_root(loop.definition.code):
        return None
    if not assigned(*loop.tail) <= loop.definition.own_names - loop.enclosed:
        return None
    if any(captures.at((ROOT, "free", name)) is not UNBOUND for name in compiled.unread.intersection(loop.outputs)):
        return None
    callees = _callees(tracer, loop, captures, loop.tail) if loop.has_light_tail else None
    is_light = callees is not None
    if not (is_light or (is_lasting and not loop.is_last)):
        return None
    names = sorted(loaded(*loop.tail) & loop.own_names & loop.after.live - {*loop.outputs})
    stored = {place.key for place in compiled.lessons.places if place.way == "free"}
    cells = stored.intersection(loop.cells) if is_light else loop.cells
    tail = Tail(loop, tuple((ROOT, "holder" if name in cells else "free", name) for name in names))
    if any(isinstance(captures.type_at(path), Missing) for path in tail.paths):
        return None
    if not all(path[2] in sole for path in tail.paths if lending.is_own(captures.at(path))):
        return None
    held = [part for path in (*compiled.inputs, *tail.paths) for part in guarded.parts_in(captures.at(path))]
    if tracer.has_pending_effects and not is_lasting and _looks_outside(tail, compiled, captures, callees or ()):
        return None
    return tail if (is_light or _is_cheap(tracer, tail, held)) and _is_rehearsed(tracer, held, is_light) else None


def _looks_outside(tail: Tail, compiled: CompiledLoop, captures: GuardedCaptures, calls: Iterable[ast.Call]) -> bool:
    """Whether a tail may read an object from outside, or a global other than the functions of its `calls`."""
    loop = tail.loop
    callees = {part for call in calls if path_of(call.func, loop.own_names) for part in ast.walk(call.func)}
    names = {x.id for node in loop.tail or () for x in ast.walk(node) if type(x) is ast.Name and x not in callees}
    paths = [*tail.paths, *compiled.kept, *((ROOT, "free", name) for name in names.intersection(loop.outputs))]
    has_objects = any(type(part) is Guarded for path in paths for part in guarded.parts_in(captures.at(path)))
    return has_objects or not names <= loop.own_names


def _is_rehearsed(tracer: Tracer, held: list[Any], is_light: bool) -> bool:
    """Whether `explain`, if that is what runs, can take back all that a tail does."""
    if not (rehearsal := tracer.journal.rehearsal):
        return True
    arrays = [x.proxy_storage.real for x in held if type(x) is Lazy and not x.proxy_storage.fresh]
    objects = [x.proxy_value if type(x) is Guarded else x for x in held if type(x) in (Guarded, types.FunctionType)]
    return rehearsal.admits(tracer.backend, tracer.code.entered, arrays, objects, despite_lasting=is_light)


def _is_cheap(tracer: Tracer, tail: Tail, held: list[Any]) -> bool:
    """Whether Python is likely to do a tail in less time than a trace of the call takes."""
    tracer.fix_size()
    if any(type(each) is Lazy and each.proxy_layout.size >= budget.LARGE for each in held):
        return False
    parts, functions = (
        [x for node in tail.loop.tail or () for x in ast.walk(node)],
        small.functions_within_reach(tracer),
    )
    names = {getattr(part, "attr", None) or getattr(part, "id", None) for part in parts}
    called: list[types.FunctionType] = []
    while new := [each for each in functions if each.__name__ in names and each not in called]:
        called += new
        names.update(*(bytecode.scan(each.__code__).names for each in new))
    return not any(bytecode.scan(each.__code__).has_loop for each in called)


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
