"""Twins of casts, copies and coercions."""

from __future__ import annotations

import copy
import enum
import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.scalar.op import DTYPES
from fuseops.trace import elementwise, host
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import Lazy
from fuseops.trace.twins import joins
from fuseops.trace.twins.registry import ELEMENTWISE, ON_HOST, TWINS, array, memory_order, twin

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_COPY_MODES = {"ALWAYS": True, "IF_NEEDED": None, "NEVER": False}


@twin(np.ndarray.astype, np.generic.astype, also=ELEMENTWISE)
def _astype(
    tracer: Tracer, x: Lazy, dtype: Any, order: str = "K", casting: Any = "unsafe", subok: bool = True, copy: Any = True
) -> Lazy:
    if type(x) is not Lazy or not host.is_data(dtype, sequences=False) or not np.can_cast(x.dtype, dtype, casting):
        raise Unfused
    if not copy and np.dtype(dtype) == x.dtype and _has_order(x, order):
        return x
    return elementwise.copy(tracer, x, np.dtype(dtype), memory_order(x, order), x.proxy_is_scalar)


def _has_order(x: Lazy, order: str) -> bool:
    return order == "K" or x.proxy_layout.transposed(memory_order(x, order)).is_contiguous(x.dtype.itemsize)


@twin(np.astype, also=ELEMENTWISE)
def _astype_function(tracer: Tracer, x: Lazy, dtype: Any, /, *, copy: bool = True, device: Any = None) -> Lazy:
    if device not in ON_HOST:
        raise Unfused
    return _astype(tracer, x, dtype, copy=copy)


@twin(np.ndarray.copy, np.generic.copy, also=ELEMENTWISE)
def copy_of(tracer: Tracer, x: Lazy, order: str = "C") -> Lazy:
    return _astype(tracer, x, x.dtype, order)


@twin(copy.copy, copy.deepcopy, also=ELEMENTWISE)
def _python_copy(tracer: Tracer, x: Any) -> Lazy:
    if type(x) is not Lazy:
        raise Unfused
    return copy_of(tracer, x, "K")


@twin(np.array, also=ELEMENTWISE)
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
    order = order and order.upper()
    if type(a) is not Lazy:
        if copy is False or not elementwise.holds_arrays(a):
            raise Unfused
        a, copy = joins.nested(tracer, a, dtype), None
    a, order = array(a), "K" if order is None or (order == "A" and not copy) else order
    result = _astype(tracer, a, a.dtype if dtype is None else dtype, order, copy=copy)
    if (copy is False and result is not a) or (ndmin > 1 and tracer.selection is not True):
        raise Unfused
    return result[(None,) * (ndmin - a.ndim)] if ndmin > a.ndim else result


@twin(np.copy, also=ELEMENTWISE)
def _copy(tracer: Tracer, a: Any, order: str = "K", subok: bool = False) -> Lazy:
    return _array(tracer, a, order=order)


@twin(np.asarray, np.asanyarray, also=ELEMENTWISE)
def _asarray(
    tracer: Tracer, a: Any, dtype: Any = None, order: Any = None, *, device: Any = None, copy: Any = None
) -> Lazy:
    if device not in ON_HOST:
        raise Unfused
    return _array(tracer, a, dtype, copy=copy, order=order)


TWINS[np.ascontiguousarray] = lambda tracer, a, dtype=None: _array(tracer, a, dtype, copy=None, order="C", ndmin=1)
TWINS[np.asfortranarray] = lambda tracer, a, dtype=None: _array(tracer, a, dtype, copy=None, order="F", ndmin=1)


def _scalar_type(kind: type, tracer: Tracer, x: Lazy) -> Lazy:
    if type(x) is not Lazy or x.proxy_layout.shape:
        return _asarray(tracer, x, kind)
    return elementwise.copy(tracer, x, np.dtype(kind), None, scalar=True)


TWINS.update({dtype.type: functools.partial(_scalar_type, dtype.type) for dtype in DTYPES})
ELEMENTWISE.update(dtype.type for dtype in DTYPES)
