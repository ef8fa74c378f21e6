"""Five programs on linear algebra, special functions and tables, as scientists write them, at three sizes."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse
from scipy.linalg import solve_triangular
from scipy.special import i0e

from bench.runner.case import Draw, at_sizes

ITERATIONS = 30


def gp_likelihood(x: Any, y: Any) -> Any:
    distance = np.sum((x[:, None, :] - x[None, :, :]) ** 2, axis=-1)
    factor = np.linalg.cholesky(1.3 * np.exp(-0.5 * distance / 0.7**2) + 0.1 * np.eye(len(x)))
    white = solve_triangular(factor, y, lower=True)
    return -0.5 * white @ white - np.sum(np.log(np.diag(factor))) - 0.5 * len(x) * np.log(2 * np.pi)


def whitening(x: Any) -> Any:
    values, vectors = np.linalg.eigh(np.cov(x.T))
    return (x - x.mean(0)) @ ((vectors / np.sqrt(values + 1e-5)) @ vectors.T)


def conjugate_gradients(a: Any, b: Any) -> Any:
    x, r, p, size = 0 * b, b, b, b @ b
    for _ in range(ITERATIONS):
        ap = a @ p
        step = size / (p @ ap)
        x = x + step * p
        r = r - step * ap
        size, previous = r @ r, size
        p = r + size / previous * p
    return x


def rician_likelihood(magnitude: Any, signal: Any) -> Any:
    z = magnitude * signal / 0.25
    return np.sum(np.log(magnitude / 0.25) - (magnitude**2 + signal**2) / 0.5 + np.log(i0e(z)) + z)


def flat_field(image: Any, radii: Any, gains: Any) -> Any:
    y, x = np.mgrid[-1 : 1 : image.shape[0] * 1j, -1 : 1 : image.shape[1] * 1j]
    return image / np.interp(np.sqrt(x * x + y * y), radii, gains)


def _poisson(side: int, draw: Draw) -> list[Any]:
    line = sparse.diags_array([-1.0, 2.0, -1.0], offsets=[-1, 0, 1], shape=(side, side))
    return [sparse.csr_array(sparse.kronsum(line, line)), draw(side * side)]


def _vignetted(rows: int, columns: int, draw: Draw) -> list[Any]:
    radii = 1.5 * np.linspace(0, 1, 200) ** 0.7
    return [draw(rows, columns, low=0), radii, 1 / (1 + radii**2) + draw(200) / 500]


_MAKERS: dict[Any, tuple[str, Any]] = {
    gp_likelihood: ("30x2 300x3 2000x3", lambda n, d, draw: [draw(n, d), draw(n)]),
    whitening: ("100x4 20000x8 200000x64", lambda n, d, draw: [draw(n, d) @ (np.eye(d) + draw(d, d) / d)]),
    conjugate_gradients: ("17 129 701", _poisson),
    rician_likelihood: ("500 100000 5000000", lambda n, draw: [draw(n, low=0.1, high=3), draw(n, low=0, high=3)]),
    flat_field: ("31x37 401x601 3001x4001", _vignetted),
}
CASES = [case for formula, (sizes, make) in _MAKERS.items() for case in at_sizes(formula, "float64", sizes, make)]
