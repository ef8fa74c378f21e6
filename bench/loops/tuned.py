"""The ten programs with which the loop compiler was built."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from bench.runner.programs import Array, program


@program(lambda rng: (*rng.random((3, 100_000)), rng.random(100_000) + 3))
def tridiagonal(a: Array, c: Array, d: Array, b: Array) -> Array:
    n, b, x = len(d), b.copy(), d.copy()
    for i in range(1, n):
        w = a[i] / b[i - 1]
        b[i] -= w * c[i - 1]
        x[i] -= w * x[i - 1]
    x[-1] /= b[-1]
    for i in range(n - 2, -1, -1):
        x[i] = (x[i] - c[i] * x[i + 1]) / b[i]
    return x


@program(lambda rng: tuple(rng.integers(0, 4, (2, 500), np.uint8)))
def edit_distance(a: Array, b: Array) -> Any:
    table = np.zeros((len(a) + 1, len(b) + 1), np.int64)
    table[:, 0], table[0, :] = np.arange(len(a) + 1), np.arange(len(b) + 1)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            cost = 0 if a[i - 1] == b[j - 1] else 1
            table[i, j] = min(table[i - 1, j] + 1, table[i, j - 1] + 1, table[i - 1, j - 1] + cost)
    return table[-1, -1]


@program(lambda rng: (rng.integers(0, 256, 100_000, np.uint8),))
def crc32(data: Array) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= int(byte)
        for _ in range(8):
            crc = (crc >> 1) ^ 0xEDB88320 if crc & 1 else crc >> 1
    return crc ^ 0xFFFFFFFF


@program(lambda rng: (rng.random((200, 200)), 10))
def gauss_seidel(u: Array, sweeps: int) -> Array:
    u = u.copy()
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            for j in range(1, u.shape[1] - 1):
                u[i, j] = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + u[i, j - 1])
    return u


@program(lambda rng: (np.linspace(-2, 1, 200), np.linspace(-1.2, 1.2, 150), 100))
def mandelbrot(xs: Array, ys: Array, limit: int) -> Array:
    counts = np.zeros((len(ys), len(xs)), np.int64)
    for i, b in enumerate(ys):
        for j, a in enumerate(xs):
            x, y, n = 0.0, 0.0, 0
            while x * x + y * y < 4 and n < limit:
                x, y, n = x * x - y * y + a, 2 * x * y + b, n + 1
            counts[i, j] = n
    return counts


@program(lambda rng: (rng, 100_000, 1.5), own_draws=("jax.jit",))
def metropolis(rng: np.random.Generator, n: int, beta: float) -> Array:
    chain, x = np.empty(n), 0.0
    for i in range(n):
        trial = x + rng.normal(0.0, 0.8)
        if rng.random() < math.exp(-beta * ((trial**2 - 1) ** 2 - (x**2 - 1) ** 2)):
            x = trial
        chain[i] = x
    return chain


@program(lambda rng: (rng.random((200, 200)) + 200 * np.eye(200),))
def lu(a: Array) -> Array:
    a = a.copy()
    for k in range(len(a) - 1):
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return a


def _sparse_matrix(rng: np.random.Generator) -> tuple[Array, ...]:
    starts = np.concatenate([[0], np.cumsum(rng.integers(5, 40, 20_000))])
    return starts, rng.integers(0, 20_000, starts[-1]), rng.random(starts[-1]), rng.random(20_000)


@program(_sparse_matrix)
def sparse_rows(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    y = np.empty(len(starts) - 1)
    for i in range(len(y)):
        y[i] = values[starts[i] : starts[i + 1]] @ x[columns[starts[i] : starts[i + 1]]]
    return y


@program(lambda rng: (rng.random((64, 64)), 5000))
def heat(u: Array, steps: int) -> Array:
    u = u.copy()
    for _ in range(steps):
        u[1:-1, 1:-1] += 0.2 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1])
    return u


@program(lambda rng: (rng.random((100, 100)), 1e-3))
def jacobi(u: Array, tolerance: float) -> Array:
    change = np.inf
    while change > tolerance:
        new = u.copy()
        new[1:-1, 1:-1] = 0.25 * (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2])
        change = np.abs(new - u).max()
        u = new
    return u
