"""The record that says all that the compiler needs to know about one library operation."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol, TypeAlias

import numpy as np
from numpy.typing import NDArray

from fuseops.graph.layout import Layout, Shape
from fuseops.scalar.value import DType

Array: TypeAlias = NDArray[Any]
"""An ndarray, or a proxy that stands for one."""

Routine: TypeAlias = Callable[..., object]
"""Takes a call's operands, and then an array to fill for each of its results."""


class ArrayType(NamedTuple):
    """What is known of an array before it exists."""

    dtype: DType
    layout: Layout


class DeviceLibrary(Protocol):
    """What a library of device arrays does for the primitives. Each method fills its last arguments."""

    def matmul(self, a: object, b: object, out: object, /) -> None: ...

    def solve(self, a: object, b: object, out: object, /) -> None: ...

    def add_at(self, array: Any, index: tuple[Any, ...], value: Any, /) -> None: ...

    def compute(self, name: str, operands: Sequence[object], /) -> Any:
        """Like `apply`, but it returns the result."""

    def apply(self, name: str, operands: Sequence[object], results: Sequence[object], /) -> None:
        """Call what the library has for the NumPy function of this dotted name."""


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Primitive:
    """An operation that a plan leaves to a library. Calling it on arrays computes it, and on proxies records it."""

    name: str
    numpy: Callable[..., Array | tuple[Array, ...]]
    """Its definition. That gives the results' dtypes, and the interpreter's values."""
    shapes: Callable[..., tuple[Shape, ...]]
    """From the operands' shapes to the results'. It raises ValueError for shapes that do not fit."""
    fails_with: type[Exception] | None
    """What it raises for some values, such as a singular matrix. The launch then refuses, and NumPy raises it again."""
    cotangents: tuple[Callable[..., Array], ...]
    """For each operand, a NumPy function of the result's cotangent, the result, and the operands.

    With several results, the first two arguments are tuples.
    """
    batched: Callable[..., Array | tuple[Array, ...]]
    """A NumPy function that does a batch of calls. Each operand and result has one more axis, the first."""
    on_cpu: Callable[..., Routine]
    """From the ArrayType of each operand and result, to the routine for NumPy's arrays."""
    on_gpu: Callable[..., None]
    """Takes a DeviceLibrary, and then what a routine does."""
    results: int = 1

    def __repr__(self) -> str:
        return f"<Primitive {self.name}>"

    def __call__(self, *operands: Array) -> Any:
        for operand in operands:
            if record := getattr(type(operand), "__scalar_op__", None):
                return record(operand, self, operands)
        return self.numpy(*operands)

    def result_types(self, *operands: ArrayType) -> list[ArrayType]:
        """The type of each result, in C order. It raises what NumPy does for operands that do not fit."""
        shapes = self.shapes(*(layout.shape for _, layout in operands))
        samples = self.numpy(*(np.ones((1,) * len(layout.shape), dtype) for dtype, layout in operands))
        dtypes = [each.dtype for each in (samples if isinstance(samples, tuple) else [samples])]
        return [ArrayType(x, Layout.dense(shape, x.itemsize)) for x, shape in zip(dtypes, shapes, strict=True)]

    def reporting_failure(self, routine: Routine) -> Routine:
        """The routine, which gives False in place of raising `fails_with`."""
        if (failure := self.fails_with) is None:
            return routine

        def attempt(*arguments: object) -> object:
            try:
                return routine(*arguments)
            except failure:
                return False

        return attempt


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Stacked(Primitive):
    """A primitive that works on each item of a stack apart. Its operands and results begin with the stack's axes."""

    core: int
    """How many axes an item of the first operand has."""
    suits_any_thread: Callable[[], bool] = lambda: True
    """Whether another thread would now do just what this one does."""


class NoBatchingRuleError(Exception):
    """Some operation cannot be done for a whole batch at once."""


def no_cotangent(*args: Array) -> Array:
    """Stands in `cotangents` for an operand that holds integers, or that only gives a shape."""
    raise AssertionError("no gradient flows to this operand")


def copying(function: Callable[..., Array | tuple[Array, ...]], results: int = 1) -> Callable[..., Routine]:
    """The `on_cpu` of a primitive whose NumPy function has no `out=`."""

    def routine(*arrays: Array) -> None:
        values = function(*arrays[:-results])
        for out, value in zip(arrays[-results:], values if isinstance(values, tuple) else [values], strict=True):
            out[...] = value

    return lambda *types: routine


def one_by_one(primitive: Primitive, *stacks: Array) -> Array | tuple[Array, ...]:
    """The `batched` of a primitive whose library takes no stacks. A graph repeats such a call in a scan instead."""
    if hasattr(type(stacks[0]), "__scalar_op__"):
        raise NoBatchingRuleError
    results = list(map(primitive, *stacks))
    return tuple(map(np.stack, zip(*results, strict=True))) if primitive.results > 1 else np.stack(results)


def in_library(name: str, results: int = 1, *options: object) -> Callable[..., None]:
    """The `on_gpu` of a primitive that the device libraries have under the dotted name of a NumPy function.

    That function gets the `options` after the operands.
    """

    def routine(library: DeviceLibrary, *arrays: object) -> None:
        library.apply(name, (*arrays[:-results], *options), arrays[-results:])

    return routine
