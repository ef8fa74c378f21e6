"""The programs on images. Numba has no Fourier transform, so SciPy's is called between its loops."""

from __future__ import annotations

import math
from typing import Any

import numpy as np
from numba import prange
from scipy import fft

from bench.runner.programs import Array, driver

WORKERS = 1
"""The runner sets it to -1 where threads are on."""


def _convolved(padded: Array, psf: Array, i: int, out: Array) -> None:
    """Row `i` of a direct correlation, five taps at a time."""
    out[:] = 0
    for a in range(psf.shape[0]):
        for b in range(0, psf.shape[1], 5):
            row, (w0, w1, w2, w3, w4) = padded[i + a, b:], psf[a, b : b + 5]
            for j in range(len(out)):
                out[j] += w0 * row[j] + w1 * row[j + 1] + w2 * row[j + 2] + w3 * row[j + 3] + w4 * row[j + 4]


def richardson_lucy__direct(image: Array, psf: Array, iterations: int) -> Array:
    (rows, columns), half, mirrored = image.shape, len(psf) // 2, psf[::-1, ::-1].copy()
    estimate, ratio = np.zeros((2, rows + 2 * half, columns + 2 * half))
    estimate[half:-half, half:-half] = 0.5
    for _ in range(iterations):
        for i in prange(rows):
            out = ratio[i + half, half : half + columns]
            _convolved(estimate, mirrored, i, out)
            for j in range(columns):
                out[j] = image[i, j] / (out[j] + 1e-12)
        for i in prange(rows):
            factor, out = np.empty(columns), estimate[i + half, half:]
            _convolved(ratio, psf, i, factor)
            for j in range(columns):
                out[j] *= factor[j]
    return estimate[half:-half, half:-half]


@driver
def richardson_lucy(image: Array, psf: Array, iterations: int) -> Array:
    """With the transforms of the point spread function taken once."""
    half, (rows, columns) = len(psf) // 2, image.shape
    shape = [fft.next_fast_len(n + half, True) for n in image.shape]
    kernels, estimate = fft.rfft2(np.stack([psf, psf[::-1, ::-1]]), shape), np.full(image.shape, 0.5)

    def convolved(a: Array, kernel: Array) -> Array:
        spectrum = fft.rfft2(a, shape, workers=WORKERS)
        spectrum *= kernel
        return fft.irfft2(spectrum, shape, overwrite_x=True, workers=WORKERS)[half : half + rows, half : half + columns]

    for _ in range(iterations):
        estimate *= convolved(image / (convolved(estimate, kernels[0]) + 1e-12), kernels[1])
    return estimate


def total_variation(image: Array, weight: float, iterations: int) -> Array:
    (rows, columns), step, scale = image.shape, np.float32(0.125), np.float32(1 / weight)
    p, q = np.zeros((rows + 1, columns), image.dtype), np.zeros((rows, columns + 1), image.dtype)
    u = np.empty((rows, columns + 1), image.dtype)
    for iteration in range(iterations + 1):
        for i in prange(rows):
            for j in range(columns):
                u[i, j] = p[i + 1, j] - p[i, j] + q[i, j + 1] - q[i, j] - image[i, j] * scale
            u[i, columns] = u[i, columns - 1]
        for i in prange(rows if iteration < iterations else 0):
            here, below, down, across = u[i], u[min(np.int64(i) + 1, rows - 1)], p[i + 1], q[i, 1:]
            for j in range(columns):
                gy, gx = below[j] - here[j], here[j + 1] - here[j]
                shrink = np.float32(1) / (np.float32(1) + step * np.sqrt(gx * gx + gy * gy))
                down[j], across[j] = (down[j] + step * gy) * shrink, (across[j] + step * gx) * shrink
    return u[:, :columns] * np.float32(-weight)


def _smear(filtered: Array, angles: Array, size: int) -> Array:
    """Every pixel lies within the detector's reach."""
    image, n, cosines, sines = np.zeros((size, size)), filtered.shape[1], np.cos(angles), np.sin(angles)
    for i in prange(size):
        row = image[i]
        for k in range(len(angles)):
            projection, start = filtered[k], n // 2 - size // 2 * cosines[k] + (np.int64(i) - size // 2) * sines[k]
            for j in range(size):
                t = start + j * cosines[k]
                low = np.uint64(t)
                row[j] += projection[low] + (t - low) * (projection[low + np.uint64(1)] - projection[low])
    return image * (math.pi / len(angles))


@driver
def back_projection(sinogram: Array, angles: Array, size: int) -> Array:
    n = sinogram.shape[1]
    return _smear(fft.irfft(fft.rfft(sinogram, 2 * n) * fft.rfftfreq(2 * n))[:, :n].copy(), angles, size)


def _mirror(i: int, n: int) -> int:
    return -1 - i if i < 0 else 2 * n - 1 - i if i >= n else i


def _reflect(line: Array, halo: int) -> None:
    for k in range(halo):
        line[halo - 1 - k], line[len(line) - halo + k] = line[halo + k], line[len(line) - halo - 1 - k]


def _add_pair(out: Array, weight: float, a: Array, b: Array) -> None:
    for j in range(len(out)):
        out[j] += weight * (a[j] + b[j])


def _products(image: Array, i: Any, taps: Array, out: Array) -> None:
    """Row `i` of the three products of the slopes, blurred along the row."""
    (rows, columns), radius = image.shape, len(taps) - 1
    above, here, below = image[_mirror(i - 1, rows)], image[i], image[_mirror(i + 1, rows)]
    smooth, slope, lines = np.empty(columns + 2), np.empty(columns + 2), np.empty((3, columns + 2 * radius))
    for j in range(columns):
        smooth[j + 1], slope[j + 1] = above[j] + 2 * here[j] + below[j], below[j] - above[j]
    _reflect(smooth, 1)
    _reflect(slope, 1)
    xx, xy, yy = lines[0, radius:], lines[1, radius:], lines[2, radius:]
    for j in range(columns):
        dx, dy = smooth[j + 2] - smooth[j], slope[j] + 2 * slope[j + 1] + slope[j + 2]
        xx[j], xy[j], yy[j] = dx * dx, dx * dy, dy * dy
    for part in range(3):
        _reflect(lines[part], radius)
        blurred = out[part * columns : (part + 1) * columns]
        blurred[:] = 0
        for k in range(radius + 1):
            _add_pair(blurred, taps[k], lines[part, radius - k :], lines[part, radius + k :])


def _response(products: Array, i: Any, taps: Array, out: Array) -> float:
    total, n, top = np.zeros(products.shape[1]), len(out), -np.inf
    for k in range(len(taps)):
        _add_pair(total, taps[k], products[_mirror(i - k, len(products))], products[_mirror(i + k, len(products))])
    xx, xy, yy = total[:n], total[n:], total[2 * n :]
    for j in range(n):
        out[j] = xx[j] * yy[j] - xy[j] ** 2 - 0.05 * (xx[j] + yy[j]) ** 2
    for j in range(n):
        top = max(top, out[j])
    return top


def _peaks(response: Array, i: Any, floor: float) -> int:
    count = 0
    for j, value in enumerate(response[i]):
        if value > floor and value >= response[i, max(j - 1, 0)] and value >= response[max(i - 1, 0), j]:
            count += value == response[max(i - 2, 0) : i + 3, max(j - 2, 0) : j + 3].max()
    return count


def harris_corners(image: Array, sigma: float) -> tuple[Array, Array]:
    (rows, columns), taps = (
        image.shape,
        np.array([math.exp(-0.5 * (k / sigma) ** 2) for k in range(int(4 * sigma + 1.5))]),
    )
    taps[0] /= 2
    taps /= 2 * sum(taps)
    products, response = np.empty((rows, 3 * columns)), np.empty(image.shape)
    tops, peaks = np.empty(rows), np.empty(rows, np.int64)
    for i in prange(rows):
        _products(image, np.int64(i), taps, products[i])
    for i in prange(rows):
        tops[i] = _response(products, np.int64(i), taps, response[i])
    floor = 0.1 * max(tops)
    for i in prange(rows):
        peaks[i] = _peaks(response, np.int64(i), floor)
    return response, peaks


def count_cells(image: Array) -> Array:
    (rows, columns), counts = image.shape, np.zeros(256, np.int64)
    for value in image.ravel():
        counts[value] += 1
    below, moment = np.cumsum(counts), np.cumsum(counts * np.arange(256))
    level = np.argmax((moment[-1] * below / image.size - moment) ** 2 / np.maximum(below * (image.size - below), 1))
    padded, stack, areas = np.zeros((rows + 2, columns + 1), np.bool_), np.empty(image.size, np.int64), []
    for i in range(rows):
        for j in range(columns):
            padded[i + 1, j] = image[i, j] > level
    left = padded.ravel()
    for seed in range(len(left)):
        if left[seed]:
            left[seed], stack[0], top, area = False, seed, 1, 0
            while top:
                top, area = top - 1, area + 1
                here = stack[top]
                for other in (here - columns - 1, here + columns + 1, here - 1, here + 1):
                    if left[other]:
                        left[other], stack[top], top = False, other, top + 1
            areas.append(area)
    return np.array(areas)
