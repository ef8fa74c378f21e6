"""Decides what becomes of a call on proxies: it is traced into, recorded as a node, run on the host, or untraced."""

from __future__ import annotations

import copy
import functools
import inspect
import math
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from fuseops import faults
from fuseops.builder import elementwise
from fuseops.builder.refusals import ARGUMENT_ERRORS, Allowed, Unfused
from fuseops.proxies import bytecode, classify, trees
from fuseops.proxies.data import is_data
from fuseops.proxies.operators import IN_PLACE, Function
from fuseops.proxies.proxy import PROXIES, Guarded, Lazy, Number, Selected
from fuseops.rules import table
from fuseops.rules.registry import RULES, apply_rule
from fuseops.scalar.op import ScalarOp
from fuseops.trace import breaks, deferred, floats, host, paths
from fuseops.trace.inlining import INLINED, Inlined
from fuseops.trace.journal import effects
from fuseops.trace.naming import callee_name
from fuseops.trace.numpy import along_axis, borrowed, keys, picking  # noqa: F401 - and so do these
from fuseops.trace.python import changes, containers, instances, messages, objects, scopes, special
from fuseops.trace.replay import errstate
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer
from fuseops.trace.untraced import boundary, drawing, moving

Extension = Callable[[Tracer, Any, tuple[Any, ...], dict[str, Any]], Any]
"""Takes what `Tracer.call` does, for another library's objects. It gives NotImplemented for a call that is not its."""

MAX_DEPTH = 60
"""Calls inside calls. Each takes several frames, so deeper ones run untraced, within Python's recursion limit."""

_TABLES = (
    RULES,
    objects.QUESTIONS,
    objects.READS,
    changes.STORES,
    host.FUNCTIONS,
    host.ON_SEQUENCES,
    IN_PLACE.values(),
)
_KNOWN = {id(function): function for each in _TABLES for function in each}
"""By id, since a callee may have no hash."""
_THROUGH_PROXIES = (*containers.READS, *changes.STORES, bool, getattr, hasattr, isinstance, type)
_ERRSTATE_WRAPPER = np.errstate()(print).__code__


def dispatch(
    tracer: Tracer, extensions: Sequence[Extension], function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]
) -> Any:
    """The first way that applies does the call, and the last is to run it untraced."""
    if function is getattr and _is_array_or_module(args[0]):  # the commonest step, which is never a rule's
        return objects.QUESTIONS[getattr](tracer, *args)
    if tracer.journal.stores.has_containers and not _passes_on(function, args):
        containers.expose_changed(tracer, (args, kwargs))
    if not kwargs and (result := deferred.complex_arithmetic(tracer, function, args)) is not NotImplemented:
        return result
    if type(function) is Guarded:
        if not kwargs and (result := floats.of_math(tracer, function, args)) is not NotImplemented:
            return result
    elif tracer.has_deferred_numbers and not _stores(function, args):
        for way in () if kwargs else (deferred.arithmetic, floats.of_operator):
            if (result := way(tracer, function, args)) is not NotImplemented:
                return result
        args = deferred.operands(tracer, function, args, kwargs)
    for extension in extensions if type(function) is Guarded or Guarded in map(type, args) else ():
        if (result := extension(tracer, function, args, kwargs)) is not NotImplemented:
            return result
    if Guarded in map(type, args[:2]) and (results := special.call(tracer, function, args)):
        return results[0]
    if type(function) is Guarded:
        target = function.proxy_value
        if id(target) not in _KNOWN and type(target) is not np.ufunc and not borrowed.find_rule(target):
            return _call_object(tracer, function, args, kwargs)
        tracer.recorder.guard_callee(function.proxy_source, target)
        function = target
        if tracer.has_deferred_numbers:
            args = deferred.operands(tracer, function, args, kwargs)
    rule = _rule_of(function)
    if (function is math.prod or function is math.fsum) and len(args) == 1 and inspect.isgenerator(args[0]):
        args = (tuple(args[0]),)
    given = (*args, *kwargs.values())
    has_array = Lazy in (types_given := [*map(type, given)])
    if Selected in types_given:
        result = picking.apply(tracer, function, rule, args, kwargs)
        if result is not NotImplemented:
            return result
        has_array = Lazy in map(type, given)
    if function is bool and has_array and tracer.step and tracer.step.decide and args[0].proxy_layout.size == 1:
        return paths.truth(tracer.step, elementwise.operand(tracer, args[0]).proxy_node)
    if has_array and not kwargs and (number := deferred.conversion(tracer, function, args)) is not NotImplemented:
        return number
    if tracer.options.moves_indices and moving.applies(tracer, function, args):
        return moving.call(tracer, function, args)
    if rule and not tracer.phase.is_eager and _needs_rule(function, given, has_array):
        return _record(tracer, function, rule, args, kwargs)
    if rule or id(function) in _KNOWN:
        result = _without_arrays(tracer, function, args, kwargs)
        if result is not NotImplemented:
            return result
    return boundary.outside(tracer, function, args, kwargs, f"{callee_name(function)} is not fused")


def _passes_on(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether a call reads containers from outside only through their proxies."""
    if type(function) is Guarded:
        function = function.proxy_value
        if (
            classify.is_users(function)
            or classify.is_ours(function)
            or isinstance(function, Inlined | functools.partial)
        ):
            return True
    is_container = bool(args) and type(args[0]) is Guarded and args[0].proxy_parts is None
    is_container = is_container and not classify.is_array_like(args[0].proxy_value)
    return is_container and any(function is each for each in _THROUGH_PROXIES)


def _stores(function: Any, args: tuple[Any, ...]) -> bool:
    """Whether a call only puts a value into an object from outside, and so need not know that value yet."""
    is_item = function is operator.setitem and type(args[0]) is Guarded and args[0].proxy_parts is None
    if is_item:
        return type(args[0].proxy_value) in (list, *containers.MAPPINGS)
    return (function is setattr or function is object.__setattr__) and type(args[0]) is Guarded


def _is_array_or_module(value: object) -> bool:
    if type(value) is Guarded:
        return value.proxy_parts is None and type(value.proxy_value) is types.ModuleType
    return type(value) is Lazy


def _rule_of(function: Any) -> Function | None:
    if id(function) in _KNOWN:
        return RULES.get(function)
    return table.rule_of(function) if issubclass(type(function), classify.OPERATIONS) else borrowed.find_rule(function)


def _needs_rule(function: Any, given: tuple[Any, ...], has_array: bool) -> bool:
    if function is setattr or function is operator.setitem:
        return type(given[0]) is Lazy
    if has_array or effects.is_operator(function):
        return has_array
    return _creates(function) or any(map(elementwise.holds_arrays, given))


def _creates(function: Any) -> bool:
    return function in RULES and RULES[function].creates


def _record(tracer: Tracer, function: Any, rule: Function, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """Try the function's rule. If the arguments are at fault, NumPy gets to say how."""
    allowed, detail, fault = False, "", None
    if not tracer.rule_depth and tracer.tape and errstate.is_checked():
        _check_floats(tracer, function, args, kwargs)
    try:
        return apply_rule(tracer, rule, args, kwargs)
    except Unfused as why:
        detail, allowed = str(why), isinstance(why, Allowed)
    except ARGUMENT_ERRORS as error:
        if error is tracer.verdict or faults.is_interruption(error):
            raise
        fault = type(error)
    if _creates(function) and is_data((args, kwargs)):
        return tracer.evaluate(function, args, kwargs)
    if fault and all(type(x) is Lazy or is_data(x) for x in trees.walk((args, kwargs)) if type(x) in PROXIES):
        # A rule also raises TypeError for an argument that it lacks, and the samples may then fail on their values.
        spurious = (ValueError, IndexError) if fault is TypeError else ()
        with np.errstate(all="ignore"), faults.suppress(*spurious):
            function(*trees.sample(args), **trees.sample(kwargs))
    reason = (
        f"{callee_name(function)}: {detail}" if detail else f"{callee_name(function)} is not fused with these arguments"
    )
    return boundary.outside(tracer, function, args, kwargs, reason, allowed)


def _check_floats(tracer: Tracer, function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
    """Have NumPy make `np.errstate`'s checks on copies, since a break in its place would lose the gradient."""
    if not all(type(x) is Lazy or is_data(x) or trees.children(x) is not None for x in trees.walk((args, kwargs))):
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
    if function in changes.STORES and len(args) == 3 and not kwargs:
        return changes.STORES[function](tracer, *args)
    if function is operator.iadd and (grown := changes.add_in_place(tracer, *args)) is not NotImplemented:
        return grown
    if function in objects.READS and type(args[0]) is Guarded:
        return objects.READS[function](tracer, *args)
    if _runs_on_host(function, args, kwargs):
        try:
            return tracer.evaluate(function, args, kwargs)
        except (ArithmeticError, ValueError) as error:
            if not (tracer.rule_depth or kwargs):
                sources = (host.emit_source(tracer, arg) for arg in args)
                call = tracer.recorder.fresh(host.as_here(tracer, function), *sources, role=Role.READ)
                tracer.expect_error(call, error)
            raise
    if function in objects.QUESTIONS and not kwargs:
        return objects.QUESTIONS[function](tracer, *args)
    return NotImplemented


def _runs_on_host(function: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    if function in host.FUNCTIONS or (function is operator.getitem and type(args[0]) is Number):
        return is_data((args, kwargs), sequences=False)
    is_numpy = isinstance(function, ScalarOp | np.ufunc) or (function in RULES and not effects.is_operator(function))
    return (is_numpy or function in host.ON_SEQUENCES) and "out" not in kwargs and is_data((args, kwargs))


def _call_object(tracer: Tracer, callee: Guarded, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    target = callee.proxy_value
    inside = _look_inside(tracer, callee)
    if inside is not None:
        return inside(*args, **kwargs)
    if target is np.random.seed and (method := drawing.seeding_method(tracer, callee)) is not None:
        return tracer.call(method, args, kwargs)
    if drawing.is_draw(target) and (drawn := drawing.call(tracer, callee, args, kwargs)) is not NotImplemented:
        return drawn
    if any(target is clock for clock in drawing.CLOCKS) and not (args or kwargs) and tracer.may_defer:
        return drawing.read_clock(tracer, callee)
    if messages.is_writer(target):
        return messages.write(tracer, callee, args, kwargs, [])
    if type(target) is types.MethodWrapperType and target == _initialiser(target) and not (args or kwargs):
        tracer.recorder.guard_identity(tracer.journal.attribute(callee.proxy_known, "__objclass__").source, object)
        return None
    reason = _untraceable(tracer, target) if type(target) is types.FunctionType else None
    if classify.receiver_of(target) is None or isinstance(
        target.__self__, np.ufunc
    ):  # any other method is never replayed
        tracer.recorder.guard_callee(callee.proxy_source, target)
    if reason and not tracer.code.depth and tracer.may_go_plain and classify.is_users(target):
        tracer.restart(breaks.at_start_of(target, reason))
    return boundary.outside(tracer, callee, args, kwargs, reason or f"{callee_name(target)} is not fused")


def _initialiser(method: Any) -> object:
    """The `__init__` that does nothing, in which a chain of `super().__init__()` ends."""
    return object.__init__.__get__(method.__self__)


def _look_inside(tracer: Tracer, callee: Guarded) -> Function | None:
    """What to call so that the trace goes on inside `callee`, or None if it cannot."""
    target, kind = callee.proxy_value, type(callee.proxy_value)
    if kind is types.FunctionType and target in INLINED:
        tracer.recorder.guard_callee(callee.proxy_source, target)
        return functools.partial(INLINED[target], tracer)
    if kind is types.FunctionType and target.__code__ is _ERRSTATE_WRAPPER:
        tracer.recorder.guard_callee(callee.proxy_source, target)
        (settings,) = (cell.cell_contents for cell in target.__closure__ if isinstance(cell.cell_contents, np.errstate))
        return settings(lambda *args, **kwargs: callee.__wrapped__(*args, **kwargs))
    if kind is types.FunctionType and not _untraceable(tracer, target):
        return functools.partial(scopes.enter, tracer, target, callee.proxy_source)
    if issubclass(kind, Inlined):
        tracer.recorder.guard_callee(callee.proxy_source, target)
        return functools.partial(target.traced, tracer, callee)
    if kind is types.MethodType and _follows(tracer, target.__func__):
        return functools.partial(callee.__func__, callee.__self__)
    if issubclass(kind, functools.partial) and kind.__call__ is functools.partial.__call__:
        return functools.partial(callee.func, *callee.args, **callee.keywords)
    if kind is staticmethod:
        return callee.__func__
    if issubclass(kind, type) and classify.is_plain_record(target):
        return target
    if issubclass(kind, type) and (make := instances.maker(tracer, callee)):
        return make
    if _follows(tracer, inspect.getattr_static(kind, "__call__", None)):
        return functools.partial(callee.__class__.__call__, callee)
    return None


def _follows(tracer: Tracer, function: Any) -> bool:
    if type(function) is not types.FunctionType:
        return isinstance(function, Inlined)
    return function.__code__ is _ERRSTATE_WRAPPER or not _untraceable(tracer, function)


def _untraceable(tracer: Tracer, function: types.FunctionType) -> str | None:
    if not tracer.foreign.admits(function, tracer.rule_depth > 0, tracer.phase.is_restartable):
        why = tracer.foreign.reason_to_skip(function)
        return f"{callee_name(function)} is not fused" + (f", because inside it {why}" if why else "")
    if tracer.code.depth >= MAX_DEPTH:
        return f"calls are nested more than {MAX_DEPTH} deep"
    facts = bytecode.scan(function.__code__)
    if (
        facts.compares_identity
        and classify.package_of_code(function) not in ("fuseops", "numpy")
        and not tracer.unify()
    ):
        return f"{callee_name(function)} uses `is` where one number has been read from two places"
    return (why := bytecode.why_uncopyable(function)) and f"{callee_name(function)} {why}, so it runs as plain Python"
