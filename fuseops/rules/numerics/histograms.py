"""Rules for the histograms. A kernel finds each value's bin, between NumPy's very edges, and a tally counts them."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fuseops.builder import elementwise, masks, tallies
from fuseops.builder.arguments import coerced, extents, settled
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused, leave_to_numpy, supported
from fuseops.proxies import trees
from fuseops.proxies.proxy import Lazy
from fuseops.rules.registry import rule_for
from fuseops.scalar.half import is_half
from fuseops.scalar.value import DType

MIN_WIDTH = 32
"""In units of the edges' rounding error. In bins so wide, an estimate of a value's bin is off by one at most."""


class _Uneven:
    """Bins between any edges that ascend. The last bin includes its upper edge."""

    def __init__(self, builder: Builder, edges: Any) -> None:
        if edges.size < 2 or edges.dtype.kind == "b" or is_half(edges.dtype):
            raise Unfused("its bins are fused only as two or more edges, of integers, float32 or float64")
        builder.defer_check(~(edges[:-1] <= edges[1:]).all(), leave_to_numpy)
        self.edges, self.count, self._builder = edges, edges.size - 1, builder

    def locate(self, x: Any) -> tuple[Any, Any]:
        """The bin of each value, and whether it has one."""
        edges = self.edges.astype(supported(np.result_type(self.edges.dtype, x.dtype)), copy=False)
        x = x.astype(edges.dtype, copy=False)
        found = np.searchsorted(edges, x, "right") - True
        return np.minimum(found, self._builder.size("last", self.count - 1)), (x >= edges[0]) & (x <= edges[-1])


class _Even:
    """Bins of one width between two limits. With no `dtype`, the edges have that of `np.linspace`.

    An estimate finds a value's bin, and the edges on each side correct it. Those are computed and not loaded.
    """

    def __init__(self, builder: Builder, count: int, first: Any, last: Any, dtype: DType | None) -> None:
        self.count, self._builder, self._limits = count, builder, (first, last)
        own = supported(np.result_type(*trees.specimen((first, last)), 1.0))
        self._dtype = own if dtype is None else dtype
        if is_half(own) or is_half(self._dtype):
            raise Unfused("it is not fused for halves")
        start, stop = (builder.call(np.full, ((), each, own)) for each in (first, last))
        self._start, self._step = start, (stop - start) / builder.size("extent", count)
        points = self._points(elementwise.counting(builder, count + 1, own))
        is_last = elementwise.counting(builder, count + 1, np.dtype(np.intp)) == builder.size("extent", count)
        self.edges = np.where(is_last, stop.astype(self._dtype), points)
        coarse = np.finfo(min(own, self._dtype, key=lambda each: each.itemsize))
        reach = np.maximum(abs(start), abs(stop))
        least = np.maximum(reach * (MIN_WIDTH * float(coarse.eps)), MIN_WIDTH * float(coarse.tiny))
        builder.defer_check(~((self._step > least) & (reach < float(coarse.max) / 4)), leave_to_numpy)

    def _points(self, numbers: Any) -> Any:
        """The edges of these numbers, by the formula of `np.linspace`."""
        return (numbers.astype(self._step.dtype, copy=False) * self._step + self._start).astype(self._dtype, copy=False)

    def locate(self, x: Any, by_limits: bool = False) -> tuple[Any, Any]:
        """As for uneven bins. `np.histogram` tells what is inside `by_limits`, which are not yet rounded to edges."""
        own = self._step.dtype
        wide = x.astype(self._dtype if by_limits else np.result_type(x.dtype, self._dtype), copy=False)
        first, last = self._limits if by_limits else (self.edges[0], self.edges[-1])
        top = self._builder.call(np.full, ((), self._builder.size("last", self.count - 1), own))
        estimate = np.floor((wide.astype(own, copy=False) - self._start) * (1 / self._step))
        estimate = np.where(estimate < top, estimate, top)
        is_early = wide < self._points(estimate)
        is_late = (wide >= self._points(estimate + True)) & (estimate < top)
        found = np.where(is_early, estimate - True, np.where(is_late, estimate + True, estimate))
        narrow = np.int32 if self.count < 2**31 else np.intp  # which most processors convert to much faster
        return found.astype(narrow), (x >= first) & (x <= last)


def _limits(builder: Builder, x: Any, where: Any, limits: Any) -> tuple[Any, Any]:
    """The outer edges: those that are given, or else the least and the greatest value."""
    if limits is not None:
        first, last = limits
        if any(np.ndim(each) or np.result_type(each).kind not in "iuf" for each in trees.specimen((first, last))):
            raise Unfused("its range= is not two real numbers")
        return first, last
    bounds = (-np.inf, np.inf) if x.dtype.kind == "f" else (np.iinfo(x.dtype).min, np.iinfo(x.dtype).max)
    first, last = x.min(where=where, initial=bounds[1]), x.max(where=where, initial=bounds[0])
    margin = np.where(first == last, 0.5, 0).astype(np.result_type(x.dtype, 1.0))
    return np.where(first == last, first - margin, first)[()], np.where(first == last, last + margin, last)[()]


def _count(builder: Builder, bins: object) -> int:
    count = extents(builder, bins)
    return int(count) if isinstance(count, np.integer) else count


def _bins(builder: Builder, x: Any, where: Any, bins: Any, limits: Any, rounds_edges: bool) -> _Even | _Uneven:
    """The bins along one axis. If it `rounds_edges`, they have the dtype in which the limits meet the values."""
    builder.refuse_checked()
    if not x.size or x.dtype.kind == "b" or is_half(x.dtype):
        raise Unfused("it is fused only for one or more values, of integers, float32 or float64")
    if isinstance(sample := trees.specimen(bins), str):
        raise Unfused("the rules that choose a number of bins are not fused")
    if np.ndim(sample) == 1:
        return _Uneven(builder, coerced(builder, bins))
    if type(bins) is Lazy or not isinstance(sample, int | np.integer) or (count := _count(builder, bins)) < 1:
        raise Unfused("its bins= is no positive integer and no vector")
    first, last = _limits(builder, x, where, limits)
    dtype = np.result_type(*trees.specimen((first, last)), x.dtype)
    dtype = dtype if dtype.kind == "f" else np.dtype(float)
    return _Even(builder, count, first, last, dtype if rounds_edges else None)


@rule_for(np.histogram, takes_selected=True)
def _histogram(
    builder: Builder, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, Any]:
    (x, weights), where = masks.unmasked(builder, a, weights)
    if weights is not None and weights.dtype not in (np.float32, np.float64, np.int64):
        raise Unfused(f"weights of {weights.dtype} are not fused")
    axis = _bins(builder, x, where, bins, range, rounds_edges=True)
    indices, is_inside = axis.locate(x, by_limits=True) if isinstance(axis, _Even) else axis.locate(x)
    is_inside = is_inside if where is True else is_inside & where
    if weights is None:
        found = tallies.counts(builder, indices, None, axis.count, is_inside)
    elif isinstance(axis, _Uneven) and weights.dtype.kind == "i":
        found = tallies.tally(builder, np.add, indices, weights, axis.count, is_inside)
    else:
        if isinstance(axis, _Uneven):  # NumPy takes differences of a running total, which any infinity spoils
            builder.defer_check(~np.isfinite(weights).all(where=where), leave_to_numpy)
        found = tallies.counts(builder, indices, weights, axis.count, is_inside).astype(weights.dtype, copy=False)
    if settled(builder, density):
        found = found / (axis.edges[1:] - axis.edges[:-1]).astype(float) / found.sum()
    return found, axis.edges


def _joint(builder: Builder, columns: list[Any], bins: list[Any], limits: Any, density: Any, weights: Any) -> Any:
    """`np.histogramdd`, given the sample's columns."""
    (*columns, weights), where = masks.unmasked(builder, *columns, weights)
    if where is True and columns[0].ndim != 1:
        raise Unfused("the samples are not vectors")
    dtype, limits = np.result_type(*(x.dtype for x in columns)), [None] * len(bins) if limits is None else limits
    columns = [x.astype(dtype, copy=False) for x in columns]
    axes = [
        _bins(builder, x, where, n, ends, rounds_edges=False) for x, n, ends in zip(columns, bins, limits, strict=True)
    ]
    indices, is_inside = axes[0].locate(columns[0])
    indices = indices.astype(np.intp, copy=False)
    for axis, x in zip(axes[1:], columns[1:], strict=True):
        index, has_bin = axis.locate(x)
        indices, is_inside = indices * builder.size("extent", axis.count) + index, is_inside & has_bin
    shape, is_inside = [axis.count for axis in axes], is_inside if where is True else is_inside & where
    found = tallies.counts(builder, indices, weights, math.prod(shape), is_inside).reshape(shape).astype(float)
    if settled(builder, density):
        total = found.sum()
        for later, axis in enumerate(axes, 1 - len(axes)):
            found = found / (axis.edges[1:] - axis.edges[:-1])[(..., *[None] * -later)]
        found = found / total
    return found, [axis.edges for axis in axes]


def _is_sequence(bins: object) -> bool:
    return isinstance(sample := trees.specimen(bins), list | tuple) or np.ndim(sample) > 0


@rule_for(np.histogram2d, takes_selected=True)
def _histogram2d(
    builder: Builder, x: Any, y: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> tuple[Any, ...]:
    each = list(bins) if _is_sequence(bins) and len(bins) <= 2 else [bins] * 2
    found, edges = _joint(builder, [x, y], each, range, density, weights)
    return found, *edges


@rule_for(np.histogramdd)
def _histogramdd(
    builder: Builder, sample: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    if type(sample) is Lazy and sample.ndim != 2:
        raise Unfused("the sample is not a table")
    columns = list(sample.T if type(sample) is Lazy else sample)
    return _joint(
        builder, columns, list(bins) if _is_sequence(bins) else [bins] * len(columns), range, density, weights
    )
