"""The spectral solvers. Numba has no Fourier transform, so SciPy's or a hand-written one is called between loops."""

from __future__ import annotations

import cmath
import math
from typing import Any

import numpy as np
from numba import prange
from scipy import fft

from bench.runner.programs import Array, driver

WORKERS = 1
"""The runner sets it to -1 where threads are on."""


def _transform(a: Array, twiddles: Array, order: Array) -> None:
    """Radix 2, in place, from bit-reversed order."""
    for i in range(len(a)):
        if i < order[i]:
            a[i], a[order[i]] = a[order[i]], a[i]
    half, n = np.uint64(1), np.uint64(len(a))
    while half < n:
        for start in range(np.uint64(0), n, half + half):
            for j in range(half):
                low, high = a[start + j], a[start + half + j] * twiddles[half + j]
                a[start + j], a[start + half + j] = low + high, low - high
        half += half


def _to_space(v: Array, work: Array, tables: Any) -> None:
    """The inverse real transform, as a complex one of half the length. `work` gets the conjugates of pairs."""
    (twiddles, order), m = tables, len(work)
    for j in range(m):
        a, b = v[j].conjugate(), v[m - j]
        work[j] = (a + b - 1j * (a - b) * twiddles[m + j]) * (0.5 / m)
    work[0] = complex(v[0].real + v[m].real, v[m].real - v[0].real) * (0.5 / m)
    _transform(work, twiddles, order)


def _to_spectrum(work: Array, scale: Array, out: Array, tables: Any) -> None:
    (twiddles, order), m = tables, len(work)
    _transform(work, twiddles, order)
    for j in range(1, m):
        a, b = work[j], work[m - j].conjugate()
        out[j] = scale[j] * 0.5 * (a + b - 1j * (a - b) * twiddles[m + j])
    out[0], out[m] = scale[0] * (work[0].real + work[0].imag), scale[m] * (work[0].real - work[0].imag)


def _nonlinear(v: Array, scale: Array, out: Array, work: Array, tables: Any) -> None:
    _to_space(v, work, tables)
    for j in range(len(work)):
        work[j] = complex(work[j].real ** 2, work[j].imag ** 2)
    _to_spectrum(work, scale, out, tables)


def kuramoto_sivashinsky(u: Array, h: float, steps: int) -> Array:
    """A transform this short is faster by hand than through Python."""
    m = len(u) // 2
    twiddles, order = np.ones(2 * m, np.complex128), np.zeros(m, np.int64)
    for j in range(1, 2 * m):
        twiddles[j] = cmath.exp(-1j * math.pi * (j / 2 ** int(math.log2(j + 0.5)) - 1))
    for j in range(1, m):
        order[j] = order[j // 2] // 2 + j % 2 * (m // 2)
    k, tables = np.arange(m + 1) / 16, (twiddles, order)
    e, e2, scale = np.exp(h * (k**2 - k**4)), np.exp(h * (k**2 - k**4) / 2), -0.5j * k
    q, f1, f2, f3 = np.zeros((4, m + 1))
    for j, point in np.ndindex(m + 1, 16):
        z = h * (k[j] ** 2 - k[j] ** 4) + cmath.exp(1j * math.pi * (point + 0.5) / 16)
        root, weight = cmath.exp(z / 2), h / 16 / (z * z * z)
        q[j] += ((root - 1) * z * z * weight).real
        f1[j] += ((-4 - z + root * root * (4 - 3 * z + z * z)) * weight).real
        f2[j] += ((2 + z + root * root * (z - 2)) * weight).real
        f3[j] += ((-4 - 3 * z - z * z + root * root * (4 - z)) * weight).real
    v, a, b, nv, na, nb, nc = np.empty((7, m + 1), np.complex128)
    work, history = u[::2] + 1j * u[1::2], np.empty((steps // 10, 2 * m))
    _to_spectrum(work, np.ones(m + 1, np.complex128), v, tables)
    for step in range(steps):
        _nonlinear(v, scale, nv, work, tables)
        for j in range(m + 1):
            a[j] = e2[j] * v[j] + q[j] * nv[j]
        _nonlinear(a, scale, na, work, tables)
        for j in range(m + 1):
            b[j] = e2[j] * v[j] + q[j] * na[j]
        _nonlinear(b, scale, nb, work, tables)
        for j in range(m + 1):
            b[j] = e2[j] * a[j] + q[j] * (2 * nb[j] - nv[j])
        _nonlinear(b, scale, nc, work, tables)
        for j in range(m + 1):
            v[j] = e[j] * v[j] + nv[j] * f1[j] + 2 * (na[j] + nb[j]) * f2[j] + nc[j] * f3[j]
        if step % 10 == 9:
            _to_space(v, work, tables)
            for j in range(m):
                history[step // 10, 2 * j], history[step // 10, 2 * j + 1] = work[j].real, -work[j].imag
    return history


def _potential(c: Array) -> Array:
    return c * c * c - c


def _advance(spectrum: Array, potential: Array, k2: Array, dt: float) -> None:
    for i in range(k2.shape[0]):
        for j in range(k2.shape[1]):
            spectrum[i, j] = (spectrum[i, j] - dt * k2[i, j] * potential[i, j]) * (1 / (1 + dt * k2[i, j] ** 2))


@driver
def cahn_hilliard(c: Array, dt: float, steps: int) -> Array:
    k2 = (2 * np.pi) ** 2 * (fft.fftfreq(c.shape[0])[:, None] ** 2 + fft.rfftfreq(c.shape[1]) ** 2)
    spectrum = fft.rfft2(c)
    for _ in range(steps):
        _advance(spectrum, fft.rfft2(_potential(c), workers=WORKERS), k2, dt)
        c = fft.irfft2(spectrum, c.shape, workers=WORKERS)
    return c


def _kerr(field: Array, strength: float) -> float:
    peak = 0.0
    for i in prange(len(field)):
        power = field[i].real ** 2 + field[i].imag ** 2
        field[i] *= complex(math.cos(strength * power), math.sin(strength * power))
        peak = max(peak, power)
    return peak


@driver
def fibre_pulse(fibre: tuple[float, ...], field: Array, dt: float, dz: float, steps: int) -> tuple[Array, Array]:
    """Two half steps that meet are taken as one."""
    (loss, beta2, beta3, gamma), omega = fibre, 2 * np.pi * fft.fftfreq(len(field), dt)
    half = np.exp(dz / 2 * (-loss / 2 + 1j * omega**2 * (0.5 * beta2 - beta3 / 6 * omega)))
    whole, spectrum, peaks = half * half, fft.fft(field), np.empty(steps)
    for step in range(steps):
        spectrum *= whole if step else half
        field = fft.ifft(spectrum, overwrite_x=True)
        peaks[step] = _kerr(field, gamma * dz)
        spectrum = fft.fft(field, overwrite_x=True)
    return fft.ifft(half * spectrum), peaks
