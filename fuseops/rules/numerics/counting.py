"""Rules for `bincount`, `digitize`, and the `at` and `reduceat` of the ufuncs."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from fuseops.builder import compaction, elementwise, library, masks, tallies
from fuseops.builder.arguments import array, axis_argument, coerced, settled
from fuseops.builder.builder import Builder
from fuseops.builder.models import model
from fuseops.builder.refusals import Unfused, kernel_dtype, leave_to_numpy, real_or_complex, storable
from fuseops.errors import FusionError
from fuseops.graph.interning import expression
from fuseops.graph.primitives.rows import SEGMENTED
from fuseops.proxies import trees
from fuseops.proxies.operators import method_of
from fuseops.rules.arrays.indexing import setitem
from fuseops.rules.numerics.sorting import without_gaps
from fuseops.rules.registry import rule_for
from fuseops.scalar.half import is_half
from fuseops.scalar.op import kind_of, ufunc_signature
from fuseops.scalar.reduction import REDUCTIONS
from fuseops.scalar.value import DType

_INTP = np.dtype(np.intp)
_MAX_KEY = 1 << 60
"""No array has so many bins, and one more than this does not overflow."""


@rule_for(np.bincount, takes_selected=True)
def _bincount(builder: Builder, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    builder.refuse_checked()
    (keys, weights), where = masks.unmasked(builder, x, weights)
    if (where is True and keys.ndim != 1) or not (keys.size and np.can_cast(keys.dtype, _INTP)):
        raise Unfused("it is fused only for a vector of one or more integers")
    if not isinstance(least := trees.specimen(minlength), int | np.signedinteger) or type(least) is bool:
        raise Unfused("its minlength= is not an integer")
    least = builder.call(np.full, ((), minlength, _INTP))

    def length() -> tuple[Any, None]:
        own = compaction.uncopied(keys)
        top = own.astype(np.uintp).max(where=where, initial=False)  # a negative key is then a huge one
        faults = (top > _MAX_KEY) | (least < False)
        if where is True or weights is not None:  # with no keys, even weights give integers
            builder.defer_check(faults if where is True else faults | ~where.any(), leave_to_numpy)
            return np.maximum(top.astype(_INTP) + True, least), None
        builder.defer_check(faults, leave_to_numpy)
        return np.maximum(top.astype(_INTP) + where.any(), least), None

    question = (np.bincount, expression(least.proxy_node), where is True or weights is None)
    bins, _ = compaction.measured(builder, question, [keys] if where is True else [keys, where], length)
    return tallies.counts(builder, keys, weights, bins, where)


@rule_for(np.digitize)
def _digitize(builder: Builder, x: object, bins: object, right: object = False) -> Any:
    """Bins that descend are searched in reverse. NumPy tells which they are in float64, and decides about any NaN."""
    builder.refuse_checked()
    x, edges = coerced(builder, x), coerced(builder, bins)
    if edges.ndim != 1 or not edges.size or is_half(edges.dtype):
        raise Unfused("its bins are fused only as a vector of one or more numbers")
    wide = edges.astype(float, copy=False)
    ascends, descends = (wide[:-1] <= wide[1:]).all(), (wide[:-1] >= wide[1:]).all()
    builder.defer_check(~(ascends | descends), leave_to_numpy)
    found = np.searchsorted(np.where(ascends, edges, edges[::-1]), x, "left" if settled(builder, right) else "right")
    found = np.where(ascends, found, builder.size("extent", edges.size) - found)
    return elementwise.copy(builder, found, _INTP, None, scalar=not found.ndim)


def _is_exact(number: float, dtype: DType) -> bool:
    """Whether a Python number, which `at` takes in 64 bits, gives the same result in the array's own dtype."""
    if dtype.kind in "iu":
        return dtype != np.uint64 and np.iinfo(dtype).min <= number <= np.iinfo(dtype).max
    return dtype.type in (np.float64, np.complex128) or (
        abs(number) <= 1 << 15 and complex(dtype.type(number)) == number
    )


def _at(ufunc: np.ufunc, builder: Builder, a: Any, indices: object, b: Any) -> None:
    dtype, b = array(a).dtype, elementwise.operand(builder, b)
    inputs, output = ufunc_signature(ufunc, (dtype, kind_of(trees.specimen(b))))
    is_weak = type(trees.specimen(b)) in (int, float)
    if {*inputs, output} != {dtype} or (is_weak and not builder.evaluate(_is_exact, (b, dtype), {})):
        raise Unfused("the result has another dtype than the array")
    if builder.on_gpu and ufunc not in (np.add, np.subtract):
        raise Unfused("only sums are planned on a GPU")
    builder.refuse_checked()
    if ufunc is np.subtract:  # which then has the gradient and the threads of a sum
        ufunc, b = np.add, np.negative(builder.call(np.full, (elementwise.shape_of(b), b, dtype)))
    setitem(builder, a, indices, b, ufunc)


def _reduceat(ufunc: np.ufunc, builder: Builder, array: object, indices: object, axis: Any = 0) -> Any:
    builder.refuse_checked()
    a, starts = coerced(builder, array), coerced(builder, indices)
    if not (a.ndim and a.size and starts.ndim == 1 and starts.size and starts.dtype.kind == "i"):
        raise Unfused("it is fused only for arrays with elements, and a vector of signed integers")
    axis = axis_argument(builder, axis, a.ndim)
    shaped = model(lambda small, at: ufunc.reduceat(small, at, axis), a, starts)
    dtype = storable(shaped.dtype)
    if dtype.kind == "b" or is_half(dtype) or (ufunc is np.multiply and dtype.kind == "f"):
        raise Unfused(f"it is not fused for {dtype}")
    rows = np.moveaxis(a.astype(dtype, copy=False), axis, -1)
    length, starts = builder.size("extent", rows.shape[-1]), starts.astype(_INTP, copy=False)
    is_outside = starts.astype(np.uintp) >= length
    builder.defer_check(is_outside.any(), leave_to_numpy)
    starts = np.where(is_outside, False, starts)
    stops: Any = np.full_like(starts, length)
    stops[:-1] = starts[1:]
    if builder.is_differentiating and dtype.kind == "f":
        builder.defer_check((stops < starts).any(), _refuse_overlap)
    table = without_gaps(rows.reshape(-1, rows.shape[-1]))
    found = library.call(builder, SEGMENTED[ufunc], [table, starts, stops]).reshape(*rows.shape[:-1], starts.size)
    return elementwise.copy(builder, np.moveaxis(found, -1, axis), dtype, shaped.order)


def _refuse_overlap() -> None:
    raise FusionError("reduceat has a gradient only if its indices do not descend.")


for _ufunc in (*REDUCTIONS, np.subtract):
    _dtypes = real_or_complex if _ufunc in (np.add, np.subtract) else kernel_dtype
    rule_for(method_of(_ufunc, "at"), dtypes=_dtypes)(functools.partial(_at, _ufunc))
for _ufunc in SEGMENTED:
    rule_for(method_of(_ufunc, "reduceat"), takes_out=True)(functools.partial(_reduceat, _ufunc))
