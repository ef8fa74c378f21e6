"""What SciPy's methods do around a family's formulas: `loc` and `scale`, invalid parameters, the support and NaN."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from fuseops.builder.refusals import Unfused
from fuseops.interop.scipy.families import Family
from fuseops.interop.scipy.operands import as_array, as_result
from fuseops.trace.tracer import Tracer

_DENSITIES = {"pdf": 0.0, "logpdf": -np.inf, "pmf": 0.0, "logpmf": -np.inf}
"""Each one's value outside the support."""
_TAILS = {"cdf": (0.0, 1.0), "logcdf": (-np.inf, 0.0), "sf": (1.0, 0.0), "logsf": (0.0, -np.inf)}
"""Each one's values below and above the support."""
METHODS = (*_DENSITIES, *_TAILS, "ppf", "isf")


def methods_of(family: Family) -> tuple[str, ...]:
    """Those that a family has formulas for."""
    return tuple(name for name in METHODS if family.formula(name))


def evaluate(tracer: Tracer, family: Family, method: str, shapes: Sequence[Any], loc: Any, scale: Any, x: Any) -> Any:
    """The result of a method."""
    return as_result(tracer, values_of(family, method, *(as_array(tracer, each) for each in (x, loc, scale, *shapes))))


def values_of(family: Family, method: str, x: Any, loc: Any, scale: Any, *shapes: Any) -> Any:
    """For arrays of any kind. The formula is applied to every point, and what is out of range is then replaced."""
    if any(each.dtype.kind != "f" and each.itemsize < 4 for each in (scale, *shapes)):
        raise Unfused("its parameters are not fused as booleans or narrow integers")
    low, high = family.support[0], family.upper(*shapes) if family.upper else family.support[1]
    is_valid, formula = family.is_valid(*shapes) & (scale > 0), family.formula(method)
    assert formula
    with np.errstate(all="ignore"):
        if method in ("ppf", "isf"):
            ends = (low * scale + loc, high * scale + loc)[:: 1 if method == "ppf" else -1]
            result = np.where((x > 0) & (x < 1), formula(x, *shapes) * scale + loc, np.nan).astype(float)
            result = np.where(x == 0, ends[0], np.where(x == 1, ends[1], result))
            return np.where(is_valid & (loc == loc), result, np.nan)
        x = x - loc if family.is_discrete else ((x - loc) / scale).astype(float)
        result = formula(x, *shapes)
        if family.is_discrete and not method.startswith("log"):
            result = np.clip(result, 0, 1)
        if method in _TAILS:
            below, above = _TAILS[method]
            result = np.where(x >= high, above, np.where(x < low if family.is_discrete else x <= low, below, result))
        else:
            if not family.is_discrete:
                result = result / scale if method == "pdf" else result - np.log(scale)
            result = _within_support(family, x, low, high, result, _DENSITIES[method])
        if family.is_discrete and method == "logcdf":  # which is 0 past the end, even for invalid parameters
            is_valid = is_valid | (x >= high)
        return np.where(is_valid & (x == x), result, np.nan)


def _within_support(family: Family, x: Any, low: float, high: Any, density: Any, outside: float) -> Any:
    if family.is_open:
        return np.where((low < x) & (x < high), density, outside)
    tests = [np.floor(x) == x] if family.is_discrete and x.dtype.kind == "f" else []
    tests += [low <= x] if low > -math.inf else []
    tests += [x <= high] if family.upper or high < math.inf else []
    return np.where(functools.reduce(np.logical_and, tests), density, outside) if tests else density
