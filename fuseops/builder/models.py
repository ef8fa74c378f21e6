"""Asks NumPy for the shape, dtype and memory order of a result, by calling it on miniatures of the operands."""

from __future__ import annotations

import math
from typing import Any, NamedTuple

import numpy as np

from fuseops.builder.builder import builder_of
from fuseops.builder.refusals import Unfused
from fuseops.graph.layout import Layout, Shape
from fuseops.graph.sizes.extent import assume, present
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy
from fuseops.scalar.value import DType

KEPT_EXTENT = 3
"""The longest axis that a miniature keeps. Longer ones become 4, 5, 6 and so on, and equal extents stay equal."""
MAX_ELEMENTS = 1 << 20
"""The most elements in a miniature. Only an array with many axes of different lengths has more."""


class Model(NamedTuple):
    """What NumPy's result on miniatures shows of the real one."""

    shape: Shape
    """Right only if each axis of the result is one of an operand."""
    dtype: DType
    order: list[int]
    is_scalar: bool

    def layout(self, shape: Shape | None = None) -> Layout:
        return Layout.dense(self.shape if shape is None else shape, self.dtype.itemsize, self.order)


def model(function: Function, *operands: Lazy) -> Model:
    """The Model of `function(*operands)`, from miniatures that hold zeros. It raises what the real call would."""
    long: dict[int, int] = {}  # by their present values: what suits extents that differ also suits equal ones
    shapes = [[_shortened(extent, long) for extent in x.proxy_layout.shape] for x in operands]
    real = dict(enumerate(long.values(), KEPT_EXTENT + 1))
    if math.prod(real) > MAX_ELEMENTS:
        raise Unfused("the arrays have too many axes")
    builder_of(operands[0]).note_size()
    result = function(*map(_miniature, operands, shapes))
    order = Layout(result.shape, result.strides).order()
    return Model(tuple(real.get(n, n) for n in result.shape), result.dtype, order, type(result) is not np.ndarray)


def _shortened(extent: int, long: dict[int, int]) -> int:
    if extent <= KEPT_EXTENT:
        return int(extent)
    assume(long.setdefault(value := present(extent), extent) == extent)
    return KEPT_EXTENT + 1 + list(long).index(value)


def _miniature(x: Lazy, shape: list[int]) -> Any:
    layout = x.proxy_layout
    stored = [extent if stride else min(extent, 1) for extent, stride in zip(shape, layout.strides, strict=True)]
    order = layout.order()
    zeros = np.zeros([stored[axis] for axis in order], x.dtype).transpose(np.argsort(order).tolist())
    return zeros if stored == shape else np.broadcast_to(zeros, shape)
