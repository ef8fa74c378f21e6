"""Draws from a `Generator` or a `RandomState`. They call its own C code, and so give its stream."""

from __future__ import annotations

import functools
import platform
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from llvmlite import ir

from fuseops.cpu.draws import fill_with, is_pcg64, numpy_function, one_of
from fuseops.cpu.emit import pcg64
from fuseops.cpu.runtime import capi
from fuseops.loops.emit import arithmetic
from fuseops.loops.emit.arrays import vectors, views
from fuseops.loops.emit.arrays.terms import is_array, is_ordered
from fuseops.loops.emit.outside import GENERATOR, RANDOM, RANDOM_STATE, CaptureType
from fuseops.loops.emit.python.objects import Held
from fuseops.loops.emit.rules import delegation, python_draws
from fuseops.loops.emit.site import Site
from fuseops.loops.emit.values import FLOAT, INT, NONE, Capture, Compound, Item, NotCompiled, Number, describe
from fuseops.loops.front.instructions import pack
from fuseops.scalar.flow import Variable, either
from fuseops.scalar.value import DType, Value, intrinsic, llvm_type
from fuseops.trace.journal.cached_normal import cache_offset

MAX_MEAN = 1e18
"""That of a Poisson draw, which NumPy checks more finely."""

_WITHOUT_FMA = ("x86_64", "AMD64")
"""Elsewhere NumPy's rounding of `a + b * x` depends on its compiler."""

Real: TypeAlias = Item | float


class Source(NamedTuple):
    """A captured generator."""

    site: Site
    rng: Capture

    @property
    def is_legacy(self) -> bool:
        return self.site.type_at(self.rng.path) == RANDOM_STATE

    def state(self) -> Value:
        """The generator's `bitgen_t`."""
        site, code = self.site, self.site.code
        bits = site.capture(self.rng.path, "attribute", "_bit_generator" if self.is_legacy else "bit_generator")
        capsule = site.capture(bits.path, "attribute", "capsule")
        site.written.add(self.rng.path)
        with code.builder.goto_block(site.prologue):
            name = code.invoke(capi.python("PyCapsule_GetName"), held := site.object_at(capsule.path))
            return code.invoke(capi.python("PyCapsule_GetPointer"), held, name)

    def call(self, name: str, *parameters: Value, dtype: DType = FLOAT) -> Value:
        """One of NumPy's functions."""
        code, args = self.site.code, [self.state().ir, *(each.ir for each in parameters)]
        signature = ir.FunctionType(llvm_type(dtype), [arg.type for arg in args])
        return Value(code, code.builder.call(code.pointer(numpy_function(name), signature), args), dtype)

    def _unless_pcg64(self, slow: Callable[[], Value], inline: Callable[[Value], Value]) -> Value:
        """NumPy's default bit generator is emitted in place."""
        code, bitgen = self.site.code, self.state()
        with code.builder.goto_block(self.site.prologue):
            is_known = None if self.is_legacy else is_pcg64(code, bitgen)
        return slow() if is_known is None else either(is_known, lambda: inline(bitgen), slow, likely=True)

    def scaled(self, kind: str, start: Value, width: Value, size: Item) -> Item:
        """`start + width * x`, for a standard "uniform" or "normal". NumPy computes it so, if it uses no FMA."""
        code = self.site.code
        is_exact = platform.machine() in _WITHOUT_FMA or width.literal == 1

        def slow() -> Value:
            return self.call(kind, start, width)

        def draw() -> Value:
            return self._unless_pcg64(slow, lambda bitgen: start + width * one_of(kind, code, bitgen))

        def fill(data: Value, count: Value) -> None:
            def in_turn() -> Value:
                self._fill(slow, FLOAT, data, count)
                return count

            def in_lanes(bitgen: Value) -> Value:
                fill_with(kind, code, bitgen, data, count, (start, width))
                return count

            self._unless_pcg64(in_turn, in_lanes)

        return self.some(size, draw, fill=fill) if is_exact else self.some(size, slow)

    def _fill(self, draw: Callable[[], Value], dtype: DType, data: Value, count: Value) -> None:
        with self.site.code.count(0, count) as index:
            self.site.code.store(data, index * dtype.itemsize, draw())

    def real(self, item: Real, least: float | None = None) -> Value:
        """A parameter, which must be above `least` if that is given. Here 0.0 is above -0.0."""
        site = self.site
        if isinstance(item, float):
            return site.code.constant(item, FLOAT)
        if type(item := site.open(item)) is not Number:
            raise NotCompiled(f"it draws with {describe(item)} as a parameter")
        value = arithmetic.converted(item, FLOAT)
        site.require(least is None or (value.view("i8") >= 0 if np.signbit(least) else value > least))
        return value

    def some(
        self,
        size: Item,
        draw: Callable[[], Value],
        dtype: DType = FLOAT,
        is_python: bool = True,
        fill: Callable[[Value, Value], None] | None = None,
    ) -> Item:
        """One number, or an array of them. Nothing may bail out after this."""
        site = self.site
        if self.is_legacy and dtype == INT != np.dtype("l"):
            raise NotCompiled("it draws integers from a RandomState, which have 32 bits here")
        if size == NONE:
            return Number(draw(), is_python)
        if not (extents := [views.index_of(site, each) for each in views.items_of(site, size)]):
            raise NotCompiled("it makes an array with no axes")
        for extent in extents:
            site.require(extent >= 0)
        if len(extents) == 1 and (length := vectors.length_of((int(extents[0].literal or 0),))):
            return vectors.new(site, [draw() for _ in range(length)])
        result = site.allocate(dtype, [1 if each.literal == 1 else each for each in extents])
        site.note_sweep(len(extents), count := views.size_of(site, extents))
        (fill or functools.partial(self._fill, draw, dtype))(result.data, count)
        return result

    def below(self, start: Value, stop: Value) -> Value:
        code, result = self.site.code, self.site.code.stack(8)

        def slow() -> Value:
            fill = numpy_function("bounded_uint64_fill")
            code.invoke(fill, self.state(), 0, stop - start - 1, 1, int(self.is_legacy), result)
            return code.load(result)

        return start + self._unless_pcg64(slow, lambda bitgen: pcg64.below(code, bitgen, stop - start, slow))

    def up_to(self, most: Value) -> Value:
        """An integer as a shuffle draws it, by rejecting what a mask leaves."""

        def slow() -> Value:
            return self.call("interval", most, dtype=INT)

        return self._unless_pcg64(slow, lambda bitgen: pcg64.up_to(self.site.code, bitgen, most, slow))

    def gauss(self) -> Value:
        """A RandomState's normal, by the polar method. It makes two, and keeps one in the object after a flag."""
        site, code = self.site, self.site.code
        if not cache_offset() or platform.machine() not in _WITHOUT_FMA:
            raise NotCompiled("it draws normals from a RandomState")
        with code.builder.goto_block(site.prologue):
            cache = site.object_at(self.rng.path) + cache_offset()

        def pair() -> Value:
            x, y, square = (Variable(code.constant(0, FLOAT)) for _ in range(3))
            with code.repeat(lambda: (square.value >= 1) | (square.value == 0)):
                x.value, y.value = (2 * self.call("standard_uniform") - 1 for _ in range(2))
                square.value = x.value * x.value + y.value * y.value
            factor = intrinsic("sqrt", -2 * arithmetic.c_function("log", square.value) / square.value)
            code.store(cache, 8, factor * x.value)
            return factor * y.value

        has_one, kept = code.load(cache, 0, "i4") != 0, code.load(cache, 8, FLOAT)
        code.store(cache, 0, (~has_one).astype("i4"))
        code.store(cache, 8, code.constant(0, FLOAT))
        return either(has_one, lambda: kept, pair)


def source_of(site: Site, rng: Capture) -> Source | python_draws.Twister:
    return python_draws.Twister.of(site, rng) if site.type_at(rng.path) == RANDOM else Source(site, rng)


def _random(source: Source, size: Item = NONE) -> Item:
    return source.scaled("uniform", source.real(0.0), source.real(1.0), size)


def _uniform(source: Source, low: Real = 0.0, high: Real = 1.0, size: Item = NONE) -> Item:
    start = source.real(low)
    width = source.real(high) - start
    source.site.require((width.view("i8") >= 0) & (width < np.inf))
    return source.scaled("uniform", start, width, size)


def _standard_normal(source: Source, size: Item = NONE) -> Item:
    if source.is_legacy:
        return source.some(size, source.gauss)
    return source.scaled("normal", source.real(-0.0), source.real(1.0), size)  # a zero keeps its sign


def _normal(source: Source, loc: Real = 0.0, scale: Real = 1.0, size: Item = NONE) -> Item:
    mean, width = source.real(loc), source.real(scale, -0.0)
    if source.is_legacy:
        return source.some(size, lambda: mean + width * source.gauss())
    return source.scaled("normal", mean, width, size)


def _exponential(source: Source, scale: Real = 1.0, size: Item = NONE) -> Item:
    width = source.real(scale, -0.0)
    if source.is_legacy:
        return source.some(size, lambda: width * -arithmetic.c_function("log", 1 - source.call("standard_uniform")))
    return source.some(size, lambda: source.call("exponential", width))


def _integers(source: Source, low: Item, high: Item = NONE, size: Item = NONE) -> Item:
    site = source.site
    start, stop = (
        site.code.word(0) if x == NONE else views.index_of(site, x)
        for x in ((high, low) if high == NONE else (low, high))
    )
    site.require(start < stop)
    return source.some(size, lambda: source.below(start, stop), INT, is_python=source.is_legacy)


def _poisson(source: Source, lam: Real = 1.0, size: Item = NONE) -> Item:
    mean = source.real(lam)
    source.site.require((mean >= 0) & (mean < MAX_MEAN))
    return source.some(size, lambda: source.call("poisson", mean, dtype=INT), INT)


def _binomial(source: Source, n: Item, p: Item, size: Item = NONE) -> Item:
    code, trials, chance = source.site.code, views.index_of(source.site, n), source.real(p)
    source.site.require((trials >= 0) & (chance >= 0) & (chance <= 1))
    code.store(scratch := code.stack(256), 0, 0)  # a `binomial_t`, in which nothing is cached
    return source.some(size, lambda: source.call("binomial", chance, trials, scratch, dtype=INT), INT)


def _gamma(source: Source, shape: Item, scale: Real = 1.0, size: Item = NONE) -> Item:
    parameters = source.real(shape, -0.0), source.real(scale, -0.0)
    return source.some(size, lambda: source.call("gamma", *parameters))


def _beta(source: Source, a: Item, b: Item, size: Item = NONE) -> Item:
    parameters = source.real(a, 0.0), source.real(b, 0.0)
    return source.some(size, lambda: source.call("beta", *parameters))


def _shaped(rule: Callable[[Source, Item], Item], source: Source, /, *extents: Item) -> Item:
    return rule(source, Compound(pack, extents) if extents else NONE)


_COMMON: dict[str, Callable[..., Item]] = {
    "random": _random,
    "uniform": _uniform,
    "standard_normal": _standard_normal,
    "normal": _normal,
    "standard_exponential": lambda source, size=NONE: _exponential(source, 1.0, size),
    "exponential": _exponential,
    "poisson": _poisson,
}
METHODS: dict[CaptureType, dict[str, Callable[..., Item]]] = {
    GENERATOR: _COMMON | {"integers": _integers, "binomial": _binomial, "gamma": _gamma, "beta": _beta},
    RANDOM_STATE: _COMMON | {"randint": _integers, "random_sample": _random},
    RANDOM: python_draws.METHODS,
}
METHODS[RANDOM_STATE] |= {
    name: functools.partial(_shaped, x) for name, x in (("rand", _random), ("randn", _standard_normal))
}
"""By the type of the generator. Each takes what `source_of` gives, and those of the method's arguments that compile."""


def names_of(kind: CaptureType) -> list[str]:
    """The methods that a loop may look up on a generator."""
    if kind == RANDOM:
        return [*METHODS[kind], "choice", "shuffle"]
    members = vars(np.random.Generator if kind == GENERATOR else np.random.RandomState)
    return [name for name, member in members.items() if callable(member) and not name.startswith("_")]


def by_numpy(source: Source, name: str, args: Sequence[Item], keywords: Sequence[str]) -> Item:
    """Have the native loop call a method. The loop has the generator's lock, which it lends for that."""
    site, kind = source.site, np.random.RandomState if source.is_legacy else np.random.Generator
    if site.outer or any(is_array(each) and not is_ordered(each) for each in args):
        raise NotCompiled("it draws in a nest, or with an array that is not in C order")
    site.written.add(source.rng.path)
    site.bail_out = site.bail_out_here

    def stand_in() -> object:
        (bits := np.random.PCG64(0)).lock.acquire()
        return kind(bits)

    def draw(rng: Any, /, *values: object, **options: object) -> object:
        lock = rng._bit_generator.lock
        lock.release()
        try:
            return getattr(rng, name)(*values, **options)
        finally:
            lock.acquire()

    return delegation.call(site, draw, [Held(source.rng, stand_in), *args], keywords)
