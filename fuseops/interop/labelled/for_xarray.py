"""xarray. A miniature has all the real one's coordinates and attrs, and no elements: it has one more, empty, axis."""

from __future__ import annotations

import sys
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import numpy as np

from fuseops.builder.arguments import array
from fuseops.builder.refusals import Unfused
from fuseops.interop.labelled.parts import Library, Parts, Reduction, bare, require
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy
from fuseops.proxies.storage import Known
from fuseops.rules.arrays.views import arranged
from fuseops.trace.tracer import Tracer

_EMPTY_AXIS = "fuseops_empty_axis"


def _miniature(x: Any) -> Any:
    return x.expand_dims({_EMPTY_AXIS: 0})


def _are_aligned(*miniatures: Any) -> bool:
    """Sizes that differ along an axis with no index are an error, which the step on the miniatures meets."""
    first: dict[Any, Any] = {}
    indexes = [(name, index) for each in miniatures for name, index in each.xindexes.items()]
    return all(first.setdefault(name, index) is index or first[name].equals(index) for name, index in indexes)


def _arranged(x: Any, dims: tuple[Any, ...]) -> Any:
    """An operand's values, with their axes where the result has those of the same names."""
    if type(x) is not Parts or (own := x.miniature.value.dims[1:]) == dims or not own:
        return bare(x)
    return arranged(x.values, own, dims)


def _refuse_widening(miniature: Any, name: str, axes: dict[str, Any], skips: dict[str, Any]) -> None:
    """bottleneck gives a Python number where no axis is left, and so 64 bits. A miniature always has an axis left."""
    dims = miniature.dims[1:]
    ones = type(miniature)(np.ones((2,) * len(dims), miniature.dtype), dims=dims)
    if getattr(ones, name)(**axes, **skips).dtype != getattr(miniature, name)(dims, **skips).dtype:
        raise Unfused("xarray leaves this to bottleneck, which widens the result; see its option use_bottleneck")


class Xarray(Library):
    methods: ClassVar[Mapping[str, Function]] = {
        "isnull": lambda x: x != x,
        "notnull": lambda x: x == x,
        "round": lambda x, decimals=0: np.round(x, decimals),
        "fillna": lambda x, value: np.where(x != x, value, x),
        "where": lambda x, cond, other=np.nan: np.where(cond, x, other),
        "clip": lambda x, min=None, max=None: np.clip(x, min, max),
        "astype": lambda x, dtype: x.astype(dtype),
    }

    def values(self, x: Any) -> Any:
        is_plain = isinstance(x.dtype, np.dtype) and x.dtype.kind in "biuf" and len(set(x.dims)) == x.ndim
        return data if is_plain and type(data := x.data) is np.ndarray else None

    def stamp(self, x: Any) -> Any:
        return x.dims

    def options(self) -> Sequence[dict[str, Any]]:
        return [sys.modules["xarray.core.options"].OPTIONS]

    def labels(self, tracer: Tracer, x: Known) -> tuple[Known, tuple[Known, ...]]:
        return tracer.journal.derive(_miniature, x), ()

    def assemble(self, miniature: Any, values: Any, *axes: Any) -> Any:
        whole = type(miniature)(values, miniature.coords, miniature.dims[1:], miniature.name, miniature.attrs)
        whole.encoding = miniature.encoding
        return whole

    def stand_in(self, array: Lazy) -> Any:
        return array.proxy_sample()

    def align(self, tracer: Tracer, function: Any, operands: Sequence[Any]) -> tuple[Known, ...]:
        labelled = [x for x in operands if type(x) is Parts]
        if any(type(x) is Lazy and x.ndim > min(each.values.ndim for each in labelled) for x in operands):
            raise Unfused("a plain array has an axis with no name")
        if len(labelled) > 1:
            require(tracer, _are_aligned, *(x.miniature for x in labelled))
        return ()

    def compute(self, tracer: Tracer, function: Function, operands: Sequence[Any], miniature: Any) -> Any:
        result = array(function(*(_arranged(x, miniature.dims[1:]) for x in operands)))
        if (0, *result.proxy_layout.shape) != miniature.shape:
            raise Unfused("xarray broadcasts these shapes in its own way")
        return result

    update = compute

    def reduction(
        self, x: Parts, name: str, /, dim: Any = None, *, axis: Any = None, skipna: Any = None, **options: Any
    ) -> Reduction:
        own = x.miniature.value.dims[1:]
        if options.keys() - {"ddof", "keep_attrs"} or (axis is not None and dim is not None) or not own:
            raise Unfused
        given = {"dim": dim} if axis is None else {"axis": axis}
        if axis is not None:
            dim = [own[each] for each in (axis if type(axis) is tuple else [axis])]
        dims = list(own if dim is None or dim is ... else dim if type(dim) in (tuple, list) else [dim])
        skipping = {} if skipna is None else {"skipna": skipna}
        if len(dims) == len(own) and self.options()[0]["use_bottleneck"]:
            _refuse_widening(x.miniature.value, name, given, skipping)
        keywords = options | {"dim": dims} | skipping
        skips = skipna is None or skipna
        return Reduction(x.values, tuple(map(own.index, dims)), skips, options.get("ddof", 0), keywords)

    def exposed(self, x: Parts) -> Any:
        return x.values
