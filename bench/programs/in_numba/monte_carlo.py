"""The Monte Carlo methods. Independent samples are split among threads, which each draw from a Generator."""

from __future__ import annotations

import math
from typing import Any

import numba
import numpy as np
from numba import prange

from bench.runner.programs import Array, driver

PARTS = numba.config.NUMBA_NUM_THREADS
STREAMS = numba.typed.List(np.random.default_rng(1).spawn(PARTS))


def spin_flips(rng: np.random.Generator, n: int, beta: float, sweeps: int) -> Array:
    s, magnetisation, chances = np.ones((n, n), np.int8), np.empty(sweeps), np.exp(-beta * np.arange(9))
    for sweep in range(sweeps):
        for _ in range(n * n):
            i, j = int(rng.random() * n), int(rng.random() * n)
            field = s[i - 1, j] + s[i + 1 - n, j] + s[i, j - 1] + s[i, j + 1 - n]
            cost = 2 * s[i, j] * field
            if cost <= 0 or rng.random() < chances[cost]:
                s[i, j] *= -1
        magnetisation[sweep] = s.sum() / n**2
    return magnetisation


def _photons(streams: Any, photons: int, depth: float, albedo: float, g: float) -> tuple[Any, ...]:
    reflected, transmitted, absorbed = 0.0, 0.0, np.zeros((PARTS, 64))
    for part in prange(PARTS):
        rng = streams[np.int64(part)]
        for _ in range(photons // PARTS):
            z, mu, weight = rng.standard_exponential(), 1.0, 1 / photons
            while 0 <= z < depth:
                absorbed[part, int(z / depth * 30)] += (1 - albedo) * weight
                weight *= albedo
                cosine = (1 + g**2 - ((1 - g**2) / (1 - g + 2 * g * rng.random())) ** 2) / (2 * g)
                mu = mu * cosine + math.sqrt(abs((1 - mu**2) * (1 - cosine**2))) * math.cos(math.pi * rng.random())
                z += mu * rng.standard_exponential()
            reflected += weight * (z < 0)
            transmitted += weight * (z > 0)
    return reflected, transmitted, absorbed.sum(0)[:30]


@driver
def photon_transport(rng: np.random.Generator, *args: Any) -> tuple[Any, ...]:
    return _photons(STREAMS, *args)


def _asian(streams: Any, spot: float, strike: float, rate: float, sigma: float, paths: int, dates: int) -> Any:
    dt, payoff, control = 1 / dates, np.empty(paths), np.empty(paths)
    drift, scale = (rate - sigma**2 / 2) * dt, sigma * math.sqrt(dt)
    for part in prange(PARTS):
        rng = streams[np.int64(part)]
        for path in range(paths * part // PARTS, paths * (part + 1) // PARTS):
            level = total = logs = 0.0
            for _ in range(dates):
                level += drift + scale * rng.standard_normal()
                total, logs = total + math.exp(level), logs + level
            payoff[path] = max(spot * total * dt - strike, 0)
            control[path] = max(spot * math.exp(logs * dt) - strike, 0)
    mean, spread = math.log(spot) + drift / dt * (1 + dt) / 2, sigma * math.sqrt((1 + dt) * (2 + dt) / 6)
    d = (math.log(strike) - mean) / spread
    exact = (math.exp(mean + spread**2 / 2) * math.erfc((d - spread) / 2**0.5) - strike * math.erfc(d / 2**0.5)) / 2
    slope = (np.mean(payoff * control) - payoff.mean() * control.mean()) / control.var()
    estimate = math.exp(-rate) * (payoff - slope * (control - exact))
    return estimate.mean(), estimate.std() / math.sqrt(paths - 1)


@driver
def asian_option(rng: np.random.Generator, *args: Any) -> Any:
    return _asian(STREAMS, *args)


def _distances(r: Array, w: int) -> tuple[float, float, float]:
    a = b = c = 0.0
    for k in range(3):
        a, b, c = a + r[k, w] ** 2, b + r[k + 3, w] ** 2, c + (r[k, w] - r[k + 3, w]) ** 2
    return math.sqrt(a), math.sqrt(b), math.sqrt(c)


def _log_psi(r: Array, alpha: float, out: Array) -> None:
    for w in range(len(out)):
        r1, r2, r12 = _distances(r, w)
        out[w] = -2 * (r1 + r2) + r12 / (2 * (1 + alpha * r12))


def _walk(rng: np.random.Generator, alpha: float, walkers: int, steps: int) -> tuple[float, int]:
    r, proposal = rng.normal(0, 0.5, (6, walkers)), np.empty((6, walkers))
    level, proposed, energy, accepted = np.empty(walkers), np.empty(walkers), 0.0, 0
    _log_psi(r, alpha, level)
    for step in range(steps):
        for k in range(6):
            for w in range(walkers):
                proposal[k, w] = r[k, w] + rng.random() - 0.5
        _log_psi(proposal, alpha, proposed)
        for w in range(walkers):
            accept = rng.standard_exponential() > 2 * (level[w] - proposed[w])
            level[w], accepted = (proposed[w] if accept else level[w]), accepted + accept
        for k in range(6):
            for w in range(walkers):
                r[k, w] = proposal[k, w] if level[w] == proposed[w] else r[k, w]
        for w in range(walkers if step >= 20 else 0):
            r1, r2, r12 = _distances(r, w)
            s, overlap = 1 / (1 + alpha * r12), (r1 + r2) * (r12**2 - (r1 - r2) ** 2) / (2 * r1 * r2)
            energy += -4 + (overlap * s**2 - s**3 + 1) / r12 - s**4 / 4
    return energy, accepted


def _helium(streams: Any, alpha: float, walkers: int, steps: int) -> tuple[float, float]:
    energy, accepted = 0.0, 0
    for part in prange(PARTS):
        found = _walk(streams[np.int64(part)], alpha, walkers // PARTS, steps)
        energy += found[0]
        accepted += found[1]
    walkers -= walkers % PARTS
    return energy / (walkers * (steps - 20)), accepted / (walkers * steps)


@driver
def variational_helium(rng: np.random.Generator, *args: Any) -> tuple[float, float]:
    return _helium(STREAMS, *args)


def _index(rng: np.random.Generator, n: int) -> int:
    return 1 + int(rng.random() * (n - 1))


def annealing(rng: np.random.Generator, cities: Array, moves: int) -> float:
    """Numba's `integers` allocates on each call, so the indices come from `random`."""
    n, temperature = len(cities), 0.2
    distance, tour = np.empty((n, n)), np.arange(n + 1) % n
    for i, j in np.ndindex(n, n):
        distance[i, j] = math.sqrt((cities[i, 0] - cities[j, 0]) ** 2 + (cities[i, 1] - cities[j, 1]) ** 2)
    for _ in range(moves):
        i, j = _index(rng, n), _index(rng, n)
        i, j = min(i, j), max(i, j)
        a, b, c, d = tour[i - 1], tour[i], tour[j], tour[j + 1]
        if distance[a, c] + distance[b, d] - distance[a, b] - distance[c, d] < temperature * rng.standard_exponential():
            for k in range((j - i + 1) // 2):
                tour[i + k], tour[j - k] = tour[j - k], tour[i + k]
        temperature *= 0.9997
    return sum([distance[tour[k], tour[k + 1]] for k in range(n)])
