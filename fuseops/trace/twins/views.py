"""Twins of the functions that give views, and the attributes of an array."""

from __future__ import annotations

import functools
import operator
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import numpy as np

from fuseops.graph.layout import Layout
from fuseops.trace import boundary, elementwise
from fuseops.trace.elementwise import Unfused
from fuseops.trace.proxies import Function, Lazy
from fuseops.trace.twins.copies import copy_of, memory_order
from fuseops.trace.twins.registry import TWINS, array, settled, twin

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_METADATA = ("dtype", "ndim", "itemsize", "device")
_SIZES = ("shape", "size", "nbytes")


def _view(tracer: Tracer, x: Lazy, make_view: Function) -> Lazy:
    """`make_view` must read no element. It is applied to the real array once there is one."""
    return Lazy(tracer, x.proxy_storage, x.proxy_layout.viewed(make_view), (*x.proxy_views, make_view))


def _of_view(function: Function, tracer: Tracer, x: Any, /, *args: Any, **kwargs: Any) -> Lazy:
    args, kwargs = settled(tracer, (args, kwargs))
    is_scalar = type(x) is Lazy and x.proxy_is_scalar and function not in (np.expand_dims, np.broadcast_to)
    if is_scalar or (function is np.flip and not array(x).proxy_layout.shape):  # NumPy gives a scalar
        raise Unfused
    return _view(tracer, array(x), lambda real: function(real, *args, **kwargs))


_VIEWS = (np.transpose, np.swapaxes, np.moveaxis, np.squeeze, np.expand_dims, np.flip, np.broadcast_to)
_VIEW_METHODS = (np.matrix_transpose, np.ndarray.transpose, np.ndarray.swapaxes, np.ndarray.squeeze)
TWINS.update({function: functools.partial(_of_view, function) for function in (*_VIEWS, *_VIEW_METHODS)})


@twin(np.ndarray.reshape, np.generic.reshape)
def reshape(tracer: Tracer, x: Lazy, *shape: Any, order: str = "C") -> Lazy:
    shape = settled(tracer, shape)
    if order not in ("C", "F"):
        raise Unfused
    if type(x) is Lazy and x.proxy_is_scalar and not np.ones(()).reshape(*shape).shape:
        return x

    def reshaped(real: Any) -> Any:
        return real.reshape(*shape, order=order, copy=False)

    try:
        return _view(tracer, array(x), reshaped)
    except ValueError:
        return _view(tracer, copy_of(tracer, x, order), reshaped)


@twin(np.reshape)
def _reshape(tracer: Tracer, a: Any, /, shape: Any, order: str = "C") -> Lazy:
    return reshape(tracer, a, shape, order=order)


@twin(np.ndarray.flatten)
def _flatten(tracer: Tracer, x: Lazy, order: str = "C") -> Lazy:
    return reshape(tracer, copy_of(tracer, array(x), order), -1, order=order)


@twin(np.ravel, np.ndarray.ravel)
def _ravel(tracer: Tracer, a: Any, order: str = "C") -> Lazy:
    layout: Layout = array(a).proxy_layout
    in_place = layout.transposed(memory_order(a, order)).is_contiguous(a.dtype.itemsize)
    return reshape(tracer, a, -1, order=order) if in_place else _flatten(tracer, a, order)


@twin(operator.getitem)
def getitem(tracer: Tracer, x: Any, key: Any) -> Lazy:
    if type(x) is Lazy and x.proxy_is_scalar and type(key) is tuple and not key:
        return x
    key = settled(tracer, key if type(key) is tuple else (key,))
    integers = sum(isinstance(item, int | np.integer) and not isinstance(item, bool) for item in key)
    if integers + sum(item is None or item is ... or type(item) is slice for item in key) < len(key):
        raise Unfused("only integers, slices, None and ... are fused as indices")
    view = _view(tracer, array(x), operator.itemgetter(key if ... in key else (*key, ...)))
    if integers == len(key) == len(x.proxy_layout.shape):
        return elementwise.copy(tracer, view, elementwise.supported(x.dtype), None, scalar=True)
    return view


@twin(len)
def _len(tracer: Tracer, x: Lazy) -> int:
    tracer.note_size()
    return len(x.proxy_sample())


@twin(iter)
def _iter(tracer: Tracer, x: Lazy) -> Iterator[Any]:
    return map(x.__getitem__, range(_len(tracer, x)))


@twin(reversed)
def _reversed(tracer: Tracer, x: Lazy) -> Iterator[Any]:
    return map(x.__getitem__, range(_len(tracer, x))[::-1])


@twin(np.ascontiguousarray)
def _contiguous(tracer: Tracer, a: Any, dtype: Any = None) -> Lazy:
    a = TWINS[np.asarray](tracer, _at_least_1d(tracer, a), dtype)
    return a if a.proxy_layout.is_contiguous(a.dtype.itemsize) else copy_of(tracer, a)


@twin(np.atleast_1d)
def _at_least_1d(tracer: Tracer, a: Any) -> Lazy:
    return a if array(a).proxy_layout.shape else reshape(tracer, a, 1)


def attribute(tracer: Tracer, x: Lazy, name: str) -> Any:
    """`getattr` on an array."""
    found = getattr(x.__class__, name, None)
    if found is None or name in ("__array_interface__", "__array_struct__"):  # so that NumPy asks for __array__
        raise AttributeError(f"'numpy.{x.__class__.__name__}' object has no attribute {name!r}")
    if name in _SIZES:
        tracer.note_size()
    if name in _METADATA or name in _SIZES:
        return getattr(x.proxy_sample(), name)
    if (name == "real" and x.dtype.kind in "biuf") or (name == "T" and x.proxy_is_scalar):
        return x
    if name in ("T", "mT") and not x.proxy_is_scalar:
        return tracer.call(np.transpose if name == "T" else np.matrix_transpose, (x,))
    if callable(found):
        return lambda *args, **kwargs: tracer.call(found, (x, *args), kwargs)
    return boundary.outside(tracer, getattr, (x, name), {}, f"the attribute .{name} needs the real array")
