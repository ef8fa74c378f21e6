"""Dynamic programming: decoding, alignment, routes, options and segmentation."""

from __future__ import annotations

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from bench.runner.programs import Array, program


@dataclass
class HiddenMarkovModel:
    start: Array
    transition: Array
    emission: Array

    @program(lambda rng: (_model(rng, 24, 40), rng.integers(0, 40, 3000)))
    def viterbi(self, observations: Array) -> tuple[Array, Any]:
        log_a, log_b = np.log(self.transition), np.log(self.emission)
        score = np.log(self.start) + log_b[:, observations[0]]
        pointers = np.zeros((len(observations), len(score)), dtype=int)
        for t in range(1, len(observations)):
            candidates = score[:, None] + log_a
            pointers[t] = candidates.argmax(axis=0)
            score = candidates.max(axis=0) + log_b[:, observations[t]]
        path = [score.argmax()]
        for t in range(len(observations) - 1, 0, -1):
            path.append(pointers[t, path[-1]])
        return np.array(path[::-1]), score.max()


def _model(rng: np.random.Generator, states: int, symbols: int) -> HiddenMarkovModel:
    rows = rng.dirichlet(np.ones(states), states + 1)
    return HiddenMarkovModel(rows[0], rows[1:], rng.dirichlet(np.ones(symbols), states))


def _proteins(rng: np.random.Generator) -> tuple[Array, ...]:
    scores = rng.integers(-2, 1, (20, 20))
    return rng.integers(0, 20, 220), rng.integers(0, 20, 260), scores + scores.T + 9 * np.eye(20, dtype=int)


@program(lambda rng: (*_proteins(rng), 5, 1))
def smith_waterman(a: Array, b: Array, scores: Array, opening: int, extension: int) -> tuple[Any, int, int]:
    """The best local alignment's score and end, with Gotoh's affine gaps."""
    h, e, f = (np.zeros((len(a) + 1, len(b) + 1), dtype=int) for _ in range(3))
    best, end = 0, (0, 0)
    for i in range(1, len(a) + 1):
        for j in range(1, len(b) + 1):
            e[i, j] = max(e[i, j - 1] - extension, h[i, j - 1] - opening)
            f[i, j] = max(f[i - 1, j] - extension, h[i - 1, j] - opening)
            h[i, j] = max(0, h[i - 1, j - 1] + scores[a[i - 1], b[j - 1]], e[i, j], f[i, j])
            if h[i, j] > best:
                best, end = h[i, j], (i, j)
    return best, *end


@program(lambda rng: (np.where(rng.random((240, 240)) < 0.05, rng.integers(1, 100, (240, 240)), np.inf),))
def floyd_warshall(weights: Array) -> tuple[Array, Array]:
    """The length of the shortest route between each two nodes, and its first hop."""
    n = len(weights)
    distance, hop = weights.copy(), np.tile(np.arange(n), (n, 1))
    np.fill_diagonal(distance, 0)
    for k in range(n):
        through = distance[:, k, None] + distance[None, k, :]
        shorter = through < distance
        distance = np.where(shorter, through, distance)
        hop = np.where(shorter, hop[:, k, None], hop)
    return distance, hop


@program(lambda rng: (100.0, np.linspace(80, 120, 5), 0.05, 0.25, 1.0, 800))
def american_put(spot: float, strikes: Array, rate: float, sigma: float, maturity: float, steps: int) -> Array:
    """Prices on a Cox-Ross-Rubinstein tree."""
    dt = maturity / steps
    up, discount = math.exp(sigma * math.sqrt(dt)), math.exp(-rate * dt)
    p = (1 / discount - 1 / up) / (up - 1 / up)
    prices = []
    for strike in strikes:
        stock = spot * up ** np.arange(-steps, steps + 1, 2)
        value = np.maximum(strike - stock, 0)
        for _ in range(steps):
            stock = stock[:-1] * up
            value = np.maximum(discount * (p * value[1:] + (1 - p) * value[:-1]), strike - stock)
        prices.append(value[0])
    return np.array(prices)


@program(lambda rng: (np.repeat(rng.normal(0, 2, 20), 150) + rng.normal(size=3000), 20.0))
def change_points(x: Array, penalty: float) -> Array:
    """Where the mean shifts, by optimal partitioning."""
    n = len(x)
    sums, squares = np.concatenate([[0], np.cumsum(x)]), np.concatenate([[0], np.cumsum(x**2)])
    best, last = np.zeros(n + 1), np.zeros(n + 1, dtype=int)
    for t in range(1, n + 1):
        cost = squares[t] - squares[:t] - (sums[t] - sums[:t]) ** 2 / (t - np.arange(t))
        total = best[:t] + cost + penalty
        last[t] = np.argmin(total)
        best[t] = total[last[t]]
    points = []
    while n > 0:
        points.append(n)
        n = last[n]
    return np.array(points[::-1])
