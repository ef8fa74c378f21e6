"""A short program for each feature beyond formulas, with the peers' versions where NumPy's text will not do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from bench.formulas.builtin import Operators
from bench.runner.case import Case, Draw, at_sizes

STEPS, BINS = 80, 64


def running_sum(x: Any) -> Any:
    return np.cumsum(x, 0)


def moving_moments(x: Any, mean: Any, rate: Any) -> Any:
    """State that each call updates in place."""
    mean += rate / 16 * (x * x - mean)
    return mean


def impedance(resistance: Any, frequency: Any) -> Any:
    branch = resistance + 0.3j * frequency
    return np.abs(1 / (1 / branch + 0.2j * frequency))


def low_pass(x: Any, gain: Any) -> Any:
    return np.fft.irfft(np.fft.rfft(x * x) * gain)


def median_deviation(x: Any) -> Any:
    return np.median(np.abs(x - 0.5), axis=1)


def energy_spectrum(x: Any, y: Any) -> Any:
    return np.histogram(x * x + y * y, BINS, (0, 8))[0].astype(np.float32)


def stacked_solve(a: Any, diagonal: Any, b: Any) -> Any:
    return np.linalg.solve(a * a + diagonal, b)


def two_layers(x: Any, first: Any, second: Any) -> Any:
    return np.tanh(x @ first + 0.1) @ second


def example_gradients(x: Any, w: Any) -> Any:
    """The gradient of `_loss` in `w` for each row of `x`, by hand. The libraries that have transforms derive it."""
    y = np.tanh(np.sum(x * w, axis=1, keepdims=True))
    return 2 * y * (1 - y * y) * x


def _loss(namespace: Any) -> Callable[..., Any]:
    return lambda x, w: namespace.tanh((x * w).sum()) ** 2


def pendulums(angle: Any, speed: Any) -> Any:
    """A loop over time steps."""
    for _ in range(STEPS):
        speed = speed - 0.01 * np.sin(angle)
        angle = angle + 0.01 * speed
    return angle


def of_fuseops() -> Operators:
    import fuseops

    return {example_gradients: fuseops.vmap(fuseops.grad(_loss(np), 1), (0, None))}


def of_jax() -> Operators:
    import jax
    import jax.numpy as jnp

    def swing(_: Any, state: Any) -> Any:
        speed = state[1] - 0.01 * jnp.sin(state[0])
        return state[0] + 0.01 * speed, speed

    return {
        example_gradients: jax.vmap(jax.grad(_loss(jnp), 1), (0, None)),
        pendulums: lambda *state: jax.lax.fori_loop(0, STEPS, swing, state, unroll=True)[0],
    }


def of_torch() -> Operators:
    import torch

    return {
        median_deviation: lambda x: (x - 0.5).abs().median(1).values,
        energy_spectrum: lambda x, y: torch.histc(x * x + y * y, BINS, 0, 8),
        example_gradients: torch.func.vmap(torch.func.grad(_loss(torch), 1), (0, None)),
    }


def _pair(n: int, draw: Draw) -> list[Any]:
    return [draw(n, low=0.1), draw(n, low=0.1)]


def _systems(count: int, side: int, draw: Draw) -> list[Any]:
    return [draw(count, side, side), 8 * side * np.eye(side, dtype=np.float32), draw(count, side, 1)]


def _layers(rows: int, width: int, hidden: int, draw: Draw) -> list[Any]:
    return [draw(rows, width), draw(width, hidden) / width, draw(hidden, 16)]


def _sized(formula: Callable[..., Any], sizes: str, make: Callable[..., list[Any]], **more: Any) -> list[Case]:
    is_map = formula is impedance  # which is all that `cupy.fuse` takes
    return at_sizes(formula, "float32", sizes, make, reduces=not is_map, **more)


_PAIRS = [
    # Whole numbers, since NumPy's own sum of so many others is too far from the truth to check against.
    _sized(running_sum, "5000 33554432", lambda n, draw: [np.round(draw(n))]),
    _sized(moving_moments, "1000 33554432", _pair, takes_scalar=True),
    _sized(impedance, "1000 16777216", _pair),
    _sized(low_pass, "4x64 16384x1024", lambda rows, n, draw: [draw(rows, n), draw(n // 2 + 1)]),
    _sized(median_deviation, "8x101 8192x1001", lambda rows, n, draw: [draw(rows, n)]),
    _sized(energy_spectrum, "1000 16777216", lambda n, draw: [np.round(draw(n) * 64) / 64 for _ in "xy"]),
    _sized(stacked_solve, "16x4 65536x8", _systems),
    _sized(two_layers, "64x24x48 65536x256x512", _layers),
    _sized(example_gradients, "16x24 32768x512", lambda rows, n, draw: [draw(rows, n), draw(n) / n]),
    _sized(pendulums, "100 1048576", _pair),
]
SMALL, LARGE = ([pair[size] for pair in _PAIRS] for size in (0, 1))
WITH_LIBRARY_CALLS = (low_pass, median_deviation, energy_spectrum, stacked_solve, two_layers)
"""Numba's device arrays cannot run these."""
