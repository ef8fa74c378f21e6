"""Reductions of a whole array or slice to one number, and the products that are made of those."""

from __future__ import annotations

import contextlib
import operator
from collections.abc import Callable

import numpy as np

from fuseops.loops.emit import formulas, views
from fuseops.loops.emit.formulas import Array, dtype_of, shape_of
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, Item, NotCompiled, Number
from fuseops.scalar.flow import Variable
from fuseops.scalar.reduction import REDUCTIONS
from fuseops.scalar.table import CAST, OPS
from fuseops.scalar.value import DType, Value, larger, select, smaller

BLOCK = 128
"""Elements that each lane adds in a row. The blocks' sums are compensated, which gives NumPy's accuracy."""


def reduce(site: Site, ufunc: np.ufunc, item: Array, dtype: DType | None = None) -> Number:
    """`ufunc.reduce(item, None, dtype)`."""
    code, shape = site.code, shape_of(item)
    dtype = ufunc.reduce(np.ones(1, dtype_of(item)), dtype=dtype).dtype
    if ufunc is np.add and dtype.kind == "f":
        return Number(_sum(site, item).astype(dtype), False)
    if ufunc.identity is None:
        site.require(views.size_of(site, shape) > 0)
        if dtype.kind == "f":
            return Number(_extreme(site, ufunc is np.maximum, item), False)
    op, lanes = OPS[ufunc.__name__], _lanes(item)
    total = Variable(code.constant(REDUCTIONS[ufunc].identity([dtype])[0], dtype).splat(lanes))
    for place, (value,) in formulas.sweep(site, shape, [item]):
        both = op.emit([total.value, CAST.emit([value], dtype).splat(lanes)], dtype)
        total.value = both if place.mask is None else select(place.mask, both, total.value)
    return Number(across(total.value, lambda a, b: op.emit([a, b], dtype)), False)


def _extreme(site: Site, is_largest: bool, item: Array) -> Value:
    """The largest or the smallest float. NaN is looked for on the side, so that each step waits for one instruction."""
    pick, lanes = larger if is_largest else smaller, _lanes(item)
    worst = site.code.constant(-np.inf if is_largest else np.inf, dtype_of(item)).splat(lanes)
    best, has_nan = Variable(worst), Variable(worst != worst)
    for place, (value,) in formulas.sweep(site, shape_of(item), [item]):
        value = value.splat(lanes) if place.mask is None else select(place.mask, value, worst)
        best.value = pick(value, best.value)
        has_nan.value |= value != value
    return select(across(has_nan.value, operator.or_), np.nan, across(best.value, pick))


def _lanes(item: Array) -> int:
    return 1 if views.is_one(shape_of(item)[-1]) else formulas.lanes_for([item])


def across(vector: Value, fold: Callable[[Value, Value], Value]) -> Value:
    while vector.lanes > 1:
        half = vector.lanes // 2
        vector = fold(vector.shuffle(range(half)), vector.shuffle(range(half, 2 * half)))
    return vector


def _sum(site: Site, item: Array) -> Value:
    """The sum in float64."""
    code, shape, lanes = site.code, shape_of(item), _lanes(item)
    site.note_sweep(len(shape), views.size_of(site, shape))
    zero, length, step = code.constant(0, FLOAT), code.word(shape[-1]), BLOCK * lanes // (1 if lanes > 1 else 8)
    total, error = Variable(zero), Variable(zero)
    with contextlib.ExitStack() as loops:
        outer = [loops.enter_context(code.count(0, extent)) for extent in shape[:-1]]
        start = loops.enter_context(code.count(0, length, step))
        block = Variable(zero.splat(lanes))
        for place in formulas.along_row(site, outer, start, smaller(start + step, length), lanes):
            term = formulas.element(site, item, place).astype(FLOAT)
            block.value += term if place.mask is None else select(place.mask, term, 0)
        old, term = total.value, across(block.value, operator.add)
        total.value = new = old + term
        error.value += (old - (new - (new - old))) + (term - (new - old))
    return select(abs(total.value) < np.inf, total.value + error.value, total.value)


def mean(site: Site, item: Array) -> Number:
    count, dtype = views.size_of(site, shape_of(item)), dtype_of(item)
    site.require(count > 0)
    dtype = dtype if dtype.kind == "f" else FLOAT
    return Number((_sum(site, item).astype(dtype).astype(FLOAT) / count.astype(FLOAT)).astype(dtype), False)


def position_of_extreme(site: Site, is_better: Callable[[Value, Value], Value], item: Array) -> Number:
    """`argmax` or `argmin`: the first of equal elements, or the first NaN."""
    code, shape = site.code, shape_of(item)
    site.require(views.size_of(site, shape) > 0)
    best, found, count = Variable(code.constant(0, dtype_of(item))), code.variable(0), code.variable(0)
    for _, (value,) in formulas.sweep(site, shape, [item], in_lanes=False):
        wins = (count.value == 0) | ((best.value == best.value) & (is_better(value, best.value) | (value != value)))
        best.value, found.value = select(wins, value, best.value), select(wins, count.value, found.value)
        count.value += 1
    return Number(found.value, False)


def product(site: Site, a: Array, b: Array) -> Item:
    """`a @ b`, for two vectors, or for a vector and a matrix."""
    code, ranks = site.code, (len(shape_of(a)), len(shape_of(b)))
    dtype = np.result_type(dtype_of(a), dtype_of(b))
    if ranks not in ((1, 1), (2, 1), (1, 2)) or dtype.kind == "b":
        raise NotCompiled("it multiplies two matrices, which is work for BLAS")
    if ranks == (1, 1):
        site.require(code.word(shape_of(a)[0]) == shape_of(b)[0])
        terms = formulas.apply(site, OPS["multiply"], operator.mul, [a, b])
        return reduce(site, np.add, terms, dtype)
    matrix, vector = (formulas.as_view(site, each) for each in ((a, b) if ranks == (2, 1) else (b, a)))
    matrix = matrix if ranks == (2, 1) else views.transposed(matrix)
    site.require(code.word(matrix.shape[1]) == vector.shape[0])
    site.rank = max(site.rank, 2)
    result = site.allocate(dtype, matrix.shape[:1])
    with code.count(0, matrix.shape[0]) as row:
        own = matrix._replace(
            data=matrix.data + row * matrix.strides[0], shape=vector.shape, strides=matrix.strides[1:]
        )
        total = product(site, own, vector)
        assert type(total) is Number
        code.store(result.data, row * dtype.itemsize, total.value)
    return result
