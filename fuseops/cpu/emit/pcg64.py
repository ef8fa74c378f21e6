"""Emits NumPy's PCG64 in vector lanes, and the uniforms and normals that it gives, bit for bit.

The generator is linear, so the state after `k` steps is `A**k * state + (1 + A + ... + A**(k-1)) * increment`. Each
lane takes one `k`. A normal in the ziggurat's tail, or too close to the curve to tell, is left to NumPy.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fuseops.codegen.code import Address, Code
from fuseops.scalar.flow import Variable, Variables, either
from fuseops.scalar.math.exponential import exp
from fuseops.scalar.value import Value, intrinsic, llvm_type, smaller

MULTIPLIER, MODULUS = 0x2360ED051FC65DA44385DF649FCCF645, 2**128
LAYERS = 256
"""Of the ziggurat. For each, its table has the width over 2**52, and the limit below which it accepts.

The curve's heights between the layers follow, after one that is not used.
"""
MARGIN = 1024
"""The limits are found by a division, so they are lowered by this much."""
_SURE = 1e-9
"""A point this far from the curve is on the same side of it for NumPy, whose heights and `exp` round differently."""
BLOCK = 512
"""Words that are sampled at once. With their states they take 12 KiB, which stays in the first-level cache."""
_U8, _F8 = np.dtype(np.uint64), np.dtype(np.float64)


class _Wide(NamedTuple):
    """Integers of 128 bits."""

    low: Value
    high: Value


def _constants(code: Code, numbers: list[int]) -> _Wide:
    return _Wide(*(code.vector([n >> shift & 2**64 - 1 for n in numbers], _U8) for shift in (0, 64)))


def _product(a: _Wide, b: _Wide) -> _Wide:
    """Vectors have no widening product of 64 bits, so that of the low words is made from their halves."""
    (a0, a1), (b0, b1) = ((x.low & 0xFFFFFFFF, x.low >> 32) for x in (a, b))
    lowest = a0 * b0
    middle = a1 * b0 + (lowest >> 32)
    other = a0 * b1 + (middle & 0xFFFFFFFF)
    high = a1 * b1 + (middle >> 32) + (other >> 32)
    return _Wide(other << 32 | lowest & 0xFFFFFFFF, high + a.low * b.high + a.high * b.low)


def _sum(a: _Wide, b: _Wide) -> _Wide:
    low = a.low + b.low
    return _Wide(low, a.high + b.high + (low < a.low).astype(_U8))


def _step(code: Code, state: _Wide, factor: int, term: _Wide) -> _Wide:
    """`factor * state + term` on scalars, whose latency is all that one round of lanes has to wait for."""
    builder, wide = code.builder, ir.IntType(128)

    def joined(x: _Wide) -> ir.Value:
        return builder.or_(builder.zext(x.low.ir, wide), builder.shl(builder.zext(x.high.ir, wide), wide(64)))

    result = builder.add(builder.mul(joined(state), wide(factor)), joined(term))
    return _Wide(*(state.low.like(builder.trunc(builder.lshr(result, wide(n)), llvm_type(_U8))) for n in (0, 64)))


def _lookup(code: Code, table: Address, layers: Value) -> tuple[Value, Value]:
    """The width and the limit of each layer. Loading them in pairs is twice as fast as two gathers."""
    if (lanes := layers.lanes) == 1:
        return code.load(table, layers * 16, _F8), code.load(table, layers * 16 + 8)
    code.store(offsets := code.stack(8 * lanes), 0, layers * 16)
    code.assembly("")  # or LLVM would extract each from the vector
    parts = [code.load(table, offset, lanes=2) for offset in code.load_words(offsets, lanes)]
    while len(parts) > 1:
        parts = [a.shuffle(range(2 * a.lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0].shuffle(range(0, 2 * lanes, 2)).view(_F8), parts[0].shuffle(range(1, 2 * lanes, 2))


Sampler = Callable[[Code, Value], tuple[Value, Value | None]]
"""Takes random words to numbers, and to the lanes that need more words than one."""


def uniform(code: Code, words: Value) -> tuple[Value, None]:
    return (words >> 11).view("i8").astype(_F8) * 2.0**-53, None


def _layer_and_size(words: Value) -> tuple[Value, Value]:
    return (words & LAYERS - 1).view("i8"), (words >> 9 & 2**52 - 1).view("i8")


def normal(table: Address, code: Code, words: Value) -> tuple[Value, Value]:
    layer, size = _layer_and_size(words)
    width, limit = _lookup(code, table, layer)
    magnitude = size.astype(_F8) * width
    signed = (magnitude.view(_U8) | words >> 8 << 63).view(_F8)
    return signed, size >= limit


class _Place:
    """Where a bit generator keeps its state, which the increment follows."""

    def __init__(self, code: Code, bitgen: Value) -> None:
        self._code, self._address = code, code.load(code.load(bitgen))

    def read(self, offset: int = 0) -> _Wide:
        return _Wide(*(self._code.load(self._address, offset + half, _U8) for half in (0, 8)))

    def write(self, state: _Wide) -> None:
        self._code.store(self._address, 0, state.low)
        self._code.store(self._address, 8, state.high)

    def following(self) -> _Wide:
        return _step(self._code, self.read(), MULTIPLIER, self.read(16))


def _output(state: _Wide) -> Value:
    mixed = state.high ^ state.low
    return intrinsic("fshr", mixed, mixed, state.high >> 58)


def call(code: Code, function: Address, bitgen: Value) -> Value:
    """One of NumPy's functions that gives a float."""
    signature = ir.FunctionType(llvm_type(_F8), [bitgen.ir.type])
    return Value(code, code.builder.call(code.pointer(function, signature), [bitgen.ir]), _F8)


def one(code: Code, bitgen: Value, sample: Sampler, slow: Address) -> Value:
    """A single draw."""
    place = _Place(code, bitgen)
    draw, is_rejected = sample(code, _output(state := place.following()))

    def accept() -> Value:
        place.write(state)
        return draw

    return accept() if is_rejected is None else either(is_rejected, lambda: call(code, slow, bitgen), accept, False)


def _half_word(code: Code, bitgen: Value) -> tuple[Value, Callable[[], None]]:
    """The next 32 bits, and what uses them up. The other half of a word is kept for the next, after a flag."""
    place, spare = _Place(code, bitgen), code.load(bitgen) + 8
    has_spare, word = code.load(spare, 0, "i4") != 0, _output(state := place.following())

    def use() -> None:
        code.store(spare, 0, (~has_spare).astype("i4"))
        with code.when(~has_spare):
            place.write(state)
            code.store(spare, 4, (word >> 32).astype("u4"))

    return has_spare.choose(code.load(spare, 4, "u4"), word.astype("u4")).astype(_U8), use


def below(code: Code, bitgen: Value, count: Value, slow: Callable[[], Value]) -> Value:
    """An integer by Lemire's method."""
    bits, use = _half_word(code, bitgen)
    product = bits * count.view(_U8)

    def accept() -> Value:
        use()
        return (product >> 32).view("i8")

    return either((count > 1) & (product & 0xFFFFFFFF >= count.view(_U8)), accept, slow, True)


def up_to(code: Code, bitgen: Value, most: Value, slow: Callable[[], Value]) -> Value:
    """An integer that is at most a positive one, from as many bits as that has."""

    def masked() -> Value:
        mask, found = functools.reduce(lambda x, shift: x | x >> shift, (1, 2, 4, 8, 16), most), Variable(most + 1)
        with code.repeat(lambda: found.value > most):
            bits, use = _half_word(code, bitgen)
            use()
            found.value = bits.view("i8") & mask
        return found.value

    return either(most >> 32 == 0, masked, slow, True)


@contextlib.contextmanager
def _rounds(code: Code, place: _Place, count: Value) -> Iterator[tuple[Value, _Wide]]:
    """A loop over the next `count` states. It gives a position and a vector of those from there on."""
    lanes = code.machine.vector_bytes // 4
    powers = [pow(MULTIPLIER, k, MODULUS) for k in range(lanes + 1)]
    sums = list(itertools.accumulate(powers[:-1]))
    terms = _product(_constants(code, sums), place.read(16))
    last_term = _step(code, place.read(16), sums[-1] % MODULUS, _Wide(*[code.constant(0, _U8)] * 2))
    state = Variables(place.read())
    with code.count(0, count, lanes) as at:
        before = _Wide(*state.state)
        yield at, _sum(_product(_constants(code, powers[1:]), before), terms)
        state.state = _step(code, before, powers[-1], last_term)


def fill_uniform(code: Code, bitgen: Value, out: Value, count: Value, affine: tuple[Value, Value]) -> None:
    """Store `affine[0] + affine[1] * x` for `count` draws `x`."""
    place = _Place(code, bitgen)
    with _rounds(code, place, count) as (at, states):
        values = affine[0] + affine[1] * uniform(code, _output(states))[0]
        with code.branch(count - at > values.lanes) as (whole, last):
            with whole:
                code.store(out, at * 8, values)
            with last:
                lane = code.vector(range(values.lanes), "i8")
                code.store(out, at * 8, values, lane < count - at)
                place.write(_Wide(*(code.first_where(lane == count - at - 1, each) for each in states)))


def _wedge(code: Code, table: Address, word: Value, following: Value) -> tuple[Value, Value, Value]:
    """For a word that is over its limit: its draw, whether that is under the curve, and whether NumPy surely agrees."""
    layer, size = _layer_and_size(word)
    (draw, _), limit = normal(table, code, word), _lookup(code, table, layer)[1]
    above, below = (code.load(table + 16 * LAYERS, layer * 8 + offset, _F8) for offset in (0, 8))
    gap = exp(-0.5 * draw * draw) - (below + (above - below) * uniform(code, following)[0])
    return draw, gap > 0, (abs(gap) > _SURE) & (size > limit + 2 * MARGIN) & (layer > 0)  # layer 0 has the tail


class _Block:
    """The generator's next words, sampled as normals with no branch. A word that is over its limit gives NaN."""

    def __init__(self, code: Code, place: _Place, table: Address, size: Value) -> None:
        self._code, self.lanes = code, code.machine.vector_bytes // 4
        self.draws, *self._halves = (code.stack(8 * (BLOCK + self.lanes)) for _ in range(3))
        self._keep(code.word(0), place.read())
        with _rounds(code, place, size) as (at, states):
            draws, is_rejected = normal(table, code, _output(states))
            code.store(self.draws, at * 8, is_rejected.choose(np.nan, draws))
            self._keep(at + 1, states)

    def _keep(self, at: Value, states: _Wide) -> None:
        for half, each in zip(self._halves, states, strict=True):
            self._code.store(half, at * 8, each)

    def state(self, at: Value) -> _Wide:
        """That after so many words."""
        return _Wide(*(self._code.load(half, at * 8, _U8) for half in self._halves))


def fill_normal(
    code: Code, bitgen: Value, out: Value, count: Value, affine: tuple[Value, Value], table: Address, slow: Address
) -> None:
    """The same for normals, which are copied in runs out of a block. `slow` is NumPy's function for one draw."""
    place, done, at = _Place(code, bitgen), code.variable(0), code.variable(0)

    def store(draws: Value, mask: Value | None = None) -> None:
        code.store(out, done.value * 8, affine[0] + affine[1] * draws, mask)

    def by_numpy() -> None:
        place.write(block.state(at.value))
        store(call(code, slow, bitgen))
        done.value, low = done.value + 1, place.read().low  # which no other state within 2**64 steps has
        with code.repeat(lambda: (at.value <= size) & (block.state(at.value).low != low)):
            at.value += 1

    def after_rejection() -> None:
        words = (_output(block.state(smaller(at.value + n, size))) for n in (1, 2))
        draw, is_accepted, is_sure = _wedge(code, table, *words)
        with code.branch(is_sure & (at.value + 2 <= size)) as (sure, unsure):
            with sure:
                store(draw)
                at.value, done.value = at.value + 2, done.value + is_accepted.astype("i8")
            with unsure:
                by_numpy()

    with code.repeat(lambda: done.value < count):
        block = _Block(code, place, table, size := smaller(count - done.value, BLOCK))
        at.value, lane = code.word(0), code.vector(range(block.lanes), "i8")
        with code.repeat(lambda: at.value < size):
            is_inside = lane < size - at.value
            store(run := code.load(block.draws, at.value * 8, _F8, block.lanes, is_inside), is_inside)
            with code.branch((stops := ~is_inside | (run != run)).any()) as (in_part, whole):
                with whole:
                    at.value, done.value = at.value + block.lanes, done.value + block.lanes
                with in_part:
                    taken = code.first_where(stops, lane)
                    at.value, done.value = at.value + taken, done.value + taken
                    with code.when(at.value < size):
                        after_rejection()
        with code.when(at.value == size):  # or else NumPy has gone past the block
            place.write(block.state(size))
