"""Draws from a `random.Random`. They step the Mersenne Twister in the object itself, with the GIL."""

from __future__ import annotations

import math
import operator
import random
from collections.abc import Callable
from typing import NamedTuple

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi
from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import views
from fuseops.loops.emit.python import objects
from fuseops.loops.emit.python.objects import python
from fuseops.loops.emit.python.sequences import MAX_END
from fuseops.loops.emit.rules.functions import number
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, INT, Capture, Item, NotCompiled, Number, Static
from fuseops.scalar.flow import Variable, either
from fuseops.scalar.value import Value, intrinsic
from fuseops.trace.journal.twister import WORDS, is_plain

_LAG, _TWIST = 397, 0x9908B0DF
_REFILL = "refill_twister"


def _refill(code: Code, words: Value) -> None:
    def word(index: Value) -> Value:
        return code.load(words, (index < WORDS).choose(index, index - WORDS) * 4, "u4")

    with code.count(0, WORDS) as index:
        mixed = (word(index) & 0x80000000) | (word(index + 1) & 0x7FFFFFFF)
        code.store(words, index * 4, word(index + _LAG) ^ (mixed >> 1) ^ ((mixed & 1) * _TWIST))
    code.finish()


class Twister(NamedTuple):
    """A captured generator. Nothing may bail out after its first draw."""

    site: Site
    address: Value

    @classmethod
    def of(cls, site: Site, rng: Capture) -> Twister:
        if not is_plain():
            raise NotCompiled("it draws from a random.Random whose layout is unknown")
        with site.code.builder.goto_block(site.prologue):
            address = site.object_at(rng.path)
        site.written.add(rng.path)
        site.hold_gil()
        if _REFILL not in site.code.builder.module.globals:
            site.code.define(_REFILL, _refill, 1)
        return cls(site, address)

    def bits(self) -> Value:
        """32 of them."""
        with objects.locked(self.site, self.address):
            return self._next()

    def _next(self) -> Value:
        code, position = self.site.code, self.address + capi.HEADER
        index = Variable(code.load(position, 0, "i4").astype(INT))
        with code.when(index.value >= WORDS, likely=False):
            code.invoke(_REFILL, position + 4)
            index.value = code.word(0)
        code.store(position, 0, (index.value + 1).astype("i4"))
        word = code.load(position + 4, index.value * 4, "u4")
        word ^= word >> 11
        word ^= (word << 7) & 0x9D2C5680
        word ^= (word << 15) & 0xEFC60000
        return (word ^ (word >> 18)).astype(INT)

    def unit(self) -> Value:
        with objects.locked(self.site, self.address):
            high, low = self._next(), self._next()
        return ((high >> 5 << 26) + (low >> 6)).astype(FLOAT) * 2.0**-53

    def operate(self, function: Callable[..., object], *args: Item | Value | float) -> Number:
        """The parameters may be NumPy's numbers, and then so is the result."""
        values = (self.site.code.constant(x, FLOAT) if isinstance(x, float) else x for x in args)
        numbers = [Number(x, True) if isinstance(x, Value) else number(x) for x in values]
        return arithmetic.apply_operator(self.site, function, numbers)

    def scaled(self, start: Item | float, width: Item | float, draw: Value) -> Number:
        return self.operate(operator.add, start, self.operate(operator.mul, draw, width))


def _log(value: Value) -> Value:
    return arithmetic.c_function("log", value)


def _uniform(rng: Twister, a: Item, b: Item) -> Number:
    width = rng.operate(operator.sub, b, a)
    return rng.scaled(a, width, rng.unit())


def _gauss(rng: Twister, mu: Item | float = 0.0, sigma: Item | float = 1.0) -> Number:
    """It makes two, and keeps one in an attribute."""
    site, name = rng.site, capi.address_of("gauss_next")
    site.require((kept := python(site, "PyObject_GetAttr", rng.address, name)) != 0)
    has_one, is_none = objects.is_a(site, kept, float), kept == site.code.word(capi.NONE)
    old = either(has_one, lambda: objects.number_in(site, kept, float)[0].value, lambda: site.code.constant(0, FLOAT))
    python(site, "Py_DecRef", kept)
    site.require(has_one | is_none)

    def keep(item: Number | Static, result: Value) -> Value:
        python(site, "PyObject_SetAttr", rng.address, name, made := objects.new(site, item))
        python(site, "Py_DecRef", made)
        return result

    def pair() -> Value:
        angle, radius = rng.unit() * math.tau, intrinsic("sqrt", -2 * _log(1 - rng.unit()))
        first, second = (arithmetic.c_function(each, angle) * radius for each in ("cos", "sin"))
        return keep(Number(second, True), first)

    return rng.scaled(mu, sigma, either(has_one, lambda: keep(Static(None), old), pair))


def _normalvariate(rng: Twister, mu: Item | float = 0.0, sigma: Item | float = 1.0) -> Number:
    """By the ratio of two uniform draws."""
    code = rng.site.code
    ratio, is_accepted = Variable(code.constant(0, FLOAT)), Variable(rng.site.truth(False))
    with code.repeat(lambda: ~is_accepted.value):
        above, below = rng.unit(), 1 - rng.unit()
        ratio.value = vars(random)["NV_MAGICCONST"] * (above - 0.5) / below
        is_accepted.value = ratio.value * ratio.value / 4 <= -_log(below)
    return rng.scaled(mu, sigma, ratio.value)


def _expovariate(rng: Twister, lambd: Item) -> Number:
    rng.site.require(number(lambd).value != 0)
    return rng.operate(operator.truediv, -_log(1 - rng.unit()), lambd)


def _randrange(rng: Twister, start: Item, stop: Item | None = None) -> Number:
    """It draws as many bits as the count has, until they are below that."""
    site, code = rng.site, rng.site.code
    low, high = (views.index_of(site, x) for x in ((site.integer(0), start) if stop is None else (start, stop)))
    site.require((abs(low).view("u8") < MAX_END) & (low < high) & (high < low + (1 << 32)))
    count = high - low
    spare = count.like(code.builder.ctlz(count.ir, site.truth(True).ir)) - 32
    found = Variable(count)
    with code.repeat(lambda: found.value >= count):
        found.value = rng.bits() >> spare
    return site.integer(low + found.value)


METHODS: dict[str, Callable[..., Item]] = {
    "random": lambda rng: Number(rng.unit(), True),
    "uniform": _uniform,
    "gauss": _gauss,
    "normalvariate": _normalvariate,
    "expovariate": _expovariate,
    "randrange": _randrange,
    "randint": lambda rng, a, b: _randrange(rng, a, rng.operate(operator.add, b, rng.site.integer(1))),
}
"""Each takes a Twister. `choice` and `shuffle` are idioms."""
