"""Monte Carlo methods."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from scipy.stats import norm

from bench.runner.programs import Array, program

PEERS = "numba", "jax.jit"


class IsingLattice:
    def __init__(self, size: int, beta: float, rng: np.random.Generator) -> None:
        self.size, self.beta, self.rng = size, beta, rng
        self.spins = np.ones((size, size), dtype=np.int8)

    def field(self, i: int, j: int) -> Any:
        s, n = self.spins, self.size
        return s[i - 1, j] + s[(i + 1) % n, j] + s[i, j - 1] + s[i, (j + 1) % n]

    def sweep(self) -> None:
        for _ in range(self.size**2):
            i, j = int(self.rng.random() * self.size), int(self.rng.random() * self.size)
            cost = 2 * self.spins[i, j] * self.field(i, j)
            if cost <= 0 or self.rng.random() < math.exp(-self.beta * cost):
                self.spins[i, j] *= -1


@program(lambda rng: (rng, 32, 0.5, 40), own_draws=("jax.jit",))
def spin_flips(rng: np.random.Generator, size: int, beta: float, sweeps: int) -> Array:
    """The magnetisation after each sweep of Metropolis flips, one spin at a time."""
    lattice, magnetisation = IsingLattice(size, beta, rng), []
    for _ in range(sweeps):
        lattice.sweep()
        magnetisation.append(lattice.spins.mean())
    return np.array(magnetisation)


@program(lambda rng: (rng, 40_000, 3.0, 0.95, 0.7), own_draws=PEERS)
def photon_transport(rng: np.random.Generator, photons: int, depth: float, albedo: float, g: float) -> tuple[Any, ...]:
    """The shares of light that a slab reflects, transmits and absorbs by depth, with Henyey-Greenstein scattering."""
    z, mu, weight = np.zeros(photons), np.ones(photons), np.ones(photons)
    reflected, transmitted, absorbed = 0.0, 0.0, np.zeros(30)
    while z.size:
        z = z + mu * rng.exponential(size=z.size)
        reflected += weight[z < 0].sum()
        transmitted += weight[z > depth].sum()
        inside = (z >= 0) & (z <= depth)
        z, mu, weight = z[inside], mu[inside], weight[inside]
        absorbed += np.histogram(z, bins=30, range=(0, depth), weights=(1 - albedo) * weight)[0]
        weight *= albedo
        cosine = (1 + g**2 - ((1 - g**2) / (1 - g + 2 * g * rng.random(z.size))) ** 2) / (2 * g)
        mu = mu * cosine + np.sqrt(np.abs((1 - mu**2) * (1 - cosine**2))) * np.cos(2 * np.pi * rng.random(z.size))
    return reflected / photons, transmitted / photons, absorbed / photons


@program(lambda rng: (rng, 100.0, 95.0, 0.05, 0.3, 20_000, 64), own_draws=PEERS)
def asian_option(
    rng: np.random.Generator, spot: float, strike: float, rate: float, sigma: float, paths: int, dates: int
) -> tuple[Any, Any]:
    """A year's call on the arithmetic mean, with that on the geometric mean as a control, and its standard error."""
    dt = 1 / dates
    increments = (rate - sigma**2 / 2) * dt + sigma * np.sqrt(dt) * rng.standard_normal((paths, dates))
    prices = spot * np.exp(np.cumsum(increments, axis=1))
    payoff = np.maximum(prices.mean(axis=1) - strike, 0)
    control = np.maximum(np.exp(np.log(prices).mean(axis=1)) - strike, 0)
    mean = np.log(spot) + (rate - sigma**2 / 2) * (1 + dt) / 2
    spread = sigma * np.sqrt((1 + dt) * (2 + dt) / 6)
    d = (mean - np.log(strike)) / spread
    exact = np.exp(mean + spread**2 / 2) * norm.cdf(d + spread) - strike * norm.cdf(d)
    covariance = np.cov(payoff, control)
    estimate = np.exp(-rate) * (payoff - covariance[0, 1] / covariance[1, 1] * (control - exact))
    return estimate.mean(), estimate.std(ddof=1) / np.sqrt(paths)


class Helium:
    """A Pade-Jastrow trial function. The axes of `r` are the walker, the electron and the coordinate."""

    def __init__(self, alpha: float) -> None:
        self.alpha = alpha

    def log_psi(self, r: Array) -> Array:
        r12 = np.linalg.norm(r[:, 0] - r[:, 1], axis=-1)
        return -2 * np.linalg.norm(r, axis=-1).sum(axis=1) + r12 / (2 * (1 + self.alpha * r12))

    def local_energy(self, r: Array) -> Array:
        unit, between = r / np.linalg.norm(r, axis=-1, keepdims=True), r[:, 0] - r[:, 1]
        r12 = np.linalg.norm(between, axis=-1)
        s = 1 / (1 + self.alpha * r12)
        overlap = np.einsum("wk,wk->w", unit[:, 0] - unit[:, 1], between)
        return -4 + (overlap * s**2 - s**3 + 1) / r12 - s**4 / 4


@program(lambda rng: (rng, 0.15, 1000, 120), own_draws=PEERS, noise=0.02)
def variational_helium(rng: np.random.Generator, alpha: float, walkers: int, steps: int) -> tuple[Any, Any]:
    """The ground state's energy, and the share of moves that were accepted."""
    trial, r = Helium(alpha), rng.normal(0, 0.5, (walkers, 2, 3))
    level, accepted, energies = trial.log_psi(r), 0, []
    for step in range(steps):
        proposal = r + rng.uniform(-0.5, 0.5, r.shape)
        proposed = trial.log_psi(proposal)
        accept = rng.random(walkers) < np.exp(2 * (proposed - level))
        r[accept], level[accept] = proposal[accept], proposed[accept]
        accepted += int(np.count_nonzero(accept))
        if step >= 20:
            energies.append(trial.local_energy(r).mean())
    return np.mean(energies), accepted / (walkers * steps)


@program(lambda rng: (rng, rng.random((100, 2)), 15_000), own_draws=PEERS, noise=0.2)
def annealing(rng: np.random.Generator, cities: Array, moves: int) -> Any:
    """The length of a salesman's tour, shortened by reversing stretches of it."""
    n = len(cities)
    distance = np.hypot(*(cities[:, None] - cities[None]).transpose(2, 0, 1))
    tour, temperature = np.arange(n), 0.2
    for _ in range(moves):
        i, j = sorted(rng.integers(1, n, size=2))
        a, b, c, d = tour[i - 1], tour[i], tour[j], tour[(j + 1) % n]
        change = distance[a, c] + distance[b, d] - distance[a, b] - distance[c, d]
        if change < -temperature * math.log(rng.random()):
            tour[i : j + 1] = tour[i : j + 1][::-1]
        temperature *= 0.9997
    return distance[tour, np.roll(tour, -1)].sum()
