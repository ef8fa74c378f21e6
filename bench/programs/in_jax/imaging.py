"""The programs on images."""

from __future__ import annotations

import functools

import jax.numpy as jnp
import numpy as np
from jax import lax
from scipy.fft import next_fast_len

from bench.programs.in_jax import Value


def richardson_lucy(image: Value, psf: Value, iterations: int) -> Value:
    half, (rows, columns) = len(psf) // 2, image.shape
    shape = [next_fast_len(n + half, True) for n in image.shape]
    forward, backward = jnp.fft.rfft2(psf, shape), jnp.fft.rfft2(psf[::-1, ::-1], shape)

    def convolved(a: Value, kernel: Value) -> Value:
        return jnp.fft.irfft2(jnp.fft.rfft2(a, shape) * kernel, shape)[half : half + rows, half : half + columns]

    def step(_: Value, estimate: Value) -> Value:
        return estimate * convolved(image / (convolved(estimate, forward) + 1e-12), backward)

    return lax.fori_loop(0, iterations, step, jnp.full(image.shape, 0.5))


def total_variation(image: Value, weight: float, iterations: int) -> Value:
    def step(_: Value, state: Value) -> Value:
        p, q, u = state
        gy, gx = jnp.pad(jnp.diff(u, axis=0), ((0, 1), (0, 0))), jnp.pad(jnp.diff(u, axis=1), ((0, 0), (0, 1)))
        shrink = 1 / (1 + 0.125 * jnp.sqrt(gx * gx + gy * gy))
        p, q = (p + 0.125 * gy) * shrink, (q + 0.125 * gx) * shrink
        return p, q, p + q - jnp.pad(p[:-1], ((1, 0), (0, 0))) - jnp.pad(q[:, :-1], ((0, 0), (1, 0))) - image / weight

    return -weight * lax.fori_loop(0, iterations, step, (0 * image, 0 * image, -image / weight))[2]


def back_projection(sinogram: Value, angles: Value, size: int) -> Value:
    n, grid = sinogram.shape[1], jnp.arange(size) - size // 2
    filtered = jnp.fft.irfft(jnp.fft.rfft(sinogram, 2 * n) * np.fft.rfftfreq(2 * n))[:, :n]

    def add(image: Value, view: Value) -> Value:
        projection, cosine, sine = view
        t = n // 2 + grid * cosine + grid[:, None] * sine
        low = t.astype("uint32")
        left, right = (projection.at[k].get(mode="promise_in_bounds") for k in (low, low + 1))
        return image + left + (t - low) * (right - left), None

    views = filtered, jnp.cos(angles), jnp.sin(angles)
    return lax.scan(add, jnp.zeros((size, size)), views)[0] * (np.pi / len(angles))


def _shifts(a: Value, radius: int, axis: int) -> list[Value]:
    padded = lax.optimization_barrier(jnp.pad(a, [(radius * (k == axis),) * 2 for k in (0, 1)], "symmetric"))
    return [lax.slice_in_dim(padded, k, k + a.shape[axis], axis=axis) for k in range(2 * radius + 1)]


def _filtered(a: Value, *taps: Value) -> Value:
    for axis, weights in enumerate(taps):
        a = sum(w * shifted for w, shifted in zip(weights, _shifts(a, len(weights) // 2, axis), strict=True) if w)
    return a


def harris_corners(image: Value, sigma: float) -> Value:
    taps = np.exp(-0.5 * (np.arange(-int(4 * sigma + 0.5), int(4 * sigma + 1.5)) / sigma) ** 2)
    dy, dx = _filtered(image, (-1, 0, 1), (1, 2, 1)), _filtered(image, (1, 2, 1), (-1, 0, 1))
    xx, xy, yy = (_filtered(each, taps / taps.sum(), taps / taps.sum()) for each in (dx * dx, dx * dy, dy * dy))
    top = response = xx * yy - xy**2 - 0.05 * (xx + yy) ** 2
    for axis in (0, 1):
        top = functools.reduce(jnp.maximum, _shifts(top, 2, axis))
    return response, ((response == top) & (response > 0.1 * response.max())).sum(1)


def count_cells(image: Value) -> Value:
    """JAX has no queue, so each patch's least index spreads through it until nothing changes."""
    counts, size = jnp.bincount(image.ravel(), length=256), image.size
    below, moment = jnp.cumsum(counts), jnp.cumsum(counts * jnp.arange(256))
    mask = image > jnp.argmax((moment[-1] * below / size - moment) ** 2 / jnp.maximum(below * (size - below), 1))

    def spread(state: Value) -> Value:
        p = jnp.pad(state[0], 1, constant_values=size)
        least = functools.reduce(jnp.minimum, (state[0], p[2:, 1:-1], p[:-2, 1:-1], p[1:-1, 2:], p[1:-1, :-2]))
        new = jnp.where(mask, least, size)
        return new, (new != state[0]).any()

    start = jnp.where(mask, jnp.arange(size, dtype="int32").reshape(image.shape), size)
    areas = jnp.bincount(lax.while_loop(lambda state: state[1], spread, (start, True))[0].ravel(), length=size)
    return jnp.where(areas > 0, areas, jnp.nan)
