"""The CUDA target, and device arrays for it. CUDA itself is imported only when one of these is called."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, DTypeLike

from fuseops.cuda.arrays.libraries import library_of
from fuseops.cuda.emit import kernels, nvvm
from fuseops.cuda.runtime import discovery
from fuseops.cuda.runtime.launcher import compile_program as compile_program
from fuseops.cuda.schedule import strategy
from fuseops.cuda.schedule.jobs import Job, Slots
from fuseops.errors import FusionError
from fuseops.fusion.kernel import Kernel
from fuseops.fusion.program import Slot
from fuseops.graph.layout import Layout

__all__ = ["empty", "is_available", "to_device", "zeros"]


def is_available() -> bool:
    """Whether `target="cuda"` can run, on a GPU or under NUMBA_ENABLE_CUDASIM=1."""
    try:
        discovery.find()
    except FusionError:
        return False
    return True


def to_device(array: ArrayLike) -> Any:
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


def empty(shape: int | Sequence[int], dtype: DTypeLike = float, order: Literal["C", "F"] = "C") -> Any:
    """A Numba device array whose contents are arbitrary."""
    extents, dtype = np.broadcast_shapes(shape), np.dtype(dtype)
    if order not in ("C", "F"):
        raise ValueError(f"order must be 'C' or 'F', not {order!r}")
    axes = sorted(range(len(extents)), reverse=order == "F")
    return discovery.find().library.empty(dtype, Layout.dense(extents, dtype.itemsize, axes), None)


def zeros(shape: int | Sequence[int], dtype: DTypeLike = float, order: Literal["C", "F"] = "C") -> Any:
    """A Numba device array of zeros."""
    return to_device(np.zeros(shape, dtype, order))


def _jobs(kernel: Kernel, inputs: Sequence[Slot]) -> list[Job]:
    unused = max(len(inputs), *(access.slot + 1 for access in (*kernel.loads, *kernel.stores)))
    slots = Slots({index for index, slot in enumerate(inputs) if slot.is_number})
    return strategy.jobs(kernel, slots, lambda dtype, layout: unused)


def source(kernel: Kernel) -> str:
    """A kernel's launches, for people to read, as they are when its arrays start on 16-byte boundaries."""
    return "\n".join(map(kernels.describe, _jobs(kernel, ())))


def ptx(kernel: Kernel, inputs: Sequence[Slot], capability: tuple[int, int] = (9, 0)) -> list[str]:
    """The PTX of each of those launches. `inputs` are the program's. It needs numba-cuda, but no GPU."""
    return [nvvm.ptx(job.nest, capability) for job in _jobs(kernel, inputs)]
