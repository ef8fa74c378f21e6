"""Polynomials with integer coefficients, in numbered variables."""

from __future__ import annotations

import math
from collections.abc import Callable, Mapping, Sequence
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]
"""The variables that are multiplied, in rising order. The constant term has none."""
Polynomial: TypeAlias = Mapping[Monomial, int]
"""The coefficient of each monomial. None is 0."""
Frozen: TypeAlias = tuple[tuple[Monomial, int], ...]
"""A polynomial that can be a key."""


def constant(number: int) -> Polynomial:
    return {(): number} if number else {}


def is_constant(p: Polynomial) -> bool:
    return not any(p)


def frozen(p: Polynomial) -> Frozen:
    return tuple(sorted(p.items()))


def variables(p: Polynomial) -> set[int]:
    return {variable for monomial in p for variable in monomial}


def add(p: Polynomial, q: Polynomial, times: int = 1) -> Polynomial:
    """`p + times * q`."""
    total = dict(p)
    for monomial, coefficient in q.items():
        if new := total.pop(monomial, 0) + times * coefficient:
            total[monomial] = new
    return total


def multiply(p: Polynomial, q: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for factors, times in q.items():
        total = add(total, {tuple(sorted(m + factors)): c for m, c in p.items()} if factors else p, times)
    return total


def without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    """The first monomial over the second, if that divides it."""
    rest = list(monomial)
    for factor in factors:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def divide(p: Polynomial, q: Polynomial) -> tuple[Polynomial, Polynomial]:
    """A quotient and a remainder, none of whose terms is a multiple of the leading term of `q`."""
    lead = max(q, key=_degree)
    quotient: Polynomial = {}
    remainder: Polynomial = {}
    while p:
        top = max(p, key=_degree)
        if (factors := without(top, lead)) is None or p[top] % q[lead]:
            remainder, p = add(remainder, {top: p[top]}), add(p, {top: p[top]}, -1)
        else:
            term = {factors: p[top] // q[lead]}
            quotient, p = add(quotient, term), add(p, multiply(q, term), -1)
    return quotient, remainder


def _degree(monomial: Monomial) -> tuple[int, Monomial]:
    return len(monomial), monomial[::-1]


def substitute(p: Polynomial, replacements: Mapping[int, Polynomial]) -> Polynomial:
    total: Polynomial = {}
    for monomial, coefficient in p.items():
        term: Polynomial = {(): coefficient}
        for variable in monomial:
            term = multiply(term, replacements.get(variable, {(variable,): 1}))
        total = add(total, term)
    return total


def evaluate(p: Polynomial, values: Sequence[int] | Mapping[int, int]) -> int:
    return sum([math.prod([values[variable] for variable in monomial], start=c) for monomial, c in p.items()])


def source(p: Polynomial, name: Callable[[int], str]) -> str:
    """A Python expression, given one for each variable."""
    terms = [" * ".join([str(c)] * (c != 1 or not m) + list(map(name, m))) for m, c in frozen(p)[::-1]]
    return " + ".join(terms) or "0"
