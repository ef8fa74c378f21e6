"""Python numbers that a kernel is still to compute, such as the float that a compiled function of scalars returns.

Such a Number holds a scalar Lazy. Arithmetic with an array takes that in its place, where NumPy's types allow. Any
other use has the pending work computed first, and the Number is then like any other.
"""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.refusals import real_or_complex
from fuseops.proxies import trees
from fuseops.proxies.operators import BINARY, COMPARISONS, IN_PLACE, UFUNC_NAMES
from fuseops.proxies.proxy import Lazy, Number
from fuseops.scalar.half import is_half
from fuseops.trace import host
from fuseops.trace.breaks import here
from fuseops.trace.replay import errstate
from fuseops.trace.replay.dependence import Role
from fuseops.trace.tracer import Tracer

_EXACT = ("add", "sub", "mul", "truediv")
_OPERATORS = [table[name] for table in (BINARY, IN_PLACE) for name in _EXACT]
_ARITHMETIC = frozenset(map(id, (*_OPERATORS, *COMPARISONS.values(), np.maximum, np.minimum)))
"""These cast a Python number to the dtype of a floating array, and do not look at its value."""
_OF_COMPLEX = {id(table[name]): name for table in (BINARY, IN_PLACE) for name in (*_EXACT, "pow")}
_HELD_AS = {"f": np.dtype(float), "c": np.dtype(complex)}


def number(tracer: Tracer, scalar: Lazy) -> Number:
    """What `scalar.item()` gives, for a float, a complex number or an integer that int64 holds."""
    tracer.has_deferred_numbers = True
    dtype = _HELD_AS.get(scalar.dtype.kind, np.dtype(np.int64))
    return Number.to_come(tracer, elementwise.copy(tracer, scalar, dtype, None, scalar=True))


def conversion(tracer: Tracer, function: object, args: tuple[Any, ...]) -> Any:
    """`float(x)` or `x.item()` of a float, in a call with effects. Its break waits, since it may only be stored."""
    if (function is not float and function is not np.generic.item) or [*map(type, args)] != [Lazy]:
        return NotImplemented
    if not (args[0].proxy_is_scalar and args[0].dtype in (np.float32, np.float64) and tracer.has_pending_effects):
        return NotImplemented
    return converted(tracer, args[0]) if may_convert(tracer) else NotImplemented


def may_convert(tracer: Tracer) -> bool:
    return tracer.may_defer and not (tracer.tape or tracer.on_gpu or tracer.rule_depth or errstate.is_checked())


def converted(tracer: Tracer, scalar: Lazy) -> Number:
    """A Python float that takes a break if its value is needed."""
    result = number(tracer, scalar)
    tracer.conversions[id(result)] = result
    return result


def is_converted(tracer: Tracer, value: object) -> bool:
    """Whether this is such a float, and is still to be computed."""
    return scalar_of(value) is not None and tracer.conversions.get(id(value)) is not None


def _type_of(value: object) -> type:
    """The class that a value passes for. It computes nothing."""
    if (scalar := scalar_of(value)) is not None:
        return type(scalar.proxy_sample().item())
    return value.__class__ if type(value) in (Lazy, Number) else type(value)


def _as_scalar(value: Any) -> Any:
    return value if (scalar := scalar_of(value)) is None else scalar


def scalar_of(value: object) -> Lazy | None:
    """The float64, complex128 or int64 that a deferred number holds, or None for any other value."""
    return value.proxy_scalar if type(value) is Number else None


def compute(tracer: Tracer, deferred: Number) -> None:
    """Give a deferred number its value."""
    scalar = scalar_of(deferred)
    assert scalar is not None
    if is_converted(tracer, deferred) and scalar.proxy_storage.origin is None:
        if tracer.has_branched_in_a_loop(reason := "Python needs the value of a computed float"):
            tracer.prefer_plain("a loop branches on its values")
        tracer.interrupt(reason)
    value = scalar.proxy_real().item()
    source = tracer.recorder.fresh(operator.methodcaller("item"), host.emit_source(tracer, scalar), role=Role.WORK)
    Number.__init__(deferred, tracer, value, source)


def arithmetic(tracer: Tracer, function: object, args: tuple[Any, ...]) -> Any:
    """The result of an operator or a ufunc on a deferred number and other numbers, or else NotImplemented.

    It is for where computing the number would cost most: as a break, in a scan's step, under a gradient, or on a GPU.
    """
    scalars = list(map(scalar_of, args))
    is_break = any(is_converted(tracer, x) and x.proxy_scalar.proxy_storage.origin is None for x in args)
    is_costly = is_break or tracer.step or tracer.tape or tracer.on_gpu
    if not is_costly or all(x is None for x in scalars) or errstate.is_checked():
        return NotImplemented
    kinds, given = list(map(_type_of, args)), tuple(map(_as_scalar, args))
    if not {*kinds} <= {int, float, np.float64} or any(type(each) is Lazy for each in args):
        return NotImplemented
    if type(function) is np.ufunc and len(args) == function.nin:
        return tracer.call(function, given)
    name = next((name for name in _EXACT if function is BINARY[name] or function is IN_PLACE[name]), None)
    is_small = any(type(each) is int and abs(each) < 1 << 31 for each in args) and name in ("add", "sub")
    if not name or (name == "truediv" and (scalars[1] is not None or not args[1])):
        return NotImplemented
    if {*kinds} == {int} and not is_small and name != "truediv":  # which may need more than 64 bits
        return NotImplemented
    result = tracer.call(BINARY[name], given)
    return result if np.float64 in kinds else (converted if is_break else number)(tracer, result)


def complex_arithmetic(tracer: Tracer, function: object, args: tuple[Any, ...]) -> Any:
    """The result of an operator of Python's `complex` on a pending value, or else NotImplemented.

    A float64 is one of Python's floats. So `1j * x.sum()` is Python's own number, which widens no complex64.
    """
    if function is operator.eq or function is operator.ne:
        return _complex_comparison(tracer, function, args)
    if not (name := _OF_COMPLEX.get(id(function))) or complex not in (kinds := tuple(map(_type_of, args))):
        return NotImplemented
    given = tuple(map(_as_scalar, args))
    if Lazy not in map(type, given) or not ({*kinds} <= {int, float, complex} or kinds == (complex, np.float64)):
        return NotImplemented
    if tracer.rule_depth or tracer.tape or tracer.backend.is_device or tracer.phase.is_eager or errstate.is_checked():
        return NotImplemented
    if name == "pow" and not tracer.step:  # which has errors of its own
        args = tuple(number(tracer, x) if type(x) is Lazy else x for x in args)
        return tracer.evaluate(operator.pow, operands(tracer, None, args, {}), {})
    if name == "truediv" and type(given[1]) is Lazy:
        tracer.defer_check(tracer.call(np.equal, (given[1], False)), lambda: 1j / 0)
    elif name == "truediv" and not given[1]:
        return NotImplemented
    return number(tracer, tracer.call(np.power if name == "pow" else getattr(np, UFUNC_NAMES[name]), given))


def _complex_comparison(tracer: Tracer, function: Any, args: tuple[Any, ...]) -> Any:
    """Python's own bool, for a complex number on the left of a float64. No proxy can pass for one, so it is a break."""
    kinds = tuple(map(_type_of, args))
    if {*kinds} != {complex, np.float64} or Lazy not in map(type, args):
        return NotImplemented
    if tracer.rule_depth or tracer.step or tracer.on_gpu or tracer.tape or tracer.phase.is_eager:
        return NotImplemented
    if type(args[1]) is complex and tracer.phase.is_restartable:  # the proxy's method is called for either order
        tracer.restart(here("a float64 is compared with a complex constant, whose side decides the type"))
    return bool(tracer.call(function, args[::-1])) if kinds[0] is complex else NotImplemented


def operands(tracer: Tracer, function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
    """A call's positional arguments, once no deferred number is left for a rule to come upon."""
    if id(function) in _ARITHMETIC and len(args) == 2 and not (kwargs or errstate.is_checked()):
        args = _beside(tracer, *args), _beside(tracer, *args[::-1])
    if any(map(_is_complex, trees.walk(args))) and (tracer.step or _takes_as_double(function, args, kwargs)):
        args = trees.substitute(args, lambda x: _as_scalar(x) if _is_complex(x) else x)
    for part in trees.walk((args, kwargs)):
        if scalar_of(part) is not None:
            if not is_converted(tracer, part):
                tracer.note_planned_call("item")
            compute(tracer, part)
    return args


def _is_complex(value: object) -> bool:
    return scalar_of(value) is not None and _type_of(value) is complex


def _takes_as_double(function: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> bool:
    """Whether a call treats a Python complex as it does a complex128."""
    is_known = function is np.array or (type(function) is np.ufunc and function.nin == 1)
    return is_known and len(args) == 1 and not (kwargs or errstate.is_checked())


def _beside(tracer: Tracer, value: Any, other: Any) -> Any:
    """A deferred number as the NumPy scalar that it is promoted to beside an array. Any other value as it is."""
    if (scalar := scalar_of(value)) is None or type(other) is not Lazy:
        return value
    if (kind := scalar.dtype.kind) == "c":
        if not real_or_complex(other.dtype) or is_half(other.dtype):
            return value
        return elementwise.copy(tracer, scalar, np.result_type(other.dtype, 1j), None, scalar=True)
    if other.dtype == scalar.dtype or (other.dtype == np.float32 and kind == "f"):
        return elementwise.copy(tracer, scalar, other.dtype, None, scalar=True)
    return scalar if other.dtype == np.float64 or (other.dtype.kind in "biu" and kind == "f") else value
