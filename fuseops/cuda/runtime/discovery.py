"""Finds what runs the kernels: a GPU, or the emulator. The code generator is imported only once it is needed."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

from fuseops.cuda import toolkit
from fuseops.cuda.arrays.adapter import ArrayAdapter
from fuseops.cuda.arrays.libraries import Numba, Simulated
from fuseops.errors import FusionError

if TYPE_CHECKING:
    from fuseops.cuda.emit.nest import Nest


class Runtime(NamedTuple):
    """How kernels are launched in this process."""

    library: ArrayAdapter
    """Holds the copies of NumPy arrays, when no other library is involved."""
    current_device: Callable[[], int]
    use_device: Callable[[int], AbstractContextManager[object]]
    configure: Callable[[Nest, int, int, int], Callable[..., None]]
    """From a nest, its blocks, a device and a stream, to a function of the kernel's parameters that queues it."""


def _emulate(nest: Nest, blocks: int, device: int, stream: int) -> Callable[..., None]:
    from fuseops.cuda.runtime import emulator

    return emulator.configure(nest, blocks, device, stream)


EMULATOR = Runtime(Simulated(), lambda: 0, contextlib.nullcontext, _emulate)


def find() -> Runtime:
    """The runtime that this process has, or FusionError with what is missing."""
    if toolkit.is_simulated():
        return EMULATOR
    cuda = toolkit.numba_cuda()
    if not cuda.is_available() or not len(cuda.gpus):
        raise FusionError("the CUDA target found no NVIDIA GPU with a working driver and compiler on this machine")
    from fuseops.cuda.emit import nvvm

    return Runtime(Numba(), lambda: cuda.get_current_device().id, cuda.gpus.__getitem__, nvvm.configure)
