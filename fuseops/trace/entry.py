"""One traced call, from the real arguments to the real result and, if there can be one, its replay."""

from __future__ import annotations

import contextlib
import functools
import inspect
import types
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from fuseops import faults
from fuseops.errors import FusionError
from fuseops.fusion.program import Program
from fuseops.graph.sizes.extent import replaced, simplest
from fuseops.proxies import bytecode, trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Number, is_rejected
from fuseops.trace import breaks, ending, flushing, migration, out, stability
from fuseops.trace.backend import ArrayBackend
from fuseops.trace.breaks import Break
from fuseops.trace.calls import Extension
from fuseops.trace.function_tracer import FunctionTracer
from fuseops.trace.journal.rehearsal import Rehearsal, Unrehearsable
from fuseops.trace.recording import Options
from fuseops.trace.replay import budget, errstate
from fuseops.trace.replay.budget import Budget
from fuseops.trace.replay.dependence import Role
from fuseops.trace.replay.routes import Replay
from fuseops.trace.sizes.history import Histories
from fuseops.trace.sizes.sizing import Sizing
from fuseops.trace.sizes.symbols import SHORT
from fuseops.trace.state.foreign import Foreign
from fuseops.trace.state.phase import Restart, Retrace
from fuseops.trace.tracer import LEFT_TO_DASK, Tracer


@dataclass
class Outcome:
    """A call's result, and what it took."""

    result: Any
    backend: ArrayBackend
    breaks: list[Break]
    no_replay_reason: str | None
    """Why later calls do not replay kernels."""
    replay: Replay | None = None
    programs: list[Program] = field(default_factory=list)
    rewrites: list[str] = field(default_factory=list)
    planned_calls: list[str] = field(default_factory=list)
    is_plain: bool = False
    """Whether the plain function ran. If there is a replay, it calls that function too."""
    is_speculative: bool = False
    """Whether the replay works on large arrays before it knows that all its guards hold."""
    loops: list[Break] = field(default_factory=list)
    """Those that ran as native code."""
    is_general: bool = False
    """Whether some of the replay's sizes are symbols."""


class Setting(NamedTuple):
    """What all the traces of one function have in common."""

    function: Function
    plain: Callable[[tuple[Any, ...], dict[str, Any]], Any] | None
    """Makes a call untraced, if that can be done. A gradient can only be traced."""
    backend: ArrayBackend
    strict: bool
    takes_out: bool
    """Whether the `out` keyword is ours, and receives the result."""
    stabilize: bool
    may_be_plain: bool
    """Whether a small call may be left to plain NumPy."""
    extensions: tuple[Extension, ...] = ()
    offering_loops: Callable[[types.CodeType], types.CodeType | None] = lambda code: code
    histories: Histories | None = None
    """What decides which sizes become symbols. With none, no size does."""

    def calling(self, function: Function) -> Setting:
        """The same options, for another function."""
        return self._replace(
            function=function, plain=functools.partial(call_plainly, function, self.takes_out), histories=None
        )

    def new_tracer(
        self,
        limits: Budget,
        opaque: dict[types.CodeType, str] | None = None,
        rehearsal: Rehearsal | None = None,
        kind: type[FunctionTracer] = FunctionTracer,
    ) -> Tracer:
        module = getattr(inspect.unwrap(self.function), "__module__", None) or type(self.function).__module__
        options = Options(self.strict and not rehearsal, self.stabilize, self.may_be_plain, self.offering_loops)
        foreign = Foreign(module.partition(".")[0], {} if opaque is None else opaque)
        return kind(self.backend, options, foreign, limits, rehearsal, self.extensions)


def trace_call(
    setting: Setting, args: tuple[Any, ...], kwargs: dict[str, Any], rehearsal: Rehearsal | None = None
) -> Outcome:
    """Do what the call does, by tracing it. Under a rehearsal, `strict` refuses nothing.

    A trace that fails before it has had an effect is undone, and the plain function runs in its place. Where that
    cannot be, there is a last try: a trace that puts off no check, and so raises each exception where NumPy would.
    """
    opaque: dict[types.CodeType, str] = {}
    are_compared = moves_indices = is_last_try = False
    sizing = Sizing(None if rehearsal or not setting.backend.takes_symbols else setting.histories, args, kwargs)
    while True:
        tracer = sizing.begin(setting.new_tracer(Budget(not setting.strict), opaque, rehearsal, sizing.kind))
        tracer.options = tracer.options._replace(moves_indices=moves_indices)
        if are_compared:
            tracer.identities.note_comparison()
        if is_last_try:
            tracer.mark_committed()
            tracer.disable_replay("the function catches an exception that depends on its values")
        try:
            end = _attempt(tracer, setting, args, kwargs)
            are_compared, moves_indices = tracer.identities.are_compared, tracer.options.moves_indices
        finally:
            tracer.close()
        if isinstance(end, Outcome):
            end.replay, end.is_general = sizing.end(end.replay)
            return end
        if sizing.is_in_doubt(end and end.why.reason, bool(end and end.fault)):
            continue
        setting = setting._replace(backend=migration.backend_among(tracer.backend, args, kwargs))
        if end and setting.plain and not setting.backend.on_gpu:
            outcome = _fall_back(setting, end, args, kwargs, rehearsal)
            outcome.replay, outcome.is_general = sizing.end(outcome.replay)
            return outcome
        is_last_try = bool(end)


class _Fallback(NamedTuple):
    """Why a trace was left for the plain function, and the guards under which later calls can skip it."""

    why: Break
    allowed: bool
    fault: faults.Fault | None
    replay: Replay | None = None
    is_speculative: bool = False
    may_raise: bool = False


def _attempt(
    tracer: Tracer, setting: Setting, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Outcome | _Fallback | None:
    """One trace. It gives None if the next one knows better."""
    failure: BaseException | None
    try:
        return _trace(tracer, setting, args, kwargs)
    except BaseException as error:
        failure = tracer.phase.failure or error
        if isinstance(failure, Unrehearsable):
            return _outcome(tracer, None, [*tracer.breaks[:-1], failure.args[0]])
        is_ours = isinstance(failure, Restart | Retrace)
        if not is_ours and faults.is_interruption(failure):
            _stop(tracer)
        elif not tracer.phase.is_restartable or (not is_ours and _is_rehearsed_to_its_end(tracer, failure)):
            _wind_up(tracer, failure)
        else:
            tracer.undo()
            if is_ours or not (type(failure) is FusionError or tracer.phase.failure):
                return None if isinstance(failure, Retrace) else _fallback_for(failure, tracer, setting, (args, kwargs))
        if failure is error:
            raise
        raise failure from None
    finally:
        failure = None  # its traceback holds this frame, and the cycle would hold the arguments


def _is_rehearsed_to_its_end(tracer: Tracer, error: BaseException) -> bool:
    """Whether `explain` has met the function's own exception after effects, which the plain function would make."""
    return (
        bool(tracer.journal.rehearsal)
        and tracer.journal.has_begun
        and not (faults.is_ours(error) or is_rejected(error))
    )


def _fallback_for(failure: Any, tracer: Tracer, setting: Setting, given: tuple[Any, Any]) -> _Fallback:
    if not isinstance(failure, Restart):
        why = breaks.at_start_of(setting.function, f"tracing meets a {faults.summary(failure)}")
        is_fault = isinstance(failure, Exception) and faults.is_ours(failure) and not is_rejected(failure)
        return _Fallback(
            why, False, faults.Fault(failure) if is_fault else None, may_raise=not tracer.journal.has_begun
        )
    fallback, recorder = _Fallback(failure.why, failure.allowed, failure.fault), tracer.recorder
    if recorder.no_replay_reason or failure.fault or tracer.backend.on_gpu or (setting.strict and not failure.allowed):
        return fallback
    tracer.recover()
    if (unstable := stability.find(tracer)) and tracer.has_symbols:  # whose guards could not be left out
        return fallback
    if skips_work := bool(unstable) or (tracer.has_steps and not _depends_on_work(tracer, failure.why)):
        tracer.pending.forget_made()
    if unstable:
        unstable.guards.update(recorder.dependents(unstable.arrays).with_role(Role.INPUTS))
        tracer.pending.forget_inputs(unstable.arrays)
    flushing.guard_inputs(tracer)
    tracer.guard_sizes()
    ending.guard_identities(tracer)
    if any(trees.children(each) for each in (*given[0], *given[1].values())):  # it may have device arrays another time
        backend = recorder.constant(tracer.backend)
        recorder.guard(f"{recorder.call(migration.backend_among, backend, 'args', 'kwargs')} is {backend}")
    if skips_work:  # the plain function makes the calls and runs the loops, and they may take any time
        recorder.drop_work(unstable.guards if unstable else ())
    recorder.seal(is_undone=True)
    if recorder.no_replay_reason:
        return fallback
    replay = recorder.finish(f"{recorder.constant(setting.plain)}(args, kwargs)", is_plain=True)
    recorder.disable_replay("the trace has ended")
    return fallback._replace(replay=replay, is_speculative=_is_speculative(tracer) and not skips_work)


def _depends_on_work(tracer: Tracer, why: Break) -> bool:
    """Whether other values in the arrays might have kept a call from falling back.

    A small call falls back at any branch on a planned call, whichever way that goes.
    """
    is_small = tracer.options.may_be_plain and why not in tracer.breaks
    return tracer.recorder.branches_on_work(is_small) or (not is_small and any(each != why for each in tracer.breaks))


def _fall_back(
    setting: Setting, fallback: _Fallback, args: tuple[Any, ...], kwargs: dict[str, Any], rehearsal: Rehearsal | None
) -> Outcome:
    """Call the plain function. Nothing has happened yet, so a fault of its own now comes from the user's line."""
    assert setting.plain
    why, result = fallback.why, None
    if not rehearsal:
        result = setting.plain(args, kwargs)
    else:
        given = [list(args), dict(kwargs)]
        if (
            rehearsal.admits(setting.backend, setting.function, given)
            or fallback.may_raise
            or why.reason == LEFT_TO_DASK
        ):
            result = call_plainly(setting.function, setting.takes_out, tuple(given[0]), dict(given[1]))
    if fallback.fault:
        fallback.fault.report(getattr(setting.function, "__qualname__", "a function"))
    if setting.strict and not (fallback.allowed or rehearsal):
        raise FusionError(f"{why}. Without strict=True, the function runs as plain NumPy.")
    return Outcome(
        result,
        setting.backend,
        [why],
        why.reason,
        fallback.replay,
        is_plain=True,
        is_speculative=fallback.is_speculative,
    )


def _stop(tracer: Tracer) -> None:
    """Leave arrays and other state as they were at one point of an interrupted call. What is pending is dropped."""
    if not tracer.journal.changes_outside:
        return
    if not tracer.has_pending_work:
        tracer.go_eager()
        tracer.commit()
    elif tracer.phase.is_restartable:
        tracer.undo()


def _wind_up(tracer: Tracer, error: BaseException) -> None:
    """Leave behind what the plain function would have, as `error` ends the call."""
    tracer.recover()
    tracer.go_eager()
    with contextlib.suppress(Restart):
        if tracer.pending.has_writes:
            tracer.flush()
        tracer.commit()
        tracer.journal.shared.sweep(thoroughly=True)
        error.args = tracer.journal.shared.release(error.args)
        tracer.journal.shared.release(vars(error))


def call_plainly(function: Function, takes_out: bool, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Call the function itself, and then fill `out` if that keyword is ours."""
    if not takes_out or "out" not in kwargs:
        return function(*args, **kwargs)
    result = function(*args, **{name: value for name, value in kwargs.items() if name != "out"})
    return result if kwargs["out"] is None else out.copy(result, kwargs["out"])


def _trace(tracer: Tracer, setting: Setting, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Outcome:
    """Call the function on proxies."""
    function, takes_out, recorder = setting.function, setting.takes_out, tracer.recorder
    errstate.guard(recorder)
    recorder.guard(f"tuple(kwargs) == {recorder.constant(tuple(kwargs))}" if kwargs else "not kwargs")
    if inspect.isfunction(inner := inspect.unwrap(function)) and bytecode.scan(inner.__code__).compares_identity:
        tracer.identities.note_comparison()  # before the arguments, whose numbers then get more care
    given = [tracer.wrap(arg, source) for arg, source in zip(args, recorder.unpack("args", len(args)), strict=True)]
    named = {
        name: tracer.wrap(arg, recorder.read(f"kwargs[{recorder.constant(name)}]")) for name, arg in kwargs.items()
    }
    tracer.code.numbers += [each.proxy_source for each in (*given, *named.values()) if type(each) is Number]
    if (inspect.isfunction(function) or inspect.ismethod(function)) and not (takes_out and "out" in kwargs):
        tracer.code.root = getattr(function, "__code__", None)
    callee = tracer.wrap(function, recorder.constant(function))
    result = out.call(tracer, callee, *given, **named) if takes_out else tracer.call(callee, tuple(given), named)
    if tracer.phase.failure:
        raise tracer.phase.failure
    if tracer.planned_calls:
        tracer.review()
    ending.admit(tracer, function, result)
    replay = ending.finish(tracer, result)
    outcome = _outcome(tracer, None, tracer.breaks)
    outcome.replay = replay
    recorder.disable_replay("the trace has ended")
    tracer.go_eager()
    tracer.commit()
    tracer.journal.shared.sweep(thoroughly=True)
    outcome.result = tracer.journal.shared.release(result)
    return outcome


def _outcome(tracer: Tracer, result: Any, taken: list[Break]) -> Outcome:
    return Outcome(
        result,
        tracer.backend,
        taken,
        tracer.recorder.no_replay_reason,
        programs=tracer.pending.programs,
        rewrites=list(tracer.rewrites),
        planned_calls=[*tracer.planned_calls, *tracer.steps],
        is_speculative=_is_speculative(tracer),
        loops=tracer.compiled_loops,
    )


def _is_speculative(tracer: Tracer) -> bool:
    """On small arrays, work that is done in vain costs less than the trace that it would save."""
    if tracer.compiled_loops and tracer.recorder.branches_on_call:  # a loop may be long, whatever its arrays
        return True
    is_pinned = any(type(n) is int and n > SHORT for n in replaced(tracer.found_lengths, simplest))
    stops = is_pinned or tracer.breaks or (tracer.planned_calls and not tracer.recorder.has_effects)
    return bool(stops) and tracer.budget.largest >= budget.PLAIN_ELEMENTS
