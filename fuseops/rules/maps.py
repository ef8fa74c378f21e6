"""Rules for operators, ufuncs and the other elementwise functions."""

from __future__ import annotations

import contextlib
import functools
import operator
from typing import Any

import numpy as np

from fuseops.builder import elementwise, library, writes
from fuseops.builder.arguments import UNSET, coerced, memory_order, require
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused, not_an_array, real_or_complex
from fuseops.graph.primitives.primitive import Primitive
from fuseops.proxies import trees
from fuseops.proxies.operators import BINARY, COMPARISONS, IN_PLACE, UFUNC_NAMES, UNARY, Function, method_of
from fuseops.proxies.proxy import Lazy
from fuseops.rules.registry import RULES, NumPyRule, rule_for
from fuseops.rules.special import planned_rule
from fuseops.scalar import special
from fuseops.scalar.complex.table import PAIR
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.table import CAST, CLIP, CLIP_BY_ELEMENT, OPS, UFUNCS, WHERE

_ROUND_KEEPS_INTEGERS = not np.arange(2)[:].round().flags.owndata
_SQUARES_BOOLS = (np.ones(1, bool) ** 2).dtype == np.int8
_ORDER_OF_ROUNDED = "K" if np.ones((2, 2), complex).T.round().flags.f_contiguous else "C"
"""These differ between versions of NumPy."""
_COMPLEX_SHORTCUTS = {(int, 2): "square", (int, -1): "reciprocal", (float, 0.5): "sqrt"}
"""The exponents for which `**` applies another ufunc to a complex array, where `np.power` does not."""

_SAME_KIND = "same_kind"
_CASTINGS = (_SAME_KIND, "unsafe")


def apply_ufunc(
    function: np.ufunc,
    ops: tuple[ScalarOp, ...],
    builder: Builder,
    /,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = _SAME_KIND,
) -> Any:
    """The rule of a ufunc, given the op for each of its results."""
    if len(args) == function.nin and len(ops) == 1 and out is dtype is None and where is True and casting is _SAME_KIND:
        return elementwise.apply(builder, ops[0], args)
    if not function.nin <= len(args) <= function.nargs or (out is not None and len(args) > function.nin):
        raise TypeError("the number of arguments is wrong")
    args, outs = args[: function.nin], args[function.nin :] or (out if type(out) is tuple else (out,))
    has_out = any(each is not None and each is not ... for each in outs)
    if where is not True and not has_out:
        raise Unfused("its where= argument is fused only with out=")
    if dtype is not None and len(ops) > 1:
        raise Unfused("its dtype= argument is not fused")
    require("casting", casting, _CASTINGS)
    scope: contextlib.AbstractContextManager[None] = contextlib.nullcontext()
    if where is not True:
        where = writes.as_mask(builder, where, writes.claim(builder, outs[0]).proxy_layout.shape)
        scope = builder.selecting(where if builder.selection is True else builder.selection & where)
    with scope:
        results = tuple([elementwise.apply(builder, op, args, out is not ..., dtype) for op in ops])
    if has_out:
        writes.fill_out(builder, outs, results, casting, where)
        results = outs
    return results[0] if len(results) == 1 else results


def special_rule(function: np.ufunc) -> Function | None:
    """The rule for a ufunc of `scipy.special`. RULES lacks these, since SciPy need not be installed."""
    op = special.op_for(function)
    return functools.partial(apply_ufunc, function, (op,)) if op else planned_rule(function)


def op_rule(op: ScalarOp | Primitive) -> Function | None:
    """The rule for a call of one of our own operations."""
    if isinstance(op, Primitive):
        return NumPyRule(op, functools.partial(_call_primitive, op), real_or_complex)
    return None if op is CAST else NumPyRule(op, functools.partial(_apply_op, op), real_or_complex)


def _call_primitive(primitive: Primitive, builder: Builder, /, *args: object) -> Any:
    return library.call(builder, primitive, [coerced(builder, arg) for arg in args])


def _apply_op(op: ScalarOp, builder: Builder, /, *args: object) -> Lazy:
    return elementwise.apply(builder, op, args, scalar=op is not WHERE)


_APPLY: dict[np.ufunc, Function] = {ufunc: functools.partial(apply_ufunc, ufunc, ops) for ufunc, ops in UFUNCS.items()}
for _ufunc, _apply in _APPLY.items():
    rule_for(_ufunc, dtypes=real_or_complex, is_elementwise=True)(_apply)
for _name, _to in UFUNC_NAMES.items():
    rule_for((BINARY | COMPARISONS | UNARY)[_name], dtypes=real_or_complex, is_elementwise=True)(
        _APPLY[getattr(np, _to)]
    )


@rule_for(operator.pow, dtypes=real_or_complex, is_elementwise=True)
def _power(builder: Builder, base: Any, exponent: Any) -> Lazy:
    is_array = type(base) is Lazy and not base.proxy_is_scalar
    if (
        _SQUARES_BOOLS
        and is_array
        and base.dtype.kind == "b"
        and type(trees.specimen(exponent)) is int
        and exponent == 2
    ):
        return elementwise.apply(builder, OPS["square"], (base,))  # which has another dtype than the power
    if is_array and base.dtype.kind == "c":
        for (kind, number), name in _COMPLEX_SHORTCUTS.items():
            if type(trees.specimen(exponent)) is kind and exponent == number:
                return elementwise.apply(builder, OPS[name], (base,))
    return elementwise.apply(builder, OPS["power"], (base, exponent))


@rule_for(operator.mul, dtypes=real_or_complex, is_elementwise=True)
def _multiply(builder: Builder, *args: object) -> Lazy:
    for count, other in (args, args[::-1]) if len(args) == 2 else ():
        if type(count) is Lazy and count.proxy_is_scalar and type(trees.specimen(other)) in (list, tuple):
            raise Unfused("a scalar repeats a sequence")
    return _APPLY[np.multiply](builder, *args)


def _in_place(function: Function, builder: Builder, target: Any, other: object) -> Lazy:
    result = RULES[function](builder, target, other)
    if isinstance(target, int | float | np.generic):
        return result
    if result.proxy_layout.shape != elementwise.shape_of(target):
        raise ValueError("the result does not fit the array that it updates")
    writes.fill_out(builder, (target,), (result,), "same_kind")
    return target


for _name, _operator in IN_PLACE.items():
    rule_for(_operator, dtypes=real_or_complex, is_elementwise=_name != "matmul")(
        functools.partial(_in_place, BINARY[_name])
    )


@rule_for(np.where, dtypes=real_or_complex, is_elementwise=True)
def _where(builder: Builder, *args: object) -> Any:
    if len(args) == 1 and builder.selection is True:
        return builder.call(np.nonzero, args)
    if len(args) != 3:
        raise Unfused("it is fused only with one argument or three")
    return elementwise.apply(builder, WHERE, args, scalar=False)


@rule_for(np.clip, is_elementwise=True, takes_out=True)
def _clip_function(
    builder: Builder,
    a: object,
    a_min: object = UNSET,
    a_max: object = UNSET,
    *,
    min: object = UNSET,
    max: object = UNSET,
) -> Lazy:
    if a_min is UNSET and a_max is UNSET:
        return _clip(builder, a, None if min is UNSET else min, None if max is UNSET else max)
    if a_min is UNSET or a_max is UNSET:
        raise TypeError("one of a_min and a_max is missing")
    if min is not UNSET or max is not UNSET:
        raise ValueError("a bound is given twice")
    return _clip(builder, a, a_min, a_max)


@rule_for(np.ndarray.clip, np.generic.clip, is_elementwise=True, takes_out=True)
def _clip(builder: Builder, a: Any, min: Any = None, max: Any = None) -> Lazy:
    a, low, high = coerced(builder, a) if type(a) is not Lazy else a, min, max
    if a.dtype.kind in "iu":  # NumPy drops a Python int that no element can pass
        low = None if type(trees.specimen(low)) is int and low <= np.iinfo(a.dtype).min else low
        high = None if type(trees.specimen(high)) is int and high >= np.iinfo(a.dtype).max else high
    if low is None or high is None:
        name, bounds = (
            ("maximum", [low]) if low is not None else ("positive", []) if high is None else ("minimum", [high])
        )
        return elementwise.apply(builder, OPS[name], (a, *bounds))
    bounds = [elementwise.operand(builder, bound) for bound in (low, high)]
    by_element = any(type(bound) is Lazy and bound.proxy_layout.size > 1 for bound in bounds)
    return elementwise.apply(builder, CLIP_BY_ELEMENT if by_element else CLIP, (a, *bounds))


@rule_for(
    np.round, np.around, np.ndarray.round, np.generic.round, dtypes=real_or_complex, is_elementwise=True, takes_out=True
)
def _round(builder: Builder, a: object, decimals: Any = 0) -> Lazy:
    decimals = operator.index(decimals)
    if type(a) is Lazy and a.dtype.kind in "iu" and decimals >= 0:
        return a if _ROUND_KEEPS_INTEGERS else elementwise.copy(builder, a, a.dtype, memory_order(a, "K"), not a.ndim)
    if type(a) is not Lazy:
        raise not_an_array(a)
    if a.dtype.kind == "c" and a.dtype.isnative:
        parts = [_round(builder, getattr(a, name), decimals) for name in ("real", "imag")]
        whole = elementwise.apply(builder, PAIR, parts)
        return elementwise.copy(builder, whole, a.dtype, memory_order(a, _ORDER_OF_ROUNDED), whole.proxy_is_scalar)
    if a.dtype.kind != "f" or not a.dtype.isnative or abs(decimals) > 22:  # 1e22 is exact
        raise Unfused(f"decimals={decimals} is not fused for {a.dtype}")
    if not decimals:
        return elementwise.apply(builder, OPS["rint"], (a,))
    there, back = (OPS["multiply"], OPS["divide"])[:: 1 if decimals > 0 else -1]
    scale = 10.0 ** abs(decimals)
    whole = elementwise.apply(builder, OPS["rint"], (elementwise.apply(builder, there, (a, scale)),))
    rounded = elementwise.apply(builder, back, (whole, scale))
    return elementwise.copy(builder, rounded, a.dtype, memory_order(a, "A"), rounded.proxy_is_scalar)


def _outer(
    ufunc: np.ufunc,
    builder: Builder,
    a: object,
    b: object,
    /,
    *,
    out: object = None,
    where: object = True,
    dtype: object = None,
    casting: object = "same_kind",
) -> Any:
    a, b = coerced(builder, a), coerced(builder, b)
    column = a[(..., *[None] * b.ndim)]
    return _APPLY[ufunc](builder, column, b, out=out, where=where, dtype=dtype, casting=casting)


for _ufunc in UFUNCS:
    if _ufunc.nin == 2:
        rule_for(method_of(_ufunc, "outer"), dtypes=real_or_complex)(functools.partial(_outer, _ufunc))
