"""What a `for` loop goes through. Each such thing has a length, and an item at each position."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from fuseops.loops.emit import formulas, lists, records, views
from fuseops.loops.emit.lessons import DeadEnd
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    NONE,
    Choice,
    Compound,
    Item,
    NotCompiled,
    Number,
    Static,
    View,
    combined,
    describe,
    iterator,
    mapped,
    parts_of,
    type_of,
)
from fuseops.loops.front.instructions import pack
from fuseops.scalar.value import Value, select, smaller

MAX_KINDS = 4
"""The code after a choice among items is compiled for each type, and for each object."""

MAX_END = 1 << 62
"""A range that reaches further is left to Python, so that its length fits a word."""


def grid(*extents: int) -> Iterator[tuple[int, ...]]:
    return np.ndindex(*extents)


UNPROVED = Static(frozenset())


class Cursor(NamedTuple):
    """The parts of an iterator that has given some of its items. It goes in stretches, and this one ends at `stop`."""

    source: Item
    done: Number
    stop: Number
    length: Number
    proved: Static
    """The subscripts that need no checks in this stretch."""

    @classmethod
    def of(cls, item: Item) -> Cursor:
        assert type(item) is Compound
        return cls._make(item.parts)

    def ended(self) -> Cursor:
        return self._replace(stop=self.done)

    @property
    def item(self) -> Compound:
        return Compound(iterator, tuple(self))


ONE_SHOT = (enumerate, zip, reversed, grid)
"""The makers of what can be gone through only once, and so only by the `for` statement that makes it."""


def make_range(site: Site, *args: Item) -> Compound:
    ends = [views.index_of(site, arg) for arg in args]
    start, stop, step = ([site.code.word(0)] * (len(ends) == 1) + ends + [site.code.word(1)])[:3]
    for end in ends:
        site.require(site.is_small(end) or abs(end).view("u8") < MAX_END)
    site.require(bool(step.literal) or step != 0)
    return Compound(range, tuple(map(site.integer, (start, stop, step))))


def make_grid(site: Site, *args: Item) -> Compound:
    extents = [views.index_of(site, arg) for arg in (views.items_of(site, args[0]) if len(args) == 1 else args)]
    for extent in extents:
        site.require(extent.view("u8") < 1 << 62 // len(extents))
    return Compound(grid, tuple(map(site.integer, extents)))


def opened(site: Site, item: Item) -> Item:
    """Something to go through, in the form that `length` and `item_at` take. A list stays one: a gap may change it."""
    item = site.open(item)
    return formulas.as_view(site, item) if formulas.is_array(item) else item


def spread(site: Site, item: Item) -> Item:
    """The same, with a tuple for a list that is held as its items."""
    item = opened(site, item)
    items = lists.items_of(site, item) if lists.is_list(site, item) else None
    return item if items is None else Compound(pack, tuple(items))


def length(site: Site, item: Item) -> Value:
    match item := spread(site, item) if site.outer else item:
        case _ if lists.is_list(site, item):
            return lists.length(site, item)
        case View(shape=shape):
            return site.code.word(shape[0])
        case Compound(maker, parts) if maker is pack:
            return site.code.word(len(parts))
        case Compound(maker, parts) if maker is range:
            return views.count_steps(*parts_of(parts, Value))
        case Compound(maker, parts) if maker is grid:
            return views.size_of(site, list(parts_of(parts, Value)))
        case Compound(maker, parts) if maker is zip:
            return functools.reduce(smaller, [length(site, part) for part in parts])
        case Compound(maker, parts) if maker is enumerate or maker is reversed:
            return length(site, parts[0])
        case _:
            raise NotCompiled(f"it goes through {describe(item)}")


def item_at(site: Site, item: Item, index: Value) -> Item | Choice:
    """The item at a position that is in bounds."""
    match item := spread(site, item):
        case _ if lists.is_list(site, item):
            return lists.item_at(site, item, index)
        case View(shape=shape, strides=strides):
            row = item._replace(shape=shape[1:], strides=strides[1:], is_whole=False)
            return views.element_or_view(site, row, index * strides[0])
        case Compound(maker, parts) if maker is pack:
            return _one_of(site, parts, index)
        case Compound(maker, (Number(start), _, Number(step))) if maker is range:
            return site.integer(start + index * step)
        case Compound(maker, parts) if maker is grid:
            indices: list[Item] = []
            for extent in reversed(list(parts_of(parts, Value))):
                indices.insert(0, site.integer(index % extent))
                index //= extent
            return Compound(pack, tuple(indices))
        case Compound(maker, parts) if maker is zip:
            return combined(pack, [item_at(site, part, index) for part in parts])
        case Compound(maker, (source, Number(start))) if maker is enumerate:
            return combined(pack, [site.integer(start + index), item_at(site, source, index)])
        case Compound(maker, (source,)) if maker is reversed:
            return item_at(site, source, length(site, source) - 1 - index)
        case _:
            raise NotCompiled(f"it goes through {describe(item)}")


def sliced(site: Site, item: Item, key: Compound) -> Item:
    """A slice of a range, or one of a tuple with constant ends."""
    if type(item) is Compound and item.maker is range:
        (start, _, step), (first, count, stride) = parts_of(item, Value), views.slice_of(site, key, length(site, item))
        site.require(abs(step).view("u8") < views.MAX_STEP)
        return make_range(
            site, *map(site.integer, (start + first * step, start + (first + count * stride) * step, step * stride))
        )
    ends: list[Any] = [
        None if each == NONE else views.index_of(site, each).literal for each in map(site.open, key.parts)
    ]
    if not lists.is_tuple(item) or ends.count(None) != key.parts.count(NONE) or ends[2] == 0:
        raise NotCompiled(f"it slices {describe(item)}")
    return Compound(pack, item.parts[slice(*ends)])  # type: ignore[union-attr]


def _one_of(site: Site, parts: Sequence[Item], index: Value) -> Item | Choice:
    def deeply_opened(item: Item) -> Item:
        item = site.open_to_keep(item)
        return item._replace(parts=tuple(map(deeply_opened, item.parts))) if type(item) is Compound else item

    if not parts:
        raise DeadEnd
    found: dict[Item, tuple[Value, Item]] = {}
    for number, option in enumerate(map(deeply_opened, parts)):
        is_this, values = index == number, parts_of(option, Value)
        holds, chosen = found.setdefault(type_of(option), (is_this, option))
        if chosen is not option:
            chosen = mapped(chosen, Value, lambda old: select(is_this, next(values), old))  # noqa: B023
        found[type_of(option)] = holds | is_this, chosen
    if len(found) > MAX_KINDS:
        raise NotCompiled(f"it picks among more than {MAX_KINDS} lists or other objects, or items of as many types")
    return records.first_of(site, list(found.values()))[1]
