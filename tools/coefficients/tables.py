"""Solves the fits, and gives the text of their tables, for each file of constants."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from mpmath import mp  # type: ignore[import-untyped]

from tools.coefficients.fits import (
    BESSEL_FAR,
    BESSEL_FITS,
    BESSEL_RATIOS,
    DIGAMMA_ROOT,
    ENTRIES,
    ERFC_LIMIT,
    ERFCX_LIMIT,
    ERFCX_SLOPE,
    ERFINV_TAIL,
    FITS,
    GAMMA_FAR,
    GAMMA_FITS,
    GAMMALN_START,
    LOG_REST,
    MODIFIED_FAR,
    PIECES,
    PIECEWISE,
    RATIOS,
    SPECIAL_FITS,
    STEPS,
    STIRLING_START,
    Fit,
    Piecewise,
    Ratio,
)
from tools.coefficients.remez import GRID, PRECISION, Problem, Real, chebyshev_points, pieces, rounded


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
