"""Reads the arguments of a NumPy function, for its rule. What cannot be fused raises Unfused."""

from __future__ import annotations

from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index

from fuseops.builder import elementwise, writes
from fuseops.builder.builder import Builder, builder_of
from fuseops.builder.refusals import Unfused, not_an_array, storable
from fuseops.graph.sizes.extent import pinned, present
from fuseops.proxies import trees
from fuseops.proxies.data import is_data, pin
from fuseops.proxies.proxy import Lazy, Number
from fuseops.scalar.value import DType

ON_HOST = (None, "cpu")
"""The values that NumPy takes for `device`."""
UNSET = vars(np)["_NoValue"]
"""NumPy's default for an argument of which None is a value."""


def into_out(builder: Builder, out: Any, result: Any) -> Lazy:
    """Store a result in an `out=` of its own shape and dtype."""
    (out,) = out if type(out) is tuple else (out,)
    if (writes.claim(builder, out).proxy_layout.shape, out.dtype) != (result.proxy_layout.shape, result.dtype):
        raise Unfused("its out= has another shape or dtype than the result")
    return writes.assign(builder, out, result)


def require(name: str, value: object, fused: tuple[Any, ...]) -> None:
    """Raises Unfused, naming the keyword, unless its value is one of those that fuse."""
    if value is not None and type(value) not in (str, bool):
        raise Unfused(f"its {name}= argument is not fused")
    if value not in fused:
        raise Unfused(f"{name}={value!r} is not fused")


def axis_argument(builder: Builder, axis: object, ndim: int) -> int:
    """The axis, counted from 0, that an argument of one of NumPy's C functions names. They refuse a bool."""
    if type(axis := settled(builder, axis)) is bool:
        raise TypeError("an axis is a bool")
    return normalize_axis_index(axis, ndim)


def dtype_argument(dtype: Any, default: Any = None) -> DType:
    """The dtype that a `dtype=` argument names. Raises Unfused unless kernels can store it."""
    if not is_data(dtype, sequences=False):
        raise Unfused("its dtype= argument is not fused")
    return storable(np.dtype(default if dtype is None else dtype))


def array(x: object) -> Any:
    """The argument as an array. That of a scalar is a copy, as in NumPy."""
    if type(x) is not Lazy:
        raise not_an_array(x)
    return elementwise.copy(builder_of(x), x, x.dtype, None) if x.proxy_is_scalar else x


def coerced(builder: Builder, x: object) -> Any:
    """`np.asarray(x)`, for a number or a sequence too."""
    x = elementwise.operand(builder, x)
    return array(x if type(x) is Lazy else elementwise.from_data(builder, x))


def memory_order(x: Lazy, order: object) -> list[int]:
    """The order of a copy's axes in memory."""
    layout, size = x.proxy_layout, x.dtype.itemsize
    in_c = list(range(len(layout.shape)))
    require("order", order, ("C", "F", "A", "K"))
    if order == "F":
        builder_of(x).fix_size()
    if order == "C" or (order != "F" and layout.is_contiguous(size)):
        return in_c
    if order == "F" or layout.transposed(in_c[::-1]).is_contiguous(size):
        return in_c[::-1]
    return layout.order() if order == "K" else in_c


def settled(builder: Builder, arguments: object) -> Any:
    """Axes and options as plain values, which a replay then guards."""
    return trees.substitute(_checked(builder, pinned(arguments) if builder.has_symbols else arguments), pin)


def extents(builder: Builder, arguments: object) -> Any:
    """Like `settled`, for shapes, slices and counts. An integer that changes between calls may come as an Extent."""
    _checked(builder, present(arguments) if builder.has_symbols else arguments)
    return trees.substitute(arguments, lambda proxy: builder.extent(proxy) if type(proxy) is Number else pin(proxy))


def _checked(builder: Builder, arguments: object) -> object:
    if not is_data(arguments):
        raise Unfused("only numbers are fused as indices, axes and shapes")
    builder.fix_size()
    return arguments
