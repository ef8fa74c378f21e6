"""The formulas of each univariate distribution in its standard form. They hold inside the support.

They are SciPy's, operation for operation, unless SciPy has a special function there that kernels lack. Those from
`special` that have no op, such as `gammainc`, are planned calls.
"""

from __future__ import annotations

import functools
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import special

from fuseops.interop.scipy.functions import beta_density, binomial_mass, log_half_step
from fuseops.proxies.operators import Function

_ROOT_TWO_PI, _LOG_PI = math.sqrt(2 * math.pi), math.log(math.pi)
_LINE, _RAY, _UNIT = (-math.inf, math.inf), (0, math.inf), (0, 1)


def _are_positive(*shapes: Any) -> Any:
    return functools.reduce(np.logical_and, [shape > 0 for shape in shapes]) if shapes else True


@dataclass(frozen=True)
class Family:
    """A distribution. Each formula takes the points and then the shape parameters."""

    support: tuple[float, float]
    formulas: dict[str, Function] = field(repr=False)
    is_valid: Function = _are_positive
    """Of the shape parameters."""
    is_open: bool = False
    """Whether the density is 0 at the ends of the support, whatever its formula gives."""
    upper: Function | None = None
    """The end of the support, if the shape parameters decide it."""

    @property
    def is_discrete(self) -> bool:
        return "logpmf" in self.formulas

    def formula(self, method: str) -> Function | None:
        """The family's own, or else the one that follows from another."""
        if method in self.formulas:
            return self.formulas[method]
        if method in ("logcdf", "logsf") and "cdf" in self.formulas:
            return functools.partial(self._log_tail, method[3:])
        if method in _DERIVED and (other := self.formulas.get(_DERIVED[method][0])):
            return functools.partial(_DERIVED[method][1], other)
        return None

    def _log_tail(self, tail: str, *args: Any) -> Any:
        own, other = self.formula(tail), self.formula("sf" if tail == "cdf" else "cdf")
        assert own and other
        mass = own(*args)
        return np.log(mass) if self.is_discrete else np.where(mass < 0.5, np.log(mass), np.log1p(-other(*args)))


_DERIVED: dict[str, tuple[str, Function]] = {
    "pdf": ("logpdf", lambda logpdf, *args: np.exp(logpdf(*args))),
    "pmf": ("logpmf", lambda logpmf, *args: np.exp(logpmf(*args))),
    "logpdf": ("pdf", lambda pdf, *args: np.log(pdf(*args))),
    "sf": ("cdf", lambda cdf, *args: 1.0 - cdf(*args)),
    "isf": ("ppf", lambda ppf, q, *shapes: ppf(1.0 - q, *shapes)),
}


def _family(
    support: tuple[float, float],
    is_valid: Function = _are_positive,
    is_open: bool = False,
    upper: Function | None = None,
    **formulas: Function,
) -> Family:
    return Family(support, formulas, is_valid, is_open, upper)


def _normal_logpdf(x: Any) -> Any:
    return -(x * x) / 2.0 - math.log(_ROOT_TWO_PI)


def _t_logpdf(x: Any, df: Any) -> Any:
    constant = log_half_step(0.5 * df) - 0.5 * (np.log(df) + np.float64(_LOG_PI))
    return np.where(df == np.inf, _normal_logpdf(x), constant - (df + 1) / 2 * np.log1p(x * x / df))


def _cauchy_logpdf(x: Any) -> Any:
    is_near, size = abs(x) < 1, abs(x)
    return -_LOG_PI - (2 * np.log(np.where(is_near, 1, size)) + np.log1p(np.where(is_near, size, 1 / size) ** 2))


def _cauchy_ppf(q: Any) -> Any:
    """The tangent is taken where its angle is exact."""
    offset = q.astype(float) - 0.5
    tail = np.where(offset < 0, q, q - 1).astype(float)
    return np.where(abs(offset) < 0.25, np.tan(np.pi * offset), -1 / np.tan(np.pi * tail))


def _laplace_cdf(x: Any) -> Any:
    tail = 0.5 * np.exp(np.where(x > 0, -x, x))
    return np.where(x > 0, 1.0 - tail, tail)


def _laplace_ppf(q: Any) -> Any:
    depth = np.log(2 * np.where(q > 0.5, 1 - q, q))
    return np.where(q > 0.5, -depth, depth)


def _binomial_logpmf(k: Any, n: Any, p: Any) -> Any:
    ways = special.gammaln(n + 1) - (special.gammaln(k + 1) + special.gammaln(n - k + 1))
    return ways + special.xlogy(k, p) + special.xlog1py(n - k, -p)


def _negative_binomial_logpmf(k: Any, n: Any, p: Any) -> Any:
    ways = special.gammaln(n + k) - special.gammaln(k + 1) - special.gammaln(n)
    return ways + n * np.log(p) + special.xlog1py(k, -p)


FAMILIES = {
    "norm": _family(
        _LINE,
        pdf=lambda x: np.exp(-(x * x) / 2.0) / _ROOT_TWO_PI,
        logpdf=_normal_logpdf,
        cdf=special.ndtr,
        logcdf=special.log_ndtr,
        sf=lambda x: special.ndtr(-x),
        logsf=lambda x: special.log_ndtr(-x),
        ppf=special.ndtri,
        isf=lambda q: -special.ndtri(q),
    ),
    "lognorm": _family(
        _RAY,
        is_open=True,
        logpdf=lambda x, s: -(np.log(x) ** 2) / (2 * s**2) - np.log(s * x * _ROOT_TWO_PI),
        cdf=lambda x, s: special.ndtr(np.log(x) / s),
        logcdf=lambda x, s: special.log_ndtr(np.log(x) / s),
        sf=lambda x, s: special.ndtr(-(np.log(x) / s)),
        logsf=lambda x, s: special.log_ndtr(-(np.log(x) / s)),
        ppf=lambda q, s: np.exp(s * special.ndtri(q)),
        isf=lambda q, s: np.exp(s * -special.ndtri(q)),
    ),
    "halfnorm": _family(
        _RAY,
        pdf=lambda x: math.sqrt(2 / math.pi) * np.exp(-x * x / 2.0),
        logpdf=lambda x: 0.5 * math.log(2 / math.pi) - x * x / 2.0,
        cdf=lambda x: special.erf(x / math.sqrt(2)),
        sf=lambda x: 2 * special.ndtr(-x),
        ppf=lambda q: special.ndtri((1 + q) / 2.0),
        isf=lambda q: -special.ndtri(q / 2),
    ),
    "uniform": _family(_UNIT, pdf=lambda x: 1.0 * (x == x), cdf=lambda x: x, ppf=lambda q: q),
    "expon": _family(
        _RAY,
        logpdf=lambda x: -x,
        cdf=lambda x: -np.expm1(-x),
        sf=lambda x: np.exp(-x),
        logsf=lambda x: -x,
        ppf=lambda q: -np.log1p(-q),
        isf=lambda q: -np.log(q),
    ),
    "laplace": _family(
        _LINE,
        pdf=lambda x: 0.5 * np.exp(-abs(x)),
        cdf=_laplace_cdf,
        sf=lambda x: _laplace_cdf(-x),
        ppf=_laplace_ppf,
        isf=lambda q: -_laplace_ppf(q),
    ),
    "logistic": _family(
        _LINE,
        logpdf=lambda x: -abs(x) - 2.0 * np.log1p(np.exp(-abs(x))),
        cdf=special.expit,
        logcdf=special.log_expit,
        sf=lambda x: special.expit(-x),
        logsf=lambda x: special.log_expit(-x),
        ppf=special.logit,
        isf=lambda q: -special.logit(q),
    ),
    "cauchy": _family(
        _LINE,
        pdf=lambda x: 1.0 / np.pi / (1.0 + x * x),
        logpdf=_cauchy_logpdf,
        cdf=lambda x: np.arctan2(1, -x) / np.pi,
        sf=lambda x: np.arctan2(1, x) / np.pi,
        ppf=_cauchy_ppf,
        isf=lambda q: -_cauchy_ppf(q),
    ),
    "gumbel_r": _family(
        _LINE,
        logpdf=lambda x: -x - np.exp(-x),
        cdf=lambda x: np.exp(-np.exp(-x)),
        logcdf=lambda x: -np.exp(-x),
        sf=lambda x: -np.expm1(-np.exp(-x)),
        ppf=lambda q: -np.log(-np.log(q)),
        isf=lambda q: -np.log(-np.log1p(-q)),
    ),
    "weibull_min": _family(
        _RAY,
        pdf=lambda x, c: c * x ** (c - 1) * np.exp(-(x**c)),
        logpdf=lambda x, c: np.log(c) + special.xlogy(c - 1, x) - x**c,
        cdf=lambda x, c: -np.expm1(-(x**c)),
        sf=lambda x, c: np.exp(-(x**c)),
        logsf=lambda x, c: -(x**c),
        ppf=lambda q, c: (-np.log1p(-q)) ** (1.0 / c),
        isf=lambda q, c: (-np.log(q)) ** (1 / c),
    ),
    "rayleigh": _family(
        _RAY,
        is_open=True,
        logpdf=lambda x: np.log(x) - 0.5 * x * x,
        cdf=lambda x: -np.expm1(-0.5 * x**2),
        sf=lambda x: np.exp(-0.5 * x * x),
        logsf=lambda x: -0.5 * x * x,
        ppf=lambda q: np.sqrt(-2 * np.log1p(-q)),
        isf=lambda q: np.sqrt(-2 * np.log(q)),
    ),
    "pareto": _family(
        (1, math.inf),
        pdf=lambda x, b: b * x ** (-b - 1),
        cdf=lambda x, b: 1 - x**-b,
        sf=lambda x, b: x**-b,
        ppf=lambda q, b: (1 - q) ** (-1.0 / b),
        isf=lambda q, b: q ** (-1.0 / b),
    ),
    "t": _family(
        _LINE,
        logpdf=_t_logpdf,
        cdf=lambda x, df: special.stdtr(df, x),
        sf=lambda x, df: special.stdtr(df, -x),
        ppf=lambda q, df: special.stdtrit(df, q),
        isf=lambda q, df: -special.stdtrit(df, q),
    ),
    "gamma": _family(
        _RAY,
        logpdf=lambda x, a: special.xlogy(a - 1.0, x) - x - special.gammaln(a),
        cdf=lambda x, a: special.gammainc(a, x),
        sf=lambda x, a: special.gammaincc(a, x),
        ppf=lambda q, a: special.gammaincinv(a, q),
        isf=lambda q, a: special.gammainccinv(a, q),
    ),
    "invgamma": _family(
        _RAY,
        is_open=True,
        logpdf=lambda x, a: -(a + 1) * np.log(x) - special.gammaln(a) - 1.0 / x,
        cdf=lambda x, a: special.gammaincc(a, 1.0 / x),
        sf=lambda x, a: special.gammainc(a, 1.0 / x),
        ppf=lambda q, a: 1.0 / special.gammainccinv(a, q),
        isf=lambda q, a: 1.0 / special.gammaincinv(a, q),
    ),
    "chi2": _family(
        _RAY,
        logpdf=lambda x, df: (
            special.xlogy(df / 2.0 - 1, x) - x / 2.0 - special.gammaln(df / 2.0) - np.log(2) * df / 2.0
        ),
        cdf=lambda x, df: special.chdtr(df, x),
        sf=lambda x, df: special.chdtrc(df, x),
        ppf=lambda q, df: 2 * special.gammaincinv(df / 2, q),
        isf=lambda q, df: special.chdtri(df, q),
    ),
    "beta": _family(
        _UNIT,
        pdf=beta_density,
        logpdf=lambda x, a, b: special.xlog1py(b - 1.0, -x) + special.xlogy(a - 1.0, x) - special.betaln(a, b),
        cdf=lambda x, a, b: special.betainc(a, b, x),
        sf=lambda x, a, b: special.betaincc(a, b, x),
    ),
    "poisson": _family(
        _RAY,
        lambda mu: mu >= 0,
        logpmf=lambda k, mu: special.xlogy(k, mu) - special.gammaln(k + 1) - mu,
        cdf=lambda k, mu: special.pdtr(np.floor(k), mu),
        sf=lambda k, mu: special.pdtrc(np.floor(k), mu),
    ),
    "bernoulli": _family(
        _UNIT,
        lambda p: (p >= 0) & (p <= 1),
        pmf=lambda k, p: np.where(k == 1, p, 1.0 - p),
        logpmf=lambda k, p: special.xlogy(k, p) + special.xlog1py(1 - k, -p),
    ),
    "binom": _family(
        _RAY,
        lambda n, p: (n >= 0) & (n == np.rint(n)) & (p >= 0) & (p <= 1),
        upper=lambda n, p: n,
        pmf=lambda k, n, p: binomial_mass(k, n - k, p),
        logpmf=_binomial_logpmf,
    ),
    "nbinom": _family(
        _RAY,
        lambda n, p: (n > 0) & (p > 0) & (p <= 1),
        pmf=lambda k, n, p: n / (n + k) * binomial_mass(n, k, p),
        logpmf=_negative_binomial_logpmf,
    ),
    "geom": _family(
        (1, math.inf),
        lambda p: (p > 0) & (p <= 1),
        pmf=lambda k, p: np.power(1.0 - p, k - 1) * p,
        logpmf=lambda k, p: special.xlog1py(k - 1, -p) + np.log(p),
        cdf=lambda k, p: -np.expm1(np.log1p(-p) * np.floor(k)),
        sf=lambda k, p: np.exp(np.floor(k) * np.log1p(-p)),
        logsf=lambda k, p: np.floor(k) * np.log1p(-p),
    ),
}
"""By the distribution's name in `scipy.stats`."""
