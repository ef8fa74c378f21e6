"""The check that a case of a batch gives a result like the others, in Python and as a rule."""

from __future__ import annotations

from typing import Any

import numpy as np

from fuseops.loops.emit.arrays.terms import dtype_of, is_array, shape_of
from fuseops.loops.emit.rules.functions import Rule, number, scalar
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Item, NotCompiled


def fitting(result: Any, stack: Any, index: int) -> Any:
    """The result. Raises unless it can be an element of the stack as it is."""
    if np.shape(result) != stack.shape[1:]:
        shapes = sorted([np.shape(result), stack.shape[1:]])
        raise ValueError(f"vmap needs results of one shape, but the cases give {shapes}")
    return np.asarray(result).astype(stack.dtype, casting="safe") if type(result) is not int else result


def _fitting(site: Site, result: Item, stack: Item, index: Item, /) -> Item:
    result = result if is_array(result) else scalar(result)
    if (dtype := np.result_type(dtype_of(result), dtype_of(stack))) != dtype_of(stack):
        error = NotCompiled(f"a result needs {dtype}")
        error.wider = int(number(index).value.literal or 0), dtype
        raise error
    shape, wanted = shape_of(result), shape_of(stack)[1:]
    if len(shape) != len(wanted):
        raise NotCompiled("its results have different numbers of axes")
    for extent, other in zip(shape, wanted, strict=True):
        site.require(extent is other or site.code.word(extent) == other)
    return result


FUNCTIONS: dict[object, Rule] = {fitting: _fitting}
