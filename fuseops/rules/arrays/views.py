"""Rules for the functions that give views."""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index
from numpy.lib.stride_tricks import sliding_window_view

from fuseops.builder import elementwise, writes
from fuseops.builder.arguments import array, coerced, extents, memory_order, require, settled
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused, real_or_complex, supported
from fuseops.builder.views import view
from fuseops.graph.layout import Layout, broadcast_shapes
from fuseops.graph.sizes.extent import assume, present
from fuseops.graph.sizes.views import PERMUTATIONS, broadcast_beside, reshaped
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy
from fuseops.rules.arrays.copies import copy_of
from fuseops.rules.complex import PARTS, part
from fuseops.rules.registry import any_dtype, rule_for


def _of_view(function: Function, builder: Builder, x: object, /, *args: object, **kwargs: object) -> Lazy:
    args, kwargs = (extents if function in _TAKING_SIZES else settled)(builder, (args, kwargs))
    if type(x) is Lazy and not x.proxy_layout.shape:
        sample = x.proxy_sample()
        if isinstance(function(sample, *present(args), **present(kwargs)), np.generic):  # a scalar is no view
            return elementwise.copy(builder, x, supported(x.dtype), None, scalar=True)
    return view(builder, array(x), function, *args, **kwargs)


_TAKING_SIZES = (np.broadcast_to, sliding_window_view)
_VIEWS: tuple[Function, ...] = (*PERMUTATIONS, np.expand_dims, np.broadcast_to, np.diagonal, np.ndarray.diagonal)
_VIEWS += (np.generic.transpose, np.generic.squeeze)
for _function in _VIEWS:
    rule_for(_function, dtypes=any_dtype)(functools.partial(_of_view, _function))


@rule_for(sliding_window_view, dtypes=any_dtype)
def _sliding_window_view(builder: Builder, x: object, window_shape: object, axis: object = None) -> Lazy:
    return _of_view(sliding_window_view, builder, coerced(builder, x), window_shape, axis)


@rule_for(np.ndarray.reshape, np.generic.reshape, dtypes=any_dtype)
def reshape(builder: Builder, x: Lazy, *shape: Any, order: str = "C") -> Lazy:
    """`x.reshape`, which gives a view where NumPy's does."""
    shape = extents(builder, shape)
    require("order", order, ("C", "F"))
    if type(x) is Lazy and x.proxy_is_scalar and not np.ones(()).reshape(*shape).shape:
        return x
    try:
        return view(builder, array(x), reshaped, *shape, order=order)
    except ValueError:
        return view(builder, copy_of(builder, x, order), reshaped, *shape, order=order)


@rule_for(np.reshape, dtypes=any_dtype)
def _reshape(builder: Builder, a: Any, /, shape: Any, order: str = "C") -> Lazy:
    return reshape(builder, a, shape, order=order)


@rule_for(np.ndarray.flatten, np.generic.flatten, dtypes=real_or_complex)
def _flatten(builder: Builder, x: Lazy, order: str = "C") -> Lazy:
    return reshape(builder, copy_of(builder, array(x), order), -1, order=order)


@rule_for(np.ravel, np.ndarray.ravel, np.generic.ravel, dtypes=any_dtype)
def _ravel(builder: Builder, a: Any, order: str = "C") -> Lazy:
    require("order", order, ("C", "F"))
    layout: Layout = array(a).proxy_layout
    in_place = layout.transposed(memory_order(a, order)).is_contiguous(a.dtype.itemsize)
    return reshape(builder, a, -1, order=order) if in_place else _flatten(builder, a, order)


def basic_index(builder: Builder, x: Lazy, key: tuple[Any, ...]) -> Any:
    """The view that integers, slices, None and `...` give. A single element has no axes."""
    builder.fix_size()
    return view(builder, x, operator.getitem, key if ... in key else (*key, ...))


def arranged(x: Any, own: Sequence[Any], labels: Sequence[Any]) -> Any:
    """The axes in the order of `labels`, with one of length 1 for each that `x` lacks."""
    x = x.transpose([own.index(label) for label in labels if label in own])
    return x[(*(slice(None) if label in own else None for label in labels), ...)]


@rule_for(np.broadcast_arrays, dtypes=any_dtype)
def _broadcast_arrays(builder: Builder, *args: object, subok: bool = False) -> tuple[Lazy, ...]:
    arrays = [coerced(builder, arg) for arg in args]
    shape = broadcast_shapes(*(x.shape for x in arrays))
    return tuple(x if x.shape == shape else view(builder, x, broadcast_beside, shape) for x in arrays)


@rule_for(setattr, dtypes=any_dtype)
def _set_attribute(builder: Builder, x: Any, name: str, value: object) -> None:
    if name in PARTS and type(x) is Lazy and x.dtype.kind == "c":
        writes.assign(builder, part(builder, writes.claim(builder, x), name), value)
    else:
        _set_shape(builder, x, name, value)


def _set_shape(builder: Builder, x: object, name: str, shape: object) -> None:
    if type(x) is not Lazy or name != "shape" or x.proxy_array is not None or not x.proxy_views:
        raise Unfused
    new = reshape(builder, x, shape)
    if new.proxy_storage is not x.proxy_storage:
        raise Unfused
    x.proxy_layout, x.proxy_views = new.proxy_layout, new.proxy_views


def _pieces(
    function: Function, builder: Builder, ary: object, indices_or_sections: object, axis: object = 0
) -> list[Lazy]:
    """The slices of a split, whose ends may be symbols."""
    x, where = array(ary), extents(builder, indices_or_sections)
    axis = normalize_axis_index(settled(builder, axis), x.ndim)
    function(
        Layout((present(extent := x.proxy_layout.shape[axis]),), (1,)).phantom(), present(where)
    )  # which may raise
    if not np.ndim(present(where)):
        each, extra = divmod(extent, count := int(where))
        if function is np.split:
            assume(extent % where == 0)
        where = [piece * each + min(piece, extra) for piece in range(1, count)]
    spans = itertools.pairwise([None, *where, None])
    return [basic_index(builder, x, (*[slice(None)] * axis, slice(*span))) for span in spans]


rule_for(np.split, dtypes=any_dtype)(functools.partial(_pieces, np.split))
rule_for(np.array_split, dtypes=any_dtype)(functools.partial(_pieces, np.array_split))


@rule_for(np.hsplit, dtypes=any_dtype)
def _hsplit(builder: Builder, ary: object, indices_or_sections: object) -> list[Lazy]:
    return _pieces(np.split, builder, ary, indices_or_sections, int(array(ary).ndim > 1))


@rule_for(np.vsplit, dtypes=any_dtype)
def _vsplit(builder: Builder, ary: object, indices_or_sections: object) -> list[Lazy]:
    if array(ary).ndim < 2:
        raise ValueError("the array has no rows")
    return _pieces(np.split, builder, ary, indices_or_sections)


@rule_for(np.trace, np.ndarray.trace, dtypes=real_or_complex)
def _trace(builder: Builder, a: Any, offset: Any = 0, axis1: Any = 0, axis2: Any = 1, dtype: Any = None) -> Any:
    return np.diagonal(array(a), offset, axis1, axis2).sum(-1, dtype)


@rule_for(len, dtypes=any_dtype)
def _len(builder: Builder, x: Lazy) -> int:
    builder.note_size()
    return x.proxy_layout.shape[0] if x.proxy_layout.shape else len(x.proxy_sample())


@rule_for(iter, dtypes=any_dtype)
def _iter(builder: Builder, x: Lazy) -> Iterator[Any]:
    return map(x.__getitem__, _indices(builder, x))


@rule_for(reversed, dtypes=any_dtype)
def _reversed(builder: Builder, x: Lazy) -> Iterator[Any]:
    return map(x.__getitem__, _indices(builder, x)[::-1])


def _indices(builder: Builder, x: Lazy) -> range:
    builder.has_iterated = True
    return range(_len(builder, x))
