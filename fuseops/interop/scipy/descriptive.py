"""The descriptive statistics of `scipy.stats`, as formulas. SciPy's own code inspects its arguments as it runs."""

from __future__ import annotations

import functools
import inspect
import math
from typing import Any

import numpy as np
import scipy
from numpy.lib.array_utils import normalize_axis_index
from scipy import special

from fuseops.builder.arguments import array, require, settled
from fuseops.builder.builder import builder_of
from fuseops.builder.refusals import Unfused
from fuseops.proxies import trees
from fuseops.proxies.operators import Function
from fuseops.proxies.proxy import Number
from fuseops.rules.numerics.reductions import count_along
from fuseops.trace.tracer import Tracer

MIN_LENGTH = 4
"""For fewer observations SciPy has special cases and warnings."""
_WIDENS_MOMENTS = np.lib.NumpyVersion(scipy.__version__) < "1.16.0"


class Sample:
    """Floats, and the axis along which the observations lie. Each statistic keeps that axis."""

    def __init__(self, values: object, axis: int | None) -> None:
        x = array(values)
        if x.dtype.type not in (np.float32, np.float64, np.int32, np.int64):
            raise Unfused(f"it is not fused for {x.dtype}")
        self.x = x if x.dtype.kind == "f" else x.astype(float)
        self.axis = None if axis is None else normalize_axis_index(axis, x.ndim)
        count = count_along(x, tuple(range(x.ndim)) if self.axis is None else (self.axis,))
        self.length = builder_of(x).evaluate(float, (count,), {})
        if 0 in x.proxy_layout.shape or self.length < MIN_LENGTH:
            raise Unfused(f"it is fused for at least {MIN_LENGTH} observations")

    def mean(self, values: Any) -> Any:
        return np.mean(values, self.axis, keepdims=True)

    def std(self, values: Any, ddof: Any) -> Any:
        if ddof >= self.length:
            raise Unfused("there are no degrees of freedom")
        return np.std(values, self.axis, ddof=ddof, keepdims=True)

    def moment(self, order: int) -> Any:
        return self.mean((self.x - self.mean(self.x)) ** order)

    def standardised(self, order: int) -> Any:
        """A moment in units of the deviation. It is NaN if that is lost in the rounding of the mean."""
        variance, floor = self.moment(2), np.finfo(self.x.dtype).eps * self.mean(self.x)
        return np.where(variance <= floor * floor, np.nan, self.moment(order) / variance ** (order / 2))

    def score(self, values: Any, ddof: Any) -> Any:
        mean, deviation = self.mean(values), self.std(values, ddof)
        return np.where(deviation <= abs(np.finfo(values.dtype).eps * mean), np.nan, (values - mean) / deviation)

    def power_mean(self, p: float) -> Any:
        if type(trees.specimen(p)) not in (int, float) or not abs(p) < math.inf:
            raise Unfused("its power is not a finite Python number")
        if not p:
            return np.exp(self.mean(np.log(self.x)))
        return self.mean(np.where(self.x < 0, np.nan, self.x) ** (p * 1.0)) ** (1 / p)


def _skew(s: Sample, bias: bool = True) -> Any:
    n = s.length
    return s.standardised(3) * (1.0 if bias else (n * (n - 1)) ** 0.5 / (n - 2))


def _kurtosis(s: Sample, fisher: bool = True, bias: bool = True) -> Any:
    n, kurtosis = s.length, s.standardised(4)
    if not bias:
        kurtosis = ((n * n - 1) * kurtosis - 3 * (n - 1) ** 2) / ((n - 2) * (n - 3)) + 3
    return kurtosis - 3 if fisher else kurtosis


def _moment(s: Sample, order: int = 1) -> Any:
    if type(order) is not int or order < 2:
        raise Unfused("it is fused for one whole order, from 2 on")
    return s.moment(order)


def _entropy(s: Sample, qk: Any = None, base: float | None = None) -> Any:
    if base is not None and not (base > 0 and base != 1):
        raise Unfused("its base is not fused")
    p = s.x / s.x.sum(s.axis, keepdims=True)
    if qk is None:
        terms = np.where(p < 0, -np.inf, -special.xlogy(p, p))
    else:
        q = qk / qk.sum(s.axis, keepdims=True)
        logarithm = np.where((p < 2 * q) & (q < 2 * p), np.log1p((p - q) / q), np.log(p) - np.log(q))
        edge = np.where((p != p) | (q != q), p + q, np.where((p == 0) & (q >= 0), 0 * p, np.inf))
        terms = np.where((p > 0) & (q > 0), p * logarithm, edge)
    unit = 1.0 if base is None else builder_of(p).evaluate(math.log, (base,), {})
    return terms.sum(s.axis, keepdims=True) / unit


_REDUCTIONS: dict[str, Function] = {
    "gmean": lambda s: s.power_mean(0),
    "hmean": lambda s: s.power_mean(-1),
    "pmean": lambda s, p: s.power_mean(p),
    "gstd": lambda s, ddof=1: np.exp(s.std(np.log(s.x), ddof)),
    "sem": lambda s, ddof=1: s.std(s.x, ddof) / s.length**0.5,
    "variation": lambda s, ddof=0: s.std(s.x, ddof) / s.mean(s.x),
    "moment": _moment,
    "skew": _skew,
    "kurtosis": _kurtosis,
    "entropy": _entropy,
}
_SCORES: dict[str, Function] = {
    "zscore": lambda s, ddof=0: s.score(s.x, ddof),
    "gzscore": lambda s, ddof=0: s.score(np.log(s.x), ddof),
}
STATISTICS = _REDUCTIONS | _SCORES
"""Each takes a sample, and by keyword those of SciPy's other arguments that fuse."""

_signature = functools.cache(inspect.signature)


def evaluate(name: str, real: Function, tracer: Tracer, /, *args: Any, **kwargs: Any) -> Any:
    """The rule of `real`, which is SciPy's function of this name."""
    given = _signature(real).bind(*args, **kwargs).arguments
    values, other = given.pop(next(iter(_signature(real).parameters))), given.pop("qk", None)
    numbers = {key: given.pop(key) for key in ("p", "base") if type(given.get(key)) is Number}  # which may change
    options = settled(tracer, given) | numbers
    require("nan_policy", options.pop("nan_policy", "propagate"), ("propagate",))
    keepdims, sample = options.pop("keepdims", False), Sample(values, options.pop("axis", 0))
    if other is not None:
        options["qk"] = q = Sample(other, sample.axis).x
        if (q.shape, q.dtype) != (sample.x.shape, sample.x.dtype):
            raise Unfused("its distributions differ in shape or dtype")
    if unknown := options.keys() - _signature(STATISTICS[name]).parameters.keys():
        raise Unfused(f"its {min(unknown)}= argument is not fused")
    if isinstance(options.get("ddof"), np.generic) and sample.x.dtype.type is np.float32:
        raise Unfused("its ddof= is a NumPy scalar, which may widen the result")
    if name in ("skew", "kurtosis", "moment") and sample.x.dtype.type is np.float32 and _WIDENS_MOMENTS:
        raise Unfused("before version 1.16, SciPy may widen the result")
    result = STATISTICS[name](sample, **options)
    return result if keepdims or name in _SCORES else result.squeeze(sample.axis)[()]
