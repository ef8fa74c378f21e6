"""Where a `random.Random` has its state: after the object's header come a position and the words, of 32 bits each."""

from __future__ import annotations

import ctypes
import functools
import random
import struct

WORDS = 624
STATE = ctypes.c_char * (4 + 4 * WORDS)


@functools.cache
def is_plain() -> bool:
    """Whether that holds for this Python."""
    generator = random.Random(0)
    *words, position = generator.getstate()[1]
    if random.Random.__basicsize__ < object.__basicsize__ + ctypes.sizeof(STATE):
        return False
    return STATE.from_address(id(generator) + object.__basicsize__).raw == struct.pack(f"i{WORDS}I", position, *words)
