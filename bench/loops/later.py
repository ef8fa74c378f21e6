"""Ten programs that were written after the loop compiler, without a look at it: two of each kind of loop."""

from __future__ import annotations

import math
from dataclasses import dataclass

import numpy as np

from bench.runner.programs import Array, program

EARTH_RADIUS = 6371.0


@dataclass
class Neuron:
    """A leaky integrate-and-fire neuron with an adaptation current, in mV and ms."""

    v: float = -65.0
    w: float = 0.0
    rest: float = -65.0
    threshold: float = -50.0
    tau: float = 20.0
    tau_w: float = 100.0
    jump: float = 0.5

    @program(lambda rng: (Neuron(), rng.normal(20, 30, 500_000), 0.1))
    def spike_times(self, current: Array, dt: float) -> Array:
        spikes = []
        for step, drive in enumerate(current):
            self.v += dt * (self.rest - self.v - self.w + drive) / self.tau
            self.w -= dt * self.w / self.tau_w
            if self.v >= self.threshold:
                spikes.append(step * dt)
                self.v = self.rest
                self.w += self.jump
        return np.array(spikes)


def haversine(lat1: float, lon1: float, lat2: float, lon2: float) -> float:
    dlat, dlon = math.radians(lat2 - lat1), math.radians(lon2 - lon1)
    a = math.sin(dlat / 2) ** 2 + math.cos(math.radians(lat1)) * math.cos(math.radians(lat2)) * math.sin(dlon / 2) ** 2
    return 2 * EARTH_RADIUS * math.asin(math.sqrt(a))


@program(lambda rng: tuple(rng.uniform((35, -10), (60, 30), (n, 2)) for n in (2000, 200)))
def nearest_station(sites: Array, stations: Array) -> tuple[Array, Array]:
    """Each site's nearest weather station, and the distance to it in km."""
    nearest, distance = np.zeros(len(sites), dtype=int), np.full(len(sites), np.inf)
    for i, (lat, lon) in enumerate(sites):
        for j in range(len(stations)):
            d = haversine(lat, lon, stations[j, 0], stations[j, 1])
            if d < distance[i]:
                nearest[i], distance[i] = j, d
    return nearest, distance


@program(lambda rng: (rng.integers(1, 200, 500), rng.integers(1, 1000, 500), 20_000))
def knapsack(weights: Array, values: Array, capacity: int) -> Array:
    """The most value that fits in each capacity."""
    best = np.zeros(capacity + 1, dtype=np.int64)
    for weight, value in zip(weights, values, strict=True):
        best[weight:] = np.maximum(best[weight:], best[:-weight] + value)
    return best


@program(lambda rng: (1 / (1 + np.arange(2001)) ** 0.6, 2000))
def levinson_durbin(r: Array, order: int) -> tuple[Array, float]:
    """The linear predictor of a signal with autocorrelation `r`, and its error."""
    a = np.zeros(order + 1)
    a[0], error = 1.0, r[0]
    for m in range(1, order + 1):
        k = -np.dot(a[:m], r[m:0:-1]) / error
        a[1 : m + 1] += k * a[:m][::-1]
        error *= 1 - k**2
    return a, error


def _earth(rng: np.random.Generator) -> tuple[Array, Array, float, float]:
    velocity, pressure = 1500 + 3000 * rng.random((2400, 2400), np.float32), rng.random((2400, 2400), np.float32)
    return pressure, velocity, 1e-3, 10.0


@program(lambda rng: (*_earth(rng), 20), "float32")
def acoustic_wave(p0: Array, velocity: Array, dt: float, dx: float, steps: int) -> Array:
    """A seismic pressure field that starts at rest. Each of its arrays takes 23 MB."""
    courant = (velocity * dt / dx) ** 2
    p, old, new = p0.copy(), p0.copy(), p0.copy()
    for _ in range(steps):
        laplacian = p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * p[1:-1, 1:-1]
        new[1:-1, 1:-1] = 2 * p[1:-1, 1:-1] - old[1:-1, 1:-1] + courant[1:-1, 1:-1] * laplacian
        old, p, new = p, new, old
    return p


def tendency(x: Array, forcing: float) -> Array:
    return (np.roll(x, -1) - np.roll(x, 2)) * np.roll(x, 1) - x + forcing


@program(lambda rng: (rng.normal(2, 3, 1000), 8.0, 0.002, 1000))
def lorenz96(x: Array, forcing: float, dt: float, steps: int) -> Array:
    """A model of the weather on a circle of latitude, by fourth-order Runge-Kutta."""
    for _ in range(steps):
        k1 = tendency(x, forcing)
        k2 = tendency(x + 0.5 * dt * k1, forcing)
        k3 = tendency(x + 0.5 * dt * k2, forcing)
        k4 = tendency(x + dt * k3, forcing)
        x = x + dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)
    return x


@program(lambda rng: (np.linspace(0.05, 0.5, 300), 0.36, 0.95, 1e-6))
def value_iteration(capital: Array, alpha: float, beta: float, tolerance: float) -> Array:
    """The value function of an economy's growth model."""
    consumption = capital[:, None] ** alpha - capital[None, :]
    utility = np.log(np.maximum(consumption, 1e-10))
    value = np.zeros(len(capital))
    while True:
        updated = np.max(utility + beta * value, axis=1)
        if np.max(np.abs(updated - value)) < tolerance:
            return updated
        value = updated


def _transport(rng: np.random.Generator) -> tuple[Array, ...]:
    x, y = rng.random((2, 400, 2), np.float32)
    a, b = rng.dirichlet(np.full(400, 5), 2).astype(np.float32)
    return a, b, ((x[:, None] - y) ** 2).sum(axis=2)


@program(lambda rng: (*_transport(rng), 0.01, 1e-5), "float32")
def sinkhorn(a: Array, b: Array, cost: Array, epsilon: float, tolerance: float) -> Array:
    """The plan of optimal transport between two histograms, with entropic regularisation."""
    kernel = np.exp(-cost / epsilon)
    u = np.ones_like(a)
    for _ in range(1000):
        v = b / (kernel.T @ u)
        kv = kernel @ v
        error = np.abs(u * kv - a).sum()
        u = a / kv
        if error < tolerance:
            break
    return u[:, None] * kernel * v


@program(lambda rng: (rng, 1000, 0.3, 0.1, 200), own_draws=("jax.jit",))
def gillespie(rng: np.random.Generator, population: int, beta: float, gamma: float, runs: int) -> tuple[Array, Array]:
    """The size and the duration of each of many SIR epidemics."""
    sizes, durations = np.zeros(runs, dtype=int), np.zeros(runs)
    for run in range(runs):
        s, i, t = population - 5, 5, 0.0
        while i > 0:
            infection = beta * s * i / population
            total = infection + gamma * i
            t += rng.exponential(1 / total)
            if rng.random() < infection / total:
                s -= 1
                i += 1
            else:
                i -= 1
        sizes[run], durations[run] = population - s, t
    return sizes, durations


@program(lambda rng: (rng, 0.03, 2.0, 0.04, 0.3, -0.7, 5000, 252), own_draws=("jax.jit",))
def heston(
    rng: np.random.Generator, rate: float, kappa: float, theta: float, xi: float, rho: float, paths: int, steps: int
) -> Array:
    """A share's price after a year of stochastic volatility, on each path."""
    dt = 1 / steps
    price, variance = np.full(paths, 100.0), np.full(paths, theta)
    for _ in range(steps):
        z1 = rng.standard_normal(paths)
        z2 = rho * z1 + np.sqrt(1 - rho**2) * rng.standard_normal(paths)
        price *= np.exp((rate - 0.5 * variance) * dt + np.sqrt(variance * dt) * z1)
        variance = np.maximum(variance + kappa * (theta - variance) * dt + xi * np.sqrt(variance * dt) * z2, 0)
    return price
