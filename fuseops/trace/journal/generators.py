"""Reads and restores the state of a random generator.

NumPy's `state` property builds a dict, which for MT19937 takes 50 us. Its bit generators, and Python's, keep their
state in plain fields of the object. So those bytes are copied instead, once a trial has shown that they hold all of it.
"""

from __future__ import annotations

import ctypes
import functools
import marshal
import pickle
import random
from typing import Any, Protocol

import numpy as np

from fuseops.trace.journal import twister
from fuseops.trace.journal.cached_normal import cache_offset

_BIT_GENERATORS = (np.random.PCG64, np.random.PCG64DXSM, np.random.MT19937, np.random.Philox, np.random.SFC64)
_FLAG_AND_NORMAL = ctypes.c_char * 16
"""A RandomState makes normals in pairs, and keeps the second after a flag."""


class State(Protocol):
    """A view of a generator's state."""

    raw: bytes


def state_of(generator: Any) -> State:
    """For a Generator, a RandomState or a `random.Random`, which the caller must keep alive."""
    if type(generator) is np.random.Generator:
        bits = generator.bit_generator
        return _fields(bits) if type(bits) in _plain_kinds() else _Pickled(bits)
    if type(generator) is np.random.RandomState and type(generator._bit_generator) in _plain_kinds():
        return _Legacy(generator) if cache_offset() else _Pickled(generator)
    return _Python(generator) if type(generator) is random.Random and twister.is_plain() else _Pickled(generator)


class _Pickled:
    def __init__(self, generator: Any) -> None:
        self._generator = generator

    @property
    def raw(self) -> bytes:
        return pickle.dumps(self._generator.__getstate__())

    @raw.setter
    def raw(self, state: bytes) -> None:
        self._generator.__setstate__(pickle.loads(state))


class _Legacy:
    def __init__(self, generator: Any) -> None:
        self._bits = generator._bit_generator
        self._stream, self._cache = _fields(self._bits), _FLAG_AND_NORMAL.from_address(id(generator) + cache_offset())

    @property
    def raw(self) -> bytes:
        return self._cache.raw + self._stream.raw

    @raw.setter
    def raw(self, state: bytes) -> None:
        self._cache.raw, self._stream.raw = state[: len(self._cache)], state[len(self._cache) :]


class _Python:
    """The words of a `random.Random`, and the normal that `gauss` keeps."""

    def __init__(self, generator: Any) -> None:
        self._generator, self._stream = generator, twister.STATE.from_address(id(generator) + object.__basicsize__)

    @property
    def raw(self) -> bytes:
        return self._stream.raw + marshal.dumps(self._generator.gauss_next, 2)

    @raw.setter
    def raw(self, state: bytes) -> None:
        self._stream.raw = state[: len(self._stream)]
        self._generator.gauss_next = marshal.loads(state[len(self._stream) :])


_BASE = np.random.BitGenerator.__basicsize__
_FIELDS = {kind: ctypes.c_char * (kind.__basicsize__ - _BASE) for kind in _BIT_GENERATORS}


def _fields(bits: Any) -> Any:
    """The bytes that a bit generator's class adds to those of its base."""
    return _FIELDS[type(bits)].from_address(id(bits) + _BASE)


@functools.cache
def _plain_kinds() -> frozenset[type]:
    def holds_state(kind: Any) -> bool:
        generator = np.random.Generator(bits := kind(0))
        before, saved = pickle.dumps(bits.state), _fields(bits).raw
        generator.integers(9, size=1001, dtype=np.uint32)
        _fields(bits).raw = saved
        return pickle.dumps(bits.state) == before

    return frozenset(filter(holds_state, _BIT_GENERATORS))
