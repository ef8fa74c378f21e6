"""Products of vectors and matrices. Small ones are sums of products, and a call does the others."""

from __future__ import annotations

import functools
import operator
import re

import numpy as np

from fuseops.cpu.runtime import products as blocked
from fuseops.loops.emit.arrays import formulas, reductions, views
from fuseops.loops.emit.arrays.terms import Array, dtype_of, is_vector, shape_of
from fuseops.loops.emit.rules import delegation
from fuseops.loops.emit.rules.functions import array
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import Item, NotCompiled, Static, View
from fuseops.passes import blocking
from fuseops.scalar.table import OPS
from fuseops.scalar.value import smaller

BLAS_TERMS = 20_000
"""From so many multiplications on, BLAS repays its call. A product with a vector gains nothing from it."""
PRODUCTS_PER_ELEMENT = 16
"""The blocked kernel does about so many multiplications while a sweep does one element."""


def product(site: Site, a: Array, b: Array) -> Item:
    """`a @ b`, for vectors and matrices."""
    code, ranks, dtype = site.code, (len(shape_of(a)), len(shape_of(b))), np.result_type(dtype_of(a), dtype_of(b))
    if max(ranks) > 2 or dtype.kind == "b":
        raise NotCompiled("it multiplies stacks of matrices, or bools")
    site.require(code.word(shape_of(a)[-1]) == shape_of(b)[0])

    if ranks == (1, 1):
        return reductions.reduce(site, np.add, _times(site, a, b), dtype)
    left, right = (formulas.as_view(site, formulas.copied(site, x) if is_vector(x) else x) for x in (a, b))
    if ranks == (2, 1) and type(left.strides[0]) is int:
        return product(site, right, views.transposed(left))
    if ranks == (2, 2) and views.is_one(right.shape[1]) and not views.is_one(left.shape[0]):
        vector = right._replace(shape=right.shape[:1], strides=right.strides[:1])
        column = formulas.as_view(site, product(site, left, vector))
        return column._replace(shape=(*column.shape, 1), strides=column.strides * 2)
    axis = ranks[0] - 1
    terms = _times(site, left if ranks == (2, 1) else views.with_axis(left, ranks[0]), right)
    result = reductions.allocate_for(site, terms, [axis], dtype)
    is_large = views.size_of(site, shape_of(terms)) >= BLAS_TERMS
    is_narrow = all(type(each) is int for each in shape_of(terms)[-2:])
    may_need_blas = ranks == (2, 2) and dtype.kind in "fc" and not is_narrow
    if site.outer or not may_need_blas:
        site.require(not may_need_blas or ~is_large)
        reductions.reduce_into(site, np.add, terms, axis, result)
    else:
        with code.branch(is_large) as (large, small):
            with large:
                _multiply_matrices(site, left, right, result)
            with small:
                reductions.reduce_into(site, np.add, terms, axis, result)
    return views.without_axis(result, axis)


def _multiply_matrices(site: Site, left: View, right: View, result: View) -> None:
    """By the blocked kernel if that keeps up with BLAS, which needs Python and has threads that compete with ours."""
    code, dtype = site.code, result.dtype
    if dtype.char not in "fd" or not left.dtype == right.dtype == dtype:
        return delegation.call_into(site, np.matmul, [left, right], result)
    a, b = (blocked.Matrix(x.data, *map(code.word, (*x.shape, *x.strides))) for x in (left, right))
    shortest, work = smaller(smaller(a.rows, a.columns), b.columns), a.rows * a.columns * b.columns
    is_medium = (shortest >= blocking.MIN_SIDE) & (shortest <= blocking.MEDIUM) & (work <= blocking.MAX_MEDIUM_WORK)
    with code.branch(is_medium & (a.columns <= blocking.MAX_TERMS)) as (by_kernel, by_blas):
        with by_kernel:
            site.wait()
            site.note_sweep(2, work // PRODUCTS_PER_ELEMENT)
            site.require(blocked.multiply(code, dtype, a, b, result.data))
        with by_blas:
            delegation.call_into(site, np.matmul, [left, right], result)
    return None


def einsum(site: Site, subscripts: Item, /, *operands: Item) -> Item:
    """A sum of products of floats, with an arrow, in which no operand repeats a label."""
    text = subscripts.value.replace(" ", "") if type(subscripts) is Static and type(subscripts.value) is str else ""
    found = [formulas.as_view(site, formulas.copied(site, x) if is_vector(x) else x) for x in map(array, operands)]
    *inputs, output = re.split(",|->", text)
    is_plain = re.fullmatch(r"[a-z]+(,[a-z]+)+->[a-z]*", text) and all(len({*x}) == len(x) for x in (*inputs, output))
    if not (is_plain and [len(x) for x in inputs] == [len(x.shape) for x in found] and {*output} < {*"".join(inputs)}):
        raise NotCompiled("it calls einsum with subscripts that do not compile")
    model = np.einsum(text, *(np.ones((2,) * len(x)) for x in inputs))
    if not (model.flags.c_contiguous and all(x.is_ordered and x.dtype == found[0].dtype for x in found)):
        raise NotCompiled("it calls einsum on mixed dtypes, or for a result that is not in C order")
    labels = list(dict.fromkeys(max(inputs, key=len) + "".join(inputs)))
    if [each for each in labels if each in output] != list(output):
        labels = [*output, *(each for each in labels if each not in output)]

    def spread(view: View, own: str) -> Array:
        axes = [(view.shape[own.index(x)], view.strides[own.index(x)]) if x in own else (1, 0) for x in labels]
        return view._replace(shape=tuple(x for x, _ in axes), strides=tuple(x for _, x in axes), is_whole=False)

    terms = functools.reduce(functools.partial(_times, site), map(spread, found, inputs))
    if found[0].dtype.kind not in "fc":
        raise NotCompiled("it calls einsum on integers")
    if not output:
        return reductions.reduce(site, np.add, terms)
    summed = [axis for axis, each in enumerate(labels) if each not in output]
    return functools.reduce(views.without_axis, summed[::-1], reductions.reduce_along(site, np.add, terms, summed))


def _times(site: Site, x: Array, y: Array) -> Array:
    return formulas.apply(site, OPS["multiply"], operator.mul, [x, y])
