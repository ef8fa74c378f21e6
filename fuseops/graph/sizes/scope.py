"""The symbols of one trace or one plan, and all that has been assumed of them."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from typing import NamedTuple

from fuseops.graph.sizes import polynomials
from fuseops.graph.sizes.polynomials import Frozen, Polynomial, add, constant, is_constant

_next_identity = itertools.count(1 << 40).__next__


class Guard(NamedTuple):
    """A polynomial must lie between two bounds, which may be infinite, and be none of some numbers between them."""

    form: Polynomial
    low: float
    high: float
    excluded: tuple[int, ...]


class Scope:
    """Answers questions about polynomials from their variables' present values, and keeps a guard for each answer.

    So wherever the guards hold, the same code gets the same answers, and takes the same path. A variable is a symbol,
    or else the quotient of two polynomials in earlier variables.
    """

    def __init__(self) -> None:
        self.identity = _next_identity()
        self.values: list[int] = []
        self.quotients: dict[int, tuple[Polynomial, Polynomial]] = {}
        """The dividend and the positive divisor of each variable that is no symbol."""
        self.has_pins = False
        """Whether some code has needed a plain value."""
        self.is_closed = False
        """Whether the guards have been handed on, so that it is too late for another."""
        self._ranges: dict[Frozen, tuple[float, float]] = {}
        self._excluded: dict[Frozen, set[int]] = {}
        self._replacements: dict[int, Polynomial] = {}
        """What some variables are known to equal."""
        self._divisions: dict[tuple[Frozen, Frozen], Polynomial] = {}

    def variable(self, value: int) -> Polynomial:
        """A new symbol, which has this value for now."""
        self.values.append(value)
        return {(len(self.values) - 1,): 1}

    def reduced(self, p: Polynomial) -> Polynomial:
        """An equal polynomial, without the variables that are known to equal something else."""
        while self._replacements and not self._replacements.keys().isdisjoint(polynomials.variables(p)):
            p = polynomials.substitute(p, self._replacements)
        return p

    def guards(self) -> Iterator[Guard]:
        for form in self._ranges | self._excluded:
            low, high = self._ranges.get(form, (-math.inf, math.inf))
            excluded = tuple(sorted(x for x in self._excluded.get(form, ()) if low <= x <= high))
            yield Guard(dict(form), low, high, excluded)

    def range_of(self, variable: int) -> tuple[float, float]:
        """The least and the greatest value that a variable's own guard allows."""
        return self._ranges.get((((variable,), 1),), (-math.inf, math.inf))

    def is_at_least_zero(self, p: Polynomial, value: int) -> bool:
        """`p >= 0`, given its value."""
        p = self._without_positive_factors(self.reduced(p))
        p = p if value >= 0 else add({(): -1}, p, -1)
        if not is_constant(p):
            form, scale = _normalised(p)
            bound = p.get((), 0) // abs(scale)
            self._narrow(form, *((-bound, math.inf) if scale > 0 else (-math.inf, bound)))
        return value >= 0

    def is_zero(self, p: Polynomial, value: int) -> bool:
        """`p == 0`, given its value."""
        if is_constant(p := self._without_positive_factors(self.reduced(p))):
            return not value
        form, scale = _normalised(p)
        root, is_fraction = divmod(-p.get((), 0), scale)
        low, high = self._bounds(form)
        if not value:
            self._narrow(form, root, root)
        elif not is_fraction and low <= root <= high and root not in self._excluded.get(form, ()):
            self._check_open()
            self._excluded.setdefault(form, set()).add(root)
        return not value

    def pin(self, p: Polynomial, value: int) -> None:
        """Assume that a polynomial keeps its value."""
        if not is_constant(p := self.reduced(p)):
            self.has_pins = True
            self.is_zero(add(p, constant(value), -1), 0)

    def quotient(self, dividend: Polynomial, divisor: Polynomial) -> Polynomial:
        """`dividend // divisor`, for a divisor that is known to be positive."""
        dividend, divisor = self.reduced(dividend), self.reduced(divisor)
        if is_constant(dividend) and is_constant(divisor):
            return constant(dividend.get((), 0) // divisor[()])
        quotient, rest = polynomials.divide(dividend, divisor)
        if not rest:
            return quotient
        above, below = (polynomials.evaluate(p, self.values) for p in (rest, divisor))
        if is_constant(divisor) and is_constant(rest):
            return add(quotient, constant(above // below))
        if not is_constant(divisor) and -below <= above < below:  # as for an offset inside a row, or just before it
            rest, above, carry = (rest, above, 0) if above >= 0 else (add(rest, divisor), above + below, -1)
            self.is_at_least_zero(rest, above)
            self.is_at_least_zero(add(rest, divisor, -1), above - below)
            return add(quotient, constant(carry))
        common = math.gcd(*rest.values(), *divisor.values())
        rest, divisor = ({monomial: c // common for monomial, c in p.items()} for p in (rest, divisor))
        key = polynomials.frozen(rest), polynomials.frozen(divisor)
        if key not in self._divisions:
            self.quotients[len(self.values)] = rest, divisor
            self._divisions[key] = self.variable(above // below)
        return add(quotient, self._divisions[key])

    def _without_positive_factors(self, p: Polynomial) -> Polynomial:
        """The polynomial over the positive variables that all its terms share. It has the same sign."""
        for variable in next(iter(p), ()):
            if self.range_of(variable)[0] >= 1 and all(variable in monomial for monomial in p):
                p = {polynomials.without(monomial, (variable,)) or (): c for monomial, c in p.items()}
        return p

    def _bounds(self, form: Frozen) -> tuple[float, float]:
        """What the guards so far tell of a form's value."""
        low, high = self._ranges.get(form, (-math.inf, math.inf))
        if len(form) == 1 and len(form[0][0]) == 1:
            return low, high
        least: float = 0
        most: float = 0
        for monomial, coefficient in form:
            lows, highs = zip(*map(self.range_of, monomial), strict=True)
            if len(monomial) > 1 and min(lows) < 1:
                return low, high
            ends = math.prod(lows, start=coefficient), math.prod(highs, start=coefficient)
            least, most = least + min(ends), most + max(ends)
        return max(low, least), min(high, most)

    def _narrow(self, form: Frozen, low: float, high: float) -> None:
        least, most = self._bounds(form)
        if low <= least and most <= high:
            return
        self._check_open()
        least, most = self._ranges.get(form, (-math.inf, math.inf))
        low, high = self._ranges[form] = max(low, least), min(high, most)
        p = dict(form)
        last = max(polynomials.variables(p))
        if low == high and abs(sign := p.pop((last,), 0)) == 1 and last not in polynomials.variables(p):
            self._replacements[last] = add(constant(sign * int(low)), p, -sign)

    def _check_open(self) -> None:
        if self.is_closed:
            raise AssertionError("something depends on a symbolic extent, after its guards have been written")


def _normalised(p: Polynomial) -> tuple[Frozen, int]:
    """All but the constant term, as a form whose coefficients share no factor, and what that is multiplied by."""
    terms = sorted([term for term in p.items() if term[0]])
    scale = math.gcd(*[coefficient for _, coefficient in terms]) * (1 if terms[0][1] > 0 else -1)
    return tuple([(monomial, coefficient // scale) for monomial, coefficient in terms]), scale
