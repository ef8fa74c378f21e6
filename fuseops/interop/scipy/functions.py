"""Special functions that have no op, written in those that do, in forms that do not cancel."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import special

SERIES_START = 15
"""From here on, the asymptotic series below are exact to float64."""

_STIRLING = (1 / 12, -1 / 360, 1 / 1260, -1 / 1680, 1 / 1188, -691 / 360360)
_HALF_STEP = (-1 / 8, 1 / 192, -1 / 640, 17 / 14336, -31 / 18432, 691 / 180224)


def _odd_series(x: Any, coefficients: tuple[float, ...]) -> Any:
    """In powers of `1 / x`."""
    total, inverse = coefficients[-1], 1 / x
    for coefficient in coefficients[-2::-1]:
        total = total * (inverse * inverse) + coefficient
    return total * inverse


def log_half_step(x: Any) -> Any:
    """`gammaln(x + 1/2) - gammaln(x)`."""
    x = x.astype(float)
    far = 0.5 * np.log(x) + _odd_series(x, _HALF_STEP)
    return np.where(x < SERIES_START, special.gammaln(x + 0.5) - special.gammaln(x), far)


def _stirling_rest(x: Any) -> Any:
    """`log(x!) - (x log(x) - x)`."""
    far = 0.5 * np.log(2 * np.pi * x) + _odd_series(x, _STIRLING)
    return np.where(x < SERIES_START, special.gammaln(x + 1) - special.xlogy(x, x) + x, far)


def _log_ratio_times(count: Any, expected: Any, excess: Any) -> Any:
    """`count * log(expected / count)`, given `expected - count`."""
    logarithm = np.where(expected < count / 2, np.log(expected / count), np.log1p(excess / count))
    return np.where(count == 0, 0, count * logarithm)


def binomial_mass(successes: Any, failures: Any, p: Any) -> Any:
    """The chance of these counts, which need not be whole. This saddle-point form is accurate for large ones."""
    k, m, p = (each.astype(float) for each in (successes, failures, p))
    n = k + m
    excess = m * p - k * (1 - p)
    deviance = _log_ratio_times(k, n * p, excess) + _log_ratio_times(m, n * (1 - p), -excess)
    return np.exp(_stirling_rest(n) - _stirling_rest(k) - _stirling_rest(m) + deviance)


def beta_density(x: Any, a: Any, b: Any) -> Any:
    """The density of the beta distribution on [0, 1], as the chance of `a - 1` successes and `b - 1` failures.

    A count that would be negative is raised by one, and the factor makes up for that.
    """
    a, b = a.astype(float), b.astype(float)
    k, m = np.where(a < 1, a, a - 1), np.where(b < 1, b, b - 1)
    factor = np.where(a < 1, a / x, 1) * np.where(b < 1, b / (1 - x), 1)
    factor = factor * np.where((a < 1) & (b < 1), 1 / (a + b), np.where((a < 1) | (b < 1), 1, a + b - 1))
    return np.where(((x == 0) & (a < 1)) | ((x == 1) & (b < 1)), np.inf, factor * binomial_mass(k, m, x))
