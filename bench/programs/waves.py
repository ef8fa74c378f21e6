"""Spectral solvers."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from scipy import fft

from bench.runner.programs import Array, program


@program(lambda rng: (np.cos(x := np.linspace(0, 2 * np.pi, 256, False)) * (1 + np.sin(x)), 0.25, 240), tolerance=1e-6)
def kuramoto_sivashinsky(u: Array, h: float, steps: int) -> Array:
    """Every tenth state on a domain of length 32 pi, by ETDRK4 with coefficients from a contour integral."""
    k = np.fft.rfftfreq(len(u), 16 / len(u))
    linear = k**2 - k**4
    e, e2 = np.exp(h * linear), np.exp(h * linear / 2)
    z = h * linear[:, None] + np.exp(1j * np.pi * (np.arange(16) + 0.5) / 16)
    q = h * np.mean((np.exp(z / 2) - 1) / z, axis=1).real
    f1 = h * np.mean((-4 - z + np.exp(z) * (4 - 3 * z + z**2)) / z**3, axis=1).real
    f2 = h * np.mean((2 + z + np.exp(z) * (z - 2)) / z**3, axis=1).real
    f3 = h * np.mean((-4 - 3 * z - z**2 + np.exp(z) * (4 - z)) / z**3, axis=1).real

    def nonlinear(v: Array) -> Array:
        return -0.5j * k * np.fft.rfft(np.fft.irfft(v) ** 2)

    v, history = np.fft.rfft(u), []
    for step in range(1, steps + 1):
        nv = nonlinear(v)
        a = e2 * v + q * nv
        na = nonlinear(a)
        nb = nonlinear(e2 * v + q * na)
        nc = nonlinear(e2 * a + q * (2 * nb - nv))
        v = e * v + nv * f1 + 2 * (na + nb) * f2 + nc * f3
        if step % 10 == 0:
            history.append(np.fft.irfft(v))
    return np.array(history)


def phase_separation(c: Array, dt: float) -> Iterator[Array]:
    """The states of the Cahn-Hilliard equation without end, by semi-implicit steps."""
    ky, kx = 2 * np.pi * fft.fftfreq(c.shape[0]), 2 * np.pi * fft.rfftfreq(c.shape[1])
    k2 = ky[:, None] ** 2 + kx**2
    spectrum = fft.rfft2(c)
    while True:
        spectrum = (spectrum - dt * k2 * fft.rfft2(c**3 - c)) / (1 + dt * k2**2)
        c = fft.irfft2(spectrum, c.shape)
        yield c


@program(lambda rng: (rng.normal(0, 0.1, (192, 192)), 0.5, 50), tolerance=1e-8)
def cahn_hilliard(c: Array, dt: float, steps: int) -> Array:
    states = phase_separation(c, dt)
    for _ in range(steps):
        c = next(states)
    return c


@dataclass(frozen=True)
class Fibre:
    loss: float
    beta2: float
    beta3: float
    gamma: float

    @program(lambda rng: (Fibre(0.02, -1.0, 0.05, 4.0), 1 / np.cosh(np.linspace(-20, 20, 4096)) + 0j, 0.01, 0.005, 200))
    def fibre_pulse(self, field: Array, dt: float, dz: float, steps: int) -> tuple[Array, Array]:
        """The nonlinear Schrodinger equation by symmetric split steps, and the peak power after each."""
        omega = 2 * np.pi * np.fft.fftfreq(len(field), dt)
        half = np.exp(dz / 2 * (-self.loss / 2 + 0.5j * self.beta2 * omega**2 - 1j / 6 * self.beta3 * omega**3))
        spectrum, peaks = np.fft.fft(field), np.empty(steps)
        for step in range(steps):
            field = np.fft.ifft(half * spectrum)
            power = np.abs(field) ** 2
            peaks[step] = power.max()
            spectrum = half * np.fft.fft(field * np.exp(1j * self.gamma * dz * power))
        return np.fft.ifft(spectrum), peaks
