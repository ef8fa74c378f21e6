"""Trains a small convolutional network to tell discs, rings, squares and crosses apart in noisy images."""

import numpy as np

import fuseops
from fuseops import nn

SIDE, KINDS = 16, 4


def pictures(rng, count):
    """Each has one shape, of any size and at any place."""
    labels, radius = rng.integers(KINDS, size=count), rng.uniform(3.5, 5.5, (count, 1, 1))
    down, across = abs(np.indices((SIDE, SIDE))[:, None] - rng.uniform(5.5, SIDE - 6.5, (2, count, 1, 1)))
    distance, box = np.hypot(down, across), np.maximum(down, across)
    shapes = (
        distance < radius,
        abs(distance - radius + 1) < 1,
        box < radius,
        (np.minimum(down, across) < 1) & (box < radius),
    )
    images = np.choose(labels[:, None, None], shapes) + rng.normal(0, 0.1, (count, SIDE, SIDE))
    return images[:, None].astype("float32"), labels


def logits(layers, x):
    for w, b in layers[:-1]:
        x = nn.max_pool2d(nn.relu(nn.conv2d(x, w, b, padding=1)), 2)
    return nn.linear(nn.flatten(x, 1), *layers[-1])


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


def main(steps=400):
    rng = np.random.default_rng(0)
    sizes = [((8, 1, 3, 3), 9, 8), ((16, 8, 3, 3), 72, 16), ((SIDE * SIDE, KINDS), SIDE * SIDE, KINDS)]
    layers = [(rng.normal(0, fan**-0.5, shape).astype("float32"), np.zeros(n, "float32")) for shape, fan, n in sizes]
    velocities = [tuple(map(np.zeros_like, layer)) for layer in layers]
    for done in range(steps):
        loss = step(layers, velocities, *pictures(rng, 64), 0.04 * (1 - done / steps))
    x, y = pictures(rng, 1000)
    accuracy = np.mean(fuseops.fuse(logits)(layers, x).argmax(1) == y)
    print(f"last loss {loss:.4f}, accuracy on new images {accuracy:.1%}")
    assert accuracy > 0.95


if __name__ == "__main__":
    main()
