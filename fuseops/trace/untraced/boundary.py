"""The crossing from a trace into untraced code, which must get real values and see memory as the function left it."""

from __future__ import annotations

import contextlib
import functools
import types
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops import faults
from fuseops.errors import FusionError
from fuseops.graph.sizes.extent import present
from fuseops.proxies import bytecode, classify, trees
from fuseops.proxies.operators import CONVERSIONS, Function
from fuseops.proxies.proxy import Guarded, Lazy, Number, Selected
from fuseops.proxies.storage import Source
from fuseops.scalar.value import part_of
from fuseops.trace import flushing, host, taping
from fuseops.trace.breaks import here
from fuseops.trace.journal.effects import Effects
from fuseops.trace.journal.rehearsal import Rehearsal, Unrehearsable, only_writes_output
from fuseops.trace.tracer import Tracer


def outside(
    tracer: Tracer,
    function: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    reason: str,
    allowed: bool = False,
) -> Any:
    """Run untraced code. If it takes an array, or could write to one that pending work reads, that is a break.

    A replay repeats the call if that is harmless, as it is for most of NumPy. `strict` lets the break pass if it is
    `allowed`. The function may be a proxy.
    """
    if not tracer.phase.is_eager:
        for part in trees.walk((args, kwargs)):
            if type(part) is Selected:
                tracer.pick(part)
        if (effects := Effects(trees.sample(function), args, kwargs)).escapee is None:
            return _as_break(tracer, function, args, kwargs, effects, reason, allowed)
        clause = f", and it gets a {type(effects.escapee).__name__} that the function made"
        tracer.give_up(reason.replace(clause, "") + clause)
    return tracer.wrap(at_once(tracer, function, args, kwargs, reason))


def at_once(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any], reason: str) -> Any:
    """The real result of a call that is made once NumPy has taken over."""
    tracer.commit()
    release = tracer.journal.shared.release
    args, kwargs = tuple(map(release, args)), {name: release(value) for name, value in kwargs.items()}
    return _run(tracer, function.proxy_value if type(function) is Guarded else function, args, kwargs, None, reason)


def _as_break(
    tracer: Tracer,
    callee: object,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    effects: Effects,
    reason: str,
    allowed: bool,
) -> Any:
    """Do the call while the trace goes on. `callee` may be a proxy."""
    function = trees.sample(callee)
    _prepare(tracer, function, (args, kwargs), effects, reason, allowed)
    source = _replayed(tracer, callee, args, kwargs, effects)
    args, kwargs = real_arguments(tracer, (args, kwargs))
    crossing = taping.cross(tracer, effects, here(reason)) if tracer.tape else None
    for lazy in effects.lazies:
        tracer.keep_geometry(lazy.proxy_storage)
    is_noted = tracer.phase.is_restartable and effects.is_draw
    with tracer.journal.note_draw(classify.receiver_of(function)) if is_noted else contextlib.nullcontext():
        try:
            result = _run(tracer, function, args, kwargs, effects, reason)
        except (ArithmeticError, LookupError, ValueError) as error:
            if effects.is_repeatable and not (effects.may_write_unseen or effects.written(None)):
                tracer.expect_error(source, error)
            raise
    tracer.has_varying_shapes |= effects.has_varying_shapes

    if (effects.is_repeatable or effects.is_draw) and effects.wrote(result):
        tracer.disable_replay(reason)
        tracer.mark_committed()
        tracer.commit()
    if not all(_is_as_traced(tracer, lazy) for lazy in effects.lazies):
        tracer.give_up(f"{reason}, and it changes an array's shape or dtype")
    is_computed = effects.is_numpy and effects.is_repeatable and function is not getattr
    fresh = is_computed and type(result) is np.ndarray and result.flags.owndata and not _is_among(result, effects)
    if fresh:  # a replay will write to it before its guards are through, so it must be a new array there too
        others = "".join(f" and {source} is not {lazy.proxy_storage.source}" for lazy in effects.lazies)
        tracer.recorder.guard(f"{source}.base is None{others}")
    wrap = functools.partial(tracer.wrap, result, "" if tracer.recorder.no_replay_reason else source, fresh)
    with tracer.pending.making():
        return crossing(result, wrap) if crossing else wrap()


def _is_among(array: NDArray[Any], effects: Effects) -> bool:
    return any(array is lazy.proxy_storage.array for lazy in effects.lazies)


def _prepare(tracer: Tracer, function: Function, given: object, effects: Effects, reason: str, allowed: bool) -> None:
    """Bring all that the call can see up to date, and give up on what it makes impossible: a replay, or a new start."""
    if not (effects.is_repeatable or effects.is_filter):
        tracer.need_values(reason)
    if not effects.is_repeatable:
        tracer.prefer_plain(reason, given, function if effects.is_draw else None)
    elif any(function is each for each in CONVERSIONS.values()) and tracer.has_branched_in_a_loop(reason):
        tracer.prefer_plain("a loop branches on its values")
    elif effects.has_varying_shapes and tracer.breaks and bytecode.is_in_loop(bytecode.user_frame()):
        tracer.prefer_plain(f"{reason}, in a loop whose shapes depend on its values", given)
    are_saved = (tracer.can_take_back(each.proxy_storage, [each.proxy_layout]) for each in effects.targets)
    is_arithmetic = effects.is_repeatable or (bool(effects.targets) and all(are_saved))
    if not is_arithmetic:
        tracer.refuse_visit(reason)
    if function is bool and effects.lazies and effects.is_repeatable:
        tracer.branch_on(effects.lazies[0], reason)
    elif effects.takes_arrays or (tracer.has_pending_work and not effects.is_quiet):
        tracer.interrupt(reason, allowed)
    elif effects.is_memo and _may_share_arrays(tracer, function):
        tracer.interrupt(f"{reason}, and may use an array that pending work does", allowed=True)
    elif not (effects.is_repeatable or effects.is_filter) and tracer.pending.has_outside_writes:
        tracer.flush()  # an interruption drops what is pending, so no effect may run ahead of a write
    flushing.shed(tracer)
    if effects.is_memo:
        if tracer.journal.changes_outside:
            tracer.expose_state(reason)
        flushing.guard_inputs(tracer)  # a replay for other shapes must not fill its cache
    if not effects.is_repeatable:
        tracer.disable_replay(reason)
    if not (is_arithmetic or (tracer.phase.is_restartable and effects.is_draw and not effects.lazies)):
        tracer.commit()


def _may_share_arrays(tracer: Tracer, function: Function) -> bool:
    """Whether a function could read an array with a write pending, or write to one that pending work reads."""
    if not tracer.has_pending_work or tracer.pending.has_writes:
        return tracer.pending.has_writes
    arrays = tracer.journal.reachable_arrays(tracer.backend, function)
    return any(tracer.backend.overlap(each, storage.array) for each in arrays for storage in tracer.pending.storages())


def _run(
    tracer: Tracer, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], effects: Effects | None, why: str
) -> Any:
    """Make the call, on real values."""
    if tracer.journal.rehearsal and not _is_rehearsed(
        tracer, tracer.journal.rehearsal, function, args, kwargs, effects, why
    ):
        return None
    stand_in = tracer.backend.stand_in(function)
    try:
        return tracer.untraced(from_user_line(), stand_in, args, kwargs)
    except Exception as error:
        if type(error) is FusionError and stand_in is not function:
            tracer.fail(f"{why}, and {error}")
        if effects and effects.may_write_unseen and not faults.is_interruption(error):
            if tracer.checks:  # they come first in the function, and need a call that can start again
                tracer.flush()
            tracer.mark_committed()
        raise
    finally:
        tracer.journal.variables.pull(tracer.wrap)


def _is_rehearsed(
    tracer: Tracer,
    rehearsal: Rehearsal,
    function: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    effects: Effects | None,
    reason: str,
) -> bool:
    """Whether `explain` makes the call. It skips one that writes output, and stops at one that it cannot take back."""
    if only_writes_output(function):
        return False
    if effects and effects.is_store:
        rehearsal.keep(tracer.backend, args[0])
    elif not rehearsal.admits(tracer.backend, function, args, kwargs):
        tracer.abort(Unrehearsable(here(f"{reason}, and explain stops here, since it could not take that back")))
    return True


def _replayed(
    tracer: Tracer, callee: object, args: tuple[Any, ...], kwargs: dict[str, Any], effects: Effects
) -> Source:
    """Have a replay make the call too. What the function goes on to do with the result is guarded as usual."""
    recorder, function = tracer.recorder, trees.sample(callee)
    if recorder.no_replay_reason:
        return ""
    recorder.before_launch()
    for storage in (lazy.proxy_storage for lazy in effects.lazies):
        recorder.guard_type(storage.source, storage.array)
    stand_in, named = tracer.backend.stand_in(function), host.emit_source(tracer, kwargs) if kwargs else "{}"
    is_math = type(stand_in) is types.BuiltinFunctionType and stand_in in classify.MATH and not kwargs
    are_real = all(lazy.proxy_is_scalar and lazy.dtype.kind != "c" for lazy in effects.lazies)
    if stand_in is bool or (is_math and are_real):  # which never warn, and so need no frame of the user's
        return recorder.fresh(stand_in, *(host.emit_source(tracer, arg) for arg in args))
    source = callee.proxy_source if type(callee) is Guarded and stand_in is function else recorder.constant(stand_in)
    return recorder.fresh(host.as_here(tracer, from_user_line()), source, host.emit_source(tracer, args), named)


def real_arguments(tracer: Tracer, tree: object) -> Any:
    """The tree with real values, in which a tuple from outside is itself again."""
    return trees.substitute(tree, _value, done=tracer.identities.originals_in(tree))


def _value(proxy: Any) -> Any:
    """A replay passes a number on, so it needs no guard."""
    return proxy.proxy_value if type(proxy) is Number else proxy.proxy_real()


def _is_as_traced(tracer: Tracer, lazy: Lazy) -> bool:
    dtype, layout = tracer.backend.describe(lazy.proxy_real())
    traced = lazy.proxy_storage.node.dtype
    return layout.shape == present(lazy.proxy_layout.shape) and dtype == (
        part_of(traced) if lazy.proxy_part else traced
    )


def from_user_line() -> Function:
    """Makes a call, in a frame that passes for the user's, where warnings and log records look for their origin."""
    frame = bytecode.user_frame()
    code = bytecode.calling_from(frame.f_code.co_filename, frame.f_code.co_name, frame.f_lineno or 0)
    return types.FunctionType(code, getattr(frame.f_globals, "real", frame.f_globals))
