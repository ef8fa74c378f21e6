"""The primitives that work along each row of a table: sorting, selection by rank, and folds of segments."""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

import numpy as np

from fuseops.graph.layout import Layout, merged
from fuseops.graph.primitives.primitive import (
    Array,
    DeviceLibrary,
    Primitive,
    copying,
    in_library,
    no_cotangent,
    one_by_one,
)
from fuseops.scalar.reduction import REDUCTIONS, Reduction


def as_table(layout: Layout, itemsize: int) -> Layout | None:
    """The layout with one axis for all but the last, or None unless the rows are evenly spaced and have no gaps."""
    (rows,), length = merged([layout.transposed(range(len(layout.shape) - 1))]), layout.shape[-1]
    if len(rows.shape) > 1 or (length != 1 and layout.strides[-1] != itemsize):
        return None
    return Layout((rows.size, length), (sum(rows.strides), itemsize), layout.offset)


# Sorting


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Sort(Primitive):
    """`np.sort` or `np.argsort` of each row."""

    is_indirect: bool
    is_stable: bool


def _unsorted(g: Array, ordered: Array, rows: Array) -> Array:
    """The cotangent of each element is that of its place in the stable order."""
    ranks = SORTS[True, False](SORTS[True, True](rows))
    return np.take_along_axis(g, ranks, -1)


def _sort(is_indirect: bool, is_stable: bool) -> Sort:
    name = "argsort" if is_indirect else "sort"
    kind: Literal["stable", "quicksort"] = "stable" if is_stable else "quicksort"
    definition = functools.partial(getattr(np, name), kind=kind)
    return Sort(
        name=name,
        numpy=definition,
        shapes=lambda rows: (rows,),
        fails_with=None,
        cotangents=(no_cotangent if is_indirect else _unsorted,),
        batched=lambda rows: SORTS[is_indirect, is_stable](rows),
        on_cpu=copying(definition),
        on_gpu=in_library(f"numpy.{name}"),  # which is stable in CuPy, and is asked to be in PyTorch
        is_indirect=is_indirect,
        is_stable=is_stable,
    )


SORTS: dict[tuple[bool, bool], Sort] = {(a, b): _sort(a, b) for a in (False, True) for b in (False, True)}
"""By whether they give indices, and whether they are stable."""


def _partition_in_place(rows: Array, ranks: Array, out: Array) -> None:
    out[...] = rows
    out.partition(ranks)


def _partition(name: str, function: Callable[[Array, Array], Array]) -> Primitive:
    def definition(rows: Array, ranks: Array) -> Array:
        return function(rows, ranks % rows.shape[-1])

    def on_gpu(library: DeviceLibrary, rows: Array, ranks: Array, out: Array) -> None:
        library.apply(f"numpy.{name.replace('partition', 'sort')}", [rows], [out])  # which partitions at every rank

    return Primitive(
        name=name,
        numpy=definition,
        shapes=lambda rows, ranks: (rows,),
        fails_with=None,
        cotangents=(_unpartitioned if function is np.partition else no_cotangent, no_cotangent),
        batched=lambda rows, ranks: one_by_one(PARTITIONS[function is np.argpartition], rows, ranks),
        on_cpu=(lambda *types: _partition_in_place) if function is np.partition else copying(function),
        on_gpu=on_gpu,
    )


def _unpartitioned(g: Array, partitioned: Array, rows: Array, ranks: Array) -> Array:
    """An element and its place in the result have the same rank."""
    return _unsorted(np.take_along_axis(g, SORTS[True, True](partitioned), -1), partitioned, rows)


PARTITIONS = {False: _partition("partition", np.partition), True: _partition("argpartition", np.argpartition)}
"""By whether they give indices. The ranks are flat and in bounds."""


# Selection


def _selected(rows: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
    ordered = np.sort(rows)
    first, second = (np.take_along_axis(ordered, ranks % rows.shape[-1], -1) for ranks in (lower, upper))
    return first, second


def _unselected(g: tuple[Array, Array], found: tuple[Array, Array], rows: Array, *ranks: Array) -> Array:
    """The cotangent of a value is split evenly among the elements that have it, as that of a maximum is."""
    total = np.zeros_like(rows)
    for cotangents, values in zip(g, found, strict=True):
        is_equal = rows[..., None, :] == values[..., None]
        shares = cotangents / is_equal.sum(-1).astype(cotangents.dtype)
        total = total + np.where(is_equal, shares[..., None], 0).sum(-2)
    return total


def _select_on_gpu(library: DeviceLibrary, rows: Array, lower: Array, upper: Array, *results: Array) -> None:
    ordered = library.compute("numpy.sort", [rows])
    for ranks, out in zip((lower, upper), results, strict=True):
        library.apply("numpy.take_along_axis", [ordered, ranks, -1], [out])


SELECT: Primitive = Primitive(
    name="select",
    numpy=_selected,
    shapes=lambda rows, lower, upper: (lower, upper),
    fails_with=None,
    cotangents=(_unselected, no_cotangent, no_cotangent),
    batched=lambda *operands: SELECT(*operands),
    on_cpu=copying(_selected, 2),
    on_gpu=_select_on_gpu,
    results=2,
)
"""The elements of some pairs of ranks in each row, where NaN comes last. An upper rank is the lower, or the next."""


def _warn_of_nan(slices: Array) -> Array:
    for _ in range(slices.item()):
        warnings.warn("All-NaN slice encountered", RuntimeWarning, stacklevel=1)
    return slices


WARN_OF_NAN: Primitive = Primitive(
    name="warn_of_nan",
    numpy=np.copy,
    shapes=lambda slices: (slices,),
    fails_with=RuntimeWarning,
    cotangents=(no_cotangent,),
    batched=lambda slices: one_by_one(WARN_OF_NAN, slices),
    on_cpu=copying(_warn_of_nan),
    on_gpu=in_library("numpy.copy"),
)
"""Gives NumPy's warning once for each of a number of slices that are all NaN. A GPU is not waited for to learn that."""


# Segments


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Segmented(Primitive):
    """`ufunc.reduceat` along each row, at flat indices that are in bounds. Each stop is the next start, or the end."""

    fold: Reduction


def _unfolded(ufunc: np.ufunc, g: Array, folded: Array, rows: Array, starts: Array, stops: Array) -> Array:
    """For starts that do not descend. A segment that ends where it starts has one element, which the next has too."""
    columns = np.cumsum(np.ones_like(rows[0], np.intp)) - 1
    owners = np.searchsorted(starts, columns, "right") - 1
    places, counts = np.maximum(owners, 0), owners >= 0
    singles = np.zeros_like(rows)
    np.add.at(singles.T, starts, np.where(starts == stops, g, 0).T)
    if ufunc is not np.add:
        counts = counts & (rows == folded[:, places])
        g = g / SEGMENTED[np.add](counts.astype(g.dtype), starts, stops)
    return np.where(counts, g[:, places], 0) + singles


def _segmented(ufunc: np.ufunc) -> Segmented:
    def definition(rows: Array, starts: Array, stops: Array) -> Array:
        return ufunc.reduceat(rows, starts % rows.shape[-1], -1, rows.dtype.type)

    def on_gpu(library: DeviceLibrary, rows: Array, starts: Array, stops: Array, out: Array) -> None:
        library.apply(f"numpy.{ufunc.__name__}.reduceat", [rows, starts, 1], [out])

    return Segmented(
        name=f"{ufunc.__name__}_reduceat",
        numpy=definition,
        shapes=lambda rows, starts, stops: ((*rows[:-1], *starts),),
        fails_with=None,
        cotangents=(functools.partial(_unfolded, ufunc), no_cotangent, no_cotangent),
        batched=lambda *operands: one_by_one(SEGMENTED[ufunc], *operands),
        on_cpu=copying(definition),
        on_gpu=on_gpu,
        fold=REDUCTIONS[ufunc],
    )


SEGMENTED: dict[np.ufunc, Segmented] = {ufunc: _segmented(ufunc) for ufunc in REDUCTIONS}
