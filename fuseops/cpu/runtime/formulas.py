"""Tables whose words depend on a call's sizes. The launcher copies them, checks the guards and fills those words in.

One routine does that for every program, from a list of instructions, so a new size compiles nothing.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from enum import IntEnum
from typing import Any, NamedTuple

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi
from fuseops.cpu.runtime.records import Tables, Word, fetch
from fuseops.graph.sizes import extent, polynomials
from fuseops.graph.sizes.extent import Extent
from fuseops.graph.sizes.polynomials import Frozen, Polynomial
from fuseops.graph.sizes.scope import Scope
from fuseops.scalar.value import Value

LIMIT = 1 << 61
"""The largest size. A word may be twice this, and one that would be larger fails the guards."""
FALSE = capi.named("False", capi.address_of(False))


class Sizes(NamedTuple):
    """The symbols that a program was planned with. A launch takes a tuple of their values, after its inputs."""

    scope: Scope
    count: int  # type: ignore[assignment]
    is_guarded: bool = True
    """Whether this launch is the one that checks the guards. It gives False if they fail."""


class _Operation(IntEnum):
    MULTIPLY_ADD = 0  # target = a * b + c
    DIVIDE = 1  # target = a // b
    BETWEEN = 2  # b <= a <= c must hold
    DIFFERENT = 3  # a != b must hold


class _Instruction(NamedTuple):
    """All but the operation are offsets in the call's copy of the words."""

    operation: Word
    target: Word
    a: Word
    b: Word
    c: Word = 0


class Recipe(NamedTuple):
    """How a call gets its tables. The words begin with their own address and then the sizes."""

    words: Word
    word_bytes: Word
    size_count: Word
    instructions: Word
    instruction_count: Word
    header: Word  # the offset of the launcher's first record


class SizedTables(Tables):
    """A table with an Extent in it has a place in each call's own memory, so its address is an Extent too."""

    def __init__(self, sizes: Sizes) -> None:
        super().__init__(temporary=True)
        self._sizes, self._scope = sizes, sizes.scope
        self._start = extent.symbol(sizes.scope, 0)
        self._words: list[Any] = [0] * (1 + sizes.count)
        self._instructions: list[_Instruction] = []
        self._places = {polynomials.frozen({(number,): 1}): 8 + 8 * number for number in range(sizes.count)}
        self._places[polynomials.frozen(self._start.polynomial)] = 0

    def words(self, words: Iterable[int]) -> int:
        words = list(words)
        return self._start + self._append(words) if Extent in map(type, words) else super().words(words)

    def recipe(self, header: Iterable[int]) -> Recipe:
        """Call this once all the tables are written."""
        start = self._append(list(header))
        for form, low, high, excluded in self._scope.guards() if self._sizes.is_guarded else ():
            place = self._place(form)
            if math.isfinite(low) or math.isfinite(high):
                self._add(_Operation.BETWEEN, 0, place, *(self._number(x) for x in (low, high)))
            for number in excluded:
                self._add(_Operation.DIFFERENT, 0, place, self._number(number))
        for index, word in enumerate(list(self._words)):
            if type(word) is Extent:
                self._words[index] = 0
                self._compute(self._scope.reduced(word.polynomial), 8 * index)
        words, instructions = super().words(self._words), self.records(self._instructions)
        return Recipe(words, 8 * len(self._words), self._sizes.count, instructions, len(self._instructions), start)

    def _append(self, words: list[int]) -> int:
        self._words += words
        return 8 * (len(self._words) - len(words))

    def _add(self, operation: _Operation, target: int, *operands: int) -> None:
        self._instructions.append(_Instruction(operation, target, *operands))

    def _number(self, number: float) -> int:
        return self._place(polynomials.constant(int(max(-2 * LIMIT, min(number, 2 * LIMIT)))))

    def _place(self, p: Polynomial) -> int:
        """The offset of a word that holds a polynomial's value, once the instructions so far have run."""
        key: Frozen = polynomials.frozen(p)
        if key not in self._places:
            if polynomials.is_constant(p):
                self._places[key] = self._append([p.get((), 0)])
            else:
                self._compute(p, self._append([0]))
        return self._places[key]

    def _compute(self, p: Polynomial, target: int) -> None:
        key = polynomials.frozen(p)
        (monomial, coefficient), rest = key[-1] if key else ((), 0), dict(key[:-1])
        if key in self._places or not monomial:
            self._add(_Operation.MULTIPLY_ADD, target, self._place(p), self._number(1), self._number(0))
        elif len(monomial) == 1 and coefficient == 1 and not rest:
            self._add(_Operation.DIVIDE, target, *map(self._place, self._scope.quotients[monomial[0]]))
        else:
            factors = {monomial[:1]: 1}, {monomial[1:]: coefficient}
            self._add(_Operation.MULTIPLY_ADD, target, *map(self._place, (*factors, rest)))
        self._places.setdefault(key, target)


def fill(code: Code, address: Value, sizes: Value, words: Value) -> None:
    """Write a call's words by the Recipe at `address`, given the tuple of its sizes. Gives 0 if a guard fails."""
    recipe = fetch(code, Recipe, address)
    with code.count(0, recipe.word_bytes, 8) as at:
        code.store(words, at, code.load(recipe.words, at))
    code.store(words, 0, words)

    def fail_if(condition: Value) -> None:
        with code.when(condition, likely=False):
            code.finish(0)

    with code.count(0, recipe.size_count) as index:
        number = code.invoke(capi.python("PyTuple_GetItem"), sizes, index)
        overflow = code.stack(8)
        size = code.invoke(capi.python("PyLong_AsLongLongAndOverflow"), number, overflow)
        fail_if((code.load(overflow, 0, "i4") != 0) | (size > LIMIT) | (size < -LIMIT))
        code.store(words, index * 8 + 8, size)
    with code.count(0, recipe.instruction_count) as index:
        operation, target, *places = fetch(code, _Instruction, recipe.instructions, index)
        a, b, c = (code.load(words, place) for place in places)
        with code.when(operation == _Operation.MULTIPLY_ADD.value):
            estimate = a.astype("f8") * b.astype("f8") + c.astype("f8")
            fail_if((estimate > float(2 * LIMIT)) | (estimate < float(-2 * LIMIT)))
            code.store(words, target, a * b + c)
        with code.when(operation == _Operation.DIVIDE.value):
            fail_if(b < 1)
            code.store(words, target, a // b - (a % b < 0).astype("i8"))
        fail_if((operation == _Operation.BETWEEN.value) & ((a < b) | (a > c)))
        fail_if((operation == _Operation.DIFFERENT.value) & (a == b))
    code.finish(1)
