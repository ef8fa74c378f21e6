"""The array back end, through which the tracer does all that it does to a real array."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from fuseops.fusion.planner import Request
from fuseops.fusion.program import Launch, Program
from fuseops.graph.layout import Layout, through
from fuseops.proxies.operators import Function
from fuseops.scalar.value import DType

Compiler = Callable[[Request], tuple[Program, Launch]]


class ArrayBackend:
    """NumPy's arrays. A subclass stands for one library's arrays on one device, where a scalar has no axes."""

    name = "NumPy"
    is_device = False
    runs_loops = False
    """Whether a Python loop may run as native code on these arrays."""
    compile_template: Callable[[Request, tuple[int, ...]], Launch]
    """The launch of a graph whose extents are symbols, if the back end `takes_symbols`. See `variants.py`."""
    takes_symbols = False

    def __init__(self, compiler: Compiler, on_gpu: bool = False) -> None:
        self.compiler = compiler
        self.on_gpu = on_gpu
        """Whether a GPU runs the kernels, so that plain NumPy may not stand in for them."""

    def of(self, value: Any) -> ArrayBackend | None:
        """The back end of a device array, or else None. FusionError if the target cannot take the array."""
        return None

    def holds(self, value: Any) -> bool:
        return type(value) is np.ndarray

    def describe(self, array: Any) -> tuple[DType, Layout]:
        return array.dtype, Layout(array.shape, array.strides)

    overlap: Callable[..., bool] = staticmethod(np.may_share_memory)

    def is_writeable(self, array: Any) -> bool:
        return array.flags.writeable

    def alias(self, array: Any) -> Any:
        """The same memory, in an array whose shape nobody else can change."""
        return array.view()

    def steps(self, views: tuple[Function, ...], layout: Layout, scalar: bool) -> tuple[Function, ...]:
        """The functions that take an array to a view or an element. `views` are NumPy's, and give `layout`."""
        return (*views, element) if scalar else views

    def copy(self, array: Any) -> Any:
        """A copy with the same strides."""
        if array.dtype.hasobject or not array.size:
            return array
        low, high = Layout(array.shape, array.strides).span(array.itemsize)
        duplicate = np.ndarray(array.shape, array.dtype, np.empty(high - low, np.uint8), -low, array.strides)
        duplicate[...] = array
        return duplicate

    def snapshot(self, array: Any) -> Any:
        """What `restore` needs to put the array's contents back."""
        return array.copy("K")

    def restore(self, array: Any, snapshot: Any, windows: Iterable[Layout] | None = None) -> None:
        """Put back some windows on an array, or all of it."""
        if not array.flags.writeable:
            return
        own, saved = (Layout(each.shape, each.strides) for each in (array, snapshot))
        is_plain = own.is_nested(array.itemsize) and not array.dtype.hasobject
        pairs = [(each, through(each, own, saved) if is_plain else None) for each in windows or () if each.size]
        if windows is None or not all(there for _, there in pairs):
            array[...] = snapshot
            return
        for here, there in pairs:
            assert there
            here.at(array.ctypes.data, array.dtype)[...] = there.at(snapshot.ctypes.data, array.dtype)

    def fetch(self, value: Any) -> Any:
        """A value as NumPy can read it."""
        return value

    def adopt(self, tree: Any) -> Any:
        """The tree, with the NumPy arrays in it moved here."""
        return tree

    def faster_draw(self, method: str, given: dict[str, type]) -> Function | None:
        """A function of a Generator, a size and keywords of these types that draws what a method does, if any."""
        return None

    def stand_in(self, function: Function) -> Function:
        """What does a break's work on these arrays."""
        return function


def element(array: Any) -> Any:
    return array[()]
