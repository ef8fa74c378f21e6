"""One traced call, from the real arguments to the real result and, if there can be one, its replay."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from fuseops.errors import FusionError
from fuseops.fusion.program import Program
from fuseops.graph.layout import Layout
from fuseops.graph.node import Node
from fuseops.trace import boundary, bytecode, elementwise, errstate, host, kinds, trees
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import PROXIES, Function, Lazy
from fuseops.trace.recorder import Entry
from fuseops.trace.tracer import Break, Compiler, Restart, Tracer


@dataclass
class Outcome:
    result: Any
    programs: list[Program]
    breaks: list[Break]
    operations: int
    replay: Callable[[Entry], Entry] | None
    obstacle: str | None
    """Why there is no replay."""


def new_tracer(function: Function, compiler: Compiler, strict: bool) -> Tracer:
    module = getattr(inspect.unwrap(function), "__module__", None) or type(function).__module__
    return Tracer(compiler, strict, module.partition(".")[0])


def trace_call(
    function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], compiler: Compiler, strict: bool, takes_out: bool
) -> Outcome:
    """Do what the call does. With `takes_out`, the `out` keyword is ours, and receives the result."""
    tracer = new_tracer(function, compiler, strict)
    try:
        return _trace(tracer, function, args, kwargs, takes_out)
    except BaseException as error:
        failure = tracer.failure or error
        if not tracer.pure or not isinstance(failure, Exception | Restart) or isinstance(failure, FusionError):
            _wind_up(tracer, failure)
            if failure is error:
                raise
            raise failure from None
        given_up = failure.args if isinstance(failure, Restart) else ()
        reason = f"tracing failed with {type(error).__name__}: {error}"
    finally:
        tracer.close()

    # Nothing has happened yet. If the fault is the function's, it now comes from NumPy, at the user's line.
    result = call_plainly(function, args, kwargs, takes_out)
    code = getattr(inspect.unwrap(function), "__code__", None)
    (whole,) = given_up or [Break(reason, code.co_filename, code.co_firstlineno) if code else Break(reason, "?", 0)]
    if strict:
        raise FusionError(f"{whole}. Without strict=True, the function runs as plain NumPy.")
    return Outcome(result, [], [whole], 0, None, whole.reason)


def _wind_up(tracer: Tracer, error: BaseException) -> None:
    """Leave behind what the plain function would have, as `error` ends the call."""
    if not tracer.pure:
        tracer.direct, tracer.failure = True, None
        tracer.commit()
        error.args = boundary.release(tracer, error.args)
        boundary.release(tracer, vars(error))


def call_plainly(function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], takes_out: bool) -> Any:
    if not takes_out or "out" not in kwargs:
        return function(*args, **kwargs)
    result = function(*args, **{name: value for name, value in kwargs.items() if name != "out"})
    return result if kwargs["out"] is None else _copy_out(result, kwargs["out"])


def _trace(
    tracer: Tracer, function: Function, args: tuple[Any, ...], kwargs: dict[str, Any], takes_out: bool
) -> Outcome:
    recorder = tracer.recorder
    if errstate.is_checked():
        recorder.rule_out("np.errstate asks for NumPy's floating-point checks")
    settings = recorder.constant(errstate.current), recorder.constant(errstate.current())
    recorder.guard(f"{settings[0]}() is {settings[1]} or not {recorder.constant(errstate.is_checked)}()")
    recorder.guard(f"tuple(kwargs) == {recorder.constant(tuple(kwargs))}" if kwargs else "not kwargs")
    if inspect.isfunction(inner := inspect.unwrap(function)):  # for code that uses `is`, numbers get more care
        tracer.scopes.compares_identity = bytecode.scan(inner.__code__).compares_identity
    given = [tracer.wrap(arg, source) for arg, source in zip(args, recorder.unpack("args", len(args)), strict=True)]
    named = {
        name: tracer.wrap(arg, recorder.read(f"kwargs[{recorder.constant(name)}]")) for name, arg in kwargs.items()
    }
    out = named.pop("out", None) if takes_out else None

    result = tracer.call(tracer.wrap(function, recorder.constant(function)), tuple(given), named)
    if tracer.failure:
        raise tracer.failure
    parts = list(trees.walk(result))
    if tracer.pure and any(map(_may_hold_proxies, parts)):
        raise TypeError("it returns a function or an iterator")
    mutable = [id(part) for part in parts if type(part) in trees.MUTABLE]
    if len(set(mutable)) < len(mutable):
        recorder.rule_out("it returns one container twice")
    del parts

    tracer.guard_distinct()
    writes = _writes(tracer, result, out) if out is not None else []
    if writes:
        result, out = out, None
    tracer.flush(writes)
    source = host.spell(tracer, result)
    if out is not None:
        source = recorder.call(_copy_out, source, host.spell(tracer, out))
    replay = None if recorder.obstacle else recorder.finish(source)
    obstacle = recorder.obstacle
    recorder.rule_out("the trace has ended")
    tracer.direct = True
    tracer.commit()
    result = boundary.release(tracer, result)
    if out is not None:
        result = _copy_out(result, trees.real(out))
    return Outcome(result, tracer.programs, tracer.breaks, tracer.operations, replay, obstacle)


def _may_hold_proxies(value: Any) -> bool:
    known = type(value) in (*PROXIES, np.ndarray) or trees.children(value) is not None
    return not known and not kinds.is_inert(value)


def _pairs(result: Any, out: Any) -> list[tuple[Any, Any]]:
    results = result if type(result) in (tuple, list) else (result,)
    outs = out if type(out) is tuple else (out,)
    if len(outs) != len(results):
        raise ValueError(f"the function has {len(results)} results, so out= needs as many arrays, not {len(outs)}")
    return list(zip(results, outs, strict=True))


def _writes(tracer: Tracer, result: Any, out: Any) -> list[tuple[Node, Lazy]]:
    """The stores by which kernels fill `out` themselves. None are made where a copy afterwards has to do it."""
    writes = []
    for value, target in _pairs(result, out):
        if tracer.direct or tracer.awaits_check or type(value) is not Lazy or type(target) is not Lazy:
            return []
        layout = target.proxy_layout
        try:
            np.copyto(target.proxy_sample()[..., None][..., :0], value.proxy_sample()[..., None][..., :0])
            dense = Layout.dense(layout.shape, target.dtype.itemsize, layout.order())
            writes.append((elementwise.convert(value, target.dtype, dense), target))
        except (Unfused, TypeError, ValueError):
            return []
        fits = len(value.proxy_layout.shape) <= len(layout.shape) and 0 not in layout.squeezed().strides
        if not fits or not target.proxy_real().flags.writeable:
            return []
    return writes


def _copy_out(result: Any, out: Any) -> Any:
    """Fill `out` as a ufunc would. Everything is checked first, and results may overlap it."""
    pairs = _pairs(result, out)
    for value, target in pairs:
        if not isinstance(target, np.ndarray):
            raise TypeError(f"out= must be a NumPy array or a tuple of them, not {type(target).__name__}")
        if not target.flags.writeable:
            raise ValueError("out= is read-only")
        if np.broadcast_shapes(np.shape(value), target.shape) != target.shape:
            raise ValueError(f"a result of shape {np.shape(value)} does not fit out= of shape {target.shape}")
        if not np.can_cast(np.result_type(value, target), target.dtype, "same_kind"):
            raise TypeError(
                f"a result of dtype {np.result_type(value)} cannot be stored in out= of dtype {target.dtype}"
            )
    for value, target in [(np.array(v, subok=True) if len(pairs) > 1 else v, t) for v, t in pairs]:
        target[...] = value
    return out
