"""Decides what becomes of a call on proxies: it is traced into, recorded as a node, run on the host, or untraced."""

from __future__ import annotations

import functools
import inspect
import operator
import types
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.scalar.op import ScalarOp
from fuseops.scalar.table import CAST, UFUNCS, WHERE
from fuseops.trace import elementwise, host, kinds, objects, scopes, trees
from fuseops.trace.elementwise import Checked, Unfused
from fuseops.trace.proxies import IN_PLACE, Function, Lazy, Watched
from fuseops.trace.twins import TWINS

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer


class Inlined:
    """A callable that a trace looks through, to the function that it has as `__wrapped__`."""

    __slots__ = ()
    __wrapped__: Function


_PURE = host.FUNCTIONS | UFUNCS.keys()
_KNOWN = {id(function): function for function in (*TWINS, *objects.QUESTIONS, *_PURE, *host.CONSTRUCTORS)}
_KNOWN |= {id(function): function for function in (*objects.READS, *IN_PLACE.values(), setattr)}
_NAMES: dict[Any, str] = {
    operator.getitem: "indexing",
    operator.setitem: "item assignment",
    setattr: "attribute assignment",
}


def dispatch(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if type(function) is Watched:
        target = function.proxy_value
        if id(target) not in _KNOWN:
            return _call_object(tracer, function, args, kwargs)
        tracer.recorder.guard_identity(function.proxy_source, target)
        function = target

    is_op = isinstance(function, ScalarOp)
    if is_op or id(function) in _KNOWN:
        given = [type(arg) for arg in (*args, *kwargs.values())]
        if Lazy in given and (is_op or function in TWINS):
            return _record(tracer, function, args, kwargs)
        result = _without_arrays(tracer, function, args, kwargs)
        if result is not NotImplemented:
            return result
    return tracer.outside(function, args, kwargs, f"{name_of(function)} is not fused")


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
    return tracer.outside(function, args, kwargs, reason, allowed)


def _without_arrays(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if function in objects.QUESTIONS and not kwargs:
        return objects.QUESTIONS[function](tracer, *args)
    if function in objects.READS and type(args[0]) is Watched:
        return objects.READS[function](tracer, *args)
    if function in host.CONSTRUCTORS and host.is_data((args, kwargs)):
        return host.evaluate(tracer, function, args, kwargs)
    if isinstance(function, ScalarOp) or function in _PURE:
        if host.is_data((args, kwargs), sequences=False):
            return host.evaluate(tracer, function, args, kwargs)
        if isinstance(function, np.ufunc) and host.is_data((args, kwargs)):  # a ufunc on lists
            return _record(tracer, function, args, kwargs)
    return NotImplemented


def _call_object(tracer: Tracer, callee: Watched, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    target, kind = callee.proxy_value, type(callee.proxy_value)
    reason = f"{name_of(target)} is not fused"
    if kind is types.FunctionType:
        reason = _untraceable(tracer, target) or ""
        if not reason:
            return tracer.scopes.copy(target, callee.proxy_source)(*args, **kwargs)
    elif issubclass(kind, Inlined) and "out" not in kwargs:
        return callee.__wrapped__(*args, **kwargs)
    elif kind is types.MethodType and (isinstance(target.__func__, Inlined) or _follows(tracer, target.__func__)):
        return callee.__func__(callee.__self__, *args, **kwargs)
    elif kind is functools.partial:
        return callee.func(*callee.args, *args, **{**callee.keywords, **kwargs})
    elif issubclass(kind, type) and trees.is_named_tuple(target):
        return target(*args, **kwargs)
    elif _follows(tracer, inspect.getattr_static(kind, "__call__", None)):
        return callee.__class__.__call__(callee, *args, **kwargs)
    return tracer.outside(target, args, kwargs, reason)


def _follows(tracer: Tracer, function: Any) -> bool:
    return type(function) is types.FunctionType and not _untraceable(tracer, function)


def _untraceable(tracer: Tracer, function: types.FunctionType) -> str | None:
    """Installed code is traced only within the package of the function that was fused."""
    package = str(function.__globals__.get("__name__")).partition(".")[0]
    if package == "numpy" or (package != tracer.package and kinds.is_installed(function)):
        return f"{name_of(function)} is not fused"
    obstacle = scopes.scan(function.__code__).uncopyable
    return obstacle and f"{name_of(function)} {obstacle}, so it runs as plain Python"
