"""The variables that a nest's rounds only add to, multiply, or keep the largest or the smallest value in."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from fuseops.codegen.code import Code
from fuseops.cpu.runtime.nests import Nest
from fuseops.cpu.runtime.records import Word, fields, size_of
from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import reductions
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import COMPLEX, FLOAT, INT, Choice, Item, NotCompiled, Number, Static
from fuseops.loops.front.instructions import keep_larger, keep_smaller
from fuseops.loops.nests.indices import SMALL_BITS
from fuseops.loops.nests.site import NestSite
from fuseops.scalar.flow import Variable
from fuseops.scalar.table import OPS
from fuseops.scalar.value import BOOL, DType, Value, larger, select, smaller

_FOLDS: dict[object, Callable[[Value, Value], Value]] = {
    **dict.fromkeys((operator.add, operator.iadd, operator.sub, operator.isub), operator.add),
    **dict.fromkeys((operator.mul, operator.imul), operator.mul),
    **{max: larger, keep_larger: larger, min: smaller, keep_smaller: smaller},
}


class State(NamedTuple):
    """What the rounds have made of a variable so far."""

    value: Word
    imaginary_part: Word
    has_terms: Word
    has_numpy_terms: Word


@dataclass(eq=False)
class Update:
    """An accumulator's next value, which may only be assigned to it."""

    accumulator: Accumulator
    function: Callable[..., object]
    term: Any
    is_first: bool
    """Whether the term is the first operand."""


def update_by(site: NestSite, function: Callable[..., object], args: Sequence[Any]) -> Update:
    if function is operator.call and type(callee := site.open(args[0])) is Static:
        function, args = callee.value, args[1:]
    places = [index for index, arg in enumerate(args) if type(arg) is Accumulator]
    is_reversed = places == [1] and function in (operator.sub, operator.isub)
    if function not in _FOLDS or len(args) != 2 or len(places) != 1 or is_reversed:
        raise NotCompiled("a round uses a value of the one before it")
    return Update(args[places[0]], function, args[1 - places[0]], places == [1])


class Accumulator:
    """Floats are added and multiplied in order. All else is folded lane by lane, since its order does not matter."""

    def __init__(self, site: NestSite, start: Number, number: int) -> None:
        self._site, self._start, self._number = site, start, number
        self._kind: tuple[Callable[[Value, Value], Value], DType, object] | None = None
        self._flags: set[bool | None] = set()
        """Whether its terms are Python numbers. None stands for those that may be either."""
        self.is_ordered = False
        self.levels: set[object] = set()
        """The loops that update it."""

    def absorb(self, update: Update, item: Item) -> Item:
        site, code, fold, lanes = self._site, self._site.code, _FOLDS[update.function], self._site.lanes
        if type(term := site.open(item)) is not Number:
            raise NotCompiled("it adds up something that is no number")
        is_extreme = fold in (larger, smaller)
        value = self._checked(term) if is_extreme else self._converted(term, fold)
        if value.dtype == BOOL or (value.dtype.kind == "c" and fold is not operator.add):
            raise NotCompiled("it folds bools, or does more than add complex numbers")
        kind = fold, value.dtype, (term.is_python, update.is_first) if is_extreme else None
        if self._kind is None:
            self._kind, self.is_ordered = kind, value.dtype.kind in "fc" and not is_extreme
            self._begin()
        if kind != self._kind or (fold is operator.mul and not self.is_ordered):
            raise NotCompiled("it updates a variable in several ways")
        if self.is_ordered:
            code.keep_order(self)
        if update.function in (operator.sub, operator.isub):
            value = arithmetic.emit(OPS["negative"], [value], value.dtype)
        value = select(code.mask, value, self._identity())
        if not self.is_ordered:
            value = (
                select(code.vector(range(lanes), "i4") == 0, value, self._identity()) if value.lanes < lanes else value
            )
            self._partial.value = total = fold(self._partial.value, value)
            if not is_extreme and value.dtype == INT:
                site.require(is_small(value) & is_small(total), arithmetic.all_python(site, [term]))
        else:
            self._partial.value = code.in_order(fold, self._partial.value, value)
        self.levels.add(code.indices.level)
        self._flags.add(term.is_python if isinstance(term.is_python, bool) else None)
        self._has_terms.value |= code.mask
        self._has_numpy_terms.value |= code.mask & ~site.truth(term.is_python)
        return term

    def _checked(self, term: Number) -> Value:
        """Which of NaN and a number wins, or of two zeros, depends on their order."""
        value = term.value
        if isinstance(term.is_python, Value):
            raise NotCompiled("the type of a largest value depends on the round")
        if value.dtype.kind == "f":
            self._site.require((value == value) & (value.view(f"u{value.dtype.itemsize}") != 1 << value.bits - 1))
        elif value.dtype == INT:
            self._site.require(is_small(value))
        return value

    def _converted(self, term: Number, fold: Callable[..., object]) -> Value:
        """A term in the dtype of the total, which must not change again."""
        op, start = arithmetic.OPERATORS[fold], self._start
        has_float64 = any(x.value.dtype == FLOAT and x.is_python is not True for x in (start, term))
        if has_float64 and COMPLEX in (start.value.dtype, term.value.dtype):
            raise NotCompiled("the type of a complex total depends on the order of its operands")
        dtype = arithmetic.signature(op, [start, term]).output
        if start.value.dtype == BOOL or arithmetic.signature(op, [dtype, term]).output != dtype:
            raise NotCompiled("a total changes its type")
        if dtype.kind not in "fc" and dtype != start.value.dtype:
            raise NotCompiled("a count changes its type")
        arithmetic.check_operands(self._site, op, [dtype, term], [dtype, dtype])
        return arithmetic.converted(term, dtype)

    def _identity(self) -> Value:
        assert self._kind
        fold, dtype, _ = self._kind
        if dtype.kind == "c":
            return self._site.code.constant(complex(-0.0, -0.0), dtype)
        low, high = (-np.inf, np.inf) if dtype.kind == "f" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return self._site.code.constant({operator.add: -0.0, operator.mul: 1, larger: low, smaller: high}[fold], dtype)

    def _begin(self) -> None:
        code, lanes = self._site.code.plain, self._site.lanes
        with code.builder.goto_entry_block():
            identity = self._identity()
            states = code.load(fields(Nest, self._site.record).state)
            self._state = fields(State, states + self._number * size_of(State))
            first = code.load(self._state.value, 0, identity.dtype) if self.is_ordered else identity.splat(lanes)
            self._partial = Variable(first)
            self._has_terms, self._has_numpy_terms = (Variable(code.constant(0, BOOL).splat(lanes)) for _ in range(2))

    def hand_in(self) -> Value | bool:
        """Add this call's rounds to the State, whose lock is held. Gives whether a Python int still fits a word."""
        if self._kind:
            code, (fold, dtype, _), state = self._site.code.plain, self._kind, self._state
            total = reductions.across(self._partial.value, fold)
            total = total if self.is_ordered else fold(code.load(state.value, 0, dtype), total)
            code.store(state.value, 0, total)
            for place, flags in zip(state[2:], (self._has_terms, self._has_numpy_terms), strict=True):
                code.store(place, 0, code.load(place) | flags.value.any().astype(INT))
            if dtype == INT and fold is operator.add and self._flags != {False}:
                return abs(total) < 1 << 61
        return True

    # In the code around the nest

    def prepare(self, code: Code, place: Value) -> Value:
        """Fill in its State. Gives whether the nest can begin with the variable as it is."""
        for address in fields(State, place):
            code.store(address, 0, 0)
        if self._kind:
            _, dtype, extreme = self._kind
            code.store(
                place,
                0,
                Value(code, self._identity().ir, dtype) if extreme else arithmetic.converted(self._start, dtype),
            )
        return is_small(self._start.value) if self._start.value.dtype == INT else code.constant(True, BOOL)

    def result(self, site: Site, place: Value) -> Item | Choice:
        if not self._kind:
            return self._start
        code, start, state, (fold, dtype, extreme) = site.code, self._start, fields(State, place), self._kind
        value, has_terms = code.load(state.value, 0, dtype), code.load(state.has_terms) != 0
        if isinstance(extreme, tuple):
            best, beats = Number(value, extreme[0]), operator.gt if fold is larger else operator.lt
            wins = arithmetic.apply_ufunc(
                site, arithmetic.OPERATORS[beats], [start, best] if extreme[1] else [best, start]
            )
            return arithmetic.choose(site, has_terms & (wins.value ^ extreme[1]), best, start)
        total: Item | Choice = Number(value, start.is_python if self._flags == {True} else False)
        if start.is_python is not False and self._flags not in ({True}, {False}):
            is_python = site.truth(start.is_python) & (code.load(state.has_numpy_terms) == 0)
            total = arithmetic.choose(site, is_python, Number(value, True), total)
        return arithmetic.choose(site, has_terms, total, start)


def is_small(value: Value) -> Value:
    return (value + (1 << SMALL_BITS)).view("u8") < 2 << SMALL_BITS
