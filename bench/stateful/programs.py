"""Programs as scientists write them. Each is a class whose `step` is called in a loop, and is all that gets fused."""

from __future__ import annotations

import dataclasses
import logging
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Bodies:
    position: Array
    velocity: Array
    time: float = 0.0


class NBody:
    def __init__(self, rng: np.random.Generator) -> None:
        self.bodies, self.mass = Bodies(rng.normal(size=(64, 3)), np.zeros((64, 3))), rng.random(64) / 64

    def acceleration(self, bodies: Bodies) -> Array:
        d = bodies.position[None] - bodies.position[:, None]
        r2 = (d * d).sum(2) + 0.1
        return (d * (self.mass / (r2 * np.sqrt(r2)))[:, :, None]).sum(1)

    def step(self, dt: float = 0.01) -> Array:
        old = self.bodies
        half = dataclasses.replace(old, position=old.position + dt / 2 * old.velocity)
        velocity = old.velocity + dt * self.acceleration(half)
        self.bodies = Bodies(half.position + dt / 2 * velocity, velocity, old.time + dt)
        return self.bodies.position


class Langevin:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.x, self.v = rng, rng.normal(size=(1000, 3)), np.zeros((1000, 3))
        self.temperatures: list[float] = []

    def step(self, dt: float = 0.01, friction: float = 1.0) -> Array:
        damping = np.exp(-friction * dt)
        self.v += dt * 4 * self.x * (1 - self.x * self.x)
        self.v = damping * self.v + np.sqrt(1 - damping**2) * self.rng.standard_normal(self.v.shape)
        self.x += dt * self.v
        self.temperatures.append(float(np.mean(self.v**2)))
        return self.x


class Adam:
    def __init__(self, params: list[Array]) -> None:
        self.m, self.v, self.t = [np.zeros_like(p) for p in params], [np.zeros_like(p) for p in params], 0

    def update(self, params: list[Array], grads: list[Array]) -> None:
        self.t += 1
        for i, (p, g) in enumerate(zip(params, grads, strict=True)):
            self.m[i] = 0.9 * self.m[i] + 0.1 * g
            self.v[i] = 0.999 * self.v[i] + 0.001 * g * g
            p -= 0.01 * (self.m[i] / (1 - 0.9**self.t)) / (np.sqrt(self.v[i] / (1 - 0.999**self.t)) + 1e-8)


class Training:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.x = rng, rng.normal(size=(5000, 16))
        self.y = np.sin(self.x[:, :1])
        self.params = [rng.normal(size=(16, 32)) / 4, np.zeros(32), rng.normal(size=(32, 1)) / 6, np.zeros(1)]
        self.optimiser = Adam(self.params)
        self.losses: list[Any] = []

    def step(self) -> Array:
        batch = self.rng.integers(0, len(self.x), 64)
        x, (w1, b1, w2, b2) = self.x[batch], self.params
        h = np.tanh(x @ w1 + b1)
        error = (h @ w2 + b2 - self.y[batch]) / 32
        back = (error @ w2.T) * (1 - h * h)
        self.optimiser.update(self.params, [x.T @ back, back.sum(0), h.T @ error, error.sum(0)])
        self.losses.append(np.sum(error**2))
        log.debug("step %d: loss %f", self.optimiser.t, self.losses[-1])
        return w1


class Metropolis:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.t = rng, np.linspace(0, 4, 400)
        self.y, self.theta = np.exp(-self.t) * np.cos(3 * self.t) + rng.normal(0, 0.1, 400), np.array([1.0, 1.0, 3.0])
        self.level, self.accepted = self.log_density(self.theta), 0
        self.samples: list[Array] = []

    def log_density(self, theta: Array) -> Any:
        height, decay, frequency = theta
        return -50 * np.sum((self.y - height * np.exp(-decay * self.t) * np.cos(frequency * self.t)) ** 2)

    def step(self) -> Array:
        proposal = self.theta + self.rng.normal(0, 0.03, 3)
        level = self.log_density(proposal)
        if np.log(self.rng.random()) < level - self.level:
            self.theta, self.level = proposal, level
            self.accepted += 1
        self.samples.append(self.theta)
        return self.theta


class Kalman:
    def __init__(self, rng: np.random.Generator) -> None:
        self.f, self.h = np.eye(4) + 0.1 * np.eye(4, k=2), np.eye(2, 4)
        self.q, self.r, self.x, self.p = 0.01 * np.eye(4), 0.5 * np.eye(2), np.zeros(4), np.eye(4)
        self.z = rng.normal(size=2)

    def predict(self) -> None:
        self.x = self.f @ self.x
        self.p = self.f @ self.p @ self.f.T + self.q

    def step(self) -> Array:
        self.predict()
        gain = self.p @ self.h.T @ np.linalg.inv(self.h @ self.p @ self.h.T + self.r)
        self.x = self.x + gain @ (self.z - self.h @ self.x)
        self.p = (np.eye(4) - gain @ self.h) @ self.p
        return self.x


class ParticleFilter:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.x, self.t = rng, rng.normal(size=20_000), 0
        self.means: list[Any] = []

    def step(self, seen: float = 2.0) -> Any:
        self.t += 1
        x = self.x / 2 + 25 * self.x / (1 + self.x**2) + 8 * np.cos(1.2 * self.t) + self.rng.normal(0, 3, len(self.x))
        weights = np.exp(-0.5 * (seen - x**2 / 20) ** 2)
        weights /= weights.sum()
        self.means.append(np.sum(weights * x))
        positions = (np.arange(len(x)) + self.rng.random()) / len(x)
        self.x = x[np.minimum(np.searchsorted(np.cumsum(weights), positions), len(x) - 1)]
        return self.means[-1]


class Relaxation:
    def __init__(self, rng: np.random.Generator) -> None:
        self.u, self.source, self.sweeps, self.converged = np.zeros((200, 200)), rng.random((198, 198)), 0, False

    def step(self) -> Array:
        u = self.u
        new = (u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:] + self.source) / 4
        change = np.abs(new - u[1:-1, 1:-1]).max()
        u[1:-1, 1:-1] = new
        self.sweeps += 1
        if change < 1e-12:
            self.converged = True
        return u


class Neurons:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.v, self.u = rng, np.full(2000, -65.0), np.full(2000, -13.0)
        self.record: dict[str, list[Any]] = {"spikes": []}

    def step(self, dt: float = 0.5) -> Array:
        current = self.rng.uniform(0, 12, self.v.shape)
        self.v += dt * (0.04 * self.v**2 + 5 * self.v + 140 - self.u + current)
        self.u += dt * 0.02 * (0.2 * self.v - self.u)
        fired = self.v >= 30
        self.v[fired] = -65
        self.u[fired] += 8
        self.record["spikes"].append(fired.sum())
        return self.v


class Ising:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.spins, self.beta = rng, rng.choice([-1.0, 1.0], (128, 128)), 0.4
        self.colours = [np.indices((128, 128)).sum(0) % 2 == colour for colour in (0, 1)]
        self.magnetisation: list[Any] = []

    def step(self) -> Array:
        for colour in self.colours:
            s = self.spins
            field = np.roll(s, 1, 0) + np.roll(s, -1, 0) + np.roll(s, 1, 1) + np.roll(s, -1, 1)
            flips = colour & (self.rng.random(s.shape) < np.exp(-2 * self.beta * s * field))
            self.spins = np.where(flips, -s, s)
        self.magnetisation.append(self.spins.mean())
        return self.spins


class Normaliser:
    def __init__(self, rng: np.random.Generator) -> None:
        self.batch, self.mean, self.var, self.count = rng.normal(size=(32, 12)), np.zeros(12), np.ones(12), 1

    def step(self) -> Array:
        n, delta = len(self.batch), self.batch.mean(0) - self.mean
        total = self.count + n
        self.var = (self.var * self.count + self.batch.var(0) * n + delta**2 * self.count * n / total) / total
        self.mean, self.count = self.mean + delta * n / total, total
        return np.clip((self.batch - self.mean) / np.sqrt(self.var + 1e-8), -5, 5)


class Swarm:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.x, self.v = rng, rng.uniform(-5, 5, (100, 30)), np.zeros((100, 30))
        self.best, self.cost = self.x.copy(), np.full(100, np.inf)

    def step(self) -> Array:
        cost = np.sum(self.x**2 + 10 - 10 * np.cos(2 * np.pi * self.x), axis=1)
        better = cost < self.cost
        self.best[better], self.cost[better] = self.x[better], cost[better]
        leader = self.best[np.argmin(self.cost)]
        own, social = self.rng.random((2, *self.x.shape))
        self.v = 0.7 * self.v + 1.5 * own * (self.best - self.x) + 1.5 * social * (leader - self.x)
        self.x = np.clip(self.x + self.v, -5, 5)
        return self.cost


class Heston:
    def __init__(self, rng: np.random.Generator) -> None:
        self.rng, self.price, self.variance = rng, np.full(200_000, 100.0), np.full(200_000, 0.04)

    def step(self, dt: float = 0.004) -> Array:
        z1, z2 = self.rng.standard_normal(self.price.size), self.rng.standard_normal(self.price.size)
        v = np.maximum(self.variance, 0)
        self.price *= np.exp((0.03 - v / 2) * dt + np.sqrt(v * dt) * z1)
        self.variance += 2 * (0.04 - v) * dt + 0.3 * np.sqrt(v * dt) * (-0.7 * z1 + np.sqrt(0.51) * z2)
        return self.price
