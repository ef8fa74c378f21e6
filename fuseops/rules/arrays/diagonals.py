"""Rules for the functions that make a diagonal matrix, or write to a diagonal."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from fuseops.builder import elementwise, writes
from fuseops.builder.arguments import array, coerced, settled
from fuseops.builder.builder import Builder
from fuseops.builder.elementwise import counting
from fuseops.builder.refusals import Unfused, real_or_complex
from fuseops.graph.layout import Layout
from fuseops.graph.primitives.primitive import Array
from fuseops.proxies.proxy import Lazy
from fuseops.rules.registry import any_dtype, rule_for


@rule_for(np.diag, dtypes=real_or_complex)
def _diag(builder: Builder, v: Any, k: Any = 0) -> Any:
    """A matrix is a select on positions, so that one which is only added to another is never made."""
    if (v := coerced(builder, v)).ndim == 2:
        return np.diagonal(v, k)
    if v.ndim != 1:
        raise ValueError("the operand is neither a vector nor a matrix")
    if not v.dtype.isnative:
        raise Unfused(f"kernels store in the machine's byte order, and not as {v.dtype}")
    places = counting(builder, v.size, np.dtype(np.int32))
    square = np.where(places[:, None] == places, v, False)
    k = operator.index(settled(builder, k))
    return np.pad(square, ((max(-k, 0), max(k, 0)), (max(k, 0), max(-k, 0)))) if k else square


@rule_for(np.diagflat, dtypes=real_or_complex)
def _diagflat(builder: Builder, v: Any, k: Any = 0) -> Any:
    return _diag(builder, coerced(builder, v).ravel(), k)


def _writeable_diagonal(a: Array) -> Array:
    return as_strided(a, (min(a.shape),), (sum(a.strides),))


@rule_for(np.fill_diagonal, dtypes=real_or_complex)
def _fill_diagonal(builder: Builder, a: Any, val: Any, wrap: object = False) -> None:
    shape, strides, offset = writes.claim(builder, a).proxy_layout
    if len(shape) < 2 or (len(shape) > 2 and any(extent != shape[0] for extent in shape)):
        raise ValueError("the array has no diagonal")
    if a.proxy_part:
        raise Unfused("it is not fused for a part of a complex array")
    if wrap and shape[0] > shape[1]:
        raise Unfused("wrap=True is not fused")
    builder.fix_size()
    layout = Layout((functools.reduce(min, shape),), (sum(strides),), offset)
    diagonal = Lazy(builder, a.proxy_storage, layout, (*a.proxy_views, _writeable_diagonal))
    if type(val := elementwise.operand(builder, val)) is Lazy and not val.proxy_is_scalar:
        if val.proxy_storage is a.proxy_storage or (val.size != 1 and val.size != diagonal.size):
            raise Unfused("its values are part of the array, or are repeated")
        val = array(val).ravel()
    writes.check_scalar(builder, val, a.dtype)
    writes.assign(builder, diagonal, val)


@rule_for(np.diag_indices_from, dtypes=any_dtype)
def _diag_indices_from(builder: Builder, arr: object) -> tuple[Any, ...]:
    shape = array(arr).shape
    if len(shape) < 2 or any(extent != shape[0] for extent in shape):
        raise ValueError("the array has no diagonal")
    return (counting(builder, shape[0], np.dtype(np.intp)),) * len(shape)
