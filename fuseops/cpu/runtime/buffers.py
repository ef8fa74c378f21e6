"""A bounded pool of large blocks, as a NumPy memory handler (NEP 49).

Results are ordinary arrays that own their data. A block comes back only when NumPy frees it, so never while a view
holds it. The pool has a lock of its own, since Python may have no GIL. `trimming.py` sets the pool's limit.
"""

from __future__ import annotations

import ctypes
from typing import NamedTuple

from fuseops.codegen.code import Code
from fuseops.cpu.runtime import capi, locks
from fuseops.cpu.runtime.handlers import Handler, numpy
from fuseops.cpu.runtime.records import Word, fetch, fields, put, size_of
from fuseops.cpu.schedule import tuning
from fuseops.scalar.value import Value


class _Block(NamedTuple):
    address: Word
    size: Word
    tick: Word  # when it was freed


class _State(NamedTuple):
    lock: Word  # for the blocks, their count and their size
    count: Word
    size: Word
    limit: Word
    fresh: Word  # the bytes that have come from NumPy's handler since the last review
    tick: Word
    trim: Word  # the native function, once it is installed


class Pool:
    """The blocks, the native functions that take and return them, and the controls for Python."""

    def __init__(self) -> None:
        self._state = fields(_State, capi.named("buffer pool", capi.forever(size_of(_State))))
        room = size_of(_Block) * (tuning.POOL_BLOCKS + 1)
        self._blocks = capi.named("pooled blocks", capi.forever(room))  # oldest first
        self.handler = Handler("fuseops", malloc=self._allocate, realloc=_resize, free=self._release)
        self.limit = tuning.SMALL_POOL_BYTES

    @property
    def size(self) -> int:
        """The bytes that await reuse."""
        return capi.word_at(self._state.size).value

    @property
    def limit(self) -> int:
        """The most bytes that are kept when a block is freed."""
        return capi.word_at(self._state.limit).value

    @limit.setter
    def limit(self, size: int) -> None:
        capi.word_at(self._state.limit).value = size

    def take_fresh_bytes(self) -> int:
        """The bytes that the pool could not supply, since this was last called."""
        word = capi.word_at(self._state.fresh)
        fresh, word.value = word.value, 0
        return fresh

    def trim(self, size: int, since: int = 0) -> None:
        """Free the oldest blocks until `size` bytes are left, and all that were freed before the tick `since`."""
        if self.size:
            ctypes.PYFUNCTYPE(*[ctypes.c_int64] * 3)(capi.word_at(self._state.trim).value)(size, since)

    def tick(self) -> None:
        """Advance the pool's clock, and free the blocks that have been idle for too long."""
        (clock := capi.word_at(self._state.tick)).value += 1
        self.trim(self.limit, clock.value - tuning.IDLE_TICKS)

    def install(self, code: Code) -> None:
        """Define the native functions, and fill in their addresses."""
        code.define("take", self._take, 1)
        code.define("trim", self._trim, 2)
        code.store(self._state.trim, 0, code.address("trim"))
        self.handler.install(code)

    def needs_review(self, code: Code) -> Value:
        return code.load(self._state.fresh) >= tuning.SMALL_POOL_BYTES

    def _take(self, code: Code, index: Value) -> None:
        """Remove a block, and give its address. The caller holds the lock."""
        state, blocks = self._state, self._blocks
        block, count = fetch(code, _Block, blocks, index), code.load(state.count) - 1
        with code.count(index * size_of(_Block), count * size_of(_Block), 8) as offset:
            code.store(blocks, offset, code.load(blocks, offset + size_of(_Block)))
        code.store(state.count, 0, count)
        code.store(state.size, 0, code.load(state.size) - block.size)
        code.finish(block.address)

    def _trim(self, code: Code, size: Value, since: Value) -> None:
        with code.repeat(lambda: code.constant(1, bool)):
            with locks.holding(code, self._state.lock):
                count, oldest = code.load(self._state.count), fetch(code, _Block, self._blocks)
                is_idle = (count > 0) & (oldest.tick < since)
                with code.when(is_excess := is_idle | (code.load(self._state.size) > size)):
                    code.invoke("take", 0)
            with code.when(~is_excess):
                code.finish()
            numpy(code, "free", oldest.address, oldest.size)
        code.finish()

    def _allocate(self, code: Code, context: Value, size: Value) -> None:
        size, found = _rounded(size), code.variable(0)
        with code.when(size >= tuning.POOLED_BYTES), locks.holding(code, self._state.lock):
            index = code.variable(code.load(self._state.count))
            with code.repeat(lambda: (index.value > 0) & (found.value == 0)):
                index.value -= 1
                with code.when(fetch(code, _Block, self._blocks, index.value).size == size):
                    found.value = code.invoke("take", index.value)
        with code.when(found.value != 0):
            code.finish(found.value)
        fresh = code.variable(numpy(code, "malloc", size))
        with code.when(fresh.value == 0):
            code.invoke("trim", 0, 0)
            fresh.value = numpy(code, "malloc", size)
        with code.when((fresh.value != 0) & (size >= tuning.POOLED_BYTES)):
            code.atomic("add", self._state.fresh, size)
        code.finish(fresh.value)

    def _release(self, code: Code, context: Value, address: Value, size: Value) -> None:
        state, size, limit = self._state, _rounded(size), code.load(self._state.limit)
        with code.when((size < tuning.POOLED_BYTES) | (size > limit)):
            code.finish(numpy(code, "free", address, size))
        with locks.holding(code, state.lock):
            count = code.load(state.count)
            put(code, self._blocks + count * size_of(_Block), _Block(address, size, code.load(state.tick)))
            code.store(state.count, 0, count + 1)
            code.store(state.size, 0, code.load(state.size) + size)
            oldest = fetch(code, _Block, self._blocks)
            with code.when(is_full := count >= tuning.POOL_BLOCKS):
                code.invoke("take", 0)
        with code.when(is_full):
            numpy(code, "free", oldest.address, oldest.size)
        code.finish(code.invoke("trim", limit, 0))


def _rounded(size: Value) -> Value:
    """The size with all but its top four bits rounded up, so that arrays of nearly one size share blocks."""
    smeared = size >> 4
    for shift in (1, 2, 4, 8, 16, 32):
        smeared |= smeared >> shift
    return ((size - 1) | smeared) + 1


def _resize(code: Code, context: Value, address: Value, size: Value) -> None:
    code.finish(numpy(code, "realloc", address, _rounded(size)))


POOL = Pool()


def empty_pool() -> None:
    POOL.trim(0)
