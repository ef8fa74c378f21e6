"""Indexing by arrays of integers on the first axes, as in `x[rows]`, `a[i, j]` or `a[rows, 0, :2]`."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas, overlap, statements, sweeps, vectors, views
from fuseops.loops.emit.arrays.positions import Place
from fuseops.loops.emit.arrays.terms import (
    Elementwise,
    Shape,
    broadcast,
    dtype_of,
    is_array,
    is_ordered,
    reads,
    shape_of,
)
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import INT, NONE, Compound, Item, Number, View
from fuseops.scalar.op import ScalarOp, Signature
from fuseops.scalar.value import BOOL, Value, select


class Picks(NamedTuple):
    """For each place in a shape, an element of a table or a part of it."""

    table: View
    indices: Sequence[Item]
    """One for each of the table's first axes."""
    shape: Shape
    is_transposed: bool
    """Whether they are the columns of a matrix, whose transpose is the table."""

    @property
    def part_shape(self) -> Shape:
        return self.table.shape[len(self.indices) :]


def _is_index(item: Item) -> bool:
    is_numeric = type(item) is Number or (is_array(item) and is_ordered(item))
    return is_numeric and dtype_of(item) != BOOL and np.can_cast(dtype_of(item), INT)


def _is_slice(item: Item) -> bool:
    return type(item) is Compound and item.maker is slice


def find(site: Site, view: View, items: Sequence[Item]) -> Picks | None:
    """What a key's items pick, or None for a key of another form."""
    is_transposed = len(items) == len(view.shape) == 2 and _is_slice(items[0]) and len(shape_of(items[1])) == 1
    view, items = (views.transposed(view), items[::-1]) if is_transposed else (view, items)
    count = next((axis for axis, item in enumerate(items) if not _is_index(item)), len(items))
    if not any(map(is_array, items[:count])) or len(items) > len(view.shape) or not all(map(_is_slice, items[count:])):
        return None
    if len(view.shape) > count + 1 and not view.is_ordered:
        return None
    table, offset = views.window(site, view, [*[Compound(slice, (NONE,) * 3)] * count, *items[count:]])
    indices = [formulas.operand(each) for each in items[:count]]
    shape = broadcast(list(map(shape_of, indices)))
    for each in indices:
        formulas.require_fit(site, shape_of(each), shape)
    site.require(views.size_of(site, shape) > 0, any(type(each) is Number for each in indices))  # which NumPy checks
    return Picks(table._replace(data=table.data + offset), indices, shape, is_transposed)


def _each(site: Site, picks: Picks, checks: bool) -> Iterator[tuple[Place, Value]]:
    """Each place, in order, and the address of what it picks."""
    code, table = statements.here(site, (*picks.shape, *picks.part_shape)), picks.table
    with sweeps.each_row(code, picks.shape) as (outer, start, stop), code.count(start, stop) as last:
        place, address = Place([*outer, last], 1, None), table.data
        for item, extent, stride in zip(picks.indices, table.shape, table.strides, strict=False):
            index = sweeps.element(code, item, place).astype(INT)
            address += stride * (
                site.seldom_negative(index, extent) if checks else select(index < 0, index + extent, index)
            )
        yield place, address


def _part(view: View, address: Value, rank: int) -> View:
    """The last axes of an array, from some address on. With none, it is a vector of one element."""
    shape, strides = (each[len(each) - rank :] for each in (view.shape, view.strides))
    return view._replace(data=address, shape=shape or (1,), strides=strides or (0,), is_whole=False)


def _part_at(view: View, place: Place, rank: int) -> View:
    """The same, at a place on the other axes, along which the array may be broadcast."""
    outer = view._replace(shape=view.shape[: -rank or None], strides=view.strides[: -rank or None])
    return _part(view, place.address(outer), min(rank, len(view.shape)))


def _copy(site: Site, target: View, item: Item) -> None:
    code = site.code
    if len(target.shape) > 1 or type(count := target.shape[0]) is not int:
        return sweeps.fill(code, target, item)
    places = [Place([code.word(index)], 1, None) for index in range(count)]
    for place, value in [(place, sweeps.element(code, item, place)) for place in places]:
        place.store(code, target, arithmetic.cast(value, target.dtype))
    return None


def gather(site: Site, picks: Picks) -> Item:
    rank, result = len(picks.part_shape), site.allocate(picks.table.dtype, [*picks.shape, *picks.part_shape])
    for place, address in _each(site, picks, checks=True):
        _copy(site, _part_at(result, place, rank), _part(picks.table, address, rank))
    if count := vectors.length_of(result.shape):
        return vectors.new(site, vectors.elements(site, result, count))
    return views.transposed(result) if picks.is_transposed else result


def scatter(site: Site, picks: Picks, value: Item, op: ScalarOp | None = None, are_checked: bool = False) -> None:
    """Assign to what is picked, or update it by an op as `ufunc.at` does. Nothing bails out after the first write."""
    table, rank = picks.table, len(picks.part_shape)
    if type(value) is Number:
        value = Number(arithmetic.stored(site, value, table.dtype), False)
    else:
        arithmetic.require_cast(dtype_of(value), table.dtype)
        value = formulas.computed(site, formulas.operand(value), any_order=True)  # type: ignore[arg-type]
        value = views.as_transposed_matrix(value) if picks.is_transposed else value
        formulas.require_fit(site, value.shape, (*picks.shape, *picks.part_shape))
    for index in filter(is_array, picks.indices):
        for view, _ in reads(index):
            site.require(~overlap.may_overlap(site.code, table, view))
    for _ in () if are_checked else _each(site, picks, checks=True):
        pass
    for place, address in _each(site, picks, checks=False):
        target, term = _part(table, address, rank), _part_at(value, place, rank) if type(value) is View else value
        signature = Signature((table.dtype,) * 2, table.dtype)
        _copy(site, target, Compound(Elementwise(op, signature, operator.add), (target, term)) if op else term)
