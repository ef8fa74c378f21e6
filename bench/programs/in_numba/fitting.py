"""Fitting and inference, with an array for each feature so that loops over the data vectorise."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import prange
from scipy import optimize

from bench.runner.programs import Array, driver

BLOCK = 500


def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


def _add(out: Array, factor: float, a: Array) -> None:
    for i in range(len(out)):
        out[i] += factor * a[i]


def _moments(x: Array, start: Any, whitening: Array, offsets: Array, out: Array) -> float:
    """Adds a block's weighted moments to `out`, and gives its log likelihood. The last row of `x` is ones."""
    count, d, n = len(offsets), len(x) - 1, min(BLOCK, x.shape[1] - start)
    p, line, top, total = np.empty((count, n)), np.empty(n), np.full(n, -np.inf), np.zeros(n)
    for k in range(count):
        p[k] = offsets[k]
        for a in range(d):
            line[:] = whitening[k, a, d]
            for b in range(a + 1):
                _add(line, whitening[k, a, b], x[b, start:])
            for i in range(n):
                p[k, i] -= 0.5 * line[i] ** 2
        for i in range(n):
            top[i] = max(top[i], p[k, i])
    for k in range(count):
        for i in range(n):
            p[k, i] = math.exp(p[k, i] - top[i])
            total[i] += p[k, i]
    inverse = 1 / total
    for k, a in np.ndindex(count, d + 1):
        row = x[a, start:]
        for i in range(n):
            line[i] = p[k, i] * inverse[i] * row[i]
        for b in range(a + 1):
            out[k, a, b] = out[k, b, a] = _dot(line, x[b, start:])
    return top.sum() + np.log(total).sum()


def _whitening(moments: Array, n: int) -> tuple[Array, Array]:
    """Each component's affine map to a unit normal, and the logarithm of its peak."""
    d = moments.shape[1] - 1
    maps, offsets = np.empty((len(moments), d, d + 1)), np.empty(len(moments))
    for k, m in enumerate(moments):
        mean = m[d, :d] / m[d, d]
        inverse = np.linalg.inv(np.linalg.cholesky(m[:d, :d] / m[d, d] - np.outer(mean, mean)))
        offsets[k] = math.log(m[d, d] / n) - 0.5 * d * math.log(2 * math.pi)
        for a in range(d):
            offsets[k] += math.log(inverse[a, a])
            for b in range(d):
                maps[k, a, b] = inverse[a, b]
            maps[k, a, d] = -_dot(inverse[a], mean)
    return maps, offsets


def _expect(x: Array, maps: Array, offsets: Array, parts: Array) -> float:
    likelihood = 0.0
    for block in prange(len(parts)):
        likelihood += _moments(x, np.int64(block) * BLOCK, maps, offsets, parts[block])
    return likelihood


def gaussian_mixture(points: Array, means: Array, iterations: int) -> tuple[Array, Array]:
    (n, d), count, history = points.shape, len(means), np.empty(iterations)
    x, moments = np.ones((d + 1, n)), np.empty((count, d + 1, d + 1))
    for i, a in np.ndindex(n, d):
        x[a, i] = points[i, a]
    for k, a, b in np.ndindex(moments.shape):
        moments[k, a, b] = ((means[k, a] if a < d else 1) * (means[k, b] if b < d else 1) + (a == b < d)) * n / count
    parts = np.empty(((n + BLOCK - 1) // BLOCK, count, d + 1, d + 1))
    for iteration in range(iterations):
        maps, offsets = _whitening(moments, n)
        history[iteration] = _expect(x, maps, offsets, parts) / n
        moments = parts.sum(0)
    return moments[:, d, :d] / moments[:, d, d:], history


def _add_line(x: Array, height: float, centre: float, width: float, out: Array) -> None:
    for i in range(len(x)):
        out[i] += height * width**2 / (width**2 + (x[i] - centre) ** 2)


def _spectrum(x: Array, p: Array, out: Array) -> None:
    out[:] = p[0]
    for k in range(1, len(p), 3):
        _add_line(x, p[k], p[k + 1], p[k + 2], out)


def _differences(x: Array, p: Array, model: Array, jacobian: Array) -> None:
    for k in prange(len(p)):
        moved, row = p.copy(), jacobian[k]
        moved[k] += 1e-7
        _spectrum(x, moved, row)
        for i in range(len(x)):
            row[i] = (row[i] - model[i]) / 1e-7


def levenberg_marquardt(x: Array, y: Array, p: Array) -> Array:
    damping, model, trial, jacobian = 1.0, np.empty(len(x)), np.empty(len(x)), np.empty((len(p), len(x)))
    normal, slope = np.empty((len(p), len(p))), np.empty(len(p))
    _spectrum(x, p, model)
    for _ in range(100):
        _differences(x, p, model, jacobian)
        residual = y - model
        for a in range(len(p)):
            slope[a] = _dot(jacobian[a], residual)
            for b in range(a + 1):
                normal[a, b] = normal[b, a] = _dot(jacobian[a], jacobian[b]) * (1 + damping * (a == b))
        step = np.linalg.solve(normal, slope)
        if np.abs(step).max() < 1e-6:
            break
        _spectrum(x, p + step, trial)
        if _dot(y - trial, y - trial) < _dot(residual, residual):
            p, model, trial, damping = p + step, trial, model, damping / 3
        else:
            damping *= 4
    return p


def _force(x: Array, y: Array, w: Array, z: Array, work: Array, out: Array) -> None:
    z[:] = 0
    for k in range(len(w)):
        _add(z, w[k], x[k])
    for i in range(len(z)):
        work[i] = math.exp(-z[i])
    for i in range(len(z)):
        work[i] = y[i] - 1 / (1 + work[i])
    for k in range(len(w)):
        out[k] = _dot(x[k], work) - w[k]


def _potential(y: Array, w: Array, z: Array) -> float:
    total = 0.5 * _dot(w, w)
    for i in range(len(z)):
        total += max(z[i], 0) + math.log(1 + math.exp(-abs(z[i]))) - y[i] * z[i]
    return total


def hamiltonian_chain(rng: np.random.Generator, rows: Array, y: Array, size: float, leaps: int, draws: int) -> Array:
    """The potential and the force at the current sample are kept."""
    x, z, work, chain = rows.T.copy(), np.empty(len(y)), np.empty(len(y)), np.empty((draws, rows.shape[1]))
    w, force = np.zeros(len(x)), np.empty(len(x))
    _force(x, y, w, z, work, force)
    level = _potential(y, w, z)
    for draw in range(draws):
        q, p, pull = w.copy(), rng.standard_normal(len(w)), force.copy()
        energy = level + 0.5 * _dot(p, p)
        for _ in range(leaps):
            _add(p, 0.5 * size, pull)
            _add(q, size, p)
            _force(x, y, q, z, work, pull)
            _add(p, 0.5 * size, pull)
        proposed = _potential(y, q, z)
        if math.log(rng.random()) < energy - proposed - 0.5 * _dot(p, p):
            w, force, level = q, pull, proposed
        for k in range(len(w)):
            chain[draw, k] = w[k]
    return chain


def _loss(p: Array, x: Array, y: Array, most: int) -> tuple[float, Array]:
    """Numba has no digamma. For counts, its differences and those of `gammaln` are running sums."""
    r, gammas, digammas = math.exp(p[-1]), np.zeros(most + 1), np.zeros(most + 1)
    for k in range(most):
        gammas[k + 1], digammas[k + 1] = gammas[k] + math.log(r + k), digammas[k] + 1 / (r + k)
    value, by_shape, weights = 0.0, 0.0, np.empty(len(y))
    for i in prange(len(y)):
        z = 0.0
        for k in range(len(x)):
            z += p[k] * x[k, i]
        mu = math.exp(z)
        log_total = math.log(r + mu)
        value += gammas[int(y[i])] + r * (p[-1] - log_total) + y[i] * (z - log_total)
        by_shape += digammas[int(y[i])] + p[-1] - log_total + (mu - y[i]) / (r + mu)
        weights[i] = r * (y[i] - mu) / (r + mu)
    slope = np.empty(len(p))
    for k in range(len(p)):
        slope[k] = -(_dot(x[k], weights) if k < len(x) else r * by_shape) / len(y)
    return -value / len(y), slope


@driver
def negative_binomial(x: Array, y: Array) -> Array:
    args = x.T.copy(), y, int(y.max())
    return optimize.minimize(_loss, np.zeros(x.shape[1] + 1), args, jac=True, method="L-BFGS-B").x
