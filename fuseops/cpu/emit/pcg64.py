"""Emits NumPy's PCG64 in vector lanes, and the uniforms and normals that it gives, bit for bit.

The generator is linear, so the state after `k` steps is `A**k * state + (1 + A + ... + A**(k-1)) * increment`. Each
lane takes one `k`. A normal whose first word the ziggurat rejects, one or two in a hundred, is left to NumPy.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from llvmlite import ir

from fuseops.codegen.code import Address, Code
from fuseops.scalar.flow import Variables, either
from fuseops.scalar.value import Value, intrinsic, llvm_type, smaller

MULTIPLIER, MODULUS = 0x2360ED051FC65DA44385DF649FCCF645, 2**128
LAYERS = 256
"""Of the ziggurat. Its table has the width of each, over 2**52, and then the words below which each accepts."""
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


def _lookup(code: Code, table: Address, index: Value, dtype: np.dtype[np.generic]) -> Value:
    if index.lanes == 1:
        return code.load(table, index.view("i8") * 8, dtype)
    builder, kind, mask = code.builder, llvm_type(dtype, index.lanes), code.constant(True, bool).splat(index.lanes)
    addresses = index.view("i8") * 8 + code.word(table)
    pointers = builder.inttoptr(addresses.ir, ir.VectorType(llvm_type(dtype).as_pointer(), index.lanes))
    name = f"llvm.masked.gather.v{index.lanes}{'f' if dtype == _F8 else 'i'}64.v{index.lanes}p0"
    return Value(code, code.call(name, kind, pointers, ir.IntType(32)(8), mask.ir, kind(None)), dtype)


Sampler = Callable[[Code, Value], tuple[Value, Value | None]]
"""Takes random words to numbers, and to the lanes that need more words than one."""


def uniform(code: Code, words: Value) -> tuple[Value, None]:
    return (words >> 11).view("i8").astype(_F8) * 2.0**-53, None


def normal(table: Address, code: Code, words: Value) -> tuple[Value, Value]:
    layer, size = words & LAYERS - 1, (words >> 9 & 2**52 - 1).view("i8")
    magnitude = size.astype(_F8) * _lookup(code, table, layer, _F8)
    signed = (magnitude.view(_U8) | words >> 8 << 63).view(_F8)
    return signed, size >= _lookup(code, table + 8 * LAYERS, layer, np.dtype(np.int64))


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


def below(code: Code, bitgen: Value, count: Value, slow: Callable[[], Value]) -> Value:
    """An integer by Lemire's method, from half a word. The other half is kept for the next, after a flag."""
    place, spare = _Place(code, bitgen), code.load(bitgen) + 8
    has_spare, word = code.load(spare, 0, "i4") != 0, _output(state := place.following())
    product = has_spare.choose(code.load(spare, 4, "u4"), word.astype("u4")).astype(_U8) * count.view(_U8)

    def accept() -> Value:
        code.store(spare, 0, (~has_spare).astype("i4"))
        with code.when(~has_spare):
            place.write(state)
            code.store(spare, 4, (word >> 32).astype("u4"))
        return (product >> 32).view("i8")

    return either((count > 1) & (product & 0xFFFFFFFF >= count.view(_U8)), accept, slow, True)


def fill(
    code: Code, bitgen: Value, out: Value, count: Value, affine: tuple[Value, Value], sample: Sampler, slow: Address
) -> None:
    """Store `affine[0] + affine[1] * x` for `count` draws `x`. `slow` is NumPy's function for one draw."""
    lanes = code.machine.vector_bytes // 4
    powers = [pow(MULTIPLIER, k, MODULUS) for k in range(lanes + 1)]
    sums = list(itertools.accumulate(powers[:-1]))
    place = _Place(code, bitgen)
    terms = _product(_constants(code, sums), place.read(16))
    last_term = _step(code, place.read(16), sums[-1] % MODULUS, _Wide(*[code.constant(0, _U8)] * 2))
    state, done, lane = Variables(place.read()), code.variable(0), code.vector(range(lanes), "i8")
    with code.repeat(lambda: done.value < count):
        before, left = _Wide(*state.state), count - done.value
        states = _sum(_product(_constants(code, powers[1:]), before), terms)
        draws, is_rejected = sample(code, _output(states))
        is_wanted = lane < left
        stops = ~is_wanted if is_rejected is None else ~is_wanted | is_rejected
        with code.branch(stops.any()) as (in_part, whole):
            with whole:
                code.store(out, done.value * 8, affine[0] + affine[1] * draws)
                state.state, done.value = _step(code, before, powers[-1], last_term), done.value + lanes
            with in_part:
                code.store(out, done.value * 8, affine[0] + affine[1] * draws, is_wanted)
                taken = code.first_where(stops, lane)
                with code.when(taken > 0):
                    state.state = tuple(code.first_where(lane == taken - 1, each) for each in states)
                done.value += smaller(taken + 1, left)
                with code.when(taken < left):
                    place.write(_Wide(*state.state))
                    code.store(out, done.value * 8 - 8, affine[0] + affine[1] * call(code, slow, bitgen))
                    state.state = place.read()
    place.write(_Wide(*state.state))
