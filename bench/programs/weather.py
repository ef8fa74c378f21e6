"""Models of the atmosphere and the ocean."""

from __future__ import annotations

import numpy as np
from scipy import fft

from bench.runner.programs import Array, program

GRAVITY, CORIOLIS, BETA = 9.81, 1e-4, 2e-11
LATENT_HEAT, HEAT_CAPACITY = 2.5e6, 1004.0


class ShallowWater:
    """A rotating layer on a doubly periodic Arakawa C grid, stepped forward and backward."""

    def __init__(self, h: Array, dx: float, dt: float) -> None:
        self.h, self.u, self.v = h.copy(), np.zeros_like(h), np.zeros_like(h)
        self.dx, self.dt = dx, dt

    def ddx(self, field: Array, axis: int) -> Array:
        return (field - np.roll(field, 1, axis)) / self.dx

    def step(self) -> None:
        flux_x = self.u * 0.5 * (self.h + np.roll(self.h, 1, 1))
        flux_y = self.v * 0.5 * (self.h + np.roll(self.h, 1, 0))
        self.h -= self.dt * (np.roll(flux_x, -1, 1) - flux_x + np.roll(flux_y, -1, 0) - flux_y) / self.dx
        v_pairs = self.v + np.roll(self.v, -1, 0)
        self.u += self.dt * (CORIOLIS * 0.25 * (v_pairs + np.roll(v_pairs, 1, 1)) - GRAVITY * self.ddx(self.h, 1))
        u_pairs = self.u + np.roll(self.u, -1, 1)
        self.v -= self.dt * (CORIOLIS * 0.25 * (u_pairs + np.roll(u_pairs, 1, 0)) + GRAVITY * self.ddx(self.h, 0))

    def kinetic_energy(self) -> float:
        return float(0.5 * np.sum(self.h * (self.u**2 + self.v**2)))


def _bump(rows: int, columns: int) -> Array:
    y, x = np.meshgrid(np.linspace(-1, 1, rows), np.linspace(-1, 1, columns), indexing="ij")
    return np.exp(-20 * ((x - 0.2) ** 2 + y**2))


@program(lambda rng: (100 + _bump(150, 200), 1e4, 100.0, 100))
def shallow_water(h: Array, dx: float, dt: float, steps: int) -> tuple[Array, Array]:
    model, energies = ShallowWater(h, dx, dt), []
    for step in range(steps):
        model.step()
        if step % 10 == 9:
            energies.append(model.kinetic_energy())
    return model.h, np.array(energies)


def arakawa(p: Array, q: Array, dx: float) -> Array:
    """The Jacobian that conserves energy and enstrophy, at the interior points."""
    first = (p[1:-1, 2:] - p[1:-1, :-2]) * (q[2:, 1:-1] - q[:-2, 1:-1])
    first -= (p[2:, 1:-1] - p[:-2, 1:-1]) * (q[1:-1, 2:] - q[1:-1, :-2])
    second = p[1:-1, 2:] * (q[2:, 2:] - q[:-2, 2:]) - p[1:-1, :-2] * (q[2:, :-2] - q[:-2, :-2])
    second += p[:-2, 1:-1] * (q[:-2, 2:] - q[:-2, :-2]) - p[2:, 1:-1] * (q[2:, 2:] - q[2:, :-2])
    third = q[2:, 1:-1] * (p[2:, 2:] - p[2:, :-2]) - q[:-2, 1:-1] * (p[:-2, 2:] - p[:-2, :-2])
    third += q[1:-1, :-2] * (p[2:, :-2] - p[:-2, :-2]) - q[1:-1, 2:] * (p[2:, 2:] - p[:-2, 2:])
    return (first + second + third) / (12 * dx**2)


@program(lambda rng: (1e-13 * np.sin(np.linspace(0, 2 * np.pi, 127))[:, None] * np.ones(127), 2e4, 3600.0, 500.0, 40))
def ocean_gyre(curl: Array, dx: float, dt: float, viscosity: float, steps: int) -> Array:
    """A wind-driven basin: the barotropic vorticity equation, with Adams-Bashforth steps and a sine transform."""
    n = len(curl)
    modes = (2 * np.cos(np.pi * np.arange(1, n + 1) / (n + 1)) - 2) / dx**2
    eigenvalues = modes[:, None] + modes[None, :]
    psi, zeta = np.zeros((n + 2, n + 2)), np.zeros((n + 2, n + 2))
    previous = None
    for _ in range(steps):
        laplacian = (zeta[2:, 1:-1] + zeta[:-2, 1:-1] + zeta[1:-1, 2:] + zeta[1:-1, :-2] - 4 * zeta[1:-1, 1:-1]) / dx**2
        planetary = BETA * (psi[1:-1, 2:] - psi[1:-1, :-2]) / (2 * dx)
        tendency = curl - arakawa(psi, zeta, dx) - planetary + viscosity * laplacian
        zeta[1:-1, 1:-1] += dt * (tendency if previous is None else 1.5 * tendency - 0.5 * previous)
        previous = tendency
        psi[1:-1, 1:-1] = fft.idstn(fft.dstn(zeta[1:-1, 1:-1], type=1) / eigenvalues, type=1)
    return psi


def interpolate(field: Array, y: Array, x: Array) -> Array:
    """Bilinear and periodic, at positions in grid units."""
    ny, nx = field.shape
    j, i = np.floor(y).astype(int), np.floor(x).astype(int)
    b, a = y - j, x - i
    j0, j1, i0, i1 = j % ny, (j + 1) % ny, i % nx, (i + 1) % nx
    return (1 - b) * ((1 - a) * field[j0, i0] + a * field[j0, i1]) + b * ((1 - a) * field[j1, i0] + a * field[j1, i1])


@program(lambda rng: (_bump(90, 180), 2 + 3 * _bump(90, 180), 1 - 4 * _bump(180, 90).T.copy(), 20))
def semi_lagrangian(tracer: Array, u: Array, v: Array, steps: int) -> Array:
    """Advection by a wind that slackens and turns back, along trajectories from the midpoint rule."""
    y, x = np.indices(tracer.shape)
    for step in range(steps):
        strength = np.cos(np.pi * (step + 0.5) / steps)
        y_mid, x_mid = y - 0.5 * strength * v, x - 0.5 * strength * u
        y_from, x_from = y - strength * interpolate(v, y_mid, x_mid), x - strength * interpolate(u, y_mid, x_mid)
        tracer = interpolate(tracer, y_from, x_from)
    return tracer


def saturation(temperature: Array, pressure: Array) -> Array:
    """The specific humidity of saturated air, by Bolton's formula."""
    vapour = 611.2 * np.exp(17.67 * (temperature - 273.15) / (temperature - 29.65))
    return 0.622 * vapour / (pressure - 0.378 * vapour)


def _soundings(rng: np.random.Generator) -> tuple[Array, ...]:
    pressure = np.linspace(2e4, 1e5, 40)
    temperature = 295 * (pressure[:, None] / 1e5) ** 0.19 + rng.normal(0, 2, (40, 4000))
    return temperature, saturation(temperature, pressure[:, None]) * rng.uniform(0.6, 1.15, (40, 4000)), pressure


@program(lambda rng: (*_soundings(rng), 4))
def column_physics(temperature: Array, humidity: Array, pressure: Array, steps: int) -> tuple[Array, Array]:
    """Radiative cooling, and condensation whose rain evaporates in the drier levels that it falls through."""
    t, q = temperature.copy(), humidity.copy()
    total = np.zeros(t.shape[1])
    for _ in range(steps):
        t -= 0.3
        rain = np.zeros(t.shape[1])
        for k in range(len(pressure)):
            qs = saturation(t[k], pressure[k])
            excess = (q[k] - qs) / (1 + LATENT_HEAT**2 * qs / (HEAT_CAPACITY * 461.5 * t[k] ** 2))
            change = np.where(excess > 0, excess, -np.minimum(rain, -0.1 * excess))
            q[k] -= change
            t[k] += LATENT_HEAT / HEAT_CAPACITY * change
            rain += change
        total += rain
    return t, total


def superbee(r: Array) -> Array:
    return np.maximum(0, np.maximum(np.minimum(1, 2 * r), np.minimum(2, r)))


def limited_flux(c: Array, courant: Array, wet: Array, axis: int) -> Array:
    """The flux through each cell's far face. None crosses a coast."""
    ahead = np.roll(c, -1, axis)
    jump = (ahead - c) * wet * np.roll(wet, -1, axis)
    upwind = np.where(courant > 0, np.roll(jump, 1, axis), np.roll(jump, -1, axis))
    limiter = superbee(upwind / np.where(np.abs(jump) < 1e-20, 1e-20, jump))
    flux = 0.5 * courant * (ahead + c) - 0.5 * np.abs(courant) * (1 - limiter * (1 - np.abs(courant))) * jump
    return flux * wet * np.roll(wet, -1, axis)


def _basin(rng: np.random.Generator) -> tuple[Array, ...]:
    z, y, x = np.meshgrid(*(np.linspace(0, 2 * np.pi, n, dtype=np.float32) for n in (20, 60, 100)), indexing="ij")
    wet = (z < 5 + 2 * np.sin(x) * np.cos(y)).astype(np.float32)
    return 20 - 2 * z + np.sin(3 * x) * np.cos(2 * y), 0.2 * np.sin(x) * np.cos(y), -0.2 * np.cos(x) * np.sin(y), wet


@program(lambda rng: (*_basin(rng), 10), "float32")
def ocean_tracer(c: Array, u: Array, v: Array, wet: Array, steps: int) -> Array:
    """Flux-limited advection on each level of an ocean with a floor."""
    for _ in range(steps):
        east, north = limited_flux(c, u, wet, 2), limited_flux(c, v, wet, 1)
        c = c - (east - np.roll(east, 1, 2)) - (north - np.roll(north, 1, 1))
    return c
