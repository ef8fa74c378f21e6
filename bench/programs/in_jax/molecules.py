"""Molecular dynamics, with an array for each coordinate."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import lax, random
from jax.scipy.special import erfc

from bench.programs.in_jax import Value
from bench.programs.molecules import CUTOFF


def _offsets(x: Value, box: float) -> list[Value]:
    return [(d := row[:, None] - row) - box * jnp.rint(d / box) for row in x]


def _pair_forces(x: Value, box: float) -> Value:
    """The forces, the potential energy and the virial."""
    d = _offsets(x, box)
    r2 = d[0] ** 2 + d[1] ** 2 + d[2] ** 2
    inverse = jnp.where((r2 < CUTOFF**2) & (r2 > 0), 1 / r2, 0)
    work = 24 * inverse**3 * (2 * inverse**3 - 1)
    force = jnp.stack([(work * inverse * each).sum(1) for each in d])
    return force, 2 * jnp.sum(inverse**3 * (inverse**3 - 1)), work.sum() / 2


def lennard_jones(positions: Value, velocities: Value, box: float, dt: float, steps: int) -> Value:
    def step(state: Value, _: None) -> Value:
        x, v, force = state
        v += 0.5 * dt * force
        x = (x + dt * v) % box
        force, potential, _ = _pair_forces(x, box)
        v += 0.5 * dt * force
        return (x, v, force), potential + 0.5 * jnp.sum(v**2)

    state, energies = lax.scan(step, (positions.T, velocities.T, _pair_forces(positions.T, box)[0]), length=steps)
    return state[1].T, energies


def polymers(key: Value, x: Value, bonds: Value, angles: Value, dt: float, steps: int) -> Value:
    def between(x: Value, i: Value, j: Value) -> Value:
        length = jnp.linalg.norm(d := x[j] - x[i], axis=1, keepdims=True)
        return d / length, length

    def step(x: Value, key: Value) -> Value:
        (unit, length), (i, j, k) = between(x, *bonds.T), angles.T
        (a, la), (b, lb) = between(x, j, i), between(x, j, k)
        pull, cosine = 100 * (length - 1) * unit, jnp.sum(a * b, 1, keepdims=True)
        on_i, on_k = -2 * (b - cosine * a) / la, -2 * (a - cosine * b) / lb
        force = jnp.zeros_like(x).at[bonds[:, 0]].add(pull).at[bonds[:, 1]].add(-pull)
        force = force.at[i].add(on_i).at[k].add(on_k).at[j].add(-on_i - on_k)
        return x + dt * force + (2 * dt) ** 0.5 * random.normal(key, x.shape), None

    return lax.scan(step, x, random.split(key, steps))[0]


def ewald(x: Value, q: Value, box: float, alpha: float, modes: int) -> Value:
    """Over half of the wave vectors, with each phase a product of one for each axis."""
    r = jnp.sqrt(sum(d * d for d in _offsets(x.T, box)))
    near = 0.5 * jnp.sum(jnp.where(r > 0, q[:, None] * q * erfc(alpha * r) / r, 0))
    n = np.indices((2 * modes + 1,) * 3).reshape(3, -1).T - modes
    n = n[len(n) // 2 + 1 :]
    n = n[(n**2).sum(1) <= modes**2]
    k = 2 * np.pi / box * n
    weight = 4 * np.pi / box**3 * np.exp(-(k**2).sum(1) / (4 * alpha**2)) / (k**2).sum(1)
    table = lax.optimization_barrier(jnp.exp(2j * np.pi / box * np.arange(-modes, modes + 1)[:, None] * x.T[:, None]))
    phases = table[0, n[:, 0] + modes] * table[1, n[:, 1] + modes] * table[2, n[:, 2] + modes]
    structure = phases @ q
    forces = 2 * q * ((k.T * weight) @ jnp.imag(phases * structure.conj()[:, None]))
    return near + jnp.sum(weight * abs(structure) ** 2) - alpha / np.sqrt(np.pi) * jnp.sum(q**2), forces.T


def cell_list(x: Value, box: float) -> Value:
    """All pairs: with four cells to a side, cells that are padded to one capacity would save nothing."""
    force, _, virial = _pair_forces(x.T, box)
    return force.T, virial
