"""Polynomials with integer coefficients. Their variables, the *atoms*, are numbered."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TypeAlias

Monomial: TypeAlias = tuple[int, ...]


@dataclass(frozen=True)
class Polynomial:
    terms: tuple[tuple[Monomial, int], ...]
    """In order, and with no coefficient of 0, so that equal polynomials compare equal."""

    @classmethod
    def sum_of(cls, terms: Iterable[tuple[Monomial, int]]) -> Polynomial:
        totals = Counter[Monomial]()
        for monomial, coefficient in terms:
            totals[tuple(sorted(monomial))] += coefficient
        return cls(tuple(sorted(term for term in totals.items() if term[1])))

    @classmethod
    def of(cls, operand: Polynomial | int) -> Polynomial:
        return operand if isinstance(operand, Polynomial) else cls.sum_of([((), operand)])

    @classmethod
    def atom(cls, number: int) -> Polynomial:
        return cls((((number,), 1),))

    def __add__(self, other: Polynomial | int) -> Polynomial:
        return self.sum_of(self.terms + self.of(other).terms)

    def __sub__(self, other: Polynomial | int) -> Polynomial:
        return self + self.of(other) * -1

    def __mul__(self, other: Polynomial | int) -> Polynomial:
        return self.sum_of((a + b, x * y) for a, x in self.terms for b, y in self.of(other).terms)

    @property
    def atoms(self) -> set[int]:
        return {atom for monomial, _ in self.terms for atom in monomial}

    @property
    def constant(self) -> int:
        return dict(self.terms).get((), 0)

    @property
    def literal(self) -> int | None:
        """Its value, if it has no atoms."""
        return None if self.atoms else self.constant

    def split(self, atom: int) -> tuple[Polynomial, Polynomial]:
        """The factor of an atom, and the terms without it. The factor has the atom too, unless this is linear in it."""
        having = [(m[: m.index(atom)] + m[m.index(atom) + 1 :], c) for m, c in self.terms if atom in m]
        return self.sum_of(having), self.sum_of(term for term in self.terms if atom not in term[0])

    def divided(self, divisor: int) -> Polynomial | None:
        is_exact = all(coefficient % divisor == 0 for _, coefficient in self.terms)
        return self.sum_of((monomial, c // divisor) for monomial, c in self.terms) if is_exact else None
