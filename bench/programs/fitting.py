"""Fitting and inference."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import linalg, optimize, special

from bench.runner.programs import Array, program


class GaussianMixture:
    def __init__(self, means: Array) -> None:
        count, dimensions = means.shape
        self.weights, self.means = np.full(count, 1 / count), means.copy()
        self.covariances = np.array([np.eye(dimensions)] * count)

    def expectation(self, x: Array) -> tuple[Array, Any]:
        log_p = np.empty((len(x), len(self.weights)))
        for k, (mean, covariance) in enumerate(zip(self.means, self.covariances, strict=True)):
            factor = linalg.cholesky(covariance, lower=True)
            white = linalg.solve_triangular(factor, (x - mean).T, lower=True)
            log_p[:, k] = -0.5 * (np.sum(white**2, axis=0) + len(mean) * np.log(2 * np.pi))
            log_p[:, k] += np.log(self.weights[k]) - np.sum(np.log(np.diag(factor)))
        total = special.logsumexp(log_p, axis=1, keepdims=True)
        return np.exp(log_p - total), total.mean()

    def maximisation(self, x: Array, responsibilities: Array) -> None:
        counts = responsibilities.sum(axis=0)
        self.weights, self.means = counts / len(x), responsibilities.T @ x / counts[:, None]
        for k, mean in enumerate(self.means):
            self.covariances[k] = (responsibilities[:, k] * (x - mean).T) @ (x - mean) / counts[k]


def _clusters(rng: np.random.Generator) -> tuple[Array, Array]:
    centres = rng.normal(0, 2, (5, 3))
    return centres[rng.integers(0, 5, 10_000)] + rng.normal(size=(10_000, 3)), centres + rng.normal(size=(5, 3))


@program(lambda rng: (*_clusters(rng), 15), tolerance=1e-8)
def gaussian_mixture(x: Array, means: Array, iterations: int) -> tuple[Array, Array]:
    """The means that expectation maximisation finds, and the log likelihood on the way."""
    model, history = GaussianMixture(means), []
    for _ in range(iterations):
        responsibilities, likelihood = model.expectation(x)
        model.maximisation(x, responsibilities)
        history.append(likelihood)
    return model.means, np.array(history)


def spectrum(x: Array, p: Array) -> Array:
    """A baseline, and a Lorentzian line for each height, centre and width that follow it."""
    y = np.full_like(x, p[0])
    for height, centre, width in p[1:].reshape(-1, 3):
        y += height / (1 + ((x - centre) / width) ** 2)
    return y


def _lines(rng: np.random.Generator) -> tuple[Array, ...]:
    x, p = np.linspace(0, 10, 8000), np.array([0.5, 3, 2, 0.3, 2, 4, 0.5, 4, 5.5, 0.2, 1, 8, 0.6])
    return x, spectrum(x, p) + rng.normal(0, 0.1, len(x)), p * rng.uniform(0.93, 1.07, len(p))


@program(_lines, tolerance=1e-5)
def levenberg_marquardt(x: Array, y: Array, p: Array) -> Array:
    """Fits spectral lines, with a Jacobian from forward differences."""
    damping, residual = 1.0, y - spectrum(x, p)
    for _ in range(100):
        jacobian = np.column_stack([(spectrum(x, p + h) - (y - residual)) / 1e-7 for h in 1e-7 * np.eye(len(p))])
        normal = jacobian.T @ jacobian
        step = np.linalg.solve(normal + damping * np.diag(np.diag(normal)), jacobian.T @ residual)
        if np.abs(step).max() < 1e-6:
            break
        trial = y - spectrum(x, p + step)
        if trial @ trial < residual @ residual:
            p, residual, damping = p + step, trial, damping / 3
        else:
            damping *= 4
    return p


def _outcomes(rng: np.random.Generator, n: int = 1000, features: int = 12) -> tuple[Array, Array]:
    x = rng.normal(size=(n, features))
    return x, (rng.random(n) < special.expit(x @ rng.normal(0, 0.7, features))).astype(float)


@program(lambda rng: (rng, *_outcomes(rng), 0.03, 10, 150), own_draws=("jax.jit",), tolerance=1e-7)
def hamiltonian_chain(rng: np.random.Generator, x: Array, y: Array, size: float, leaps: int, draws: int) -> Array:
    """Samples the posterior of a logistic regression, by Hamiltonian Monte Carlo."""

    def potential(w: Array) -> Any:
        z = x @ w
        return np.sum(np.logaddexp(0, z) - y * z) + 0.5 * w @ w

    def force(w: Array) -> Array:
        return x.T @ (y - special.expit(x @ w)) - w

    w, chain = np.zeros(x.shape[1]), []
    for _ in range(draws):
        q, p = w.copy(), rng.standard_normal(len(w))
        energy = potential(q) + 0.5 * p @ p
        p += 0.5 * size * force(q)
        for leap in range(leaps):
            q += size * p
            p += (size if leap < leaps - 1 else 0.5 * size) * force(q)
        if np.log(rng.random()) < energy - potential(q) - 0.5 * p @ p:
            w = q
        chain.append(w)
    return np.array(chain)


def _counts(rng: np.random.Generator, n: int = 20_000) -> tuple[Array, Array]:
    x = np.column_stack([np.ones(n), rng.normal(size=(n, 4))])
    return x, rng.negative_binomial(3, 3 / (3 + np.exp(x @ [1.5, 0.4, -0.3, 0.2, 0]))).astype(float)


@program(_counts, tolerance=1e-4)
def negative_binomial(x: Array, y: Array) -> Array:
    """A regression of overdispersed counts by maximum likelihood. The last parameter is the log of the shape."""

    def loss(p: Array) -> tuple[Any, Array]:
        mu, r = np.exp(x @ p[:-1]), np.exp(p[-1])
        log_share = np.log(r / (r + mu))
        value = special.gammaln(y + r) - special.gammaln(r) + r * log_share + y * np.log(mu / (r + mu))
        by_shape = special.digamma(y + r) - special.digamma(r) + log_share + (mu - y) / (r + mu)
        return -value.mean(), -np.append(x.T @ (r * (y - mu) / (r + mu)) / len(y), r * by_shape.mean())

    return optimize.minimize(loss, np.zeros(x.shape[1] + 1), jac=True, method="L-BFGS-B").x
