"""The functions of `itertools` and of NumPy that make something for a `for` loop to go through."""

from __future__ import annotations

import itertools

import numpy as np

from fuseops.loops.emit.arrays import formulas, views
from fuseops.loops.emit.python import members, sequences, strings
from fuseops.loops.emit.rules.arguments import constant
from fuseops.loops.emit.rules.functions import Rule, array
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import NONE, Compound, Item, NotCompiled, View, describe, members_at
from fuseops.loops.front import iterators
from fuseops.loops.front.instructions import pack

MAX_LEVELS = 8
"""The most items in a tuple of a product or a combination."""

_NO_PREFIX = Compound(pack, ())


def _pool(site: Site, item: Item) -> Item:
    """`itertools` takes all the items at once, so later changes do not show. They do in the rows of a matrix."""
    if held := members.list_of(site, item, may_begin=True):
        return members.sliced(site, held, Compound(slice, (NONE,) * 3), sequences.length(site, held))
    if type(item := sequences.spread(site, item)) is View:
        return item if len(item.shape) > 1 else formulas.as_view(site, formulas.copied(site, item))
    if not (strings.is_string(item) or (type(item) is Compound and item.maker in (pack, range, members_at))):
        raise NotCompiled(f"it passes {describe(item)} to itertools")
    return item


def _copies(site: Site, pools: list[Item], count: Item | None) -> list[Item]:
    if not 0 < len(pools) * (times := 1 if count is None else constant(count)) <= MAX_LEVELS:
        raise NotCompiled("it asks itertools for tuples of no items, or of many")
    for each in pools:  # so that the count of tuples fits a word
        site.require(sequences.length(site, each) < 1 << 62 // (len(pools) * times))
    return pools * times


def _product(site: Site, /, *factors: Item, repeat: Item | None = None) -> Compound:
    return Compound(iterators.products, (_NO_PREFIX, *_copies(site, [_pool(site, x) for x in factors], repeat)))


def _combinations(site: Site, iterable: Item, r: Item) -> Compound:
    return Compound(iterators.combinations, (_NO_PREFIX, site.integer(0), *_copies(site, [_pool(site, iterable)], r)))


def _ndindex(site: Site, first: Item, /, *rest: Item) -> Compound:
    extents = [first, *rest] if rest else views.items_of(site, first)
    for extent in extents:
        site.require(views.index_of(site, extent) >= 0)
    return _product(site, *(sequences.make_range(site, extent) for extent in extents))


def _count(site: Site, start: Item | None = None) -> Compound:
    first = site.code.word(0) if start is None else views.index_of(site, start)
    site.require(abs(first).view("u8") < sequences.MAX_END)
    site.require(start is None or start.is_python)  # type: ignore[union-attr]
    return Compound(itertools.count, (site.integer(first),))


FUNCTIONS: dict[object, Rule] = {
    itertools.product: _product,
    itertools.combinations: _combinations,
    itertools.count: _count,
    np.ndindex: _ndindex,
    np.ndenumerate: lambda site, a, /: Compound(iterators.cells, (_NO_PREFIX, formulas.as_view(site, array(a)))),
}
