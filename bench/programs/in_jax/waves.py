"""The spectral solvers."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.programs.in_jax import Value


def kuramoto_sivashinsky(u: Value, h: float, steps: int) -> Value:
    k = np.fft.rfftfreq(len(u), 16 / len(u))
    e2 = np.exp(h * (k**2 - k**4) / 2)
    z = h * (k**2 - k**4)[:, None] + np.exp(1j * np.pi * (np.arange(16) + 0.5) / 16)
    terms = (np.exp(z / 2) - 1) * z**2, -4 - z + np.exp(z) * (4 - 3 * z + z**2), 2 + z + np.exp(z) * (z - 2)
    q, f1, f2, f3 = h * np.mean([*terms, -4 - 3 * z - z**2 + np.exp(z) * (4 - z)] / z**3, axis=2).real

    def nonlinear(v: Value) -> Value:
        return -0.5j * k * jnp.fft.rfft(jnp.fft.irfft(v) ** 2)

    def step(_: Value, v: Value) -> Value:
        nv = nonlinear(v)
        na = nonlinear(a := e2 * v + q * nv)
        nb = nonlinear(e2 * v + q * na)
        return e2**2 * v + nv * f1 + 2 * (na + nb) * f2 + nonlinear(e2 * a + q * (2 * nb - nv)) * f3

    states = lax.scan(lambda v, _: (lax.fori_loop(0, 10, step, v),) * 2, jnp.fft.rfft(u), length=steps // 10)[1]
    return jnp.fft.irfft(states)


def cahn_hilliard(c: Value, dt: float, steps: int) -> Value:
    k2 = (2 * np.pi) ** 2 * (np.fft.fftfreq(c.shape[0])[:, None] ** 2 + np.fft.rfftfreq(c.shape[1]) ** 2)

    def step(_: Value, state: Value) -> Value:
        c, spectrum = state
        spectrum = (spectrum - dt * k2 * jnp.fft.rfft2(c**3 - c)) * (1 / (1 + dt * k2**2))
        return jnp.fft.irfft2(spectrum, c.shape), spectrum

    return lax.fori_loop(0, steps, step, (c, jnp.fft.rfft2(c)))[0]


def fibre_pulse(fibre: tuple[float, ...], field: Value, dt: float, dz: float, steps: int) -> Value:
    (loss, beta2, beta3, gamma), omega = fibre, 2 * np.pi * np.fft.fftfreq(len(field), dt)
    half = np.exp(dz / 2 * (-loss / 2 + 1j * omega**2 * (0.5 * beta2 - beta3 / 6 * omega)))

    def step(spectrum: Value, _: None) -> Value:
        field = jnp.fft.ifft(half * spectrum)
        power = field.real**2 + field.imag**2
        turn = lax.complex(jnp.cos(gamma * dz * power), jnp.sin(gamma * dz * power))
        return half * jnp.fft.fft(field * turn), power.max()

    spectrum, peaks = lax.scan(step, jnp.fft.fft(field), length=steps)
    return jnp.fft.ifft(spectrum), peaks
