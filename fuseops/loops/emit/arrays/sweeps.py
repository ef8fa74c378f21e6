"""The loops that go through the elements of a formula, a vector at a time."""

from __future__ import annotations

import contextlib
import functools
import operator
from collections.abc import Iterator, Sequence

from fuseops.codegen.code import Code
from fuseops.graph.build import EXACT_POWERS
from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import narrow
from fuseops.loops.emit.arrays.positions import Place
from fuseops.loops.emit.arrays.terms import (
    Elementwise,
    Rolled,
    Shape,
    Take,
    Vector,
    cost_of,
    has_gather,
    is_in_place,
    seams_of,
)
from fuseops.loops.emit.arrays.views import is_one
from fuseops.loops.emit.values import INT, SHORT, Compound, Extent, Item, NotCompiled, Number, View, describe, parts_of
from fuseops.scalar.table import OPS
from fuseops.scalar.value import Value, part_of, select, smaller

Rows = tuple[Extent, Extent]
"""A range along the first axis."""

ALIGNED_VECTORS, ALIGNED_COSTS = 6, range(2, 20)
"""A row of so many vectors repays the masked step that aligns its stores, if the formula repays compiling that."""


@contextlib.contextmanager
def each_row(
    code: Code, shape: Shape, rows: Rows | None = None, items: Sequence[Item] = ()
) -> Iterator[tuple[list[Value], Value, Value]]:
    """Loops over all axes but the last. It gives their indices, and the range that is left.

    If the rows of the `items` follow each other with no gaps, they are taken as one.
    """
    ranges: list[Rows] = [rows or (0, shape[0]), *((0, extent) for extent in shape[1:])]
    if len(shape) > 1 and (is_dense := _is_dense(code, shape, items)) is not None:
        first, last = map(code.word, ranges[-2])
        joined = select(is_dense, last - first, 1)
        ranges[-2:] = (first, select(is_dense, smaller(first + 1, last), last)), (0, joined * shape[-1])
    with contextlib.ExitStack() as loops:
        yield [loops.enter_context(code.count(*each)) for each in ranges[:-1]], *map(code.word, ranges[-1])  # type: ignore[misc]


def _is_dense(code: Code, shape: Shape, items: Sequence[Item]) -> Value | None:
    """Whether each row of every view begins where the one before it ends. None if that cannot be, or is no help."""
    found = list(parts_of(tuple(items), View))
    if not found or not all(map(is_in_place, items)) or is_one(shape[-1]):
        return None
    if any(len(x.shape) < 2 or any(map(is_one, x.shape[-2:])) for x in found):
        return None
    return functools.reduce(operator.and_, [code.word(x.strides[-2]) == x.strides[-1] * shape[-1] for x in found])


def along_row(
    code: Code, outer: list[Value], start: Value, stop: Value, lanes: int, seams: Sequence[Value] = ()
) -> Iterator[Place]:
    """It yields inside each copy of the loop's body. No vector crosses a seam, which is an index."""

    def segment(start: Value, stop: Value) -> Iterator[Place]:
        whole = start + (stop - start & -lanes)
        with code.count(start, whole, lanes) as index:
            yield Place([*outer, index], lanes, None, start if seams and lanes > 1 else None)
        if lanes > 1:
            with code.when(whole < stop):
                yield Place([*outer, whole], lanes, code.first_lanes(stop - whole, lanes, 4))

    if lanes == 1 or not seams:
        yield from segment(start, stop)
        return
    done = code.variable(start)
    with code.repeat(lambda: done.value < stop):
        first = done.value
        done.value = functools.reduce(smaller, [select(seam > first, seam, stop) for seam in seams], stop)
        yield from segment(first, done.value)


def sweep(
    code: Code, shape: Shape, lanes: int, items: Sequence[Item], rows: Rows | None = None, aligned: View | None = None
) -> Iterator[Place]:
    """Through the elements of some items. The whole vectors of a long row are aligned in one view."""
    seams = [seam for item in items for seam in seams_of(item)]
    with each_row(code, shape, rows, items) as (outer, start, stop):
        if aligned and lanes > 1 and not seams:
            short = (-Place([*outer, start], lanes, None).address(aligned)).view("u8") // aligned.dtype.itemsize % lanes
            head = select(stop - start < ALIGNED_VECTORS * lanes, 0, short.view(INT))
            with code.when(head != 0):
                yield Place([*outer, start], lanes, code.first_lanes(head, lanes, 4))
            start += head
        yield from along_row(code, outer, start, stop, lanes, seams)


def is_adjacent(item: Item) -> bool:
    """Whether every array's rows are adjacent, forwards or backwards, or are broadcast."""
    return not has_gather(item) and all(
        is_one(x.shape[-1]) or (type(x.strides[-1]) is int and abs(x.strides[-1]) == x.dtype.itemsize)
        for x in parts_of(item, View)
    )


def lanes_for(shape: Shape, items: Sequence[Item]) -> int:
    """A vector's worth, if the items allow it."""
    found = list(parts_of(tuple(items), View))
    if is_one(shape[-1]) or not found or not all(map(is_adjacent, items)):
        return 1
    return found[0].data.emitter.machine.vector_bytes // max(4, *(part_of(view.dtype).itemsize for view in found))


def fill(code: Code, target: View, item: Item, rows: Rows | None = None, shape: Shape | None = None) -> None:
    """Store an item that does not overlap the target, unless in step with it."""
    shape, items = shape or target.shape, [item, target]

    def value_at(place: Place) -> Value:
        return arithmetic.cast(element(code, item, place), target.dtype)

    def store(places: list[narrow.Column]) -> None:
        places[0].store_all(code, target, list(map(value_at, places)))

    if shape is target.shape and _is_narrow(code, shape, items):
        with each_row(code, shape[:-1], rows) as (outer, first, last):
            rest, width = narrow.sweep(code, shape, items, outer, first, last, store), code.word(shape[-1])
            with code.count(rest, last) as row:
                for place in along_row(code, [*outer, row], code.word(0), width, lanes_for(shape, items)):
                    place.store(code, target, value_at(place))
        return
    is_light = rows is not None and (type(item) is View or cost_of(item) in ALIGNED_COSTS)
    for place in sweep(code, shape, lanes_for(shape, items), items, rows, target if is_light else None):
        place.store(code, target, value_at(place))


def _is_narrow(code: Code, shape: Shape, items: Sequence[Item]) -> bool:
    """Whether its rows are short, and a broadcast operand keeps them from being taken as one."""
    is_short = len(shape) > 1 and type(shape[-1]) is int and shape[-1] in SHORT and not is_one(shape[-2])
    return is_short and all(is_in_place(x, with_vectors=True) for x in items) and _is_dense(code, shape, items) is None


def element(code: Code, item: Item, place: Place) -> Value:
    """An item's value at a place. What is the same all along the row has one lane."""
    match item:
        case Number(value):
            return value
        case View():
            return place.load(code, item)
        case Compound(Elementwise() as maker, parts):
            return computed(maker, [x if type(x) is Number else element(code, x, place) for x in parts])
        case Compound(Vector(), parts):
            index, values = place.indices[-1], [part.value for part in parts if type(part) is Number]
            if index.literal is not None and (place.lanes == 1 or type(place) is narrow.Column):
                return values[int(index.literal)]
            index = index if place.lanes == 1 else code.vector(range(place.lanes), INT) + index
            return functools.reduce(
                lambda rest, k: select(index == k, values[k], rest), range(1, len(values)), values[0]
            )
        case Compound(Rolled(axes), (View() as view, *shifts)):
            indices = list(place.indices)
            for axis, shift in zip(axes, parts_of(tuple(shifts), Value), strict=True):
                same_side = place.segment if axis == -1 and place.segment is not None else indices[axis]
                indices[axis] += select(same_side < shift, view.shape[axis] - shift, -shift)
            return Place(indices, place.lanes, place.mask).load(code, view)
        case Compound(Take(position), (View() as table, indices)):
            index = position(element(code, indices, place).astype(INT), table.shape[0])
            return code.load(table.data, index * table.strides[0], table.dtype)
        case _:
            raise NotCompiled(f"it computes with {describe(item)}")


def computed(maker: Elementwise, operands: Sequence[Number | Value]) -> Value:
    """An op on numbers, and on elements of arrays."""
    op, (inputs, output) = maker.op, maker.signature
    args = [
        arithmetic.cast(x, dtype) if isinstance(x, Value) else arithmetic.converted(x, dtype)
        for x, dtype in zip(operands, inputs, strict=True)
    ]
    if op is OPS["power"] and output.kind == "f" and type(operands[1]) is Number:
        if args[1].literal in EXACT_POWERS:
            return EXACT_POWERS[args[1].literal].emit(args[:1], output)
        if args[1].literal is None:
            return select(args[1] == 0.5, OPS["sqrt"].emit(args[:1], output), op.emit(args, output))
    return arithmetic.emit(op, args, output)
