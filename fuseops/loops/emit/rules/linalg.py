"""Solves and factorisations of one matrix in a loop. It calls NumPy's inner loop, and bails out if that fails."""

from __future__ import annotations

import numpy as np
from numpy.linalg import _umath_linalg as lapack

from fuseops.codegen.code import Address
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import on_stack
from fuseops.loops.emit.arrays import formulas, statements, views
from fuseops.loops.emit.arrays.terms import dtype_of, shape_of
from fuseops.loops.emit.rules.functions import Rule, array
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import COMPLEX, FLOAT, Item, NotCompiled, Number, View


def _call(site: Site, gufunc: np.ufunc, *operands: Item) -> View:
    """The result has the shape of the last operand, or one element if it is a determinant."""
    code, dtype = site.code, np.result_type(*(dtype_of(array(each)) for each in operands))
    ranks = [len(shape_of(each)) for each in operands]
    if site.outer or dtype not in (FLOAT, COMPLEX) or ranks[0] != 2 or ranks[-1] > 2:
        raise NotCompiled("it factors a stack of matrices, or in another dtype")
    arrays = [formulas.as_view(site, x if dtype_of(x) == dtype else formulas.cast(site, x, dtype)) for x in operands]
    order, last = code.word(arrays[0].shape[0]), arrays[-1]
    site.require((order == arrays[0].shape[1]) & (order == last.shape[0]) & (views.size_of(site, last.shape) > 0))
    for each in arrays:  # BLAS takes only aligned memory
        for word in (each.data % 8, *(code.word(stride) % dtype.itemsize for stride in each.strides)):
            site.require(word == 0)
    result = site.allocate(dtype, [1] if gufunc is lapack.det else last.shape)
    statements.here(site, (order, *last.shape)[-2:])
    extents = [1, order, *last.shape[1:]]
    steps = [0] * (len(arrays) + 1) + [stride for each in (*arrays, result) for stride in each.strides]
    loop, data = (each and Address(each) for each in capi.inner_loop(gufunc, dtype))
    code.invoke(capi.CLEAR_FLOAT_ERRORS)
    code.invoke(loop, *(on_stack(code, x) for x in ([x.data for x in (*arrays, result)], extents, steps)), data)
    site.require(code.invoke(capi.TAKE_FLOAT_ERRORS) & capi.INVALID == 0)
    return result


def _solve(site: Site, a: Item, b: Item) -> View:
    return _call(site, lapack.solve1 if len(shape_of(b)) == 1 else lapack.solve, a, b)


def _determinant(site: Site, a: Item) -> Number:
    result = _call(site, lapack.det, a)
    return Number(site.code.load(result.data, 0, result.dtype), False)


FUNCTIONS: dict[object, Rule] = {
    np.linalg.solve: _solve,
    np.linalg.det: _determinant,
    np.linalg.inv: lambda site, a: _call(site, lapack.inv, a),
    np.linalg.cholesky: lambda site, a, /: _call(site, lapack.cholesky_lo, a),
}
