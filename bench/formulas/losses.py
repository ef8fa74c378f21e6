"""Losses as a user would write them, each followed by its value and gradient as derived by hand."""

from typing import Any

import numpy as np

from bench.formulas.formulas import cross_entropy, layer_norm

RATE = 0.01


def cross_entropy_grad(x: Any, labels: Any) -> Any:
    rows, shifted = np.arange(len(x)), x - x.max(1, keepdims=True)
    p = np.exp(shifted)
    total = p.sum(1, keepdims=True)
    loss = np.mean(np.log(total[:, 0]) - shifted[rows, labels])
    p /= total * len(x)
    p[rows, labels] -= 1 / len(x)
    return loss, (p,)


def layer_norm_loss(x: Any, weight: Any, bias: Any, dy: Any) -> Any:
    return np.sum(layer_norm(x, weight, bias) * dy)


def layer_norm_grad(x: Any, weight: Any, bias: Any, dy: Any) -> Any:
    unit = x - x.mean(1, keepdims=True)
    scale = 1 / np.sqrt((unit * unit).mean(1, keepdims=True) + 1e-5)
    unit *= scale
    g, dweight, dbias = dy * weight, (dy * unit).sum(0), dy.sum(0)
    dx = scale * (g - g.mean(1, keepdims=True) - unit * (g * unit).mean(1, keepdims=True))
    return dweight @ weight + dbias @ bias, (dx, dweight, dbias)


def gaussian(mean: Any, log_scale: Any, x: Any) -> Any:
    z = (x - mean) * np.exp(-log_scale)
    return np.sum(-0.5 * z * z - log_scale - 0.9189385332046727)


def gaussian_grad(mean: Any, log_scale: Any, x: Any) -> Any:
    precision = np.exp(-log_scale)
    z = (x - mean) * precision
    squares = (z * z).sum(0)
    value = np.sum(-0.5 * squares - len(x) * (log_scale + 0.9189385332046727))
    return value, (z.sum(0) * precision, squares - len(x))


def logistic(w: Any, b: Any, x: Any, y: Any) -> Any:
    z = x @ w + b
    return np.mean(np.logaddexp(np.zeros_like(z), z) - y * z)


def logistic_grad(w: Any, b: Any, x: Any, y: Any) -> Any:
    z = x @ w + b
    e = np.exp(-np.abs(z))
    error = (np.where(z > 0, 1, e) / (1 + e) - y) / len(x)
    return np.mean(np.maximum(z, 0) + np.log1p(e) - y * z), (error @ x, error.sum(keepdims=True))


def classifier(w1: Any, b1: Any, w2: Any, b2: Any, x: Any, labels: Any) -> Any:
    return cross_entropy(np.tanh(x @ w1 + b1) @ w2 + b2, labels)


def training_step(w1: Any, b1: Any, w2: Any, b2: Any, x: Any, labels: Any) -> Any:
    hidden = np.tanh(x @ w1 + b1)
    loss, (top,) = cross_entropy_grad(hidden @ w2 + b2, labels)
    below = (top @ w2.T) * (1 - hidden * hidden)
    for weights, gradient in ((w1, x.T @ below), (b1, below.sum(0)), (w2, hidden.T @ top), (b2, top.sum(0))):
        weights -= RATE * gradient
    return loss, (w1, b1, w2, b2)


LOSSES: dict[Any, tuple[Any, int]] = {
    cross_entropy_grad: (cross_entropy, 1),
    layer_norm_grad: (layer_norm_loss, 3),
    gaussian_grad: (gaussian, 2),
    logistic_grad: (logistic, 2),
    training_step: (classifier, 4),
}
"""For each function that is derived by hand: its loss, and how many of the first arguments are parameters."""
