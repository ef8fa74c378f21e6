"""Rules for medians and quantiles. Each takes two neighbours in a row's order, and then NumPy's own formula."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.builder import elementwise, library, networks
from fuseops.builder.arguments import UNSET, coerced, require, settled
from fuseops.builder.builder import Builder
from fuseops.builder.models import Model, model
from fuseops.builder.refusals import Unfused, leave_to_numpy, storable
from fuseops.graph.layout import Shape
from fuseops.graph.primitives.rows import SELECT, WARN_OF_NAN
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy
from fuseops.rules.numerics.reductions import reduced_axes, widened
from fuseops.rules.numerics.sorting import is_ordered, without_gaps
from fuseops.rules.registry import rule_for

LONGEST_NETWORK = 32
"""The longest row or window that a network selects from. The kernel has a load for each element."""
LARGE, LONGEST_IF_LARGE = 1 << 20, 49
"""So many elements repay the second that it takes to compile the network of a 7 x 7 window."""
_MASKED_ROW = 600
"""Below this length, `np.nanmedian` along an axis halves a sum even if a row has just one middle element."""
_ROUNDS_IN_FLOAT64 = np.lib.NumpyVersion(np.__version__) >= "2.4.2"
"""Earlier releases each find the place of a float32's quantile in a way of their own."""


class _Rows:
    """The rows that an order statistic is taken over. `count` is the length of each, without the NaNs that it skips."""

    def __init__(self, builder: Builder, a: Any, axis: object, skips_nan: bool, ranks: Shape = ()) -> None:
        self.axes = sorted(reduced_axes(builder, a, tuple(axis) if type(axis) is list else axis))
        if not (a.size and self.axes):
            raise Unfused("the array has no elements, or no axis is named")
        self._builder, self._ranks, self._whole = builder, ranks, a.shape
        a = np.moveaxis(a, self.axes, range(-len(self.axes), 0))
        self.shape, self.length = a.shape[: -len(self.axes)], math.prod(a.shape[-len(self.axes) :])
        self.is_float, self._network = a.dtype.kind == "f", None
        self.skips_nan = skips_nan and self.is_float
        is_large = LONGEST_NETWORK < self.length <= LONGEST_IF_LARGE and a.size >= LARGE
        if not ranks and networks.suits(builder, a, self.length, LONGEST_IF_LARGE if is_large else LONGEST_NETWORK):
            self._network = networks.Network(builder, a, len(self.axes), skips_nan)
        else:
            self._table = without_gaps(a.reshape(math.prod(self.shape), self.length))
        self.count = self._count()
        self.is_nan = self._is_nan()
        """Where the result is NaN, or None for integers."""

    def _count(self) -> Any:
        if not self.skips_nan:
            length = self._builder.size("extent", self.length)
            return int(self.length) if self._network else self._builder.call(np.full, ((), length, np.intp))
        if self._network:
            return int(self.length) - self._network.nan_count()
        return np.count_nonzero(self._table == self._table, -1).reshape(self.shape)

    def _is_nan(self) -> Any:
        if self.skips_nan:
            is_empty = self.count == 0
            if not self._builder.on_gpu:
                library.call(self._builder, WARN_OF_NAN, [np.count_nonzero(is_empty, keepdims=True)])
            return is_empty
        if not self.is_float:
            return None
        return self._network.has_nan() if self._network else np.isnan(self._table).any(-1).reshape(self.shape)

    def pair(self, lower: Any, upper: Any) -> tuple[Any, Any]:
        """The elements of two ranks, of which the upper is the lower or the next."""
        if self._network:
            return self._network.at(lower), self._network.at(upper)
        shape, flat = (*self._ranks, *self.shape), (math.prod(self._ranks), math.prod(self.shape))
        ranks = [np.broadcast_to(each.astype(np.intp, copy=False), shape).reshape(flat).T for each in (lower, upper)]
        first, second = library.call(self._builder, SELECT, [self._table, *ranks])
        return first.T.reshape(shape), second.T.reshape(shape)

    def finish(self, value: Any, shaped: Model, keepdims: bool) -> Lazy:
        """The result, with its NaNs and in NumPy's layout."""
        value = value if self.is_nan is None else np.where(self.is_nan, np.nan, value)
        if keepdims:
            value = value.reshape(*self._ranks, *(1 if i in self.axes else n for i, n in enumerate(self._whole)))
        return elementwise.copy(self._builder, value, storable(shaped.dtype), shaped.order, shaped.is_scalar)


def _options(
    builder: Builder, axis: object, out: object, overwrite_input: object, keepdims: object
) -> tuple[Any, bool]:
    builder.refuse_checked()
    if out is not None:
        raise Unfused("its out= argument is fused only as a keyword")
    require("overwrite_input", overwrite_input, (False,))
    return settled(builder, axis), keepdims is not UNSET and bool(settled(builder, keepdims))


def _median(
    function: Function,
    builder: Builder,
    a: Any,
    axis: Any = None,
    out: object = None,
    overwrite_input: object = False,
    keepdims: Any = False,
) -> Lazy:
    a, (axis, keepdims) = coerced(builder, a), _options(builder, axis, out, overwrite_input, keepdims)
    if function is np.nanmedian and a.dtype.itemsize < 4 and a.dtype.kind in "bf":
        raise Unfused(f"it is not fused for {a.dtype}")
    rows = _Rows(builder, a.astype(np.uint8) if a.dtype == bool else widened(a), axis, function is np.nanmedian)
    shaped = model(lambda small: function(small, axis, keepdims=keepdims), a)
    lower, upper = (rows.count - 1) >> 1, rows.count >> 1  # a division would pass for costly work, and wake threads
    lower = np.maximum(lower, False) if rows.skips_nan else lower
    low, high = (each if rows.is_float else each.astype(float) for each in rows.pair(lower, upper))
    if function is np.nanmedian and rows.shape and rows.length < _MASKED_ROW:
        return rows.finish((low + False + high) / 2, shaped, keepdims)
    if function is np.nanmedian:
        shaped = shaped._replace(order=sorted(shaped.order))
    if type(lower) is int:
        return rows.finish(low + False if lower == upper else (low + False + high) / 2, shaped, keepdims)
    return rows.finish(np.where(lower == upper, low + False, (low + False + high) / 2), shaped, keepdims)


def _plotting_position(alpha: float, beta: float) -> Callable[[Any, Any], Any]:
    return lambda n, q: n * q + (alpha + q * (1 - alpha - beta)) - 1


_ROUNDED: dict[str, Function] = {"lower": np.floor, "higher": np.ceil, "nearest": np.rint}
_PLACES: dict[str, Callable[[Any, Any], Any]] = {
    "linear": lambda n, q: (n - 1) * q,
    "midpoint": lambda n, q: 0.5 * (np.floor((n - 1) * q) + np.ceil((n - 1) * q)),
    "interpolated_inverted_cdf": _plotting_position(0, 1),
    "hazen": _plotting_position(0.5, 0.5),
    "weibull": _plotting_position(0, 0),
    "median_unbiased": _plotting_position(1 / 3, 1 / 3),
    "normal_unbiased": _plotting_position(3 / 8, 3 / 8),
}
"""For each method that interpolates, where a quantile lies among `n` sorted values."""


def _quantile(
    function: Function,
    builder: Builder,
    a: Any,
    q: Any,
    axis: Any = None,
    out: object = None,
    overwrite_input: object = False,
    method: Any = "linear",
    keepdims: Any = False,
) -> Lazy:
    a, (axis, keepdims) = coerced(builder, a), _options(builder, axis, out, overwrite_input, keepdims)
    require("method", method, (*_PLACES, *_ROUNDED))
    if a.dtype.kind == "b" or (a.dtype.kind == "f" and a.dtype.itemsize < (4 if _ROUNDS_IN_FLOAT64 else 8)):
        raise Unfused(f"it is not fused for {a.dtype}")
    is_weak, skips_nan = type(trees.specimen(q)) in (int, float), function in (np.nanquantile, np.nanpercentile)
    q = _fractions(builder, q, is_weak, function in (np.percentile, np.nanpercentile))
    rows = _Rows(builder, a, axis, skips_nan, q.shape)
    shaped = model(lambda a, q: function(a, 0.0 if is_weak else q, axis, method=method, keepdims=keepdims), a, q)
    if rows.is_float and shaped.dtype.itemsize != a.dtype.itemsize and (skips_nan or not (q.ndim or rows.shape)):
        builder.defer_check(rows.is_nan[(0,) * len(rows.shape)], leave_to_numpy)  # whose dtype is then that NaN's
    q = q.reshape(*q.shape, *[1] * len(rows.shape)) if q.ndim else q
    count = np.maximum(rows.count, True) if rows.skips_nan else rows.count
    if method in _ROUNDED:
        rank = _ROUNDED[method]((count - 1) * q).astype(np.intp)
        return rows.finish(rows.pair(rank, rank)[0], shaped, keepdims)
    return rows.finish(_interpolated(rows, count, q, method, shaped, is_weak), shaped, keepdims)


def _fractions(builder: Builder, q: Any, is_weak: bool, are_percents: bool) -> Any:
    """`q` as an array of float64 between 0 and 1. NumPy raises its error for any other value."""
    q = builder.call(np.full, ((), q)) if is_weak else coerced(builder, q)
    q = coerced(builder, q / 100) if are_percents else q
    if q.dtype.type is not np.float64 or q.ndim > 1 or not q.size:
        raise Unfused("its q is fused only as one or more numbers that give float64")
    is_valid = (q >= False) & (q <= True)
    builder.defer_check(~is_valid.all(), leave_to_numpy)
    return np.where(is_valid, q, False)


def _interpolated(rows: _Rows, count: Any, q: Any, method: str, shaped: Model, is_weak: bool) -> Any:
    """Past the end, NumPy takes the fraction from a rank of -1. That shows in the sign of a zero."""
    place, last = _PLACES[method](count, q), count - 1
    is_outside = (place >= last) | (place < False)
    floor = np.where(place < False, False, np.where(place >= last, -1, np.floor(place)))
    lower = np.where(floor < False, last, floor.astype(np.intp))
    low, high = rows.pair(lower, lower + ~is_outside)
    fraction = np.where(place % 1 == 0, 0, 0.5) if method == "midpoint" else place - floor
    ahead, behind = (each.astype(shaped.dtype) if is_weak else each for each in (fraction, 1 - fraction))
    return np.where(fraction >= 0.5, high - (high - low) * behind, low + (high - low) * ahead)


for _function in (np.median, np.nanmedian):
    rule_for(_function, dtypes=is_ordered, takes_out=True)(functools.partial(_median, _function))
for _function in (np.quantile, np.percentile, np.nanquantile, np.nanpercentile):  # type: ignore[assignment]
    rule_for(_function, dtypes=is_ordered, takes_out=True)(functools.partial(_quantile, _function))
