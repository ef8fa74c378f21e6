"""Time series."""

from __future__ import annotations

import itertools
from typing import Any

import numpy as np

from bench.runner.programs import Array, program


def _track(rng: np.random.Generator, n: int = 1500) -> tuple[Array, ...]:
    y = np.cumsum(np.cumsum(rng.normal(0, 0.1, (n, 2)), 0), 0) + rng.normal(size=(n, 2))
    y[rng.random(n) < 0.1] = np.nan
    return y, np.eye(4) + np.eye(4, k=2), np.eye(2, 4), np.diag([0.001, 0.001, 0.01, 0.01]), np.eye(2)


@program(_track, tolerance=1e-8)
def kalman_smoother(y: Array, f: Array, h: Array, q: Array, r: Array) -> tuple[Array, Any]:
    """The Rauch-Tung-Striebel means of a track with gaps, and its log likelihood."""
    x, p, likelihood = np.zeros(len(f)), 10 * np.eye(len(f)), 0.0
    predicted, filtered = [], []
    for observation in y:
        x, p = f @ x, f @ p @ f.T + q
        predicted.append((x, p))
        if not np.isnan(observation).any():
            innovation, s = observation - h @ x, h @ p @ h.T + r
            gain = np.linalg.solve(s, h @ p).T
            x, p = x + gain @ innovation, p - gain @ s @ gain.T
            likelihood -= 0.5 * (innovation @ np.linalg.solve(s, innovation) + np.linalg.slogdet(2 * np.pi * s)[1])
        filtered.append((x, p))
    smoothed = np.empty((len(y), len(f)))
    smoothed[-1] = x
    for t in range(len(y) - 2, -1, -1):
        (x, p), (x_next, p_next) = filtered[t], predicted[t + 1]
        smoothed[t] = x + p @ f.T @ np.linalg.solve(p_next, smoothed[t + 1] - x_next)
    return smoothed, likelihood


class HoltWinters:
    """Exponential smoothing, with an additive trend and a multiplicative season."""

    def __init__(self, first: Array, alpha: float, beta: float, gamma: float) -> None:
        self.alpha, self.beta, self.gamma = alpha, beta, gamma
        self.level, self.trend, self.season = first.mean(), 0.0, first / first.mean()
        self.time = 0

    def forecast(self) -> Any:
        return (self.level + self.trend) * self.season[self.time % len(self.season)]

    def update(self, value: float) -> None:
        slot, last = self.time % len(self.season), self.level
        self.level = self.alpha * value / self.season[slot] + (1 - self.alpha) * (last + self.trend)
        self.trend = self.beta * (self.level - last) + (1 - self.beta) * self.trend
        self.season[slot] = self.gamma * value / self.level + (1 - self.gamma) * self.season[slot]
        self.time += 1


def _demand(rng: np.random.Generator, n: int = 1000) -> Array:
    return (100 + np.cumsum(rng.normal(0.1, 0.5, n))) * rng.normal(1 + 0.2 * np.sin(np.arange(n) * np.pi / 12), 0.02)


@program(lambda rng: (_demand(rng), 24, np.array([0.02, 0.1, 0.2, 0.4])))
def holt_winters(y: Array, period: int, grid: Array) -> Array:
    """The squared error of one-step forecasts, for each choice of the three rates."""
    errors = []
    for alpha, beta, gamma in itertools.product(grid, repeat=3):
        model, error = HoltWinters(y[:period], alpha, beta / 10, gamma), 0.0
        for value in y[period:]:
            error += (value - model.forecast()) ** 2
            model.update(value)
        errors.append(error)
    return np.array(errors)


def _light_curve(rng: np.random.Generator, n: int = 600) -> tuple[Array, Array]:
    t = np.sort(rng.uniform(0, 100, n))
    return t, np.sin(2 * np.pi * t / 0.73) + rng.normal(size=n)


@program(lambda rng: (*_light_curve(rng), np.linspace(0.01, 3, 1200)), tolerance=1e-8)
def lomb_scargle(t: Array, y: Array, frequencies: Array) -> Array:
    """The periodogram of unevenly spaced samples."""
    y = y - y.mean()
    power = np.empty_like(frequencies)
    for i, frequency in enumerate(frequencies):
        omega = 2 * np.pi * frequency
        tau = np.arctan2(np.sum(np.sin(2 * omega * t)), np.sum(np.cos(2 * omega * t))) / (2 * omega)
        c, s = np.cos(omega * (t - tau)), np.sin(omega * (t - tau))
        power[i] = np.dot(y, c) ** 2 / np.dot(c, c) + np.dot(y, s) ** 2 / np.dot(s, s)
    return power / (2 * y.var())
