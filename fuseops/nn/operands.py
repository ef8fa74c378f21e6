"""What all the operations share: how one is declared, and the checks on its arrays."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, NDArray

from fuseops.builder.intrinsics import defer_check
from fuseops.fused import Fused, Parameters, fuse
from fuseops.scalar.half import is_float

Array: TypeAlias = NDArray[Any]
Axes: TypeAlias = int | tuple[int, ...]
Result = TypeVar("Result")


def operation(function: Callable[Parameters, Result]) -> Fused[Parameters, Result]:
    """`fuse`, deaf to `np.errstate`: the formulas overflow and divide by zero in values that they discard."""
    return fuse(np.errstate(all="ignore")(function))


def _raise_error(labels: Array, faults: Array, classes: int) -> None:
    row = np.argwhere(faults)[0].tolist()
    raise IndexError(f"label {labels[tuple(row)]}, at {row}, is out of range for {classes} classes")


def check_labels(labels: Array, classes: int, counted: Array | None = None) -> None:
    """The labels that are `counted` must be in range."""
    if labels.dtype.kind not in "iu":
        raise TypeError(f"labels must be integers, not {labels.dtype}")
    faults = (labels < 0) | (labels >= classes)
    faults = faults if counted is None else faults & counted
    defer_check(faults, _raise_error, labels, faults, classes)


def plain(name: str, x: ArrayLike) -> Array:
    """`x` as an array. Errors call it by `name`."""
    if isinstance(x, np.ma.MaskedArray):
        raise TypeError(f"{name} is a masked array, whose mask would be lost: fill it first")
    if type(x).__module__.startswith("dask.array._array_expr."):
        raise TypeError(f"{name} is a Dask array, and nn takes none under array.query-planning: compute it first")
    return x if is_dask_array(x) else np.asarray(x)  # type: ignore[return-value]


def ranked(name: str, x: ArrayLike, axes: str) -> Array:
    """`x` as an array that has an axis for each of some names."""
    array = np.asarray(plain(name, x))
    if array.ndim != axes.count(",") + 1:
        raise ValueError(f"{name} must have the axes ({axes}), not shape {array.shape}")
    return array


def shaped(name: str, x: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = np.asarray(plain(name, x))
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, not {array.shape}")
    return array


def is_dask_array(x: Any) -> bool:
    """A Dask array takes the formulas as they are, and stays lazy."""
    return type(x).__module__ == "dask.array.core"


def real(name: str, x: ArrayLike, beside: Array | None = None) -> Array:
    """`x` in the dtype that it is computed in. That is float32 for float16, and float64 for integers.

    Integers and lists that go `beside` another array take its dtype instead, so that they do not widen the result.
    """
    array = plain(name, x)
    if array.dtype.kind not in "biu" and not is_float(array.dtype):
        raise TypeError(f"{name} must hold real numbers, not {array.dtype}")
    if beside is not None and not _floats(x):
        return array.astype(beside.dtype, copy=False)
    return array.astype(np.promote_types(array.dtype, np.float32) if is_float(array.dtype) else float, copy=False)


def like(result: Array, *inputs: Any) -> Array:
    """The result in float16 or in bfloat16, if all the float arrays among the inputs are."""
    dtypes = {dtype.newbyteorder("=") for dtype in _floats(*inputs)}
    return result.astype(dtypes.pop()) if [dtype.itemsize for dtype in dtypes] == [2] else result


def _floats(*inputs: Any) -> list[np.dtype[Any]]:
    return [x.dtype for x in inputs if isinstance(getattr(x, "dtype", None), np.dtype) and is_float(x.dtype)]


def axes_of(x: Array, axis: Axes) -> tuple[int, ...]:
    if not x.ndim:
        raise ValueError("the input must have at least one axis, but it is a scalar")
    return normalize_axis_tuple(axis, x.ndim)


def along(name: str, vector: ArrayLike, x: Array, axes: tuple[int, ...]) -> Array:
    """A weight or a bias, shaped to broadcast against `x` along `axes`."""
    array, shape = real(name, vector, x), tuple(x.shape[axis] for axis in sorted(axes))
    if array.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, like that axis of the input, not {array.shape}")
    return array.reshape([extent if axis in axes else 1 for axis, extent in enumerate(x.shape)])
