"""The steps of `pure.py` again, in the loops that Numba does best. They work in place, and may use fast-math.

The two programs that are mostly matrix products have none.
"""

from __future__ import annotations

from typing import Any

import numpy as np


def n_body(rng: Any, x: Any, v: Any, mass: Any) -> Any:
    half = (x + 0.005 * v).T.copy()
    for i in range(len(x)):
        ax = ay = az = 0.0
        for j in range(len(x)):
            dx, dy, dz = half[0, j] - half[0, i], half[1, j] - half[1, i], half[2, j] - half[2, i]
            r2 = dx * dx + dy * dy + dz * dz + 0.1
            pull = mass[j] / (r2 * np.sqrt(r2))
            ax, ay, az = ax + dx * pull, ay + dy * pull, az + dz * pull
        for k, a in enumerate((ax, ay, az)):
            v[i, k] += 0.01 * a
            x[i, k] = half[k, i] + 0.005 * v[i, k]
    return x, v, 0


def langevin(rng: Any, position: Any, velocity: Any) -> Any:
    x, v, damping, total = position.ravel(), velocity.ravel(), np.exp(-0.01), 0.0
    for i in range(len(x)):
        v[i] = damping * (v[i] + 0.04 * x[i] * (1 - x[i] * x[i])) + np.sqrt(1 - damping**2) * rng.standard_normal()
        x[i] += 0.01 * v[i]
        total += v[i] ** 2
    return position, velocity, total / len(x)


def metropolis(rng: Any, theta: Any, old: Any, t: Any, y: Any) -> Any:
    p, level = theta + rng.normal(0, 0.03, 3), 0.0
    for i in range(len(t)):
        level -= 50 * (y[i] - p[0] * np.exp(-p[1] * t[i]) * np.cos(p[2] * t[i])) ** 2
    accepts = np.log(rng.random()) < level - old[0]
    if accepts:
        theta, old[0] = p, level
    return theta, old, accepts


def particle_filter(rng: Any, x: Any, t: Any) -> Any:
    n, drive, total, mean = len(x), 8 * np.cos(1.2 * (t + 1)), 0.0, 0.0
    running, picked = np.empty(n), np.empty(n)
    for i in range(n):
        x[i] = x[i] / 2 + 25 * x[i] / (1 + x[i] ** 2) + drive + rng.normal(0, 3)
        weight = np.exp(-0.5 * (2.0 - x[i] ** 2 / 20) ** 2)
        total, mean = total + weight, mean + weight * x[i]
        running[i] = total
    offset, j = rng.random(), 0
    for i in range(n):
        while j < n - 1 and running[j] < (i + offset) / n * total:
            j += 1
        picked[i] = x[j]
    return picked, t + 1, mean / total


def relaxation(rng: Any, u: Any, source: Any) -> Any:
    new, changed = u.copy(), False
    for i in range(len(source)):
        for j in range(len(source)):
            new[i + 1, j + 1] = (u[i, j + 1] + u[i + 2, j + 1] + u[i + 1, j] + u[i + 1, j + 2] + source[i, j]) / 4
            changed |= abs(new[i + 1, j + 1] - u[i + 1, j + 1]) >= 1e-12
    return new, not changed


def neurons(rng: Any, v: Any, u: Any) -> Any:
    current, spikes = rng.uniform(0, 12, v.shape), 0
    for i in range(len(v)):
        new = v[i] + 0.5 * (0.04 * v[i] ** 2 + 5 * v[i] + 140 - u[i] + current[i])
        u[i] += 0.5 * 0.02 * (0.2 * new - u[i]) + 8 * (new >= 30)
        v[i], spikes = -65.0 if new >= 30 else new, spikes + (new >= 30)
    return v, u, spikes


def ising(rng: Any, s: Any, beta: Any) -> Any:
    n = len(s)
    for colour in (0, 1):
        chance = rng.random(s.shape)
        for i in range(n):
            for j in range((i + colour) % 2, n, 2):
                field = s[i - 1, j] + s[i + 1 - n, j] + s[i, j - 1] + s[i, j + 1 - n]
                s[i, j] *= -1 if chance[i, j] < np.exp(-2 * beta * s[i, j] * field) else 1
    return s, s.mean()


def normaliser(rng: Any, mean: Any, var: Any, count: Any, batch: Any) -> Any:
    n, total, scaled = len(batch), count + len(batch), np.empty_like(batch)
    for j in range(len(mean)):
        own, squares = batch[:, j].mean(), 0.0
        for i in range(n):
            squares += (batch[i, j] - own) ** 2
        var[j] = (var[j] * count + squares + (own - mean[j]) ** 2 * count * n / total) / total
        mean[j] += (own - mean[j]) * n / total
        centre, scale = mean[j], 1 / np.sqrt(var[j] + 1e-8)
        for i in range(n):
            scaled[i, j] = min(max((batch[i, j] - centre) * scale, -5), 5)
    return mean, var, total, scaled


def swarm(rng: Any, lowest: Any, x: Any, v: Any, best: Any) -> Any:
    for i in range(len(x)):
        cost = 0.0
        for each in x[i]:
            cost += each**2 + 10 - 10 * np.cos(2 * np.pi * each)
        if cost < lowest[i]:
            lowest[i], best[i] = cost, x[i]
    leader, pulls = best[np.argmin(lowest)], rng.random((2, *x.shape))
    for i in range(len(x)):
        for j in range(len(leader)):
            own, social = pulls[0, i, j] * (best[i, j] - x[i, j]), pulls[1, i, j] * (leader[j] - x[i, j])
            v[i, j] = 0.7 * v[i, j] + 1.5 * own + 1.5 * social
            x[i, j] = min(max(x[i, j] + v[i, j], -5), 5)
    return lowest, x, v, best, 0


def heston(rng: Any, price: Any, variance: Any) -> Any:
    z = rng.standard_normal(price.size)
    for i in range(len(z)):
        v = max(variance[i], 0)
        root = np.sqrt(v * 0.004)
        price[i] *= np.exp((0.03 - v / 2) * 0.004 + root * z[i])
        variance[i] += 2 * (0.04 - v) * 0.004 + 0.3 * root * (-0.7 * z[i] + 0.51**0.5 * rng.standard_normal())
    return price, variance, 0


LOOPS = {
    each.__name__.title().replace("_", ""): each
    for each in (n_body, langevin, metropolis, particle_filter, relaxation, neurons, ising, normaliser, swarm, heston)
}
"""By the name of the program's class."""
