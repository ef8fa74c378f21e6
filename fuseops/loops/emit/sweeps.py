"""The loops that go through the elements of a formula, a vector at a time."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from fuseops.codegen.code import Code
from fuseops.graph.build import EXACT_POWERS
from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.terms import Elementwise, Rolled, Shape, Vector, cost_of, has_gather
from fuseops.loops.emit.values import INT, Compound, Extent, Item, NotCompiled, Number, View, describe, parts_of
from fuseops.loops.emit.views import is_one
from fuseops.scalar.flow import either
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import Value, select

Rows = tuple[Extent, Extent]
"""A range along the first axis."""

ALIGNED_VECTORS, ALIGNED_COSTS = 16, range(2, 20)
"""A row of so many vectors repays the masked step that aligns its stores, if the formula repays compiling that."""


@dataclass
class Place:
    """Where a sweep has got to. `mask` has the lanes that are inside the row, unless all are."""

    indices: list[Value]
    lanes: int
    mask: Value | None

    def address(self, view: View) -> Value:
        axes = zip(view.shape[::-1], view.strides[::-1], self.indices[::-1], strict=False)
        return sum((index * stride for extent, stride, index in reversed(list(axes)) if not is_one(extent)), view.data)


@contextlib.contextmanager
def each_row(code: Code, shape: Shape, rows: Rows | None = None) -> Iterator[tuple[list[Value], Value, Value]]:
    """Loops over all axes but the last. It gives their indices, and the range that is left."""
    ranges = [rows or (0, shape[0]), *((0, extent) for extent in shape[1:])]
    with contextlib.ExitStack() as loops:
        yield [loops.enter_context(code.count(*each)) for each in ranges[:-1]], *map(code.word, ranges[-1])  # type: ignore[misc]


def along_row(code: Code, outer: list[Value], start: Value, stop: Value, lanes: int) -> Iterator[Place]:
    """It yields inside each copy of the loop's body."""
    whole = start + (stop - start & -lanes)
    with code.count(start, whole, lanes) as index:
        yield Place([*outer, index], lanes, None)
    if lanes > 1:
        with code.when(whole < stop):
            yield Place([*outer, whole], lanes, code.first_lanes(stop - whole, lanes, 4))


def sweep(
    code: Code, shape: Shape, lanes: int, rows: Rows | None = None, aligned: View | None = None
) -> Iterator[Place]:
    """The whole vectors of a long row are aligned in one view."""
    with each_row(code, shape, rows) as (outer, start, stop):
        if aligned and lanes > 1:
            short = (-Place([*outer, start], lanes, None).address(aligned)).view("u8") // aligned.dtype.itemsize % lanes
            head = select(stop - start < ALIGNED_VECTORS * lanes, 0, short.view(INT))
            with code.when(head != 0):
                yield Place([*outer, start], lanes, code.first_lanes(head, lanes, 4))
            start += head
        yield from along_row(code, outer, start, stop, lanes)


def lanes_for(shape: Shape, items: Sequence[Item]) -> int:
    """A vector's worth, if every array's rows are adjacent or are broadcast."""
    found = list(parts_of(tuple(items), View))
    are_adjacent = all(
        is_one(x.shape[-1]) or (type(x.strides[-1]) is int and x.strides[-1] == x.dtype.itemsize) for x in found
    )
    if is_one(shape[-1]) or not found or not are_adjacent or any(map(has_gather, items)):
        return 1
    return found[0].data.emitter.machine.vector_bytes // max(4, *(view.dtype.itemsize for view in found))


def fill(code: Code, target: View, item: Item, rows: Rows | None = None, shape: Shape | None = None) -> None:
    """Store an item that does not overlap the target, unless in step with it."""
    shape = shape or target.shape
    is_light = rows is not None and cost_of(item) in ALIGNED_COSTS
    for place in sweep(code, shape, lanes_for(shape, [item, target]), rows, target if is_light else None):
        value = CAST.emit([element(code, item, place)], target.dtype)
        code.store(place.address(target), 0, value.splat(place.lanes), place.mask)


def element(code: Code, item: Item, place: Place) -> Value:
    """An item's value at a place. What is the same all along the row has one lane."""
    match item:
        case Number(value):
            return value
        case View() if is_one(item.shape[-1]):
            return code.load(place.address(item), 0, item.dtype)
        case View():
            return code.load(place.address(item), 0, item.dtype, place.lanes, place.mask)
        case Compound(Elementwise() as maker, parts):
            return computed(maker, [x if type(x) is Number else element(code, x, place) for x in parts])
        case Compound(Vector(), parts):
            index, values = place.indices[-1], [part.value for part in parts if type(part) is Number]
            if index.literal is not None and place.lanes == 1:
                return values[int(index.literal)]
            index = index if place.lanes == 1 else code.vector(range(place.lanes), INT) + index
            return functools.reduce(
                lambda rest, k: select(index == k, values[k], rest), range(1, len(values)), values[0]
            )
        case Compound(Rolled(axes), (View() as view, *shifts)):
            return _rolled(code, view, dict(zip(axes, parts_of(tuple(shifts), Value), strict=True)), place)
        case Compound(_, (View() as table, indices)):
            index = element(code, indices, place).astype(INT)
            offset = select(index < 0, index + table.shape[0], index) * table.strides[0]
            return code.load(table.data, offset, table.dtype)
        case _:
            raise NotCompiled(f"it computes with {describe(item)}")


def computed(maker: Elementwise, operands: Sequence[Number | Value]) -> Value:
    """An op on numbers, and on elements of arrays."""
    op, (inputs, output) = maker.op, maker.signature
    args = [
        CAST.emit([x], dtype) if isinstance(x, Value) else arithmetic.converted(x, dtype)
        for x, dtype in zip(operands, inputs, strict=True)
    ]
    if op is OPS["power"] and output.kind == "f" and type(operands[1]) is Number:
        if args[1].literal in EXACT_POWERS:
            return EXACT_POWERS[args[1].literal].emit(args[:1], output)
        if args[1].literal is None:
            return select(args[1] == 0.5, OPS["sqrt"].emit(args[:1], output), op.emit(args, output))
    return op.emit(args, output)


def _rolled(code: Code, view: View, shifts: dict[int, Value], place: Place) -> Value:
    indices, lanes = list(place.indices), place.lanes
    for axis, shift in shifts.items():
        indices[axis] -= shift
        if axis != -1 or lanes == 1:
            indices[axis] += select(indices[axis] < 0, code.word(view.shape[axis]), 0)
    if -1 not in shifts or lanes == 1:
        return element(code, view, Place(indices, lanes, place.mask))
    first = indices[-1]

    def part(start: Value, mask: Value | None) -> Value:
        return element(code, view, Place([*indices[:-1], start], lanes, mask))

    def split() -> Value:
        wraps = code.first_lanes(-first, lanes, 4)
        inside = wraps | True if place.mask is None else place.mask
        return select(wraps, part(first + view.shape[-1], wraps & inside), part(first, ~wraps & inside))

    start = first + select(first < 0, code.word(view.shape[-1]), 0)
    return either((first < 0) & (first > -lanes), split, lambda: part(start, place.mask), likely=False)
