"""The dynamic programs, which keep only the rows that they still need."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import prange

from bench.runner.programs import Array


def viterbi(model: tuple[Array, ...], observations: Array) -> tuple[Array, Any]:
    log_a, log_b, n = np.log(model[1]), np.log(model[2]).T.copy(), len(model[0])
    score, best = np.log(model[0]) + log_b[observations[0]], np.empty(n)
    pointers, path = np.zeros((len(observations), n), np.int64), np.empty(len(observations), np.int64)
    for t in range(1, len(observations)):
        row, emitted = pointers[t], log_b[observations[t]]
        for j in range(n):
            best[j] = -np.inf
        for i in range(n):
            here = score[i]
            for j in range(n):
                candidate, old, source = here + log_a[i, j], best[j], row[j]
                best[j], row[j] = (candidate if candidate > old else old), (i if candidate > old else source)
        for j in range(n):
            score[j] = best[j] + emitted[j]
    path[-1] = score.argmax()
    for t in range(len(observations) - 1, 0, -1):
        path[t - 1] = pointers[t, path[t]]
    return path, score.max()


def smith_waterman(a: Array, b: Array, scores: Array, opening: int, extension: int) -> tuple[Any, int, int]:
    h, f, best, end = np.zeros(len(b), np.int64), np.zeros(len(b), np.int64), 0, (0, 0)
    for i in range(len(a)):
        row, diagonal, left, e = scores[a[i]], 0, 0, 0
        for j in range(len(b)):
            e = max(e - extension, left - opening)
            f[j] = gap = max(f[j] - extension, h[j] - opening)
            left = max(e, max(0, diagonal + row[np.uint64(b[j])], gap))
            diagonal, h[j] = h[j], left
            if left > best:
                best, end = left, (i + 1, j + 1)
    return best, end[0], end[1]


def floyd_warshall(weights: Array) -> tuple[Array, Array]:
    n = len(weights)
    distance, hop = weights.copy(), np.empty((n, n), np.int64)
    for i in range(n):
        distance[i, i] = 0
        for j in range(n):
            hop[i, j] = j
    for k in range(n):
        onward = distance[k].copy()
        for i in prange(n):
            row, hops, first, way = distance[i], hop[i], distance[i, k], hop[i, k]
            if first < np.inf:
                for j in range(n):
                    if first + onward[j] < row[j]:
                        row[j], hops[j] = first + onward[j], way
    return distance, hop


def american_put(spot: float, strikes: Array, rate: float, sigma: float, maturity: float, steps: int) -> Array:
    dt = maturity / steps
    up, discount = math.exp(sigma * math.sqrt(dt)), math.exp(-rate * dt)
    p = (1 / discount - 1 / up) / (up - 1 / up)
    prices, levels = np.empty(len(strikes)), np.empty((2, steps + 1))
    for j in range(steps + 1):
        levels[0, j] = spot * up ** (2.0 * j - steps)
        levels[1, j] = levels[0, j] * up
    for k in prange(len(strikes)):
        strike, value, new = strikes[k], np.empty(steps + 1), np.empty(steps + 1)
        for j in range(steps + 1):
            value[j] = max(strike - levels[0, j], 0)
        for back in range(1, steps + 1):
            stock = levels[back % 2, back // 2 :]
            for j in range(steps + 1 - back):
                new[j] = max(discount * p * value[j + 1] + discount * (1 - p) * value[j], strike - stock[j])
            value, new = new, value
        prices[k] = value[0]
    return prices


def change_points(x: Array, penalty: float) -> Array:
    """The costs of a round are computed in one vectorised loop, and searched in another."""
    n = len(x)
    sums, base, total, last = np.zeros(n + 1), np.zeros(n + 1), np.empty(n), np.zeros(n + 1, np.int64)
    sums[1:], inverse = np.cumsum(x), 1 / np.arange(n, 0, -1)
    for t in range(1, n + 1):
        weights, end = inverse[n - t :], sums[t]
        for s in range(t):
            total[s] = base[s] - (end - sums[s]) ** 2 * weights[s]
        least, where = total[t - 1], t - 1
        for s in range(t - 2, -1, -1):
            if total[np.uint64(s)] <= least:
                least, where = total[np.uint64(s)], s
        base[t], last[t] = least + penalty, where
    points = []
    while n > 0:
        points.append(n)
        n = last[n]
    return np.array(points[::-1])
