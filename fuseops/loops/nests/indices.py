"""The integers of a nest as polynomials, and the checks on them that are made once, before it starts."""

from __future__ import annotations

import math
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, field

from llvmlite import ir

from fuseops.codegen.code import Code
from fuseops.loops.emit.outlines import Imports, is_pure
from fuseops.loops.emit.values import INT, Extent
from fuseops.loops.nests.polynomials import Polynomial
from fuseops.scalar.value import Value

SMALL_BITS = 52
"""An integer of so many bits is a float too, and a few can be added."""

MIN_BITS = 16
"""Arithmetic is checked where it happens, if checking it beforehand would refuse operands of this size."""

_ARITHMETIC: dict[str, Callable[[Polynomial, Polynomial], Polynomial]] = {
    "add": Polynomial.__add__,
    "sub": Polynomial.__sub__,
    "mul": Polynomial.__mul__,
}


@dataclass(eq=False)
class Level:
    """One of the loops of a nest."""

    key: Hashable
    """It is the same in each attempt to emit the nest."""
    parent: Level | None
    length: Polynomial | None
    """Its count of rounds, unless it is a `while` loop."""
    is_free: bool
    """Whether nothing but memory might tie its rounds together or keep them out of lanes."""
    counter: int = -1
    """The atom for the number of its round."""
    cost: float = 0
    """That of a round in one lane, without the loops inside it."""
    sweeps: int = 0
    """How many times a round goes through a whole array."""
    vectors: frozenset[object] = frozenset()
    """The makers of the vectors that are older than it."""
    children: list[Level] = field(default_factory=list)

    def outwards(self) -> Iterator[Level]:
        yield self
        if self.parent:
            yield from self.parent.outwards()

    def inwards(self) -> Iterator[Level]:
        yield self
        for child in self.children:
            yield from child.inwards()

    def holds(self, other: Level | None) -> bool:
        return other is not None and self in other.outwards()


@dataclass
class Atom:
    first_lane: Value | None
    """None if the other lanes do not follow from it."""
    level: Level | None
    """The innermost loop in which it may change."""
    outside: Value | None = None
    """The same integer in the code around the nest, if it came from there or can be computed there."""
    is_loaded: bool = False
    """Whether it depends on an array's elements."""


class Indices:
    """Reads polynomials off the emitted instructions."""

    def __init__(self) -> None:
        self.imports: Imports
        self.atoms: list[Atom] = []
        self.level: Level | None = None
        """The loop that is being emitted."""
        self._known: dict[ir.Value, Polynomial] = {}
        self._levels: dict[ir.Value, Level | None] = {}
        self._not_negative: dict[Polynomial, None] = {}
        self._bits: dict[int, int] = {}
        self.required: list[Value] = []
        """Conditions in the code around the nest."""

    def add(self, value: Value, atom: Atom) -> int:
        self._known[value.ir], self._levels[value.ir] = Polynomial.atom(len(self.atoms)), atom.level
        self.atoms.append(atom)
        return len(self.atoms) - 1

    def of(self, value: Extent) -> Polynomial:
        """It equals a word, modulo the word's range."""
        if not isinstance(value, Value):
            return Polynomial.of(value)
        value = value.unsplat()
        if (literal := value.literal) is not None:
            return Polynomial.of(int(literal))
        found = value.ir
        if found not in self._known:
            name = getattr(found, "opname", "")
            if name in _ARITHMETIC:
                self._known[found] = _ARITHMETIC[name](*(self.of(value.like(each)) for each in found.operands))
            else:
                atom = Atom(value if value.lanes == 1 else None, self._level_of(found), self.imports.copy_out(value))
                if atom.outside is not None:  # so that it is at hand before the code that computes it
                    atom.first_lane = self.imports.take(atom.outside)
                atom.is_loaded = self._is_loaded(found, set())
                self.add(value, atom)
        return self._known[found]

    def _level_of(self, found: ir.Value) -> Level | None:
        if not isinstance(found, ir.Instruction):
            return None
        if found not in self._levels:
            levels = [self._level_of(each) for each in found.operands] if is_pure(found) else [self.level]
            is_open = all(each.holds(self.level) for each in levels if each)
            deepest = max(filter(None, levels), key=lambda each: len(list(each.outwards())), default=None)
            self._levels[found] = deepest if is_open else self.level
        return self._levels[found]

    def _is_loaded(self, found: ir.Value, seen: set[ir.Value]) -> bool:
        if found in self._known:
            return any(self.atoms[atom].is_loaded for atom in self._known[found].atoms)
        if found in seen or not isinstance(found, ir.Instruction):
            return False
        seen.add(found)
        parts = [each for each, _ in found.incomings] if isinstance(found, ir.PhiInstr) else found.operands
        return isinstance(found, ir.LoadInstr) or any(self._is_loaded(each, seen) for each in parts)

    def is_counter(self, atom: int) -> bool:
        level = self.atoms[atom].level
        return level is not None and level.counter == atom

    def is_known_outside(self, polynomial: Polynomial) -> bool:
        return all(self.atoms[atom].outside is not None for atom in polynomial.atoms)

    def changes_in(self, polynomial: Polynomial, level: Level) -> set[int]:
        return {atom for atom in polynomial.atoms if level.holds(self.atoms[atom].level)}

    def bound(self, polynomial: Polynomial, is_upper: bool, level: Level, but: int = -1) -> Polynomial | None:
        """A bound over the rounds of a loop and of those inside it, in what does not change there, and in `but`."""
        while changing := self.changes_in(polynomial, level) - {but}:
            atom = max(changing)  # a loop's length has only earlier atoms
            own, (factor, rest) = self.atoms[atom].level, polynomial.split(atom)
            if not (own and self.is_counter(atom) and own.length and self.is_known_outside(factor)):
                return None
            if factor.literal is None:
                self._assume(factor)
            polynomial = rest + factor * (own.length - 1) if ((factor.literal or 1) > 0) == is_upper else rest
        return polynomial

    def ends(self, polynomial: Polynomial) -> tuple[Polynomial, Polynomial] | None:
        """Its bounds over the whole nest, if the code around that can compute them."""
        assert self.level
        *_, root = self.level.outwards()
        low, high = (self.bound(polynomial, is_upper, root) for is_upper in (False, True))
        return (low, high) if low and high and self.is_known_outside(low) and self.is_known_outside(high) else None

    def prove_within(self, index: Polynomial, extent: Polynomial) -> bool:
        """Have the nest start only if an index is in bounds in all rounds. False if that cannot be checked."""
        ends = self.ends(index)
        if not (ends and (ends[0].literal or 0) >= 0 and self.is_known_outside(extent) and self.prove_small(index)):
            return False
        self._not_negative |= dict.fromkeys((ends[0], extent - 1 - ends[1]))
        return True

    def prove_small(self, polynomial: Polynomial) -> bool:
        """The same for an integer that is to have no more than SMALL_BITS."""
        if (size := self._magnitude(polynomial)) is None:
            return False
        degree = max((len(monomial) for monomial, _ in size.terms), default=0)
        bits = (SMALL_BITS - sum(coefficient for _, coefficient in size.terms).bit_length()) // max(degree, 1)
        if bits < MIN_BITS:
            return False
        self._bits |= {atom: min(bits, self._bits.get(atom, bits)) for atom in sorted(size.atoms)}
        return True

    def _assume(self, factor: Polynomial) -> None:
        self._not_negative[factor if self.prove_small(factor) else Polynomial.of(-1)] = None

    def _magnitude(self, polynomial: Polynomial) -> Polynomial | None:
        """A bound on its absolute value, in those of integers from outside."""
        total = Polynomial.of(0)
        for monomial, coefficient in polynomial.terms:
            term = Polynomial.of(abs(coefficient))
            for number in monomial:
                atom = self.atoms[number]
                if atom.outside is not None:
                    term *= Polynomial.atom(number)
                elif atom.level and self.is_counter(number) and atom.level.length:
                    if (length := self._magnitude(atom.level.length)) is None:
                        return None
                    term *= length
                else:
                    return None
            total += term
        return total

    def conditions(self, code: Code) -> list[Value]:
        """What the code around the nest has to check."""
        found = [self.outside(code, each) >= 0 for each in self._not_negative if each.atoms or (each.literal or 0) < 0]
        limits = [(self.outside(code, Polynomial.atom(atom)), 1 << bits) for atom, bits in self._bits.items()]
        return self.required + found + [(value + limit).view("u8") < 2 * limit for value, limit in limits]

    def outside(self, code: Code, polynomial: Polynomial) -> Value:
        return _evaluated(code, polynomial, [atom.outside for atom in self.atoms])

    def first_lane(self, code: Code, polynomial: Polynomial) -> Value | None:
        lanes = [atom.first_lane for atom in self.atoms]
        return None if any(lanes[atom] is None for atom in polynomial.atoms) else _evaluated(code, polynomial, lanes)


def _evaluated(code: Code, polynomial: Polynomial, atoms: list[Value | None]) -> Value:
    def term(monomial: tuple[int, ...], coefficient: int) -> Value:
        first, *others = [x for atom in monomial if (x := atoms[atom]) is not None] or [code.word(1)]
        return math.prod(others + [code.constant(coefficient, INT)] * (coefficient != 1), start=first)

    first, *others = [term(*each) for each in polynomial.terms] or [code.word(0)]
    return sum(others, first)
