"""Fitting and inference."""

from __future__ import annotations

import functools

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.scipy.special import expit, gammaln
from scipy import optimize

from bench.programs.in_jax import Value
from bench.runner.programs import driver


def gaussian_mixture(points: Value, means: Value, iterations: int) -> Value:
    x, (count, d) = points.T, means.shape
    pairs = (x[:, None] * x).reshape(d * d, -1)

    def step(state: Value, _: None) -> Value:
        weights, means, covariances = state
        inverse, centred = jnp.linalg.inv(jnp.linalg.cholesky(covariances)), x - means[:, :, None]
        squares = sum(sum(inverse[:, a, b, None] * centred[:, b] for b in range(a + 1)) ** 2 for a in range(d))
        peaks = jnp.log(weights * jnp.diagonal(inverse, 0, 1, 2).prod(1)) - 0.5 * d * np.log(2 * np.pi)
        log_p = peaks[:, None] - 0.5 * squares
        top = functools.reduce(jnp.maximum, log_p)
        p = jnp.exp(log_p - top)
        shares = p / (total := sum(p))
        counts = shares.sum(1)
        means = shares @ points / counts[:, None]
        covariances = (shares @ pairs.T / counts[:, None]).reshape(count, d, d) - means[:, None] * means[:, :, None]
        return (counts / len(points), means, covariances), jnp.mean(top + jnp.log(total))

    start = jnp.full(count, 1 / count), means, jnp.tile(jnp.eye(d), (count, 1, 1))
    state, history = lax.scan(step, start, length=iterations)
    return state[1], history


def levenberg_marquardt(x: Value, y: Value, p: Value) -> Value:
    def spectrum(p: Value) -> Value:
        return p[0] + sum(h * w**2 / (w**2 + (x - c) ** 2) for h, c, w in p[1:].reshape(-1, 3))

    def step(state: Value) -> Value:
        p, model, damping, _, count = state
        jacobian = (jax.vmap(spectrum)(p + 1e-7 * jnp.eye(len(p))) - model) / 1e-7
        move = jnp.linalg.solve(jacobian @ jacobian.T * (1 + damping * jnp.eye(len(p))), jacobian @ (y - model))
        trial, goes_on = spectrum(p + move), abs(move).max() >= 1e-6
        better = goes_on & (jnp.sum((y - trial) ** 2) < jnp.sum((y - model) ** 2))
        damping *= jnp.where(better, 1 / 3, 4)
        return p + better * move, jnp.where(better, trial, model), damping, goes_on, count + 1

    return lax.while_loop(lambda state: state[3] & (state[4] < 100), step, (p, spectrum(p), 1.0, True, 0))[0]


def hamiltonian_chain(key: Value, rows: Value, y: Value, size: float, leaps: int, draws: int) -> Value:
    """The potential and the force at the current sample are kept."""
    x, (first, second) = rows.T, random.split(key)

    def potential(w: Value) -> Value:
        return jnp.sum(jnp.logaddexp(0, z := w @ x) - y * z) + 0.5 * w @ w

    def force(w: Value) -> Value:
        return x @ (y - expit(w @ x)) - w

    def leap(_: Value, state: Value) -> Value:
        q, p, pull = state
        p += 0.5 * size * pull
        pull = force(q := q + size * p)
        return q, p + 0.5 * size * pull, pull

    def draw(state: Value, noise: Value) -> Value:
        (w, pull, level), (start, threshold) = state, noise
        q, p, pull = lax.fori_loop(0, leaps, leap, (w, start, pull))
        accept = (proposed := potential(q)) + 0.5 * (p @ p - start @ start) - level < threshold
        state = jax.tree.map(functools.partial(jnp.where, accept), (q, pull, proposed), state)
        return state, state[0]

    w, noise = jnp.zeros(len(x)), (random.normal(first, (draws, len(x))), random.exponential(second, (draws,)))
    return lax.scan(draw, (w, force(w), potential(w)), noise)[1]


def _loss(p: Value, x: Value, y: Value, counts: Value) -> Value:
    """`counts` has how often each value of `y` occurs, so that `gammaln` runs once for each."""
    z, r = x @ p[:-1], jnp.exp(p[-1])
    gammas = counts @ (gammaln(jnp.arange(len(counts)) + r) - gammaln(r))
    return -(gammas + jnp.sum(r * p[-1] + y * z - (r + y) * jnp.log(r + jnp.exp(z)))) / len(y)


_BOTH = jax.jit(jax.value_and_grad(_loss))


@driver
def negative_binomial(x: Value, y: Value) -> Value:
    counts = jnp.array(np.bincount(np.asarray(y, int)), float)

    def loss(p: Value) -> Value:
        return tuple(map(np.asarray, _BOTH(p, x, y, counts)))

    return optimize.minimize(loss, np.zeros(x.shape[1] + 1), jac=True, method="L-BFGS-B").x
