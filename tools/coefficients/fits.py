"""What is approximated: each function, with its formula, its interval and its number of terms."""

from __future__ import annotations

import functools
from collections.abc import Callable
from dataclasses import dataclass

from mpmath import mp  # type: ignore[import-untyped]

from tools.coefficients.remez import PRECISION, Real

HALF_LN2 = mp.ln2 / 2 * 1.0002  # with room for a reduction whose quotient was rounded the wrong way
ERFC_LIMIT = {32: 10.1, 64: 27.3}
ERFCX_LIMIT = {32: 2.0**13, 64: 2.0**28}
ERFCX_SLOPE = 1.75
ERFINV_TAIL = 8
GAMMALN_START = 0.75
STIRLING_START = 6
GAMMA_FAR = 12
BESSEL_FAR = 4
MODIFIED_FAR = 8
STEPS = 16  # the roots of two in a table
ENTRIES = {32: 32, 64: 16}  # a table of logarithms fills two AVX-512 registers
LOG_REST = 0.8001  # in steps of a table, the most that multiplying by a short reciprocal leaves of a mantissa


@dataclass(frozen=True)
class Fit:
    """Approximates `function(x)` by `head(x) + factor(x) * P(t)` with the least relative error."""

    name: str
    formula: str
    function: Callable[[Real], Real]
    head: Callable[[Real], Real]
    factor: Callable[[Real], Real]
    interval: tuple[Real, Real]
    terms: dict[int, int]
    squared: bool = False
    """Whether `t` is `x * x` rather than `x`."""
    split: int = 0
    """How many leading coefficients are given to twice the precision, as constants of their own."""
    stepped: bool = False
    """Whether the interval is in steps of a lookup table, so that it is to be divided by the number of entries."""


@dataclass(frozen=True)
class Ratio:
    """Approximates a function by a formula that holds `P(t) / Q(t)`, with the least relative error."""

    name: str
    formula: str
    sample: Callable[[Real], tuple[Real, Real, Real, Real]]
    """For a point of the interval: `t`, the function, and the `head` and `factor` of `head + factor * P(t) / Q(t)`."""
    intervals: dict[int, tuple[Real, Real]]
    shift: float
    """The peaks of the error are spread over the interval like Chebyshev points in `log(x + shift)`."""
    degrees: dict[int, tuple[int, int]]


@dataclass(frozen=True)
class Piecewise:
    """Approximates `function(x)` on [0, limit] by a polynomial for each quarter or eighth octave of `x + offset`."""

    name: str
    function: Callable[[Real], Real]
    bits: int
    limit: float
    offset: float
    octave_bits: int
    degree: int


def odd(name: str, label: str, function: Callable[[Real], Real], high: Real, terms: dict[int, int]) -> Fit:
    return Fit(name, f"{label} = x + x^3 P(x^2)", function, lambda x: x, lambda x: x**3, (0, high), terms, True)


def exponential(name: str, label: str, base: Real, high: Real, terms: dict[int, int]) -> Fit:
    return Fit(name, f"{label} = 1 + x P(x)", lambda x: base**x, lambda x: 1, lambda x: x, (-high, high), terms)


def log_ratio(s: Real) -> Real:
    return mp.log((1 + s) / (1 - s))


def erfcx_sample(x: Real) -> tuple[Real, Real, Real, Real]:
    return x, mp.exp(-x * x) / mp.erfc(x), 1 + ERFCX_SLOPE * x, x


def erfinv_sample(square: Real) -> tuple[Real, Real, Real, Real]:
    """Sampled by the square of the result, which needs no inverse."""
    y = mp.sqrt(square)
    x = mp.erf(y)
    return -mp.log(1 - x * x), y, 0, x


def erfcinv_sample(y: Real) -> tuple[Real, Real, Real, Real]:
    s = mp.sqrt(-mp.log(mp.erfc(y)))
    return s, y, s, 1


def stirling_rest(u: Real) -> Real:
    return mp.loggamma(1 / u) - (1 / u - 0.5) * (-mp.log(u) - 1) - (mp.log(2 * mp.pi) - 1) / 2


def hankel_sample(order: int, is_odd: bool, u: Real) -> tuple[Real, Real, Real, Real]:
    """One of Hankel's two series at `x = 1 / u`. Its error counts beside 1, which is about their modulus."""
    wave = mp.hankel1(order, 1 / u) * mp.sqrt(mp.pi / (2 * u)) * mp.expj((2 * order + 1) * mp.pi / 4 - 1 / u)
    return (u * u, 1, 1 - wave.imag, u) if is_odd else (u * u, 1, 2 - wave.real, u * u)


def bessel_series(
    name: str, function: Callable[[Real, Real], Real], order: int, high: int, terms: dict[int, int]
) -> Fit:
    """Near 0. For J, which has zeros, the error counts beside its envelope."""
    lead = (lambda x: x / 2) if order else (lambda x: 1)
    size = (lambda x: function(order, x)) if name[0] == "I" else (lambda x: min(lead(x), 1 / mp.sqrt(x)))
    formula = f"{name.lower()}(x) = {'x / 2 + x^3' if order else '1 + x^2'} P(x^2)"

    def head(x: Real) -> Real:
        return size(x) - function(order, x) + lead(x)

    return Fit(name, formula, size, head, lambda x: x ** (2 + order), (0, high), terms, squared=True)


DIGAMMA_ROOT = mp.findroot(mp.digamma, 1.5)

# fmt: off
FITS = [
    exponential("EXP", "exp(x)", mp.e, HALF_LN2, {32: 5}),
    exponential("STEP_EXP", "exp(x)", mp.e, HALF_LN2 / STEPS, {64: 6}),
    exponential("EXP2", "2^x", mp.mpf(2), 0.5, {32: 6, 64: 11}),
    exponential("POWER_EXP2", "2^x", mp.mpf(2), 0.501 / STEPS, {32: 3, 64: 6}),
    Fit("EXPM1", "expm1(x) = x + x^2 P(x)",
        mp.expm1, lambda x: x, lambda x: x**2, (-HALF_LN2, HALF_LN2), {32: 5, 64: 10}),
    Fit("LOG1P", "log(1 + x) = x + x^2 P(x)",
        mp.log1p, lambda x: x, lambda x: x**2, (-0.25, 0.5), {32: 8}),
    Fit("LOG_RATIO", "log((1 + x) / (1 - x)) = 2 x + x^3 P(x^2)",
        log_ratio, lambda x: 2 * x, lambda x: x**3, (0, 0.2), {64: 8}, squared=True),
    Fit("POWER_LOG2", "log2(1 + x) = x P(x)",
        lambda x: mp.log1p(x) / mp.ln2, lambda x: 0, lambda x: x, (-LOG_REST, LOG_REST), {32: 5, 64: 12},
        split=2, stepped=True),
    odd("SIN", "sin(x)", mp.sin, mp.pi / 4 + 0.012, {32: 3, 64: 6}),
    Fit("COS", "cos(x) = 1 - x^2 / 2 + x^4 P(x^2)",
        mp.cos, lambda x: 1 - x**2 / 2, lambda x: x**4, (0, mp.pi / 4 + 0.012), {32: 3, 64: 6}, squared=True),
    odd("ARCSIN", "arcsin(x)", mp.asin, 0.5, {32: 5, 64: 12}),
    odd("ARCTAN", "arctan(x)", mp.atan, 1, {32: 8, 64: 19}),
    odd("SINH", "sinh(x)", mp.sinh, HALF_LN2, {32: 2, 64: 5}),
    Fit("COSH", "cosh(x) = 1 + x^2 P(x^2)",
        mp.cosh, lambda x: 1, lambda x: x**2, (0, HALF_LN2), {32: 3, 64: 5}, squared=True),
    odd("TANH", "tanh(x)", mp.tanh, 0.7, {32: 5, 64: 12}),
    odd("ARCTANH", "arctanh(x)", mp.atanh, 0.3334, {32: 4, 64: 10}),
    Fit("CBRT", "cbrt(x) = P(x), as a first guess",
        mp.cbrt, lambda x: 0, lambda x: 1, (1, 2), {32: 3, 64: 7}),
    Fit("ERF", "erf(x) = x + x P(x^2)",
        mp.erf, lambda x: x, lambda x: x, (0, 0.75), {32: 5, 64: 10}, squared=True),
]
SPECIAL_FITS = [
    odd("UNIT_LOG_RATIO", "log((2 + x) / (2 - x))", lambda x: log_ratio(x / 2), 0.6667, {32: 4, 64: 9}),
    Fit("EXP_RATIO", "exp(x) = (c + x) / (c - x), where c = x coth(x / 2) = 2 + x^2 P(x^2)",
        lambda x: x * mp.coth(x / 2), lambda x: 2, lambda x: x**2, (0, HALF_LN2), {32: 2, 64: 5}, squared=True),
    Fit("STIRLING", "gammaln(1 / x) = (1 / x - 1 / 2) (log(1 / x) - 1) + STIRLING_CONSTANT + x P(x^2)",
        lambda x: mp.loggamma(1 / x), lambda x: mp.loggamma(1 / x) - stirling_rest(x), lambda x: x,
        (1e-3, 1 / STIRLING_START), {32: 2, 64: 6}, squared=True),
    Fit("DIGAMMA_SERIES", "digamma(1 / x) = log(1 / x) - x / 2 + x^2 P(x^2)",
        lambda x: mp.digamma(1 / x), lambda x: -mp.log(x) - x / 2, lambda x: x**2,
        (1e-3, 1 / STIRLING_START), {32: 2, 64: 6}, squared=True),
    odd("SINPI", "sin(pi x) / pi", lambda x: mp.sinpi(x) / mp.pi, 0.5, {32: 4, 64: 7}),
    Fit("COTPI", "pi x cot(pi x) = 1 + x^2 P(x^2), with the least absolute error",
        lambda x: 1, lambda x: 2 - mp.pi * x * mp.cot(mp.pi * x), lambda x: x**2,
        (0, 0.5), {32: 6, 64: 14}, squared=True),
]
RATIOS = [
    Ratio("ERFCX", "1 / erfcx(x) = 1 + ERFCX_SLOPE x + x P(x) / Q(x), for x in [0, ERFCX_LIMIT]",
          erfcx_sample, {bits: (0, limit) for bits, limit in ERFCX_LIMIT.items()}, 0, {32: (4, 4), 64: (10, 10)}),
    Ratio("ERFINV", "erfinv(x) = x P(w) / Q(w), for w = -log(1 - x^2) in [0, ERFINV_TAIL]",
          erfinv_sample, dict.fromkeys(PRECISION, (0, 7.15)), 6, {32: (5, 4), 64: (10, 9)}),
    Ratio("ERFCINV", "erfcinv(c) = s + P(s) / Q(s), for s = sqrt(-log(c)), from there to the last subnormal c",
          erfcinv_sample, {32: (2.65, 10.2), 64: (2.65, 27.3)}, 0, {32: (3, 3), 64: (9, 9)}),
    Ratio("GAMMALN", "gammaln(1 + t) = t (t - 1) P(t) / Q(t), for 1 + t in [GAMMALN_START, STIRLING_START]",
          lambda x: (x - 1, mp.loggamma(x), 0, (x - 1) * (x - 2)),
          dict.fromkeys(PRECISION, (GAMMALN_START, STIRLING_START)), 0, {32: (4, 4), 64: (9, 9)}),
    Ratio("DIGAMMA", "digamma(x) = (x - DIGAMMA_ROOT) P(x) / (x Q(x)), for x in [0, STIRLING_START]",
          lambda x: (x, mp.digamma(x), 0, (x - DIGAMMA_ROOT) / x),
          dict.fromkeys(PRECISION, (0, STIRLING_START)), 1, {32: (4, 4), 64: (8, 8)}),
]
GAMMA_FITS = [
    Fit("RECIPROCAL_GAMMA", "1 / gamma(1 + x) = 1 + x P(x)",
        lambda x: mp.rgamma(1 + x), lambda x: 1, lambda x: x, (-0.5, 0.5), {32: 8, 64: 15}),
    Fit("GAMMA_SERIES", "gamma(1 / x) = (1 / x)^(1 / x - 1 / 2) exp(-1 / x) P(x)",
        lambda x: mp.exp(stirling_rest(x)) * mp.sqrt(2 * mp.pi), lambda x: 0, lambda x: 1,
        (1e-3, 1 / GAMMA_FAR), {32: 4, 64: 9}),
]
BESSEL_FITS = [
    *(bessel_series(f"J{n}", mp.besselj, n, BESSEL_FAR, {32: 6, 64: 11}) for n in (0, 1)),
    *(bessel_series(f"I{n}", mp.besseli, n, MODIFIED_FAR, {32: 9, 64: 15}) for n in (0, 1)),
    *(Fit(f"I{n}_FAR", f"i{n}(1 / x) = exp(1 / x) sqrt(x) P(x)",
          lambda x, n=n: mp.besseli(n, 1 / x) * mp.exp(-1 / x) / mp.sqrt(x), lambda x: 0, lambda x: 1,
          (0, 1 / MODIFIED_FAR), {32: 6, 64: 22}) for n in (0, 1)),
]
BESSEL_RATIOS = [
    Ratio(f"J{n}_{'ODD' if is_odd else 'EVEN'}",
          f"Hankel's series for j{n}(1 / u): {'Q = u' if is_odd else 'P = 1 + u^2'} P(u^2) / Q(u^2)",
          functools.partial(hankel_sample, n, is_odd), dict.fromkeys(PRECISION, (0, 1 / BESSEL_FAR)), 0.3,
          {32: (1 + is_odd, 1), 64: (5 + is_odd, 6)})
    for n in (0, 1) for is_odd in (False, True)
]
PIECEWISE = [
    Piecewise("TANH", mp.tanh, 32, limit=9.25, offset=0.625, octave_bits=2, degree=5),
    Piecewise("ERF", mp.erf, 32, limit=3.99, offset=1.375, octave_bits=3, degree=5),
    Piecewise("ERF", mp.erf, 64, limit=5.99, offset=2, octave_bits=2, degree=15),
]
# fmt: on

# A constant, and for each width the significant bits of each piece. An integer times a short piece is exact.
# A short piece is rounded down, so that an infinity times each piece has the same sign.
PIECES: dict[str, tuple[Real, dict[int, tuple[int, ...]]]] = {
    "LN2": (mp.ln2, {32: (15, 24), 64: (37, 53)}),
    "LOG2_E": (1 / mp.ln2, {32: (24, 24), 64: (53, 53)}),
    "LOG10_E": (1 / mp.ln10, {32: (24, 24), 64: (53, 53)}),
    "LOG10_2": (mp.log10(2), {32: (15, 24), 64: (41, 53)}),
    "HALF_PI": (mp.pi / 2, {32: (6, 24), 64: (6, 53)}),
    "REDUCING_HALF_PI": (mp.pi / 2, {32: (24, 24, 24), 64: (53, 53, 53)}),
}
