"""The CUDA target, and device arrays for it. CUDA itself is imported only when one of these is called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fuseops.cuda.arrays.adapter import DeviceArray
from fuseops.cuda.arrays.libraries import library_of
from fuseops.cuda.runtime import discovery
from fuseops.errors import FusionError
from fuseops.graph.layout import Layout

__all__ = ["empty", "is_available", "to_device", "zeros"]


def is_available() -> bool:
    """Whether `target="cuda"` can run, on a GPU or under NUMBA_ENABLE_CUDASIM=1."""
    try:
        discovery.find()
    except FusionError:
        return False
    return True


def to_device(array: ArrayLike) -> DeviceArray:
    """A Numba device array with a copy of the data, in the same memory order. A device array is given back as it is."""
    if library := library_of(array):
        library.describe(array)  # which refuses a tensor that is not on a GPU
        return array
    host = np.asarray(array)
    if host.dtype.hasobject:
        raise TypeError("an array of Python objects cannot go to a GPU")
    if not (host.flags.forc and host.dtype.isnative):
        host = host.astype(host.dtype.newbyteorder("="))
    return discovery.find().library.from_host(host, None)


def empty(shape: int | Sequence[int], dtype: DTypeLike = float, order: Literal["C", "F"] = "C") -> DeviceArray:
    """A Numba device array whose contents are arbitrary."""
    extents, dtype = np.broadcast_shapes(shape), np.dtype(dtype)
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    axes = sorted(range(len(extents)), reverse=order == "F")
    return discovery.find().library.empty(dtype, Layout.dense(extents, dtype.itemsize, axes), None)


def zeros(shape: int | Sequence[int], dtype: DTypeLike = float, order: Literal["C", "F"] = "C") -> DeviceArray:
    """A Numba device array of zeros."""
    return to_device(np.zeros(shape, dtype, order))
