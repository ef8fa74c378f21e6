"""The arguments of the programs on complex numbers, at three sizes."""

from __future__ import annotations

from typing import Any

import numpy as np

from bench import spectral
from bench.case import Draw
from bench.workload_cases import at_sizes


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


SPECTRAL = [
    *at_sizes(spectral.split_step, "float64", "16 128 1024", _condensate),
    *at_sizes(spectral.navier_stokes, "float64", "32 256 1536", _flow),
    *at_sizes(spectral.escape_time, "float64", "21x23 301x401 1001x1501", _plane),
    *at_sizes(spectral.impedance, "float64", "101 30011 2000003", _sweep),
    *at_sizes(spectral.structure_factor, "float64", "13x31 301x503 2003x5003", _scatterers),
]
