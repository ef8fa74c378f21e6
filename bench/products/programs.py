"""Programs around matrix products, as a user of NumPy would write them."""

from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from bench.formulas import layers, losses


def attention(q: Any, k: Any, v: Any) -> Any:
    scores = q @ k.mT / q.shape[-1] ** 0.5
    weights = np.exp(scores - scores.max(-1, keepdims=True))
    return weights / weights.sum(-1, keepdims=True) @ v


def two_layers(x: Any, w1: Any, b1: Any, w2: Any, b2: Any) -> Any:
    return np.tanh(x @ w1 + b1) @ w2 + b2


def gated_block(x: Any, gain: Any, gate: Any, up: Any, down: Any) -> Any:
    """A transformer's feed-forward half, with an RMS norm and SwiGLU."""
    unit = x / np.sqrt((x * x).mean(-1, keepdims=True) + 1e-6) * gain
    z = unit @ gate
    return x + (z / (1 + np.exp(-z)) * (unit @ up)) @ down


def _windows(x: Any) -> Any:
    return sliding_window_view(np.pad(x, ((0, 0), (0, 0), (1, 1), (1, 1))), (3, 3), (2, 3))


def conv_block(x: Any, w: Any, bias: Any) -> Any:
    """A padded 3 x 3 convolution, ReLU, and 2 x 2 pooling."""
    y = np.maximum(np.einsum("nchwrs,ocrs->nohw", _windows(x), w, optimize=True) + bias[:, None, None], 0)
    batch, channels, height, width = y.shape
    return y.reshape(batch, channels, height // 2, 2, width // 2, 2).max((3, 5))


def separable_conv(x: Any, depthwise: Any, pointwise: Any) -> Any:
    """A padded 3 x 3 filter for each channel, ReLU, and a 1 x 1 convolution."""
    y = np.maximum(np.einsum("nchwrs,crs->nchw", _windows(x), depthwise[:, 0]), 0)
    return (pointwise[:, :, 0, 0] @ y.reshape(*x.shape[:2], -1)).reshape(len(x), -1, *x.shape[2:])


def covariances(f: Any, p: Any, q: Any) -> Any:
    """The prediction of many Kalman filters."""
    return f @ p @ f.mT + q


def least_squares(a: Any, x: Any, b: Any) -> Any:
    """The gradient of the squared residual."""
    return a.T @ (a @ x - b)


def _squared_distances(x: Any, y: Any) -> Any:
    return (x * x).sum(1)[:, None] - 2 * x @ y.T + (y * y).sum(1)


def nearest(x: Any, y: Any) -> Any:
    """The squared distance from each point to its nearest neighbour."""
    return np.min(_squared_distances(x, y), 1)


def kernel_sum(x: Any, y: Any, weights: Any) -> Any:
    """The prediction of a Gaussian process or a support vector machine."""
    return np.exp(-0.05 * _squared_distances(x, y)) @ weights


def recurrent(xs: Any, h: Any, w: Any, u: Any) -> Any:
    for x in xs:
        h = np.tanh(x @ w + h @ u)
    return h


def upsampling(x: Any, w: Any) -> Any:
    """A transposed convolution."""
    return layers.conv_transpose(x, w)


def training(w1: Any, b1: Any, w2: Any, b2: Any, x: Any, labels: Any) -> Any:
    """A step of gradient descent on a classifier with one hidden layer."""
    return losses.training_step(w1, b1, w2, b2, x, labels)
