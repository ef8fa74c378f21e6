"""Rules for the functions whose result's length depends on values."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseops.builder import compaction, elementwise, tallies, writes
from fuseops.builder.arguments import axis_argument, coerced, require, settled
from fuseops.builder.builder import Builder
from fuseops.builder.refusals import Unfused, real_or_complex, storable
from fuseops.proxies.proxy import Lazy
from fuseops.rules.numerics.sorting import is_ordered, sorted_rows
from fuseops.rules.registry import rule_for

_INTP = np.dtype(np.intp)


def _mask(builder: Builder, condition: object) -> Any:
    builder.refuse_checked()
    mask = coerced(builder, condition)
    if not mask.ndim:
        raise Unfused("the array has no axes")
    return mask.astype(bool, copy=False)


@rule_for(np.flatnonzero, dtypes=real_or_complex)
def _flatnonzero(builder: Builder, a: object) -> Any:
    return compaction.flatnonzero(builder, _mask(builder, a))


def _table(builder: Builder, a: object, order: str) -> Any:
    """The indices of each element that is not zero, as a row."""
    columns = compaction.nonzero(builder, _mask(builder, a))
    table = builder.call(np.empty, ((columns[0].size, len(columns)), _INTP, order))
    for axis, column in enumerate(columns):
        table[:, axis] = column
    return table


@rule_for(np.nonzero, np.ndarray.nonzero, dtypes=real_or_complex)
def nonzero(builder: Builder, a: object) -> tuple[Any, ...]:
    """As in NumPy, the indices along several axes are the columns of one table."""
    mask = _mask(builder, a)
    return (compaction.flatnonzero(builder, mask),) if mask.ndim == 1 else tuple(_table(builder, mask, "C").T)


@rule_for(np.argwhere, dtypes=real_or_complex)
def _argwhere(builder: Builder, a: object) -> Any:
    return _table(builder, a, "F")


@rule_for(np.extract, dtypes=real_or_complex)
def _extract(builder: Builder, condition: object, arr: object) -> Any:
    return _compress(builder, coerced(builder, condition).reshape(-1), arr)


@rule_for(np.compress, dtypes=real_or_complex, takes_out=True)
def _compress(builder: Builder, condition: object, a: object, axis: object = None) -> Any:
    mask, a = _mask(builder, condition), coerced(builder, a)
    a, axis = (a.reshape(-1), 0) if axis is None else (a, axis_argument(builder, axis, a.ndim))
    if mask.ndim != 1 or mask.size > a.shape[axis] or not a.size:
        raise Unfused("the condition is not a vector that fits an axis with elements")
    storable(a.dtype)
    if a.ndim == 1:
        return compaction.compact(builder, mask, a[: mask.size])
    return np.take(a, compaction.flatnonzero(builder, mask), axis, mode="clip")


@rule_for(np.ndarray.compress, dtypes=real_or_complex, takes_out=True)
def _compress_method(builder: Builder, a: object, /, condition: object, axis: object = None) -> Any:
    return _compress(builder, condition, a, axis)


@rule_for(np.place, dtypes=real_or_complex)
def _place(builder: Builder, arr: object, mask: object, vals: object) -> None:
    """The values are repeated if they are too few."""
    target, picks = writes.claim(builder, arr), _mask(builder, mask)
    values = elementwise.operand(builder, vals)
    if type(vals) is not Lazy:
        values = builder.call(np.array, (vals, target.dtype))
    if not (target.ndim and picks.size == target.size and values.size and np.can_cast(values.dtype, target.dtype)):
        raise Unfused("the mask or the values do not fit the array")
    indices = compaction.nonzero(builder, picks if picks.shape == target.shape else picks.reshape(target.shape))
    if count := indices[0].size:
        values = np.take(values, elementwise.counting(builder, count, _INTP), mode="wrap")
        writes.scatter(builder, target, values.astype(target.dtype, copy=False), indices, None)


@rule_for(np.unique, dtypes=is_ordered)
def _unique(
    builder: Builder,
    ar: object,
    return_index: object = False,
    return_inverse: object = False,
    return_counts: object = False,
    axis: object = None,
    *,
    equal_nan: object = True,
    sorted: object = True,
) -> Any:
    a = coerced(builder, ar)
    builder.refuse_checked()
    require("axis", axis, (None,))
    require("sorted", sorted, (True,))
    if not a.size:
        raise Unfused("the array has no elements")
    storable(a.dtype)
    *wanted, equal_nan = map(bool, settled(builder, (return_index, return_inverse, return_counts, equal_nan)))
    flat = a.reshape(-1)
    if a.dtype.kind != "f" and not builder.on_gpu and (span := _span(builder, flat)):
        found = _by_counting(builder, flat, span, *wanted)
    else:
        found = _by_sorting(builder, flat, equal_nan, *wanted)
    if wanted[1]:
        found[1 + wanted[0]] = found[1 + wanted[0]].reshape(a.shape)
    return found[0] if len(found) == 1 else tuple(found)


def _span(builder: Builder, flat: Any) -> int:
    """How many integers lie from the least to the greatest, or 0 if a table of them would be larger than the array."""

    def ask() -> tuple[Any, None]:
        distance = flat.max().astype(np.uintp) - flat.min().astype(np.uintp)
        return np.where(distance < builder.size("extent", flat.size), distance.astype(_INTP) + True, False), None

    return compaction.measured(builder, np.unique, [flat], ask).length


def _by_counting(builder: Builder, flat: Any, span: int, index: bool, inverse: bool, counts: bool) -> list[Any]:
    least = flat.min().astype(_INTP)
    keys = flat.astype(_INTP, copy=False) - least
    bins = tallies.counts(builder, keys, None, span)
    is_there = bins > False
    found = [(compaction.flatnonzero(builder, is_there) + least).astype(flat.dtype, copy=False)]
    if index:
        firsts = tallies.tally(builder, np.minimum, keys, elementwise.counting(builder, flat.size, _INTP), span)
        found.append(compaction.compact(builder, is_there, firsts))
    if inverse:
        found.append(np.take(np.cumsum(is_there) - True, keys, mode="clip"))
    return [*found, compaction.compact(builder, is_there, bins)] if counts else found


def _by_sorting(builder: Builder, flat: Any, equal_nan: bool, index: bool, inverse: bool, counts: bool) -> list[Any]:
    """It takes the sort that NumPy does, which decides between 0.0 and -0.0."""
    order: Any = sorted_rows(builder, flat, is_indirect=True, is_stable=index) if index or inverse else None
    ordered = sorted_rows(builder, flat) if order is None else np.take(flat, order, mode="clip")
    is_first: Any = np.ones_like(ordered, bool)
    before, after = ordered[:-1], ordered[1:]
    is_first[1:] = (before != after) & (before == before) if equal_nan else before != after
    found = [compaction.compact(builder, is_first, ordered)]
    if index:
        found.append(compaction.compact(builder, is_first, order))
    if inverse:
        found.append(numbers := np.empty_like(order))
        writes.scatter(builder, numbers, np.cumsum(is_first) - True, [order], None)
    if counts:
        starts = compaction.flatnonzero(builder, is_first)
        stops = np.full_like(starts, builder.size("extent", flat.size))
        stops[:-1] = starts[1:]
        found.append(stops - starts)
    return found
