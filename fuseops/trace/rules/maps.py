"""Rules for operators, ufuncs and the other elementwise functions."""

from __future__ import annotations

import functools
import operator
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.scalar.op import ScalarOp
from fuseops.scalar.table import CAST, CLIP, CLIP_BY_ELEMENT, OPS, UFUNCS, WHERE
from fuseops.trace.arrays import elementwise, writes
from fuseops.trace.arrays.elementwise import Unfused
from fuseops.trace.python import trees
from fuseops.trace.python.proxies import BINARY, COMPARISONS, IN_PLACE, UNARY, Function, Lazy, method_of
from fuseops.trace.rules.registry import RULES, UNSET, coerced, memory_order, require, rule_for

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_UFUNC_NAMES = {
    **{"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"},
    **{"mod": "remainder", "divmod": "divmod", "lshift": "left_shift", "rshift": "right_shift"},
    **{"and": "bitwise_and", "or": "bitwise_or", "xor": "bitwise_xor"},
    **{"lt": "less", "le": "less_equal", "eq": "equal", "ne": "not_equal", "gt": "greater", "ge": "greater_equal"},
    **{"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "invert"},
}
_ROUND_KEEPS_INTEGERS = not np.arange(2)[:].round().flags.owndata
_SQUARES_BOOLS = (np.ones(1, bool) ** 2).dtype == np.int8
"""Both differ between versions of NumPy."""
_CASTINGS = ("same_kind", "unsafe")


def apply_ufunc(
    function: np.ufunc,
    ops: tuple[ScalarOp, ...],
    tracer: Tracer,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    if not function.nin <= len(args) <= function.nargs or (out is not None and len(args) > function.nin):
        raise TypeError("the number of arguments is wrong")
    args, outs = args[: function.nin], args[function.nin :] or (out if type(out) is tuple else (out,))
    has_out = any(each is not None and each is not ... for each in outs)
    if where is not True and not has_out:
        raise Unfused("its where= argument is fused only with out=")
    if dtype is not None and len(ops) > 1:
        raise Unfused("its dtype= argument is not fused")
    require("casting", casting, _CASTINGS)
    outer = tracer.selection
    if where is not True:
        where = writes.as_mask(tracer, where, writes.claim(tracer, outs[0]).proxy_layout.shape)
        tracer.selection = where if outer is True else outer & where
    try:
        results = tuple([elementwise.apply(tracer, op, args, out is not ..., dtype) for op in ops])
    finally:
        tracer.selection = outer
    if has_out:
        writes.fill_out(tracer, outs, results, casting, where)
        results = outs
    return results[0] if len(results) == 1 else results


def op_rule(op: ScalarOp) -> Function | None:
    return None if op is CAST else lambda tracer, *args: elementwise.apply(tracer, op, args, scalar=op is not WHERE)


_APPLY: dict[np.ufunc, Function] = {ufunc: functools.partial(apply_ufunc, ufunc, ops) for ufunc, ops in UFUNCS.items()}
for _ufunc, _apply in _APPLY.items():
    rule_for(_ufunc, is_elementwise=True)(_apply)
for _name, _to in _UFUNC_NAMES.items():
    rule_for((BINARY | COMPARISONS | UNARY)[_name], is_elementwise=True)(_APPLY[getattr(np, _to)])


@rule_for(operator.pow, is_elementwise=True)
def _power(tracer: Tracer, base: Any, exponent: Any) -> Lazy:
    is_array = type(base) is Lazy and not base.proxy_is_scalar
    if _SQUARES_BOOLS and is_array and base.dtype.kind == "b" and type(trees.sample(exponent)) is int and exponent == 2:
        return elementwise.apply(tracer, OPS["square"], (base,))  # which has another dtype than the power
    return elementwise.apply(tracer, OPS["power"], (base, exponent))


@rule_for(operator.mul, is_elementwise=True)
def _multiply(tracer: Tracer, *args: Any) -> Lazy:
    is_count = any(type(arg) is Lazy and arg.proxy_is_scalar for arg in args)
    if is_count and any(type(trees.sample(arg)) in (list, tuple) for arg in args):
        raise Unfused("a scalar repeats a sequence")
    return _APPLY[np.multiply](tracer, *args)


def _in_place(function: Function, tracer: Tracer, target: Any, other: Any) -> Lazy:
    result = RULES[function](tracer, target, other)
    if isinstance(target, int | float | np.generic):
        return result
    if result.proxy_layout.shape != np.shape(trees.sample(target)):
        raise ValueError("the result does not fit the array that it updates")
    writes.fill_out(tracer, (target,), (result,), "same_kind")
    return target


for _name, _operator in IN_PLACE.items():
    rule_for(_operator, is_elementwise=_name != "matmul")(functools.partial(_in_place, BINARY[_name]))


@rule_for(np.where, is_elementwise=True)
def _where(tracer: Tracer, *args: Any) -> Lazy:
    if len(args) != 3:
        raise Unfused("it is fused only with three arguments")
    return elementwise.apply(tracer, WHERE, args, scalar=False)


@rule_for(np.clip, is_elementwise=True, takes_out=True)
def _clip_function(
    tracer: Tracer, a: Any, a_min: Any = UNSET, a_max: Any = UNSET, *, min: Any = UNSET, max: Any = UNSET
) -> Lazy:
    if a_min is UNSET and a_max is UNSET:
        return _clip(tracer, a, None if min is UNSET else min, None if max is UNSET else max)
    if a_min is UNSET or a_max is UNSET:
        raise TypeError("one of a_min and a_max is missing")
    if min is not UNSET or max is not UNSET:
        raise ValueError("a bound is given twice")
    return _clip(tracer, a, a_min, a_max)


@rule_for(np.ndarray.clip, np.generic.clip, is_elementwise=True, takes_out=True)
def _clip(tracer: Tracer, a: Any, min: Any = None, max: Any = None) -> Lazy:
    a, low, high = coerced(tracer, a) if type(a) is not Lazy else a, min, max
    if a.dtype.kind in "iu":  # NumPy drops a Python int that no element can pass
        low = None if type(trees.sample(low)) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(trees.sample(high)) is int and high >= np.iinfo(a.dtype).max else high
    if low is None or high is None:
        name, bounds = (
            ("maximum", [low]) if low is not None else ("positive", []) if high is None else ("minimum", [high])
        )
        return elementwise.apply(tracer, OPS[name], (a, *bounds))
    bounds = [elementwise.operand(tracer, bound) for bound in (low, high)]
    by_element = any(type(bound) is Lazy and bound.proxy_layout.size > 1 for bound in bounds)
    return elementwise.apply(tracer, CLIP_BY_ELEMENT if by_element else CLIP, (a, *bounds))


@rule_for(np.round, np.around, np.ndarray.round, np.generic.round, is_elementwise=True, takes_out=True)
def _round(tracer: Tracer, a: Any, decimals: Any = 0) -> Lazy:
    decimals = operator.index(decimals)
    if type(a) is Lazy and a.dtype.kind in "iu" and decimals >= 0:
        return a if _ROUND_KEEPS_INTEGERS else elementwise.copy(tracer, a, a.dtype, memory_order(a, "K"), not a.ndim)
    if type(a) is not Lazy:
        raise elementwise.not_an_array(a)
    if a.dtype.kind != "f" or not a.dtype.isnative or abs(decimals) > 22:  # 1e22 is exact
        raise Unfused(f"decimals={decimals} is not fused for {a.dtype}")
    if not decimals:
        return elementwise.apply(tracer, OPS["rint"], (a,))
    there, back = (OPS["multiply"], OPS["divide"])[:: 1 if decimals > 0 else -1]
    scale = 10.0 ** abs(decimals)
    whole = elementwise.apply(tracer, OPS["rint"], (elementwise.apply(tracer, there, (a, scale)),))
    rounded = elementwise.apply(tracer, back, (whole, scale))
    return elementwise.copy(tracer, rounded, a.dtype, memory_order(a, "A"), rounded.proxy_is_scalar)


def _outer(
    ufunc: np.ufunc,
    tracer: Tracer,
    a: Any,
    b: Any,
    /,
    *,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
) -> Any:
    a, b = coerced(tracer, a), coerced(tracer, b)
    column = a[(..., *[None] * b.ndim)]
    return _APPLY[ufunc](tracer, column, b, out=out, where=where, dtype=dtype, casting=casting)


for _ufunc in UFUNCS:
    if _ufunc.nin == 2:
        rule_for(method_of(_ufunc, "outer"))(functools.partial(_outer, _ufunc))
