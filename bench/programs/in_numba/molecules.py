"""Molecular dynamics, with an array for each coordinate where that vectorises."""

from __future__ import annotations

import math

import numpy as np
from numba import prange

from bench.programs.molecules import CUTOFF
from bench.runner.programs import Array


def _image(d: float, box: float) -> float:
    return d - box * np.rint(d * (1 / box))


def _pair_forces(x: Array, box: float, force: Array) -> float:
    potential, n = 0.0, x.shape[1]
    for i in prange(n):
        fx = fy = fz = energy = 0.0
        for j in range(n):
            dx, dy, dz = _image(x[0, i] - x[0, j], box), _image(x[1, i] - x[1, j], box), _image(x[2, i] - x[2, j], box)
            r2 = dx * dx + dy * dy + dz * dz
            inverse = 1 / r2 if (r2 < CUTOFF**2) & (r2 > 0) else 0.0
            sixth = inverse * inverse * inverse
            magnitude = 24 * sixth * (2 * sixth - 1) * inverse
            fx, fy, fz = fx + magnitude * dx, fy + magnitude * dy, fz + magnitude * dz
            energy += sixth * (sixth - 1)
        force[0, i], force[1, i], force[2, i] = fx, fy, fz
        potential += 2 * energy
    return potential


def lennard_jones(positions: Array, velocities: Array, box: float, dt: float, steps: int) -> tuple[Array, Array]:
    x, v, force, energies = positions.T.copy(), velocities.T.copy(), np.empty(positions.T.shape), np.empty(steps)
    _pair_forces(x, box, force)
    for step in range(steps):
        for k in range(3):
            for i in range(x.shape[1]):
                v[k, i] += 0.5 * dt * force[k, i]
                moved = x[k, i] + dt * v[k, i]
                x[k, i] = moved - box * np.floor(moved / box)
        energy = _pair_forces(x, box, force)
        for k in range(3):
            for i in range(x.shape[1]):
                v[k, i] += 0.5 * dt * force[k, i]
                energy += 0.5 * v[k, i] ** 2
        energies[step] = energy
    return v.T, energies


def _between(x: Array, i: int, j: int) -> tuple[tuple[float, float, float], float]:
    """The unit vector from bead `i` to bead `j`, and the inverse of their distance."""
    a, b, c = x[j, 0] - x[i, 0], x[j, 1] - x[i, 1], x[j, 2] - x[i, 2]
    inverse = 1 / math.sqrt(a * a + b * b + c * c)
    return (a * inverse, b * inverse, c * inverse), inverse


def polymers(rng: np.random.Generator, x0: Array, bonds: Array, angles: Array, dt: float, steps: int) -> Array:
    x, force, pairs, triples = x0.copy(), np.zeros(x0.shape), bonds.astype(np.uint32), angles.astype(np.uint32)
    for _ in range(steps):
        for n in range(len(pairs)):
            i, j = pairs[n, 0], pairs[n, 1]
            unit, inverse = _between(x, i, j)
            for axis in range(3):
                pull = 100 * (1 / inverse - 1) * unit[axis]
                force[i, axis] += pull
                force[j, axis] -= pull
        for n in range(len(triples)):
            i, j, k = triples[n, 0], triples[n, 1], triples[n, 2]
            (a, over_a), (b, over_b) = _between(x, j, i), _between(x, j, k)
            cosine = a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
            for axis in range(3):
                on_i, on_k = -2 * (b[axis] - cosine * a[axis]) * over_a, -2 * (a[axis] - cosine * b[axis]) * over_b
                force[i, axis] += on_i
                force[k, axis] += on_k
                force[j, axis] -= on_i + on_k
        for n in range(len(x)):
            for axis in range(3):
                x[n, axis] += dt * force[n, axis] + math.sqrt(2 * dt) * rng.standard_normal()
                force[n, axis] = 0
    return x


def _near_energy(x: Array, q: Array, box: float, alpha: float) -> float:
    total, n = 0.0, len(q)
    for half in prange((n + 1) // 2):
        for i in (np.int64(half), np.int64(n - 1 - half)):
            for j in range(i):
                dx, dy, dz = x[0, i] - x[0, j], x[1, i] - x[1, j], x[2, i] - x[2, j]
                r = math.sqrt(_image(dx, box) ** 2 + _image(dy, box) ** 2 + _image(dz, box) ** 2)
                total += q[i] * q[j] * math.erfc(alpha * r) / r
    return total


def ewald(positions: Array, q: Array, box: float, alpha: float, modes: int) -> tuple[float, Array]:
    """As codes for it do: over half of the wave vectors, with each phase a product of one for each axis."""
    x, n, unit = positions.T.copy(), len(q), 2 * math.pi / box
    table = np.empty((3, 2 * modes + 1, n), np.complex128)
    for axis in range(3):
        for m in range(modes + 1):
            for i in range(n):
                angle = unit * m * x[axis, i]
                table[axis, modes + m, i] = complex(math.cos(angle), math.sin(angle))
                table[axis, modes - m, i] = table[axis, modes + m, i].conjugate()
    energy, forces = _near_energy(x, q, box, alpha) - alpha / math.sqrt(math.pi) * np.sum(q**2), np.zeros((3, n))
    real, imag = np.empty(n), np.empty(n)
    for a, b, c in np.ndindex(2 * modes + 1, 2 * modes + 1, 2 * modes + 1):
        wave = a - modes, b - modes, c - modes
        size = wave[0] ** 2 + wave[1] ** 2 + wave[2] ** 2
        if wave > (0, 0, 0) and size <= modes**2:
            k2, s_real, s_imag = unit**2 * size, 0.0, 0.0
            weight = 4 * math.pi / box**3 * math.exp(-k2 / (4 * alpha**2)) / k2
            first, second, third = table[0, a], table[1, b], table[2, c]
            for i in range(n):
                phase = first[i] * second[i] * third[i]
                real[i], imag[i] = q[i] * phase.real, q[i] * phase.imag
                s_real, s_imag = s_real + real[i], s_imag + imag[i]
            energy += weight * (s_real**2 + s_imag**2)
            for axis in range(3):
                scale = 2 * weight * unit * wave[axis]
                for i in range(n):
                    forces[axis, i] += scale * (imag[i] * s_real - real[i] * s_imag)
    return energy, forces.T


def cell_list(x: Array, box: float) -> tuple[Array, float]:
    """The atoms are sorted by cell, so that each cell's are contiguous."""
    side = int(box / CUTOFF)
    cells = (x / box * side).astype(np.int64) % side
    keys = (cells[:, 0] * side + cells[:, 1]) * side + cells[:, 2]
    order, starts = np.argsort(keys), np.zeros(side**3 + 1, np.int64)
    for key in keys:
        starts[key + 1] += 1
    starts, y, force, virial = np.cumsum(starts), x[order], np.empty(x.shape), 0.0
    for cell in prange(side**3):
        here, around, count = np.int64(cell), np.empty((3, len(x))), 0
        for da, db, dc in np.ndindex(3, 3, 3):
            a, b, c = (here // side**2 + da - 1) % side, (here // side + db - 1) % side, (here + dc - 1) % side
            other = (a * side + b) * side + c
            for j in range(starts[other], starts[other + 1]):
                around[0, count], around[1, count], around[2, count] = y[j, 0], y[j, 1], y[j, 2]
                count += 1
        for i in range(starts[here], starts[here + 1]):
            fx = fy = fz = total = 0.0
            for j in range(count):
                dx, dy = _image(y[i, 0] - around[0, j], box), _image(y[i, 1] - around[1, j], box)
                dz = _image(y[i, 2] - around[2, j], box)
                r2 = dx * dx + dy * dy + dz * dz
                inverse = 1 / r2 if (r2 < CUTOFF**2) & (r2 > 0) else 0.0
                work = 24 * inverse**3 * (2 * inverse**3 - 1)
                fx, fy, fz = fx + work * inverse * dx, fy + work * inverse * dy, fz + work * inverse * dz
                total += work
            force[order[i], 0], force[order[i], 1], force[order[i], 2] = fx, fy, fz
            virial += total / 2
    return force, virial
