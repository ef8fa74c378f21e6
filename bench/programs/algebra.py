"""Sparse and dense linear algebra."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import sparse

from bench.runner.programs import Array, program


def _links(rng: np.random.Generator, pages: int = 30_000, links: int = 240_000) -> Any:
    ends = (pages * rng.random(links) ** 2).astype(int), rng.integers(0, pages - 500, links)
    return sparse.csr_array((np.ones(links), ends), shape=(pages, pages))


@program(lambda rng: (_links(rng), 0.85, 1e-10))
def pagerank(links: Any, damping: float, tolerance: float) -> Array:
    """`links[i, j]` counts those from page `j` to page `i`."""
    n = links.shape[0]
    degree = links.sum(axis=0)
    dangling = degree == 0
    share = 1 / np.where(dangling, 1, degree)
    rank = np.full(n, 1 / n)
    for _ in range(200):
        new = damping * (links @ (rank * share) + rank[dangling].sum() / n) + (1 - damping) / n
        error = np.abs(new - rank).sum()
        rank = new
        if error < tolerance:
            break
    return rank


class JacobiPreconditioner:
    def __init__(self, matrix: Any) -> None:
        self.inverse = 1 / matrix.diagonal()

    def __call__(self, residual: Array) -> Array:
        return self.inverse * residual


def _convection(rng: np.random.Generator, side: int = 120) -> tuple[Any, Array]:
    line = sparse.diags_array([-1.3, 2.0, -0.7], offsets=[-1, 0, 1], shape=(side, side))
    decay = sparse.diags_array(rng.uniform(0, 0.3, side**2))
    return sparse.csr_array(sparse.kronsum(line, line) + decay), rng.random(side**2)


@program(lambda rng: (*_convection(rng), 1e-10), tolerance=1e-6)
def bicgstab(a: Any, b: Array, tolerance: float) -> Array:
    precondition = JacobiPreconditioner(a)
    x, r, shadow = np.zeros_like(b), b.copy(), b.copy()
    p, v = np.zeros_like(b), np.zeros_like(b)
    rho: Any = 1.0
    alpha = omega = rho
    while np.linalg.norm(r) > tolerance * np.linalg.norm(b):
        rho, previous = shadow @ r, rho
        p = r + (rho / previous) * (alpha / omega) * (p - omega * v)
        y = precondition(p)
        v = a @ y
        alpha = rho / (shadow @ v)
        s = r - alpha * v
        z = precondition(s)
        t = a @ z
        omega = (t @ s) / (t @ t)
        x += alpha * y + omega * z
        r = s - omega * t
    return x


def residual(u: Array, f: Array, h: float) -> Array:
    r = np.zeros_like(u)
    r[1:-1, 1:-1] = f[1:-1, 1:-1] + (u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]) / h**2
    return r


def v_cycle(u: Array, f: Array, h: float) -> Array:
    """With two damped Jacobi sweeps on each side, full weighting and bilinear interpolation."""
    for _ in range(2):
        u = u + 0.2 * h**2 * residual(u, f, h)
    if len(u) > 3:
        r = residual(u, f, h)
        rows = 0.25 * r[1:-2:2] + 0.5 * r[2:-1:2] + 0.25 * r[3::2]
        coarse = np.pad(0.25 * rows[:, 1:-2:2] + 0.5 * rows[:, 2:-1:2] + 0.25 * rows[:, 3::2], 1)
        error = np.zeros_like(u)
        error[::2, ::2] = v_cycle(np.zeros_like(coarse), coarse, 2 * h)
        error[1::2, ::2] = 0.5 * (error[:-1:2, ::2] + error[2::2, ::2])
        error[:, 1::2] = 0.5 * (error[:, :-1:2] + error[:, 2::2])
        u = u + error
    for _ in range(2):
        u = u + 0.2 * h**2 * residual(u, f, h)
    return u


@program(lambda rng: (rng.random((257, 257)), 8))
def multigrid(f: Array, cycles: int) -> Array:
    """Poisson's equation on the unit square."""
    u = np.zeros_like(f)
    for _ in range(cycles):
        u = v_cycle(u, f, 1 / (len(f) - 1))
    return u


def _mesh(rng: np.random.Generator, side: int = 20) -> tuple[Array, Array]:
    nodes = np.indices((side, side)).reshape(2, -1).T + rng.uniform(-0.2, 0.2, (side**2, 2))
    corner = np.arange(side**2).reshape(side, side)[:-1, :-1].reshape(-1, 1)
    shapes = np.array([[0, side, 1], [1, side, side + 1]])
    return nodes.copy(), np.concatenate([corner + shape for shape in shapes])


@program(_mesh)
def finite_elements(nodes: Array, triangles: Array) -> Array:
    """Assembles and solves `u - laplacian(u) = sin(x)` on linear triangles, with a lumped mass."""
    stiffness, load = np.zeros((len(nodes), len(nodes))), np.zeros(len(nodes))
    reference = np.array([[-1.0, 1.0, 0.0], [-1.0, 0.0, 1.0]])
    for triangle in triangles:
        corners = nodes[triangle]
        jacobian = reference @ corners
        area = 0.5 * abs(np.linalg.det(jacobian))
        gradients = np.linalg.inv(jacobian) @ reference
        stiffness[np.ix_(triangle, triangle)] += area * (gradients.T @ gradients + np.eye(3) / 3)
        load[triangle] += area / 3 * np.sin(corners[:, 0].mean())
    return np.linalg.solve(stiffness, load)


@program(lambda rng: (rng.normal(size=(600, 120)), rng.normal(size=600)))
def householder(a: Array, b: Array) -> Array:
    """Least squares, by reflections and back substitution."""
    r, y, n = a.copy(), b.copy(), a.shape[1]
    for k in range(n):
        v = r[k:, k].copy()
        v[0] += np.copysign(np.linalg.norm(v), v[0])
        v /= np.linalg.norm(v)
        r[k:, k:] -= 2 * np.outer(v, v @ r[k:, k:])
        y[k:] -= 2 * v * (v @ y[k:])
    x = np.zeros(n)
    for k in reversed(range(n)):
        x[k] = (y[k] - r[k, k + 1 :] @ x[k + 1 :]) / r[k, k]
    return x


def _hamiltonian(rng: np.random.Generator, n: int = 400) -> tuple[Array, Array]:
    a = rng.normal(size=(n, n, 2)) @ np.array([1, 1j])
    return (a + a.conj().T) / n**0.5, np.ones(n, complex)


@program(lambda rng: (*_hamiltonian(rng), 80), tolerance=1e-8)
def lanczos(h: Array, start: Array, steps: int) -> Array:
    """The lowest levels of a Hermitian matrix, with each vector made orthogonal to all before it."""
    basis, alphas, betas = [start / np.linalg.norm(start)], [], []
    for _ in range(steps):
        w = h @ basis[-1]
        alphas.append(np.vdot(basis[-1], w).real)
        for q in basis:
            w -= np.vdot(q, w) * q
        betas.append(np.linalg.norm(w))
        basis.append(w / betas[-1])
    return np.linalg.eigvalsh(np.diag(alphas) + np.diag(betas[:-1], -1))[:5]
