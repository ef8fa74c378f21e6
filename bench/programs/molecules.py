"""Molecular dynamics, in reduced units."""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import Any

import numpy as np
from scipy.special import erfc

from bench.runner.programs import Array, program

CUTOFF = 2.5


def _lattice(rng: np.random.Generator, side: int, spacing: float = 1.15) -> Array:
    """The sites of a cubic crystal, a little shaken."""
    return spacing * (np.indices((side,) * 3).reshape(3, -1).T + rng.uniform(0.45, 0.55, (side**3, 3))).copy()


class LennardJonesFluid:
    def __init__(self, positions: Array, velocities: Array, box: float) -> None:
        self.x, self.v, self.box = positions.copy(), velocities.copy(), box
        self.force, self.potential = self.forces()

    def forces(self) -> tuple[Array, Any]:
        d = self.x[:, None, :] - self.x[None, :, :]
        d -= self.box * np.round(d / self.box)
        r2 = np.einsum("ijk,ijk->ij", d, d)
        np.fill_diagonal(r2, np.inf)
        inverse6 = np.where(r2 < CUTOFF**2, 1 / r2**3, 0)
        magnitude = 24 * inverse6 * (2 * inverse6 - 1) / r2
        return (magnitude[:, :, None] * d).sum(axis=1), 2 * np.sum(inverse6 * (inverse6 - 1))

    def run(self, dt: float, steps: int) -> Iterator[Any]:
        """Takes velocity Verlet steps, and yields the total energy after each."""
        for _ in range(steps):
            self.v += 0.5 * dt * self.force
            self.x = (self.x + dt * self.v) % self.box
            self.force, self.potential = self.forces()
            self.v += 0.5 * dt * self.force
            yield self.potential + 0.5 * np.sum(self.v**2)


@program(lambda rng: (_lattice(rng, 6), rng.normal(size=(216, 3)), 6.9, 0.004, 25))
def lennard_jones(positions: Array, velocities: Array, box: float, dt: float, steps: int) -> tuple[Array, Array]:
    fluid = LennardJonesFluid(positions, velocities, box)
    energies = np.array(list(fluid.run(dt, steps)))
    return fluid.v, energies


def _melt(rng: np.random.Generator, chains: int = 50, beads: int = 40) -> tuple[Array, ...]:
    x = np.cumsum(rng.normal(0.4, 0.4, (chains, beads, 3)), axis=1).reshape(-1, 3)
    index = np.arange(len(x)).reshape(chains, beads)
    bonds, angles = (np.stack([index[:, k : beads - n + 1 + k].ravel() for k in range(n)], 1) for n in (2, 3))
    return x, bonds, angles


def bonded_forces(x: Array, bonds: Array, angles: Array) -> Array:
    """Those of harmonic bonds, and of the bending energy `2 * (1 + cos(angle))`."""
    force = np.zeros_like(x)
    i, j = bonds.T
    d = x[j] - x[i]
    length = np.linalg.norm(d, axis=1, keepdims=True)
    pull = 100 * (length - 1) * d / length
    np.add.at(force, i, pull)
    np.add.at(force, j, -pull)
    i, j, k = angles.T
    a, b = x[i] - x[j], x[k] - x[j]
    la, lb = np.linalg.norm(a, axis=1, keepdims=True), np.linalg.norm(b, axis=1, keepdims=True)
    cosine = np.sum(a * b, axis=1, keepdims=True) / (la * lb)
    on_i, on_k = -2 * (b / lb - cosine * a / la) / la, -2 * (a / la - cosine * b / lb) / lb
    np.add.at(force, i, on_i)
    np.add.at(force, k, on_k)
    np.add.at(force, j, -on_i - on_k)
    return force


@program(lambda rng: (rng, *_melt(rng), 0.001, 50), own_draws=("jax.jit",))
def polymers(rng: np.random.Generator, x: Array, bonds: Array, angles: Array, dt: float, steps: int) -> Array:
    """Brownian dynamics of bead-spring chains."""
    for _ in range(steps):
        x = x + dt * bonded_forces(x, bonds, angles) + np.sqrt(2 * dt) * rng.standard_normal(x.shape)
    return x


@program(lambda rng: (_lattice(rng, 8), rng.permutation(np.repeat([-1.0, 1.0], 256)), 9.2, 0.7, 6))
def ewald(x: Array, q: Array, box: float, alpha: float, modes: int) -> tuple[Any, Array]:
    """The Coulomb energy of a periodic box, and the forces from its reciprocal part."""
    i, j = np.triu_indices(len(x), 1)
    d = x[i] - x[j]
    r = np.linalg.norm(d - box * np.rint(d / box), axis=1)
    near = np.sum(q[i] * q[j] * erfc(alpha * r) / r)
    n = np.mgrid[-modes : modes + 1, -modes : modes + 1, -modes : modes + 1].reshape(3, -1).T
    n2 = np.sum(n**2, axis=1)
    k = 2 * np.pi / box * n[(n2 > 0) & (n2 <= modes**2)]
    k2 = np.sum(k**2, axis=1)
    weight = 2 * np.pi / box**3 * np.exp(-k2 / (4 * alpha**2)) / k2
    phases = np.exp(1j * (x @ k.T))
    structure = q @ phases
    far = np.sum(weight * np.abs(structure) ** 2)
    forces = 2 * q[:, None] * ((np.imag(phases * structure.conj()) * weight) @ k)
    return near + far - alpha / np.sqrt(np.pi) * np.sum(q**2), forces


@program(lambda rng: (_lattice(rng, 9), 10.35))
def cell_list(x: Array, box: float) -> tuple[Array, Any]:
    """Lennard-Jones forces and their virial, from linked lists of the atoms in each cell."""
    side = int(box / CUTOFF)
    cells = (x / box * side).astype(int) % side
    head, following = np.full((side, side, side), -1), np.empty(len(x), dtype=int)
    for i, (a, b, c) in enumerate(cells):
        following[i], head[a, b, c] = head[a, b, c], i
    force, virial = np.zeros_like(x), 0.0
    for i, (a, b, c) in enumerate(cells):
        neighbours = []
        for da, db, dc in itertools.product((-1, 0, 1), repeat=3):
            j = head[(a + da) % side, (b + db) % side, (c + dc) % side]
            while j > i:
                neighbours.append(j)
                j = following[j]
        d = x[i] - x[neighbours]
        d -= box * np.rint(d / box)
        r2 = np.sum(d * d, axis=1)
        work = np.where(r2 < CUTOFF**2, 24 * (2 / r2**6 - 1 / r2**3), 0)
        pair = (work / r2)[:, None] * d
        force[i] += pair.sum(axis=0)
        force[neighbours] -= pair
        virial += work.sum()
    return force, virial
