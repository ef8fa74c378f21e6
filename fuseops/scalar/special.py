"""Special functions: ops for SciPy's ufuncs, made when one is met so that SciPy is no dependency, and those of `nn`."""

from __future__ import annotations

import functools
import math as libm
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from fuseops.scalar import math
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.slopes import TIMES, trigamma

_ROOT_PI, _ROOT_TWO_PI = libm.sqrt(libm.pi), libm.sqrt(2 * libm.pi)


def _scipy(name: str, x: Any) -> Any:
    return getattr(sys.modules["scipy.special"], name)(x)


def _erfcx_slope(x: Any) -> Any:
    """Far to the right the two terms cancel, and the asymptotic series takes over."""
    r = 1 / (x * x)
    series = -r * (1 - 1.5 * r * (1 - 2.5 * r * (1 - 3.5 * r * (1 - 4.5 * r)))) / _ROOT_PI
    return np.where(x > (40 if x.dtype.itemsize > 4 else 7), series, 2 * x * _scipy("erfcx", x) - 2 / _ROOT_PI)


def _over_x(name: str, x: Any, sign: int) -> Any:
    """A Bessel function of order 1, over `x`. Near 0 a series takes over, whose own derivatives do not cancel."""
    z = sign * x * x
    series = 0.5 + z * (1 / 16 + z * (1 / 384 + z * (1 / 18432 + z / 1474560)))
    return np.where(abs(x) < 0.1, series * np.exp(-abs(x)) if name == "i1e" else series, _scipy(name, x) / x)


def _betaln_slope(a: Any, b: Any) -> Any:
    return _scipy("digamma", a) - _scipy("digamma", a + b)


ENTRIES: dict[str, tuple[Any, ...]] = {
    "erf": (math.erf, 60, lambda x: 2 / _ROOT_PI * np.exp(-x * x)),
    "erfc": (math.erfc, 50, lambda x: -2 / _ROOT_PI * np.exp(-x * x)),
    "erfcx": (math.erfcx, 45, _erfcx_slope),
    "erfinv": (math.erfinv, 60, lambda x: _ROOT_PI / 2 * np.exp(_scipy("erfinv", x) ** 2)),
    "erfcinv": (math.erfcinv, 60, lambda x: -_ROOT_PI / 2 * np.exp(_scipy("erfcinv", x) ** 2)),
    "ndtr": (math.ndtr, 50, lambda x: np.exp(-0.5 * x * x) * (1 / _ROOT_TWO_PI)),
    "ndtri": (math.ndtri, 60, lambda x: _ROOT_TWO_PI * np.exp(0.5 * NDTRI(x) ** 2)),
    "expit": (math.expit, 23, lambda x: EXPIT(x) * EXPIT(-x)),
    "log_expit": (math.log_expit, 38, lambda x: EXPIT(-x)),
    "logit": (math.logit, 36, lambda p: 1 / (p * (1 - p))),
    "xlogy": (math.xlogy, 24, lambda x, y: np.log(y), lambda x, y: TIMES(x, 1 / y)),
    "xlog1py": (math.xlog1py, 34, lambda x, y: np.log1p(y), lambda x, y: TIMES(x, 1 / (1 + y))),
    "gammaln": (math.gammaln, 105, lambda x: _scipy("digamma", x)),
    "digamma": (math.digamma, 72, trigamma),
    "gamma": (math.gamma, 80, lambda x: _scipy("gamma", x) * _scipy("digamma", x)),
    "betaln": (math.betaln, 300, _betaln_slope, lambda a, b: _betaln_slope(b, a)),
    "log_ndtr": (math.log_ndtr, 85, lambda x: 2 / _ROOT_TWO_PI / _scipy("erfcx", x * -(0.5**0.5))),
    "j0": (math.j0, 110, lambda x: -_scipy("j1", x)),
    "j1": (math.j1, 110, lambda x: _scipy("j0", x) - _over_x("j1", x, -1)),
    "i0": (math.i0, 60, lambda x: _scipy("i1", x)),
    "i1": (math.i1, 60, lambda x: _scipy("i0", x) - _over_x("i1", x, 1)),
    "i0e": (math.i0e, 60, lambda x: _scipy("i1e", x) - np.sign(x) * _scipy("i0e", x)),
    "i1e": (math.i1e, 60, lambda x: _scipy("i0e", x) - _over_x("i1e", x, 1) - np.sign(x) * _scipy("i1e", x)),
}
"""The functions of `scipy.special` that fuse: each one's lowering, cost and derivatives."""


def op_for(ufunc: np.ufunc) -> ScalarOp | None:
    module = sys.modules.get("scipy.special")
    return next((_op(name, ufunc) for name in ENTRIES if getattr(module, name, None) is ufunc), None)


@functools.cache
def _op(name: str, numpy: Callable[..., Any]) -> ScalarOp:
    lower, cost, *derivatives = ENTRIES[name]
    return ScalarOp(name, numpy, lower, cost, derivatives)


def _ndtr(x: Any) -> Any:
    """NumPy has no error function, so outside a kernel Python's is applied to each element."""
    each = np.vectorize(lambda value: libm.erfc(-value * 0.5**0.5) / 2, [np.result_type(x, 0.0)])
    return each(np.asarray(x, float))[()]


def _ndtri(p: Any) -> Any:
    import statistics  # which is slow to import, and seldom needed

    def inverse(value: float) -> float:
        if 0 < value < 1:
            return statistics.NormalDist().inv_cdf(value)
        return {0.0: -np.inf, 1.0: np.inf}.get(value, np.nan)

    return np.vectorize(inverse, [np.result_type(p, 0.0)])(np.asarray(p, float))[()]


def _expit(x: Any) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


NDTRI: ScalarOp = _op("ndtri", _ndtri)
NDTR = _op("ndtr", _ndtr)
EXPIT: ScalarOp = _op("expit", _expit)
LOG_EXPIT = _op("log_expit", lambda x: np.minimum(x, 0) - np.log1p(np.exp(-np.abs(x))))
LOG1P_EXP = ScalarOp("log1p_exp", lambda x: np.log1p(np.exp(x)), math.log1p_exp, 35, [EXPIT])
"""For arguments that are not positive."""
