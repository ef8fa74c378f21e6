"""The array back ends: one for each target, and one for each library of device arrays on each GPU."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fuseops import targets, variants
from fuseops.cuda.arrays.adapter import ArrayAdapter
from fuseops.cuda.arrays.libraries import library_of
from fuseops.cuda.runtime import discovery, transfers
from fuseops.errors import FusionError
from fuseops.fusion.planner import Request
from fuseops.fusion.program import Launch, Program
from fuseops.graph.layout import Layout
from fuseops.proxies import classify, trees
from fuseops.proxies.operators import CONVERSIONS, ROUNDINGS, Function
from fuseops.proxies.storage import PartView
from fuseops.scalar.op import ScalarOp
from fuseops.scalar.value import DType
from fuseops.trace.backend import ArrayBackend

_METHODS = [getattr(owner, name) for owner in (np.ndarray, np.generic) for name in ("item", "tolist", "tobytes")]
_READS = frozenset(map(id, (*CONVERSIONS.values(), *ROUNDINGS.values(), *classify.MATH, *_METHODS)))
"""These give Python an array's values, so they get a copy of it on the host."""


def backend_of(value: Any) -> OnDevice | None:
    """The back end of a device array. A tensor in host memory is none."""
    if (library := library_of(value)) is None or not library.is_on_gpu(value):
        return None
    device = library.device(value)
    return _BACKENDS.get((library, device)) or _BACKENDS.setdefault((library, device), OnDevice(library, device, value))


def kind_of(value: Any) -> Any:
    """What tells apart the arguments, other than NumPy's arrays, that need traces of their own."""
    library = library_of(value)
    return (library, *library.describe(value)[1:5]) if library and library.is_on_gpu(value) else type(value)


class OnHost(ArrayBackend):
    """NumPy's arrays, under the target of this name."""

    def __init__(self, name: str) -> None:
        self._name, self.target = name, targets.find(name)
        super().__init__(functools.partial(targets.compile_graph, self.target), name == "cuda")
        self.runs_loops, self.takes_symbols = not self.on_gpu, self.target.scales
        self.compile_template = functools.partial(variants.compile_template, self.target)

    def faster_draw(self, method: str, given: dict[str, type]) -> Function | None:
        from fuseops.cpu import draws  # which loads NumPy's generators

        return draws.faster(method, given)

    def of(self, value: Any) -> ArrayBackend | None:
        if (library := library_of(value)) is None or not (self.on_gpu or library.is_on_gpu(value)):
            return None
        library.describe(value).refuse_grad()  # describing also refuses a tensor in host memory
        if self._name not in ("auto", "cuda"):
            raise FusionError(f'target="{self._name}" cannot take a {library.name} device array: use target="auto"')
        return backend_of(value)


class OnDevice(OnHost):
    is_device = True

    def __init__(self, library: ArrayAdapter, device: int, example: Any) -> None:
        super().__init__("cuda")
        self.library, self.device, self.name = library, device, f"{library.name} arrays on GPU {device}"
        self.compiler, self._current = self._compile, functools.partial(discovery.find().use_device, device)
        with self._current():
            self._beside = library.anchor(example)

    def _compile(self, request: Request) -> tuple[Program, Launch]:
        program, launch = targets.compile_graph(self.target, request)
        takes_arrays = not all(slot.is_number for slot in program.inputs)
        return program, launch if takes_arrays else functools.partial(launch, beside=self._beside)

    def holds(self, value: Any) -> bool:
        library = self.library
        return library_of(value) is library and library.is_on_gpu(value) and library.device(value) == self.device

    def describe(self, array: Any) -> tuple[DType, Layout]:
        found = self.library.describe(array)
        return found.dtype, Layout(found.shape, found.strides)

    def _bounds(self, array: Any) -> list[int]:
        dtype, layout = self.describe(array)
        return [self.library.address(array) + end for end in layout.span(dtype.itemsize)]

    def overlap(self, first: Any, second: Any) -> bool:
        (low, high), (other_low, other_high) = self._bounds(first), self._bounds(second)
        return max(low, other_low) < min(high, other_high)

    def is_writeable(self, array: Any) -> bool:
        return True

    def alias(self, array: Any) -> Any:
        return array  # a window does not depend on the array's shape

    def steps(self, views: tuple[Function, ...], layout: Layout, scalar: bool) -> tuple[Function, ...]:
        parts = (view for view in views if type(view) is PartView)
        return (functools.partial(self.library.window, layout=layout), *parts) if views else ()

    def _spanned(self, array: Any) -> tuple[Any, Layout]:
        """A flat view from the array's lowest address to its highest, and the array's layout in that."""
        dtype, layout = self.describe(array)
        low, high = layout.span(size := dtype.itemsize)
        return self.library.window(array, Layout(((high - low) // size,), (size,), low)), layout._replace(offset=-low)

    def copy(self, array: Any) -> Any:
        return self.library.window(self.snapshot(array), self._spanned(array)[1])

    def snapshot(self, array: Any) -> Any:
        flat, _ = self._spanned(array)
        with self._current():
            self.library.copy_to(copy := self.library.empty(*self.describe(flat), array), flat)
        return copy

    def restore(self, array: Any, snapshot: Any, windows: Iterable[Layout] | None = None) -> None:
        with self._current():
            self.library.copy_to(self._spanned(array)[0], snapshot)

    def fetch(self, value: Any) -> Any:
        if not self.holds(value):
            return value
        flat, (shape, strides, offset) = self._spanned(value)
        with self._current():
            raw = self.library.to_host(flat)
        transfers.note("host", raw.dtype, shape, raw.nbytes)
        return np.ndarray(shape, raw.dtype, raw.view(np.uint8), offset, strides)[()]

    def adopt(self, tree: Any) -> Any:
        return _mapped(self._uploaded, tree)

    def _uploaded(self, value: Any) -> Any:
        if type(value) is not np.ndarray:
            return value
        if value.dtype.kind in "OSUTMm" or value.dtype.names:
            raise FusionError(f"the function makes an array of {value.dtype}, which cannot join {self.name}")
        transfers.note("device", value.dtype, value.shape, value.nbytes)
        with self._current():
            return self.library.from_host(value.astype(value.dtype.newbyteorder("=")), self._beside)

    def stand_in(self, function: Function) -> Function:
        """Code that is not NumPy's or SciPy's, such as the library's own, gets the device arrays as they are."""
        if id(function) in _READS:
            return lambda *args, **kwargs: function(*_mapped(self.fetch, args), **kwargs)
        name = _dotted(function)
        return function if name is None else functools.partial(self._perform, function, name)

    def _perform(self, function: Function, name: str, /, *args: Any, **kwargs: Any) -> Any:
        if name.startswith("operator.") and not any(map(self.holds, args[:1] if name.endswith("item") else args)):
            return function(*args, **kwargs)  # on a container or another object
        if not any(map(self.holds, trees.walk((args, kwargs)))):
            return self.adopt(function(*args, **kwargs))
        if (counterpart := self.library.counterpart(name)) is None:
            raise FusionError(f"{self.library.name} cannot do {name} on the GPU: do it outside the fused function")
        with self._current(), self.library.own_dtypes(self._beside):
            return counterpart(*args, **kwargs)


_BACKENDS: dict[tuple[ArrayAdapter, int], OnDevice] = {}


def _mapped(function: Callable[[Any], Any], tree: Any) -> Any:
    return trees.substitute(tree, function, other=function)


def _dotted(function: Any) -> str | None:
    """The public name of an operator or of a function of NumPy or SciPy, as in `numpy.linalg.inv`."""
    receiver, name = classify.receiver_of(function), getattr(function, "__name__", type(function).__name__)
    if isinstance(function, ScalarOp):
        return _dotted(function.numpy) or f"fuseops.{function.name}"
    if isinstance(receiver, np.ufunc):
        return f"{_dotted(receiver)}.{name}"
    if getattr(function, "__objclass__", None) in (np.ndarray, np.generic):
        return f"numpy.ndarray.{name}"
    module = classify.module_of(function).split(".")
    if isinstance(function, np.ufunc) and module[0] != "numpy":
        return f"scipy.special.{name}"
    if module[0] in ("numpy", "scipy"):
        return ".".join([*(part for part in module[:2] if not part.startswith("_")), name])
    return f"operator.{name}" if module[0] == "_operator" else None
