"""Sorts and medians of a vector in a loop. It calls NumPy's own sort."""

from __future__ import annotations

import numpy as np

from fuseops.codegen.code import Address
from fuseops.cpu.runtime import capi
from fuseops.loops.emit.arrays import statements, views
from fuseops.loops.emit.arrays.terms import dtype_of, shape_of
from fuseops.loops.emit.rules import assembly
from fuseops.loops.emit.rules.arguments import coerced
from fuseops.loops.emit.rules.arrays import METHODS, flattened
from fuseops.loops.emit.rules.functions import Rule
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Choice, Item, NotCompiled, View


def _copy(site: Site, a: Item, most_axes: int = 1) -> View:
    """All the elements, as a new vector."""
    given = coerced(site, a)
    if len(shape_of(given)) > most_axes or dtype_of(given).kind == "c":
        raise NotCompiled("it sorts the rows of a matrix, or complex numbers")
    return flattened(site, given)


def _order(site: Site, vector: View, *indices: View) -> None:
    """Sort a vector, or its indices."""
    function = Address(capi.sort_function(vector.dtype, bool(indices), False))
    code = statements.here(site, vector.shape)
    site.require(code.invoke(function, vector.data, *(x.data for x in indices), vector.shape[0], 0).astype("i4") >= 0)


def _sort(site: Site, a: Item) -> View:
    _order(site, vector := _copy(site, a))
    return vector


def _argsort(site: Site, a: Item) -> View:
    vector = _copy(site, a)
    _order(site, vector, indices := assembly.arange(site, site.integer(vector.shape[0])))
    return indices


def _median(site: Site, a: Item) -> Item | Choice:
    _order(site, vector := _copy(site, a, most_axes=3))
    site.require((count := site.code.word(vector.shape[0])) > 0)
    last = site.code.load(vector.data, (count - 1) * vector.dtype.itemsize, vector.dtype)
    width = 2 - count % 2  # a NaN is sorted to the end, and is then the median
    middle = views.part(vector, 0, (last == last).choose((count - 1) // 2, count - width), width)
    return METHODS["mean"](site, middle)


FUNCTIONS: dict[object, Rule] = {np.sort: _sort, np.argsort: _argsort, np.median: _median}
