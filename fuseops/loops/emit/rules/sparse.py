"""A sparse matrix times a vector in a loop. Like SciPy, it trusts the matrix's indices, and adds the terms in order."""

from __future__ import annotations

import numpy as np

from fuseops.codegen.code import Code
from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas, statements, sweeps, views
from fuseops.loops.emit.arrays.positions import Place
from fuseops.loops.emit.arrays.sweeps import Rows
from fuseops.loops.emit.arrays.terms import Elementwise
from fuseops.loops.emit.outside import SPARSE
from fuseops.loops.emit.python import places
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import INT, Capture, Compound, Item, NotCompiled, Number, View, parts_of
from fuseops.loops.front.instructions import pack
from fuseops.scalar.flow import Variable
from fuseops.scalar.op import Signature
from fuseops.scalar.table import OPS
from fuseops.scalar.value import DType, Value, larger, smaller


def product(site: Site, matrix: Capture, x: Item, /) -> View:
    def member(name: str) -> Item:
        return site.open(places.read(site, matrix.path, "attribute", name))

    code, kind = site.code, site.type_at(matrix.path)
    vector, extents = (
        formulas.as_view(site, x),
        [views.index_of(site, x) for x in views.items_of(site, member("_shape"))],
    )
    names = ("data", "offsets") if kind == SPARSE["dia"] else ("data", "indices", "indptr")
    arrays = [*(formulas.as_view(site, member(name)) for name in names), vector]
    dtype, ranks = np.result_type(arrays[0].dtype, vector.dtype), [len(each.shape) for each in arrays]
    if site.outer or len(extents) != 2 or ranks != [4 - len(names), *[1] * len(names)] or dtype.kind not in "fc":
        raise NotCompiled("it multiplies a sparse matrix by other than a vector of floats")
    site.require(extents[1] == vector.shape[0])
    if kind == SPARSE["dia"]:
        site.require(code.word(arrays[0].shape[0]) == arrays[1].shape[0])
    else:
        site.require(extents[kind == SPARSE["csc"]] + 1 == arrays[2].shape[0])
    result, item = site.allocate(dtype, extents[:1], is_queued=True), Compound(pack, tuple(arrays))
    shape = extents[0], views.size_of(site, arrays[0].shape) // larger(extents[0], 1) + 1
    if kind == SPARSE["csr"]:
        statements.by_rows(site, shape, _by_rows, result, item)
    else:
        sweeps.fill(statements.here(site, shape), result, Number(code.constant(0, dtype), False))
        (_by_columns if kind == SPARSE["csc"] else _by_diagonals)(code, result, *arrays)
    return result


def _at(code: Code, view: View, index: Value, dtype: DType) -> Value:
    return Place([index], 1, None).load(code, view).astype(dtype)


def _added(total: Value, *factors: Value) -> Value:
    return arithmetic.emit(OPS["add"], [total, arithmetic.emit(OPS["multiply"], [*factors], total.dtype)], total.dtype)


def _by_rows(code: Code, result: View, arrays: Compound, rows: Rows | None) -> None:
    values, columns, starts, vector = parts_of(arrays, View)
    with code.count(*(rows or (0, result.shape[0]))) as row:
        total = Variable(code.constant(0, dtype := result.dtype))
        with code.count(_at(code, starts, row, INT), _at(code, starts, row + 1, INT)) as entry:
            column = _at(code, columns, entry, INT)
            total.value = _added(total.value, _at(code, values, entry, dtype), _at(code, vector, column, dtype))
        Place([row], 1, None).store(code, result, total.value)


def _by_columns(code: Code, result: View, values: View, rows: View, starts: View, vector: View) -> None:
    with code.count(0, vector.shape[0]) as column:
        factor = _at(code, vector, column, dtype := result.dtype)
        with code.count(_at(code, starts, column, INT), _at(code, starts, column + 1, INT)) as entry:
            place = Place([_at(code, rows, entry, INT)], 1, None)
            place.store(code, result, _added(place.load(code, result), _at(code, values, entry, dtype), factor))


def _by_diagonals(code: Code, result: View, values: View, offsets: View, vector: View) -> None:
    def applied(function: np.ufunc, *operands: Item) -> Compound:
        signature = Signature((result.dtype,) * 2, result.dtype)
        return Compound(Elementwise(OPS[function.__name__], signature, function), operands)

    with code.count(0, offsets.shape[0]) as index:
        first = larger(offset := _at(code, offsets, index, INT), 0)
        count = larger(smaller(smaller(offset + result.shape[0], vector.shape[0]), values.shape[1]) - first, 0)
        diagonal = views.part(values, 0, index, 1)._replace(shape=values.shape[1:], strides=values.strides[1:])
        target, factors = (
            views.part(result, 0, first - offset, count),
            [views.part(x, 0, first, count) for x in (diagonal, vector)],
        )
        sweeps.fill(code, target, applied(np.add, target, applied(np.multiply, *factors)))
