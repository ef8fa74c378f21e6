"""The crossing from a trace into untraced code, which must get real values and see memory as the function left it."""

from __future__ import annotations

import functools
import types
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fuseops.errors import FusionError
from fuseops.trace import bytecode, host, kinds, trees
from fuseops.trace.breaks import here
from fuseops.trace.effects import Effects
from fuseops.trace.proxies import Function, Lazy, Number, Selected
from fuseops.trace.recorder import Source

if TYPE_CHECKING:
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
    `allowed`.
    """
    for part in trees.walk((args, kwargs)):
        if type(part) is Selected:
            tracer.pick(part)
    effects = Effects(function, args, kwargs)
    if effects.escapee is not None:
        tracer.give_up(f"{reason}, and it gets a {type(effects.escapee).__name__} that the function made")
    can_be_undone = effects.is_repeatable or (effects.targets and all(map(tracer.pending.save, effects.targets)))
    if not (can_be_undone or effects.is_bookkeeping):
        tracer.need_values(reason)
    if not can_be_undone:
        tracer.foreign.refuse(tracer, reason)
    if effects.takes_arrays or (tracer.pending and not effects.is_quiet):
        tracer.interrupt(reason, allowed)
    if not can_be_undone:
        tracer.commit()
    if not effects.is_repeatable:
        tracer.rule_out(reason)

    call, stand_in = _from_user_line(), tracer.home.stand_in(function)
    source = _replayed(tracer, call, stand_in, args, kwargs, effects)
    args, kwargs = release(tracer, (args, kwargs)) if tracer.direct else trees.substitute((args, kwargs), _value)
    crossing = tracer.tape.cross(effects, here(reason)) if tracer.tape else None
    for lazy in effects.lazies:
        lazy.proxy_storage.keep_geometry(tracer.home)
    tracer.passive = True
    try:
        result = call(stand_in, args, kwargs)
    except Exception as error:
        if type(error) is FusionError and stand_in is not function:
            tracer.fail(f"{reason}, and {error}")
        tracer.pure &= not effects.may_write_unseen
        raise
    finally:
        tracer.passive = False
        tracer.scopes.pull()

    if effects.is_repeatable and effects.wrote(result):
        tracer.rule_out(reason)
        tracer.pure = False
        tracer.commit()
    if not all(map(_is_as_traced, effects.lazies)):
        tracer.give_up(f"{reason}, and it changes an array's shape or dtype")
    is_computed = effects.is_numpy and effects.is_repeatable and function is not getattr
    fresh = is_computed and type(result) is np.ndarray and result.flags.owndata
    known = len(tracer.pending.inputs)
    wrap = functools.partial(tracer.wrap, result, "" if tracer.recorder.obstacle else source, fresh)
    wrapped = crossing(result, wrap) if crossing else wrap()
    tracer.pending.made.update(tracer.pending.inputs[known:])
    return wrapped


def _replayed(
    tracer: Tracer, call: Function, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], effects: Effects
) -> Source:
    """Have a replay make the call too. What the function goes on to do with the result is guarded as usual."""
    recorder = tracer.recorder
    for lazy in effects.lazies:
        recorder.guard_type(lazy.proxy_storage.source, lazy.proxy_storage.array)
    named = host.spell(tracer, kwargs) if kwargs else "{}"
    return recorder.fresh(host.as_here(tracer, call), recorder.constant(function), host.spell(tracer, args), named)


def _value(proxy: Any) -> Any:
    """A replay passes a number on, so it needs no guard."""
    return proxy.proxy_value if type(proxy) is Number else proxy.proxy_real()


def _is_as_traced(lazy: Lazy) -> bool:
    dtype, layout = lazy.proxy_tracer.home.describe(lazy.proxy_real())
    return layout.shape == lazy.proxy_layout.shape and dtype == lazy.proxy_storage.node.dtype


def _apply(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    return function(*args, **kwargs)


def _from_user_line() -> Function:
    """`_apply`, in a frame that passes for the user's, where warnings and log records look for their origin."""
    frame = bytecode.user_frame()
    where, line = frame.f_code, frame.f_lineno - 1  # the call is on the second line of `_apply`
    code = _apply.__code__.replace(co_filename=where.co_filename, co_name=where.co_name, co_firstlineno=max(0, line))
    return types.FunctionType(code, getattr(frame.f_globals, "real", frame.f_globals))


def release(tracer: Tracer, tree: Any) -> Any:
    """The real form of a value that the outside may keep. Lists, dicts and sets stay who they are."""
    tracer.shared.update((id(part), part) for part in trees.walk(tree) if type(part) in trees.MUTABLE)
    return _released(tree)


def _unwrapping(value: Any) -> Any:
    """An iterator or a function that the traced code made may give proxies, so it is made to give their values."""
    if isinstance(value, Iterator) and kinds.package_of(type(value)) in ("builtins", "itertools"):
        return map(_released, value)
    if type(value) is types.FunctionType and hasattr(value.__globals__, "real"):
        return functools.wraps(value)(lambda *args, **kwargs: _released(value(*args, **kwargs)))
    return value


def _released(value: Any) -> Any:
    return trees.substitute(value, lambda proxy: proxy.proxy_real(), in_place=True, other=_unwrapping)


def expose(tracer: Tracer, lazy: Lazy, dtype: Any, copy: bool | None) -> NDArray[Any]:
    """The real array, for NumPy code that no twin stands in for. Writes to it could not be seen."""
    if not tracer.passive:
        tracer.give_up("NumPy converts a traced array where no twin stands in")
    return np.array(lazy.proxy_real(), dtype, copy=copy)
