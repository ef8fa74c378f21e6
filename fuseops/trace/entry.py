"""One traced call, from the real arguments to the real result and, if there can be one, its replay."""

from __future__ import annotations

import contextlib
import inspect
import math
import types
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuseops.errors import FusionError
from fuseops.fusion.program import Program
from fuseops.trace import boundary, breaks, bytecode, errstate, host, kinds, migration, out, trees
from fuseops.trace.breaks import Break
from fuseops.trace.budget import Budget
from fuseops.trace.foreign import Foreign, Retrace
from fuseops.trace.home import Home
from fuseops.trace.proxies import PROXIES, Function, Selected
from fuseops.trace.recorder import Entry
from fuseops.trace.tracer import Restart, Tracer


@dataclass
class Outcome:
    """A call's result, and what it took. Given what to call if its guards fail, `replay` makes a replay."""

    result: Any
    programs: list[Program]
    breaks: list[Break]
    operations: int
    replay: Callable[[Entry], Entry] | None
    obstacle: str | None
    """Why there is no replay."""
    rewrites: list[str]
    home: Home


class Setting(NamedTuple):
    """What all the traces of one function have in common."""

    function: Function
    home: Home
    strict: bool
    takes_out: bool
    """Whether the `out` keyword is ours, and receives the result."""
    stabilize: bool
    has_plain_form: bool
    """Whether the function can run untraced, which a gradient cannot."""
    opaque: dict[types.CodeType, str]
    """The installed functions that have turned out not to be worth tracing, and why."""

    def new_tracer(self, budget: Budget) -> Tracer:
        module = getattr(inspect.unwrap(self.function), "__module__", None) or type(self.function).__module__
        tracer = Tracer(self.home, self.strict, Foreign(module.partition(".")[0], self.opaque), budget)
        tracer.stabilize = self.stabilize
        return tracer


def trace_call(
    setting: Setting, args: tuple[Any, ...], kwargs: dict[str, Any], patience: float = math.inf, last_try: bool = False
) -> Outcome:
    """Do what the call does, by tracing it. `patience` multiplies the budget for work on small arrays.

    A trace that fails before it has had an effect is undone, and the plain function runs in its place. Where that
    cannot be, there is a `last_try`: a trace that puts off no check, and so raises each exception where NumPy would.
    """
    tracer = setting.new_tracer(Budget(math.inf if setting.strict else patience))
    if last_try:
        tracer.pure = False
        tracer.rule_out("the function catches an exception that depends on its values")
    failure: BaseException | None
    try:
        return _trace(tracer, setting, args, kwargs)
    except BaseException as error:
        failure = tracer.failure or error
        if tracer.pure and isinstance(failure, Exception | Restart | Retrace):
            tracer.pending.undo()
        else:
            _wind_up(tracer, failure)
        if not tracer.pure or type(failure) is FusionError or isinstance(tracer.failure, Exception):
            if failure is error:
                raise
            raise failure from None
        knows_better = isinstance(failure, Retrace)
        given_up = failure.args if isinstance(failure, Restart) else ()
        reason = f"tracing failed with {type(error).__name__}: {error}"
    finally:
        tracer.close()
        failure = None  # its traceback holds this frame, and the cycle would hold the arguments

    home = migration.home_among(tracer.home, (args, kwargs))
    if knows_better:
        return trace_call(setting._replace(home=home), args, kwargs, patience)
    if home.on_gpu or not setting.has_plain_form:
        return trace_call(setting._replace(home=home), args, kwargs, last_try=True)
    # Nothing has happened yet. If the fault is the function's, it now comes from NumPy, at the user's line.
    result = call_plainly(setting.function, args, kwargs, setting.takes_out)
    whole, allowed = given_up or (breaks.at_start_of(setting.function, reason), False)
    if setting.strict and not allowed:
        raise FusionError(f"{whole}. Without strict=True, the function runs as plain NumPy.")
    return Outcome(result, [], [whole], tracer.pending.operations, None, whole.reason, [], home)


def _wind_up(tracer: Tracer, error: BaseException) -> None:
    """Leave behind what the plain function would have, as `error` ends the call."""
    tracer.pure, tracer.direct, tracer.failure = False, True, None
    with contextlib.suppress(Restart):
        if tracer.pending.has_writes:
            tracer.pending.flush()
        tracer.commit()
        error.args = boundary.release(tracer, error.args)
        boundary.release(tracer, vars(error))


def call_plainly(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], takes_out: bool) -> Any:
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
    if inspect.isfunction(inner := inspect.unwrap(function)):  # for code that uses `is`, numbers get more care
        tracer.scopes.compares_identity = bytecode.scan(inner.__code__).compares_identity
    given = [tracer.wrap(arg, source) for arg, source in zip(args, recorder.unpack("args", len(args)), strict=True)]
    named = {
        name: tracer.wrap(arg, recorder.read(f"kwargs[{recorder.constant(name)}]")) for name, arg in kwargs.items()
    }
    callee = tracer.wrap(function, recorder.constant(function))
    result = out.call(tracer, callee, *given, **named) if takes_out else tracer.call(callee, tuple(given), named)
    if tracer.failure:
        raise tracer.failure
    _admit_result(tracer, result)
    return _finish(tracer, result)


def _admit_result(tracer: Tracer, result: Any) -> None:
    """See to it that the result can be made real, and rule out a replay that could not build it again."""
    parts = list(trees.walk(result))
    if tracer.pure and any(map(_may_hold_proxies, parts)):
        raise TypeError("it returns a function or an iterator")
    mutable = [id(part) for part in parts if type(part) in trees.MUTABLE]
    if len(set(mutable)) < len(mutable):
        tracer.recorder.rule_out("it returns one container twice")
    for selected in [part for part in parts if type(part) is Selected]:
        tracer.pick(selected)


def _finish(tracer: Tracer, result: Any) -> Outcome:
    """Run the kernels, and write the replay."""
    recorder = tracer.recorder
    tracer.guard_distinct()
    tracer.pending.flush(last=True)
    source = host.spell(tracer, result)
    replay = None if recorder.obstacle else recorder.finish(source)
    obstacle = recorder.obstacle
    recorder.rule_out("the trace has ended")
    tracer.direct = True
    tracer.commit()
    result = boundary.release(tracer, result)
    programs, operations = tracer.pending.programs, tracer.pending.operations
    return Outcome(result, programs, tracer.breaks, operations, replay, obstacle, list(tracer.rewrites), tracer.home)


def _may_hold_proxies(value: Any) -> bool:
    known = type(value) in (*PROXIES, np.ndarray) or trees.children(value) is not None
    return not known and not kinds.is_inert(value)
