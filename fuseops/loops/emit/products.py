"""Products of vectors and matrices. Small ones are sums of products, and BLAS does the others."""

from __future__ import annotations

import operator

import numpy as np

from fuseops.loops.emit import delegation, formulas, reductions, views
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.terms import Array, dtype_of, is_vector, shape_of
from fuseops.loops.emit.values import Item, NotCompiled
from fuseops.scalar.table import OPS

BLAS_TERMS = 20_000
"""From so many multiplications on, BLAS repays its call. A product with a vector gains nothing from it."""


def product(site: Site, a: Array, b: Array) -> Item:
    """`a @ b`, for vectors and matrices."""
    code, ranks, dtype = site.code, (len(shape_of(a)), len(shape_of(b))), np.result_type(dtype_of(a), dtype_of(b))
    if max(ranks) > 2 or dtype.kind == "b":
        raise NotCompiled("it multiplies stacks of matrices, or bools")
    site.require(code.word(shape_of(a)[-1]) == shape_of(b)[0])

    def times(x: Array, y: Array) -> Array:
        return formulas.apply(site, OPS["multiply"], operator.mul, [x, y])

    if ranks == (1, 1):
        return reductions.reduce(site, np.add, times(a, b), dtype)
    left, right = (formulas.as_view(site, formulas.copied(site, x) if is_vector(x) else x) for x in (a, b))
    if ranks == (2, 1) and type(left.strides[0]) is int:
        return product(site, right, views.transposed(left))
    axis = ranks[0] - 1
    terms = times(left if ranks == (2, 1) else views.with_axis(left, ranks[0]), right)
    result = reductions.allocate_for(site, terms, [axis], dtype)
    is_large = views.size_of(site, shape_of(terms)) >= BLAS_TERMS
    is_narrow = all(type(each) is int for each in shape_of(terms)[-2:])
    may_need_blas = ranks == (2, 2) and dtype.kind == "f" and not is_narrow
    if site.outer or not may_need_blas:
        site.require(not may_need_blas or ~is_large)
        reductions.reduce_into(site, np.add, terms, axis, result)
    else:
        with code.branch(is_large) as (large, small):
            with large:
                delegation.call_into(site, np.matmul, [left, right], result)
            with small:
                reductions.reduce_into(site, np.add, terms, axis, result)
    return views.without_axis(result, axis)
