"""The functions of `math` on a scalar that a kernel computes, and Python's operators on the floats that they give.

Each gives a deferred number. Where Python would raise, a check fails, and the plain function runs instead.
"""

from __future__ import annotations

import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.arguments import coerced
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Guarded, Lazy
from fuseops.trace import deferred
from fuseops.trace.tracer import Tracer

MAX_OPERATIONS = 32
"""More are likely to come from a loop over elements, which would take long to compile and gain nothing."""

Formula = tuple[np.ufunc, Callable[..., Any] | None]
"""What computes a result; and what tells, from that result and the arguments, whether Python raises."""


def _overflows(y: Any, x: Any) -> Any:
    return np.isinf(y) & np.isfinite(x)


def _is_bad_power(y: Any, base: Any, exponent: Any) -> Any:
    return (_overflows(y, base) & np.isfinite(exponent)) | (np.isnan(y) & ~np.isnan(base) & ~np.isnan(exponent))


_RAISES: dict[str, Callable[..., Any] | None] = {
    "sqrt": lambda y, x: x < 0,
    "log log2 log10": lambda y, x: x <= 0,
    "log1p": lambda y, x: x <= -1,
    "exp expm1 exp2 sinh cosh": _overflows,
    "sin cos tan": lambda y, x: np.isinf(x),
    "asin acos": lambda y, x: abs(x) > 1,
    "acosh": lambda y, x: x < 1,
    "atanh": lambda y, x: abs(x) >= 1,
    "pow": _is_bad_power,
    "atan atan2 tanh asinh cbrt hypot fabs copysign degrees radians": None,
}
_OF_MATH = {id(getattr(math, name)): (getattr(np, name), x) for names, x in _RAISES.items() for name in names.split()}
_OPERATORS: dict[int, Formula] = {
    **dict.fromkeys(map(id, (operator.truediv, operator.itruediv)), (np.divide, lambda y, a, b: b == 0)),
    **dict.fromkeys(map(id, (operator.pow, operator.ipow)), (np.power, _is_bad_power)),
    id(operator.neg): (np.negative, None),
    **dict.fromkeys(map(id, (abs, operator.abs)), (np.absolute, None)),
}


def of_math(tracer: Tracer, callee: Guarded, args: tuple[Any, ...]) -> Any:
    """The result of such a function, or NotImplemented for any other call."""
    if callee.proxy_parts is not None or (formula := _OF_MATH.get(id(callee.proxy_value))) is None:
        return NotImplemented
    given = [x if (scalar := deferred.scalar_of(x)) is None else scalar for x in args]
    if not (_may_apply(tracer, formula, given) and all(map(_is_real_scalar, given))):
        return NotImplemented
    tracer.recorder.guard_callee(callee.proxy_source, callee.proxy_value)
    return _apply(tracer, formula, given)


def of_operator(tracer: Tracer, function: Function, args: tuple[Any, ...]) -> Any:
    """The same for an operator that `deferred.arithmetic` lacks."""
    if (formula := _OPERATORS.get(id(function))) is None:
        return NotImplemented
    given = [deferred.scalar_of(x) if deferred.is_converted(tracer, x) else x for x in args]
    others = [x for x, held in zip(args, given, strict=True) if x is held]
    if not (all(map(_is_python_number, others)) and _may_apply(tracer, formula, given)):
        return NotImplemented
    return _apply(tracer, formula, given)


def _is_python_number(value: Any) -> bool:
    return type(value) is not Lazy and deferred.scalar_of(value) is None and type(trees.specimen(value)) in (int, float)


def _is_real_scalar(value: Any) -> bool:
    if type(value) is Lazy:
        return value.proxy_is_scalar and (value.dtype.kind in "iu" or value.dtype in (np.float32, np.float64))
    return _is_python_number(value) or type(trees.specimen(value)) in (np.float32, np.float64)


def _may_apply(tracer: Tracer, formula: Formula, given: list[Any]) -> bool:
    """An exception that the function may catch is raised at a break, so that the work around it still fuses."""
    ufunc, raises = formula
    if len(given) != ufunc.nin or Lazy not in map(type, given) or tracer.float_operations >= MAX_OPERATIONS:
        return False
    return deferred.may_convert(tracer) and not (raises and (tracer.code.may_catch or not tracer.can_defer_checks))


def _apply(tracer: Tracer, formula: Formula, given: list[Any]) -> Any:
    (ufunc, raises), double = formula, np.dtype(float)
    tracer.float_operations += 1
    operands = tuple(
        elementwise.copy(tracer, x, double, None, scalar=True) if type(x) is Lazy else tracer.call(float, (x,))
        for x in given
    )
    result = tracer.call(ufunc, operands)
    if raises and (type(fault := raises(result, *operands)) is Lazy or fault):
        tracer.defer_check(coerced(tracer, fault), lambda: None)
    return deferred.converted(tracer, result)
