"""Adds terms at arrays of indices in a loop, as `bincount` and `np.add.at` do."""

from __future__ import annotations

import functools

import numpy as np

from fuseops.loops.emit import indexing
from fuseops.loops.emit.arrays import formulas, picks, reductions, views
from fuseops.loops.emit.arrays.terms import dtype_of, shape_of
from fuseops.loops.emit.python import texts
from fuseops.loops.emit.rules.arguments import coerced, is_none
from fuseops.loops.emit.rules.functions import Rule
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, INT, NONE, Compound, Item, NotCompiled, Number, View
from fuseops.loops.front.instructions import pack
from fuseops.scalar.table import OPS
from fuseops.scalar.value import BOOL, larger

_UPDATES = (np.add, np.subtract, np.multiply, np.maximum, np.minimum)


def _bincount(site: Site, x: Item, /, weights: Item = NONE, minlength: Item | None = None) -> View:
    if site.outer or len(shape_of(x)) != 1 or dtype_of(x) == BOOL or not np.can_cast(dtype_of(x), INT):
        raise NotCompiled("it counts something other than a vector of integers, or does so in a nest")
    code, indices = site.code, formulas.as_view(site, x)
    if not is_none(weights):
        if len(shape_of(weights)) != 1:
            raise NotCompiled("it counts with weights that are no vector")
        site.require(code.word(shape_of(weights)[0]) == indices.shape[0])
    least = code.word(0) if minlength is None else views.index_of(site, minlength)
    low, high = (reductions.reduce(site, each, indices).value.astype(INT) for each in (np.minimum, np.maximum))
    site.require((least >= 0) & (low >= 0) & (high < 1 << 62))
    result = site.allocate(INT if is_none(weights) else FLOAT, [larger(high + 1, least)])
    formulas.fill(site, result, Number(code.constant(0, result.dtype), False))
    found = picks.Picks(result, [indices], indices.shape, False)
    picks.scatter(site, found, site.integer(1) if is_none(weights) else weights, OPS["add"], are_checked=True)
    return result


def at(ufunc: np.ufunc, site: Site, a: Item, key: Item, b: Item, /) -> Item:
    """That method of a ufunc."""
    target = formulas.as_view(site, a)
    if ufunc not in _UPDATES or target.dtype == BOOL or np.result_type(target.dtype, dtype_of(b)) != target.dtype:
        raise NotCompiled("it calls `at` of another ufunc, or with terms of a wider dtype")
    texts.require_none_waiting(site)
    indexing.before_write(site, target)
    if not (found := indexing.picks_of(site, target, key)):
        raise NotCompiled("it calls `at` with something other than integers for the first axes, or does so in a nest")
    if len(shape_of(b)) > len(found.shape) + len(found.part_shape):  # which only an assignment allows
        raise NotCompiled("it calls `at` with terms that have too many axes")
    picks.scatter(site, found, b, OPS[ufunc.__name__])
    return NONE


def _open_mesh(site: Site, /, *vectors: Item) -> Item:
    found = [formulas.as_view(site, coerced(site, each)) for each in vectors]
    if any(len(each.shape) > 1 or each.dtype.kind not in "iu" for each in found):
        raise NotCompiled("it makes a mesh from something other than vectors of integers")
    for each in found:
        site.require(site.code.word(each.shape[0]) > 0)
    axes = [[*[0] * axis, *range(axis + 1, len(found))] for axis in range(len(found))]
    return Compound(pack, tuple(functools.reduce(views.with_axis, *pair) for pair in zip(axes, found, strict=True)))


FUNCTIONS: dict[object, Rule] = {np.bincount: _bincount, np.ix_: _open_mesh}
