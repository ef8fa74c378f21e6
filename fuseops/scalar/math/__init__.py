"""Math functions of float32 and float64 Values, written as polynomials and selects so that they vectorise.

Operands share one dtype, which is the result's. Infinities, NaN, signed zeros and subnormals give C99's results, and a
lane's result depends on neither the lane count nor the other lanes. At one lane there is no branch, except for huge
arguments of `fmod` and of `sin`, `cos` and `tan` in float64. The processor's floating-point flags mean nothing
afterwards, because discarded values set them too.
"""

from fuseops.scalar.math.algebraic import cbrt, fmod, hypot
from fuseops.scalar.math.error_function import erf, erfc, ndtr
from fuseops.scalar.math.exponential import exp, exp2, expm1
from fuseops.scalar.math.hyperbolic import arccosh, arcsinh, arctanh, cosh, sinh, tanh
from fuseops.scalar.math.inverse_trigonometric import arccos, arcsin, arctan, arctan2
from fuseops.scalar.math.logarithm import log, log1p, log2, log10, logaddexp, logaddexp2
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
    "cbrt",
    "constant_power",
    "cos",
    "cosh",
    "erf",
    "erfc",
    "exp",
    "exp2",
    "expm1",
    "fmod",
    "has_constant_power",
    "hypot",
    "ldexp",
    "log",
    "log1p",
    "log2",
    "log10",
    "logaddexp",
    "logaddexp2",
    "ndtr",
    "power",
    "sin",
    "sinh",
    "tan",
    "tanh",
]
