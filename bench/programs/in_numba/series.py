"""The time series."""

from __future__ import annotations

import math

import numpy as np
from numba import prange

from bench.runner.programs import Array


def _product(a: Array, b: Array, out: Array) -> None:
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            total = 0.0
            for k in range(a.shape[1]):
                total += a[i, k] * b[k, j]
            out[i, j] = total


def _eliminate(a: Array, b: Array) -> float:
    """Overwrites `b` with its solution for a positive definite `a`, and gives the determinant. `a` is spoilt."""
    determinant = 1.0
    for k in range(len(a)):
        determinant *= a[k, k]
        for i in range(len(a)):
            if i != k:
                factor = a[i, k] / a[k, k]
                for j in range(k, len(a)):
                    a[i, j] -= factor * a[k, j]
                for j in range(b.shape[1]):
                    b[i, j] -= factor * b[k, j]
    for i, j in np.ndindex(b.shape):
        b[i, j] /= a[i, i]
    return determinant


def kalman_smoother(y: Array, f: Array, h: Array, q: Array, r: Array) -> tuple[Array, float]:
    """Nothing is allocated in a step. A state is a matrix: the covariance, with the mean as a last column."""
    (steps, m), n, likelihood = y.shape, len(f), 0.0
    predicted, spread, means = np.empty((steps, n, n + 1)), np.empty((steps, n, n + 1)), np.empty((steps, n))
    state, seen, solved, s = np.zeros((n, n + 1)), np.empty((m, n + 1)), np.empty((m, n + 1)), np.empty((m, m))
    state[:, :n] = 10 * np.eye(n)
    for t in range(steps):
        moved = spread[t]
        _product(f, state, moved)
        _product(moved[:, :n], f.T, state[:, :n])
        for i in range(n):
            for j in range(n):
                predicted[t, i, j] = state[i, j] = state[i, j] + q[i, j]
            predicted[t, i, n] = state[i, n] = moved[i, n]
        if not math.isnan(y[t].sum()):
            _product(h, state, seen)
            _product(seen[:, :n], h.T, s)
            for i in range(m):
                seen[i, n] -= y[t, i]
                for j in range(m):
                    s[i, j] += r[i, j]
                for j in range(n + 1):
                    solved[i, j] = seen[i, j]
            likelihood -= 0.5 * (math.log(_eliminate(s, solved)) + m * math.log(2 * math.pi))
            for k in range(m):
                likelihood -= 0.5 * seen[k, n] * solved[k, n]
                for i, j in np.ndindex(n, n + 1):
                    state[i, j] -= solved[k, i] * seen[k, j]
        for i in range(n):
            means[t, i] = state[i, n]
    gap = np.empty((n, 1))
    for t in range(steps - 1, 0, -1):
        for i in range(n):
            gap[i, 0] = means[t, i] - predicted[t, i, n]
        _eliminate(predicted[t], gap)
        for k, i in np.ndindex(n, n):
            means[t - 1, i] += spread[t, k, i] * gap[k, 0]
    return means, likelihood


def holt_winters(y: Array, period: int, grid: Array) -> Array:
    """All the models advance together, in the lanes of a vector."""
    n, mean = len(grid), y[:period].mean()
    index = np.arange(n**3)
    alpha, beta, gamma = grid[index // n**2], grid[index // n % n] / 10, grid[index % n]
    level, trend, errors = np.full(n**3, mean), np.zeros(n**3), np.zeros(n**3)
    seasons = np.outer(y[:period] / mean, np.ones(n**3))
    for t in range(period, len(y)):
        season, value = seasons[t % period], y[t]
        for k in range(n**3):
            errors[k] += (value - (level[k] + trend[k]) * season[k]) ** 2
            new = alpha[k] * value / season[k] + (1 - alpha[k]) * (level[k] + trend[k])
            trend[k], level[k] = beta[k] * (new - level[k]) + (1 - beta[k]) * trend[k], new
            season[k] = gamma[k] * value / new + (1 - gamma[k]) * season[k]
    return errors


def lomb_scargle(t: Array, y: Array, frequencies: Array) -> Array:
    """In one pass, with one sine and one cosine for each sample."""
    y, power = y - y.mean(), np.empty(len(frequencies))
    for i in prange(len(frequencies)):
        yc = ys = cc = cs = 0.0
        for j in range(len(t)):
            angle = 2 * math.pi * frequencies[i] * t[j]
            c, s = math.cos(angle), math.sin(angle)
            yc, ys, cc, cs = yc + y[j] * c, ys + y[j] * s, cc + c * c, cs + c * s
        ss = len(t) - cc
        power[i] = (ss * yc**2 + cc * ys**2 - 2 * cs * yc * ys) / (cc * ss - cs**2)
    return power / (2 * y.var())
