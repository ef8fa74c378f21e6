"""The matrix product that the CPU's register-blocked kernel computes. Only the lowering pass records it."""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple, NoReturn

import numpy as np

from fuseops.graph.layout import Shape
from fuseops.graph.primitives import absorbing
from fuseops.graph.primitives.primitive import Array, Primitive, copying
from fuseops.graph.primitives.products import matmul_shapes

MAX_AXES = 4
"""The most axes that one side of a matrix may have. The windows of a volume with channels have four."""


class Sides(NamedTuple):
    """How many of an operand's last axes number the rows of a matrix, and how many its columns."""

    rows: int
    columns: int

    def split(self, rank: int) -> tuple[range, range, range]:
        """The axes of the stack, of the rows and of the columns."""
        middle = rank - self.columns
        return range(middle - self.rows), range(middle - self.rows, middle), range(middle, rank)

    def joined(self, shape: Shape) -> Shape:
        """The shape with one axis for each side."""
        stack, *sides = self.split(len(shape))
        return (*shape[: len(stack)], *(math.prod(shape[axis] for axis in side) for side in sides))


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BlockedProduct(Primitive):
    """`matmul` of two operands as `reshape` would join their sides' axes, with no copy for that."""

    sides: tuple[Sides, Sides]
    absorbs: bool
    """Whether 0 times anything is 0."""


def _too_late(*arguments: object) -> NoReturn:
    raise AssertionError("a blocked product is made for the CPU, after all other passes that ask a primitive")


@functools.cache
def blocked_product(left: Sides, right: Sides, absorbs: bool) -> BlockedProduct:
    multiply: Callable[[Array, Array], Array] = absorbing.matmul if absorbs else np.matmul

    def product(a: Array, b: Array) -> Array:
        return multiply(a.reshape(left.joined(a.shape)), b.reshape(right.joined(b.shape)))

    return BlockedProduct(
        name="blocked_matmul",
        numpy=product,
        shapes=lambda a, b: matmul_shapes(left.joined(a), right.joined(b)),
        fails_with=None,
        cotangents=(_too_late, _too_late),
        batched=_too_late,
        on_cpu=copying(product),
        on_gpu=_too_late,
        sides=(left, right),
        absorbs=absorbs,
    )
