"""Rules for casts, copies and coercions."""

from __future__ import annotations

import copy
import enum
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.scalar.op import DTYPES
from fuseops.trace.arrays import elementwise
from fuseops.trace.arrays.elementwise import Unfused
from fuseops.trace.python import host
from fuseops.trace.python.proxies import Lazy
from fuseops.trace.rules import joins
from fuseops.trace.rules.registry import ON_HOST, any_dtype, array, dtype_argument, memory_order, require, rule_for

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_COPY_MODES = {"ALWAYS": True, "IF_NEEDED": None, "NEVER": False}


@rule_for(np.ndarray.astype, np.generic.astype, dtypes=any_dtype, is_elementwise=True)
def _astype(
    tracer: Tracer, x: Lazy, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: Any = True
) -> Lazy:
    """An array of any dtype is given back if it needs no copy. A copy is made only by a kernel."""
    if type(x) is not Lazy:
        raise elementwise.not_an_array(x)
    if not copy and host.is_data(dtype, sequences=False) and np.dtype(dtype) == x.dtype and _has_order(x, order):
        return x
    if not np.can_cast(x.dtype, dtype := dtype_argument(dtype), casting):
        raise TypeError("the cast is not allowed")
    return elementwise.copy(tracer, x, dtype, memory_order(x, order), x.proxy_is_scalar)


def _has_order(x: Lazy, order: str) -> bool:
    return order == "K" or x.proxy_layout.transposed(memory_order(x, order)).is_contiguous(x.dtype.itemsize)


@rule_for(np.astype, dtypes=any_dtype, is_elementwise=True)
def _astype_function(tracer: Tracer, x: Lazy, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Lazy:
    require("device", device, ON_HOST)
    return _astype(tracer, x, dtype, copy=copy)


@rule_for(np.ndarray.copy, np.generic.copy, is_elementwise=True)
def copy_of(tracer: Tracer, x: Lazy, order: str = "C") -> Lazy:
    return _astype(tracer, x, x.dtype, order)


@rule_for(copy.copy, copy.deepcopy, is_elementwise=True)
def _python_copy(tracer: Tracer, x: Any) -> Lazy:
    if type(x) is not Lazy:
        raise elementwise.not_an_array(x)
    return copy_of(tracer, x, "K")


@rule_for(np.array, dtypes=any_dtype, is_elementwise=True)
def _array(
    tracer: Tracer,
    a: Any,
    dtype: Any = None,
    *,
    copy: Any = True,
    order: Any = "K",
    subok: bool = False,
    ndmin: int = 0,
) -> Lazy:
    copy = _COPY_MODES[copy.name] if isinstance(copy, enum.Enum) else copy
    require("copy", copy, (True, False, None))
    order = order.upper() if type(order) is str else order
    if type(a) is not Lazy:
        if copy is False or not elementwise.holds_arrays(a):
            raise elementwise.not_an_array(a)
        a, copy = joins.nested(tracer, a, dtype), None
    if copy is False and a.proxy_is_scalar:
        raise ValueError("a scalar has to be copied")
    a, order = array(a), "K" if order is None or (order == "A" and not copy) else order
    result: Any = _astype(tracer, a, a.dtype if dtype is None else dtype, order, copy=copy)
    if copy is False and result is not a:
        raise ValueError("a copy is needed")
    if ndmin > 1 and tracer.selection is not True:
        raise Unfused("its ndmin= argument is not fused under a mask")
    return result[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else result


@rule_for(np.copy, is_elementwise=True)
def _copy(tracer: Tracer, a: Any, order: str = "K", subok: bool = False) -> Lazy:
    return _array(tracer, a, order=order)


@rule_for(np.asarray, np.asanyarray, dtypes=any_dtype, is_elementwise=True)
def _asarray(
    tracer: Tracer, a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None
) -> Lazy:
    require("device", device, ON_HOST)
    return _array(tracer, a, dtype, copy=copy, order=order)


def _contiguous(order: str, tracer: Tracer, a: Any, dtype: Any = None) -> Lazy:
    return _array(tracer, a, dtype, copy=None, order=order, ndmin=1)


rule_for(np.ascontiguousarray, dtypes=any_dtype)(functools.partial(_contiguous, "C"))
rule_for(np.asfortranarray, dtypes=any_dtype)(functools.partial(_contiguous, "F"))


def _scalar_type(kind: type, tracer: Tracer, x: Lazy, /) -> Lazy:
    if type(x) is not Lazy or x.proxy_layout.shape:
        return _asarray(tracer, x, kind)
    return elementwise.copy(tracer, x, np.dtype(kind), None, scalar=True)


for _dtype in DTYPES:
    rule_for(_dtype.type, is_elementwise=True)(functools.partial(_scalar_type, _dtype.type))
