"""Linear algebra, with each product in the loop that consumes it."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import prange

from bench.runner.programs import Array, exact


@exact
def pagerank(links: Any, damping: float, tolerance: float) -> Array:
    data, indices, starts = links
    n = len(starts) - 1
    degree, rank, given = np.zeros(n), np.full(n, 1 / n), np.empty(n)
    for k in range(len(data)):
        degree[indices[k]] += data[k]
    for _ in range(200):
        lost = error = 0.0
        for i in range(n):
            given[i] = rank[i] / degree[i]
            lost += rank[i] if degree[i] == 0 else 0.0
        for i in prange(n):
            total = lost / n
            for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
                total += data[k] * given[indices[k]]
            new = damping * total + (1 - damping) / n
            error += abs(new - rank[i])
            rank[i] = new
        if error < tolerance:
            break
    return rank


@exact
def _products(a: Any, x: Array, out: Array, other: Array) -> tuple[float, float]:
    """Stores `a @ x`, and gives its dot products with `other` and with itself."""
    (data, indices, starts), first, second = a, 0.0, 0.0
    for i in prange(len(x)):
        total = 0.0
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += data[k] * x[indices[k]]
        out[i] = total
        first += total * other[i]
        second += total * total
    return first, second


def bicgstab(a: Any, b: Array, tolerance: float) -> Array:
    (data, indices, starts), n = a, len(b)
    inverse, x, p, v, y, z, t = np.zeros((7, n))
    for i in range(n):
        for k in range(starts[i], starts[i + 1]):
            if indices[k] == i:
                inverse[i] = 1 / data[k]
    r, size = b.copy(), np.sum(b * b)
    rho, limit, beta, omega = size, tolerance**2 * size, 0.0, 1.0
    while size > limit:
        for i in range(n):
            p[i] = r[i] + beta * (p[i] - omega * v[i])
            y[i] = inverse[i] * p[i]
        alpha = rho / _products(a, y, v, b)[0]
        for i in range(n):
            r[i] -= alpha * v[i]
            z[i] = inverse[i] * r[i]
        along, square = _products(a, z, t, r)
        omega, previous, rho, size = along / square, rho, 0.0, 0.0
        for i in range(n):
            x[i] += alpha * y[i] + omega * z[i]
            r[i] -= omega * t[i]
            rho, size = rho + b[i] * r[i], size + r[i] * r[i]
        beta = rho / previous * alpha / omega
    return x


def _rows(u: Array, f: Array, h2: float, keep: float, weight: float, out: Array, low: int, high: int) -> None:
    for i in range(low, high):
        above, row, below, source, target = u[i], u[i + 1], u[i + 2], f[i + 1], out[i + 1]
        for j in range(len(u) - 2):
            r = source[j + 1] + (above[j + 1] + below[j + 1] + row[j] + row[j + 2] - 4 * row[j + 1]) / h2
            target[j + 1] = keep * row[j + 1] + weight * r


def _relax(u: Array, f: Array, h2: float, keep: float, weight: float, out: Array) -> None:
    """Stores `keep * u + weight * residual`. Only a large grid is worth threads."""
    n = len(u) - 2
    if n < 200:
        _rows(u, f, h2, keep, weight, out, 0, n)
    else:
        for part in prange(8):
            _rows(u, f, h2, keep, weight, out, n * part // 8, n * (part + 1) // 8)


def _smooth(u: Array, f: Array, spare: Array) -> None:
    h2 = 1 / (len(u) - 1) ** 2
    _relax(u, f, h2, 1.0, 0.2 * h2, spare)
    _relax(spare, f, h2, 1.0, 0.2 * h2, u)


def multigrid(f: Array, cycles: int) -> Array:
    levels, line = [(np.zeros(f.shape), f, np.zeros(f.shape))], np.empty(len(f))
    while len(levels[-1][0]) > 3:
        shape = len(levels[-1][0]) // 2 + 1, len(levels[-1][0]) // 2 + 1
        levels.append((np.zeros(shape), np.zeros(shape), np.zeros(shape)))
    for _ in range(cycles):
        for level, (u, source, r) in enumerate(levels):
            _smooth(u, source, r)
            if len(u) > 3:
                _relax(u, source, 1 / (len(u) - 1) ** 2, 0.0, 1.0, r)
                error, coarse, _ = levels[level + 1]
                error[:] = 0
                for i in range(len(coarse) - 2):
                    for j in range(len(u)):
                        line[j] = r[2 * i + 1, j] + 2 * r[2 * i + 2, j] + r[2 * i + 3, j]
                    for j in range(len(coarse) - 2):
                        coarse[i + 1, j + 1] = (line[2 * j + 1] + 2 * line[2 * j + 2] + line[2 * j + 3]) / 16
        for level in range(len(levels) - 1, -1, -1):
            u, source, r = levels[level]
            if len(u) > 3:
                error = levels[level + 1][0]
                for i in range(1, len(u) - 1):
                    low, high, row = error[i // 2], error[(i + 1) // 2], u[i]
                    for j in range(len(error) - 1):
                        row[2 * j] += 0.5 * (low[j] + high[j])
                        row[2 * j + 1] += 0.25 * (low[j] + high[j] + low[j + 1] + high[j + 1])
            _smooth(u, source, r)
    return levels[0][0]


def finite_elements(nodes: Array, triangles: Array) -> Array:
    stiffness, load = np.zeros((len(nodes), len(nodes))), np.zeros(len(nodes))
    for triangle in triangles:
        (x0, y0), (x1, y1), (x2, y2) = nodes[triangle[0]], nodes[triangle[1]], nodes[triangle[2]]
        gx, gy = (y1 - y2, y2 - y0, y0 - y1), (x2 - x1, x0 - x2, x1 - x0)
        area = 0.5 * abs(gy[2] * gx[1] - gy[1] * gx[2])
        for a in range(3):
            for b in range(3):
                entry = (gx[a] * gx[b] + gy[a] * gy[b]) / (4 * area) + (a == b) * area / 3
                stiffness[triangle[a], triangle[b]] += entry
            load[triangle[a]] += area / 3 * math.sin((x0 + x1 + x2) / 3)
    return np.linalg.solve(stiffness.T, load)


def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def householder(a: Array, b: Array) -> Array:
    """On the transpose, so that a column is contiguous, with `b` as a last column."""
    n, r = a.shape[1], np.empty((a.shape[1] + 1, len(a)))
    r[:n], r[n] = a.T, b
    for k in range(n):
        v = r[k, k:]
        diagonal = -math.copysign(math.sqrt(_dot(v, v)), v[0])
        v[0] -= diagonal
        scale = 2 / _dot(v, v)
        for j in prange(k + 1, n + 1):
            column = r[j, k:]
            along = scale * _dot(v, column)
            for i in range(len(v)):
                column[i] -= along * v[i]
        v[0] = diagonal
    x = r[n, :n].copy()
    for k in range(n - 1, -1, -1):
        x[k] /= r[k, k]
        for i in range(k):
            x[i] -= x[k] * r[k, i]
    return x


def lanczos(h: Array, start: Array, steps: int) -> Array:
    """Real and imaginary parts are kept apart, so that the loops vectorise."""
    n, h_real, h_imag = len(start), h.real.copy(), -h.imag
    real, imag, tridiagonal = np.empty((steps + 1, n)), np.empty((steps + 1, n)), np.zeros((steps + 1, steps + 1))
    real[0], imag[0] = start.real / np.linalg.norm(start), start.imag / np.linalg.norm(start)
    for step in range(steps):
        x, y = real[step + 1], imag[step + 1]
        for i in prange(n):
            x[i], y[i] = _inner(h_real[i], h_imag[i], real[step], imag[step])
        tridiagonal[step, step] = _inner(real[step], imag[step], x, y)[0]
        for k in range(step + 1):
            a, b = _inner(real[k], imag[k], x, y)
            for i in range(n):
                x[i] -= a * real[k, i] - b * imag[k, i]
                y[i] -= a * imag[k, i] + b * real[k, i]
        tridiagonal[step + 1, step] = tridiagonal[step, step + 1] = beta = math.sqrt(_dot(x, x) + _dot(y, y))
        for i in range(n):
            x[i], y[i] = x[i] / beta, y[i] / beta
    return np.linalg.eigvalsh(tridiagonal[:-1, :-1].copy())[:5]


def _inner(p_real: Array, p_imag: Array, q_real: Array, q_imag: Array) -> tuple[float, float]:
    real = imag = 0.0
    for i in range(len(p_real)):
        real += p_real[i] * q_real[i] + p_imag[i] * q_imag[i]
        imag += p_real[i] * q_imag[i] - p_imag[i] * q_real[i]
    return real, imag
