"""Special functions: ops for SciPy's ufuncs, made when one is met so that SciPy is no dependency, and those of `nn`."""

from __future__ import annotations

import functools
import math as libm
import sys
from typing import Any

import numpy as np

from fuseops.scalar import math
from fuseops.scalar.op import ScalarOp

COSTS = {"erf": 60, "erfc": 50, "erfcx": 45, "erfinv": 60, "erfcinv": 60, "ndtr": 50, "ndtri": 60, "expit": 23}
COSTS |= {"log_expit": 38, "logit": 36, "xlogy": 24, "xlog1py": 34, "gammaln": 105, "digamma": 72}
"""The functions of `scipy.special` that fuse. Each has its lowering in `math`, under the same name."""


def op_for(ufunc: np.ufunc) -> ScalarOp | None:
    module = sys.modules.get("scipy.special")
    return next((_op(name, ufunc) for name in COSTS if getattr(module, name, None) is ufunc), None)


@functools.cache
def _op(name: str, ufunc: np.ufunc) -> ScalarOp:
    return ScalarOp(name, ufunc, getattr(math, name), COSTS[name])


def _ndtr(x: Any) -> Any:
    """NumPy has no error function, so outside a kernel Python's is applied to each element."""
    each = np.vectorize(lambda value: libm.erfc(-value * 0.5**0.5) / 2, [np.result_type(x, 0.0)])
    return each(np.asarray(x, float))[()]


def _expit(x: Any) -> Any:
    return np.exp(np.minimum(x, 0)) / (1 + np.exp(-np.abs(x)))


NDTR = ScalarOp("ndtr", _ndtr, math.ndtr, COSTS["ndtr"])
EXPIT = ScalarOp("expit", _expit, math.expit, COSTS["expit"])
LOG1P_EXP = ScalarOp("log1p_exp", lambda x: np.log1p(np.exp(x)), math.log1p_exp, 35)
"""For arguments that are not positive."""
