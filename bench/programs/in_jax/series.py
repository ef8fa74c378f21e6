"""The time series."""

from __future__ import annotations

import jax.numpy as jnp
from jax import lax

from bench.programs.in_jax import Value


def _times(a: Value, b: Value) -> Value:
    """A small product as a sum, which XLA fuses, where `@` is a call."""
    return (a[:, :, None] * b).sum(1)


def _solved(a: Value, b: Value) -> Value:
    """The solution for a small positive definite matrix, and its determinant, by unrolled elimination."""
    both, determinant = jnp.hstack([a, b]), 1.0
    for k in range(len(a)):
        determinant, row = determinant * both[k, k], both[k] / both[k, k]
        both = (both - both[:, k, None] * row).at[k].set(row)
    return both[:, len(a) :], determinant


def kalman_smoother(y: Value, f: Value, h: Value, q: Value, r: Value) -> Value:
    def forward(state: Value, observation: Value) -> Value:
        spread = _times(f, state[1])
        x, p = _times(f, state[0]), _times(spread, f.T) + q
        innovation, seen, missing = observation[:, None] - _times(h, x), _times(h, p), jnp.isnan(observation).any()
        solved, determinant = _solved(_times(seen, h.T) + r, jnp.hstack([innovation, seen]))
        change = jnp.where(missing, 0, _times(solved[:, 1:].T, jnp.hstack([innovation, -seen])))
        term = jnp.where(missing, 0, (innovation * solved[:, :1]).sum() + jnp.log((2 * jnp.pi) ** len(h) * determinant))
        return (x + change[:, :1], p + change[:, 1:]), (state[0], spread, x, p, term)

    def backward(later: Value, step: Value) -> Value:
        before, spread, x, p = step
        return before + _times(spread.T, _solved(p, later - x)[0]), later[:, 0]

    last, (*steps, terms) = lax.scan(forward, (jnp.zeros((len(f), 1)), 10 * jnp.eye(len(f))), y)
    return lax.scan(backward, last[0], steps, reverse=True)[1], -0.5 * terms.sum()


def holt_winters(y: Value, period: int, grid: Value) -> Value:
    alpha, beta, gamma = (axis.ravel() for axis in jnp.meshgrid(grid, grid / 10, grid, indexing="ij"))

    def step(t: Value, state: Value) -> Value:
        level, trend, seasons, errors = state
        season = seasons[t % period]
        new = alpha * y[t] / season + (1 - alpha) * (level + trend)
        seasons = seasons.at[t % period].set(gamma * y[t] / new + (1 - gamma) * season)
        return new, beta * (new - level) + (1 - beta) * trend, seasons, errors + (y[t] - (level + trend) * season) ** 2

    mean, zeros = y[:period].mean(), jnp.zeros_like(alpha)
    return lax.fori_loop(period, len(y), step, (mean + zeros, zeros, y[:period, None] / mean + zeros, zeros))[3]


def lomb_scargle(t: Value, y: Value, frequencies: Value) -> Value:
    """With one sine and one cosine for each sample."""
    y, angle = y - y.mean(), 2 * jnp.pi * frequencies[:, None] * t
    c, s = lax.optimization_barrier((jnp.cos(angle), jnp.sin(angle)))
    yc, ys, cc, cs = c @ y, s @ y, (c * c).sum(1), (c * s).sum(1)
    ss = len(t) - cc
    return (ss * yc**2 + cc * ys**2 - 2 * cs * yc * ys) / (cc * ss - cs**2) / (2 * y.var())
