"""Solves and factorisations of one matrix in a loop. It calls NumPy's inner loop, and bails out if that fails."""

from __future__ import annotations

import numpy as np
from numpy.linalg import _umath_linalg as lapack
from numpy.linalg._linalg import SlogdetResult

from fuseops.codegen.code import Address
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import on_stack
from fuseops.loops.emit.arrays import formulas, statements, views
from fuseops.loops.emit.arrays.terms import dtype_of, shape_of
from fuseops.loops.emit.rules.functions import Rule, array
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import COMPLEX, FLOAT, Compound, Item, NotCompiled, Number, View


def _call(site: Site, gufunc: np.ufunc, *operands: Item) -> list[View]:
    """Each result has the shape of the last operand, or one element if it is a number."""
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
    shape = [1] if str(gufunc.signature).endswith("()") else last.shape
    results = [site.allocate(each, shape) for each in (dtype, FLOAT)[: gufunc.nout]]
    statements.here(site, (order, *last.shape)[-2:])
    extents = [1, order, *last.shape[1:]]
    steps = [0] * gufunc.nargs + [stride for each in (*arrays, *results) for stride in each.strides]
    loop, data = (each and Address(each) for each in capi.inner_loop(gufunc, dtype))
    code.invoke(capi.CLEAR_FLOAT_ERRORS)
    code.invoke(loop, *(on_stack(code, x) for x in ([x.data for x in (*arrays, *results)], extents, steps)), data)
    site.require(code.invoke(capi.TAKE_FLOAT_ERRORS) & capi.INVALID == 0)
    return results


def _solve(site: Site, a: Item, b: Item) -> View:
    return _call(site, lapack.solve1 if len(shape_of(b)) == 1 else lapack.solve, a, b)[0]


def _numbers(site: Site, gufunc: np.ufunc, a: Item) -> tuple[Number, ...]:
    return tuple(Number(site.code.load(each.data, 0, each.dtype), False) for each in _call(site, gufunc, a))


FUNCTIONS: dict[object, Rule] = {
    np.linalg.solve: _solve,
    np.linalg.det: lambda site, a: _numbers(site, lapack.det, a)[0],
    np.linalg.slogdet: lambda site, a: Compound(SlogdetResult, _numbers(site, lapack.slogdet, a)),
    np.linalg.inv: lambda site, a: _call(site, lapack.inv, a)[0],
    np.linalg.cholesky: lambda site, a, /: _call(site, lapack.cholesky_lo, a)[0],
}
