"""Fits a polynomial or a ratio by Remez's exchange, and rounds its coefficients to floats."""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from mpmath import mp  # type: ignore[import-untyped]

Real: TypeAlias = Any

mp.prec = 256
PRECISION = {32: 24, 64: 53}
GRID = 1000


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
