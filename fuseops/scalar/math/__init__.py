"""Math functions of float32 and float64 Values, written as polynomials and selects so that they vectorise.

Operands share one dtype, which is the result's. Infinities, NaN, signed zeros and subnormals give C99's results, and a
lane's result depends on neither the lane count nor the other lanes. The only branches lead to rare arguments. The
processor's floating-point flags mean nothing afterwards, because discarded values set them too. Functions named as in
`scipy.special` give its results where C99 has none, and are within 8 ULP unless their docstring gives another bound.
"""

from fuseops.scalar.math.algebraic import cbrt, fmod, hypot
from fuseops.scalar.math.bessel import i0, i0e, i1, i1e, j0, j1
from fuseops.scalar.math.error_function import erf, erfc, erfcinv, erfcx, erfinv, log_ndtr, ndtr, ndtri
from fuseops.scalar.math.exponential import exp, exp2, expm1
from fuseops.scalar.math.gamma import betaln, digamma, gamma, gammaln
from fuseops.scalar.math.hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh, tanh
from fuseops.scalar.math.inverse_trigonometric import arccos, arcsin, arctan, arctan2
from fuseops.scalar.math.logarithm import log, log1p, log2, log10, logaddexp, logaddexp2, xlog1py, xlogy
from fuseops.scalar.math.logistic import expit, log1p_exp, log_expit, logit
from fuseops.scalar.math.powers import constant_power, has_constant_power, power
from fuseops.scalar.math.primitives import ldexp
from fuseops.scalar.math.trigonometric import cos, sin, tan

__all__ = [
    "arccos",
    "arccosh",
    "arcsin",
    "arcsinh",
    "arctan",
    "arctan2",
    "arctanh",
    "betaln",
    "cbrt",
    "constant_power",
    "cos",
    "cosh",
    "digamma",
    "erf",
    "erfc",
    "erfcinv",
    "erfcx",
    "erfinv",
    "exp",
    "exp2",
    "expit",
    "expm1",
    "fmod",
    "gamma",
    "gammaln",
    "has_constant_power",
    "hypot",
    "i0",
    "i0e",
    "i1",
    "i1e",
    "j0",
    "j1",
    "ldexp",
    "log",
    "log1p",
    "log1p_exp",
    "log2",
    "log10",
    "log_expit",
    "log_ndtr",
    "logaddexp",
    "logaddexp2",
    "logit",
    "ndtr",
    "ndtri",
    "power",
    "sin",
    "sinh",
    "tan",
    "tanh",
    "xlog1py",
    "xlogy",
]
