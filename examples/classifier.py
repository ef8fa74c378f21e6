"""Trains a small multilayer classifier to tell three interleaved spirals apart. Each step is one fused call."""

import itertools

import numpy as np

import fuseops
from fuseops import nn

ARMS = 3


def spirals(rng, count):
    labels, radius = rng.integers(ARMS, size=count), rng.uniform(0.1, 1, count)
    angle = 2 * np.pi * labels / ARMS + 5 * radius + rng.normal(0, 0.15, count)
    return np.stack([radius * np.cos(angle), radius * np.sin(angle)], 1).astype("float32"), labels


def logits(layers, x):
    for w, b in layers[:-1]:
        x = np.tanh(x @ w + b)
    w, b = layers[-1]
    return x @ w + b


loss_and_gradient = fuseops.value_and_grad(lambda layers, x, y: nn.softmax_cross_entropy(logits(layers, x), y))


@fuseops.fuse(strict=True)
def step(layers, velocities, x, y, rate):
    loss, gradients = loss_and_gradient(layers, x, y)
    for layer in zip(layers, velocities, gradients, strict=True):
        for weights, velocity, gradient in zip(*layer, strict=True):
            velocity *= 0.9
            velocity += gradient
            weights -= rate * velocity
    return loss


def main(steps=3000):
    rng = np.random.default_rng(0)
    shapes = itertools.pairwise([2, 32, 32, ARMS])
    layers = [(rng.normal(0, m**-0.5, (m, n)).astype("float32"), np.zeros(n, "float32")) for m, n in shapes]
    velocities = [tuple(map(np.zeros_like, layer)) for layer in layers]
    for done in range(steps):
        loss = step(layers, velocities, *spirals(rng, 128), 0.1 * (1 - done / steps))
    x, y = spirals(rng, 5000)
    accuracy = np.mean(logits(layers, x).argmax(1) == y)
    print(f"last loss {loss:.4f}, accuracy on new points {accuracy:.1%}")
    assert accuracy > 0.99


if __name__ == "__main__":
    main()
