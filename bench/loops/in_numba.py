"""Each program rewritten by hand for Numba, with the same algorithm. An object arrives as a tuple of its fields."""

from __future__ import annotations

import math
from typing import Any

import numba
import numpy as np
from numba import prange

from bench.loops.later import EARTH_RADIUS
from bench.runner.programs import Array

THREADS = numba.config.NUMBA_NUM_THREADS


def tridiagonal(a: Array, c: Array, d: Array, b: Array) -> Array:
    pivots, x = np.empty_like(b), np.empty_like(d)
    pivots[0], x[0] = pivot, last = b[0], d[0]
    for i in range(1, len(d)):
        w = a[i] / pivot
        pivots[i] = pivot = b[i] - w * c[i - 1]
        x[i] = last = d[i] - w * last
    x[-1] = last = last / pivot
    for i in range(len(d) - 2, -1, -1):
        x[i] = last = (x[i] - c[i] * last) / pivots[i]
    return x


def edit_distance(a: Array, b: Array) -> Any:
    row = np.arange(1, len(b) + 1)
    for i in range(len(a)):
        diagonal, left, letter = i, i + 1, a[i]
        for j in range(len(b)):
            left = min(min(row[j] + 1, diagonal + (letter != b[j])), left + 1)
            diagonal, row[j] = row[j], left
    return row[-1]


def crc32(data: Array) -> int:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0xEDB88320 & -(crc & 1))
    return crc ^ 0xFFFFFFFF


def gauss_seidel(u: Array, sweeps: int) -> Array:
    u = u.copy()
    for _ in range(sweeps):
        for i in range(1, u.shape[0] - 1):
            left = u[i, 0]
            for j in range(1, u.shape[1] - 1):
                u[i, j] = left = 0.25 * (u[i + 1, j] + u[i - 1, j] + u[i, j + 1] + left)
    return u


def mandelbrot(xs: Array, ys: Array, limit: int) -> Array:
    counts = np.zeros((len(ys), len(xs)), np.int64)
    for i in prange(len(ys)):
        for j in range(len(xs)):
            x, y, n = 0.0, 0.0, 0
            while x * x + y * y < 4 and n < limit:
                x, y, n = x * x - y * y + xs[j], 2 * x * y + ys[i], n + 1
            counts[i, j] = n
    return counts


def metropolis(rng: np.random.Generator, n: int, beta: float) -> Array:
    chain, x, energy = np.empty(n), 0.0, 1.0
    for i in range(n):
        trial = x + rng.normal(0.0, 0.8)
        proposed = (trial**2 - 1) ** 2
        if rng.random() < math.exp(-beta * (proposed - energy)):
            x, energy = trial, proposed
        chain[i] = x
    return chain


def lu(a: Array) -> Array:
    a = a.copy()
    for k in range(len(a) - 1):
        pivot = a[k, k + 1 :]
        for i in prange(k + 1, len(a)):
            a[i, k] = factor = a[i, k] / a[k, k]
            row = a[i, k + 1 :]
            for j in range(len(row)):
                row[j] -= factor * pivot[j]
    return a


def sparse_rows(starts: Array, columns: Array, values: Array, x: Array) -> Array:
    """Unsigned indices spare Numba's test for negative ones."""
    y = np.empty(len(starts) - 1)
    for i in prange(len(y)):
        total = 0.0
        for k in range(np.uint64(starts[i]), np.uint64(starts[i + 1])):
            total += values[k] * x[np.uint64(columns[k])]
        y[i] = total
    return y


def heat(u: Array, steps: int) -> Array:
    """The grids take turns by index: with `parallel=True`, a swap of two names can hang Numba's compiler."""
    grids = u.copy(), u.copy()
    for step in range(steps):
        u, new = grids[step % 2], grids[1 - step % 2]
        for i in prange(u.shape[0] - 2):
            for j in range(u.shape[1] - 2):
                around = u[i + 2, j + 1] + u[i, j + 1] + u[i + 1, j + 2] + u[i + 1, j]
                new[i + 1, j + 1] = u[i + 1, j + 1] + 0.2 * (around - 4 * u[i + 1, j + 1])
    return grids[steps % 2]


def jacobi(u: Array, tolerance: float) -> Array:
    """A count of the points that move runs in vectors, which a maximum of floats does not."""
    grids, turn, moving = (u.copy(), u.copy()), 0, 1
    while moving:
        u, new = grids[turn], grids[1 - turn]
        turn, moving = 1 - turn, 0
        for i in prange(u.shape[0] - 2):
            for j in range(u.shape[1] - 2):
                mean = 0.25 * (u[i + 2, j + 1] + u[i, j + 1] + u[i + 1, j + 2] + u[i + 1, j])
                moving += abs(mean - u[i + 1, j + 1]) > tolerance
                new[i + 1, j + 1] = mean
    return grids[turn]


def spike_times(neuron: tuple[float, ...], current: Array, dt: float) -> Array:
    v, w, rest, threshold, tau, tau_w, jump = neuron
    spikes, count = np.empty(len(current)), 0
    for step in range(len(current)):
        v += dt * (rest - v - w + current[step]) / tau
        w -= dt * w / tau_w
        if v >= threshold:
            spikes[count] = step * dt
            v, w, count = rest, w + jump, count + 1
    return spikes[:count].copy()


def nearest_station(sites: Array, stations: Array) -> tuple[Array, Array]:
    nearest, distance = np.empty(len(sites), np.int64), np.empty(len(sites))
    cosines = np.cos(np.radians(stations[:, 0]))
    for i in prange(len(sites)):
        lat, lon = sites[i, 0], sites[i, 1]
        cosine, best, least = math.cos(math.radians(lat)), 0, np.inf
        for j in range(len(stations)):
            dlat, dlon = math.radians(stations[j, 0] - lat), math.radians(stations[j, 1] - lon)
            a = math.sin(dlat / 2) ** 2 + cosine * cosines[j] * math.sin(dlon / 2) ** 2
            d = 2 * EARTH_RADIUS * math.asin(math.sqrt(a))
            if d < least:
                best, least = j, d
        nearest[i], distance[i] = best, least
    return nearest, distance


def knapsack(weights: Array, values: Array, capacity: int) -> Array:
    """With two rows, the inner loop runs in vectors."""
    best, new = np.zeros(capacity + 1, np.int64), np.empty(capacity + 1, np.int64)
    for item in range(len(weights)):
        weight, value = weights[item], values[item]
        for c in range(weight):
            new[c] = best[c]
        without, target = best[weight:], new[weight:]
        for c in range(len(target)):
            target[c] = max(without[c], best[c] + value)
        best, new = new, best
    return best


def levinson_durbin(r: Array, order: int) -> tuple[Array, float]:
    """The predictor is also kept reversed, so that the product goes to BLAS and the update runs in vectors."""
    a, mirror = np.zeros(order + 1), np.zeros(order + 1)
    a[0], mirror[order], error = 1.0, 1.0, r[0]
    for m in range(1, order + 1):
        tail = mirror[order - m :]
        k = -np.dot(tail[1:], r[1 : m + 1]) / error
        for j in range(m + 1):
            a[j], tail[j] = a[j] + k * tail[j], tail[j] + k * a[j]
        error *= 1 - k**2
    return a, error


def acoustic_wave(p0: Array, velocity: Array, dt: float, dx: float, steps: int) -> Array:
    """The new field overwrites the old one, which saves an array."""
    grids, courant = np.empty((2, p0.shape[0], p0.shape[1]), np.float32), np.empty_like(p0)
    for i in prange(p0.shape[0]):
        for j in range(p0.shape[1]):
            grids[0, i, j] = grids[1, i, j] = p0[i, j]
            courant[i, j] = (velocity[i, j] * np.float32(dt) / np.float32(dx)) ** 2
    for step in range(steps):
        p, old = grids[step % 2], grids[1 - step % 2]
        for i in prange(p.shape[0] - 2):
            for j in range(p.shape[1] - 2):
                here = p[i + 1, j + 1]
                laplacian = p[i + 2, j + 1] + p[i, j + 1] + p[i + 1, j + 2] + p[i + 1, j] - np.float32(4) * here
                old[i + 1, j + 1] = here + here - old[i + 1, j + 1] + courant[i + 1, j + 1] * laplacian
    return grids[steps % 2]


def lorenz96(x: Array, forcing: float, dt: float, steps: int) -> Array:
    """A stage's state has ghost cells, two before it and one after."""
    n, x = len(x), x.copy()
    y, k = np.empty(n + 3), np.zeros((4, n))
    for _ in range(steps):
        for stage in range(4):
            h, last, slope = (0.0, 0.5 * dt, 0.5 * dt, dt)[stage], k[stage - 1], k[stage]
            for i in range(n):
                y[i + 2] = x[i] + h * last[i]
            y[0], y[1], y[n + 2] = y[n], y[n + 1], y[2]
            for i in range(n):
                slope[i] = (y[i + 3] - y[i]) * y[i + 1] - y[i + 2] + forcing
        for i in range(n):
            x[i] += dt / 6 * (k[0, i] + 2 * k[1, i] + 2 * k[2, i] + k[3, i])
    return x


def value_iteration(capital: Array, alpha: float, beta: float, tolerance: float) -> Array:
    """The table is transposed, so that the maxima of all states advance together, in vectors."""
    n, output = len(capital), capital**alpha
    utility, value, updated = np.empty((n, n)), np.zeros(n), np.empty(n)
    for j in prange(n):
        for i in range(n):
            utility[j, i] = math.log(max(output[i] - capital[j], 1e-10))
    change = np.inf
    while change >= tolerance:
        for part in prange(THREADS):
            start, stop = part * n // THREADS, (part + 1) * n // THREADS
            best = np.full(stop - start, -np.inf)
            for j in range(n):
                row, future = utility[j, start:stop], beta * value[j]
                for i in range(len(best)):
                    best[i] = max(best[i], row[i] + future)
            updated[start:stop] = best
        change = 0.0
        for i in range(n):
            change, value[i] = max(change, abs(updated[i] - value[i])), updated[i]
    return value


def sinkhorn(a: Array, b: Array, cost: Array, epsilon: float, tolerance: float) -> Array:
    """The products go to BLAS."""
    kernel, u = np.empty_like(cost), np.ones_like(a)
    for i in prange(len(a)):
        for j in range(len(b)):
            kernel[i, j] = np.exp(-cost[i, j] / np.float32(epsilon))
    for _ in range(1000):
        v = u @ kernel
        for j in range(len(b)):
            v[j] = b[j] / v[j]
        kv, error = kernel @ v, 0.0
        for i in range(len(a)):
            error += abs(u[i] * kv[i] - a[i])
            u[i] = a[i] / kv[i]
        if error < tolerance:
            break
    for i in range(len(a)):
        for j in range(len(b)):
            kernel[i, j] = u[i] * kernel[i, j] * v[j]
    return kernel


def gillespie(rng: np.random.Generator, population: int, beta: float, gamma: float, runs: int) -> tuple[Array, Array]:
    """The runs share one stream of draws, so they stay serial."""
    sizes, durations = np.empty(runs, np.int64), np.empty(runs)
    for run in range(runs):
        s, i, t = population - 5, 5, 0.0
        while i > 0:
            infection = beta * s * i / population
            total = infection + gamma * i
            t += rng.standard_exponential() / total
            infects = rng.random() * total < infection
            s, i = s - infects, i + 2 * infects - 1
        sizes[run], durations[run] = population - s, t
    return sizes, durations


def heston(
    rng: np.random.Generator, rate: float, kappa: float, theta: float, xi: float, rho: float, paths: int, steps: int
) -> Array:
    dt, other = 1 / steps, math.sqrt(1 - rho**2)
    price, variance = np.full(paths, 100.0), np.full(paths, theta)
    for _ in range(steps):
        z1, z2 = rng.standard_normal(paths), rng.standard_normal(paths)
        for i in prange(paths):
            v, spread = variance[i], math.sqrt(variance[i] * dt)
            price[i] *= math.exp((rate - 0.5 * v) * dt + spread * z1[i])
            variance[i] = max(v + kappa * (theta - v) * dt + xi * spread * (rho * z1[i] + other * z2[i]), 0.0)
    return price
