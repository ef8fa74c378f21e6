"""Rules for casts, copies and coercions."""

from __future__ import annotations

import copy
import enum
import functools
from typing import Any

import numpy as np

from fuseops.builder import elementwise
from fuseops.builder.arguments import ON_HOST, array, dtype_argument, memory_order, require
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused, not_an_array, real_or_complex
from fuseops.proxies.data import is_data
from fuseops.proxies.proxy import Lazy
from fuseops.rules.arrays import joins
from fuseops.rules.registry import any_dtype, rule_for
from fuseops.scalar.op import COMPLEX_DTYPES, DTYPES

_COPY_MODES = {"ALWAYS": True, "IF_NEEDED": None, "NEVER": False}


@rule_for(np.ndarray.astype, np.generic.astype, dtypes=any_dtype, is_elementwise=True)
def _astype(
    builder: Builder,
    x: Lazy,
    dtype: Any,
    order: str = "K",
    casting: Any = "unsafe",
    subok: bool = True,
    copy: Any = True,
) -> Lazy:
    """An array of any dtype is given back if it needs no copy. A copy is made only by a kernel."""
    if type(x) is not Lazy:
        raise not_an_array(x)
    if not copy and is_data(dtype, sequences=False) and np.dtype(dtype) == x.dtype and _has_order(x, order):
        return x
    if not np.can_cast(x.dtype, dtype := dtype_argument(dtype), casting):
        raise TypeError("the cast is not allowed")
    return elementwise.copy(builder, x, dtype, memory_order(x, order), x.proxy_is_scalar)


def _has_order(x: Lazy, order: str) -> bool:
    return order == "K" or x.proxy_layout.transposed(memory_order(x, order)).is_contiguous(x.dtype.itemsize)


@rule_for(np.astype, dtypes=any_dtype, is_elementwise=True)
def _astype_function(builder: Builder, x: Lazy, dtype: object, /, *, copy: bool = True, device: object = None) -> Lazy:
    require("device", device, ON_HOST)
    return _astype(builder, x, dtype, copy=copy)


@rule_for(np.ndarray.copy, np.generic.copy, dtypes=real_or_complex, is_elementwise=True)
def copy_of(builder: Builder, x: Lazy, order: str = "C") -> Lazy:
    """`x.copy(order)`."""
    return _astype(builder, x, x.dtype, order)


@rule_for(copy.copy, copy.deepcopy, dtypes=real_or_complex, is_elementwise=True)
def _python_copy(builder: Builder, x: object) -> Lazy:
    if type(x) is not Lazy:
        raise not_an_array(x)
    return copy_of(builder, x, "K")


@rule_for(np.array, dtypes=any_dtype, is_elementwise=True)
def _array(
    builder: Builder,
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
            raise not_an_array(a)
        a, copy = joins.nested(builder, a, dtype), None
    if copy is False and a.proxy_is_scalar:
        raise ValueError("a scalar has to be copied")
    a, order = array(a), "K" if order is None or (order == "A" and not copy) else order
    result: Any = _astype(builder, a, a.dtype if dtype is None else dtype, order, copy=copy)
    if copy is False and result is not a:
        raise ValueError("a copy is needed")
    if ndmin > 1 and builder.selection is not True:
        raise Unfused("its ndmin= argument is not fused under a mask")
    return result[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else result


@rule_for(np.copy, dtypes=real_or_complex, is_elementwise=True)
def _copy(builder: Builder, a: object, order: str = "K", subok: bool = False) -> Lazy:
    return _array(builder, a, order=order)


@rule_for(np.asarray, np.asanyarray, dtypes=any_dtype, is_elementwise=True)
def _asarray(
    builder: Builder,
    a: object,
    dtype: object = None,
    order: object = None,
    *,
    device: object = None,
    copy: object = None,
) -> Lazy:
    require("device", device, ON_HOST)
    return _array(builder, a, dtype, copy=copy, order=order)


def _contiguous(order: str, builder: Builder, a: object, dtype: object = None) -> Lazy:
    return _array(builder, a, dtype, copy=None, order=order, ndmin=1)


rule_for(np.ascontiguousarray, dtypes=any_dtype)(functools.partial(_contiguous, "C"))
rule_for(np.asfortranarray, dtypes=any_dtype)(functools.partial(_contiguous, "F"))


def _scalar_type(kind: type, builder: Builder, x: Lazy, /) -> Lazy:
    if type(x) is not Lazy or x.proxy_layout.shape:
        return _asarray(builder, x, kind)
    return elementwise.copy(builder, x, np.dtype(kind), None, scalar=True)


for _dtype in DTYPES | COMPLEX_DTYPES:
    rule_for(_dtype.type, dtypes=real_or_complex, is_elementwise=True)(functools.partial(_scalar_type, _dtype.type))
