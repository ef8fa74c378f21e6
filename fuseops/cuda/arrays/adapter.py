"""What the CUDA target needs from a library of device arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fuseops.cuda.arrays import counterparts
from fuseops.errors import FusionError
from fuseops.graph.layout import Layout, Shape
from fuseops.scalar.value import DType

DeviceArray: TypeAlias = Any
"""An array of CuPy, PyTorch or Numba. They share no type, and none of them is imported here."""


class Description(NamedTuple):
    """Where a device array lies, and what it holds."""

    address: int
    dtype: DType
    shape: Shape
    strides: tuple[int, ...]
    """In bytes."""
    device: int
    requires_grad: bool = False
    """Whether the library would record an operation on the array, which a kernel does not."""

    def refuse_grad(self) -> None:
        if self.requires_grad:
            raise FusionError("a tensor requires grad, which a fused kernel does not record: detach() it first")


class ArrayAdapter(ABC):
    """One library's operations on its device arrays.

    New arrays go on the device of `beside`, which must be the current one, and in order with its stream.
    """

    name: str

    @abstractmethod
    def describe(self, array: DeviceArray) -> Description: ...

    @abstractmethod
    def stream(self, array: DeviceArray) -> int | None:
        """The handle of the stream on which work on the array is queued, or None if any will do."""

    @abstractmethod
    def empty(self, dtype: DType, layout: Layout, beside: DeviceArray) -> DeviceArray:
        """An array with a dense layout."""

    @abstractmethod
    def window(self, array: DeviceArray, layout: Layout) -> DeviceArray:
        """A view. The layout's offset counts from the array's first element."""

    @abstractmethod
    def from_host(self, host: NDArray[Any], beside: DeviceArray) -> DeviceArray:
        """A copy of a dense array, with the same strides."""

    @abstractmethod
    def to_host(self, array: DeviceArray) -> NDArray[Any]:
        """A copy, once the array's stream has caught up."""

    def address(self, array: DeviceArray) -> int:
        return self.describe(array).address

    def device(self, array: DeviceArray) -> int:
        return self.describe(array).device

    def is_on_gpu(self, array: DeviceArray) -> bool:
        return True

    def anchor(self, array: DeviceArray) -> DeviceArray:
        """A tiny array to keep as `beside`, for work on this array's device and on no particular stream."""
        return self.empty(np.dtype(np.uint8), Layout((1,), (1,)), array)

    def copy_to(self, target: DeviceArray, source: DeviceArray) -> None:
        """Both are flat and dense."""
        target[...] = source

    def counterpart(self, name: str) -> counterparts.Counterpart | None:
        """What the library has for an operator, or for a function of NumPy or SciPy."""
        return None

    @abstractmethod
    def matmul(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None: ...

    @abstractmethod
    def solve(self, a: DeviceArray, b: DeviceArray, out: DeviceArray) -> None:
        """Raises LinAlgError if a matrix is singular, which it waits to learn."""

    def compute(self, name: str, operands: Sequence[DeviceArray]) -> Any:
        """What the counterpart of a NumPy function gives."""
        if (function := self.counterpart(name)) is None:
            raise FusionError(f"{self.name}'s device arrays do not have {name}: pass CuPy arrays or PyTorch tensors")
        return function(*operands)

    def apply(self, name: str, operands: Sequence[DeviceArray], results: Sequence[DeviceArray]) -> None:
        """Fill `results` with that."""
        values = self.compute(name, operands)
        for out, value in zip(results, values if len(results) > 1 else [values], strict=True):
            out[...] = value

    def assign(self, array: DeviceArray, index: tuple[DeviceArray, ...], value: DeviceArray) -> None:
        array[index] = value

    @abstractmethod
    def add_at(self, array: DeviceArray, index: tuple[DeviceArray, ...], value: DeviceArray) -> None: ...

    def own_dtypes(self, beside: DeviceArray) -> AbstractContextManager[object]:
        """A context in which the library computes in its operands' dtypes, whatever mode the caller has put it in."""
        return nullcontext()

    def note_write(self, array: DeviceArray) -> None:  # noqa: B027
        """Tell the library that a kernel has stored into the array."""
