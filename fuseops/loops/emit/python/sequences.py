"""What a `for` loop goes through. Each such thing has a length, and an item at each position."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from fuseops.loops.emit.arrays import formulas, views
from fuseops.loops.emit.lessons import DeadEnd
from fuseops.loops.emit.python import containers, lists, members, records, strings, structs
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import (
    NONE,
    Capture,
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
    members_at,
    parts_of,
    type_of,
)
from fuseops.loops.front.instructions import pack
from fuseops.loops.front.iterators import GRIDS, cells, combinations, entries, flat, groups, products
from fuseops.scalar.value import Value, larger, select, smaller

MAX_KINDS, MAX_KEYS = 4, 8
"""The code after a choice among items is compiled for each type, and for each object or key of a dict."""

MAX_END = 1 << 62
"""A range that reaches further is left to Python, so that its length fits a word."""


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


ONE_SHOT = (enumerate, zip, reversed, itertools.count, groups, entries, *GRIDS)
"""The makers of what can be gone through only once, and so only by the `for` statement that makes it."""


def make_range(site: Site, *args: Item) -> Compound:
    ends = [views.index_of(site, arg) for arg in args]
    start, stop, step = ([site.code.word(0)] * (len(ends) == 1) + ends + [site.code.word(1)])[:3]
    for end in ends:
        site.require(site.is_small(end) or abs(end).view("u8") < MAX_END)
    site.require(bool(step.literal) or step != 0)
    return Compound(range, tuple(map(site.integer, (start, stop, step))))


def opened(site: Site, item: Item) -> Item:
    """Something to go through, in the form that `length` and `item_at` take. A list stays one: a gap may change it."""
    if structs.is_dict(site, item := site.open(item)):
        return Compound(entries, (item, Static("keys")))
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
        case _ if strings.is_string(item):
            return strings.length(site, item)
        case View(shape=shape):
            return site.code.word(shape[0])
        case Compound(maker, parts) if maker is pack:
            return site.code.word(len(parts))
        case Compound(maker, (_, _, Number(count), _)) if maker is members_at:
            return count
        case Compound(maker, parts) if maker is range:
            return views.count_steps(*parts_of(parts, Value))
        case Compound(maker) if maker in GRIDS:
            return views.size_of(site, _extents(site, item))
        case Compound(maker, (grid,)) if maker is groups:
            return _levels(site, grid)[0]
        case Compound(maker, (mapping, _)) if maker is entries:
            return site.code.word(len(structs.keywords_in(site, mapping)))
        case Compound(maker) if maker is itertools.count:
            return site.code.word(MAX_END)  # which would take a century
        case Compound(maker, parts) if maker is zip:
            return functools.reduce(smaller, [length(site, part) for part in parts])
        case Compound(maker, parts) if maker is enumerate or maker is reversed:
            return length(site, parts[0])
        case _:
            raise NotCompiled(f"it goes through {describe(item)}")


def item_at(site: Site, item: Item, index: Value) -> Item | Choice:
    """The item at a position that is in bounds."""
    if lists.is_list(site, item := site.open(item)):
        if held := members.list_of(site, item, may_begin=index.literal is None):
            return members.at(site, held, index)
        containers.find_for(site, item, site.integer(index))
        if lists.has_many_arrays(site, item):
            return lists.item_at(site, item, index)
    match item := spread(site, item):
        case _ if lists.is_list(site, item):
            return lists.item_at(site, item, index)
        case _ if strings.is_string(item):
            return strings.item_at(site, item, index)
        case View(shape=shape, strides=strides):
            row = item._replace(shape=shape[1:], strides=strides[1:], is_whole=False)
            return views.element_or_view(site, row, index * strides[0])
        case Compound(maker, parts) if maker is pack:
            return _one_of(site, parts, index)
        case Compound(maker, (Capture() as items, Number(first), _, Number(step))) if maker is members_at:
            return members.at(site, items, first + index * step)
        case Compound(maker, (Number(start), _, Number(step))) if maker is range:
            return site.integer(start + index * step)
        case Compound(maker) if maker in GRIDS:
            indices: list[Value] = []
            for extent in _extents(site, item)[:0:-1]:
                indices.insert(0, index % extent)
                index //= extent
            return _descend(site, item, [index, *indices])
        case Compound(maker, (grid,)) if maker is groups:
            return _descend(site, grid, [index])
        case Compound(maker, (mapping, Static(view))) if maker is entries:
            pairs = [(Static(key), value) for key, value in structs.keywords_in(site, mapping).items()]
            options = [Compound(pack, x) if view == "items" else x[view == "values"] for x in pairs]
            return _one_of(site, options, index, MAX_KEYS)
        case Compound(maker, (Number(start),)) if maker is itertools.count:
            return site.integer(start + index)
        case Compound(maker, parts) if maker is zip:
            return combined(pack, [item_at(site, part, index) for part in parts])
        case Compound(maker, (source, Number(start))) if maker is enumerate:
            return combined(pack, [site.integer(start + index), item_at(site, source, index)])
        case Compound(maker, (source,)) if maker is reversed:
            return item_at(site, source, length(site, source) - 1 - index)
        case _:
            raise NotCompiled(f"it goes through {describe(item)}")


def in_groups(site: Site, source: Item) -> Compound:
    """`iterators.groups`."""
    is_deep = type(source) is Compound and source.maker in GRIDS and len(_levels(site, source)) > 1
    return Compound(groups if is_deep else pack, (source,))


def _levels(site: Site, grid: Item) -> list[Value]:
    """The rounds of each of the loops that would go through a grid. Those of a combination's inner loops are fewer."""
    match grid:
        case Compound(maker, (_, *factors)) if maker is products:
            return [length(site, each) for each in factors]
        case Compound(maker, (_, Number(start), *pools)) if maker is combinations:
            return [larger(length(site, each) - start, 0) for each in pools]
        case Compound(_, (*_, View(shape=shape))):
            return list(map(site.code.word, shape))
    raise NotCompiled("it goes through an iterator of Python's")


def _extents(site: Site, grid: Compound) -> list[Value]:
    if len(levels := _levels(site, grid)) > 1 and grid.maker is combinations:
        raise NotCompiled("it passes combinations on, and does not just go through them")
    if not levels:
        raise NotCompiled("it goes through an iterator of Python's")
    return levels


def _descend(site: Site, grid: Item | Choice, indices: Sequence[Value]) -> Item | Choice:
    """What is left of a grid in some rounds of its outer loops. After the last, that is an item."""
    if not indices:
        return grid
    if isinstance(grid, Choice):
        return Choice(grid.condition, *(_descend(site, side, indices) for side in grid[1:]))
    assert type(grid) is Compound
    maker, index, is_last = grid.maker, indices[0], len(_levels(site, grid)) == 1
    rest: list[Item | Choice]
    match grid.parts:
        case (array,):
            row = item_at(site, array, index)
            return _descend(site, row if is_last else combined(flat, [row]), indices[1:])
        case _, array if maker is cells:
            picked, rest = site.integer(index), [item_at(site, array, index)]
        case _, Number(start), pool, *pools if maker is combinations:
            picked, rest = item_at(site, pool, start + index), [site.integer(start + index + 1), *pools]  # type: ignore[assignment]
        case _:
            picked, rest = item_at(site, grid.parts[1], index), [*grid.parts[2:]]  # type: ignore[assignment]
    prefix = combined(pack, [*grid.parts[0].parts, picked])  # type: ignore[union-attr]
    if is_last:
        return combined(pack, [prefix, *rest]) if maker is cells else prefix
    return _descend(site, combined(maker, [prefix, *rest]), indices[1:])


def sliced(site: Site, item: Item, key: Compound) -> Item:
    """A slice of a range, or one of a tuple with constant ends."""
    if held := members.list_of(site, item):
        return members.sliced(site, held, key, length(site, held))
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


def _one_of(site: Site, parts: Sequence[Item], index: Value, most: int = MAX_KINDS) -> Item | Choice:
    def deeply_opened(item: Item) -> Item:
        item = site.open_to_keep(item)
        if type(item) is not Compound or strings.is_varying(item):
            return item
        return item._replace(parts=tuple(map(deeply_opened, item.parts)))

    if not parts:
        raise DeadEnd
    found: dict[Item, tuple[Value, Item]] = {}
    for number, option in enumerate(map(deeply_opened, parts)):
        is_this, values = index == number, parts_of(option, Value)
        holds, chosen = found.setdefault(type_of(option), (is_this, option))
        if chosen is not option:
            chosen = mapped(chosen, Value, lambda old: select(is_this, next(values), old))  # noqa: B023
        found[type_of(option)] = holds | is_this, chosen
    if len(found) > most:
        raise NotCompiled(f"it picks among more than {most} lists or other objects, or items of as many types")
    return records.first_of(site, list(found.values()))[1]
