"""Linear algebra. A slice whose length moves is a whole array with a mask."""

from __future__ import annotations

import jax.numpy as jnp
from jax import lax, ops

from bench.programs.in_jax import Value


def _rows(parts: Value) -> Value:
    return jnp.cumsum(jnp.zeros(len(parts[0]), "int32").at[parts[2][1:-1]].add(1))


def _times(parts: Value, rows: Value, x: Value) -> Value:
    """A sparse product. JAX's own `BCSR` is slower."""
    terms = parts[0] * x.at[parts[1]].get(mode="promise_in_bounds")
    return ops.segment_sum(terms, rows, len(x), indices_are_sorted=True, mode="promise_in_bounds")


def pagerank(parts: Value, damping: float, tolerance: float) -> Value:
    rows, n = _rows(parts), len(parts[2]) - 1
    degree = jnp.zeros(n).at[parts[1]].add(parts[0])
    share = 1 / jnp.where(degree == 0, 1, degree)

    def step(state: Value) -> Value:
        rank = state[0]
        new = damping * (_times(parts, rows, rank * share) + jnp.sum(rank, where=degree == 0) / n) + (1 - damping) / n
        return new, abs(new - rank).sum(), state[2] + 1

    return lax.while_loop(lambda s: (s[1] >= tolerance) & (s[2] < 200), step, (jnp.full(n, 1 / n), 1.0, 0))[0]


def bicgstab(parts: Value, b: Value, tolerance: float) -> Value:
    rows = _rows(parts)
    inverse = 1 / jnp.zeros_like(b).at[rows].add(parts[0] * (rows == parts[1]))

    def step(state: Value) -> Value:
        r, x, p, v, previous, alpha, omega = state
        rho = b @ r
        p = r + (rho / previous) * (alpha / omega) * (p - omega * v)
        v = _times(parts, rows, inverse * p)
        alpha = rho / (b @ v)
        s = r - alpha * v
        t = _times(parts, rows, inverse * s)
        omega = (t @ s) / (t @ t)
        return s - omega * t, x + inverse * (alpha * p + omega * s), p, v, rho, alpha, omega

    limit = tolerance**2 * (b @ b)
    return lax.while_loop(lambda s: s[0] @ s[0] > limit, step, (b, 0 * b, 0 * b, 0 * b, 1.0, 1.0, 1.0))[1]


def _v_cycle(u: Value, f: Value, h: float) -> Value:
    """On the interior points. A barrier keeps XLA from computing a stencil again for each of its readers."""

    def residual(u: Value) -> Value:
        p = jnp.pad(u, 1)
        return f + (p[2:, 1:-1] + p[:-2, 1:-1] + p[1:-1, 2:] + p[1:-1, :-2] - 4 * u) / h**2

    def smoothed(u: Value) -> Value:
        return lax.fori_loop(0, 2, lambda _, u: u + 0.2 * h**2 * residual(u), u)

    u = smoothed(u)
    if len(u) > 1:
        r = lax.optimization_barrier(residual(u))
        rows = 0.25 * r[:-2:2] + 0.5 * r[1:-1:2] + 0.25 * r[2::2]
        coarse = 0.25 * rows[:, :-2:2] + 0.5 * rows[:, 1:-1:2] + 0.25 * rows[:, 2::2]
        e = jnp.pad(_v_cycle(jnp.zeros_like(coarse), coarse, 2 * h), 1).repeat(2, 0).repeat(2, 1)[1:-1, 1:-1]
        u += 0.25 * (e[1:, 1:] + e[:-1, 1:] + e[1:, :-1] + e[:-1, :-1])
    return smoothed(u)


def multigrid(f: Value, cycles: int) -> Value:
    inner = f[1:-1, 1:-1]
    return jnp.pad(lax.fori_loop(0, cycles, lambda _, u: _v_cycle(u, inner, 1 / (len(f) - 1)), 0 * inner), 1)


def finite_elements(nodes: Value, triangles: Value) -> Value:
    (x, y), n = nodes[triangles].transpose(2, 0, 1), len(nodes)
    gx, gy = jnp.roll(y, -1, 1) - jnp.roll(y, 1, 1), jnp.roll(x, 1, 1) - jnp.roll(x, -1, 1)
    area = 0.5 * abs(gy[:, 2] * gx[:, 1] - gy[:, 1] * gx[:, 2])[:, None, None]
    local = (gx[:, None] * gx[..., None] + gy[:, None] * gy[..., None]) / (4 * area) + area * jnp.eye(3) / 3
    stiffness = jnp.zeros((n, n)).at[triangles[..., None], triangles[:, None]].add(local)
    return jnp.linalg.solve(stiffness, jnp.zeros(n).at[triangles].add(area[:, 0] / 3 * jnp.sin(x.mean(1))[:, None]))


def householder(a: Value, b: Value) -> Value:
    rows, n = jnp.arange(len(a)), a.shape[1]

    def reflect(k: Value, r: Value) -> Value:
        v = jnp.where(rows >= k, r[k], 0)
        v += (rows == k) * jnp.copysign(jnp.linalg.norm(v), v[k])
        return r - jnp.outer(2 / (v @ v) * (r @ v), v)

    r = lax.fori_loop(0, n, reflect, jnp.vstack([a.T, b]))
    return lax.linalg.triangular_solve(r[:n, :n].T, r[n, :n], left_side=True)


def lanczos(h: Value, start: Value, steps: int) -> Value:
    def step(basis: Value, k: Value) -> Value:
        w = h @ basis[k]
        alpha = jnp.vdot(basis[k], w).real
        w = lax.fori_loop(0, k + 1, lambda j, w: w - jnp.vdot(basis[j], w) * basis[j], w)
        beta = jnp.linalg.norm(w)
        return basis.at[k + 1].set(w / beta), (alpha, beta)

    basis = jnp.zeros((steps + 1, len(start)), complex).at[0].set(start / jnp.linalg.norm(start))
    alphas, betas = lax.scan(step, basis, jnp.arange(steps))[1]
    return jnp.linalg.eigvalsh(jnp.diag(alphas) + jnp.diag(betas[:-1], -1), symmetrize_input=False)[:5]
