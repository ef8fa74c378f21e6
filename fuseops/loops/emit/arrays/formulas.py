"""Expressions on whole arrays and slices. Each waits as a *formula*, and is computed in one sweep where it is used."""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from llvmlite import ir

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import overlap, statements, sweeps, vectors, views
from fuseops.loops.emit.arrays.terms import (
    Array,
    Elementwise,
    Rolled,
    Shape,
    Take,
    Vector,
    broadcast,
    cost_of,
    dtype_of,
    is_array,
    is_formula,
    is_in_place,
    is_ordered,
    is_part,
    is_picked,
    is_vector,
    shape_of,
    transposed,
    without_column,
)
from fuseops.loops.emit.arrays.views import is_one
from fuseops.loops.emit.lessons import DeadEnd
from fuseops.loops.emit.outlines import Numbering
from fuseops.loops.emit.site import LINE, Site
from fuseops.loops.emit.values import INT, Compound, Item, NotCompiled, Number, Tree, View, describe, mapped, parts_of
from fuseops.scalar.flow import Variable
from fuseops.scalar.integer import wrapped
from fuseops.scalar.op import ScalarOp, Signature
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import BOOL, DType, Value, larger, select, smaller

__all__ = ["Array", "dtype_of", "is_array", "is_formula", "is_vector", "shape_of"]

REPEATED_COST = 4
"""A formula that costs more is computed before it is broadcast."""

VECTOR_COST = 14
"""An op that costs so much repays a copy of its operands to where they are adjacent."""


def require_fit(site: Site, shape: Shape, whole: Shape) -> None:
    """Bail out unless a shape broadcasts to another, along axes whose length of 1 is part of their type."""
    if len(shape) > len(whole):
        raise NotCompiled("it assigns an array to a part of another that has fewer axes")
    for extent, wanted in zip(shape[::-1], whole[::-1], strict=False):
        if not is_one(extent) and extent is not wanted:
            if type(extent) is type(wanted) is int and extent != wanted:
                raise DeadEnd
            site.require(site.code.word(extent) == wanted)


def apply(site: Site, op: ScalarOp, numpy: Callable[..., object], items: Sequence[Item]) -> Compound:
    """The formula of an op, one of whose operands is an array."""
    operands = [item if type(item) is Number else dtype_of(item) for item in items]
    signature = arithmetic.signature(op, operands)
    arithmetic.check_operands(site, op, operands, signature.inputs)
    if op is OPS["power"] and signature.output.kind not in "fc":
        if type(items[1]) is not Number or dtype_of(items[0]) == BOOL:
            raise NotCompiled("it raises an array of integers to an array of powers")
        site.require(items[1].value.astype(np.float64) >= 0)
    shape, maker = broadcast(list(map(shape_of, items))), Elementwise(op, signature, numpy)
    for item in items:
        require_fit(site, shape_of(item), shape)

    is_short = bool(shape) and type(shape[-1]) is int

    def prepared(item: Item) -> Item:
        is_repeated = sum(not is_one(x) for x in shape_of(item)) < sum(not is_one(x) for x in shape)
        is_apart = (maker.cost >= VECTOR_COST or is_repeated) and not is_short and not sweeps.is_adjacent(item)
        is_stored = (is_apart and is_ordered(item)) or (is_repeated and cost_of(item) > REPEATED_COST)
        return _stored(site, item) if is_stored else item

    return _formula(site, maker, list(map(prepared, items)))


def _stored(site: Site, item: Any) -> View:
    """An operand's values in C order. What is computed from them is taken to lie as the item does."""
    return computed(site, item, any_order=True)._replace(is_ordered=is_ordered(item))


def _formula(site: Site, maker: Elementwise, items: Sequence[Item]) -> Compound:
    """A short one is computed at once."""
    formula = Compound(maker, tuple(map(operand, items)))
    count = not is_part(formula) and vectors.length_of(shape_of(formula))
    return vectors.new(site, vectors.elements(site, formula, count)) if count else formula


def operand(item: Item) -> Item:
    """A later change to a vector is not to reach the formula."""
    return Compound(Vector(None), item.parts) if type(item) is Compound and is_vector(item) else item


def cast(site: Site, item: Item, dtype: DType) -> Compound:
    arithmetic.require_cast(dtype_of(item), dtype)
    signature = Signature((dtype_of(item),), dtype)
    return _formula(site, Elementwise(CAST, signature, _casting(dtype)), [item])


@functools.cache
def _casting(dtype: DType) -> Callable[..., object]:
    return operator.methodcaller("astype", dtype)


def gather(site: Site, table: View, indices: Array) -> Compound:
    """`table[indices]`, for a vector and integers. A nest checks each index as it is used."""
    if position := site.defer_checks():
        return Compound(Take(position), (table, operand(indices)))
    shape, lanes = shape_of(indices), sweeps.lanes_for(shape_of(indices), [indices])
    code, is_bad = statements.here(site, shape), Variable(site.truth(False).splat(lanes))
    for place in sweeps.sweep(code, shape, lanes, [indices]):
        index = sweeps.element(code, indices, place).astype(INT)
        is_outside = (index < -table.shape[0]) | (index >= table.shape[0])
        is_bad.value |= is_outside if place.mask is None else is_outside & place.mask
    site.require(~is_bad.value.any())
    return Compound(Take(), (table, operand(indices)))


def roll(site: Site, item: Array, shift: Value, axis: int) -> Compound:
    """Along an axis that counts from the last."""
    is_open = type(item) is Compound and type(item.maker) is Rolled and axis not in item.maker.axes
    axes, parts = (item.maker.axes, item.parts) if is_open else ((), (as_view(site, item),))  # type: ignore[union-attr]
    if is_one(extent := shape_of(item)[axis]):
        return Compound(Rolled(axes), parts)
    return Compound(Rolled((*axes, axis)), (*parts, site.integer(wrapped(shift, larger(site.code.word(extent), 1)))))


def computed(site: Site, item: Array, any_order: bool = False) -> View:
    """A new array with an item's values, in NumPy's order. That is C's if `any_order` will do."""
    if not any_order and not is_ordered(item):
        if not (turned := transposed(item)):
            raise NotCompiled("it makes an array from one that is not in C order")
        for view in parts_of(turned, View):
            if len(view.shape) == 2 and not any(map(is_one, view.shape)):
                row, step = (abs(site.code.word(each)) for each in view.strides)
                is_flat = smaller(site.code.word(view.shape[0]), view.shape[1]) < 2
                site.require((row > step) & (step > 0) | is_flat)
        return views.transposed(computed(site, turned, any_order=True))
    result = site.allocate(dtype_of(item), shape_of(item), is_queued=True)
    fill_soon(site, result, item)
    return result


def copied(site: Site, item: Array, any_order: bool = False) -> Array:
    count = vectors.length_of(shape_of(item))
    return vectors.new(site, vectors.elements(site, item, count)) if count else computed(site, item, any_order)


def _gathered(site: Site, values: Item, mask: Item) -> View:
    shape, count, end = shape_of(mask), site.code.variable(0), site.code.variable(0)
    for place in sweeps.sweep(code := statements.here(site, shape), shape, 1, [mask]):
        count.value += sweeps.element(code, mask, place).astype(INT)
    result = site.allocate(dtype_of(values), [count.value])
    for place in sweeps.sweep(code, shape, 1, [values, mask]):  # a block of the heap has room for one more
        code.store(result.data, end.value * result.dtype.itemsize, sweeps.element(code, values, place))
        end.value += sweeps.element(code, mask, place).astype(INT)
    return result


def as_view(site: Site, item: Item) -> View:
    if type(item) is Compound and is_picked(item):
        return _gathered(site, *item.parts)
    if not is_array(item):
        raise NotCompiled(f"it uses {describe(item)} as an array")
    assert isinstance(item, Array)
    if isinstance(item, View):
        return item
    if is_part(item):
        _require_unseen(site, item.parts[0])
    return vectors.in_memory(site, item) if is_vector(item) else computed(site, item)


def _require_unseen(site: Site, array: Item) -> None:
    """Call this before a copy stands in for a view. Nothing else may have the array."""
    owner = array.owner if type(array) is View and not site.outer else None
    is_new = isinstance(owner, Value) and not isinstance(owner.ir, ir.PhiInstr | ir.SelectInstr)
    if not (isinstance(owner, Value) and is_new and sum(x.owner is owner for x in parts_of(site.stack, View)) == 1):
        raise NotCompiled("it keeps or writes to a view of the real or the imaginary parts")
    site.require(site.code.load(site.slot(owner).extra) == 0)


def settled(site: Site, tree: Tree) -> Tree:
    """With each formula in it computed."""

    def one(item: Compound) -> Item:
        return as_view(site, item) if is_formula(item) else item._replace(parts=settled(site, item.parts))

    return mapped(tree, Compound, one)


def _in_lanes(target: View, item: Item) -> tuple[View, Item]:
    """The two sides of a statement, with the axis last along which the target's elements are adjacent."""
    target, item = without_column((target, item))
    if len(target.shape) != 2 or target.is_ordered or not is_in_place(item):
        return target, item
    turned = mapped((target, item), View, views.as_transposed_matrix)
    return turned if all(map(sweeps.is_adjacent, turned)) else (target, item)


def fill(site: Site, target: View, item: Item) -> None:
    """Store an item that does not overlap the target."""
    if count := vectors.length_of(target.shape):
        return vectors.store(site, target, item, count)
    target, item = _in_lanes(target, item)
    return sweeps.fill(statements.here(site, target.shape), target, item)


def fill_soon(site: Site, target: View, item: Item) -> None:
    """The same, by the next `Site.wait`."""
    if vectors.length_of(target.shape):
        return fill(site, target, item)
    target, item = _in_lanes(target, item)
    return statements.by_rows(site, target.shape, sweeps.fill, target, operand(item))


def assign(site: Site, target: View, item: Item) -> None:
    """`target[...] = item`, for an array. If they overlap, it goes by way of a copy, as it does in NumPy."""
    code, numbering = site.code, Numbering()
    require_fit(site, shape_of(item), target.shape)
    if type(item) is View and numbering.of(item) == numbering.of(target):  # as at the end of `x[1:] += y`
        return
    if count := vectors.length_of(target.shape, shape_of(item)):
        vectors.store(site, target, item, count)
        return
    if cost_of(item) >= 2 * VECTOR_COST and sweeps.is_adjacent(item) and not sweeps.is_adjacent(target):
        item = _stored(site, item)
    overlaps = overlap.is_hazard(code, target, item)
    if not isinstance(overlaps, Value) or not site.queue:
        site.require(overlaps is False or ~site.truth(overlaps))
        fill_soon(site, target, item)
        return
    spare = _spare_for(site, target, overlaps)
    strides = [
        mine if type(mine) is type(theirs) is int and mine == theirs else select(overlaps, code.word(mine), theirs)
        for mine, theirs in zip(spare.strides, target.strides, strict=True)
    ]
    fill_soon(site, target._replace(data=select(overlaps, spare.data, target.data), strides=tuple(strides)), item)
    with code.when(overlaps):
        fill_soon(site, target, spare)


def _spare_for(site: Site, target: View, is_needed: Value) -> View:
    """A new array of a target's shape. Its rows lie across cache lines as the target's do, if little is wasted."""
    code, size, (*outer, length) = site.code, target.dtype.itemsize, target.shape
    if not sweeps.is_adjacent(target) or type(length) is int:
        return site.allocate(target.dtype, target.shape, only_if=is_needed, is_queued=True)
    gap = (code.word(target.strides[-2]) // size - length & LINE // size - 1) if outer else code.word(0)
    shape = [*outer, length + select(gap * 8 <= length, gap, 0)]
    spare = site.allocate(target.dtype, shape, only_if=is_needed, is_queued=True)
    return spare._replace(data=spare.data + (target.data & LINE - size), shape=target.shape)
