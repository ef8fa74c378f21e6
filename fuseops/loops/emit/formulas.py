"""Expressions on whole arrays and slices. Each waits as a *formula*, and is computed in one sweep where it is used."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fuseops.graph.build import EXACT_POWERS
from fuseops.loops.emit import arithmetic, views
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import INT, Compound, Extent, Item, NotCompiled, Number, View, describe, parts_of
from fuseops.loops.emit.views import is_one
from fuseops.scalar.flow import either
from fuseops.scalar.op import ScalarOp, Signature
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import BOOL, DType, Value, larger, select, smaller

Array: TypeAlias = View | Compound
Shape: TypeAlias = tuple[Extent, ...]


@dataclass(frozen=True)
class Elementwise:
    """The maker of a formula. Calling it does the same in NumPy."""

    op: ScalarOp
    signature: Signature
    numpy: Callable[..., object]

    def __call__(self, *operands: object) -> object:
        return self.numpy(*operands)


def take(table: Any, indices: Any) -> Any:
    """The maker of a formula that picks elements of a vector."""
    return table[indices]


def is_formula(item: object) -> bool:
    return type(item) is Compound and (type(item.maker) is Elementwise or item.maker is take)


def is_array(item: object) -> bool:
    return type(item) is View or is_formula(item)


def dtype_of(item: Item) -> DType:
    match item:
        case Number(value):
            return value.dtype
        case View(dtype):
            return dtype
        case Compound(Elementwise(_, signature)):
            return signature.output
        case Compound(maker, (table, _)) if maker is take:
            return dtype_of(table)
        case _:
            raise NotCompiled(f"it computes with {describe(item)}")


def shape_of(item: Item) -> Shape:
    if type(item) is View:
        return item.shape
    if type(item) is not Compound:
        return ()
    shapes = [shape_of(part) for part in (item.parts[1:] if item.maker is take else item.parts)]
    axes = range(-max(map(len, shapes)), 0)
    return tuple(next((s[axis] for s in shapes if len(s) >= -axis and not is_one(s[axis])), 1) for axis in axes)


def require_fit(site: Site, shape: Shape, whole: Shape) -> None:
    """Bail out unless a shape broadcasts to another, along axes whose length of 1 is part of their type."""
    if len(shape) > len(whole):
        raise NotCompiled("it assigns an array to a part of another that has fewer axes")
    for extent, wanted in zip(shape[::-1], whole[::-1], strict=False):
        if not is_one(extent) and extent is not wanted:
            site.require(site.code.word(extent) == wanted)


def apply(site: Site, op: ScalarOp, numpy: Callable[..., object], items: Sequence[Item]) -> Compound:
    """The formula of an op, one of whose operands is an array."""
    operands = [item if type(item) is Number else dtype_of(item) for item in items]
    signature = arithmetic.signature(op, operands)
    arithmetic.check_operands(site, op, operands, signature.inputs)
    if op is OPS["power"] and signature.output.kind != "f":
        if type(items[1]) is not Number or dtype_of(items[0]) == BOOL:
            raise NotCompiled("it raises an array of integers to an array of powers")
        site.require(items[1].value.astype(np.float64) >= 0)
    formula = Compound(Elementwise(op, signature, numpy), tuple(items))
    for item in items:
        require_fit(site, shape_of(item), shape_of(formula))
    return formula


def cast(item: Item, dtype: DType) -> Compound:
    signature = Signature((dtype_of(item),), dtype)
    return Compound(Elementwise(CAST, signature, _casting(dtype)), (item,))


@functools.cache
def _casting(dtype: DType) -> Callable[..., object]:
    return operator.methodcaller("astype", dtype)


def gather(site: Site, table: View, indices: Array) -> Compound:
    """`table[indices]`, for a vector."""
    if len(table.shape) != 1 or dtype_of(indices).kind not in "iu" or dtype_of(indices) == np.uint64:
        raise NotCompiled("it indexes by a mask, or indexes an array with several axes by another")
    for _, (index,) in sweep(site, shape_of(indices), [indices], in_lanes=False):
        views.position(site, index.astype(INT), table.shape[0])
    return Compound(take, (table, indices))


@dataclass
class Place:
    """Where a sweep has got to. `mask` has the lanes that are inside the row, unless all are."""

    indices: list[Value]
    lanes: int
    mask: Value | None

    def address(self, view: View) -> Value:
        axes = zip(view.shape[::-1], view.strides[::-1], self.indices[::-1], strict=False)
        return sum((index * stride for extent, stride, index in axes if not is_one(extent)), view.data)


def sweep(
    site: Site, shape: Shape, items: Sequence[Item], target: View | None = None, in_lanes: bool = True
) -> Iterator[tuple[Place, list[Value]]]:
    """Emit loops over a shape. It yields inside each copy of their body, with the items' values there."""
    code = site.code
    site.note_sweep(len(shape), views.size_of(site, shape))
    lanes = lanes_for([*items, *([target] if target else [])]) if in_lanes and not is_one(shape[-1]) else 1
    with contextlib.ExitStack() as loops:
        outer = [loops.enter_context(code.count(0, extent)) for extent in shape[:-1]]
        for place in along_row(site, outer, code.word(0), code.word(shape[-1]), lanes):
            yield place, [element(site, item, place) for item in items]


def along_row(site: Site, outer: list[Value], start: Value, stop: Value, lanes: int) -> Iterator[Place]:
    code = site.code
    whole = start + (stop - start & -lanes)
    with code.count(start, whole, lanes) as index:
        yield Place([*outer, index], lanes, None)
    if lanes > 1:
        with code.when(whole < stop):
            yield Place([*outer, whole], lanes, code.first_lanes(stop - whole, lanes, 4))


def lanes_for(items: Sequence[Item]) -> int:
    """A vector's worth, if every array's rows are adjacent or are broadcast."""
    found = list(parts_of(tuple(items), View))
    are_adjacent = all(
        is_one(x.shape[-1]) or (type(x.strides[-1]) is int and x.strides[-1] == x.dtype.itemsize) for x in found
    )
    if not are_adjacent or any(map(_has_gather, items)):
        return 1
    return found[0].data.emitter.machine.vector_bytes // max(4, *(view.dtype.itemsize for view in found))


def _has_gather(item: Item) -> bool:
    return type(item) is Compound and (item.maker is take or any(map(_has_gather, item.parts)))


def element(site: Site, item: Item, place: Place) -> Value:
    """An item's value at a place. What is the same all along the row has one lane."""
    match item:
        case Number(value):
            return value
        case View() if is_one(item.shape[-1]):
            return site.code.load(place.address(item), 0, item.dtype)
        case View():
            return site.code.load(place.address(item), 0, item.dtype, place.lanes, place.mask)
        case Compound(Elementwise(op, (inputs, output)), parts):
            args = [
                arithmetic.converted(x, dtype) if type(x) is Number else CAST.emit([element(site, x, place)], dtype)
                for x, dtype in zip(parts, inputs, strict=True)
            ]
            if op is OPS["power"] and output.kind == "f" and args[1].literal in EXACT_POWERS:
                op, args = EXACT_POWERS[args[1].literal], args[:1]
            elif op is OPS["power"] and output.kind == "f" and type(parts[1]) is Number and args[1].literal is None:
                return select(args[1] == 0.5, OPS["sqrt"].emit(args[:1], output), op.emit(args, output))
            return op.emit(args, output)
        case Compound(_, (View() as table, indices)):
            index = element(site, indices, place).astype(INT)
            offset = select(index < 0, index + table.shape[0], index) * table.strides[0]
            return site.code.load(table.data, offset, table.dtype)
        case _:
            raise NotCompiled(f"it computes with {describe(item)}")


def computed(site: Site, item: Array, any_order: bool = False) -> View:
    """A new array with an item's values. It is in C order, so NumPy's must be too, unless `any_order` will do."""
    if not any_order and not all(view.is_ordered for view in parts_of(item, View)):
        raise NotCompiled("it makes an array from one that is not in C order")
    result = site.allocate(dtype_of(item), shape_of(item))
    fill(site, result, item)
    return result


def as_view(site: Site, item: Item) -> View:
    if not is_array(item):
        raise NotCompiled(f"it uses {describe(item)} as an array")
    assert isinstance(item, Array)
    return item if type(item) is View else computed(site, item)


def fill(site: Site, target: View, item: Item) -> None:
    """Store an item that does not overlap the target."""
    for place, (value,) in sweep(site, target.shape, [item], target):
        site.code.store(place.address(target), 0, CAST.emit([value], target.dtype).splat(place.lanes), place.mask)


def assign(site: Site, target: View, item: Item) -> None:
    """`target[...] = item`, for an array. If they overlap, it goes by way of a copy, as it does in NumPy."""
    code, ones = site.code, (1,) * (len(target.shape) - len(shape_of(item)))
    require_fit(site, shape_of(item), target.shape)
    hazards = [_is_hazard(site, target, view, _has_gather(item)) for view in parts_of(item, View)]
    overlaps = functools.reduce(operator.or_, hazards)
    is_itself = _is_in_step(site, target, item) if type(item) is View and not ones else site.truth(False)
    if not site.has_spares:
        site.require(~overlaps)
        with code.when(~is_itself):
            return fill(site, target, item)
    spare = site.allocate(target.dtype, target.shape, only_if=overlaps)
    strides = [
        mine if type(mine) is type(theirs) is int and mine == theirs else select(overlaps, code.word(mine), theirs)
        for mine, theirs in zip(spare.strides, target.strides, strict=True)
    ]
    first = target._replace(data=select(overlaps, spare.data, target.data), strides=tuple(strides))
    with code.when(~is_itself):  # which it is at the end of `x[1:] += y`
        fill(site, first, item)
    with code.when(overlaps, likely=False):
        fill(site, target, spare)


def _is_in_step(site: Site, target: View, view: View) -> Value:
    """Whether each element of the target is computed from itself."""
    if view.dtype != target.dtype or list(map(is_one, view.shape)) != list(map(is_one, target.shape)):
        return site.truth(False)
    pairs = zip(target.shape, target.strides, view.strides, strict=True)
    alike = [site.code.word(mine) == theirs for extent, mine, theirs in pairs if not is_one(extent)]
    return functools.reduce(operator.and_, alike, view.data == target.data)


def _is_hazard(site: Site, target: View, view: View, is_gathered: bool) -> Value:
    meets = may_overlap(site, target, view)
    return meets if is_gathered else meets & ~_is_in_step(site, target, view)


def may_overlap(site: Site, target: View, view: View) -> Value:
    (low, high), (other_low, other_high) = _span(site, target), _span(site, view)
    meets = (low < other_high) & (other_low < high)
    if len(target.shape) == 1 and type(target.strides[0]) is int:
        return meets
    return either(meets, lambda: _share_columns(site, target, view), lambda: meets)


def _share_columns(site: Site, target: View, view: View) -> Value:
    """False if their addresses differ modulo the length of the target's rows, as for a block and a column beside it."""
    period = larger(abs(site.code.word(target.strides[0])), 1)
    (low, high), (other_low, other_high) = _span(site, target, period), _span(site, view, period)
    gap = (other_low - low) % period
    gap = select(gap < 0, gap + period, gap)
    return (gap < high - low) | (gap + (other_high - other_low) > period)


def _span(site: Site, view: View, period: Value | None = None) -> tuple[Value, Value]:
    """The lowest address and the end, leaving out the axes whose steps are a `period` long."""
    strides = list(map(site.code.word, view.strides))
    strides = strides if period is None else [select(abs(each) == period, 0, each) for each in strides]
    moves = [stride * (extent - 1) for extent, stride in zip(view.shape, strides, strict=True)]
    low, high = (sum((pick(move, 0) for move in moves), view.data) for pick in (smaller, larger))
    return low, high + view.dtype.itemsize
