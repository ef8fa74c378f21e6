"""Finds where a RandomState, which makes normals in pairs, keeps the second one."""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import Any

import numpy as np

_CACHED_NORMAL = 0.123456789


@functools.cache
def cache_offset() -> int:
    """Where a RandomState keeps its flag and its normal, or 0 if they are not found."""
    generator: Any = np.random.RandomState(0)
    generator.set_state((*generator.get_state()[:3], 1, _CACHED_NORMAL))
    memory = ctypes.string_at(id(generator), type(generator).__basicsize__)
    offset = memory.find(struct.pack("d", _CACHED_NORMAL)) - 8
    return offset if offset > 0 and struct.unpack_from("i", memory, offset) == (1,) else 0
