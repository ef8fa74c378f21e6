"""The models of the atmosphere and the ocean. Periodic fields carry halos, so that inner loops vectorise."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import prange

from bench.programs.weather import BETA, CORIOLIS, GRAVITY, HEAT_CAPACITY, LATENT_HEAT
from bench.runner.programs import Array


def _wrap(a: Array, halo: int) -> None:
    rows, columns = a.shape
    for k in range(halo):
        for i in range(rows):
            a[i, k], a[i, columns - halo + k] = a[i, columns - 2 * halo + k], a[i, halo + k]
    for k in range(halo):
        for j in range(columns):
            a[k, j], a[rows - halo + k, j] = a[rows - 2 * halo + k, j], a[halo + k, j]


def _padded(a: Array, halo: int) -> Array:
    out = np.empty((a.shape[0] + 2 * halo, a.shape[1] + 2 * halo), a.dtype)
    for i in range(a.shape[0]):
        row = out[i + halo, halo:]
        for j in range(a.shape[1]):
            row[j] = a[i, j]
    _wrap(out, halo)
    return out


def shallow_water(h0: Array, dx: float, dt: float, steps: int) -> tuple[Array, Array]:
    (ny, nx), h = h0.shape, _padded(h0, 1)
    new, u, v, energies = h.copy(), np.zeros(h.shape), np.zeros(h.shape), np.zeros(steps // 10)
    carry, turn, push = 0.5 * dt / dx, 0.25 * dt * CORIOLIS, dt * GRAVITY / dx
    for step in range(steps):
        for i in prange(ny):
            for j in range(nx):
                c = h[i + 1, j + 1]
                across = u[i + 1, j + 2] * (h[i + 1, j + 2] + c) - u[i + 1, j + 1] * (c + h[i + 1, j])
                along = v[i + 2, j + 1] * (h[i + 2, j + 1] + c) - v[i + 1, j + 1] * (c + h[i, j + 1])
                new[i + 1, j + 1] = c - carry * (across + along)
        h, new = new, h
        _wrap(h, 1)
        for i in prange(ny):
            for j in range(nx):
                around = v[i + 1, j + 1] + v[i + 2, j + 1] + v[i + 1, j] + v[i + 2, j]
                u[i + 1, j + 1] += turn * around - push * (h[i + 1, j + 1] - h[i + 1, j])
        _wrap(u, 1)
        for i in prange(ny):
            for j in range(nx):
                around = u[i + 1, j + 1] + u[i + 1, j + 2] + u[i, j + 1] + u[i, j + 2]
                v[i + 1, j + 1] -= turn * around + push * (h[i + 1, j + 1] - h[i, j + 1])
        _wrap(v, 1)
        if step % 10 == 9:
            energies[step // 10] = _energy(h, u, v)
    return h[1:-1, 1:-1], energies


def _energy(h: Array, u: Array, v: Array) -> float:
    total = 0.0
    for i in range(1, h.shape[0] - 1):
        for j in range(1, h.shape[1] - 1):
            total += h[i, j] * (u[i, j] ** 2 + v[i, j] ** 2)
    return 0.5 * total


def ocean_gyre(curl: Array, dx: float, dt: float, viscosity: float, steps: int) -> Array:
    """At this size, a sine transform is fastest as a matrix product."""
    n = len(curl)
    k = np.arange(1.0, n + 1)
    sines = np.sin(np.outer(k, k) * (np.pi / (n + 1))) * math.sqrt(2 / (n + 1))
    modes = (2 * np.cos(np.pi * k / (n + 1)) - 2) / dx**2
    inverse = 1 / (modes.reshape(n, 1) + modes)
    p, q, zeta, previous = np.zeros((n + 2, n + 2)), np.zeros((n + 2, n + 2)), np.zeros((n, n)), np.zeros((n, n))
    for step in range(steps):
        now, before = (1.5 * dt, 0.5 * dt) if step else (dt, 0.0)
        for i in range(n):
            p0, p1, p2, q0, q1, q2 = p[i], p[i + 1], p[i + 2], q[i], q[i + 1], q[i + 2]
            for j in range(n):
                m, e = j + 1, j + 2
                jacobian = (p1[e] - p1[j]) * (q2[m] - q0[m]) - (p2[m] - p0[m]) * (q1[e] - q1[j])
                jacobian += p1[e] * (q2[e] - q0[e]) - p1[j] * (q2[j] - q0[j])
                jacobian += p0[m] * (q0[e] - q0[j]) - p2[m] * (q2[e] - q2[j])
                jacobian += q2[m] * (p2[e] - p2[j]) - q0[m] * (p0[e] - p0[j])
                jacobian += q1[j] * (p2[j] - p0[j]) - q1[e] * (p2[e] - p0[e])
                friction = viscosity / dx**2 * (q2[m] + q0[m] + q1[e] + q1[j] - 4 * q1[m])
                tendency = curl[i, j] - jacobian / (12 * dx**2) - BETA / (2 * dx) * (p1[e] - p1[j]) + friction
                zeta[i, j] += now * tendency - before * previous[i, j]
                previous[i, j] = tendency
        psi = sines @ (sines @ zeta @ sines * inverse) @ sines
        for i in range(n):
            for j in range(n):
                p[i + 1, j + 1], q[i + 1, j + 1] = psi[i, j], zeta[i, j]
    return p


def _place(x: float, n: int) -> tuple[Any, Any, float]:
    low = math.floor(x)
    first = low if 0 <= low < n else low % n
    return np.uint64(first), np.uint64(first + 1 if first + 1 < n else 0), x - low


def _blend(f: Array, y: Any, x: Any) -> float:
    (j0, j1, b), (i0, i1, a) = y, x
    return (1 - b) * ((1 - a) * f[j0, i0] + a * f[j0, i1]) + b * ((1 - a) * f[j1, i0] + a * f[j1, i1])


def semi_lagrangian(tracer: Array, u: Array, v: Array, steps: int) -> Array:
    (ny, nx), old, new = tracer.shape, tracer.copy(), np.empty(tracer.shape)
    for step in range(steps):
        strength = math.cos(math.pi * (step + 0.5) / steps)
        for j in prange(ny):
            for i in range(nx):
                y, x = _place(j - 0.5 * strength * v[j, i], ny), _place(i - 0.5 * strength * u[j, i], nx)
                y_from, x_from = j - strength * _blend(v, y, x), i - strength * _blend(u, y, x)
                new[j, i] = _blend(old, _place(y_from, ny), _place(x_from, nx))
        old, new = new, old
    return old


def column_physics(temperature: Array, humidity: Array, pressure: Array, steps: int) -> tuple[Array, Array]:
    """In blocks of columns, with the scalar exponential in a loop of its own."""
    t, q, total, width = temperature.copy(), humidity.copy(), np.zeros(temperature.shape[1]), 256
    for block in prange((len(total) + width - 1) // width):
        low, high = block * width, min(len(total), (block + 1) * width)
        vapour = np.empty(high - low)
        for _ in range(steps):
            rain = np.zeros(high - low)
            for k in range(len(pressure)):
                tk, qk = t[k, low:high], q[k, low:high]
                for i in range(len(tk)):
                    tk[i] -= 0.3
                    vapour[i] = 17.67 * (tk[i] - 273.15) / (tk[i] - 29.65)
                for i in range(len(tk)):
                    vapour[i] = 611.2 * math.exp(vapour[i])
                for i in range(len(tk)):
                    qs = 0.622 * vapour[i] / (pressure[k] - 0.378 * vapour[i])
                    excess = (qk[i] - qs) / (1 + LATENT_HEAT**2 * qs / (HEAT_CAPACITY * 461.5 * tk[i] ** 2))
                    change = excess if excess > 0 else -min(rain[i], -0.1 * excess)
                    qk[i] -= change
                    tk[i] += LATENT_HEAT / HEAT_CAPACITY * change
                    rain[i] += change
            for i in range(len(rain)):
                total[low + i] += rain[i]
    return t, total


def _fluxes(out: Array, courant: Array, c: Any, wet: Any) -> None:
    """Along a row. `c` and `wet` are the rows of the four cells around each face."""
    (c0, c1, c2, c3), (w0, w1, w2, w3) = c, wet
    zero, half, one, two, tiny = np.float32(0), np.float32(0.5), np.float32(1), np.float32(2), np.float32(1e-20)
    for j in range(len(out)):
        jump, speed = (c2[j] - c1[j]) * w1[j] * w2[j], abs(courant[j])
        behind, ahead = (c1[j] - c0[j]) * w0[j] * w1[j], (c3[j] - c2[j]) * w2[j] * w3[j]
        r = (behind if courant[j] > 0 else ahead) / (tiny if abs(jump) < tiny else jump)
        limiter = max(zero, max(min(one, two * r), min(two, r)))
        out[j] = half * (courant[j] * (c2[j] + c1[j]) - speed * (one - limiter * (one - speed)) * jump) * w1[j] * w2[j]


def _level(c0: Array, u0: Array, v0: Array, wet: Array, steps: int, out: Array) -> None:
    (ny, nx), c, u, v, w = c0.shape, _padded(c0, 2), _padded(u0, 2), _padded(v0, 2), _padded(wet, 2)
    width = nx + 4
    a, m, start, count = c.ravel(), w.ravel(), 2 * width, ny * width
    east, north = np.empty(count - 3, c.dtype), np.empty(count + width, c.dtype)
    for _ in range(steps):
        cells = a[start:], a[start + 1 :], a[start + 2 :], a[start + 3 :]
        _fluxes(east, u.ravel()[start + 1 :], cells, (m[start:], m[start + 1 :], m[start + 2 :], m[start + 3 :]))
        cells = a[0:], a[width:], a[2 * width :], a[3 * width :]
        _fluxes(north, v.ravel()[width:], cells, (m[0:], m[width:], m[2 * width :], m[3 * width :]))
        inside, south, above = a[start + 2 :], north[2:], north[width + 2 :]
        for j in range(count - 4):
            inside[j] -= east[j + 1] - east[j] + above[j] - south[j]
        _wrap(c, 2)
    for i in range(ny):
        for j in range(nx):
            out[i, j] = c[i + 2, j + 2]


def ocean_tracer(c: Array, u: Array, v: Array, wet: Array, steps: int) -> Array:
    """Each level takes all its steps while it is in the cache."""
    out = np.empty_like(c)
    for k in prange(len(c)):
        _level(c[k], u[k], v[k], wet[k], steps, out[k])
    return out
