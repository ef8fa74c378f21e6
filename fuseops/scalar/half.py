"""The 16-bit floats. A register holds their bits as an integer, and each operation on them is done in float32.

The conversions here are for processors that have none. They are branch-free, so they vectorise and call no library.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from fuseops.scalar.value import Value

FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)

_EXTRA_BITS = 13
_REBIAS = (127 - 15) << 23
_SMALLEST_NORMAL, _INFINITY, _NAN = 0x0400, 0x7C00, 0x7E00


def is_half(dtype: np.dtype[Any]) -> bool:
    """Whether this is float16, or the bfloat16 of the `ml_dtypes` package."""
    return dtype.itemsize == 2 and dtype.type.__name__ in ("float16", "bfloat16")


def is_float(dtype: np.dtype[Any]) -> bool:
    """The kind of bfloat16 is not "f"."""
    return dtype.kind == "f" or is_half(dtype)


def computed_in(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return FLOAT32 if is_half(dtype) else dtype


def widen(x: Value) -> Value:
    word = x.view("u2").astype("u4")
    if x.dtype != FLOAT16:
        return (word << 16).view(FLOAT32)
    size = word & 0x7FFF
    subnormal = (size.view("i4").astype(FLOAT32) * 2.0**-24).view("u4")
    normal = (size << _EXTRA_BITS) + _REBIAS
    wide = (size < _SMALLEST_NORMAL).choose(subnormal, (size < _INFINITY).choose(normal, normal + _REBIAS))
    return (wide | (word ^ size) << 16).view(FLOAT32)


def narrow(x: Value, dtype: np.dtype[Any]) -> Value:
    """A float32, rounded to the nearest and on a tie to the even."""
    word = x.view("u4")
    if dtype != FLOAT16:
        return (x != x).choose(word >> 16 | 0x40, _rounded_shift(word, 16)).astype("u2").view(dtype)
    size = abs(x)
    subnormal = (size + 0.5).view("u4") & 0xFFFF  # the last place of 0.5 is the smallest subnormal
    finite = (size < 2.0**-14).choose(subnormal, _rounded_shift(size.view("u4") - _REBIAS, _EXTRA_BITS))
    short = (size < 2.0**16).choose(finite, (x != x).choose(word.constant(_NAN), _INFINITY))
    return (short | word >> 16 & 0x8000).astype("u2").view(dtype)


def _rounded_shift(word: Value, count: int) -> Value:
    return (word + ((1 << count - 1) - 1) + (word >> count & 1)) >> count


def round_to_odd(x: Value) -> Value:
    """A float32 that rounds to the same half as this float64 does: its last bit is set if any bit was lost."""
    near = x.astype(FLOAT32)
    back = near.astype(x.dtype)
    return (near.view("u4") - (abs(back) > abs(x)).astype("u4") | (back != x).astype("u4")).view(FLOAT32)
