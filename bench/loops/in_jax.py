"""Each program rewritten for `jax.jit`. Numbers and objects' fields are static, and a key stands for a Generator."""

from __future__ import annotations

from typing import Any, TypeAlias

import jax
import jax.numpy as jnp
from jax import lax, random

from bench.loops.later import EARTH_RADIUS

Value: TypeAlias = Any
"""A JAX array, or a tuple of them."""


def _neighbours(u: Value) -> Value:
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2]


def _with_interior(u: Value, interior: Value) -> Value:
    """A padded selection joins the loop that computes `interior`, where `.at[].set` makes a second pass."""
    return jnp.where(jnp.pad(jnp.ones(interior.shape, bool), 1), jnp.pad(interior, 1), u)


def tridiagonal(a: Value, c: Value, d: Value, b: Value) -> Value:
    def eliminate(last: Value, row: Value) -> Value:
        w = row[0] / last[0]
        return ((row[1] - w * row[2], row[3] - w * last[1]),) * 2

    def substitute(last: Value, row: Value) -> Value:
        return ((row[0] - row[1] * last) / row[2],) * 2

    _, (pivots, x) = lax.scan(eliminate, (jnp.inf, 0.0), (a, b, jnp.roll(c, 1), d))
    return lax.scan(substitute, 0.0, (x, c, pivots), reverse=True)[1]


def edit_distance(a: Value, b: Value) -> Value:
    def next_row(i: Value, row: Value) -> Value:
        entries = jnp.minimum(row[1:] + 1, row[:-1] + (a[i] != b))
        _, rest = lax.scan(lambda left, entry: (jnp.minimum(left + 1, entry),) * 2, i + 1, entries)
        return jnp.append(i + 1, rest)

    return lax.fori_loop(0, len(a), next_row, jnp.arange(len(b) + 1))[-1]


def crc32(data: Value) -> Value:
    def absorb(i: Value, crc: Value) -> Value:
        crc ^= data[i]
        for _ in range(8):
            crc = (crc >> 1) ^ (jnp.uint32(0xEDB88320) * (crc & 1))
        return crc

    return ~lax.fori_loop(0, len(data), absorb, jnp.uint32(0xFFFFFFFF))


def gauss_seidel(u: Value, sweeps: int) -> Value:
    def relax(above: Value, rows: Value) -> Value:
        row, below = rows
        _, inner = lax.scan(lambda left, x: (0.25 * (x + left),) * 2, row[0], below[1:-1] + above[1:-1] + row[2:])
        return (row.at[1:-1].set(inner),) * 2

    return lax.fori_loop(0, sweeps, lambda _, u: u.at[1:-1].set(lax.scan(relax, u[0], (u[1:-1], u[2:]))[1]), u)


def mandelbrot(xs: Value, ys: Value, limit: int) -> Value:
    """A point that has escaped goes on to infinity or NaN, and so is not counted again."""

    def iterate(_: Value, state: Value) -> Value:
        x, y, n = state
        return x * x - y * y + xs, 2 * x * y + ys[:, None], n + (x * x + y * y < 4)

    zeros = jnp.zeros((len(ys), len(xs)))
    return lax.fori_loop(0, limit, iterate, (zeros, zeros, zeros.astype(int)), unroll=4)[2]


def metropolis(key: Value, n: int, beta: float) -> Value:
    def move(x: Value, draws: Value) -> Value:
        trial = x + draws[0]
        return (jnp.where(draws[1] < jnp.exp(-beta * ((trial**2 - 1) ** 2 - (x**2 - 1) ** 2)), trial, x),) * 2

    first, second = random.split(key)
    return lax.scan(move, 0.0, (0.8 * random.normal(first, (n,)), random.uniform(second, (n,))))[1]


def lu(a: Value) -> Value:
    index = jnp.arange(len(a))

    def eliminate(k: Value, a: Value) -> Value:
        factors = jnp.where(index > k, a[:, k] / a[k, k], 0)[:, None]
        return jnp.where((index == k) & (index[:, None] > k), factors, a - factors * jnp.where(index > k, a[k], 0))

    return lax.fori_loop(0, len(a) - 1, eliminate, a)


def sparse_rows(starts: Value, columns: Value, values: Value, x: Value) -> Value:
    def row(start: Value, stop: Value) -> Value:
        return lax.fori_loop(start, stop, lambda k, total: total + values[k] * x[columns[k]], 0.0)

    return jax.vmap(row)(starts[:-1], starts[1:])


def heat(u: Value, steps: int) -> Value:
    def step(_: Value, u: Value) -> Value:
        return u.at[1:-1, 1:-1].set(u[1:-1, 1:-1] + 0.2 * (_neighbours(u) - 4 * u[1:-1, 1:-1]))

    return lax.fori_loop(0, steps, step, u)


def jacobi(u: Value, tolerance: float) -> Value:
    def relax(state: Value) -> Value:
        inner = 0.25 * _neighbours(state[0])
        return state[0].at[1:-1, 1:-1].set(inner), jnp.abs(inner - state[0][1:-1, 1:-1]).max()

    return lax.while_loop(lambda state: state[1] > tolerance, relax, (u, jnp.inf))[0]


def spike_times(neuron: tuple[float, ...], current: Value, dt: float) -> Value:
    """A step without a spike gives NaN, since the length of a result cannot depend on the data."""
    v, w, rest, threshold, tau, tau_w, jump = neuron

    def step(state: Value, drive: Value) -> Value:
        v, w = state
        v, w = v + dt * (rest - v - w + drive) / tau, w - dt * w / tau_w
        fired = v >= threshold
        return (jnp.where(fired, rest, v), jnp.where(fired, w + jump, w)), fired

    return jnp.where(lax.scan(step, (v, w), current)[1], jnp.arange(len(current)) * dt, jnp.nan)


def nearest_station(sites: Value, stations: Value) -> Value:
    (lat1, lon1), (lat2, lon2) = jnp.radians(sites).T[..., None], jnp.radians(stations).T
    a = jnp.sin((lat2 - lat1) / 2) ** 2 + jnp.cos(lat1) * jnp.cos(lat2) * jnp.sin((lon2 - lon1) / 2) ** 2
    distances = 2 * EARTH_RADIUS * jnp.arcsin(jnp.sqrt(a))
    return distances.argmin(axis=1), distances.min(axis=1)


def knapsack(weights: Value, values: Value, capacity: int) -> Value:
    def add(item: Value, best: Value) -> Value:
        padded = jnp.pad(best + values[item], (capacity, 0))
        return jnp.maximum(best, lax.dynamic_slice(padded, (capacity - weights[item],), best.shape))

    return lax.fori_loop(0, len(weights), add, jnp.zeros(capacity + 1, int))


def levinson_durbin(r: Value, order: int) -> Value:
    """The predictor is also kept reversed, and padded with zeros to a fixed length."""

    def extend(_: Value, state: Value) -> Value:
        a, mirror, error = state
        mirror = jnp.pad(mirror[:-1], (1, 0))
        k = -(mirror @ r) / error
        return a + k * mirror, mirror + k * a, error * (1 - k**2)

    first = jnp.zeros(order + 1).at[0].set(1)
    return lax.fori_loop(0, order, extend, (first, first, r[0]))[::2]


def acoustic_wave(p0: Value, velocity: Value, dt: float, dx: float, steps: int) -> Value:
    courant = (velocity[1:-1, 1:-1] * dt / dx) ** 2

    def step(_: Value, state: Value) -> Value:
        old, p = state
        here = p[1:-1, 1:-1]
        return p, _with_interior(p, 2 * here - old[1:-1, 1:-1] + courant * (_neighbours(p) - 4 * here))

    return lax.fori_loop(0, steps, step, (p0, p0), unroll=2)[1]


def lorenz96(x: Value, forcing: float, dt: float, steps: int) -> Value:
    def tendency(x: Value) -> Value:
        y = jnp.concatenate([x[-2:], x, x[:1]])
        return (y[3:] - y[:-3]) * y[1:-2] - x + forcing

    def step(_: Value, x: Value) -> Value:
        k = [tendency(x)]
        for h in (0.5 * dt, 0.5 * dt, dt):
            k.append(tendency(x + h * k[-1]))
        return x + dt / 6 * (k[0] + 2 * k[1] + 2 * k[2] + k[3])

    return lax.fori_loop(0, steps, step, x)


def value_iteration(capital: Value, alpha: float, beta: float, tolerance: float) -> Value:
    utility = jnp.log(jnp.maximum(capital[:, None] ** alpha - capital, 1e-10))

    def improve(state: Value) -> Value:
        updated = (utility + beta * state[0]).max(axis=1)
        return updated, jnp.abs(updated - state[0]).max()

    return lax.while_loop(lambda state: state[1] >= tolerance, improve, (jnp.zeros_like(capital), jnp.inf))[0]


def sinkhorn(a: Value, b: Value, cost: Value, epsilon: float, tolerance: float) -> Value:
    kernel = jnp.exp(-cost / epsilon)

    def scale(state: Value) -> Value:
        v = b / (state[0] @ kernel)
        kv = kernel @ v
        return a / kv, v, jnp.abs(state[0] * kv - a).sum(), state[3] + 1

    start = jnp.ones_like(a), b, jnp.float32(jnp.inf), 0
    u, v, *_ = lax.while_loop(lambda state: (state[2] >= tolerance) & (state[3] < 1000), scale, start)
    return u[:, None] * kernel * v


def gillespie(key: Value, population: int, beta: float, gamma: float, runs: int) -> Value:
    """All runs advance together, and draw at once, until the last has ended."""

    def react(state: Value) -> Value:
        key, s, i, t = state
        key, fresh = random.split(key)
        wait, choice = random.uniform(fresh, (2, runs))
        infection = beta * s * i / population
        total = infection + gamma * i
        infects = choice * total < infection
        return key, s - infects, i + 2 * infects - (i > 0), jnp.where(i > 0, t - jnp.log1p(-wait) / total, t)

    start = key, jnp.full(runs, population - 5), jnp.full(runs, 5), jnp.zeros(runs)
    _, s, _, t = lax.while_loop(lambda state: state[2].any(), react, start)
    return population - s, t


def heston(key: Value, rate: float, kappa: float, theta: float, xi: float, rho: float, paths: int, steps: int) -> Value:
    dt = 1 / steps

    def step(state: Value, z: Value) -> Value:
        price, v = state
        spread, z2 = jnp.sqrt(v * dt), rho * z[0] + (1 - rho**2) ** 0.5 * z[1]
        price *= jnp.exp((rate - 0.5 * v) * dt + spread * z[0])
        return (price, jnp.maximum(v + kappa * (theta - v) * dt + xi * spread * z2, 0)), None

    start = jnp.full(paths, 100.0), jnp.full(paths, theta)
    return lax.scan(step, start, random.normal(key, (steps, 2, paths)))[0][0]
