"""As much of CuPy as fuseops uses, on host memory. Like CuPy's, its arrays do not turn into NumPy's unasked."""

import contextlib
import types
from typing import NamedTuple

import numpy as np
import scipy.linalg

from fuseops.graph.layout import Layout
from fuseops.proxies import trees


class MemoryPointer(NamedTuple):
    mem: np.ndarray
    ptr: int
    device_id: int = 0

    def __add__(self, offset):
        return self._replace(ptr=self.ptr + offset)


def _pointer(host):
    return MemoryPointer(host, host.ctypes.data)


def _forwarded(function):
    def call(*args, **kwargs):
        def inner(value):
            assert type(value) is not np.ndarray, "CuPy takes no NumPy array"
            return value.host if type(value) is ndarray else value

        def outer(value):
            if not isinstance(value, np.ndarray | np.generic):
                return value
            return ndarray(value.shape, value.dtype, _pointer(value := np.asarray(value)), value.strides)

        args, kwargs = trees.substitute((args, kwargs), None, other=inner)
        return trees.substitute(function(*args, **kwargs), None, other=outer)

    return call


class ndarray:
    __module__ = "cupy"

    def __init__(self, shape, dtype, memptr=None, strides=None):
        if memptr is None:
            memptr, strides = _pointer(host := np.empty(shape, dtype)), host.strides
        self.shape, self.dtype, self.data, self.strides = shape, dtype, memptr, strides
        self.host = Layout(shape, strides).at(memptr.ptr, dtype)
        self.ndim, self.size, self.nbytes = self.host.ndim, self.host.size, self.host.nbytes
        self.flags = self.host.flags

    def get(self, order):
        return self.host.copy(order)

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def __getitem__(self, key):
        view = _forwarded(np.ndarray.__getitem__)(self, key)
        view.owner = self
        return view

    def __iadd__(self, other):
        self.host += other.host
        return self


for _name in "__setitem__ __matmul__ __add__ __sub__ __int__ dot sort cumsum swapaxes astype view".split():  # noqa: SIM905
    setattr(ndarray, _name, _forwarded(getattr(np.ndarray, _name)))
for _name in ("real", "imag", "T"):
    setattr(ndarray, _name, property(_forwarded(getattr(np.ndarray, _name).__get__)))


def _add_at(array, index, value):
    if array.dtype.name not in ("int32", "float16", "float32", "float64", "uint32", "uint64"):
        raise TypeError(f"CuPy's add.at does not take {array.dtype}")
    np.add.at(array, index, value)


def _solve(a, b):
    if a.shape[:-1] != b.shape[: a.ndim - 1] or b.ndim < a.ndim - 1:
        raise ValueError("CuPy's solver does not broadcast")
    return np.linalg.solve(a, b)


def _module(name, **members):
    module = types.ModuleType(name)
    vars(module).update(members)
    return module


_LINALG = {
    x: _forwarded(getattr(np.linalg, x)) for x in ["inv", "det", "slogdet", "eigh", "eigvalsh", "svd", "qr", "pinv"]
}
_LINALG["cholesky"] = _forwarded(lambda a: np.linalg.cholesky(a))
_cupyx_scipy = types.SimpleNamespace(
    linalg=types.SimpleNamespace(solve_triangular=_forwarded(scipy.linalg.solve_triangular))
)
_cupy = _module(
    "cupy",
    ndarray=ndarray,
    asarray=lambda host, blocking=False: _forwarded(host.copy)(),
    cuda=types.SimpleNamespace(
        alloc=lambda size: _pointer(np.empty(size, np.uint8)),
        get_current_stream=lambda device_id: types.SimpleNamespace(ptr=0),
    ),
    linalg=types.SimpleNamespace(solve=_forwarded(_solve), **_LINALG),
    fft=types.SimpleNamespace(**{x: _forwarded(getattr(np.fft, x)) for x in ("fft", "ifft", "rfft", "irfft")}),
    broadcast_to=_forwarded(np.broadcast_to),
    add=types.SimpleNamespace(at=_forwarded(_add_at)),
    **{name: _forwarded(getattr(np, name)) for name in ("arange", "diff", "maximum", "searchsorted")},
    **{
        name: _forwarded(getattr(np, name))
        for name in ("zeros", "sort", "argsort", "cumsum", "nonzero", "unique", "copy", "zeros_like", "take_along_axis")
    },
)
MODULES = {
    "cupy": _cupy,
    "cupyx": _module("cupyx", errstate=lambda linalg: contextlib.nullcontext(), scipy=_cupyx_scipy),
}
