"""The programs on complex numbers, rewritten for Numba and numexpr. Neither has an FFT, so they call SciPy's."""

from __future__ import annotations

import cmath
import functools
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import scipy.fft
from numba import prange

from bench.topics import spectral
from bench.topics.spectral import ESCAPE_ROUNDS

Form = Callable[..., Any]


def _escape_time_loop(c: Any) -> Any:
    rounds = np.zeros(c.shape)
    for i in prange(c.shape[0]):
        for j in range(c.shape[1]):
            z, count = 0j, 0
            while count < ESCAPE_ROUNDS and z.real * z.real + z.imag * z.imag <= 4:
                z, count = z * z + c[i, j], count + 1
            rounds[i, j] = count
    return rounds


def _impedance_loop(omega: Any, transfer: Any) -> Any:
    found = np.empty(len(omega), np.complex128)
    for i in prange(len(omega)):
        s = 1j * omega[i]
        root = cmath.sqrt(s * 0.3)
        faradaic = transfer[i] + 40 * cmath.tanh(root) / root
        found[i] = 12 + faradaic / (1 + faradaic * 2e-4 * s**0.85)
    return found


def _structure_factor_loop(q: Any, positions: Any, weights: Any) -> Any:
    found = np.empty(len(q))
    for i in prange(len(q)):
        real = imag = 0.0
        for j in range(len(weights)):
            phase = q[i, 0] * positions[j, 0] + q[i, 1] * positions[j, 1] + q[i, 2] * positions[j, 2]
            real, imag = real + weights[j] * np.cos(phase), imag + weights[j] * np.sin(phase)
        found[i] = (real * real + imag * imag) / len(weights)
    return found


def _split_step(kick: Form, drift: Form, normalised: Form, workers: int, psi: Any, potential: Any, kinetic: Any) -> Any:
    for _ in range(4):
        spectrum = scipy.fft.fft2(kick(psi, potential), overwrite_x=True, workers=workers)
        psi = scipy.fft.ifft2(drift(spectrum, kinetic), overwrite_x=True, workers=workers)
    return normalised(psi)


def _kick(psi: Any, potential: Any) -> Any:
    return psi * np.exp(-0.01j * (potential + 0.5 * (psi.real**2 + psi.imag**2)))


def _drift(spectrum: Any, kinetic: Any) -> Any:
    return np.exp(-0.01j * kinetic) * spectrum


def _normalised(psi: Any) -> Any:
    return psi / np.sqrt(np.mean(psi.real**2 + psi.imag**2))


def _navier_stokes(slopes: Form, advected: Form, stepped: Form, workers: int, w: Any, kx: Any, ky: Any) -> Any:
    fields = scipy.fft.irfft2(slopes(w, kx, ky), overwrite_x=True, workers=workers)
    return stepped(w, scipy.fft.rfft2(advected(*fields), workers=workers), kx, ky)


def _slopes(w: Any, kx: Any, ky: Any) -> Any:
    found = np.empty((4, *w.shape), w.dtype)
    for i in prange(w.shape[0]):
        for j in range(w.shape[1]):
            k2, turned = kx[i, 0] ** 2 + ky[j] ** 2, 1j * w[i, j]
            stream = turned * (1 / k2 if k2 else 1.0)
            found[0, i, j], found[1, i, j] = ky[j] * stream, -kx[i, 0] * stream
            found[2, i, j], found[3, i, j] = kx[i, 0] * turned, ky[j] * turned
    return found


def _advected(u: Any, v: Any, along_x: Any, along_y: Any) -> Any:
    return u * along_x + v * along_y


def _stepped(w: Any, advection: Any, kx: Any, ky: Any) -> Any:
    found, limit = np.empty_like(w), (2 / 3 * ky.max()) ** 2
    for i in prange(w.shape[0]):
        for j in range(w.shape[1]):
            k2 = kx[i, 0] ** 2 + ky[j] ** 2
            damping = 0.5 * 0.01 * 0.001 * k2
            found[i, j] = (w[i, j] * (1 - damping) - 0.01 * (k2 < limit) * advection[i, j]) * (1 / (1 + damping))
    return found


def of_numba(program: Form, parallel: bool) -> Form:
    jit, workers = numba.njit(parallel=parallel, error_model="numpy"), -1 if parallel else 1
    if program is spectral.split_step:
        return functools.partial(_split_step, jit(_kick), jit(_drift), jit(_normalised), workers)
    if program is spectral.navier_stokes:
        return functools.partial(_navier_stokes, jit(_slopes), jit(_advected), jit(_stepped), workers)
    loops = {"escape_time": _escape_time_loop, "impedance": _impedance_loop, "structure_factor": _structure_factor_loop}
    return jit(loops[program.__name__])


def of_numexpr(program: Form) -> Form | None:
    """None if the program has too little that is one expression on whole arrays."""
    import numexpr

    def formula(text: str) -> Form:
        return lambda *args: numexpr.evaluate(text, dict(zip("ab", args, strict=False)))

    def impedance(omega: Any, transfer: Any) -> Any:
        faradaic = formula("b + 40 * tanh(a) / a")(formula("sqrt(0.3j * a)")(omega), transfer)
        return formula("12 + b / (1 + b * 2e-4 * (1j * a) ** 0.85)")(omega, faradaic)

    def escape_time(c: Any) -> Any:
        z, rounds, inside = np.zeros_like(c), np.zeros(c.shape), "real(a) ** 2 + imag(a) ** 2 <= 4"
        for _ in range(ESCAPE_ROUNDS):
            z, rounds = (
                formula(f"where({inside}, a * a + b, a)")(z, c),
                formula(f"where({inside}, b + 1, b)")(z, rounds),
            )
        return rounds

    def structure_factor(q: Any, positions: Any, weights: Any) -> Any:
        return abs(formula("b * exp(1j * a)")(q @ positions.T, weights).sum(1)) ** 2 / len(weights)

    kick, drift = "a * exp(-0.01j * (b + 0.5 * (real(a) ** 2 + imag(a) ** 2)))", "exp(-0.01j * b) * a"
    split_step = functools.partial(_split_step, formula(kick), formula(drift), _normalised, -1)
    forms: dict[str, Form] = {form.__name__: form for form in (impedance, structure_factor)}
    forms["split_step"], forms["escape_time"] = split_step, escape_time
    return forms.get(program.__name__)
