"""The logistic function, its logarithm and its inverse."""

from __future__ import annotations

from fuseops.scalar.math.exponential import LOG_2, reduce, saturation
from fuseops.scalar.math.logarithm import natural
from fuseops.scalar.math.primitives import at_least, at_most, decompose, muladd, odd_series, polynomial, scale
from fuseops.scalar.math.special_coefficients import EXP_RATIO, UNIT_LOG_RATIO
from fuseops.scalar.value import Value, select


def _exp_fraction(x: Value) -> tuple[Value, Value]:
    """A numerator and a denominator of `exp(x)`, for `x <= 0`. For a caller that divides anyway, half the terms do."""
    k, _, r = reduce(at_least(x, -(saturation(x) + 1) * LOG_2))  # one further, since the numerator is near 2
    z = r * r
    even = muladd(z, polynomial(z, EXP_RATIO), 2)
    return scale(even + r, k), even - r


def log1p_exp(x: Value) -> Value:
    """`log(1 + exp(x))` within 4 ULP, for `x <= 0` or NaN. One series covers `exp(x)` in [0, 1], with no reduction."""
    top, bottom = _exp_fraction(x)
    return odd_series(top / muladd(top, 0.5, bottom), UNIT_LOG_RATIO)


def expit(x: Value) -> Value:
    """`1 / (1 + exp(-x))`, in a form that keeps subnormal results."""
    top, bottom = _exp_fraction(-abs(x))
    return select(x < 0, top, bottom) / (top + bottom)


def log_expit(x: Value) -> Value:
    return at_most(x, -0.0) - log1p_exp(-abs(x))


def logit(p: Value) -> Value:
    """`log(p / (1 - p))`. Near 1 that ratio would round off the result, so there its excess over 1 is computed."""
    near = abs(p - 0.5143) < 0.0858  # the ratio is in [0.75, 1.5]
    ratio = select(near, muladd(p, 2, -1), p) / (1 - p)
    m, e = decompose(ratio, 0.75)
    return natural(select(near, ratio, m - 1), select(near, 0, e))
