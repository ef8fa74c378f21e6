"""Reductions of an array or a slice."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from fuseops.codegen.code import Code
from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import narrow, statements, sweeps, vectors, views
from fuseops.loops.emit.arrays.positions import Place
from fuseops.loops.emit.arrays.sweeps import Rows
from fuseops.loops.emit.arrays.terms import (
    Array,
    Elementwise,
    cost_of,
    dtype_of,
    is_in_place,
    is_ordered,
    seams_of,
    shape_of,
    transposed,
    without_column,
)
from fuseops.loops.emit.arrays.views import is_one
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, Compound, NotCompiled, Number, View, as_words
from fuseops.scalar.flow import Variable
from fuseops.scalar.op import Signature
from fuseops.scalar.reduction import REDUCTIONS
from fuseops.scalar.table import OPS
from fuseops.scalar.value import BOOL, DType, Value, larger, pair, part_of, select, smaller

BLOCK = 16
"""Elements that each lane adds in a row. The blocks' sums are compensated, which gives NumPy's accuracy."""

GROUPED_ROWS, GROUPED_COST = 4, 4
"""So many short rows of a formula that costs no more share one loop, which takes longer to run than their sums."""

NARROW_ROWS, WIDE_ROWS = 128, 8
"""A column's total stays in a register for so many rows. The processor fetches only a few long ones ahead."""

PART_ELEMENTS, PART_ROWS, MAX_PARTS = 16_384, 16, 8
"""Columns are reduced in parts, which threads can share. A part has at least so many elements and rows."""


def result_dtype(ufunc: np.ufunc, item: Array, dtype: DType | None = None) -> DType:
    if dtype_of(item).kind == "c" and ufunc not in (np.add, np.multiply):
        raise NotCompiled("it orders complex numbers, or takes their truth")
    return ufunc.reduce(np.ones(1, dtype_of(item)), dtype=dtype).dtype


def reduce(site: Site, ufunc: np.ufunc, item: Array, dtype: DType | None = None) -> Number:
    """`ufunc.reduce(item, None, dtype)`. Each row of a matrix first becomes a vector, in a statement of the queue."""
    shape, dtype = shape_of(item := without_column(item)), result_dtype(ufunc, item, dtype)
    if count := vectors.length_of(shape):
        return Number(_in_turn(site.code, ufunc, vectors.elements(site, item, count, dtype)), False)
    if ufunc.identity is None:
        site.require(views.size_of(site, shape) > 0)
    is_narrow = len(shape) == 2 and type(shape[1]) is int  # a vector for each row would outweigh the array
    if len(shape) > 1 and site.queue and not is_narrow:
        lanes = sweeps.lanes_for(shape, [item])
        rows = site.allocate(_held_in(ufunc, dtype), [shape[0], lanes], is_queued=True)
        statements.by_rows(site, shape, _fold_rows, rows, item, ufunc, dtype, False)
        item = rows._replace(shape=(site.code.word(lanes) * shape[0],), strides=rows.strides[1:])
    statements.here(site, shape_of(item))
    own = dtype if len(shape_of(item)) == len(shape) else dtype_of(item)
    return Number(_total(ufunc, _fold(site.code, ufunc, item, own, [])).astype(dtype), False)


def reduce_along(site: Site, ufunc: np.ufunc, item: Array, axes: Sequence[int]) -> View:
    """`ufunc.reduce(item, axes, keepdims=True)`, for some of its axes, which are in order."""
    shape, dtype = shape_of(item), result_dtype(ufunc, item)
    if not is_ordered(item) and len(shape) - len(axes) > 1:
        raise NotCompiled("it makes an array from one that is not in C order")
    if ufunc.identity is None:
        site.require(views.size_of(site, [shape[axis] for axis in axes]) > 0)
    if len(axes) > 1 and axes[-1] == len(shape) - 1:
        return reduce_along(site, ufunc, reduce_along(site, ufunc, item, axes[-1:]), axes[:-1])
    reduce_into(site, ufunc, item, axes[-1], result := allocate_for(site, item, axes, dtype))
    return result


def allocate_for(site: Site, item: Array, axes: Sequence[int], dtype: DType) -> View:
    return site.allocate(dtype, [1 if axis in axes else x for axis, x in enumerate(shape_of(item))], is_queued=True)


def reduce_into(site: Site, ufunc: np.ufunc, item: Array, axis: int, result: View) -> None:
    """Along the axes at which the result has length 1. This is the last of them."""
    if len(shape := shape_of(item)) == 2 and axis == 0 and (columns := _by_columns(item)):
        return reduce_into(site, ufunc, columns, 1, views.transposed(result))
    if axis == len(shape) - 1:
        return statements.by_rows(site, shape, _fold_rows, result, item, ufunc, result.dtype, True)
    if len(shape) > 2 or not site.queue or is_one(shape[0]) or type(shape[1]) is int:
        return _accumulate(statements.here(site, shape), ufunc, item, result, None)
    code, size = site.code, views.size_of(site, shape)
    count = larger(smaller(smaller(size // PART_ELEMENTS, code.word(shape[0]) // PART_ROWS), MAX_PARTS), 1)
    parts = site.allocate(result.dtype, [count, shape[1]], only_if=count > 1, is_queued=True)
    parts = parts._replace(data=select(count > 1, parts.data, result.data))
    statements.by_rows(site, (count, size // count), _accumulate_parts, parts, item, ufunc)
    with code.when(count > 1):
        return _accumulate(statements.here(site, parts.shape), ufunc, parts, result, None)


def _by_columns(item: Array) -> Array | None:
    """The transpose of a matrix whose columns are adjacent, along which NumPy too adds in blocks."""
    turned = transposed(item)
    return turned if turned and (is_one(shape_of(item)[1]) or sweeps.is_adjacent(turned)) else None


def _accumulate_parts(code: Code, parts: View, item: Array, rows: Rows | None, ufunc: np.ufunc) -> None:
    """Each row of `parts` takes its share of the item's rows."""
    count, length = parts.shape[0], code.word(shape_of(item)[0])
    with code.count(*(rows or (0, count))) as part:
        own = parts._replace(data=parts.data + part * parts.strides[0], shape=(1, parts.shape[1]))
        _accumulate(code, ufunc, item, own, (length * part // count, length * (part + 1) // count))


def _accumulate(code: Code, ufunc: np.ufunc, item: Array, result: View, rows: Rows | None) -> None:
    """Take each element into its place in the result, in turn."""
    op, dtype = OPS[ufunc.__name__], result.dtype
    sweeps.fill(code, result, Number(identity(code, ufunc, dtype), False))
    shape, lanes, seams = shape_of(item), sweeps.lanes_for(shape_of(item), [item]), list(seams_of(item))
    if not is_one(result.shape[-2]):
        both = Compound(Elementwise(op, Signature((dtype, dtype), dtype), ufunc), (result, item))
        return sweeps.fill(code, result, both, rows, shape)
    length = code.word(shape[-1])
    block = select(length <= 4 * lanes, code.word(NARROW_ROWS), WIDE_ROWS)
    with sweeps.each_row(code, shape[:-1], rows) as (outer, first, last), code.count(first, last, block) as top:
        for place in sweeps.along_row(code, [*outer, top], code.word(0), length, lanes, seams):
            total = Variable(place.load(code, result).splat(lanes))
            with code.count(top, smaller(top + block, last)) as row:
                term = sweeps.element(code, item, dataclasses.replace(place, indices=[*outer, row, place.indices[-1]]))
                total.value = arithmetic.emit(op, [total.value, arithmetic.cast(term, dtype).splat(lanes)], dtype)
            place.store(code, result, total.value)
    return None


def _held_in(ufunc: np.ufunc, dtype: DType) -> DType:
    return np.promote_types(dtype, FLOAT) if ufunc is np.add and dtype.kind in "fc" else dtype


def identity(code: Code, ufunc: np.ufunc, dtype: DType) -> Value:
    return code.constant(REDUCTIONS[ufunc].identity([part_of(dtype)])[0], dtype)


def _fold_rows(
    code: Code, target: View, item: Array, rows: Rows | None, ufunc: np.ufunc, dtype: DType, is_last: bool
) -> None:
    """Along the last axis to a number, or else along all axes but the first to a vector."""
    shape = shape_of(item)

    def across_rows(places: list[narrow.Column]) -> None:
        terms = [arithmetic.cast(sweeps.element(code, item, each), dtype).splat(each.lanes) for each in places]
        places[0].store_all(code, target, [_in_turn(code, ufunc, terms)])

    with sweeps.each_row(code, shape[: len(shape) - 1 if is_last else 1], rows) as (outer, first, last):
        first = narrow.sweep(code, shape, [item, target], outer, first, last, across_rows) if is_last else first
        if is_last and ufunc is np.add and dtype.kind == "f" and _suits_row_groups(item):
            first = _sum_row_groups(code, target, item, dtype, outer, first, last)
        with code.count(first, last) as row:
            if is_last and (count := vectors.length_of(shape[-1:])):
                places = (Place([*outer, row, code.word(index)], 1, None) for index in range(count))
                value = _in_turn(code, ufunc, [arithmetic.cast(sweeps.element(code, item, x), dtype) for x in places])
            else:
                vector = _fold(code, ufunc, item, dtype, [*outer, row])
                value = _total(ufunc, vector).astype(target.dtype) if is_last else vector
            code.store(Place([*outer, row, code.word(0)], 1, None).address(target), 0, value)


def _suits_row_groups(item: Array) -> bool:
    is_light = is_in_place(item) and cost_of(item) <= GROUPED_COST and type(shape_of(item)[-1]) is not int
    return is_light and sweeps.lanes_for(shape_of(item), [item]) > 1


def _sum_row_groups(
    code: Code, target: View, item: Array, dtype: DType, outer: list[Value], first: Value, last: Value
) -> Value:
    """Add up a few rows at once if each is one block, with the bits of `_fold`. Gives the first row that is left."""
    length, lanes = code.word(shape_of(item)[-1]), sweeps.lanes_for(shape_of(item), [item])
    rest = select(length <= BLOCK * max(lanes, 4), first + (last - first & -GROUPED_ROWS), first)
    with code.count(first, rest, GROUPED_ROWS) as top:
        totals = [Variable(zero := identity(code, np.add, dtype).splat(lanes)) for _ in range(GROUPED_ROWS)]
        for place in sweeps.along_row(code, [*outer, top], code.word(0), length, lanes):
            for row, total in enumerate(totals):
                own = dataclasses.replace(place, indices=[*outer, top + row, place.indices[-1]])
                term = arithmetic.cast(sweeps.element(code, item, own), dtype).splat(lanes)
                total.value += term if place.mask is None else select(place.mask, term, zero)
        for row, total in enumerate(totals):
            value = _total(np.add, total.value.astype(FLOAT)).astype(target.dtype)
            code.store(Place([*outer, top + row, code.word(0)], 1, None).address(target), 0, value)
    return rest


def _in_turn(code: Code, ufunc: np.ufunc, terms: list[Value]) -> Value:
    """NumPy too takes a few terms in their order."""
    op, dtype = OPS[ufunc.__name__], terms[0].dtype
    first = [] if ufunc.identity is None else [code.constant(ufunc.identity, dtype).splat(terms[0].lanes)]
    return functools.reduce(lambda a, b: arithmetic.emit(op, [a, b], dtype), first + terms)


def _total(ufunc: np.ufunc, vector: Value) -> Value:
    return across(vector, lambda a, b: arithmetic.emit(OPS[ufunc.__name__], [a, b], vector.dtype))


def across(vector: Value, fold: Callable[[Value, Value], Value]) -> Value:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = fold(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def _fold(code: Code, ufunc: np.ufunc, item: Array, dtype: DType, fixed: list[Value]) -> Value:
    """Each lane's share of the elements whose first indices are `fixed`. It has the dtype that `_held_in` gives."""
    shape, lanes = shape_of(item), sweeps.lanes_for(shape_of(item), [item])
    neutral = identity(code, ufunc, dtype).splat(lanes)
    rows = sweeps.each_row(code, shape[len(fixed) :], None, [item])

    def terms(outer: list[Value], start: Value, stop: Value) -> Iterator[Value]:
        for place in sweeps.along_row(code, fixed + outer, start, stop, lanes, list(seams_of(item))):
            term = arithmetic.cast(sweeps.element(code, item, place), dtype).splat(lanes)
            yield term if place.mask is None else select(place.mask, term, neutral)

    if ufunc is np.add and dtype.kind in "fc":
        sums = [_Sum(part) for part in as_words([neutral])]
        with rows as (outer, start, stop), code.count(start, stop, run := BLOCK * max(lanes, 4)) as first:
            for each in sums:
                each.begin_block(code)
            for term in terms(outer, first, smaller(first + run, stop)):
                for each, part in zip(sums, as_words([term]), strict=True):
                    each.block.value += part
        return pair(*(each.result() for each in sums)) if dtype.kind == "c" else sums[0].result()
    is_extreme, total = dtype.kind == "f" and ufunc in (np.maximum, np.minimum), Variable(neutral)
    has_nan = Variable(code.constant(False, BOOL).splat(lanes))
    with rows as row:
        for term in terms(*row):
            if is_extreme:  # NaN is looked for on the side, so that each step waits for one instruction
                total.value = (larger if ufunc is np.maximum else smaller)(term, total.value)
                has_nan.value |= term != term
            else:
                total.value = arithmetic.emit(OPS[ufunc.__name__], [total.value, term], dtype)
    return select(has_nan.value, np.nan, total.value) if is_extreme else total.value


class _Sum:
    """Adds up blocks of floats in float64, and keeps what that rounds away."""

    def __init__(self, zero: Value) -> None:
        self._zero, self.block = zero, Variable(zero)
        self._total, self._error = (Variable(zero.astype(FLOAT)) for _ in range(2))
        self._has_block = Variable(zero.emitter.constant(False, BOOL))

    def begin_block(self, code: Code) -> None:
        with code.when(self._has_block.value):  # so that a short row costs no more than its terms
            old, term = self._total.value, self.block.value.astype(FLOAT)
            self._total.value = new = old + term
            self._error.value += (old - (new - (new - old))) + (term - (new - old))
        self.block.value, self._has_block.value = self._zero, code.constant(True, BOOL)

    def result(self) -> Value:
        last = self.block.value.astype(FLOAT)
        return self._total.value + select(abs(self._total.value) < np.inf, self._error.value + last, last)
