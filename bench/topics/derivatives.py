"""Six derivatives and batches, as a user of NumPy alone works them out by hand."""

from __future__ import annotations

from typing import Any

import numpy as np

from bench.runner.case import at_sizes

STEPS, STEP = 200, 0.001


def example_gradients(w: Any, x: Any, y: Any) -> Any:
    """That of the logistic loss, for each example."""
    return (-y / (1 + np.exp(y * (x @ w))))[:, None] * x


def tall_jacobian(p: Any, t: Any) -> Any:
    """That of a damped oscillation, in its four parameters."""
    envelope, angle = np.exp(-p[1] * t), p[2] * t + p[3]
    even, odd = envelope * np.cos(angle), -p[0] * envelope * np.sin(angle)
    return np.stack([even, -p[0] * t * even, t * odd, odd], 1)


def small_jacobian(y: Any) -> Any:
    """That of the Lorenz system."""
    return np.array([[-10, 10, 0], [28 - y[2], -1, -y[0]], [y[1], y[0], -3]])


def logistic_hessian(w: Any, x: Any, y: Any) -> Any:
    chance = 1 / (1 + np.exp(y * (x @ w)))
    return (x.T * (chance * (1 - chance) * y * y)) @ x


def hessian_product(x: Any, v: Any) -> Any:
    """That of Rosenbrock's function."""
    product = np.zeros_like(x)
    product[:-1] = (1200 * x[:-1] ** 2 - 400 * x[1:] + 2) * v[:-1] - 400 * x[:-1] * v[1:]
    product[1:] += 200 * v[1:] - 400 * x[:-1] * v[:-1]
    return product


def ensemble(states: Any) -> Any:
    """Euler's method on the Lorenz system, from many starting points."""
    x, y, z = states.T.copy()
    for _ in range(STEPS):
        x, y, z = x + STEP * (10 * (y - x)), y + STEP * (x * (28 - z) - y), z + STEP * (x * y - 3 * z)
    return np.stack([x, y, z], 1)


def _examples(count: int, features: int, draw: Any) -> list[Any]:
    return [draw(features) / features, draw(count, features), np.sign(draw(count))]


_MAKERS: dict[Any, tuple[str, Any]] = {
    example_gradients: ("20000x64", _examples),
    tall_jacobian: ("200000", lambda n, draw: [draw(4, low=0.5), draw(n, low=0, high=6)]),
    small_jacobian: ("3", lambda n, draw: [draw(n)]),
    logistic_hessian: ("5000x32", _examples),
    hessian_product: ("200000", lambda n, draw: [draw(n), draw(n)]),
    ensemble: ("4000", lambda n, draw: [draw(n, 3)]),
}
CASES = [case for formula, (size, make) in _MAKERS.items() for case in at_sizes(formula, "float64", size, make)]
