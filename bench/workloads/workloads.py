"""Thirty workloads from six fields, as their users write them. Peers run the same code under their own names."""

from typing import Any

import numpy as np

from bench.formulas.formulas import softmax

# A library may have an operator for softmax and for these three, and then binds the name to its own.


def silu(x: Any) -> Any:
    return x / (1 + np.exp(-x))


def rms_norm(x: Any, weight: Any) -> Any:
    return x / np.sqrt(np.mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight


def scan(step: Any, carry: Any, xs: Any) -> Any:
    ys = np.empty_like(xs)
    for t, x in enumerate(xs):
        carry, ys[t] = step(carry, x)
    return carry, ys


# Physics


def planck(wavelength: Any, temperature: Any) -> Any:
    return 1.191e-16 / wavelength**5 / np.expm1(1.4388e-2 / (wavelength * temperature[:, None]))


def gravity(position: Any, mass: Any) -> Any:
    offset = position[None, :, :] - position[:, None, :]
    pull = mass * (np.sum(offset**2, axis=-1) + 0.01) ** -1.5
    return np.sum(offset * pull[:, :, None], axis=1)


def lattice_boltzmann(f: Any, cx: Any, cy: Any, weights: Any) -> Any:
    density = np.sum(f, axis=-1, keepdims=True)
    ux = np.sum(f * cx, axis=-1, keepdims=True) / density
    uy = np.sum(f * cy, axis=-1, keepdims=True) / density
    along = 3 * (ux * cx + uy * cy)
    equilibrium = density * weights * (1 + along + 0.5 * along**2 - 1.5 * (ux**2 + uy**2))
    return f - (f - equilibrium) / 0.6


def gray_scott(u: Any, v: Any) -> Any:
    def laplacian(z: Any) -> Any:
        return np.roll(z, 1, 0) + np.roll(z, -1, 0) + np.roll(z, 1, 1) + np.roll(z, -1, 1) - 4 * z

    reaction = u * v * v
    return u + 0.16 * laplacian(u) - reaction + 0.035 * (1 - u), v + 0.08 * laplacian(v) + reaction - 0.1 * v


def kepler(mean_anomaly: Any, eccentricity: Any) -> Any:
    angle = mean_anomaly
    for _ in range(4):
        angle = angle - (angle - eccentricity * np.sin(angle) - mean_anomaly) / (1 - eccentricity * np.cos(angle))
    return angle


# Geoscience


def vegetation_index(bands: Any) -> Any:
    red, infrared = bands[..., 2].astype(np.float32), bands[..., 3].astype(np.float32)
    return np.where(bands[..., 0] < 9000, (infrared - red) / (infrared + red), np.nan)


def hillshade(height: Any) -> Any:
    dy, dx = np.gradient(height)
    slope, aspect = np.arctan(np.hypot(dx, dy)), np.arctan2(dy, -dx)
    return 255 * np.clip(0.7071 * np.cos(slope) + 0.7071 * np.sin(slope) * np.cos(2.356 - aspect), 0, 1)


def wet_bulb(t: Any, humidity: Any) -> Any:
    dry = t * np.arctan(0.151977 * np.sqrt(humidity + 8.313659)) + np.arctan(t + humidity)
    return dry - np.arctan(humidity - 1.676331) + 0.00391838 * humidity**1.5 * np.arctan(0.023101 * humidity) - 4.686


def seawater_density(t: Any, salt: Any) -> Any:
    fresh = 999.842594 + t * (6.793952e-2 + t * (-9.09529e-3 + t * (1.001685e-4 - 1.120083e-6 * t)))
    linear = 0.824493 + t * (-4.0899e-3 + t * (7.6438e-5 - 8.2467e-7 * t))
    return fresh + linear * salt + (-5.72466e-3 + 1.0227e-4 * t) * salt * np.sqrt(salt) + 4.8314e-4 * salt**2


def anomalies(field: Any) -> Any:
    return (field - np.nanmean(field, axis=0)) / np.nanstd(field, axis=0)


def wind_chill(t: Any, u: Any, v: Any) -> Any:
    gust = (3.6 * np.sqrt(u * u + v * v)) ** 0.16
    return 13.12 + 0.6215 * t - 11.37 * gust + 0.3965 * t * gust


# Imaging


def luma(image: Any) -> Any:
    return (0.299 * image[..., 0] + 0.587 * image[..., 1] + 0.114 * image[..., 2]).astype(np.uint8)


def sobel(a: Any) -> Any:
    gx = a[:-2, 2:] + 2 * a[1:-1, 2:] + a[2:, 2:] - a[:-2, :-2] - 2 * a[1:-1, :-2] - a[2:, :-2]
    gy = a[2:, :-2] + 2 * a[2:, 1:-1] + a[2:, 2:] - a[:-2, :-2] - 2 * a[:-2, 1:-1] - a[:-2, 2:]
    return np.sqrt(gx**2 + gy**2)


def alpha_blend(top: Any, bottom: Any) -> Any:
    alpha = top[..., 3:].astype(np.int32)
    return ((top[..., :3] * alpha + bottom * (255 - alpha) + 127) // 255).astype(np.uint8)


def bilinear(image: Any, y: Any, x: Any) -> Any:
    top, left = np.floor(y), np.floor(x)
    i, j, down, right = top.astype(np.int64), left.astype(np.int64), y - top, x - left
    upper = image[i, j] * (1 - right) + image[i, j + 1] * right
    return upper * (1 - down) + (image[i + 1, j] * (1 - right) + image[i + 1, j + 1] * right) * down


def normalise_image(image: Any, mean: Any, deviation: Any) -> Any:
    return (image.astype(np.float32) / 255 - mean) / deviation


# Finance


def drawdown(returns: Any) -> Any:
    wealth = np.cumprod(1 + returns, axis=1)
    return np.amax(1 - wealth / np.maximum.accumulate(wealth, axis=1), axis=1)


def sharpe(prices: Any) -> Any:
    returns = np.diff(np.log(prices), axis=0)
    return 252**0.5 * np.mean(returns, axis=0) / np.std(returns, axis=0, correction=1)


def duration(flows: Any, rate: Any, years: Any) -> Any:
    present = flows / (1 + rate[:, None]) ** years
    price = np.sum(present, axis=1)
    return price, np.sum(present * years, axis=1) / price


def garch(returns: Any) -> Any:
    def step(variance: Any, r: Any) -> Any:
        return 1e-6 + 0.08 * r * r + 0.9 * variance, np.log(variance) + r * r / variance

    return -0.5 * np.sum(scan(step, 1e-4 + 0 * returns[0], returns)[1], axis=0)


def garch_loop(returns: Any) -> Any:
    variance, total = np.full(returns.shape[1], 1e-4), np.zeros(returns.shape[1])
    for t in range(len(returns)):
        for k in range(returns.shape[1]):
            square = returns[t, k] * returns[t, k]
            total[k] += np.log(variance[k]) + square / variance[k]
            variance[k] = 1e-6 + 0.08 * square + 0.9 * variance[k]
    return -0.5 * total


# Statistics


def kernel_density(grid: Any, samples: Any) -> Any:
    return np.mean(np.exp(-0.5 * ((grid[:, None] - samples) / 0.3) ** 2), axis=1) / (0.3 * 2.5066282746)


def responsibilities(x: Any, means: Any, variances: Any, weights: Any) -> Any:
    distance = np.sum((x[:, None, :] - means) ** 2 / variances + np.log(variances), axis=-1)
    likelihood = weights * np.exp(-0.5 * distance)
    return likelihood / np.sum(likelihood, axis=1, keepdims=True)


def moments(x: Any) -> Any:
    centred = x - np.mean(x, axis=1, keepdims=True)
    variance = np.mean(centred**2, axis=1)
    return np.mean(centred**3, axis=1) / variance**1.5, np.mean(centred**4, axis=1) / variance**2 - 3


def weibull(parameters: Any, times: Any, observed: Any) -> Any:
    shape, scaled = np.exp(parameters[0]), np.log(times) - parameters[1]
    return np.mean(np.exp(shape * scaled) - observed * (parameters[0] + shape * scaled))


def weibull_grad(parameters: Any, times: Any, observed: Any) -> Any:
    shape = np.exp(parameters[0])
    z = shape * (np.log(times) - parameters[1])
    hazard = np.exp(z)
    excess = hazard - observed
    slopes = np.mean(excess * z - observed), -shape * np.mean(excess)
    return np.mean(hazard - observed * (parameters[0] + z)), np.stack(slopes)


def kalman(readings: Any) -> Any:
    def step(state: Any, reading: Any) -> Any:
        level, variance = state
        gain = (variance + 0.01) / (variance + 0.51)
        level = level + gain * (reading - level)
        return (level, 0.5 * gain), level

    return scan(step, (readings[0], 1 + 0 * readings[0]), readings)[1]


def kalman_loop(readings: Any) -> Any:
    levels, level, variance = np.empty_like(readings), readings[0].copy(), np.ones_like(readings[0])
    for t in range(len(readings)):
        for k in range(readings.shape[1]):
            gain = (variance[k] + np.float32(0.01)) / (variance[k] + np.float32(0.51))
            levels[t, k] = level[k] = level[k] + gain * (readings[t, k] - level[k])
            variance[k] = np.float32(0.5) * gain
    return levels


# Machine learning


def focal(logits: Any, labels: Any) -> Any:
    p = 1 / (1 + np.exp(-logits))
    hit = np.where(labels > 0, p, 1 - p)
    return -np.mean((1 - hit) ** 2 * np.log(hit))


def focal_grad(logits: Any, labels: Any) -> Any:
    sign = 2 * labels - 1
    hit = 1 / (1 + np.exp(-sign * logits))
    weight, log = (1 - hit) ** 2, np.log(hit)
    return -np.mean(weight * log), sign * weight * (2 * hit * log - (1 - hit)) / logits.size


def gated_unit(x: Any, weight: Any) -> Any:
    half = x.shape[-1] // 2
    return rms_norm(silu(x[:, :half]) * x[:, half:], weight)


def causal_attention(scores: Any) -> Any:
    steps = np.arange(scores.shape[-1])
    return softmax(np.where(steps[:, None] >= steps, scores * 0.125, -np.inf))


def quantise(x: Any) -> Any:
    scale = np.amax(np.abs(x), axis=1, keepdims=True) / 127
    return np.clip(np.round(x / scale), -127, 127).astype(np.int8), scale


def hash_features(keys: Any) -> Any:
    mixed = (keys ^ (keys >> 31)) * 0x2545F4914F6CDD1D
    mixed = (mixed ^ (mixed >> 29)) * 0x369DEA0F31A53F85
    return (mixed ^ (mixed >> 32)) % 1_000_003


LOSSES: dict[Any, Any] = {weibull_grad: weibull, focal_grad: focal}
"""For each value and gradient that is derived by hand, its loss."""
LOOPS: dict[Any, Any] = {garch: garch_loop, kalman: kalman_loop}
"""For each scan, the loop that a user of Numba would write."""
