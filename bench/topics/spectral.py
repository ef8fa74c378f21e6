"""Five programs on complex numbers, as their users write them."""

from typing import Any

import numpy as np

from bench.runner.case import Draw, at_sizes

ESCAPE_ROUNDS = 30


def split_step(psi: Any, potential: Any, kinetic: Any) -> Any:
    """Four steps of the Gross-Pitaevskii equation in a plane."""
    for _ in range(4):
        psi = psi * np.exp(-0.01j * (potential + 0.5 * np.abs(psi) ** 2))
        psi = np.fft.ifft2(np.exp(-0.01j * kinetic) * np.fft.fft2(psi))
    return psi / np.sqrt(np.mean(np.abs(psi) ** 2))


def navier_stokes(vorticity: Any, kx: Any, ky: Any) -> Any:
    """A pseudo-spectral step in a periodic square. The vorticity is a half spectrum."""
    k2 = kx**2 + ky**2
    stream = vorticity / np.where(k2 == 0, 1.0, k2)
    u, v = np.fft.irfft2(1j * ky * stream), np.fft.irfft2(-1j * kx * stream)
    advection = u * np.fft.irfft2(1j * kx * vorticity) + v * np.fft.irfft2(1j * ky * vorticity)
    kept = k2 < (2 / 3 * np.max(ky)) ** 2
    damping = 0.5 * 0.01 * 0.001 * k2
    return (vorticity * (1 - damping) - 0.01 * kept * np.fft.rfft2(advection)) / (1 + damping)


def escape_time(c: Any) -> Any:
    z, rounds = np.zeros_like(c), np.zeros_like(c.real)
    for _ in range(ESCAPE_ROUNDS):
        inside = np.abs(z) <= 2
        z = np.where(inside, z * z + c, z)
        rounds = rounds + inside
    return rounds


def impedance(omega: Any, transfer: Any) -> Any:
    """A Randles cell, with a constant-phase element and a finite diffusion layer."""
    s = 1j * omega
    root = np.sqrt(s * 0.3)
    faradaic = transfer + 40 * np.tanh(root) / root
    return 12 + faradaic / (1 + faradaic * 2e-4 * s**0.85)


def structure_factor(q: Any, positions: Any, weights: Any) -> Any:
    return np.abs(np.sum(weights * np.exp(1j * (q @ positions.T)), axis=1)) ** 2 / len(weights)


def _condensate(side: int, draw: Draw) -> list[Any]:
    k = np.fft.fftfreq(side, 0.05)
    return [draw(side, side) + 1j * draw(side, side), draw(side, side, low=0), k[:, None] ** 2 + k**2]


def _flow(side: int, draw: Draw) -> list[Any]:
    return [np.fft.rfft2(draw(side, side)), np.fft.fftfreq(side, 1 / side)[:, None], np.fft.rfftfreq(side, 1 / side)]


def _plane(rows: int, columns: int, draw: Draw) -> list[Any]:
    return [np.linspace(-1.99, 0.6, columns) + 1j * np.linspace(-1.2, 1.21, rows)[:, None]]


def _sweep(n: int, draw: Draw) -> list[Any]:
    return [np.geomspace(0.01, 1e5, n), draw(n, low=50, high=200)]


def _scatterers(vectors: int, atoms: int, draw: Draw) -> list[Any]:
    return [draw(vectors, 3), draw(atoms, 3, low=0, high=20), draw(atoms, low=1)]


CASES = [
    *at_sizes(split_step, "float64", "16 128 1024", _condensate),
    *at_sizes(navier_stokes, "float64", "32 256 1536", _flow),
    *at_sizes(escape_time, "float64", "21x23 301x401 1001x1501", _plane),
    *at_sizes(impedance, "float64", "101 30011 2000003", _sweep),
    *at_sizes(structure_factor, "float64", "13x31 301x503 2003x5003", _scatterers),
]
