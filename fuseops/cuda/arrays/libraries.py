"""One adapter for each library of device arrays. A library is used only once one of its arrays is met."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fuseops import versions
from fuseops.cuda import toolkit
from fuseops.cuda.arrays import counterparts
from fuseops.cuda.arrays.adapter import ArrayAdapter, Description, DeviceArray
from fuseops.errors import FusionError
from fuseops.graph.layout import Layout
from fuseops.scalar.value import DType


class CuPy(ArrayAdapter):
    name = "CuPy"

    def __init__(self) -> None:
        versions.require("cupy")
        self._cupy = sys.modules["cupy"]

    def describe(self, array: DeviceArray) -> Description:
        memory = array.data
        return Description(memory.ptr, array.dtype, array.shape, array.strides, memory.device_id)

    def stream(self, array: DeviceArray) -> int:
        return self._cupy.cuda.get_current_stream(array.data.device_id).ptr

    def empty(self, dtype: DType, layout: Layout, beside: DeviceArray) -> DeviceArray:
        memory = self._cupy.cuda.alloc(layout.size * dtype.itemsize)
        return self._cupy.ndarray(layout.shape, dtype, memory, layout.strides)

    def window(self, array: DeviceArray, layout: Layout) -> DeviceArray:
        memory = array.data + layout.offset if layout.size else array.data
        return self._cupy.ndarray(layout.shape, array.dtype, memory, layout.strides)

    def from_host(self, host: NDArray[Any], beside: DeviceArray) -> DeviceArray:
        flat = self._cupy.asarray(host.ravel("K"), blocking=True)
        return self.window(flat, Layout(host.shape, host.strides))

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        return array.get(order="A")

    def matmul(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
        out[...] = a @ b

    def solve(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
        out[...] = counterparts.solve_in_cupy(a, b)

    def add_at(self, array: DeviceArray, index: tuple[DeviceArray, ...], value: DeviceArray) -> None:
        counterparts.add_at_in_cupy(array, index, value)

    def compute(self, name: str, operands: Sequence[DeviceArray]) -> Any:
        if name == "numpy.add.reduceat":
            return counterparts.sum_segments_in_cupy(*operands[:2])
        if name.endswith(".reduceat"):
            raise FusionError(f"CuPy cannot do {name} on the GPU: do it outside the fused function")
        return super().compute(name, operands)

    def counterpart(self, name: str) -> counterparts.Counterpart | None:
        return counterparts.of_cupy(name)


class Torch(ArrayAdapter):
    name = "PyTorch"

    def __init__(self) -> None:
        self._torch = sys.modules["torch"]

    def describe(self, array: DeviceArray) -> Description:
        device = self.device(array)
        if fault := self._fault(array):
            raise FusionError(f"a PyTorch tensor {fault}")
        dtype = _from_torch(array.dtype)
        strides = tuple([stride * dtype.itemsize for stride in array.stride()])
        recorded = array.requires_grad and self._torch.is_grad_enabled()
        return Description(array.data_ptr(), dtype, tuple(array.shape), strides, device, recorded)

    def _fault(self, array: DeviceArray) -> str | None:
        """Why a tensor is not just the elements at its address, which are all that a kernel sees."""
        torch = self._torch
        if array.is_nested:
            return "is nested, so its rows have no one length: pad it, or pass its parts"
        if array.layout is not torch.strided:
            return f"has the layout {array.layout}, and kernels take dense tensors: to_dense() it"
        if type(array).__torch_dispatch__ is not torch.Tensor.__torch_dispatch__:
            return f"is a {type(array).__name__}, which does its operations itself: pass the plain tensor inside"
        if not _has_memory(array):
            return "has no memory of its own, as inside torch.vmap or torch.func: call the function outside those"
        if array.is_neg():
            return "is a negated view, whose memory has other values: resolve_neg() it"
        if array.is_conj():
            return "is a conjugate view, whose memory has other values: resolve_conj() it"
        if torch.autograd.forward_ad.unpack_dual(array).tangent is not None:
            return "is dual, and a kernel would drop its tangent: use fuseops.jvp, or pass its primal"
        return None

    def is_on_gpu(self, array: DeviceArray) -> bool:
        return array.is_cuda

    def device(self, array: DeviceArray) -> int:
        if not self.is_on_gpu(array):
            raise FusionError(f"a PyTorch tensor is on {array.device}, not on a GPU: move it there with .cuda()")
        return array.get_device()

    def stream(self, array: DeviceArray) -> int:
        return self._torch.cuda.current_stream(array.device).cuda_stream

    def empty(self, dtype: DType, layout: Layout, beside: DeviceArray) -> DeviceArray:
        strides = [stride // dtype.itemsize for stride in layout.strides]
        return self._torch.empty_strided(layout.shape, strides, dtype=_to_torch(dtype), device=beside.device)

    def window(self, array: DeviceArray, layout: Layout) -> DeviceArray:
        if any(stride < 0 and extent > 1 for extent, stride in zip(layout.shape, layout.strides, strict=True)):
            raise FusionError("a PyTorch tensor cannot be a reversed view: copy the view")
        size = array.element_size()
        strides = [abs(stride) // size for stride in layout.strides]
        return array.as_strided(layout.shape, strides, array.storage_offset() + layout.offset // size)

    def from_host(self, host: NDArray[Any], beside: DeviceArray) -> DeviceArray:
        raw = np.require(host.ravel("K").view(_bits(host.dtype)), requirements="W")  # PyTorch warns if it is not
        flat = self._torch.from_numpy(raw).to(beside.device, copy=True).view(_to_torch(host.dtype))
        return self.window(flat, Layout(host.shape, host.strides))

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        dtype = _from_torch(array.dtype)
        return array.detach().view(_to_torch(_bits(dtype))).to("cpu", copy=True).numpy().view(dtype)

    def address(self, array: DeviceArray) -> int:
        return array.data_ptr()

    def matmul(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
        out.copy_(a.to(out.dtype) @ b.to(out.dtype))

    def solve(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
        solution, faults = self._torch.linalg.solve_ex(*counterparts.as_systems(a, b, out.dtype))
        out.copy_(solution)
        if faults.any():
            raise np.linalg.LinAlgError("Singular matrix")

    def add_at(self, array: DeviceArray, index: tuple[DeviceArray, ...], value: DeviceArray) -> None:
        array.index_put_(index, value, accumulate=True)

    def counterpart(self, name: str) -> counterparts.Counterpart | None:
        return counterparts.of_torch(self._torch, name)

    def own_dtypes(self, beside: DeviceArray) -> AbstractContextManager[object]:
        return self._torch.autocast(beside.device.type, enabled=False)

    def note_write(self, array: DeviceArray) -> None:
        """Otherwise a backward pass that had saved the tensor would use the new contents in silence."""
        self._torch.autograd.graph.increment_version(array)


def _has_memory(tensor: DeviceArray) -> bool:
    """A storage that is absent or has been freed is at address 0, or has no address."""
    try:
        return tensor.data_ptr() > tensor.storage_offset() * tensor.element_size() or not tensor.numel()
    except RuntimeError:
        return False


def _bits(dtype: DType) -> DType:
    """The dtype in which elements cross between NumPy and PyTorch, which share no bfloat16."""
    return dtype if dtype.kind == "c" else np.dtype(f"i{dtype.itemsize}")


@functools.cache
def _from_torch(dtype: Any) -> DType:
    name = str(dtype).removeprefix("torch.")
    if name == "bfloat16":
        import ml_dtypes

        return np.dtype(ml_dtypes.bfloat16)
    if name not in np.sctypeDict:
        raise FusionError(f"kernels do not compute in {dtype}")
    return np.dtype(name)


@functools.cache
def _to_torch(dtype: DType) -> Any:
    return getattr(sys.modules["torch"], dtype.name)


class Numba(ArrayAdapter):
    """`beside` may be None, for the default stream."""

    name = "Numba"

    def describe(self, array: DeviceArray) -> Description:
        address, device = array.device_ctypes_pointer.value or 0, array.gpu_data.context.device.id
        return Description(address, array.dtype, array.shape, array.strides, device)

    def stream(self, array: DeviceArray) -> int | None:
        return int(array.stream) or None

    def _new(self, dtype: DType, layout: Layout, beside: DeviceArray, memory: Any = None) -> DeviceArray:
        stream = 0 if beside is None else beside.stream
        return toolkit.numba_cuda().devicearray.DeviceNDArray(layout.shape, layout.strides, dtype, stream, memory)

    def empty(self, dtype: DType, layout: Layout, beside: DeviceArray) -> DeviceArray:
        return self._new(dtype, layout, beside)

    def window(self, array: DeviceArray, layout: Layout) -> DeviceArray:
        return self._new(array.dtype, layout, array, array.gpu_data.view(layout.offset) if layout.size else None)

    def from_host(self, host: NDArray[Any], beside: DeviceArray) -> DeviceArray:
        raw = toolkit.numba_cuda().to_device(host.ravel("K").view(np.uint8), 0 if beside is None else beside.stream)
        return self._new(host.dtype, Layout(host.shape, host.strides), beside, raw.gpu_data)

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        host = array.copy_to_host()
        if array.stream:
            array.stream.synchronize()
        return host

    def anchor(self, array: DeviceArray) -> DeviceArray:
        return super().anchor(None)

    def copy_to(self, target: DeviceArray, source: DeviceArray) -> None:
        target.copy_to_device(source, stream=target.stream)

    def matmul(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
        raise _lacks("a matrix product")

    def solve(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
        raise _lacks("a linear solver")

    def assign(self, array: DeviceArray, index: tuple[DeviceArray, ...], value: DeviceArray) -> None:
        raise _lacks("assignment through an index array")

    add_at = assign


def _lacks(operation: str) -> FusionError:
    return FusionError(f"Numba's device arrays do not have {operation}: pass CuPy arrays or PyTorch tensors")


class Simulated(Numba):
    """The device arrays of Numba's simulator, each of which wraps a NumPy array."""

    def describe(self, array: DeviceArray) -> Description:
        host = array._ary
        return Description(host.ctypes.data, host.dtype, host.shape, host.strides, 0)

    def stream(self, array: DeviceArray) -> None:
        return None

    def empty(self, dtype: DType, layout: Layout, beside: DeviceArray) -> DeviceArray:
        return toolkit.simulated_array(np.ndarray(layout.shape, dtype, strides=layout.strides))

    def window(self, array: DeviceArray, layout: Layout) -> DeviceArray:
        start = np.lib.stride_tricks.as_strided(array._ary, (2,), (layout.offset,))[1:]
        return toolkit.simulated_array(np.lib.stride_tricks.as_strided(start, layout.shape, layout.strides))

    def from_host(self, host: NDArray[Any], beside: DeviceArray) -> DeviceArray:
        return toolkit.simulated_array(host.copy("K"))

    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        return array._ary.copy("K")

    def copy_to(self, target: DeviceArray, source: DeviceArray) -> None:
        target._ary[...] = source._ary


_ADAPTERS: dict[tuple[str, str], type[ArrayAdapter]] = {
    ("cupy", "ndarray"): CuPy,
    ("torch", "Tensor"): Torch,
    ("numba", "DeviceNDArray"): Numba,
    ("numba", "FakeCUDAArray"): Simulated,
}


def library_of(value: object) -> ArrayAdapter | None:
    """The adapter for a device array, or None for anything else."""
    kind: type = type(value)
    return _adapter(kind)


@functools.lru_cache(maxsize=1024)
def _adapter(kind: type) -> ArrayAdapter | None:
    names = ((str(base.__module__).partition(".")[0], base.__name__) for base in kind.__mro__)
    return next((_instance(_ADAPTERS[name]) for name in names if name in _ADAPTERS), None)


@functools.cache
def _instance(adapter: type[ArrayAdapter]) -> ArrayAdapter:
    return adapter()
