"""Each program's step as a pure function of its state, for Numba and JAX. It gives the new state, and then its record.

`xp` is NumPy or `jax.numpy`. JAX draws from its own generator, so only its times compare with the others'.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Step = Callable[..., tuple[Any, ...]]


class Pure(NamedTuple):
    """A rewrite. Its step takes a generator, the values that it replaces, and then those that it only reads."""

    make: Callable[[Any], Step]
    state: Callable[[Any], tuple[Any, ...]]
    fixed: Callable[[Any], tuple[Any, ...]]
    """These two take those values from an instance of the program."""


REWRITES: dict[str, Pure] = {}
ONLY_FOR_JAX = ("Relaxation", "Ising")
"""Numba lacks `.at` and a `roll` along an axis. It has these two in `loops.py`."""


def rewrite(name: str, state: str | Callable[[Any], tuple[Any, ...]], fixed: str = "") -> Callable[[Any], None]:
    def getter(names: str) -> Callable[[Any], tuple[Any, ...]]:
        return lambda program: tuple(operator.attrgetter(each)(program) for each in names.split())

    return lambda make: REWRITES.update(
        {name: Pure(make, getter(state) if isinstance(state, str) else state, getter(fixed))}
    )


@rewrite("NBody", "bodies.position bodies.velocity", "mass")
def _(xp: Any) -> Step:
    def step(rng: Any, x: Any, v: Any, mass: Any) -> Any:
        half = x + 0.005 * v
        d = half[None] - half[:, None]
        r2 = (d * d).sum(2) + 0.1
        v = v + 0.01 * (d * (mass / (r2 * xp.sqrt(r2)))[:, :, None]).sum(1)
        return half + 0.005 * v, v, 0

    return step


@rewrite("Langevin", "x v")
def _(xp: Any) -> Step:
    def step(rng: Any, x: Any, v: Any) -> Any:
        damping = xp.exp(-0.01)
        v = damping * (v + 0.04 * x * (1 - x * x)) + xp.sqrt(1 - damping**2) * rng.standard_normal(v.shape)
        return x + 0.01 * v, v, xp.mean(v**2)

    return step


def _flat(training: Any) -> tuple[Any, ...]:
    flat = np.concatenate([each.ravel() for each in training.params])
    return flat, 0 * flat, 0 * flat, 0


@rewrite("Training", _flat, "x y")
def _(xp: Any) -> Step:
    def step(rng: Any, p: Any, m: Any, v: Any, t: Any, data: Any, y: Any) -> Any:
        batch, t = rng.integers(0, len(data), 64), t + 1
        x, w1, b1, w2, b2 = data[batch], p[:512].reshape(16, 32), p[512:544], p[544:576].reshape(32, 1), p[576:]
        h = xp.tanh(x @ w1 + b1)
        error = (h @ w2 + b2 - y[batch]) / 32
        back = (error @ w2.T) * (1 - h * h)
        g = xp.concatenate(((x.T @ back).ravel(), back.sum(0), (h.T @ error).ravel(), error.sum(0)))
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g * g
        return p - 0.01 * (m / (1 - 0.9**t)) / (xp.sqrt(v / (1 - 0.999**t)) + 1e-8), m, v, t, xp.sum(error**2)

    return step


@rewrite("Metropolis", lambda chain: (chain.theta, np.array([chain.level])), "t y")
def _(xp: Any) -> Step:
    def step(rng: Any, theta: Any, old: Any, t: Any, y: Any) -> Any:
        p = theta + rng.normal(0, 0.03, 3)
        level = -50 * xp.sum((y - p[0] * xp.exp(-p[1] * t) * xp.cos(p[2] * t)) ** 2)
        accepts = xp.log(rng.random()) < level - old
        return xp.where(accepts, p, theta), xp.where(accepts, level, old), accepts[0]

    return step


@rewrite("Kalman", "x p", "f h q r z")
def _(xp: Any) -> Step:
    def step(rng: Any, x: Any, p: Any, f: Any, h: Any, q: Any, r: Any, z: Any) -> Any:
        x, p = f @ x, f @ p @ f.T + q
        gain = p @ h.T @ xp.linalg.inv(h @ p @ h.T + r)
        return x + gain @ (z - h @ x), (xp.eye(4) - gain @ h) @ p, 0

    return step


@rewrite("ParticleFilter", "x t")
def _(xp: Any) -> Step:
    def step(rng: Any, x: Any, t: Any) -> Any:
        x = x / 2 + 25 * x / (1 + x**2) + 8 * xp.cos(1.2 * (t + 1)) + rng.normal(0, 3, len(x))
        weights = xp.exp(-0.5 * (2.0 - x**2 / 20) ** 2)
        weights = weights / weights.sum()
        picks = xp.searchsorted(xp.cumsum(weights), (xp.arange(len(x)) + rng.random()) / len(x))
        return x[xp.minimum(picks, len(x) - 1)], t + 1, xp.sum(weights * x)

    return step


@rewrite("Relaxation", "u", "source")
def _(xp: Any) -> Step:
    def step(rng: Any, u: Any, source: Any) -> Any:
        new = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + source) / 4
        return u.at[1:-1, 1:-1].set(new), xp.abs(new - u[1:-1, 1:-1]).max() < 1e-12

    return step


@rewrite("Neurons", "v u")
def _(xp: Any) -> Step:
    def step(rng: Any, v: Any, u: Any) -> Any:
        v = v + 0.5 * (0.04 * v**2 + 5 * v + 140 - u + rng.uniform(0, 12, v.shape))
        u, fired = u + 0.5 * 0.02 * (0.2 * v - u), v >= 30
        return xp.where(fired, -65.0, v), u + 8 * fired, fired.sum()

    return step


@rewrite("Ising", "spins", "beta")
def _(xp: Any) -> Step:
    def step(rng: Any, s: Any, beta: Any) -> Any:
        for colour in (0, 1):
            field = xp.roll(s, 1, 0) + xp.roll(s, -1, 0) + xp.roll(s, 1, 1) + xp.roll(s, -1, 1)
            flips = (xp.indices(s.shape).sum(0) % 2 == colour) & (rng.random(s.shape) < xp.exp(-2 * beta * s * field))
            s = xp.where(flips, -s, s)
        return s, s.mean()

    return step


@rewrite("Normaliser", "mean var count", "batch")
def _(xp: Any) -> Step:
    def step(rng: Any, mean: Any, var: Any, count: Any, batch: Any) -> Any:
        n, own = len(batch), batch.sum(0) / len(batch)
        delta, total = own - mean, count + n
        var = (var * count + ((batch - own) ** 2).sum(0) + delta**2 * count * n / total) / total
        mean = mean + delta * n / total
        return mean, var, total, xp.clip((batch - mean) / xp.sqrt(var + 1e-8), -5, 5)

    return step


@rewrite("Swarm", "cost x v best")
def _(xp: Any) -> Step:
    def step(rng: Any, lowest: Any, x: Any, v: Any, best: Any) -> Any:
        cost = xp.sum(x**2 + 10 - 10 * xp.cos(2 * np.pi * x), 1)
        best, lowest = xp.where((cost < lowest)[:, None], x, best), xp.minimum(cost, lowest)
        pulls = rng.random((2, 100, 30))
        v = 0.7 * v + 1.5 * pulls[0] * (best - x) + 1.5 * pulls[1] * (best[xp.argmin(lowest)] - x)
        return lowest, xp.clip(x + v, -5, 5), v, best, 0

    return step


@rewrite("Heston", "price variance")
def _(xp: Any) -> Step:
    def step(rng: Any, price: Any, variance: Any) -> Any:
        z1, z2, v = rng.standard_normal(price.size), rng.standard_normal(price.size), xp.maximum(variance, 0)
        price = price * xp.exp((0.03 - v / 2) * 0.004 + xp.sqrt(v * 0.004) * z1)
        return price, variance + (2 * (0.04 - v) * 0.004 + 0.3 * xp.sqrt(v * 0.004) * (-0.7 * z1 + 0.51**0.5 * z2)), 0

    return step
