"""The formulas, as a user would write them. Peers run the same code with `np` bound to their own namespace."""

from typing import Any

import numpy as np


def exp(x: Any) -> Any:
    return np.exp(x)


def axpby(x: Any, y: Any, a: Any) -> Any:
    return a * x + 3 * y


def gelu(x: Any) -> Any:
    return 0.5 * x * (1 + np.tanh(0.7978845608028654 * (x + 0.044715 * x**3)))


def haversine(lat1: Any, lon1: Any, lat2: Any, lon2: Any) -> Any:
    h = np.sin((lat2 - lat1) / 2) ** 2 + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 12742 * np.arcsin(np.sqrt(h))


def polynomial(x: Any) -> Any:
    high = (((0.1 * x - 0.2) * x + 0.3) * x - 0.4) * x + 0.5
    return ((((high * x - 0.6) * x + 0.7) * x - 0.8) * x + 0.9) * x - 1.1


def transposed(a: Any, b: Any) -> Any:
    return (a + b).T * np.exp(b**a).T


def outer(u: Any, v: Any, m: Any) -> Any:
    return u[:, None] * v[None, :] + m


def stencil(u: Any) -> Any:
    return u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] - 4 * u[1:-1, 1:-1]


def collatz(n: Any) -> Any:
    return np.where(n % 2 == 0, n // 2, 3 * n + 1)
