"""Derive the constants of `fuseops.scalar.math`, and write them to its files that end in `coefficients.py`.

Run `python tools/coefficients.py`. It prints the error of each fit, and always writes the same files.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeAlias

from mpmath import mp  # type: ignore[import-untyped]

Real: TypeAlias = Any

mp.prec = 256
FOLDER = Path(__file__).parent.parent / "fuseops" / "scalar" / "math"
PRECISION = {32: 24, 64: 53}
GRID = 1000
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


def rounded(x: Real, precision: int, down: bool = False) -> Real:
    return mp.fadd(x, 0, prec=precision, rounding="d" if down else "n")


def pieces(x: Real, precisions: Sequence[int]) -> list[Real]:
    parts: list[Real] = []
    for precision in precisions:
        parts.append(rounded(x - mp.fsum(parts), precision, down=precision < max(precisions)))
    return parts


def chebyshev_points(low: Real, high: Real, count: int) -> list[Real]:
    return [low + (high - low) * (1 - mp.cospi(mp.mpf(2 * i + 1) / (2 * count))) / 2 for i in range(count)]


def horner(coefficients: Sequence[Real], t: Real) -> Real:
    return mp.polyval(list(coefficients)[::-1], t)


@dataclass
class Problem:
    """Minimise the largest `weight * (P(t) / Q(t) - target)` over the samples, where `Q(0) = 1`.

    A solution lists the `above` coefficients of P, and then the other `below` of Q.
    """

    samples: list[tuple[Real, Real, Real]]
    above: int
    below: int = 0

    def denominator(self, solution: Sequence[Real], t: Real) -> Real:
        return horner([1, *solution[self.above :]], t)

    def errors(self, solution: Sequence[Real]) -> list[Real]:
        top = solution[: self.above]
        return [weight * (horner(top, t) / self.denominator(solution, t) - y) for t, y, weight in self.samples]

    def slopes(self, solution: Sequence[Real], t: Real, y: Real, weight: Real) -> list[Real]:
        """How the error at a sample changes with each coefficient."""
        factor = weight / self.denominator(solution, t)
        return [factor * t**i for i in range(self.above)] + [-factor * y * t ** (i + 1) for i in range(self.below)]

    def remez(self) -> list[Real]:
        """Level the error at a set of samples, move the set to the error's peaks, and repeat."""
        count = self.above + self.below + 1
        solution = [mp.zero] * (count - 1)
        chosen = [(2 * i + 1) * GRID // (2 * count) for i in range(count)]
        for _ in range(30):
            reference = [self.samples[i] for i in chosen]
            for _ in range(8 if self.below else 1):  # the equations are linear only for a fixed denominator
                rows = [[*self.slopes(solution, *sample), (-1) ** i] for i, sample in enumerate(reference)]
                right = [weight * y / self.denominator(solution, t) for t, y, weight in reference]
                *solution, _level = mp.lu_solve(rows, right)
            previous, chosen = chosen, peaks(self.errors(solution), count)
            if chosen == previous:
                return solution
        raise ArithmeticError("the fit did not converge")

    def round(self, solution: Sequence[Real], precisions: Sequence[int]) -> list[Real]:
        """Round one coefficient at a time, and let the later ones make up for it by least squares."""
        solution = list(solution)
        jacobian = mp.matrix([self.slopes(solution, *sample) for sample in self.samples[::5]])
        gram = jacobian.T * jacobian
        for i, precision in enumerate(precisions):
            change = rounded(solution[i], precision) - solution[i]
            solution[i] += change
            if i + 1 < len(solution):
                for j, share in enumerate(mp.lu_solve(gram[i + 1 :, i + 1 :], gram[i + 1 :, i]), i + 1):
                    solution[j] -= change * share
        return solution

    def solve(self, name: str, bits: int, split: int = 0) -> list[Real]:
        precisions = [PRECISION[bits] * (2 if i < split else 1) for i in range(self.above + self.below)]
        solution = self.round(self.remez(), precisions)
        worst = max(map(abs, self.errors(solution)))
        print(f"{name}, float{bits}: {float(worst * 2 ** PRECISION[bits]):.3g} units of roundoff")
        return solution


def peaks(errors: Sequence[Real], count: int) -> list[int]:
    """The indices of `count` peaks of alternating sign."""
    runs = itertools.groupby(range(len(errors)), key=lambda i: errors[i] > 0)
    found = [max(run, key=lambda i: abs(errors[i])) for _, run in runs]
    while len(found) > count:
        found.pop(0 if abs(errors[found[0]]) < abs(errors[found[-1]]) else -1)
    return found


def polynomial_tables(fit: Fit) -> Iterator[str]:
    solutions, degree = {}, 2 if fit.squared else 1
    for bits, terms in fit.terms.items():
        low, high = (mp.mpf(end) / (ENTRIES[bits] if fit.stepped else 1) for end in fit.interval)
        samples = []
        for t in chebyshev_points(low**degree, high**degree, GRID):
            x = mp.sqrt(t) if fit.squared else t
            y = fit.function(x)
            samples.append((t, (y - fit.head(x)) / fit.factor(x), abs(fit.factor(x) / y)))
        solutions[bits] = Problem(samples, terms).solve(fit.name, bits, fit.split)
    comment = f"{fit.formula}, for x in [{float(fit.interval[0]):.4g}, {float(fit.interval[1]):.4g}]"
    if fit.stepped:
        comment += " / entries"
    if fit.split:
        comment += f". The first {fit.split} coefficients are in the tables that follow"
    yield table(fit.name, comment, {bits: solution[fit.split :] for bits, solution in solutions.items()})
    for i in range(fit.split):
        parts = {bits: pieces(solution[i], [PRECISION[bits]] * 2) for bits, solution in solutions.items()}
        yield table(f"{fit.name}_{i}", "A sum of two pieces", parts)


def erfc_tables() -> Iterator[str]:
    """The reciprocal of `exp(x^2) erfc(x)` is a line plus a ratio of polynomials, whose rounding errors fade."""
    slopes, tops, bottoms = {}, {}, {}
    for bits, degree in {32: 4, 64: 9}.items():
        limit, samples = mp.mpf(ERFC_LIMIT[bits]), []
        slopes[bits] = [rounded(mp.sqrt(mp.pi), PRECISION[bits])]
        for u in chebyshev_points(0, limit / (limit + 3), GRID):
            x = 3 * u / (1 - u)  # the peaks of the error crowd towards zero
            y = mp.exp(-x * x) / mp.erfc(x)
            samples.append((x, (y - 1) / x - slopes[bits][0], x / y))
        solution = Problem(samples, degree, degree).solve("ERFC", bits)
        tops[bits], bottoms[bits] = solution[:degree], [1, *solution[degree:]]
    yield f"# erfc(x) rounds to zero from here on\nERFC_LIMIT = {ERFC_LIMIT}\n"
    yield table("ERFC_P", "erfc(x) = exp(-x^2) / (1 + c x + x P(x) / Q(x)), for x in [0, ERFC_LIMIT]", tops)
    yield table("ERFC_Q", "The Q of that formula", bottoms)
    yield table("ERFC_SLOPE", "Its c", slopes)


def ratio_tables(ratio: Ratio) -> Iterator[str]:
    tops, bottoms = {}, {}
    for bits, (above, below) in ratio.degrees.items():
        low, high = (mp.mpf(end) for end in ratio.intervals[bits])
        if high > 1000:  # nearly endless, so the peaks are spread evenly in a variable that stays finite
            points = [3 * u / (1 - u) for u in chebyshev_points(low / (low + 3), high / (high + 3), GRID)]
        else:
            logarithms = chebyshev_points(mp.log(low + ratio.shift), mp.log(high + ratio.shift), GRID)
            points = [mp.exp(u) - ratio.shift for u in logarithms]
        samples = [(t, (y - head) / factor, abs(factor / y)) for t, y, head, factor in map(ratio.sample, points)]
        solution = Problem(samples, above + 1, below).solve(ratio.name, bits)
        tops[bits], bottoms[bits] = solution[: above + 1], [1, *solution[above + 1 :]]
    yield table(f"{ratio.name}_P", ratio.formula, tops)
    yield table(f"{ratio.name}_Q", "The Q of that formula", bottoms)


def special_tables() -> Iterator[str]:
    yield f"ERFCX_LIMIT = {ERFCX_LIMIT}\nERFCX_SLOPE = {ERFCX_SLOPE}\nERFINV_TAIL = {ERFINV_TAIL}\n"
    yield f"GAMMALN_START = {GAMMALN_START}\nSTIRLING_START = {STIRLING_START}\n"
    yield f"# (log(2 pi) - 1) / 2\nSTIRLING_CONSTANT = {float((mp.log(2 * mp.pi) - 1) / 2)}\n"
    root = {bits: pieces(DIGAMMA_ROOT, [precision] * 2) for bits, precision in PRECISION.items()}
    yield table("DIGAMMA_ROOT", "The positive zero of digamma, as a sum of two pieces", root)
    for fit in SPECIAL_FITS:
        yield from polynomial_tables(fit)
    for ratio in RATIOS:
        yield from ratio_tables(ratio)


def gamma_tables() -> Iterator[str]:
    yield f"GAMMA_FAR = {GAMMA_FAR}\n"
    for fit in GAMMA_FITS:
        yield from polynomial_tables(fit)


def bessel_tables() -> Iterator[str]:
    yield f"BESSEL_FAR = {BESSEL_FAR}\nMODIFIED_FAR = {MODIFIED_FAR}\n"
    for fit in BESSEL_FITS:
        yield from polynomial_tables(fit)
    for ratio in BESSEL_RATIOS:
        yield from ratio_tables(ratio)


def short_reciprocal(centre: int, entries: int) -> Real:
    """A `c` that makes `r = m c - 1` small and exact, for each `m` in [1, 2) nearest `centre / (entries - 1)`."""
    ends = [min(max((centre + side) / mp.mpf(entries - 1), 1), 2) for side in (-0.5, 0.5)]

    def rest(c: Real) -> Real:
        return max(abs(m * c - 1) for m in ends)

    def never_cancels(c: Real) -> bool:
        """Whether log(1 + r) is no larger than the whole logarithm, whatever the exponent."""
        return all(abs(mp.log(m * c)) <= min(mp.log(m), -mp.log(m / 2)) for m in ends)

    best = min(filter(never_cancels, (mp.mpf(i) / (2 * entries) for i in range(entries, 2 * entries + 1))), key=rest)
    assert rest(best) * entries <= LOG_REST
    return best


def lookup_tables() -> Iterator[str]:
    tables: list[dict[int, list[Real]]] = [{bits: [] for bits in ENTRIES} for _ in range(5)]
    reciprocals, log_high, log_low, exp_high, exp_low = tables
    for bits, entries in ENTRIES.items():
        precision = PRECISION[bits]
        grid = 2 ** (PIECES["LN2"][1][bits][0] + 1)  # coarse enough that adding any exponent is exact
        for i in range(entries):
            c = short_reciprocal(entries + i if i < entries - 1 else i, entries)
            reciprocals[bits].append(c)
            log_high[bits].append(mp.nint(-mp.log(c, 2) * grid) / grid)
            log_low[bits].append(rounded(-mp.log(c, 2) - log_high[bits][i], precision))
        for i in range(STEPS):
            power = 2 ** (mp.mpf(i) / STEPS)
            exp_high[bits].append(rounded(power, precision))
            exp_low[bits].append(rounded(power / exp_high[bits][i] - 1, precision))
    yield table("RECIPROCALS", "At round(m (entries - 1)) modulo entries, a short c near 1 / m", reciprocals)
    yield table("RECIPROCAL_LOGS", "-log2(c), so short that adding an exponent is exact", log_high)
    yield table("RECIPROCAL_LOGS_LOW", "What those lack", log_low)
    yield table("ROOTS_OF_TWO", "At i, 2^(i / entries)", exp_high)
    yield table("ROOTS_OF_TWO_LOW", "What those lack, relative to their size", exp_low)


def accurate_centre(function: Callable[[Real], Real], middle: Real, precision: int) -> Real:
    """A float near `middle` at which the function is very nearly a float too."""
    nearby = (rounded(middle * (1 + mp.mpf(i) / 4099), precision) for i in range(-100, 100))
    return min(nearby, key=lambda x: abs(function(x) - rounded(function(x), precision)))


def piecewise_table(fit: Piecewise) -> str:
    """Each piece is `function(centre) + r P(r)`, where `r = x - centre`. It has the place that its bits select."""
    precision, per_octave, entries = PRECISION[fit.bits], 2**fit.octave_bits, 512 // fit.bits
    columns, low = {}, mp.zero
    while low < fit.limit:
        mantissa, exponent = mp.frexp(low + fit.offset)
        high = low + mp.ldexp(1, exponent - 1) / per_octave
        centre = low and accurate_centre(fit.function, (low + high) / 2, precision)
        head, samples = fit.function(centre), []
        for x in chebyshev_points(low, high, GRID):
            y = fit.function(x)
            samples.append((x - centre, (y - head) / (x - centre), abs((x - centre) / y)))
        solution = Problem(samples, fit.degree).solve(f"{fit.name} from {low}", fit.bits)
        place = int((exponent + 2 * mantissa - 3) * per_octave) % entries  # an exponent's bias is a power of two less 1
        assert place not in columns
        columns[place], low = [centre, rounded(head, precision), *solution], high
    rows = zip(*(columns.get(place, columns[min(columns)]) for place in range(entries)), strict=True)
    lines = "".join(f"        {row_text(row)},\n" for row in rows)
    return f"    {fit.bits}: ({fit.limit}, {fit.offset}, {fit.octave_bits}, (\n{lines}    )),\n"


def piecewise_tables() -> Iterator[str]:
    comment = "# The limit, the offset, the bits that count the pieces of an octave, and the centres and coefficients"
    for name, fits in itertools.groupby(PIECEWISE, key=lambda fit: fit.name):
        yield f"{comment}\n{name}_PIECES = {{\n{''.join(map(piecewise_table, fits))}}}\n"


def turn_table() -> str:
    """A float32 times any of these pieces is exact in float64."""
    bits, count = 28, 7
    leading = [mp.floor(2 ** (bits * i) / (2 * mp.pi)) / 2 ** (bits * i) for i in range(count + 1)]
    rows = {32: [after - before for before, after in itertools.pairwise(leading)]}
    return f"TURN_BITS = {bits}\n\n" + table("TURNS", "1 / (2 pi), cut after every TURN_BITS binary places", rows)


def row_text(row: Sequence[Real]) -> str:
    numbers = [repr(float(x)) for x in row]
    return "(" + ",\n         ".join(", ".join(numbers[i : i + 4]) for i in range(0, len(numbers), 4)) + ",)"


def table(name: str, comment: str, rows: dict[int, list[Real]]) -> str:
    lines = [f"    {bits}: {row_text(row)}," for bits, row in rows.items()]
    return "\n".join([f"# {comment}", f"{name} = {{", *lines, "}\n"])


def elementary_tables() -> Iterator[str]:
    for name, (constant, widths) in PIECES.items():
        rows = {bits: pieces(constant, precisions) for bits, precisions in widths.items()}
        yield table(name, f"A sum of pieces with these significant bits: {widths}", rows)
    for fit in FITS:
        yield from polynomial_tables(fit)
    yield from erfc_tables()
    yield from lookup_tables()
    yield turn_table()


def write(name: str, tables: Iterator[str]) -> None:
    title = '"""Constants for each float width, lowest power first. Written by tools/coefficients.py: do not edit."""\n'
    (FOLDER / name).write_text("\n".join([title, "# fmt: off\n", *tables]))


if __name__ == "__main__":
    write("coefficients.py", elementary_tables())
    write("special_coefficients.py", special_tables())
    write("gamma_coefficients.py", gamma_tables())
    write("bessel_coefficients.py", bessel_tables())
    write("piecewise_coefficients.py", piecewise_tables())
