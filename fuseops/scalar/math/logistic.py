"""The logistic function, its logarithm and its inverse."""

from __future__ import annotations

from fuseops.scalar.math.exponential import decaying_exp
from fuseops.scalar.math.logarithm import natural
from fuseops.scalar.math.primitives import at_most, decompose, muladd, polynomial
from fuseops.scalar.math.special_coefficients import UNIT_LOG1P, UNIT_LOG_RATIO
from fuseops.scalar.value import Value, select


def log1p_exp(x: Value) -> Value:
    """`log(1 + exp(x))` within 4 ULP, for `x <= 0` or NaN. One series covers `exp(x)` in [0, 1], with no reduction."""
    t = decaying_exp(x)
    if x.bits in UNIT_LOG1P:
        return muladd(t * polynomial(t, UNIT_LOG1P), t, t)
    s = t / (t + 2)
    z = s * s
    return muladd(s, muladd(z, polynomial(z, UNIT_LOG_RATIO), -t), t)


def expit(x: Value) -> Value:
    """`1 / (1 + exp(-x))`, in a form that keeps subnormal results."""
    t = decaying_exp(-abs(x))
    return select(x < 0, t, 1) / (t + 1)


def log_expit(x: Value) -> Value:
    return at_most(x, -0.0) - log1p_exp(-abs(x))


def logit(p: Value) -> Value:
    """`log(p / (1 - p))`. Near 1 that ratio would round off the result, so there its excess over 1 is computed."""
    near = abs(p - 0.5143) < 0.0858  # the ratio is in [0.75, 1.5]
    ratio = select(near, muladd(p, 2, -1), p) / (1 - p)
    m, e = decompose(ratio, 0.75)
    return natural(select(near, ratio, m - 1), select(near, 0, e))
