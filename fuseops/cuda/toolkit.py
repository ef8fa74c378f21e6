"""Finds numba-cuda, and imports it on first use. The CUDA target reaches it only through this module."""

from __future__ import annotations

import importlib.util
from collections.abc import Callable
from types import ModuleType
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops.codegen import jit
from fuseops.errors import FusionError


def is_simulated() -> bool:
    from numba import config

    return bool(config.ENABLE_CUDASIM)


def is_installed() -> bool:
    return importlib.util.find_spec("numba_cuda") is not None


@jit.once
def numba_cuda() -> ModuleType:
    """The module `numba.cuda`."""
    if not is_installed():
        raise FusionError('the CUDA target needs numba-cuda: install "fuseops[cu12]" or "fuseops[cu13]"')
    from numba import cuda

    if "row_stack" not in vars(np) and not is_simulated():  # NumPy 2.5 dropped it, and numba-cuda still overloads it
        vars(np)["row_stack"] = np.vstack
        try:
            import numba.cuda.np.arrayobj  # noqa: F401
        finally:
            del vars(np)["row_stack"]
    return cuda


def simulated_array(host: NDArray[Any]) -> object:
    """What Numba's simulator takes for a device array, on this memory."""
    from numba.cuda.simulator.cudadrv.devicearray import FakeCUDAArray

    return FakeCUDAArray(host)


def intrinsic(define: Callable[..., object]) -> object:
    """numba-cuda's `@intrinsic`."""
    from numba.cuda import extending

    return extending.intrinsic(define)
