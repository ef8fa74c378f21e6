"""The models of the atmosphere and the ocean."""

from __future__ import annotations

import jax.numpy as jnp
import numpy as np
from jax import lax

from bench.programs import weather
from bench.programs.in_jax import Value
from bench.programs.weather import BETA, CORIOLIS, GRAVITY, HEAT_CAPACITY, LATENT_HEAT
from bench.runner.case import rebound

_interpolate, _saturation = rebound(weather.interpolate, np=jnp), rebound(weather.saturation, np=jnp)
_flux = rebound(weather.limited_flux, np=jnp, superbee=rebound(weather.superbee, np=jnp))


def shallow_water(h: Value, dx: float, dt: float, steps: int) -> Value:
    def step(_: Value, state: Value) -> Value:
        h, u, v = state
        flux_x, flux_y = u * 0.5 * (h + jnp.roll(h, 1, 1)), v * 0.5 * (h + jnp.roll(h, 1, 0))
        h -= dt / dx * (jnp.roll(flux_x, -1, 1) - flux_x + jnp.roll(flux_y, -1, 0) - flux_y)
        pairs = v + jnp.roll(v, -1, 0)
        u += dt * (CORIOLIS * 0.25 * (pairs + jnp.roll(pairs, 1, 1)) - GRAVITY / dx * (h - jnp.roll(h, 1, 1)))
        pairs = u + jnp.roll(u, -1, 1)
        v -= dt * (CORIOLIS * 0.25 * (pairs + jnp.roll(pairs, 1, 0)) + GRAVITY / dx * (h - jnp.roll(h, 1, 0)))
        return h, u, v

    def ten_steps(state: Value, _: None) -> Value:
        h, u, v = state = lax.fori_loop(0, 10, step, state)
        return state, 0.5 * jnp.sum(h * (u**2 + v**2))

    (h, _, _), energies = lax.scan(ten_steps, (h, 0 * h, 0 * h), length=steps // 10)
    return h, energies


def ocean_gyre(curl: Value, dx: float, dt: float, viscosity: float, steps: int) -> Value:
    """JAX has no sine transform, and at this size a matrix product is the faster way."""
    n = len(curl)
    k = np.arange(1, n + 1)
    sines = np.sin(np.outer(k, k) * (np.pi / (n + 1))) * np.sqrt(2 / (n + 1))
    modes = (2 * np.cos(np.pi * k / (n + 1)) - 2) / dx**2

    def step(index: Value, state: Value) -> Value:
        psi, q, previous = state
        laplacian = (q[2:, 1:-1] + q[:-2, 1:-1] + q[1:-1, 2:] + q[1:-1, :-2] - 4 * q[1:-1, 1:-1]) / dx**2
        planetary = BETA * (psi[1:-1, 2:] - psi[1:-1, :-2]) / (2 * dx)
        tendency = curl - weather.arakawa(psi, q, dx) - planetary + viscosity * laplacian
        zeta = q[1:-1, 1:-1] + dt * jnp.where(index == 0, tendency, 1.5 * tendency - 0.5 * previous)
        psi = sines @ (sines @ zeta @ sines * (1 / (modes[:, None] + modes))) @ sines
        return jnp.pad(psi, 1), jnp.pad(zeta, 1), tendency

    return lax.fori_loop(0, steps, step, (jnp.zeros((n + 2, n + 2)), jnp.zeros((n + 2, n + 2)), curl))[0]


def semi_lagrangian(tracer: Value, u: Value, v: Value, steps: int) -> Value:
    y, x = jnp.indices(tracer.shape)

    def step(index: Value, tracer: Value) -> Value:
        strength = jnp.cos(jnp.pi * (index + 0.5) / steps)
        middle = y - 0.5 * strength * v, x - 0.5 * strength * u
        return _interpolate(tracer, y - strength * _interpolate(v, *middle), x - strength * _interpolate(u, *middle))

    return lax.fori_loop(0, steps, step, tracer)


def column_physics(temperature: Value, humidity: Value, pressure: Value, steps: int) -> Value:
    def level(rain: Value, row: Value) -> Value:
        t, q = row[0] - 0.3, row[1]
        qs = _saturation(t, row[2])
        excess = (q - qs) / (1 + LATENT_HEAT**2 * qs / (HEAT_CAPACITY * 461.5 * t**2))
        change = jnp.where(excess > 0, excess, -jnp.minimum(rain, -0.1 * excess))
        return rain + change, (t + LATENT_HEAT / HEAT_CAPACITY * change, q - change)

    def step(_: Value, state: Value) -> Value:
        t, q, total = state
        rain, (t, q) = lax.scan(level, jnp.zeros_like(total), (t, q, pressure))
        return t, q, total + rain

    return lax.fori_loop(0, steps, step, (temperature, humidity, jnp.zeros(temperature.shape[1])))[::2]


def ocean_tracer(c: Value, u: Value, v: Value, wet: Value, steps: int) -> Value:
    def step(_: Value, c: Value) -> Value:
        east, north = _flux(c, u, wet, 2), _flux(c, v, wet, 1)
        return c - (east - jnp.roll(east, 1, 2)) - (north - jnp.roll(north, 1, 1))

    return lax.fori_loop(0, steps, step, c)
