"""A bounded pool of large blocks, as a NumPy memory handler (NEP 49).

Results are ordinary arrays that own their data. A block comes back only when NumPy frees it, so never while a view
holds it. NumPy calls a handler with the GIL held, which is the pool's lock.
"""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from fuseops.cpu import capi, tuning
from fuseops.cpu.code import Code
from fuseops.cpu.handlers import Handler, numpy
from fuseops.cpu.records import Word, fetch, fields, size_of
from fuseops.scalar.value import Value


class _Block(NamedTuple):
    address: Word
    size: Word


class _Totals(NamedTuple):
    count: Word
    size: Word


_totals = fields(_Totals, capi.forever(size_of(_Totals)))
_blocks = capi.forever(size_of(_Block) * (tuning.POOL_BLOCKS + 1))  # oldest first
_trim = capi.forever(8)


def install(code: Code) -> None:
    """Define the pool's functions, and fill in their addresses."""
    code.define("take", _take, 1)
    code.define("trim", _shrink, 2)
    code.store(_trim, 0, code.address("trim"))
    POOLED.install(code)


def pooled_bytes() -> int:
    return capi.word_at(_totals.size).value


def empty_pool() -> None:
    if pooled_bytes():
        ctypes.PYFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(capi.word_at(_trim).value)(0, 0)


def _rounded(size: Value) -> Value:
    """The size with all but its top four bits rounded up, so that arrays of nearly one size share blocks."""
    smeared = size >> 4
    for shift in (1, 2, 4, 8, 16, 32):
        smeared |= smeared >> shift
    return ((size - 1) | smeared) + 1


def _take(code: Code, index: Value) -> None:
    block, count = fetch(code, _Block, _blocks, index), code.load(_totals.count) - 1
    with code.count(index * size_of(_Block), count * size_of(_Block), 8) as offset:
        code.store(_blocks, offset, code.load(_blocks, offset + size_of(_Block)))
    code.store(_totals.count, 0, count)
    code.store(_totals.size, 0, code.load(_totals.size) - block.size)
    code.finish(block.address)


def _shrink(code: Code, count: Value, size: Value) -> None:
    with code.repeat(lambda: (code.load(_totals.count) > count) | (code.load(_totals.size) > size)):
        oldest = fetch(code, _Block, _blocks)
        numpy(code, "free", code.invoke("take", 0), oldest.size)
    code.finish()


def _allocate(code: Code, context: Value, size: Value) -> None:
    size, count = _rounded(size), code.load(_totals.count)
    with code.count(1, count + 1) as age, code.when(fetch(code, _Block, _blocks, count - age).size == size):
        code.finish(code.invoke("take", count - age))
    fresh = numpy(code, "malloc", size)
    with code.when(fresh == 0):
        code.invoke("trim", 0, 0)
        code.finish(numpy(code, "malloc", size))
    code.finish(fresh)


def _resize(code: Code, context: Value, address: Value, size: Value) -> None:
    code.finish(numpy(code, "realloc", address, _rounded(size)))


def _release(code: Code, context: Value, address: Value, size: Value) -> None:
    size, count = _rounded(size), code.load(_totals.count)
    with code.when((size < tuning.POOLED_BYTES) | (size > tuning.POOL_BYTES)):
        code.finish(numpy(code, "free", address, size))
    block = fields(_Block, _blocks + count * size_of(_Block))
    code.store(block.address, 0, address)
    code.store(block.size, 0, size)
    code.store(_totals.count, 0, count + 1)
    code.store(_totals.size, 0, code.load(_totals.size) + size)
    code.finish(code.invoke("trim", tuning.POOL_BLOCKS, tuning.POOL_BYTES))


POOLED = Handler("fuseops", malloc=_allocate, realloc=_resize, free=_release)
