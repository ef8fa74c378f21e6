"""Makes a compiled loop a step of the trace and of its replay."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import operator
import types
from collections.abc import Collection
from typing import Any, cast

from fuseops.loops import guarded, lending, samples, tails
from fuseops.loops.emit.outside import ROOT
from fuseops.loops.emit.values import Path
from fuseops.loops.front import progress, resuming
from fuseops.loops.front.instructions import Ending
from fuseops.loops.front.loop import Loop, Offer
from fuseops.loops.front.scopes import Scope
from fuseops.loops.guarded import GuardedCaptures
from fuseops.loops.runner import CompiledLoop, Stop
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import PROXIES, Guarded
from fuseops.proxies.storage import Known
from fuseops.trace import host
from fuseops.trace.breaks import Break
from fuseops.trace.replay import budget
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary, steps

NO_VALUE = object()
"""Stands for an output that the loop has not assigned."""


_GETTERS: dict[str, Function] = {"item": operator.getitem, "attribute": getattr}


def finish(loop: Loop, stop: Stop) -> resuming.Outcome:
    """Have Python do what native code has left of a loop. An exception that the function may catch is its ending."""
    own = stop.variables
    try:
        if stop.errors:
            raise stop.errors[0]
        outcome = (stop.ending, own) if stop.ending else resuming.resume(stop.activations)
    except BaseException as error:
        if not loop.after.is_caught:
            raise
        outcome = Ending.RAISED, own | {"": error}
    finally:
        stop.errors.clear()  # the traceback holds this frame
        progress.end_all()
    assert outcome
    return outcome


@dataclasses.dataclass(frozen=True, eq=False)
class _Step:
    """What a replay calls. It gives the ending, the value that the loop returned, and each of its outputs."""

    compiled: CompiledLoop
    scope: dict[str, Any]
    links: tuple[tuple[int, int, Function, Any], ...]
    """For each input that is in one of the function's own containers or objects: that one's position, and its key."""
    as_arrays: frozenset[str]
    tail: tails.Tail | None
    is_silent: bool
    filler: lending.Filler | None
    """Its input comes last."""

    def __call__(self, *inputs: Any) -> tuple[Any, ...]:
        if not self.filler:
            return self._run(inputs)
        before = self.filler.fill(*inputs[-1])
        return *self._run(inputs[:-1]), self.filler.read_back(inputs[-1][0], before)

    def _run(self, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
        compiled, loop = self.compiled, self.compiled.loop
        if self.links:
            linked = list(inputs)
            for index, holder, get, key in self.links:
                linked[index] = get(linked[holder], key)
            inputs = tuple(linked)
        stop = compiled.run(inputs, self.as_arrays, self.is_silent)
        if not stop.ending:
            own, names = stop.activations[0], loop.cells
            cells = {x: types.CellType(own.registers[x]) for x in names if x in own.registers}
            held = dict(zip(compiled.inputs, inputs, strict=False))
            own.scope = Scope(
                self.scope, cells | {x: held[ROOT, "holder", x] for x in names if (ROOT, "holder", x) in held}
            )
        is_done = stop.ending and not (stop.errors or compiled.prints)
        ending, values = (stop.ending, stop.variables) if is_done else finish(loop, stop)
        if self.tail and ending is not Ending.RETURNED:
            given = {name: values.pop(name) for name in loop.outputs if name in values}
            return Ending.RETURNED, self.tail.run(self.scope, given, inputs[len(compiled.inputs) :])
        return ending, values.get(""), *[values.get(name, NO_VALUE) for name in loop.outputs]


def place_of(loop: Loop) -> Break:
    return Break(f"`{type(loop.node).__name__.lower()}`", loop.routine.filename, loop.node.lineno)


def _variable_of(path: Path) -> Any:
    """The variable whose container has something, at any depth."""
    holder = lending.holder_of(path)
    return holder[2] if holder[:2] == (ROOT, "free") else None


def own_changes(
    compiled: CompiledLoop, captures: GuardedCaptures, sole: Collection[str], lent: Collection[Path] = ()
) -> set[str] | None:
    """The variables whose own lists or dicts a loop changes or hands back, or None if something else may have those.

    A replay makes such containers anew, so the variables are assigned the results. Those of attributes may be `lent`.
    """
    paths = [x for x in (*compiled.changed, *compiled.kept) if lending.is_own(captures.at(x))]
    names = {_variable_of(path) for path in paths if lending.holder_of(path) not in lent}
    return names if all(is_reassigned(compiled.loop, name, sole) for name in names) else None


def is_reassigned(loop: Loop, name: str, sole: Collection[str]) -> bool:
    """Whether nothing after a loop sees the container that a variable had before it."""
    is_private = name in sole and name not in loop.cells and name not in loop.enclosed
    return is_private and (name in loop.outputs or name not in loop.after.live)


def run(
    tracer: Tracer,
    compiled: CompiledLoop,
    captures: GuardedCaptures,
    own: set[str],
    sole: Collection[str] = (),
    loan: lending.Loan | None = None,
) -> Offer | None:
    """Run the loop now, and have a replay run it. `own` is what `own_changes` gives. None if the loan is of no use."""
    loop, recorder, paths, stores = compiled.loop, tracer.recorder, compiled.inputs, tracer.journal.stores

    def is_own(path: Path) -> bool:
        return _variable_of(path) in own or (loan is not None and lending.holder_of(path) in loan.containers)

    objects = [captures.at(path) for path in compiled.changed if not is_own(path)]
    objects = [each for each in objects if not (loan and stores.is_made(each.proxy_value))]
    is_lasting = bool(objects) or compiled.prints or (loan is not None and not loan.is_private)
    may_end = (compiled.changed or is_lasting) and (loan is None or loan.may_end)
    tail = tails.tail_of(tracer, compiled, captures, sole, is_lasting) if may_end else None
    ends = bool(tail) or (loop.is_last and tracer.code.is_in_root(loop.definition.code))
    if loan and not (loan.is_private or (ends and loan.may_end)):
        return None
    as_arrays = tails.as_arrays(tracer, loop, captures, bool(tail)) & own if own else frozenset()
    inner = [x for x in paths if x[1] != "free" and is_own(x) and type(captures.at(x)) in trees.MUTABLE]
    links = tuple((paths.index(x), paths.index(cast(Path, x[0])), _GETTERS[str(x[1])], x[2]) for x in inner)
    values, filler = [captures.at(path) for path in (*paths, *(tail.paths if tail else ()))], None
    if loan:
        filler, given = lending.lend(tracer, loan, compiled, ends=bool(tail) or is_lasting)
        values.append(given)
        objects += [each for each in given[1] if is_lasting]
    step = _Step(compiled, captures.real_globals, links, as_arrays, tail, bool(tracer.journal.rehearsal), filler)
    tracer.begin_loop(place_of(loop))
    ending, returned, *outputs = _take(tracer, step, values, objects, is_lasting)
    if loan and (found := outputs.pop()) and not (tail or is_lasting):
        lending.take_back(tracer, loan, found)
    if objects and not ends:
        tracer.disable_replay("it goes on after a loop that changes an attribute, a dict or a list from outside")
    if not tail and (loop.may_return or loop.node.orelse or loop.after.is_caught):
        recorder.guard_identity(ending.source, ending.value)
    if ending.value is Ending.RETURNED:
        return Offer(ending.value, {"": _held(tracer, loop, returned, is_result=not loop.after.is_caught)})
    held = {"": returned.value} if ending.value is Ending.RAISED else {}
    if held:
        tracer.disable_replay(f"it catches a {type(returned.value).__name__}")
    for name, output in zip(loop.outputs, outputs, strict=True):
        if name in compiled.unread:
            verb = "is" if output.value is NO_VALUE else "is not"
            recorder.guard(f"{output.source} {verb} {recorder.constant(NO_VALUE)}", Role.CHECK)
        if output.value is not NO_VALUE and (name in loop.assigned or name in own):
            held[name] = _held(tracer, loop, output, loop.is_last)
    lists = [x.value for name, x in zip(loop.outputs, outputs, strict=True) if name in held and type(x.value) is list]
    if max(map(len, lists), default=0) > budget.SMALL and not loop.is_last:
        tracer.mark_committed()  # if a long list is too much for the trace, NumPy does only the rest
    return Offer(ending.value, held)


def _take(tracer: Tracer, step: _Step, values: list[Any], objects: list[Guarded], is_lasting: bool) -> list[Known]:
    """`objects` are those from outside that it changes. That cannot be taken back, and nor can a message."""
    recorder, journal, changed = tracer.recorder, tracer.journal, [values[index] for index in step.compiled.written]
    if is_lasting and tracer.has_pending_work:
        tracer.flush()
    steps.prepare(tracer, [x for value in values for x in guarded.parts_in(value) if type(x) in PROXIES], changed)
    values = [guarded.handed_over(tracer, value) for value in values]
    line = f"{recorder.constant(step)}({', '.join(host.emit_source(tracer, value) for value in values)})"
    call = functools.partial(step, *boundary.real_arguments(tracer, values))
    if is_lasting:
        tracer.commit()
    for each in objects if journal.rehearsal else ():
        for part in samples.containers_in(each.proxy_value):
            journal.rehearsal.keep(tracer.backend, part)  # type: ignore[union-attr]
    recorder.before_call()
    try:
        with recorder.effect(False, False) if is_lasting else contextlib.nullcontext():
            results, source = steps.take(tracer, line, call, changed)
    except Exception as error:
        tracer.disable_replay(f"it catches a {type(error).__name__}")
        raise
    finally:
        if any(type(each.proxy_value) is types.CellType for each in objects):
            loop = step.compiled.loop
            ends_call = step.tail or (loop.rest == [] and tracer.code.is_in_root(loop.definition.code))
            journal.variables.pull(functools.partial(Guarded, tracer, source="") if ends_call else tracer.wrap)
    return [Known(each, source and f"{source}[{index}]") for index, each in enumerate(results)]


def _held(tracer: Tracer, loop: Loop, real: Known, is_result: bool) -> Any:
    """What the function holds for a value from a loop. One that only goes back to the caller needs no guard."""
    if is_result and tracer.code.is_in_root(loop.definition.code):
        return Guarded(tracer, *real)
    with tracer.pending.making():
        return tracer.wrap(*real)
