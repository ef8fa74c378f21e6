"""The formulas, as a user would write them. Peers run the same code with `np` bound to their own namespace."""

from typing import Any

import numpy as np
from scipy.special import ndtr


def exp(x: Any) -> Any:
    return np.exp(x)


def axpby(x: Any, y: Any, a: Any) -> Any:
    return a * x + 3 * y


def call_overhead(x: Any, y: Any) -> Any:
    return 2 * x + 3 * y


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


def softmax(x: Any) -> Any:
    e = np.exp(x - np.amax(x, axis=-1, keepdims=True))
    return e / np.sum(e, axis=-1, keepdims=True)


def softmax_axis0(x: Any) -> Any:
    e = np.exp(x - np.amax(x, axis=0, keepdims=True))
    return e / np.sum(e, axis=0, keepdims=True)


def cross_entropy(x: Any, labels: Any) -> Any:
    top = np.amax(x, axis=1)
    return np.mean(np.log(np.sum(np.exp(x - top[:, None]), axis=1)) + top - x[np.arange(x.shape[0]), labels])


def cross_entropy_axis0(x: Any, labels: Any) -> Any:
    top = np.amax(x, axis=0)
    return np.mean(np.log(np.sum(np.exp(x - top), axis=0)) + top - x[labels, np.arange(x.shape[1])])


def layer_norm(x: Any, weight: Any, bias: Any) -> Any:
    centred = x - np.mean(x, axis=-1, keepdims=True)
    return centred / np.sqrt(np.mean(centred * centred, axis=-1, keepdims=True) + 1e-5) * weight + bias


def mean_bce(z: Any, target: Any) -> Any:
    return np.mean(np.clip(z, 0, None) - z * target + np.log1p(np.exp(-np.abs(z))))


def column_sums(x: Any) -> Any:
    return np.sum(x, axis=0)


def column_variances(x: Any) -> Any:
    return np.var(x, axis=0, correction=0)


def nearest_centroid(points: Any, centroids: Any) -> Any:
    return np.argmin(np.sum((points[:, None, :] - centroids[None, :, :]) ** 2, axis=-1), axis=1)


def black_scholes(spot: Any, strike: Any, years: Any) -> Any:
    spread = 0.3 * np.sqrt(years)
    d1 = (np.log(spot / strike) + 0.065 * years) / spread
    return spot * ndtr(d1) - strike * np.exp(-0.02 * years) * ndtr(d1 - spread)


def adam(p: Any, g: Any, m: Any, v: Any) -> Any:
    m *= 0.9
    m += 0.1 * g
    v *= 0.999
    v += 0.001 * g * g
    p -= 1e-3 * m / (np.sqrt(v) + 1e-8)
    return p


def srgb(x: Any) -> Any:
    y = np.empty_like(x)
    dark = x <= 0.04045
    y[dark] = x[dark] / 12.92
    y[~dark] = ((x[~dark] + 0.055) / 1.055) ** 2.4
    return y


def srgb_with_where(x: Any) -> Any:
    """For the peers that take no masks, or are slow with them."""
    return np.where(x <= 0.04045, x / 12.92, ((x + 0.055) / 1.055) ** 2.4)


def jacobi(u: Any) -> Any:
    for _ in range(100):
        u[1:-1, 1:-1] = 0.25 * (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:])
    return u
