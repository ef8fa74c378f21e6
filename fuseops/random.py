"""Random numbers that are made inside kernels, by Threefry-2x32.

Each call draws one key from a `np.random.Generator`. An element's bits depend on that key and on its position alone, so
not on fusion, on the number of threads, or on the target.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, DTypeLike, NDArray

from fuseops.builder.intrinsics import defer_check, draw_key, round_number
from fuseops.fused import AlwaysFused, Parameters
from fuseops.scalar.special import NDTR, NDTRI
from fuseops.scalar.threefry import WORDS

__all__ = ["bernoulli", "normal", "truncated_normal", "uniform"]

Array = NDArray[Any]
Shape = int | tuple[int, ...]


def _operation(function: Callable[Parameters, Array]) -> AlwaysFused[Parameters, Array]:
    """Fused even for a few elements, so that a seed always gives the same bits."""
    return AlwaysFused(np.errstate(all="ignore")(function), "auto", False, True)


def _words(rng: np.random.Generator, shape: Shape) -> tuple[Array, Array]:
    """Two uint32 for each element. The counter is the element's position in C order, and the round of a scan."""
    if not isinstance(rng, np.random.Generator):
        raise TypeError(f"rng must be a np.random.Generator, as np.random.default_rng gives, not {type(rng).__name__}")
    shape = np.empty(shape, bool).shape  # checked, and as a tuple
    size = math.prod(shape)
    key = draw_key(rng)
    position: Any = np.arange(size, dtype=np.int32 if size < 2**31 else np.int64).reshape(shape)
    high = round_number()
    if size > 2**32:
        high = high * np.uint32(-(-size // 2**32)) + (position >> 32).astype(np.uint32)
    args = key.astype(np.uint32), (key >> 32).astype(np.uint32), position.astype(np.uint32), high
    return WORDS[0](*args), WORDS[1](*args)


def _real(dtype: DTypeLike) -> np.dtype[Any]:
    if np.dtype(dtype) not in (np.float32, np.float64):
        raise TypeError(f"dtype must be float32 or float64, not {np.dtype(dtype)}")
    return np.dtype(dtype)


def _fraction(first: Array, second: Array, dtype: np.dtype[Any]) -> Array:
    """A multiple of 2^-24 or of 2^-53 in [0, 1)."""
    if dtype == np.float32:
        return (first >> 8).astype(np.int32).astype(dtype) * 2**-24
    return (first >> 5).astype(np.int32) * 2**-27 + (second >> 6).astype(np.int32) * 2**-53


def _parameter(name: str, value: Any, like: Array, dtype: DTypeLike | None = None) -> Any:
    """A parameter of a distribution, in the dtype of the result `like`, to whose shape it must broadcast."""
    if type(value) in (int, float):
        return float(value)
    if value is None:
        raise TypeError(f"{name} must be a number or an array, not None")
    array = np.asarray(value, like.dtype if dtype is None else dtype)
    if np.broadcast_shapes(array.shape, like.shape) != like.shape:
        raise ValueError(f"{name} has shape {array.shape}, which does not broadcast to {like.shape}")
    return array


def _refuse(message: str) -> None:
    raise ValueError(message)


def _require(holds: Any, message: str) -> None:
    """Raise ValueError unless a bool, or every element of an array, is true."""
    if not isinstance(holds, bool):
        defer_check(~holds, _refuse, message)
    elif not holds:
        _refuse(message)


@_operation
def uniform(
    rng: np.random.Generator, shape: Shape, low: ArrayLike = 0.0, high: ArrayLike = 1.0, dtype: DTypeLike = np.float64
) -> Array:
    """Uniform from `low` up to `high`, which only rounding can reach."""
    u = _fraction(*_words(rng, shape), _real(dtype))
    start = _parameter("low", low, u)
    return start + (_parameter("high", high, u) - start) * u


@_operation
def normal(
    rng: np.random.Generator, shape: Shape, loc: ArrayLike = 0.0, scale: ArrayLike = 1.0, dtype: DTypeLike = np.float64
) -> Array:
    """Normal, by inverting the distribution function. The tails reach 6.3 deviations in float32, and 9 in float64."""
    dtype = _real(dtype)
    first, second = _words(rng, shape)
    # The top bit is the sign. The others pick the middle of an interval in (0, 1/2), where the inverse is accurate.
    rest = (first & 0x7FFFFFFF).astype(np.int32).astype(dtype)
    below = 0.5 if dtype == np.float32 else ((second >> 1).astype(np.int32) + 0.5) * 2**-31
    z = NDTRI((rest + below) * 2**-32)
    spread = _parameter("scale", scale, z)
    _require(spread >= 0, "scale must not be negative")
    return _parameter("loc", loc, z) + spread * np.where(first >= 0x80000000, -z, z)


@_operation
def truncated_normal(
    rng: np.random.Generator,
    shape: Shape,
    lower: ArrayLike = -2.0,
    upper: ArrayLike = 2.0,
    loc: ArrayLike = 0.0,
    scale: ArrayLike = 1.0,
    dtype: DTypeLike = np.float64,
) -> Array:
    """`loc + scale * z`, for a standard normal `z` that lies between `lower` and `upper`."""
    u = _fraction(*_words(rng, shape), _real(dtype))
    a, b, spread = _parameter("lower", lower, u), _parameter("upper", upper, u), _parameter("scale", scale, u)
    _require(a < b, "lower must be less than upper")
    _require(spread >= 0, "scale must not be negative")
    a, b = (np.full(np.shape(bound), bound, u.dtype) for bound in (a, b))
    sign = np.where(a + b > 0, -1, 1).astype(u.dtype)  # the distribution function is accurate on its left
    start, stop = NDTR(sign * a), NDTR(sign * b)
    _require(np.maximum(start, stop) >= np.finfo(u.dtype).tiny, "the bounds are too far out for this dtype")
    half = np.finfo(u.dtype).epsneg / 2  # half a step of `u`, which keeps `p` off the bounds
    p = np.minimum(start * ((1 - u) - half) + stop * (u + half), 1 - 2 * half)
    return _parameter("loc", loc, u) + spread * np.clip(sign * NDTRI(p), a, b)


@_operation
def bernoulli(rng: np.random.Generator, shape: Shape, p: ArrayLike = 0.5) -> Array:
    """True with probability `p`, rounded to a multiple of 2^-31."""
    first, _ = _words(rng, shape)
    chance = _parameter("p", p, first, np.float32 if getattr(p, "dtype", None) == np.float32 else np.float64)
    _require((chance >= 0) & (chance <= 1), "p must be from 0 to 1")
    scaled = chance * 2**31
    return first >> 1 < (round(scaled) if type(scaled) is float else np.rint(scaled).astype(np.uint32))
