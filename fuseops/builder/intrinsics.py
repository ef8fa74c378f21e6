"""Intrinsics: operations that the graph has and NumPy lacks. Each is plain NumPy here, and has a rule."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray


def positions(like: NDArray[Any], axis: int, dtype: DTypeLike) -> NDArray[Any]:
    """0, 1, 2, ... along one axis of `like`, in a shape that broadcasts against it. A kernel reads no memory for it."""
    shape = [1] * like.ndim
    shape[axis] = like.shape[axis]
    return np.arange(like.shape[axis], dtype=dtype).reshape(shape)


def next_key(rng: np.random.Generator) -> int:
    """53 random bits. No other way to draw from every kind of generator is as quick."""
    return int(rng.random() * 2**53)


def draw_key(rng: np.random.Generator) -> Any:
    """The next key, as a uint64. In a trace this is no break."""
    return np.uint64(next_key(rng))


def round_number() -> Any:
    """As a uint32, the round of the scan whose step this is. Outside a scan it is 0."""
    return np.uint32(0)


def is_for_gpu(x: NDArray[Any]) -> bool:
    """Whether work on `x` is being traced for a GPU."""
    return False


def held_constant(x: NDArray[Any]) -> NDArray[Any]:
    """`x`, through which no gradient flows."""
    return x


def with_gradient(rule: Callable[..., tuple[Any, ...]], value: NDArray[Any], *operands: object) -> NDArray[Any]:
    """`value`, whose gradient is not derived from how it was computed.

    `rule(gradient, value, *operands)` gives those of the first operands. The others must follow from these, or be
    constant.
    """
    return value


def defer_check(faults: NDArray[np.bool_], raise_error: Callable[..., object], *args: object) -> None:
    """Call `raise_error(*args)`, which raises, if any of `faults` is true. In a trace this is no break."""
    if np.any(faults):
        raise_error(*args)
