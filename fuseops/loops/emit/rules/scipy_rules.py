"""SciPy's operations on whole arrays that have native code in a loop."""

from __future__ import annotations

import sys

import numpy as np

from fuseops.codegen.code import Code
from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import formulas, statements, views
from fuseops.loops.emit.arrays.positions import Place
from fuseops.loops.emit.arrays.sweeps import Rows
from fuseops.loops.emit.arrays.terms import is_array, shape_of
from fuseops.loops.emit.python import places
from fuseops.loops.emit.rules import fourier
from fuseops.loops.emit.rules.arguments import axis_of, coerced, is_none, ufunc_of
from fuseops.loops.emit.rules.arrays import METHODS
from fuseops.loops.emit.rules.functions import Rule
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import INT, NONE, Capture, Compound, Item, NotCompiled, Number, View, parts_of
from fuseops.loops.front.instructions import pack
from fuseops.proxies import classify
from fuseops.scalar.flow import Variable
from fuseops.scalar.table import OPS
from fuseops.scalar.value import DType, Value, larger


def _along(name: str, site: Site, a: Item, axis: Item) -> Item:
    """A reduction that broadcasts against its operand."""
    keeps = NONE if is_none(axis) or len(shape_of(a)) == 1 else site.integer(1)
    return METHODS[name](site, a, axis, keepdims=keeps)  # type: ignore[return-value]


def _shifted(site: Site, a: Item, axis: Item) -> tuple[Item, Item]:
    """The exponentials of floats less their maximum, and that. SciPy has the cases in which it is NaN or too large."""
    view = formulas.as_view(site, coerced(site, a))
    if view.dtype.kind != "f":
        raise NotCompiled("it takes a softmax of other than floats")
    top = _along("max", site, view, axis)
    largest = METHODS["max"](site, top) if is_array(top) else top
    assert type(largest) is Number
    site.require(largest.value < np.inf)
    least = Number(site.code.constant(np.finfo(view.dtype).min, view.dtype), False)
    return ufunc_of(site, np.exp, ufunc_of(site, np.subtract, view, ufunc_of(site, np.maximum, top, least))), top


def _logsumexp(site: Site, a: Item, axis: Item = NONE) -> Item:
    terms, top = _shifted(site, a, axis)
    result = ufunc_of(site, np.add, ufunc_of(site, np.log, _along("sum", site, terms, axis)), top)
    return views.without_axis(formulas.as_view(site, result), axis_of(terms, axis)) if is_array(result) else result


def _softmax(site: Site, x: Item, axis: Item = NONE) -> Item:
    terms = formulas.copied(site, _shifted(site, x, axis)[0])  # type: ignore[arg-type]
    return ufunc_of(site, np.divide, terms, _along("sum", site, terms, axis))


def sparse_product(site: Site, matrix: Capture, x: Item, /) -> View:
    """A CSR matrix times a vector. Like SciPy, it trusts the matrix's indices."""
    values, columns, starts, shape = (
        site.open(places.read(site, matrix.path, "attribute", name)) for name in ("data", "indices", "indptr", "_shape")
    )
    vector, extents = formulas.as_view(site, x), [views.index_of(site, each) for each in views.items_of(site, shape)]
    arrays = [formulas.as_view(site, each) for each in (values, columns, starts, vector)]
    dtype = np.result_type(arrays[0].dtype, vector.dtype)
    if site.outer or len(extents) != 2 or any(len(each.shape) > 1 for each in arrays) or dtype.kind not in "fc":
        raise NotCompiled("it multiplies a sparse matrix by other than a vector of floats")
    site.require((extents[1] == vector.shape[0]) & (extents[0] + 1 == arrays[2].shape[0]))
    result = site.allocate(dtype, extents[:1], is_queued=True)
    per_row = site.code.word(arrays[0].shape[0]) // larger(extents[0], 1) + 1
    statements.by_rows(site, (extents[0], per_row), _sparse_rows, result, Compound(pack, tuple(arrays)))
    return result


def _sparse_rows(code: Code, result: View, arrays: Compound, rows: Rows | None) -> None:
    values, columns, starts, vector = parts_of(arrays, View)

    def at(view: View, index: Value, dtype: DType) -> Value:
        return Place([index], 1, None).load(code, view).astype(dtype)

    with code.count(*(rows or (0, result.shape[0]))) as row:
        total = Variable(code.constant(0, dtype := result.dtype))
        with code.count(at(starts, row, INT), at(starts, row + 1, INT)) as entry:
            factors = [at(values, entry, dtype), at(vector, at(columns, entry, INT), dtype)]
            term = arithmetic.emit(OPS["multiply"], factors, dtype)
            total.value = arithmetic.emit(OPS["add"], [total.value, term], dtype)
        Place([row], 1, None).store(code, result, total.value)


_RULES: dict[str, dict[str, Rule]] = {
    "scipy.special": {"logsumexp": _logsumexp, "softmax": _softmax},
    "scipy.fft": fourier.RULES,
}


def rule_of(function: object) -> Rule | None:
    if classify.package_of(function) != "scipy":
        return None
    imported = [(vars(sys.modules[name]), rules) for name, rules in _RULES.items() if name in sys.modules]
    found = (rule for members, rules in imported for name, rule in rules.items() if members.get(name) is function)
    return next(found, None)
