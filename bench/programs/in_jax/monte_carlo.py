"""The Monte Carlo methods. A serial chain draws all its random numbers beforehand."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import lax, random
from jax.scipy.special import ndtr

from bench.programs.in_jax import Value


def spin_flips(key: Value, n: int, beta: float, sweeps: int) -> Value:
    def flip(s: Value, draws: Value) -> Value:
        i, j = (draws[:2] * n).astype(int)
        cost = 2 * s[i, j] * (s[i - 1, j] + s[(i + 1) % n, j] + s[i, j - 1] + s[i, (j + 1) % n])
        return s.at[i, j].multiply(jnp.where(draws[2] < jnp.exp(-beta * cost), -1, 1).astype(s.dtype)), None

    def sweep(s: Value, draws: Value) -> Value:
        s = lax.scan(flip, s, draws)[0]
        return s, s.mean()

    return lax.scan(sweep, jnp.ones((n, n), "int8"), random.uniform(key, (sweeps, n * n, 3), "float32"))[1]


def photon_transport(key: Value, photons: int, depth: float, albedo: float, g: float) -> Value:
    """A fixed pool, in which a new photon takes the place of each that leaves."""
    pool = 2048

    def step(state: Value) -> Value:
        key, z, mu, weight, waiting, tally = state
        key, use = random.split(key)
        draws = random.uniform(use, (3, pool))
        z -= mu * jnp.log1p(-draws[0])
        inside = (z >= 0) & (z < depth)
        place = jnp.where(inside, (z / depth * 30).astype(int), 30 + (z > 0))
        tally = tally.at[place].add(jnp.where(inside, 1 - albedo, 1) * weight)
        cosine = (1 + g**2 - ((1 - g**2) / (1 - g + 2 * g * draws[1])) ** 2) / (2 * g)
        mu = mu * cosine + jnp.sqrt(abs((1 - mu**2) * (1 - cosine**2))) * jnp.cos(jnp.pi * draws[2])
        born = ~inside & (jnp.cumsum(~inside) <= waiting)
        weight = jnp.where(inside, weight * albedo, born)
        return key, jnp.where(inside, z, 0), jnp.where(inside, mu, 1), weight, waiting - born.sum(), tally

    start = key, jnp.zeros(pool), jnp.ones(pool), jnp.ones(pool), photons - pool, jnp.zeros(32)
    tally = lax.while_loop(lambda state: (state[3] > 0).any(), step, start)[-1] / photons
    return tally[30], tally[31], tally[:30]


def asian_option(key: Value, spot: float, strike: float, rate: float, sigma: float, paths: int, dates: int) -> Value:
    def step(state: Value, key: Value) -> Value:
        level = state[0] + (rate - sigma**2 / 2) * dt + sigma * dt**0.5 * random.normal(key, (paths,))
        return (level, state[1] + jnp.exp(level), state[2] + level), None

    dt = 1 / dates
    _, total, logs = lax.scan(step, (jnp.zeros(paths),) * 3, random.split(key, dates))[0]
    payoff, control = jnp.maximum(spot * total * dt - strike, 0), jnp.maximum(spot * jnp.exp(logs * dt) - strike, 0)
    mean, spread = math.log(spot) + (rate - sigma**2 / 2) * (1 + dt) / 2, sigma * math.sqrt((1 + dt) * (2 + dt) / 6)
    d = (mean - math.log(strike)) / spread
    exact = math.exp(mean + spread**2 / 2) * ndtr(d + spread) - strike * ndtr(d)
    covariance = jnp.cov(payoff, control)
    estimate = math.exp(-rate) * (payoff - covariance[0, 1] / covariance[1, 1] * (control - exact))
    return estimate.mean(), estimate.std(ddof=1) / math.sqrt(paths)


def variational_helium(key: Value, alpha: float, walkers: int, steps: int) -> Value:
    def distances(r: Value) -> Value:
        return jnp.stack([jnp.sqrt(d[0] ** 2 + d[1] ** 2 + d[2] ** 2) for d in (r[:3], r[3:], r[:3] - r[3:])])

    def log_psi(d: Value) -> Value:
        return -2 * (d[0] + d[1]) + d[2] / (2 * (1 + alpha * d[2]))

    def step(state: Value, draws: Value) -> Value:
        r, old = state
        new = distances(proposal := r + draws[:6] - 0.5)
        accept = draws[6] < jnp.exp(2 * (log_psi(new) - log_psi(old)))
        r1, r2, r12 = new = jnp.where(accept, new, old)
        s, overlap = 1 / (1 + alpha * r12), (r1 + r2) * (r12**2 - (r1 - r2) ** 2) / (2 * r1 * r2)
        energy = jnp.mean(-4 + (overlap * s**2 - s**3 + 1) / r12 - s**4 / 4)
        return (jnp.where(accept, proposal, r), new), (energy, accept.mean())

    first, second = random.split(key)
    r = 0.5 * random.normal(first, (6, walkers))
    energies, accepted = lax.scan(step, (r, distances(r)), random.uniform(second, (steps, 7, walkers)))[1]
    return energies[20:].mean(), accepted.mean()


def annealing(key: Value, cities: Value, moves: int) -> Value:
    n, (first, second) = len(cities), random.split(key)
    distance, places = jnp.linalg.norm(cities[:, None] - cities, axis=-1), jnp.arange(n)

    def move(tour: Value, draws: Value) -> Value:
        i, j, threshold = draws
        a, b, c, d = tour[i - 1], tour[i], tour[j], tour[(j + 1) % n]
        accept = distance[a, c] + distance[b, d] - distance[a, b] - distance[c, d] < threshold
        return tour[jnp.where(accept & (places >= i) & (places <= j), i + j - places, places)], None

    ends = random.randint(first, (2, moves), 1, n)
    thresholds = 0.2 * 0.9997 ** jnp.arange(moves) * random.exponential(second, (moves,))
    tour = lax.scan(move, places, (ends.min(0), ends.max(0), thresholds))[0]
    return distance[tour, jnp.roll(tour, -1)].sum()
