"""The dynamic programs. A slice whose length moves is a whole array with a mask."""

from __future__ import annotations

import math

import jax.numpy as jnp
from jax import lax

from bench.programs.in_jax import Value


def viterbi(model: Value, observations: Value) -> Value:
    log_a, log_b = jnp.log(model[1]), jnp.log(model[2]).T

    def forward(score: Value, symbol: Value) -> Value:
        candidates = score[:, None] + log_a
        return candidates.max(0) + log_b[symbol], candidates.argmax(0)

    score, pointers = lax.scan(forward, jnp.log(model[0]) + log_b[observations[0]], observations[1:])
    first, rest = lax.scan(lambda state, row: (row[state], state), score.argmax(), pointers, reverse=True)
    return jnp.append(first, rest), score.max()


def smith_waterman(a: Value, b: Value, scores: Value, opening: int, extension: int) -> Value:
    def cell(state: Value, entry: Value) -> Value:
        e = jnp.maximum(state[0] - extension, state[1] - opening)
        return (e, jnp.maximum(e, entry)), jnp.maximum(e, entry)

    def row(state: Value, letter: Value) -> Value:
        h, f = state
        f = jnp.maximum(f - extension, h - opening)
        h = lax.scan(cell, (0, 0), jnp.maximum(jnp.maximum(jnp.append(0, h[:-1]) + scores[letter, b], f), 0))[1]
        return (h, f), h

    table = lax.scan(row, (0 * b, 0 * b), a)[1]
    return table.max(), table.argmax() // len(b) + 1, table.argmax() % len(b) + 1


def floyd_warshall(weights: Value) -> Value:
    def relax(k: Value, state: Value) -> Value:
        distance, hop = state
        through = distance[:, k, None] + distance[k]
        return jnp.minimum(through, distance), jnp.where(through < distance, hop[:, k, None], hop)

    n = len(weights)
    return lax.fori_loop(0, n, relax, (jnp.where(jnp.eye(n), 0, weights), jnp.tile(jnp.arange(n), (n, 1))))


def american_put(spot: float, strikes: Value, rate: float, sigma: float, maturity: float, steps: int) -> Value:
    dt = maturity / steps
    up, discount = math.exp(sigma * math.sqrt(dt)), math.exp(-rate * dt)
    p = (1 / discount - 1 / up) / (up - 1 / up)
    stock = spot * up ** jnp.arange(-steps, steps + 1, 2.0)

    def back(level: Value, value: Value) -> Value:
        held = discount * (p * jnp.roll(value, -1, 0) + (1 - p) * value)
        return jnp.maximum(held, strikes - (stock * up ** (level + 1.0))[:, None])

    return lax.fori_loop(0, steps, back, jnp.maximum(strikes - stock[:, None], 0))[0]


def change_points(x: Value, penalty: float) -> Value:
    n = len(x)
    sums, starts = jnp.append(0, jnp.cumsum(x)), jnp.arange(n + 1)

    def extend(base: Value, t: Value) -> Value:
        total = jnp.where(starts < t, base - (sums[t] - sums) ** 2 / (t - starts), jnp.inf)
        where = total.argmin()
        return base.at[t].set(total[where] + penalty), where

    last = jnp.append(0, lax.scan(extend, jnp.zeros(n + 1), starts[1:])[1])
    points = lax.scan(lambda t, _: (last[t], t), n, length=n, reverse=True)[1]
    return jnp.where(points > 0, points, jnp.nan)
