"""Reads the arguments of NumPy's functions in a loop."""

from __future__ import annotations

import numpy as np

from fuseops.loops.emit.arrays.terms import Array, dtype_of, is_array, shape_of
from fuseops.loops.emit.python import lists
from fuseops.loops.emit.rules import functions
from fuseops.loops.emit.rules.functions import array, number
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Item, NotCompiled, Number, Static
from fuseops.scalar.table import OPS


def constant(item: Item) -> int:
    if (literal := number(item).value.literal) is None or dtype_of(item).kind == "f":
        raise NotCompiled("it passes an axis or an option that is not a constant")
    return int(literal)


def axis_among(rank: int, axis: Item) -> int:
    if not -rank <= (given := constant(axis)) < rank or dtype_of(axis).kind == "b":
        raise NotCompiled("it names an axis that the array does not have")
    return given % rank


def axis_of(a: Item, axis: Item) -> int:
    return axis_among(len(shape_of(array(a))), axis)


def is_none(item: Item) -> bool:
    return type(item) is Static and item.value is None


def option(item: Item, *known: str) -> str:
    if type(item) is not Static or type(item.value) is not str or item.value not in known:
        raise NotCompiled("it passes an option that does not compile")
    return item.value


def coerced(site: Site, item: Item) -> Array:
    """An array, or one made from a list or a tuple."""
    if type(item := site.open(item)) is Number:
        raise NotCompiled("it uses a number as an array")
    return array(item) if is_array(item) else lists.as_array(site, item)


def ufunc_of(site: Site, ufunc: np.ufunc, *args: Item) -> Item:
    return functions.apply_op(OPS[ufunc.__name__], ufunc, site, *args)
