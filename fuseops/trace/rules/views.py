"""Rules for the functions that give views, and the attributes of an array."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from fuseops.graph.layout import Layout
from fuseops.scalar.half import computed_in
from fuseops.trace.arrays import elementwise, writes
from fuseops.trace.arrays.elementwise import Unfused
from fuseops.trace.python.proxies import Function, Lazy, Selected
from fuseops.trace.rules.copies import copy_of
from fuseops.trace.rules.registry import any_dtype, array, coerced, memory_order, require, rule_for, settled
from fuseops.trace.state import boundary

if TYPE_CHECKING:
    from fuseops.trace.tracer import Tracer

_METADATA = ("dtype", "ndim", "itemsize", "device")
_SIZES = ("shape", "size", "nbytes")


def _view(tracer: Tracer, x: Lazy, make_view: Function) -> Lazy:
    """`make_view` must read no element. It is applied to the real array once there is one."""
    return Lazy(tracer, x.proxy_storage, x.proxy_layout.viewed(make_view), (*x.proxy_views, make_view))


def _of_view(function: Function, tracer: Tracer, x: Any, /, *args: Any, **kwargs: Any) -> Lazy:
    args, kwargs = settled(tracer, (args, kwargs))
    if type(x) is Lazy and not x.proxy_layout.shape:
        sample = x.proxy_sample()
        if isinstance(function(sample, *args, **kwargs), np.generic):  # NumPy gives a scalar, and no view
            return elementwise.copy(tracer, x, elementwise.supported(x.dtype), None, scalar=True)
    return _view(tracer, array(x), lambda real: function(real, *args, **kwargs))


_VIEWS: tuple[Function, ...] = (
    np.transpose,
    np.swapaxes,
    np.moveaxis,
    np.squeeze,
    np.expand_dims,
    np.flip,
    np.broadcast_to,
)
_VIEWS += (np.fliplr, np.flipud, np.rot90, np.rollaxis, np.diagonal, np.ndarray.diagonal)
_VIEWS += (np.matrix_transpose, np.ndarray.transpose, np.ndarray.swapaxes, np.ndarray.squeeze)
_VIEWS += (np.generic.transpose, np.generic.squeeze)
for _function in _VIEWS:
    rule_for(_function, dtypes=any_dtype)(functools.partial(_of_view, _function))


@rule_for(sliding_window_view, dtypes=any_dtype)
def _sliding_window_view(tracer: Tracer, x: Any, window_shape: Any, axis: Any = None) -> Lazy:
    return _of_view(sliding_window_view, tracer, coerced(tracer, x), window_shape, axis)


@rule_for(np.ndarray.reshape, np.generic.reshape, dtypes=any_dtype)
def reshape(tracer: Tracer, x: Lazy, *shape: Any, order: str = "C") -> Lazy:
    shape = settled(tracer, shape)
    require("order", order, ("C", "F"))
    if type(x) is Lazy and x.proxy_is_scalar and not np.ones(()).reshape(*shape).shape:
        return x

    def reshaped(real: Any) -> Any:
        return real.reshape(*shape, order=order, copy=False)

    try:
        return _view(tracer, array(x), reshaped)
    except ValueError:
        return _view(tracer, copy_of(tracer, x, order), reshaped)


@rule_for(np.reshape, dtypes=any_dtype)
def _reshape(tracer: Tracer, a: Any, /, shape: Any, order: str = "C") -> Lazy:
    return reshape(tracer, a, shape, order=order)


@rule_for(np.ndarray.flatten, np.generic.flatten)
def _flatten(tracer: Tracer, x: Lazy, order: str = "C") -> Lazy:
    return reshape(tracer, copy_of(tracer, array(x), order), -1, order=order)


@rule_for(np.ravel, np.ndarray.ravel, np.generic.ravel, dtypes=any_dtype)
def _ravel(tracer: Tracer, a: Any, order: str = "C") -> Lazy:
    require("order", order, ("C", "F"))
    layout: Layout = array(a).proxy_layout
    in_place = layout.transposed(memory_order(a, order)).is_contiguous(a.dtype.itemsize)
    return reshape(tracer, a, -1, order=order) if in_place else _flatten(tracer, a, order)


def basic_index(tracer: Tracer, x: Lazy, key: tuple[Any, ...]) -> Any:
    """The view that integers, slices, None and `...` give. A single element has no axes."""
    tracer.any_size = False
    return _view(tracer, x, operator.itemgetter(key if ... in key else (*key, ...)))


def arranged(x: Any, own: Sequence[Any], labels: Sequence[Any]) -> Any:
    """The axes in the order of `labels`, with one of length 1 for each that `x` lacks."""
    x = x.transpose([own.index(label) for label in labels if label in own])
    return x[(*(slice(None) if label in own else None for label in labels), ...)]


@rule_for(np.broadcast_arrays, dtypes=any_dtype)
def _broadcast_arrays(tracer: Tracer, *args: Any, subok: bool = False) -> tuple[Lazy, ...]:
    arrays = [coerced(tracer, arg) for arg in args]
    other = np.broadcast_to(False, np.broadcast_shapes(*(x.shape for x in arrays)))
    return tuple(
        x if x.shape == other.shape else _view(tracer, x, lambda real: np.broadcast_arrays(real, other)[0])
        for x in arrays
    )


class _Broadcast:
    """Stands for `np.broadcast`, which is mostly asked for the shape alone."""

    def __init__(self, tracer: Tracer, *args: Any) -> None:
        if not tracer.phase.is_restartable:
            raise Unfused
        self.shape = np.broadcast_shapes(*(coerced(tracer, arg).shape for arg in args))
        self.ndim, self.size, self._tracer = len(self.shape), math.prod(self.shape), tracer

    def __getattr__(self, name: str) -> Any:
        self._tracer.give_up("np.broadcast is used for more than its shape")

    def __iter__(self) -> Any:
        return self.iters


rule_for(np.broadcast, dtypes=any_dtype)(_Broadcast)


@rule_for(setattr, dtypes=any_dtype)
def _set_shape(tracer: Tracer, x: Any, name: str, shape: Any) -> None:
    if type(x) is not Lazy or name != "shape" or x.proxy_array is not None or not x.proxy_views:
        raise Unfused
    view = reshape(tracer, x, shape)
    if view.proxy_storage is not x.proxy_storage:
        raise Unfused
    x.proxy_layout, x.proxy_views = view.proxy_layout, view.proxy_views


def _pieces(function: Function, tracer: Tracer, ary: Any, indices_or_sections: Any, axis: Any = 0) -> list[Lazy]:
    """The slices of a split. NumPy finds their ends by splitting a row of bytes, whose addresses are the indices."""
    x, (where, axis) = array(ary), settled(tracer, (indices_or_sections, axis))
    axis = normalize_axis_index(axis, x.ndim)
    row = Layout((x.shape[axis],), (1,)).phantom()
    spans = [(piece.ctypes.data - row.ctypes.data, len(piece)) for piece in function(row, where)]
    return [basic_index(tracer, x, (*[slice(None)] * axis, slice(start, start + n))) for start, n in spans]


rule_for(np.split, dtypes=any_dtype)(functools.partial(_pieces, np.split))
rule_for(np.array_split, dtypes=any_dtype)(functools.partial(_pieces, np.array_split))


@rule_for(np.hsplit, dtypes=any_dtype)
def _hsplit(tracer: Tracer, ary: Any, indices_or_sections: Any) -> list[Lazy]:
    return _pieces(np.split, tracer, ary, indices_or_sections, int(array(ary).ndim > 1))


@rule_for(np.vsplit, dtypes=any_dtype)
def _vsplit(tracer: Tracer, ary: Any, indices_or_sections: Any) -> list[Lazy]:
    if array(ary).ndim < 2:
        raise ValueError("the array has no rows")
    return _pieces(np.split, tracer, ary, indices_or_sections)


@rule_for(np.trace, np.ndarray.trace)
def _trace(tracer: Tracer, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return np.diagonal(array(a), offset, axis1, axis2).sum(-1, dtype)


@rule_for(len, dtypes=any_dtype)
def _len(tracer: Tracer, x: Lazy) -> int:
    tracer.note_size()
    return len(x.proxy_sample())


@rule_for(iter, dtypes=any_dtype)
def _iter(tracer: Tracer, x: Lazy) -> Iterator[Any]:
    return map(x.__getitem__, range(_len(tracer, x)))


@rule_for(reversed, dtypes=any_dtype)
def _reversed(tracer: Tracer, x: Lazy) -> Iterator[Any]:
    return map(x.__getitem__, range(_len(tracer, x))[::-1])


class _Flags:
    """Answers from the layout where it can."""

    def __init__(self, x: Lazy) -> None:
        vars(self)["_array"] = x

    def _real(self) -> Any:
        x = self._array
        return boundary.outside(x.proxy_tracer, getattr, (x, "flags"), {}, "the attribute .flags needs the real array")

    def __getattr__(self, name: str) -> Any:
        x, tracer = self._array, self._array.proxy_tracer
        if name in ("c_contiguous", "f_contiguous", "contiguous"):
            tracer.note_size()
            return getattr(x.proxy_layout.phantom(x.itemsize).flags, name)
        if name != "writeable":
            return getattr(self._real(), name)
        if x.proxy_storage.origin:
            source = tracer.recorder.call(tracer.backend.is_writeable, x.proxy_storage.source)
            tracer.recorder.guard_identity(source, tracer.backend.is_writeable(x.proxy_storage.array))
        return writes.is_writeable(x)

    def __setattr__(self, name: str, value: Any) -> None:
        setattr(self._real(), name, value)

    def __getitem__(self, name: str) -> Any:
        return getattr(self, name.lower()) if len(name) > 2 else self._real()[name]

    def __setitem__(self, name: str, value: Any) -> None:
        self._real()[name] = value


def attribute(tracer: Tracer, x: Lazy, name: str) -> Any:
    """`getattr` on an array."""
    found = getattr(x.__class__, name, None)
    if found is None or name in ("__array_interface__", "__array_struct__"):  # so that NumPy asks for __array__
        raise AttributeError(f"'numpy.{x.__class__.__name__}' object has no attribute {name!r}")
    if type(x) is Selected and name == "ndim":
        return len(x.proxy_layout.shape) - x.proxy_mask.ndim + 1
    if type(x) is Selected and not (name in _METADATA or name == "real" or callable(found)):
        tracer.pick(x)
    if name in _SIZES:
        tracer.note_size()
    if name == "flags" and not x.proxy_is_scalar and tracer.phase.is_restartable:
        return _Flags(x)
    if name == "__array_namespace__":
        return lambda **version: tracer.wrap(
            module := x.proxy_sample().__array_namespace__(**version), tracer.recorder.constant(module)
        )
    if name == "imag" and computed_in(x.dtype).kind in "biuf":
        zeros = np.zeros_like(x)
        return zeros[()] if x.proxy_is_scalar else np.broadcast_to(zeros, zeros.shape)
    if name in _METADATA or name in _SIZES:
        return getattr(x.proxy_sample(), name)
    if (name == "real" and computed_in(x.dtype).kind in "biuf") or (name == "T" and x.proxy_is_scalar):
        return x
    if name in ("T", "mT") and not x.proxy_is_scalar:
        return tracer.call(np.transpose if name == "T" else np.matrix_transpose, (x,))
    if callable(found):
        return lambda *args, **kwargs: tracer.call(found, (x, *args), kwargs)
    return boundary.outside(tracer, getattr, (x, name), {}, f"the attribute .{name} needs the real array")
