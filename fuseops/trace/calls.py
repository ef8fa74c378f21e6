"""Decides what becomes of a call on proxies: it is traced into, recorded as a node, run on the host, or untraced."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from fuseops import faults
from fuseops.scalar.op import ScalarOp
from fuseops.trace import labelled
from fuseops.trace.arrays import elementwise, masks
from fuseops.trace.arrays.elementwise import Allowed, Unfused
from fuseops.trace.python import bytecode, host, kinds, objects, trees
from fuseops.trace.python.proxies import IN_PLACE, PROXIES, Function, Guarded, Lazy, Number, Selected
from fuseops.trace.replay import errstate
from fuseops.trace.rules import RULES, borrowed
from fuseops.trace.rules.maps import op_rule
from fuseops.trace.rules.registry import ARGUMENT_ERRORS, apply_rule
from fuseops.trace.state import boundary, effects

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

Decorated = TypeVar("Decorated", bound=Function)


class Inlined:
    """A callable that says how a trace goes on inside it."""

    __slots__ = ()

    def traced(self, tracer: Tracer, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
        """Do the call. What is read from `proxy`, which stands for `self`, is guarded."""
        raise NotImplementedError


_STAND_INS: dict[Function, Function] = {}


def inlined_as(traced: Function) -> Callable[[Decorated], Decorated]:
    """In a trace, the decorated function is replaced by `traced`, which takes the tracer and its arguments."""

    def register(function: Decorated) -> Decorated:
        _STAND_INS[function] = traced
        return function

    return register


MAX_DEPTH = 60
"""Calls inside calls. Each takes several frames, so deeper ones run untraced, within Python's recursion limit."""

_TABLES = (RULES, objects.QUESTIONS, objects.READS, host.FUNCTIONS, host.ON_SEQUENCES, IN_PLACE.values())
_KNOWN = {id(function): function for table in _TABLES for function in table}
"""By id, since a callee may have no hash."""
_NAMES: dict[Any, str] = {
    operator.getitem: "indexing",
    operator.setitem: "item assignment",
    setattr: "attribute assignment",
}
_ERRSTATE_WRAPPER = np.errstate()(print).__code__


def dispatch(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """The first way that applies does the call, and the last is to run it untraced."""
    if Guarded in map(type, args) and not tracer.backend.on_gpu:
        result = labelled.apply(tracer, function, args, kwargs)
        if result is not NotImplemented:
            return result
    if type(function) is Guarded:
        target = function.proxy_value
        if id(target) not in _KNOWN and type(target) is not np.ufunc and not borrowed.find_rule(target):
            return _call_object(tracer, function, args, kwargs)
        tracer.recorder.guard_callee(function.proxy_source, target)
        function = target
    rule = _rule_of(function)
    if (function is math.prod or function is math.fsum) and len(args) == 1 and inspect.isgenerator(args[0]):
        args = (tuple(args[0]),)
    given = (*args, *kwargs.values())
    if any(type(arg) is Selected for arg in given):
        result = masks.apply(tracer, function, rule, args, kwargs)
        if result is not NotImplemented:
            return result
    if rule and not tracer.phase.is_eager and _needs_rule(function, given):
        return _record(tracer, function, rule, args, kwargs)
    if rule or id(function) in _KNOWN:
        result = _without_arrays(tracer, function, args, kwargs)
        if result is not NotImplemented:
            return result
    return boundary.outside(tracer, function, args, kwargs, f"{name_of(function)} is not fused")


def call_any(tracer: Tracer, function: Any, args: Sequence[Any], kwargs: dict[str, Any] | None = None) -> Any:
    """Call a function that the traced code passed. One that the code made itself is traced already."""
    is_local = type(function) in (types.FunctionType, functools.partial)
    return function(*args, **kwargs or {}) if is_local else tracer.call(function, tuple(args), kwargs)


def _rule_of(function: Any) -> Function | None:
    if id(function) in _KNOWN:
        return RULES.get(function)
    return op_rule(function) if issubclass(type(function), ScalarOp) else borrowed.find_rule(function)


def _needs_rule(function: Any, given: tuple[Any, ...]) -> bool:
    if function is setattr or function is operator.setitem:
        return type(given[0]) is Lazy
    if effects.is_operator(function):
        return Lazy in map(type, given)
    return Lazy in map(type, given) or _creates(function) or any(map(elementwise.holds_arrays, given))


def _creates(function: Any) -> bool:
    return function in RULES and RULES[function].creates


def name_of(function: Any) -> str:
    """What the reason for a break calls a function."""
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


def _record(tracer: Tracer, function: Any, rule: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Try the function's rule. If the arguments are at fault, NumPy gets to say how."""
    allowed, detail, fault = False, "", None
    if tracer.tape and not tracer.rule_depth and errstate.is_checked():
        _check_floats(tracer, function, args, kwargs)
    try:
        return apply_rule(tracer, rule, args, kwargs)
    except Unfused as why:
        detail, allowed = str(why), isinstance(why, Allowed)
    except ARGUMENT_ERRORS as error:
        if error is tracer.verdict or faults.is_interruption(error):
            raise
        fault = type(error)
    if _creates(function) and host.is_data((args, kwargs)):
        return host.evaluate(tracer, function, args, kwargs)
    if fault and all(type(x) is Lazy or host.is_data(x) for x in trees.walk((args, kwargs)) if type(x) in PROXIES):
        # A rule also raises TypeError for an argument that it lacks, and the samples may then fail on their values.
        spurious = (ValueError, IndexError) if fault is TypeError else ()
        with np.errstate(all="ignore"), faults.suppress(*spurious):
            function(*trees.sample(args), **trees.sample(kwargs))
    reason = f"{name_of(function)}: {detail}" if detail else f"{name_of(function)} is not fused with these arguments"
    return boundary.outside(tracer, function, args, kwargs, reason, allowed)


def _check_floats(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Have NumPy make `np.errstate`'s checks on copies, since a break in its place would lose the gradient."""
    if not all(type(x) is Lazy or host.is_data(x) or trees.children(x) is not None for x in trees.walk((args, kwargs))):
        return
    reason = "np.errstate asks for NumPy's floating-point checks"
    if tracer.backend.is_device:
        tracer.fail(f"{reason}, which a GPU does not make")
    tracer.disable_replay(reason)
    tracer.interrupt(reason, allowed=True)
    copies = trees.substitute((args, kwargs), lambda proxy: copy.copy(proxy.proxy_real()))
    function(*copies[0], **copies[1])


def _without_arrays(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    if (function is setattr or function is operator.setitem) and objects.holds_already(tracer, function, *args):
        return None
    if function in objects.READS and type(args[0]) is Guarded:
        return objects.READS[function](tracer, *args)
    if _runs_on_host(function, args, kwargs):
        return host.evaluate(tracer, function, args, kwargs)
    if function in objects.QUESTIONS and not kwargs:
        return objects.QUESTIONS[function](tracer, *args)
    return NotImplemented


def _runs_on_host(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if function in host.FUNCTIONS or (function is operator.getitem and type(args[0]) is Number):
        return host.is_data((args, kwargs), sequences=False)
    is_numpy = isinstance(function, ScalarOp | np.ufunc) or (function in RULES and not effects.is_operator(function))
    return (is_numpy or function in host.ON_SEQUENCES) and "out" not in kwargs and host.is_data((args, kwargs))


def _call_object(tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    target = callee.proxy_value
    inside = _look_inside(tracer, callee)
    if inside is not None:
        return inside(*args, **kwargs)
    reason = _untraceable(tracer, target) if type(target) is types.FunctionType else None
    if kinds.receiver_of(target) is None or isinstance(target.__self__, np.ufunc):  # any other method is never replayed
        tracer.recorder.guard_callee(callee.proxy_source, target)
    return boundary.outside(tracer, callee, args, kwargs, reason or f"{name_of(target)} is not fused")


def _look_inside(tracer: Tracer, callee: Guarded) -> Function | None:
    """What to call so that the trace goes on inside `callee`, or None if it cannot."""
    target, kind = callee.proxy_value, type(callee.proxy_value)
    if kind is types.FunctionType and target in _STAND_INS:
        tracer.recorder.guard_callee(callee.proxy_source, target)
        return functools.partial(_STAND_INS[target], tracer)
    if kind is types.FunctionType and target.__code__ is _ERRSTATE_WRAPPER:
        tracer.recorder.guard_callee(callee.proxy_source, target)
        (settings,) = (cell.cell_contents for cell in target.__closure__ if isinstance(cell.cell_contents, np.errstate))
        return settings(lambda *args, **kwargs: callee.__wrapped__(*args, **kwargs))
    if kind is types.FunctionType and not _untraceable(tracer, target):
        return functools.partial(tracer.scopes.enter, target, callee.proxy_source)
    if issubclass(kind, Inlined):
        tracer.recorder.guard_callee(callee.proxy_source, target)
        return functools.partial(target.traced, tracer, callee)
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


def _follows(tracer: Tracer, function: Any) -> bool:
    if type(function) is not types.FunctionType:
        return isinstance(function, Inlined)
    return function.__code__ is _ERRSTATE_WRAPPER or not _untraceable(tracer, function)


def _untraceable(tracer: Tracer, function: types.FunctionType) -> str | None:
    if not tracer.foreign.admits(tracer, function):
        why = tracer.foreign.reason_to_skip(function)
        return f"{name_of(function)} is not fused" + (f", because inside it {why}" if why else "")
    if tracer.depth >= MAX_DEPTH:
        return f"calls are nested more than {MAX_DEPTH} deep"
    facts = bytecode.scan(function.__code__)
    if facts.compares_identity and kinds.package_of_code(function) not in ("fuseops", "numpy") and not tracer.unify():
        return f"{name_of(function)} uses `is` where one number has been read from two places"
    return facts.uncopyable and f"{name_of(function)} {facts.uncopyable}, so it runs as plain Python"
