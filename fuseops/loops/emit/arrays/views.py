"""Indexing, with NumPy's rules for negative indices and for slices that reach past an end."""

from __future__ import annotations

import functools
import operator
from collections.abc import Sequence
from typing import Any

from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import INT, Compound, Extent, Item, NotCompiled, Number, Static, View, describe
from fuseops.loops.front.instructions import pack
from fuseops.scalar.value import BOOL, DType, Value, larger, select, smaller

MAX_STEP = 1 << 31
"""A slice with a longer step is left to NumPy, so that no stride overflows."""


def is_one(extent: Extent) -> bool:
    return type(extent) is int and extent == 1


def size_of(site: Site, shape: Sequence[Extent]) -> Value:
    return functools.reduce(operator.mul, shape, site.code.word(1))


def c_strides(site: Site, dtype: DType, shape: Sequence[Extent]) -> tuple[Extent, ...]:
    return *(size_of(site, shape[axis:]) * dtype.itemsize for axis in range(1, len(shape))), dtype.itemsize


def index_of(site: Site, item: Item) -> Value:
    """What `operator.index` gives, as a word."""
    item = site.open(item)
    if type(item) is not Number or item.value.dtype.kind not in "iu":
        raise NotCompiled(f"it uses {describe(item)} that is no integer as an index or a count")
    site.require(arithmetic.fits(item.value, INT))
    return arithmetic.converted(item, INT)


def position(site: Site, index: Value, extent: Extent, may_branch: bool = False) -> Value:
    """An index from 0, which is in bounds. A branch is faster, but hides that two positions are the same."""
    limit = site.code.word(extent)
    if (found := site.position_in(limit + index if (index.literal or 0) < 0 else index, extent)) is not None:
        return found
    if may_branch and index.literal is None and not site.outer:
        return site.seldom_negative(index, limit)
    wrapped = select(index < 0, index + limit, index)
    site.require(wrapped.view("u8") < limit.view("u8"))
    return wrapped


def items_of(site: Site, key: Item) -> list[Item]:
    key = site.open(key)
    return list(map(site.open, key.parts)) if type(key) is Compound and key.maker is pack else [key]


def window(site: Site, view: View, items: Sequence[Item]) -> tuple[View, Value]:
    """`view[items]`, for integers, slices, None and `...`. It has no axes if that is one element.

    The offset is still to be added to its address. LLVM can follow an element's address only if those two stay apart.
    """
    used = sum(type(item) is not Static for item in items)
    ellipses = [index for index, item in enumerate(items) if type(item) is Static and item.value is ...]
    if used > len(view.shape) or len(ellipses) > 1 or (ellipses and used == len(view.shape)):
        raise NotCompiled("it indexes an array with more indices than that needs")
    axes, offset = list(zip(view.shape, view.strides, strict=True)), site.code.word(0)
    kept: list[tuple[Extent, Extent]] = []
    is_element = list(map(type, items)) == [Number] * len(axes)
    for item in items:
        if type(item) is Static and item.value is None:
            kept.append((1, 0))
        elif type(item) is Static and item.value is ...:
            kept += [axes.pop(0) for _ in range(len(view.shape) - used)]
        elif type(item) is Compound and item.maker is slice:
            extent, stride = axes.pop(0)
            start, extent, step = slice_of(site, item, extent)
            kept.append((extent, stride if is_one(step) else stride * step))
            offset += start * stride
        elif type(item) is Number and item.value.dtype != BOOL:
            extent, stride = axes.pop(0)
            offset += position(site, index_of(site, item), extent, is_element) * stride
        else:
            raise NotCompiled(f"it indexes an array with {describe(item)}")
    shape, strides = (tuple(axis[part] for axis in (*kept, *axes)) for part in (0, 1))
    return view._replace(shape=shape, strides=strides, is_whole=False), offset


def element_or_view(site: Site, view: View, offset: Value) -> Item:
    if view.shape:
        return view._replace(data=view.data + offset)
    site.wait()
    return Number(site.code.load(view.data, offset, view.dtype), False)


def transposed(view: View) -> View:
    is_by_columns = len(view.shape) == 2 and not view.is_ordered and type(view.strides[0]) is int
    is_ordered = is_by_columns or sum(not is_one(extent) for extent in view.shape) < 2
    return view._replace(shape=view.shape[::-1], strides=view.strides[::-1], is_whole=False, is_ordered=is_ordered)


def as_transposed_matrix(view: View) -> View:
    """A vector is taken for a row."""
    return transposed(view if len(view.shape) == 2 else with_axis(view, 0))


def with_axis(view: View, axis: int) -> View:
    """With a new axis of length 1."""
    shape, strides = ((*part[:axis], new, *part[axis:]) for part, new in ((view.shape, 1), (view.strides, 0)))
    return view._replace(shape=shape, strides=strides, is_whole=False)


def part(view: View, axis: int, start: Extent, count: Extent, step: int = 1) -> View:
    """Some positions along an axis, which are in bounds."""
    shape, strides = list(view.shape), list(view.strides)
    data, shape[axis] = view.data + start * strides[axis], count
    strides[axis] = strides[axis] if step == 1 else strides[axis] * step
    return view._replace(data=data, shape=tuple(shape), strides=tuple(strides), is_whole=False)


def without_axis(new: View, axis: int) -> View:
    """A new array in C order, without an axis of length 1."""
    shape, strides = ((*part[:axis], *part[axis + 1 :]) for part in (new.shape, new.strides))
    return new._replace(shape=shape, strides=(*strides[:-1], new.dtype.itemsize))


def slice_of(site: Site, item: Compound, extent: Extent) -> tuple[Extent, Extent, Extent]:
    """The first index, the count and the step."""
    parts = map(site.open, item.parts)
    start, stop, step = (None if type(x) is Static and x.value is None else index_of(site, x) for x in parts)
    if start is None and stop is None and step is None:
        return 0, extent, 1
    literals: list[Any] = [x if x is None else x.literal for x in (start, stop, step)]
    if (
        type(extent) is int
        and extent > 1
        and literals[2] != 0
        and literals.count(None) == sum(x is None for x in (start, stop, step))
    ):
        picked = range(extent)[slice(*literals)]
        if picked:
            return picked.start, len(picked), picked.step
    length = site.code.word(extent)
    if step is None and (only := _only_index(site, start, stop)) is not None:
        site.require((first := only + length if (only.literal or 0) < 0 else only).view("u8") < length.view("u8"))
        return first, 1, 1

    def clipped(end: Value, low: Value, high: Value) -> Value:
        if end.literal is not None:
            return larger(end + length, low) if end.literal < 0 else smaller(end, high)
        return smaller(larger(select(end < 0, end + length, end), low), high)

    zero = site.code.word(0)
    if step is None:
        first, last = (
            default if x is None else clipped(x, zero, length) for x, default in ((start, zero), (stop, length))
        )
        count = larger(last - first, 0)
        return select(count > 0, first, 0), count, 1
    site.require((step != 0) & (abs(step).view("u8") < MAX_STEP))
    low, high = select(step < 0, -1, zero), select(step < 0, length - 1, length)
    first = select(step < 0, high, low) if start is None else clipped(start, low, high)
    last = select(step < 0, low, high) if stop is None else clipped(stop, low, high)
    count = count_steps(first, last, step)
    return select(count > 0, first, 0), count, -1 if step.literal == -1 else step


def _only_index(site: Site, start: Value | None, stop: Value | None) -> Value | None:
    """That of a slice such as `i : i + 1`. Its length of 1 is made part of its type, so that it broadcasts."""
    start = site.code.word(0) if start is None else start
    if stop is None or stop.literal is not None:
        is_single = start.literal == -1 if stop is None else start.literal == (stop.literal or 0) - 1 != -1
    else:
        terms = stop.ir.operands if getattr(stop.ir, "opname", "") == "add" else []
        is_single = bool(terms) and terms[0] is start.ir and stop.like(terms[1]).literal == 1
    return start if is_single else None


def count_steps(start: Value, stop: Value, step: Value) -> Value:
    """The length of a range."""
    distance = select(step < 0, start - stop, stop - start)
    return select(distance > 0, ((distance - 1).view("u8") // abs(step).view("u8")).view(INT) + 1, 0)
