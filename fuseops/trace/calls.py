"""Decides what becomes of a call on proxies: it is traced into, recorded as a node, run on the host, or untraced."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.scalar import special
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.table import CAST, WHERE
from fuseops.trace import boundary, bytecode, elementwise, host, kinds, objects, trees
from fuseops.trace.elementwise import Checked, Unfused
from fuseops.trace.proxies import IN_PLACE, Function, Lazy, Number, Watched
from fuseops.trace.twins import TWINS

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer


class Inlined:
    """A callable that a trace looks through, to the function that it has as `__wrapped__`."""

    __slots__ = ()
    __wrapped__: Function


MAX_DEPTH = 60
"""Calls inside calls. Each takes several frames, so deeper ones run untraced, within Python's recursion limit."""

_TABLES = (TWINS, objects.QUESTIONS, objects.READS, host.FUNCTIONS, host.ON_SEQUENCES, IN_PLACE.values())
_KNOWN = {id(function): function for table in (*_TABLES, (setattr, operator.setitem)) for function in table}
_NAMES: dict[Any, str] = {
    operator.getitem: "indexing",
    operator.setitem: "item assignment",
    setattr: "attribute assignment",
}
_ERRSTATE_WRAPPER = np.errstate()(print).__code__


def needs_no_care(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether NumPy alone does this, so that with nothing pending it only needs real values."""
    return id(function) in _KNOWN and all(
        type(arg) in (Lazy, Number, np.ndarray) or kinds.is_inert(arg) for arg in args
    )


def dispatch(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if type(function) is Watched:
        target = function.proxy_value
        if id(target) not in _KNOWN and type(target) is not np.ufunc:
            return _call_object(tracer, function, args, kwargs)
        tracer.recorder.guard_identity(function.proxy_source, target)
        function = target
    if type(function) is np.ufunc and id(function) not in _KNOWN and len(args) == function.nin and not kwargs:
        function = special.op_for(function) or function

    is_op = issubclass(type(function), ScalarOp)
    if is_op or id(function) in _KNOWN:
        given = [type(arg) for arg in (*args, *kwargs.values())]
        if Lazy in given and not tracer.direct and (is_op or function in TWINS):
            return _record(tracer, function, args, kwargs)
        result = _without_arrays(tracer, function, args, kwargs)
        if result is not NotImplemented:
            return result
    return boundary.outside(tracer, function, args, kwargs, f"{name_of(function)} is not fused")


def name_of(function: Any) -> str:
    owner = getattr(function, "__self__", None)
    if isinstance(owner, np.ufunc):
        return f"np.{owner.__name__}.{function.__name__}"
    name = getattr(function, "__qualname__", None) or getattr(function, "__name__", None) or type(function).__name__
    if isinstance(function, ScalarOp):
        return function.name
    if isinstance(function, types.BuiltinFunctionType) and function in _NAMES:
        return _NAMES[function]
    package = kinds.package_of(function)
    return f"np.{name}" if package == "numpy" else f"operator.{name}" if package == "_operator" else f"{name}()"


def _record(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Try the function's twin. If the arguments are at fault, NumPy gets to say how."""
    allowed = False
    try:
        if not isinstance(function, ScalarOp):
            return TWINS[function](tracer, *args, **kwargs)
        if function is CAST or kwargs:
            raise Unfused
        return elementwise.apply(tracer, function, args, scalar=function is not WHERE)
    except Unfused as why:
        detail, allowed = str(why), isinstance(why, Checked)
    except (TypeError, ValueError, IndexError, OverflowError):
        detail = None
    if detail is None and all(type(x) is Lazy or host.is_data(x) for x in (*args, *kwargs.values())):
        with np.errstate(all="ignore"):
            function(*trees.sample(args), **trees.sample(kwargs))
    reason = f"{name_of(function)}: {detail}" if detail else f"{name_of(function)} is not fused with these arguments"
    return boundary.outside(tracer, function, args, kwargs, reason, allowed)


def _without_arrays(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in objects.READS and type(args[0]) is Watched:
        return objects.READS[function](tracer, *args)
    if _runs_on_host(function, args, kwargs):
        return host.evaluate(tracer, function, args, kwargs)
    if function in objects.QUESTIONS and not kwargs:
        return objects.QUESTIONS[function](tracer, *args)
    return NotImplemented


def _runs_on_host(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if function in host.FUNCTIONS or (function is operator.getitem and type(args[0]) is Number):
        return host.is_data((args, kwargs), sequences=False)
    is_numpy = isinstance(function, ScalarOp) or (function in TWINS and not kinds.is_operator(function))
    return (is_numpy or function in host.ON_SEQUENCES) and "out" not in kwargs and host.is_data((args, kwargs))


def _call_object(tracer: Tracer, callee: Watched, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    inside = None if tracer.direct else _look_inside(tracer, callee, "out" in kwargs)
    if inside is not None:
        return inside(*args, **kwargs)
    target = callee.proxy_value
    reason = _untraceable(tracer, target) if type(target) is types.FunctionType else None
    if isinstance(target, Inlined):
        reason = f"{name_of(target)} runs apart, because a write to out= is not fused"
    return boundary.outside(tracer, target, args, kwargs, reason or f"{name_of(target)} is not fused")


def _look_inside(tracer: Tracer, callee: Watched, has_out: bool) -> Function | None:
    """What to call so that the trace goes on inside `callee`, or None if it cannot."""
    target, kind = callee.proxy_value, type(callee.proxy_value)
    if kind is types.FunctionType and target.__code__ is _ERRSTATE_WRAPPER:
        tracer.recorder.guard_identity(callee.proxy_source, target)
        (settings,) = (cell.cell_contents for cell in target.__closure__ if isinstance(cell.cell_contents, np.errstate))
        return settings(lambda *args, **kwargs: callee.__wrapped__(*args, **kwargs))
    if kind is types.FunctionType and not _untraceable(tracer, target):
        return functools.partial(_enter, tracer, tracer.scopes.copy(target, callee.proxy_source))
    if issubclass(kind, Inlined):
        return None if has_out else callee.__wrapped__
    if kind is types.MethodType and _follows(tracer, target.__func__):
        return functools.partial(callee.__func__, callee.__self__)
    if issubclass(kind, functools.partial) and kind.__call__ is functools.partial.__call__:
        return functools.partial(callee.func, *callee.args, **callee.keywords)
    if kind is staticmethod:
        return callee.__func__
    if issubclass(kind, type) and kinds.is_plain_record(target):
        return target
    if _follows(tracer, inspect.getattr_static(kind, "__call__", None)):
        return functools.partial(callee.__class__.__call__, callee)
    return None


def _enter(tracer: Tracer, copy: Function, /, *args: Any, **kwargs: Any) -> Any:
    tracer.depth += 1
    try:
        return copy(*args, **kwargs)
    finally:
        tracer.depth -= 1


def _follows(tracer: Tracer, function: Any) -> bool:
    if type(function) is not types.FunctionType:
        return isinstance(function, Inlined)
    return function.__code__ is _ERRSTATE_WRAPPER or not _untraceable(tracer, function)


def _untraceable(tracer: Tracer, function: types.FunctionType) -> str | None:
    """Installed code is traced only within the package of the function that was fused."""
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package == "numpy" or (package not in (tracer.package, "fuseops") and kinds.is_installed(function)):
        return f"{name_of(function)} is not fused"
    if tracer.depth >= MAX_DEPTH:
        return f"calls are nested more than {MAX_DEPTH} deep"
    obstacle = bytecode.scan(function.__code__).uncopyable
    return obstacle and f"{name_of(function)} {obstacle}, so it runs as plain Python"
