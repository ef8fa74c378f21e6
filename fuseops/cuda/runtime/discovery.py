"""What runs the kernels: a GPU, or the emulator."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import NamedTuple

from fuseops.cuda import toolkit
from fuseops.cuda.arrays.adapter import Library
from fuseops.cuda.arrays.libraries import Numba, Simulated
from fuseops.cuda.emit import nvvm
from fuseops.cuda.emit.nest import Nest
from fuseops.cuda.runtime import emulator
from fuseops.errors import FusionError


class Runtime(NamedTuple):
    library: Library
    """Holds the copies of NumPy arrays, when no other library is involved."""
    current_device: Callable[[], int]
    use_device: Callable[[int], AbstractContextManager[object]]
    configure: Callable[[Nest, int, int, int], Callable[..., None]]


EMULATOR = Runtime(Simulated(), lambda: 0, contextlib.nullcontext, emulator.configure)


def find() -> Runtime:
    """The runtime that this process has, or FusionError with what is missing."""
    if toolkit.is_simulated():
        return EMULATOR
    cuda = toolkit.numba_cuda()
    if not cuda.is_available() or not len(cuda.gpus):
        raise FusionError("the CUDA target found no NVIDIA GPU with a working driver and compiler on this machine")
    return Runtime(Numba(), lambda: cuda.get_current_device().id, cuda.gpus.__getitem__, nvvm.configure)
