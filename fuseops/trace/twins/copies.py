"""Twins of casts, copies and coercions."""

from __future__ import annotations

import functools
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph import build
from fuseops.graph.layout import Layout
from fuseops.scalar.op import DTYPES
from fuseops.scalar.table import CAST
from fuseops.trace import elementwise, host
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import Lazy
from fuseops.trace.twins.registry import TWINS, array, twin

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer


def memory_order(x: Lazy, order: Any) -> list[int]:
    """The order of a copy's axes in memory."""
    layout, size = x.proxy_layout, x.dtype.itemsize
    in_c = list(range(len(layout.shape)))
    if order not in ("C", "F", "A", "K"):
        raise Unfused
    x.proxy_tracer.any_size &= order != "F"
    if order == "C" or (order != "F" and layout.is_contiguous(size)):
        return in_c
    if order == "F" or layout.transposed(in_c[::-1]).is_contiguous(size):
        return in_c[::-1]
    return layout.order() if order == "K" else in_c


@twin(np.astype, np.ndarray.astype, np.generic.astype)
def _astype(tracer: Tracer, x: Lazy, dtype: Any, order: str = "K", *, copy: bool = True) -> Lazy:
    if type(x) is not Lazy or not host.is_data(dtype, sequences=False):
        raise Unfused
    if not copy and order == "K" and np.dtype(dtype) == x.dtype:
        return x
    return elementwise.copy(tracer, x, np.dtype(dtype), memory_order(x, order), x.proxy_is_scalar)


@twin(np.ndarray.copy)
def copy_of(tracer: Tracer, x: Lazy, order: str = "C") -> Lazy:
    return _astype(tracer, x, x.dtype, order)


@twin(np.copy)
def _copy(tracer: Tracer, a: Any, order: str = "K") -> Lazy:
    return _astype(tracer, array(a), a.dtype, order)


@twin(np.asarray, np.asanyarray)
def _asarray(tracer: Tracer, a: Any, dtype: Any = None) -> Lazy:
    return _astype(tracer, array(a), a.dtype if dtype is None else dtype, copy=False)


@twin(np.array)
def _new_array(tracer: Tracer, a: Any, dtype: Any = None, *, copy: bool | None = True, order: str = "K") -> Lazy:
    if copy is False:
        raise Unfused
    return _astype(tracer, array(a), a.dtype if dtype is None else dtype, order, copy=bool(copy))


def _scalar_type(kind: type, tracer: Tracer, x: Lazy) -> Lazy:
    if x.proxy_layout.shape:
        return _astype(tracer, x, kind, copy=False)
    return elementwise.copy(tracer, x, np.dtype(kind), None, scalar=True)


TWINS.update({dtype.type: functools.partial(_scalar_type, dtype.type) for dtype in DTYPES})


@twin(np.full_like)
def _full_like(tracer: Tracer, a: Any, fill_value: Any, dtype: Any = None) -> Lazy:
    dtype = np.dtype(array(a).dtype if dtype is None else dtype)
    fill = elementwise.operand(tracer, fill_value)
    if elementwise.supported(dtype) != dtype or (type(fill) is Lazy and fill.proxy_layout.shape):
        raise Unfused
    layout = Layout.dense(a.proxy_layout.shape, dtype.itemsize, memory_order(a, "K"))
    return tracer.pending(build.apply(CAST, [elementwise.node_of(tracer, fill, dtype)], dtype, layout), scalar=False)


TWINS[np.zeros_like] = lambda tracer, a, dtype=None: _full_like(tracer, a, False, dtype)
TWINS[np.ones_like] = lambda tracer, a, dtype=None: _full_like(tracer, a, True, dtype)
