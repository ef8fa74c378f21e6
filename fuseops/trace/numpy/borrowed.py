"""The functions that are traced through NumPy's own Python code, and those of SciPy whose work `nn` can do."""

from __future__ import annotations

import functools
import inspect
import sys
from typing import Any

import numpy as np
from numpy.lib.array_utils import normalize_axis_index, normalize_axis_tuple

from fuseops.builder import smooth
from fuseops.builder.arguments import array, coerced, settled
from fuseops.builder.refusals import Unfused, real_or_complex
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Lazy
from fuseops.rules import maps
from fuseops.rules.numerics import fourier
from fuseops.rules.registry import any_dtype, rule_for
from fuseops.scalar.half import is_float
from fuseops.trace.python import scopes
from fuseops.trace.python.scopes import visiting
from fuseops.trace.tracer import Tracer

_MAPS = (np.nan_to_num, np.isclose, np.isposinf, np.isneginf, np.real, np.imag)
_VIEWS = (np.atleast_1d, np.atleast_2d, np.atleast_3d, np.unstack, np.linalg.diagonal, np.linalg.matrix_transpose)
_OTHERS = (
    *(np.select, np.polyval, np.diff, np.trapezoid, np.outer, np.cross, np.tensordot),
    *(np.hstack, np.vstack, np.dstack, np.column_stack, np.append, np.tile, np.meshgrid),
    *(np.tril, np.triu, np.allclose, np.array_equal, np.ix_),
    *(np.linalg.matrix_power, np.linalg.matrix_rank, np.linalg.vector_norm, np.linalg.matrix_norm),
    *(np.linalg.trace, np.linalg.outer, np.linalg.cross, np.linalg.tensordot),
    *(np.corrcoef, np.polyfit, np.vander, np.unwrap, np.cumulative_sum, np.cumulative_prod),
)
_CREATORS = (np.indices, np.diag_indices, np.identity)

STAND_INS: dict[str, Function] = {}
"""By its name in `scipy.special`, the fused function that does another's work. `nn` adds them."""


def through_source(function: Function, tracer: Tracer, /, *args: object, **kwargs: object) -> Any:
    """The rule that traces NumPy's own code for a function."""
    source = inspect.unwrap(function)
    return scopes.enter(tracer, source, tracer.recorder.fixed(source), *args, **kwargs)


for _function in (*_MAPS, *_VIEWS, *_OTHERS, *_CREATORS):
    _dtypes = any_dtype if _function in _VIEWS else real_or_complex
    _register = rule_for(
        _function, dtypes=_dtypes, is_elementwise=_function in _MAPS, creates=_function in _CREATORS, needs_tracer=True
    )
    _register(functools.partial(through_source, _function))


@rule_for(np.sinc, is_elementwise=True, needs_tracer=True)
def _sinc(tracer: Tracer, x: object) -> Any:
    """NumPy's formula swaps a zero for a tiny number, and its derivatives cancel near there."""
    y = through_source(np.sinc, tracer, x)
    return smooth.with_sinc_slopes(tracer, y, coerced(tracer, x)) if tracer.tape else y


@rule_for(np.stack, dtypes=real_or_complex, needs_tracer=True)
def _stack(tracer: Tracer, arrays: Any, axis: Any = 0, *args: Any, **kwargs: Any) -> Any:
    """NumPy's source puts the shapes in a set, which would pin their extents."""
    parts: list[Any] = [tracer.call(np.asanyarray, (each,)) for each in arrays]
    if not parts or any(each.shape != parts[0].shape for each in parts):
        raise ValueError("the shapes differ")
    axis = normalize_axis_index(settled(tracer, axis), parts[0].ndim + 1)
    return tracer.call(np.concatenate, ([each[(slice(None),) * axis + (None,)] for each in parts], axis, *args), kwargs)


@rule_for(np.gradient, dtypes=real_or_complex, needs_tracer=True)
def _gradient(tracer: Tracer, f: object, *spacings: object, axis: object = None, edge_order: object = 1) -> Any:
    """If coordinates are evenly spaced, NumPy reads only the first two. The result depends on them all."""
    found = through_source(np.gradient, tracer, f, *spacings, axis=axis, edge_order=edge_order)
    if not tracer.tape or not any(np.ndim(trees.specimen(each)) for each in spacings):
        return found
    f, results = coerced(tracer, f), list(found) if type(found) is tuple else [found]
    axes = range(f.ndim) if axis is None else normalize_axis_tuple(settled(tracer, axis), f.ndim)
    for index, (spacing, along) in enumerate(zip(spacings, axes, strict=True)):
        if (x := coerced(tracer, spacing)).ndim and is_float(x.dtype):
            general = smooth.uneven_gradient(f, x, along, edge_order == 1)
            results[index] = smooth.with_slopes_of(tracer, results[index], general)
    return tuple(results) if type(found) is tuple else results[0]


@rule_for(np.cov, dtypes=real_or_complex, needs_tracer=True)
def _cov(tracer: Tracer, m: Any, y: object = None, rowvar: object = True, *args: object, **kwargs: object) -> Any:
    """A table of samples is centred as `x - x.mean(0)`, which its caller is likely to compute too."""
    if type(m) is Lazy and m.ndim == 2 and m.dtype == float and y is None and not (args or kwargs):
        samples = m.T if rowvar else m
        if min(samples.shape) > 1 and samples.proxy_layout.is_contiguous(m.itemsize):
            centred = samples - samples.mean(0)
            return centred.T @ centred * (1 / tracer.size("last", samples.shape[0] - 1))
    return through_source(np.cov, tracer, m, y, rowvar, *args, **kwargs)


@rule_for(np.piecewise, dtypes=real_or_complex, needs_tracer=True)
def _piecewise(tracer: Tracer, x: Any, condlist: Any, funclist: Any, *args: object, **kwargs: object) -> Any:
    x = array(x)
    conditions: list[Any] = [condlist] if type(condlist) is Lazy and condlist.ndim == x.ndim else list(condlist)
    if not x.ndim or any(type(each) is not Lazy or each.shape != x.shape for each in conditions):
        raise Unfused
    conditions = [each.astype(bool) for each in conditions]
    if len(funclist) == len(conditions) + 1:
        conditions.append(~functools.reduce(np.logical_or, conditions))
    y, pairs, source = np.zeros_like(x), list(zip(conditions, funclist, strict=True)), inspect.unwrap(np.piecewise)
    if any(map(callable, trees.specimen(list(funclist)))) and (
        not tracer.phase.is_restartable or tracer.foreign.reason_to_skip(source)
    ):
        raise Unfused("NumPy skips a piece that has no elements, which matters if pieces can have effects")
    with visiting(tracer, source, always=True):
        for condition, piece in pairs:
            y[condition] = piece(x[condition], *args, **kwargs) if callable(trees.specimen(piece)) else piece
    return y


def find_rule(function: object) -> Function | None:
    """The rule for one of SciPy's functions, which cannot be in the table since SciPy need not be installed."""
    if type(function) is np.ufunc:
        return maps.special_rule(function)
    module = sys.modules.get("scipy.special")
    name = next((name for name in STAND_INS if getattr(module, name, find_rule) is function), None)
    return functools.partial(_row_function, name) if name else fourier.scipy_rule(function)


def _row_function(
    name: str, tracer: Tracer, x: object = None, axis: object = None, *, a: object = None, keepdims: bool = False
) -> Any:
    x = array(a if x is None and name == "logsumexp" else x)
    if not x.size or not x.ndim or (keepdims and name != "logsumexp") or (not is_float(x.dtype) and x.itemsize < 8):
        raise Unfused
    tracer.refuse_checked()
    ours, axis = STAND_INS[name], tuple(range(x.ndim)) if axis is None else axis
    options = {"keepdims": keepdims} if name == "logsumexp" else {}
    return tracer.call(tracer.wrap(ours, tracer.recorder.fixed(ours)), (x, axis), options)
