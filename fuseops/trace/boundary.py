"""The crossing from a trace into untraced code, which must get real values and see memory as the function left it."""

from __future__ import annotations

import functools
import operator
import types
import warnings
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from fuseops.errors import FusionError
from fuseops.trace import bytecode, host, kinds, trees
from fuseops.trace.breaks import here
from fuseops.trace.proxies import IN_PLACE, PROXIES, Function, Lazy, Number, Selected, Watched
from fuseops.trace.recorder import Source

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_WRITES = (operator.setitem, *IN_PLACE.values())
_MEMOIZED = type(functools.cache(id))


def outside(
    tracer: Tracer,
    function: Function,
    args: tuple[Any, ...],
    kwargs: dict[str, Any],
    reason: str,
    allowed: bool = False,
) -> Any:
    """Run untraced code. If it takes an array, or could write to one that pending work reads, that is a break.

    A replay repeats the call if that is harmless, as it is for most of NumPy.
    """
    for part in trees.walk((args, kwargs)):
        if type(part) is Selected:
            tracer.pick(part)
    step = Step(function, args, kwargs)
    if step.escapee is not None:
        tracer.give_up(f"{reason}, and it gets a {type(step.escapee).__name__} that the function made")
    is_repeatable = step.is_repeatable or (step.targets and all(map(tracer.pending.save, step.targets)))
    if not (is_repeatable or step.is_bookkeeping):
        tracer.need_values(reason)
    if not is_repeatable:
        tracer.foreign.refuse(tracer, reason)
    if step.takes_arrays or (tracer.pending and not step.is_quiet):
        tracer.interrupt(reason, allowed)
    if not is_repeatable:
        tracer.commit()
    if not step.is_repeatable:
        tracer.rule_out(reason)

    call, stand_in = _from_user_line(), tracer.home.stand_in(function)
    source = _replayed(tracer, call, stand_in, args, kwargs, step)
    args, kwargs = release(tracer, (args, kwargs)) if tracer.direct else trees.substitute((args, kwargs), _value)
    crossing = tracer.tape.cross(step, here(reason)) if tracer.tape else None
    for lazy in step.lazies:
        lazy.proxy_storage.keep_geometry(tracer.home)
    tracer.passive = True
    try:
        result = call(stand_in, args, kwargs)
    except Exception as error:
        if type(error) is FusionError and stand_in is not function:
            tracer.fail(f"{reason}, and {error}")
        tracer.pure &= not step.may_write_unseen
        raise
    finally:
        tracer.passive = False
        tracer.scopes.pull()

    if step.is_repeatable and step.wrote(result):
        tracer.rule_out(reason)
        tracer.pure = False
        tracer.commit()
    if not all(map(_is_as_traced, step.lazies)):
        tracer.give_up(f"{reason}, and it changes an array's shape or dtype")
    fresh = step.is_numpy and step.is_repeatable and type(result) is np.ndarray and result.flags.owndata
    fresh, known = fresh and function is not getattr, len(tracer.pending.inputs)
    wrap = functools.partial(tracer.wrap, result, "" if tracer.recorder.obstacle else source, fresh)
    wrapped = crossing(result, wrap) if crossing else wrap()
    tracer.pending.made.update(tracer.pending.inputs[known:])
    return wrapped


def _replayed(
    tracer: Tracer, call: Function, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], step: Step
) -> Source:
    """Have a replay make the call too. What the function goes on to do with the result is guarded as usual."""
    recorder = tracer.recorder
    for lazy in step.lazies:
        recorder.guard_type(lazy.proxy_storage.source, lazy.proxy_storage.array)
    named = host.spell(tracer, kwargs) if kwargs else "{}"
    return recorder.fresh(host.as_here(tracer, call), recorder.constant(function), host.spell(tracer, args), named)


class Step:
    """What can be told about an untraced call before it is made."""

    def __init__(self, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        parts = list(trees.walk((*args, *kwargs.values())))[1:]
        self.lazies = [part for part in parts if type(part) is Lazy]
        held = [part.proxy_value for part in parts if type(part) is Watched]
        local = [part for part in parts if type(part) not in PROXIES and not _is_frozen(part)]
        is_data = all(type(part) in trees.MUTABLE for part in local)
        self.is_numpy = is_numpy = kinds.is_numpy(function) or (bool(self.lazies) and kinds.is_operator(function))
        stores = kinds.is_quiet_store(function, trees.sample(args[:2]))
        self._assigns = any(function is each for each in _WRITES)

        self.escapee = local[0] if local and not (is_data and (is_numpy or function is print)) else None
        """Something that the function made and goes on holding, which the callee may keep, fill or call."""
        self.takes_arrays = bool(self.lazies) or any(map(kinds.is_array_like, held[1:] if stores else held))
        is_pure = is_numpy and not held and not any(lazy.dtype.hasobject for lazy in self.lazies)
        is_pure &= "overwrite_input" not in kwargs
        is_memo = type(function) is _MEMOIZED and not local and not self.lazies and all(map(kinds.is_code, held))
        unknown = [each for each in held if type(each) is not warnings.catch_warnings]
        is_block = bool(held) and not unknown and not self.lazies and not local
        self.is_quiet = stores or is_memo or is_block or (kinds.is_quiet(function) and is_data and not held)
        """It writes to no array, so pending work can wait."""
        outs = [part for part in trees.walk(args[0] if self._assigns else kwargs.get("out")) if type(part) is Lazy]
        self._outs, self._first = outs, [x for x in args[:1] if type(x) is Lazy]
        self._is_of_numpy = kinds.package_of(function) == "numpy" and "testing" not in kinds.module_of(function)
        self.targets = [out.proxy_storage for out in outs if not out.proxy_storage.fresh] if is_pure else []
        """The outside arrays that it writes to, if it changes nothing else."""
        self.is_repeatable = is_memo or (is_pure and not self.targets)
        """It changes nothing outside the call, unless `wrote` says so afterwards."""
        self._is_known = self._assigns or is_memo or bool(outs)
        self.may_write_unseen = bool(self.lazies) and not self._is_known and not kinds.is_operator(function)
        self.is_bookkeeping = stores or is_block or kinds.only_records(function)
        """It gives nothing back that the function could compute with."""
        self.may_keep = not self.is_quiet or stores or kinds.receiver_of(function) is not None
        self.is_pure = is_pure or is_memo
        """It reads and writes nothing but its arguments."""

    def wrote(self, result: Any) -> bool:
        """A function of NumPy that writes to an argument returns that argument, or nothing."""
        returned = {id(part) for part in (result if type(result) is tuple else [result])}
        return not self._is_known and (result is None or any(id(lazy.proxy_array) in returned for lazy in self.lazies))

    def written(self, result: Any) -> list[Lazy]:
        """The arrays that NumPy has written to, even if that changed nothing in them."""
        return self._outs + self._first * (result is None and self._is_of_numpy)


def _value(proxy: Any) -> Any:
    """A replay passes a number on, so it needs no guard."""
    return proxy.proxy_value if type(proxy) is Number else proxy.proxy_real()


def _is_frozen(value: Any) -> bool:
    return kinds.is_inert(value) or (trees.children(value) is not None and type(value) not in trees.MUTABLE)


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


def is_shared(tree: Any) -> bool:
    """Whether the function could reach real arrays through this value of its own, once the outside has it too."""
    return any(type(part) not in PROXIES and not _is_frozen(part) for part in trees.walk(tree))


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
