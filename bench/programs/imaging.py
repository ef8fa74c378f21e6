"""Restoring, reconstructing and measuring images."""

from __future__ import annotations

from collections import deque
from typing import Any

import numpy as np
from scipy import ndimage, signal

from bench.runner.programs import Array, program


def _scene(rng: np.random.Generator, rows: int, columns: int, noise: float = 0.05) -> Array:
    """Bright patches on a dark ground."""
    patches = ndimage.gaussian_filter(rng.normal(size=(rows, columns)), 4) > 0.03
    return 0.3 + patches + rng.uniform(-noise, noise, (rows, columns))


def _blur() -> Array:
    y, x = np.mgrid[-7:8, -7:8]
    psf = np.exp(-(x**2 + x * y + 2 * y**2 + x) / 12)
    return psf / psf.sum()


@program(lambda rng: (_scene(rng, 240, 300), _blur(), 10), tolerance=1e-8)
def richardson_lucy(image: Array, psf: Array, iterations: int) -> Array:
    estimate = np.full(image.shape, 0.5)
    for _ in range(iterations):
        ratio = image / (signal.fftconvolve(estimate, psf, mode="same") + 1e-12)
        estimate *= signal.fftconvolve(ratio, psf[::-1, ::-1], mode="same")
    return estimate


def gradient(u: Array) -> Array:
    return np.stack([np.diff(u, axis=0, append=u[-1:]), np.diff(u, axis=1, append=u[:, -1:])])


def divergence(p: Array) -> Array:
    d = p.sum(axis=0)
    d[1:] -= p[0, :-1]
    d[:, 1:] -= p[1, :, :-1]
    return d


@program(lambda rng: (_scene(rng, 300, 400, 0.3).astype(np.float32), 0.2, 60), "float32")
def total_variation(image: Array, weight: float, iterations: int) -> Array:
    """Denoising by Chambolle's projections."""
    p = np.zeros((2, *image.shape), dtype=image.dtype)
    for _ in range(iterations):
        g = gradient(divergence(p) - image / weight)
        p = (p + 0.125 * g) / (1 + 0.125 * np.sqrt((g**2).sum(axis=0)))
    return image - weight * divergence(p)


@program(lambda rng: (_scene(rng, 120, 256), np.linspace(0, np.pi, 120, endpoint=False), 176), tolerance=1e-8)
def back_projection(sinogram: Array, angles: Array, size: int) -> Array:
    """A tomographic slice, with the ramp filter."""
    n = sinogram.shape[1]
    filtered = np.fft.ifft(np.fft.fft(sinogram, 2 * n) * np.abs(np.fft.fftfreq(2 * n))).real[:, :n]
    y, x = np.mgrid[:size, :size] - size // 2
    detectors, image = np.arange(n) - n // 2, np.zeros((size, size))
    for projection, angle in zip(filtered, angles, strict=True):
        image += np.interp(x * np.cos(angle) + y * np.sin(angle), detectors, projection, left=0, right=0)
    return image * np.pi / len(angles)


@program(lambda rng: (_scene(rng, 480, 640), 1.5))
def harris_corners(image: Array, sigma: float) -> tuple[Array, Array]:
    """The corner response, and how many of its peaks each row has."""
    dy, dx = ndimage.sobel(image, axis=0), ndimage.sobel(image, axis=1)
    xx, xy, yy = (ndimage.gaussian_filter(product, sigma) for product in (dx * dx, dx * dy, dy * dy))
    response = xx * yy - xy**2 - 0.05 * (xx + yy) ** 2
    peaks = (response == ndimage.maximum_filter(response, size=5)) & (response > 0.1 * response.max())
    return response, peaks.sum(axis=1)


def otsu(image: Array) -> Any:
    counts = np.bincount(image.ravel(), minlength=256)
    below, moment = np.cumsum(counts), np.cumsum(counts * np.arange(256))
    return np.argmax((moment[-1] * below / image.size - moment) ** 2 / np.maximum(below * (image.size - below), 1))


@program(lambda rng: ((150 * _scene(rng, 200, 260, 0.25)).astype(np.uint8),))
def count_cells(image: Array) -> Array:
    """The area of each connected patch that is brighter than Otsu's threshold, by flood fill."""
    mask = image > otsu(image)
    labels, areas = np.zeros(image.shape, dtype=np.int32), []
    for seed in np.ndindex(image.shape):
        if mask[seed] and not labels[seed]:
            areas.append(0)
            labels[seed], queue = len(areas), deque([seed])
            while queue:
                i, j = queue.popleft()
                areas[-1] += 1
                for a, b in ((i - 1, j), (i + 1, j), (i, j - 1), (i, j + 1)):
                    if 0 <= a < image.shape[0] and 0 <= b < image.shape[1] and mask[a, b] and not labels[a, b]:
                        labels[a, b] = len(areas)
                        queue.append((a, b))
    return np.array(areas)
