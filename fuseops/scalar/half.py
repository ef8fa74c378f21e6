"""The 16-bit floats. A register holds their bits as an integer, and each operation on them is done in float32."""

from __future__ import annotations

from typing import Any

import numpy as np

FLOAT16, FLOAT32 = np.dtype(np.float16), np.dtype(np.float32)


def is_half(dtype: np.dtype[Any]) -> bool:
    """Whether this is float16, or the bfloat16 of the `ml_dtypes` package."""
    return dtype.itemsize == 2 and dtype.type.__name__ in ("float16", "bfloat16")


def is_float(dtype: np.dtype[Any]) -> bool:
    """The kind of bfloat16 is not "f"."""
    return dtype.kind == "f" or is_half(dtype)


def is_inexact(dtype: np.dtype[Any]) -> bool:
    """Whether this is a float or a complex dtype."""
    return dtype.kind == "c" or is_float(dtype)


def computed_in(dtype: np.dtype[Any]) -> np.dtype[Any]:
    return FLOAT32 if is_half(dtype) else dtype
