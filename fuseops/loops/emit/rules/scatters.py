"""Adds terms at a vector of indices in a loop, as `bincount` and `np.add.at` do."""

from __future__ import annotations

import numpy as np

from fuseops.loops.emit import arithmetic, indexing
from fuseops.loops.emit.arrays import formulas, reductions, statements, sweeps, views
from fuseops.loops.emit.arrays.terms import Take, dtype_of, is_array, shape_of
from fuseops.loops.emit.rules.arguments import is_none
from fuseops.loops.emit.rules.functions import Rule
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, INT, NONE, Item, NotCompiled, Number, View
from fuseops.scalar.table import OPS
from fuseops.scalar.value import BOOL, larger


def _indices(site: Site, key: Item) -> View:
    if site.outer or len(shape_of(key)) != 1 or dtype_of(key) == BOOL or not np.can_cast(dtype_of(key), INT):
        raise NotCompiled("it adds at something other than a vector of integers, or does so in a nest")
    return formulas.computed(site, key)  # type: ignore[arg-type]


def _terms(site: Site, item: Item, indices: View) -> Item:
    """One for each index. They are a copy, like the indices, so that no write reaches them."""
    if not is_array(item):
        return item
    if len(shape_of(item)) != 1:
        raise NotCompiled("it adds terms that are no vector")
    site.require(site.code.word(shape_of(item)[0]) == indices.shape[0])
    return formulas.computed(site, item)  # type: ignore[arg-type]


def _scatter(site: Site, target: View, indices: View, terms: Item) -> None:
    code = statements.here(site, indices.shape)
    for place in sweeps.sweep(code, indices.shape, 1, [indices]):
        offset = Take().position(place.load(code, indices).astype(INT), target.shape[0]) * target.strides[0]
        term = arithmetic.cast(sweeps.element(code, terms, place), target.dtype)
        total = arithmetic.emit(OPS["add"], [code.load(target.data, offset, target.dtype), term], target.dtype)
        code.store(target.data, offset, total)


def _bincount(site: Site, x: Item, /, weights: Item = NONE, minlength: Item | None = None) -> View:
    code, indices = site.code, _indices(site, x)
    if not (is_none(weights) or is_array(weights)):
        raise NotCompiled("it counts with weights that are no array")
    terms = site.integer(1) if is_none(weights) else _terms(site, weights, indices)
    least = code.word(0) if minlength is None else views.index_of(site, minlength)
    low, high = (reductions.reduce(site, each, indices).value.astype(INT) for each in (np.minimum, np.maximum))
    site.require((least >= 0) & (low >= 0) & (high < 1 << 62))
    result = site.allocate(INT if is_none(weights) else FLOAT, [larger(high + 1, least)])
    formulas.fill(site, result, Number(code.constant(0, result.dtype), False))
    _scatter(site, result, indices, terms)
    return result


def add_at(site: Site, a: Item, key: Item, b: Item, /) -> Item:
    target, indices = formulas.as_view(site, a), _indices(site, key)
    if len(target.shape) != 1 or np.result_type(target.dtype, dtype_of(b)) != target.dtype:
        raise NotCompiled("it adds at the rows of a matrix, or adds terms of a wider dtype")
    terms = _terms(site, b, indices)
    formulas.gather(site, target, indices)  # which checks them
    indexing.before_write(site, target)
    _scatter(site, target, indices, terms)
    return NONE


FUNCTIONS: dict[object, Rule] = {np.bincount: _bincount}
