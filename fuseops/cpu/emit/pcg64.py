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
from fuseops.scalar.flow import Variables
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


def fill(
    code: Code, bitgen: Value, out: Value, count: Value, affine: tuple[Value, Value], sample: Sampler, slow: Address
) -> None:
    """Store `affine[0] + affine[1] * x` for `count` draws `x`. `slow` is NumPy's function for one draw."""
    lanes = code.machine.vector_bytes // 4
    powers = [pow(MULTIPLIER, k, MODULUS) for k in range(lanes + 1)]
    sums = list(itertools.accumulate(powers[:-1]))
    place = code.load(code.load(bitgen))  # of the state, which the increment follows

    def read(offset: int) -> _Wide:
        return _Wide(code.load(place, offset, _U8), code.load(place, offset + 8, _U8))

    def write(value: _Wide) -> None:
        code.store(place, 0, value.low)
        code.store(place, 8, value.high)

    terms = _product(_constants(code, sums), read(16))
    last_term = _step(code, read(16), sums[-1] % MODULUS, _Wide(*[code.constant(0, _U8)] * 2))
    state, done, lane = Variables(read(0)), code.variable(0), code.vector(range(lanes), "i8")
    with code.repeat(lambda: done.value < count):
        before, left = _Wide(*state.state), count - done.value
        states = _sum(_product(_constants(code, powers[1:]), before), terms)
        mixed = states.high ^ states.low
        draws, is_rejected = sample(code, intrinsic("fshr", mixed, mixed, states.high >> 58))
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
                    write(_Wide(*state.state))
                    signature = ir.FunctionType(llvm_type(_F8), [bitgen.ir.type])
                    draw = Value(code, code.builder.call(code.pointer(slow, signature), [bitgen.ir]), _F8)
                    code.store(out, done.value * 8 - 8, affine[0] + affine[1] * draw)
                    state.state = read(0)
    write(_Wide(*state.state))
