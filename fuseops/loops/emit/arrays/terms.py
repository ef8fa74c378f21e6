"""The terms of a *formula*: an expression on whole arrays or slices that is still to be computed."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np

from fuseops.loops.emit.arrays import views
from fuseops.loops.emit.arrays.views import is_one
from fuseops.loops.emit.values import Compound, Extent, Item, NotCompiled, Number, Tree, View, describe, mapped
from fuseops.scalar.complex.table import IMAG, REAL, for_operands
from fuseops.scalar.memory import GATHER
from fuseops.scalar.op import ScalarOp, Signature
from fuseops.scalar.value import DType, Value, select

Array: TypeAlias = View | Compound
Shape: TypeAlias = tuple[Extent, ...]


@dataclass(frozen=True)
class Elementwise:
    """The maker of a formula. Calling it does the same in NumPy."""

    op: ScalarOp
    signature: Signature
    numpy: Callable[..., object]

    def __call__(self, *operands: object) -> object:
        return self.numpy(*operands)

    @property
    def cost(self) -> int:
        return for_operands(self.op, self.signature.inputs).cost


@dataclass(frozen=True)
class Rolled:
    """The maker of a view that is rolled along some axes, which count from the last. No shift is past its extent."""

    axes: tuple[int, ...]

    def __call__(self, array: Any, *shifts: int) -> object:
        return np.roll(array, shifts, self.axes)


@dataclass(frozen=True)
class Vector:
    """The maker of a short vector that is held as its numbers. Those with one identity are the same array."""

    identity: int | None
    """None for a copy that is part of a formula."""

    def __call__(self, *elements: object) -> object:
        return np.array(elements)


def _from_start(index: Value, extent: Extent) -> Value:
    return select(index < 0, index + extent, index)


@dataclass(frozen=True)
class Take:
    """The maker of a formula that picks elements of a vector."""

    position: Callable[[Value, Extent], Value] = _from_start
    """Counts an index from 0. It checks it too, unless all have been checked."""

    def __call__(self, table: Any, indices: Any) -> Any:
        return table[indices]


def pick(array: Any, mask: Any) -> Any:
    """The maker of the elements that a mask picks. They are no array until they are gathered, which counts them."""
    return array[mask]


def is_picked(item: object) -> bool:
    return type(item) is Compound and item.maker is pick


def is_formula(item: object) -> bool:
    return type(item) is Compound and (type(item.maker) in (Elementwise, Rolled, Take) or item.maker is pick)


def is_part(item: Item) -> bool:
    """Whether this is the `.real` or the `.imag` of an array in memory. NumPy's would be a view."""
    is_of_op = type(item) is Compound and type(item.maker) is Elementwise and item.maker.op in (REAL, IMAG)
    return is_of_op and not is_formula(item.parts[0])  # type: ignore[union-attr]


def is_vector(item: object) -> bool:
    return type(item) is Compound and type(item.maker) is Vector


def is_array(item: object) -> bool:
    return type(item) is View or (is_formula(item) and not is_picked(item)) or is_vector(item)


def dtype_of(item: Item) -> DType:
    match item:
        case Number(value):
            return value.dtype
        case View(dtype):
            return dtype
        case Compound(Elementwise(_, signature)):
            return signature.output
        case Compound(_, (source, *_)) if is_array(item):
            return dtype_of(source)
        case _:
            raise NotCompiled(f"it computes with {describe(item)}")


def shape_of(item: Item) -> Shape:
    if type(item) is View:
        return item.shape
    if type(item) is not Compound:
        return ()
    if is_vector(item):
        return (len(item.parts),)
    return broadcast([shape_of(part) for part in (item.parts[1:] if type(item.maker) is Take else item.parts)])


def broadcast(shapes: Sequence[Shape]) -> Shape:
    """The shape that some fit, with the extents that are known now."""
    axes = range(-max(map(len, shapes), default=0), 0)
    options = ([shape[axis] for shape in shapes if len(shape) >= -axis and not is_one(shape[axis])] for axis in axes)
    return tuple(min(each, key=lambda extent: type(extent) is not int, default=1) for each in options)


def reads(item: Item) -> Iterator[tuple[View, set[int]]]:
    """Each view in it, with the axes along which an element may be made from one at another index."""
    match item:
        case View():
            yield item, set()
        case Compound(Rolled(axes), (View() as view, *_)):
            yield view, set(axes)
        case Compound(Take(), (View() as table, indices)):
            yield table, {-1}
            yield from reads(indices)
        case Compound(_, parts):
            for part in parts:
                yield from reads(part)


def has_gather(item: Item) -> bool:
    return type(item) is Compound and (type(item.maker) is Take or any(map(has_gather, item.parts)))


def is_ordered(item: Item) -> bool:
    """Whether NumPy would make its result in C order. One operand with all the axes in that order is enough."""
    rank = _long_axes(item)
    if rank < 2 or type(item) is not Compound:
        return rank < 2 or (type(item) is View and item.is_ordered)
    return all(map(is_ordered, item.parts)) or any(_long_axes(x) == rank and is_ordered(x) for x in item.parts)


def _long_axes(item: Item) -> int:
    return sum(not is_one(extent) for extent in shape_of(item))


def is_in_place(item: Item, with_vectors: bool = False) -> bool:
    """Whether each element comes from those of its views at the same place, whatever the shape."""
    if type(item) is not Compound or (with_vectors and is_vector(item)):
        return True
    return type(item.maker) is Elementwise and all(is_in_place(part, with_vectors) for part in item.parts)


def transposed(item: Array) -> Array | None:
    """A matrix's transpose, if that is the same formula on the transposes of its views."""
    if len(shape_of(item)) != 2 or not is_in_place(item):
        return None
    return mapped(item, View, views.as_transposed_matrix)


def without_column(item: Tree) -> Tree:
    """Items of shape (n, 1) as vectors, which can be swept in lanes. Any others stay as they are."""
    items: Any = item if type(item) is tuple else (item,)
    shape = broadcast(list(map(shape_of, items)))
    if len(shape) != 2 or not is_one(shape[1]) or not all(map(is_in_place, items)):
        return item
    return mapped(item, View, lambda view: view._replace(shape=view.shape[:1], strides=view.strides[:1]))


def seams_of(item: Item) -> Iterator[Value]:
    """The indices along a row at which a rolled view wraps around."""
    match item:
        case Compound(Rolled(axes), (_, *shifts)):
            yield from (x.value for axis, x in zip(axes, shifts, strict=True) if axis == -1 and type(x) is Number)
        case Compound(_, parts):
            for part in parts:
                yield from seams_of(part)


def cost_of(item: Item) -> int:
    """That of its ops on an element."""
    if type(item) is not Compound or is_vector(item):
        return 0
    own = GATHER.cost if type(item.maker) is Take else item.maker.cost if type(item.maker) is Elementwise else 0
    return own + sum(map(cost_of, item.parts))
