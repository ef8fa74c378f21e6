"""Each library's device arrays. With no GPU they are in host memory: Numba's over a made-up driver, PyTorch's as CPU
tensors, and CuPy's in `mock_cupy`.
"""

import contextlib
import ctypes
import os
import sys
import types

import mock_cupy
import numpy as np
import pytest

from fuseops import cuda, devices
from fuseops.cuda import toolkit
from fuseops.cuda.arrays import libraries
from fuseops.cuda.arrays.libraries import library_of
from fuseops.cuda.runtime import discovery
from fuseops.proxies import trees

REAL_GPU = os.environ.get("FUSEOPS_TEST_GPU") == "1"
needs_numba_cuda = pytest.mark.skipif(
    not toolkit.is_installed(), reason="needs numba-cuda, from the cu12 or cu13 extra"
)


def numba_on_the_host(monkeypatch):
    """Numba's real device arrays, over a driver that allocates and copies in host memory."""
    toolkit.numba_cuda()
    from numba.cuda.cudadrv import devices, driver

    def allocate(size):
        memory = np.empty(size, np.uint8)
        return driver.MemoryPointer(context, ctypes.c_void_p(memory.ctypes.data), size, owner=memory)

    context = types.SimpleNamespace(device=types.SimpleNamespace(id=0), memalloc=allocate)
    move = lambda to, source, size: ctypes.memmove(int(to), int(source), size)
    monkeypatch.setattr(devices, "get_context", lambda: context)
    monkeypatch.setattr(devices._runtime, "ensure_context", contextlib.nullcontext)
    monkeypatch.setattr(
        driver, "driver", types.SimpleNamespace(cuMemcpyHtoD=move, cuMemcpyDtoH=move, cuMemcpyDtoD=move)
    )
    monkeypatch.setattr(discovery, "find", lambda: discovery.EMULATOR._replace(library=libraries.Numba()))


@pytest.fixture
def torch(cuda_runtime, monkeypatch):
    module = pytest.importorskip("torch")
    if REAL_GPU and not module.cuda.is_available():
        pytest.skip("this PyTorch has no CUDA")
    if not REAL_GPU:
        monkeypatch.setattr(libraries.Torch, "is_on_gpu", lambda self, array: True)
        monkeypatch.setattr(libraries.Torch, "device", lambda self, array: 0)
        monkeypatch.setattr(libraries.Torch, "stream", lambda self, array: 0)
    return module


@pytest.fixture
def cupy(cuda_runtime, monkeypatch):
    if not REAL_GPU:
        for name, module in mock_cupy.MODULES.items():
            monkeypatch.setitem(sys.modules, name, module)
    return pytest.importorskip("cupy")


def tensor(torch, host):
    return torch.tensor(host, device="cuda" if REAL_GPU else "cpu")


@pytest.fixture(params=["simulator", pytest.param("numba", marks=needs_numba_cuda), "torch", "cupy"])
def upload(request, cuda_runtime, monkeypatch):
    """A function from a dense NumPy array to one library's device array."""
    if request.param == "simulator" and REAL_GPU:
        pytest.skip("the simulator's arrays are not on a GPU")
    if request.param == "numba" and not REAL_GPU:
        numba_on_the_host(monkeypatch)
    if request.param in ("simulator", "numba"):
        return cuda.to_device
    module = request.getfixturevalue(request.param)
    beside = tensor(module, 0) if request.param == "torch" else module.zeros(1)
    return lambda host: library_of(beside).from_host(host, beside)


def download(tree):
    """The tree, whose leaves must all be device arrays, with NumPy's arrays in their place."""
    return trees.substitute(tree, None, other=lambda array: np.asarray(devices.backend_of(array).fetch(array)))
